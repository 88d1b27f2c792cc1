package others

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/twmb/franz-go/pkg/kgo"

	. "buslane/interop/kafka/harness"
)

var (
	mechanism = plain.Mechanism{Username: Server.User, Password: Server.Password}
	dialer    = &kafka.Dialer{SASLMechanism: mechanism, Timeout: Patience}
)

func TestKafkaGoWritesWithEveryCodec(t *testing.T) {
	t.Parallel()
	topic, ctx := Server.Topic(t, 1), Context(t)
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: brokers, Dialer: dialer, Topic: topic, MaxWait: time.Second})
	defer reader.Close()
	for i, codec := range []kafka.Compression{0, kafka.Gzip, kafka.Snappy, kafka.Lz4, kafka.Zstd} {
		writer := &kafka.Writer{
			Addr: kafka.TCP(brokers...), Transport: &kafka.Transport{SASL: mechanism},
			Topic: topic, Compression: codec, RequiredAcks: kafka.RequireAll, BatchSize: 1,
		}
		want := kafka.Message{
			Key: []byte("key"), Value: bytes.Repeat([]byte(codec.String()), 20_000),
			Headers: []kafka.Header{{Key: "h", Value: []byte("v")}},
		}
		Check(t, errors.Join(writer.WriteMessages(ctx, want), writer.Close()))
		got := Must(reader.ReadMessage(ctx))(t)
		Equal(t, "offset", got.Offset, int64(i))
		Equal(t, "message", kafka.Message{Key: got.Key, Value: got.Value, Headers: got.Headers}, want)
	}
	Equal(t, "lag", Must(reader.ReadLag(ctx))(t), 0)
}

func TestKafkaGoGroup(t *testing.T) {
	t.Parallel()
	shareAndTakeOver(t, func(topic, group string, read chan<- *kgo.Record) io.Closer {
		reader := kafka.NewReader(kafka.ReaderConfig{
			Brokers: brokers, Dialer: dialer, Topic: topic, GroupID: group,
			MaxWait: time.Second, HeartbeatInterval: 250 * time.Millisecond,
		})
		go func() {
			for {
				message, err := reader.ReadMessage(t.Context())
				if err != nil {
					return
				}
				read <- &kgo.Record{Partition: int32(message.Partition), Offset: message.Offset, Value: message.Value}
			}
		}()
		return reader
	})
}

func TestKafkaGoConn(t *testing.T) {
	t.Parallel()
	topic, ctx := Name(), Context(t)
	conn := Must(dialer.DialContext(ctx, "tcp", Server.Address))(t)
	defer conn.Close()
	Equal(t, "controller", Must(conn.Controller())(t).ID, 1)
	Check(t, conn.CreateTopics(kafka.TopicConfig{Topic: topic, NumPartitions: 2, ReplicationFactor: 1}))
	Server.AwaitPartitions(t, topic, 2)
	Equal(t, "partitions", len(Must(conn.ReadPartitions(topic))(t)), 2)

	leader := Must(dialer.DialLeader(ctx, "tcp", Server.Address, topic, 1))(t)
	defer leader.Close()
	Check(t, leader.SetDeadline(time.Now().Add(Patience)))
	Must(leader.WriteMessages(kafka.Message{Value: []byte("a")}, kafka.Message{Value: []byte("b")}))(t)
	Equal(t, "end", Must(leader.ReadLastOffset())(t), 2)
	Must(leader.Seek(1, kafka.SeekAbsolute))(t)
	Equal(t, "value", string(Must(leader.ReadMessage(1<<20))(t).Value), "b")
	Check(t, conn.DeleteTopics(topic))
}
