package portable

import (
	"math"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	. "buslane/interop/kafka/harness"
)

func TestRetryGetsItsFirstOffset(t *testing.T) {
	t.Parallel()
	topic, conn := Server.Topic(t, 1), Server.Connect(t)
	producer := conn.NewProducer()
	// The second pass repeats all five batches, and the third does so on a new connection.
	for _, conn := range []*Conn{conn, conn, Server.Connect(t)} {
		for i := range int32(5) {
			Equal(t, "offset", conn.Append(topic, 0, Sequenced(producer, 0, 2*i, "a", "b")), int64(2*i))
		}
	}
	Equal(t, "next offset", conn.Append(topic, 0, Sequenced(producer, 0, 10, "c")), 10)
	Equal(t, "records", len(conn.Log(topic, 0)), 11)
}

func TestRetryRacesItsOriginal(t *testing.T) {
	t.Parallel()
	topic, first, second := Server.Topic(t, 1), Server.Connect(t), Server.Connect(t)
	producer := first.NewProducer()
	for i := range int32(20) {
		request := ProduceRequest(topic, 0, Seal(Sequenced(producer, 0, 3*i, "a", "b", "c")))
		first.Send(request)
		second.Send(request)
		for _, conn := range []*Conn{first, second} {
			produced := conn.Produced(Receive(conn, request))
			Code(t, "produce", produced.ErrorCode, nil)
			Equal(t, "offset", produced.BaseOffset, int64(3*i))
		}
	}
	Equal(t, "records", len(first.Log(topic, 0)), 60)
}

func TestGapInSequencesIsRefused(t *testing.T) {
	t.Parallel()
	topic, conn := Server.Topic(t, 1), Server.Connect(t)
	producer := conn.NewProducer()
	conn.Append(topic, 0, Sequenced(producer, 0, 0, "a"))
	conn.Refuse(topic, Sequenced(producer, 0, 2, "c"), kerr.OutOfOrderSequenceNumber)
	Server.Connect(t).Refuse(topic, Sequenced(producer, 0, 2, "c"), kerr.OutOfOrderSequenceNumber)
	conn.Append(topic, 0, Sequenced(producer, 0, 1, "b"))
	conn.Append(topic, 0, Sequenced(producer, 0, 2, "c"))
	Equal(t, "values", Values(conn.Log(topic, 0)), []string{"a", "b", "c"})
}

func TestEpochs(t *testing.T) {
	t.Parallel()
	topic, conn := Server.Topic(t, 1), Server.Connect(t)
	producer := conn.NewProducer()
	conn.Append(topic, 0, Sequenced(producer, 0, 0, "old"))
	conn.Refuse(topic, Sequenced(producer, 1, 1, "not from 0"), kerr.OutOfOrderSequenceNumber)
	conn.Append(topic, 0, Sequenced(producer, 1, 0, "new"))
	conn.Refuse(topic, Sequenced(producer, 0, 1, "stale"), kerr.InvalidProducerEpoch)
	Server.Connect(t).Refuse(topic, Sequenced(producer, 0, 1, "stale"), kerr.InvalidProducerEpoch)
	Equal(t, "values", Values(conn.Log(topic, 0)), []string{"old", "new"})
}

func TestUnknownProducerBeginsAnywhereAndWraps(t *testing.T) {
	t.Parallel()
	for name, before := range map[string]int32{"between batches": 2, "within a batch": 1} {
		t.Run(name, func(t *testing.T) {
			topic, conn := Server.Topic(t, 1), Server.Connect(t)
			producer := conn.NewProducer()
			conn.Append(topic, 0, Batch("first"))
			across := Sequenced(producer, 0, math.MaxInt32-before+1, "a", "b")
			after := Sequenced(producer, 0, 2-before, "c")
			for _, conn := range []*Conn{conn, conn, Server.Connect(t)} {
				Equal(t, "offset at the wrap", conn.Append(topic, 0, across), 1)
				Equal(t, "offset after it", conn.Append(topic, 0, after), 3)
			}
			Equal(t, "values", Values(conn.Log(topic, 0)), []string{"first", "a", "b", "c"})
		})
	}
}

func TestSequencesAreCountedForEachProducerAndPartition(t *testing.T) {
	t.Parallel()
	topics, conn := []string{Server.Topic(t, 2), Server.Topic(t, 2)}, Server.Connect(t)
	producers := []int64{conn.NewProducer(), conn.NewProducer()}
	for _, topic := range topics {
		for partition := range int32(2) {
			for _, producer := range producers {
				conn.Append(topic, partition, Sequenced(producer, 0, 0, "same"))
			}
			Equal(t, "records", len(conn.Log(topic, partition)), 2)
		}
	}
}

func TestProducerGoesOnAfterIdling(t *testing.T) {
	t.Parallel()
	topic, conn := Server.Topic(t, 1), Server.Connect(t)
	producer := conn.NewProducer()
	conn.Append(topic, 0, Sequenced(producer, 0, 0, "a"))
	// This waits in vain for longer than buslane lets a connection write without renewing its claim.
	Ask(conn, FetchRequest(topic, 0, 1, 3*time.Second))
	Equal(t, "offset of the retry", conn.Append(topic, 0, Sequenced(producer, 0, 0, "a")), 0)
	Equal(t, "next offset", conn.Append(topic, 0, Sequenced(producer, 0, 1, "b")), 1)
}
