package harness

import (
	"encoding/binary"
	"hash/crc32"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Batch returns an uncompressed batch from no producer in particular.
func Batch(values ...string) kmsg.RecordBatch {
	now := time.Now().UnixMilli()
	batch := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		NumRecords: int32(len(values)), LastOffsetDelta: int32(len(values) - 1),
	}
	for i, value := range values {
		batch.Records = AppendRecord(batch.Records, kmsg.Record{OffsetDelta: int32(i), Value: []byte(value)})
	}
	return batch
}

// AppendRecord encodes a record with its true length.
func AppendRecord(records []byte, record kmsg.Record) []byte {
	body := record.AppendTo(nil)[1:]
	return append(binary.AppendVarint(records, int64(len(body))), body...)
}

// Sequenced returns a batch of an idempotent producer.
func Sequenced(producer int64, epoch int16, sequence int32, values ...string) kmsg.RecordBatch {
	batch := Batch(values...)
	batch.ProducerID, batch.ProducerEpoch, batch.FirstSequence = producer, epoch, sequence
	return batch
}

// Seal encodes a batch with its true length and checksum.
func Seal(batch kmsg.RecordBatch) []byte {
	sealed := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(sealed[8:], uint32(len(sealed)-12))
	binary.BigEndian.PutUint32(sealed[17:], crc32.Checksum(sealed[21:], crc32.MakeTable(crc32.Castagnoli)))
	return sealed
}

// Records decodes a fetched partition as a client does that asked for this offset.
func Records(t testing.TB, fetched kmsg.FetchResponseTopicPartition, offset int64) []*kgo.Record {
	t.Helper()
	options := kgo.ProcessFetchPartitionOpts{Offset: offset, Partition: fetched.Partition}
	partition, _ := kgo.ProcessFetchPartition(options, &fetched, kgo.DefaultDecompressor(), nil)
	Check(t, partition.Err)
	return partition.Records
}
