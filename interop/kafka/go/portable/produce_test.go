package portable

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "buslane/interop/kafka/harness"
)

func TestAnswersKeepTheOrderOfRequests(t *testing.T) {
	t.Parallel()
	topic, idle, conn := Server.Topic(t, 1), Server.Topic(t, 1), Server.Connect(t)
	slow, quick := FetchRequest(idle, 0, 0, 300*time.Millisecond), &kmsg.ApiVersionsRequest{}
	produce := ProduceRequest(topic, 0, Seal(Batch("x")))
	conn.Send(slow)
	for range 50 {
		conn.Send(produce)
		conn.Send(quick)
	}
	Receive(conn, slow)
	for i := range int64(50) {
		Equal(t, "offset", conn.Produced(Receive(conn, produce)).BaseOffset, i)
		Receive(conn, quick)
	}
}

func TestAcksZeroGetsNoAnswer(t *testing.T) {
	t.Parallel()
	topic, conn := Server.Topic(t, 1), Server.Connect(t)
	silent, answered := ProduceRequest(topic, 0, Seal(Batch("silent"))), ProduceRequest(topic, 0, Seal(Batch("answered")))
	silent.Acks, answered.Acks = 0, 1
	conn.Send(silent)
	conn.ExpectNoAnswer()
	Equal(t, "offset", conn.Produced(Ask(conn, answered)).BaseOffset, 1)
	Await(t, "both records", func() bool { return conn.Offset(topic, 0, Latest) == 2 })
	Equal(t, "values", Values(conn.Log(topic, 0)), []string{"silent", "answered"})

	silent.Topics[0].Topic = Name()
	conn.Send(silent)
	conn.ExpectClosed(Patience)
}

func TestBadBatchesStoreNothing(t *testing.T) {
	t.Parallel()
	topic, conn := Server.Topic(t, 1), Server.Connect(t)

	corrupt := Seal(Batch("x"))
	corrupt[len(corrupt)-2] ^= 1
	Code(t, "bad checksum", conn.Produced(Ask(conn, ProduceRequest(topic, 0, corrupt))).ErrorCode, kerr.CorruptMessage)

	twoAcks := ProduceRequest(topic, 0, Seal(Batch("x")))
	twoAcks.Acks = 2
	Code(t, "acks=2", conn.Produced(Ask(conn, twoAcks)).ErrorCode, kerr.InvalidRequiredAcks)

	control, short := Batch("x"), Batch("x", "y")
	control.Attributes = 0x20
	short.NumRecords, short.LastOffsetDelta = 3, 2
	for _, batch := range []kmsg.RecordBatch{control, short, Batch()} {
		conn.Refuse(topic, batch, kerr.InvalidRecord)
	}
	Equal(t, "end", conn.Offset(topic, 0, Latest), 0)
}

func TestPartitionsOfOneRequestFailSingly(t *testing.T) {
	t.Parallel()
	topic, missing, conn := Server.Topic(t, 1), Name(), Server.Connect(t)
	request := ProduceRequest(topic, 0, Seal(Batch("x")))
	request.Topics[0].Partitions = append(request.Topics[0].Partitions,
		kmsg.ProduceRequestTopicPartition{Partition: 1, Records: Seal(Batch("y"))})
	request.Topics = append(request.Topics, ProduceRequest(missing, 0, Seal(Batch("z"))).Topics...)
	got := map[string][2]int64{}
	for _, answer := range Ask(conn, request).Topics {
		for _, p := range answer.Partitions {
			got[fmt.Sprint(answer.Topic, "/", p.Partition)] = [2]int64{int64(p.ErrorCode), p.BaseOffset}
		}
	}
	Equal(t, "codes and offsets", got, map[string][2]int64{topic + "/0": {0, 0}, topic + "/1": {3, -1}, missing + "/0": {3, -1}})
	Code(t, "the missing topic", conn.Describe(missing, false).ErrorCode, kerr.UnknownTopicOrPartition)
}
