// Package interop holds the Go tests that judge buslane's broker port and tenant port from outside,
// and pins nats-server and the nats CLI as tools. Run them with scripts/interop.
package interop
