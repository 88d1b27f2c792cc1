package specific

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	. "buslane/interop/kafka/harness"
)

type message struct {
	Payload                                                     json.RawMessage
	Encoding, PartitionKey, PartitionKeyEncoding, DeliveryToken string
	Headers                                                     map[string]string
}

type page struct{ Messages []message }

// work takes and acks that many messages through the queue group "default".
func work(t *testing.T, topic string, count int) (messages []message) {
	t.Helper()
	Await(t, fmt.Sprint(count, " jobs"), func() bool {
		body := fmt.Sprintf(`{"topic": %q, "maxMessages": %d, "waitMs": 1000}`, topic, count-len(messages))
		for _, m := range api[page](t, "POST", "consume", body).Messages {
			api[any](t, "POST", "ack", fmt.Sprintf(`{"deliveryToken": %q}`, m.DeliveryToken))
			m.DeliveryToken = ""
			messages = append(messages, m)
		}
		return len(messages) == count
	})
	return messages
}

func TestRecordsAreJobs(t *testing.T) {
	t.Parallel()
	topic, none := Server.Topic(t, 1), map[string]string{}
	Server.Write(t, []*kgo.Record{
		{Topic: topic, Key: []byte("k"), Value: []byte(`{"a": 1}`), Headers: []kgo.RecordHeader{
			{Key: "h", Value: []byte("first")}, {Key: "h", Value: []byte("last")},
		}},
		{Topic: topic, Value: []byte("words")},
		{Topic: topic, Key: []byte{0xff}, Value: []byte{0xfe}},
		{Topic: topic},
	})
	Equal(t, "jobs", work(t, topic, 4), []message{
		{Payload: []byte(`{"a": 1}`), PartitionKey: "k", Headers: map[string]string{"h": "last"}},
		{Payload: []byte(`"words"`), Encoding: "text", Headers: none},
		{Payload: []byte(`"/g=="`), Encoding: "base64", PartitionKey: "/w==", PartitionKeyEncoding: "base64", Headers: none},
		{Payload: []byte(`null`), Encoding: "none", Headers: none},
	})
}

func TestJobsAreRecordsPlacedAsJavaWould(t *testing.T) {
	t.Parallel()
	topic := Server.Topic(t, 7)
	for i := range 20 {
		api[any](t, "POST", "publish", fmt.Sprintf(
			`{"topic": %q, "payload": "job", "partitionKey": "key%d", "headers": {"b": "2", "a": "1"}}`, topic, i))
	}
	murmur2 := kgo.StickyKeyPartitioner(nil).ForTopic(topic)
	for _, record := range Server.Read(t, topic, 20) {
		Equal(t, "value", string(record.Value), `"job"`)
		Equal(t, "headers", record.Headers, []kgo.RecordHeader{{Key: "a", Value: []byte("1")}, {Key: "b", Value: []byte("2")}})
		Equal(t, "partition of "+string(record.Key), int(record.Partition), murmur2.Partition(record, 7))
	}
}

func TestDelayedJobIsFetchedWhenDue(t *testing.T) {
	t.Parallel()
	topic, begun := Server.Topic(t, 1), time.Now()
	api[any](t, "POST", "publish", fmt.Sprintf(`{"topic": %q, "payload": 1, "delayMs": 1000}`, topic))
	Equal(t, "values", Values(Server.Read(t, topic, 1)), []string{"1"})
	True(t, time.Since(begun) >= time.Second, "it came after %v", time.Since(begun))
	Equal(t, "records", len(Server.Connect(t).Log(topic, 0)), 1)
}

func TestTopicListsItsKafkaGroupsWithTheirTrueBacklog(t *testing.T) {
	t.Parallel()
	type group struct {
		Name    string
		Backlog int
	}
	type description struct {
		Partitions  int
		KafkaGroups []group
	}
	topic, name := Server.Topic(t, 3), Name()
	written := Server.Write(t, Numbered(topic, 3, 30))
	var offsets kadm.Offsets
	for _, record := range written[9:12] {
		offsets.AddOffset(topic, record.Partition, record.Offset+1, -1)
	}
	Check(t, Server.Admin(t).CommitAllOffsets(Context(t), name, offsets))
	Equal(t, "topic", api[description](t, "GET", "topic/"+topic, ""), description{3, []group{{name, 18}}})
}

func TestQueueGroupGetsThePartitionsThatAreAdded(t *testing.T) {
	t.Parallel()
	topic := Server.Topic(t, 1)
	Server.Write(t, Numbered(topic, 1, 2))
	jobs := work(t, topic, 1)
	Check(t, Must(Server.Admin(t).UpdatePartitions(Context(t), 3, topic))(t).Error())
	conn := Server.Connect(t)
	for partition := range int32(3) {
		conn.Append(topic, 2-partition, Batch(fmt.Sprint(2+partition)))
	}
	for i, job := range append(jobs, work(t, topic, 4)...) {
		Equal(t, "job", string(job.Payload), fmt.Sprint(i))
	}
}

func TestQuietPartitionKeepsItsPlaceAcrossRetention(t *testing.T) {
	t.Parallel()
	topic, conn := Server.Topic(t, 2), Server.Connect(t)
	position := conn.Append(topic, 1, Batch("quiet")) + 1
	busyEnd := conn.Append(topic, 0, Batch("a", "b", "c")) + 3
	// With this, what the queue group has acked is removed, and nothing later is.
	api[any](t, "PUT", "topic/"+topic, `{"retentionMs": 0}`)
	work(t, topic, 4)
	Await(t, "retention", func() bool { return conn.Offset(topic, 0, Earliest) == busyEnd })

	Equal(t, "start and end", []int64{conn.Offset(topic, 1, Earliest), conn.Offset(topic, 1, Latest)}, []int64{position, position})
	Code(t, "a removed offset", conn.Fetch(topic, 0, 1).ErrorCode, kerr.OffsetOutOfRange)
	Code(t, "the quiet reader's offset", conn.Fetch(topic, 1, position).ErrorCode, nil)
	conn.Append(topic, 1, Batch("next"))
	Equal(t, "values", Values(Records(t, conn.Fetch(topic, 1, position), position)), []string{"next"})
}
