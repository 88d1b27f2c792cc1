// Package portable holds franz-go scenarios that pass on buslane and on Apache Kafka alike.
package portable
