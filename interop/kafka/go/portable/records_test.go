package portable

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/snappy"
	"github.com/twmb/franz-go/pkg/kgo"

	. "buslane/interop/kafka/harness"
)

func TestEveryCodec(t *testing.T) {
	t.Parallel()
	for name, codec := range map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	} {
		t.Run(name, func(t *testing.T) {
			topic := Server.Topic(t, 1)
			records := Numbered(topic, 1, 200)
			for _, record := range records {
				// The client sends a batch plain unless compressing shrinks it.
				record.Value = append(record.Value, strings.Repeat(" again", 150)...)
			}
			Server.Write(t, records, kgo.ProducerBatchCompression(codec))
			Equal(t, "records", Places(Server.Read(t, topic, 200)), Places(records))
			Equal(t, "last offset", records[199].Offset, 199)
		})
	}
}

func TestSnappyInJavasFraming(t *testing.T) {
	t.Parallel()
	topic, conn := Server.Topic(t, 1), Server.Connect(t)
	values := []string{strings.Repeat("a", 50_000), strings.Repeat("b", 50_000)}
	batch := Batch(values...)
	framed := []byte("\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01")
	for chunk := range slices.Chunk(batch.Records, 32<<10) {
		block := snappy.Encode(nil, chunk)
		framed = append(binary.BigEndian.AppendUint32(framed, uint32(len(block))), block...)
	}
	batch.Attributes, batch.Records = 2, framed
	conn.Append(topic, 0, batch)
	Equal(t, "values", Values(conn.Log(topic, 0)), values)
}

func TestRecordsComeBackUnchanged(t *testing.T) {
	t.Parallel()
	topic := Server.Topic(t, 1)
	records := []*kgo.Record{
		{},
		{Key: []byte{}, Value: []byte{}},
		{Key: []byte("tombstone")},
		{Key: []byte("null"), Value: []byte("null")},
		{Key: []byte("schlüssel"), Value: []byte(" {\"b\": 1.0,\n \"a\": [ ]} ")},
		{Key: []byte{0xff, 0, '\r', '\n'}, Value: []byte{0, 0xfe, 0xff}},
		{Key: bytes.Repeat([]byte("k"), 5000), Value: bytes.Repeat([]byte{0x80}, 900_000)},
		{Value: []byte(`"quoted"`), Headers: []kgo.RecordHeader{{Key: "plain", Value: []byte("text")}}},
		{Headers: []kgo.RecordHeader{{Key: "z", Value: []byte("1")}, {Key: "a", Value: []byte("2")}}},
		{Headers: []kgo.RecordHeader{
			{Key: "twice", Value: []byte("1")}, {Key: "null"}, {Key: "twice", Value: []byte("2")},
			{Key: "empty", Value: []byte{}}, {Key: "binary", Value: []byte{0xff, 0, '\n'}},
			{Key: "", Value: []byte("nameless")}, {Key: "a b: ü", Value: []byte(" padded ")},
			{Key: "Nats-Msg-Id", Value: []byte("mine")},
		}},
	}
	for i, record := range records {
		// Out of order, and further apart than 31 bits of milliseconds.
		record.Topic, record.Timestamp = topic, time.Now().AddDate(0, -(i*7%10), 0)
	}
	Server.Write(t, records)
	for i, got := range Server.Read(t, topic, len(records)) {
		what, want := fmt.Sprintf("record %d's ", i), records[i]
		Equal(t, what+"key", got.Key, want.Key)
		Equal(t, what+"value", got.Value, want.Value)
		Equal(t, what+"headers", append([]kgo.RecordHeader{}, got.Headers...), append([]kgo.RecordHeader{}, want.Headers...))
		Equal(t, what+"timestamp", got.Timestamp.UnixMilli(), want.Timestamp.UnixMilli())
		Equal(t, what+"timestamp type", got.Attrs.TimestampType(), 0)
	}
}

func TestKeysKeepTheirOrderAcrossPartitions(t *testing.T) {
	t.Parallel()
	topic := Server.Topic(t, 8)
	records := Numbered(topic, 1, 2000)
	for i, record := range records {
		record.Key = fmt.Append(nil, "key", i%50)
	}
	producer := Server.Client(t, kgo.ProducerBatchMaxBytes(1024))
	Check(t, producer.ProduceSync(Context(t), records...).FirstErr())
	Equal(t, "partitions in use", len(Places(records)), 8)
	read := Server.Read(t, topic, len(records), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	Equal(t, "records", Places(read), Places(records))
}

func TestConcurrentProducersAreToldTrueOffsets(t *testing.T) {
	t.Parallel()
	topic := Server.Topic(t, 1)
	var all []*kgo.Record
	var producers sync.WaitGroup
	for i := range 4 {
		client, records := Server.Client(t, kgo.ProducerBatchMaxBytes(1024)), Numbered(topic, 1, 300)
		for _, record := range records {
			record.Value = fmt.Append(record.Value, " of ", i)
		}
		all = append(all, records...)
		producers.Go(func() {
			if err := client.ProduceSync(Context(t), records...).FirstErr(); err != nil {
				t.Error(err)
			}
		})
	}
	producers.Wait()
	slices.SortFunc(all, func(a, b *kgo.Record) int { return cmp.Compare(a.Offset, b.Offset) })
	Equal(t, "records", Places(Server.Read(t, topic, len(all))), Places(all))
}
