// Package faults runs a producer and a group while buslane, its bus and the network fail.
package faults
