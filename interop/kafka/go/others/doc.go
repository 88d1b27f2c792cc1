// Package others holds sarama and kafka-go scenarios that pass on buslane and on Apache Kafka alike.
package others
