package harness

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The timestamps by which ListOffsets names the ends of a partition.
const (
	Latest   = -1
	Earliest = -2
)

// ProduceRequest is for one partition, with acks=all.
func ProduceRequest(topic string, partition int32, records []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: records}},
	}}}
}

// Produced returns the only partition of an answer.
func (c *Conn) Produced(response *kmsg.ProduceResponse) kmsg.ProduceResponseTopicPartition {
	c.t.Helper()
	return Only(c.t, Only(c.t, response.Topics).Partitions)
}

// Produce sends one batch.
func (c *Conn) Produce(topic string, partition int32, batch kmsg.RecordBatch) kmsg.ProduceResponseTopicPartition {
	c.t.Helper()
	return c.Produced(Ask(c, ProduceRequest(topic, partition, Seal(batch))))
}

// Append sends a batch that must be taken, and returns its offset.
func (c *Conn) Append(topic string, partition int32, batch kmsg.RecordBatch) int64 {
	c.t.Helper()
	produced := c.Produce(topic, partition, batch)
	Code(c.t, "produce", produced.ErrorCode, nil)
	return produced.BaseOffset
}

// Refuse sends a batch to partition 0 that must get this error, and no offset.
func (c *Conn) Refuse(topic string, batch kmsg.RecordBatch, want error) {
	c.t.Helper()
	produced := c.Produce(topic, 0, batch)
	Code(c.t, "produce", produced.ErrorCode, want)
	Equal(c.t, "offset of a refused batch", produced.BaseOffset, -1)
}

// InitProducerRequest asks for a new id.
func InitProducerRequest(version int16) *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{Version: version, ProducerID: -1, ProducerEpoch: -1, TransactionTimeoutMillis: 60_000}
}

// NewProducer returns a producer id. A new Kafka has none to give at first.
func (c *Conn) NewProducer() (id int64) {
	c.t.Helper()
	Await(c.t, "a producer id", func() bool {
		response := Ask(c, InitProducerRequest(4))
		id = response.ProducerID
		return response.ErrorCode == 0
	})
	return id
}

// FetchRequest is for one partition, and waits that long for a first record.
func FetchRequest(topic string, partition int32, offset int64, wait time.Duration) *kmsg.FetchRequest {
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = partition, offset, 1<<20
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.MinBytes, request.MaxWaitMillis = 12, 1, int32(wait.Milliseconds())
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	return request
}

// Fetched returns the only partition of an answer.
func (c *Conn) Fetched(response *kmsg.FetchResponse) kmsg.FetchResponseTopicPartition {
	c.t.Helper()
	Code(c.t, "fetch", response.ErrorCode, nil)
	return Only(c.t, Only(c.t, response.Topics).Partitions)
}

// Fetch does not wait.
func (c *Conn) Fetch(topic string, partition int32, offset int64) kmsg.FetchResponseTopicPartition {
	c.t.Helper()
	return c.Fetched(Ask(c, FetchRequest(topic, partition, offset, 0)))
}

// Log returns all that a partition holds.
func (c *Conn) Log(topic string, partition int32) (records []*kgo.Record) {
	c.t.Helper()
	for offset, end := c.Offset(topic, partition, Earliest), c.Offset(topic, partition, Latest); offset < end; {
		page := Records(c.t, c.Fetch(topic, partition, offset), offset)
		True(c.t, len(page) > 0, "nothing at offset %d, though the end is %d", offset, end)
		records, offset = append(records, page...), page[len(page)-1].Offset+1
	}
	return records
}

// ListOffset asks about one partition.
func (c *Conn) ListOffset(version int16, topic string, partition int32, timestamp int64) kmsg.ListOffsetsResponseTopicPartition {
	c.t.Helper()
	response := Ask(c, &kmsg.ListOffsetsRequest{Version: version, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic:      topic,
		Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: -1, Timestamp: timestamp}},
	}}})
	return Only(c.t, Only(c.t, response.Topics).Partitions)
}

// Offset is a ListOffset that must succeed.
func (c *Conn) Offset(topic string, partition int32, timestamp int64) int64 {
	c.t.Helper()
	listed := c.ListOffset(6, topic, partition, timestamp)
	Code(c.t, "list offsets", listed.ErrorCode, nil)
	return listed.Offset
}

// Describe returns one topic's metadata.
func (c *Conn) Describe(topic string, create bool) kmsg.MetadataResponseTopic {
	c.t.Helper()
	return Only(c.t, Ask(c, &kmsg.MetadataRequest{
		Version: 12, AllowAutoTopicCreation: create, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}},
	}).Topics)
}

// TopicNames lists the topics of an answer.
func TopicNames(response *kmsg.MetadataResponse) (names []string) {
	for _, topic := range response.Topics {
		names = append(names, *topic.Topic)
	}
	return names
}
