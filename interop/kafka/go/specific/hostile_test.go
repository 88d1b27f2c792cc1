package specific

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "buslane/interop/kafka/harness"
)

func TestOversizedFramesAreClosedUnread(t *testing.T) {
	t.Parallel()
	claim := func(conn *Conn, length uint32, request kmsg.Request) {
		t.Helper()
		Must(conn.Write(append(binary.BigEndian.AppendUint32(nil, length), conn.Encode(request)...)))(t)
		conn.ExpectClosed(promptly)
	}
	claim(Server.Dial(t), 64<<10+1, &kmsg.ApiVersionsRequest{})
	claim(Server.Connect(t), 4<<20+1, &kmsg.MetadataRequest{})
	for _, length := range []uint32{0, 100<<20 + 1, math.MaxInt32, math.MaxUint32} {
		claim(Server.Connect(t), length, &kmsg.ProduceRequest{Version: 9})
	}
}

func TestLoginHasEightFrames(t *testing.T) {
	t.Parallel()
	conn := Server.Dial(t)
	for range 8 {
		Ask(conn, &kmsg.ApiVersionsRequest{})
	}
	conn.Send(&kmsg.ApiVersionsRequest{})
	conn.ExpectClosed(promptly)
}

func TestLengthsThatDoNotFitCloseTheConnection(t *testing.T) {
	t.Parallel()
	for name, body := range map[string]string{
		"a count":           "\xff\xff\xff\xff\x07",
		"an endless varint": "\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff",
		"a string":          "\x02\xff\xff\xff\xff\x07a",
		"a count of tags":   "\x01\x00\x00\x00\xff\xff\xff\xff\x07",
		"a tagged field":    "\x01\x00\x00\x00\x01\x09\xff\xff\xff\xff\x07",
		"too many entries":  "\xa2\x8d\x06" + strings.Repeat("\x02a\x00", 100_001) + "\x00\x00\x00\x00",
		"nothing":           "",
	} {
		t.Run(name, func(t *testing.T) {
			conn := Server.Connect(t)
			// An empty Metadata 9 has a body of five bytes.
			frame := conn.Encode(&kmsg.MetadataRequest{Version: 9})
			conn.WriteFrame(append(frame[:len(frame)-5], body...))
			conn.ExpectClosed(promptly)
		})
	}
}

func TestMalformedBatchesAreRefused(t *testing.T) {
	t.Parallel()
	topic := Server.Topic(t, 1)
	const huge = "\xfe\xff\xff\xff\x0f"
	records := func(text string) func(*kmsg.RecordBatch) {
		return func(b *kmsg.RecordBatch) { b.Records = []byte(text) }
	}
	for name, c := range map[string]struct {
		change func(*kmsg.RecordBatch)
		want   error
	}{
		"a record's length":  {records(huge + "\x00\x00\x00\x01\x01\x00"), kerr.InvalidRecord},
		"a key's length":     {records("\x14\x00\x00\x00" + huge + "\x01\x00"), kerr.InvalidRecord},
		"a count of headers": {records("\x14\x00\x00\x00\x01\x01" + huge), kerr.InvalidRecord},
		"a negative count":   {func(b *kmsg.RecordBatch) { b.NumRecords = -1 }, kerr.InvalidRecord},
		"bytes to spare":     {func(b *kmsg.RecordBatch) { b.Records = append(b.Records, 0) }, kerr.InvalidRecord},
		"not gzip":           {func(b *kmsg.RecordBatch) { b.Attributes = 1 }, kerr.InvalidRecord},
		"not snappy":         {func(b *kmsg.RecordBatch) { b.Attributes = 2 }, kerr.InvalidRecord},
		"not LZ4":            {func(b *kmsg.RecordBatch) { b.Attributes = 3 }, kerr.InvalidRecord},
		"not zstd":           {func(b *kmsg.RecordBatch) { b.Attributes = 4 }, kerr.InvalidRecord},
		"an unknown codec":   {func(b *kmsg.RecordBatch) { b.Attributes = 5 }, kerr.UnsupportedCompressionType},
		"an old format":      {func(b *kmsg.RecordBatch) { b.Magic = 1 }, kerr.UnsupportedForMessageFormat},
	} {
		t.Run(name, func(t *testing.T) {
			batch := Batch("x")
			c.change(&batch)
			Server.Connect(t).Refuse(topic, batch, c.want)
		})
	}
	Equal(t, "end", Server.Connect(t).Offset(topic, 0, Latest), 0)
}

// Java splits a batch that gets MESSAGE_TOO_LARGE, so only a batch of one may get that.
func TestTooLargeDependsOnTheNumberOfRecords(t *testing.T) {
	t.Parallel()
	topic, conn, large := Server.Topic(t, 1), Server.Connect(t), strings.Repeat("x", 8<<20)
	conn.Refuse(topic, Batch(large), kerr.MessageTooLarge)
	conn.Refuse(topic, Batch("small", large), kerr.RecordListTooLarge)
	conn.Refuse(topic, Batch(make([]string, 250_001)...), kerr.RecordListTooLarge)
	headed := Batch("x")
	headed.Records = AppendRecord(nil, kmsg.Record{Headers: make([]kmsg.Header, 1001)})
	conn.Refuse(topic, headed, kerr.MessageTooLarge)
	Equal(t, "the next offset", conn.Append(topic, 0, Batch("x")), 0)
}

func TestCompressedBombsAreRefused(t *testing.T) {
	t.Parallel()
	topic := Server.Topic(t, 1)
	batch := Batch(slices.Repeat([]string{string(make([]byte, 1<<20))}, 40)...)
	for name, codec := range map[string]kgo.CompressionCodec{
		"gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	} {
		t.Run(name, func(t *testing.T) {
			bomb := batch
			packed, kind := Must(kgo.DefaultCompressor(codec))(t).Compress(new(bytes.Buffer), batch.Records)
			True(t, len(packed) < 4<<20, "the bomb has %d bytes", len(packed))
			bomb.Records, bomb.Attributes = packed, int16(kind)
			Server.Connect(t).Refuse(topic, bomb, kerr.RecordListTooLarge)
		})
	}

	claims := Batch("x")
	claims.Attributes, claims.Records = 2, []byte("\xff\xff\xff\xff\x07\x00x")
	Server.Connect(t).Refuse(topic, claims, kerr.MessageTooLarge)
	Equal(t, "end", Server.Connect(t).Offset(topic, 0, Latest), 0)
}
