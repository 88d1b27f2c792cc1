package portable

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "buslane/interop/kafka/harness"
)

func TestEmptyFetchHasEmptyRecordsAndNotNull(t *testing.T) {
	t.Parallel()
	topic, conn := Server.Topic(t, 1), Server.Connect(t)
	for version := int16(4); version <= 12; version++ {
		request := FetchRequest(topic, 0, 0, 0)
		request.Version = version
		fetched := conn.Fetched(Ask(conn, request))
		Code(t, "fetch", fetched.ErrorCode, nil)
		Equal(t, "records", fetched.RecordBatches, []byte{})
	}
}

func TestWaitingFetchIsWokenByAProduce(t *testing.T) {
	t.Parallel()
	topic, reader := Server.Topic(t, 2), Server.Connect(t)
	request, begun := FetchRequest(topic, 1, 0, 30*time.Second), time.Now()
	reader.Send(request)
	writer := Server.Connect(t)
	writer.Append(topic, 0, Batch("elsewhere"))
	writer.Append(topic, 1, Batch("here"))
	Equal(t, "values", Values(Records(t, reader.Fetched(Receive(reader, request)), 0)), []string{"here"})
	True(t, time.Since(begun) < 20*time.Second, "the fetch waited out its time")
}

func TestFetchWaitsForItsTime(t *testing.T) {
	t.Parallel()
	topic, conn := Server.Topic(t, 1), Server.Connect(t)
	begun := time.Now()
	Code(t, "fetch", conn.Fetched(Ask(conn, FetchRequest(topic, 0, 0, 500*time.Millisecond))).ErrorCode, nil)
	True(t, time.Since(begun) > 450*time.Millisecond, "answered after %v", time.Since(begun))
}

func TestByteLimitsStillLetOneRecordThrough(t *testing.T) {
	t.Parallel()
	topic, conn := Server.Topic(t, 1), Server.Connect(t)
	large := strings.Repeat("x", 10_000)
	conn.Append(topic, 0, Batch(large))
	conn.Append(topic, 0, Batch(large))
	whole, partition := FetchRequest(topic, 0, 0, 0), FetchRequest(topic, 0, 0, 0)
	whole.MaxBytes, partition.Topics[0].Partitions[0].PartitionMaxBytes = 1, 1
	for _, request := range []*kmsg.FetchRequest{whole, partition} {
		Equal(t, "values", Values(Records(t, conn.Fetched(Ask(conn, request)), 0)), []string{large})
	}
}

func TestFetchOutsideTheLog(t *testing.T) {
	t.Parallel()
	topic, conn := Server.Topic(t, 1), Server.Connect(t)
	conn.Append(topic, 0, Batch("a", "b"))
	Code(t, "at the end", conn.Fetch(topic, 0, 2).ErrorCode, nil)
	Code(t, "past the end", conn.Fetch(topic, 0, 3).ErrorCode, kerr.OffsetOutOfRange)
	Code(t, "before the start", conn.Fetch(topic, 0, -5).ErrorCode, kerr.OffsetOutOfRange)
	Code(t, "a missing partition", conn.Fetch(topic, 1, 0).ErrorCode, kerr.UnknownTopicOrPartition)
	Code(t, "a missing topic", conn.Fetch(Name(), 0, 0).ErrorCode, kerr.UnknownTopicOrPartition)
}

func TestEveryOffsetBeforeTheEndYieldsTheNextRecord(t *testing.T) {
	t.Parallel()
	topic, conn := Server.Topic(t, 3), Server.Connect(t)
	var offsets []int64
	for range 4 {
		conn.Append(topic, 0, Batch("x", "y", "z"))
		offsets = append(offsets, conn.Append(topic, 1, Batch("mine")))
	}
	conn.Append(topic, 0, Batch("later"))
	end := conn.Offset(topic, 1, Latest)
	Equal(t, "end", end, offsets[3]+1)
	Equal(t, "end of an unused partition", conn.Offset(topic, 2, Latest), conn.Offset(topic, 2, Earliest))
	for offset := range end {
		fetched := conn.Fetch(topic, 1, offset)
		Equal(t, "high watermark", fetched.HighWatermark, end)
		records := Records(t, fetched, offset)
		True(t, len(records) > 0, "nothing at offset %d", offset)
		next, _ := slices.BinarySearch(offsets, offset)
		Equal(t, "first offset", records[0].Offset, offsets[next])
	}
}

func TestEndFollowsEveryAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	topic, writer, reader := Server.Topic(t, 2), Server.Connect(t), Server.Connect(t)
	for i := range int32(30) {
		offset := writer.Append(topic, i%2, Batch("x"))
		Equal(t, "end", reader.Offset(topic, i%2, Latest), offset+1)
		Equal(t, "records", len(Records(t, reader.Fetch(topic, i%2, offset), offset)), 1)
	}
}

func TestOffsetsByTime(t *testing.T) {
	t.Parallel()
	topic, conn := Server.Topic(t, 2), Server.Connect(t)
	first := conn.Append(topic, 1, Batch("early"))
	between := time.Now().UnixMilli() + 5
	Await(t, "the clock", func() bool { return time.Now().UnixMilli() > between+5 })
	conn.Append(topic, 0, Batch("elsewhere"))
	second := conn.Append(topic, 1, Batch("late"))
	Equal(t, "since 1970", conn.Offset(topic, 1, 0), first)
	Equal(t, "between the two", conn.Offset(topic, 1, between), second)
	Equal(t, "in an hour", conn.Offset(topic, 1, between+3_600_000), -1)

	missing := conn.ListOffset(6, Name(), 0, Latest)
	Code(t, "a missing topic", missing.ErrorCode, kerr.UnknownTopicOrPartition)
	Equal(t, "its offset", missing.Offset, -1)
}
