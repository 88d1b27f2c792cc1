package others

import (
	"io"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	. "buslane/interop/kafka/harness"
)

// shareAndTakeOver has two members share a topic, and then one go on alone from the commits.
// Each member that `start` makes must commit a record before it passes it on.
func shareAndTakeOver(t *testing.T, start func(topic, group string, read chan<- *kgo.Record) io.Closer) {
	topic, group := Server.Topic(t, 4), Server.Group(t)
	observer := Server.Member(t, group)
	expect := func(members ...chan *kgo.Record) {
		t.Helper()
		Await(t, "a stable group", func() bool {
			state := observer.State(5)
			return state.State == "Stable" && len(state.Members) == len(members)
		})
		written := Server.Write(t, Numbered(topic, 4, 20))
		var read []*kgo.Record
		for _, member := range members {
			for range 20 / len(members) {
				read = append(read, receive(t, member))
			}
		}
		Equal(t, "records", Places(read), Places(written))
	}

	first, second := make(chan *kgo.Record, 100), make(chan *kgo.Record, 100)
	leaving := start(topic, group, first)
	expect(first)
	defer start(topic, group, second).Close()
	expect(first, second)
	Check(t, leaving.Close())
	expect(second)
}

func receive[T any](t *testing.T, channel <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-channel:
	case <-time.After(Patience):
		t.Fatal("nothing came")
	}
	return value
}
