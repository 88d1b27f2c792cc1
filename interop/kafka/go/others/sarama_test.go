package others

import (
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	. "buslane/interop/kafka/harness"
)

var brokers = []string{Server.Address}

func saramaConfig(version sarama.KafkaVersion) *sarama.Config {
	config := sarama.NewConfig()
	config.Version = version
	config.Net.SASL.Enable, config.Net.SASL.User, config.Net.SASL.Password = true, Server.User, Server.Password
	config.Producer.Return.Successes = true
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Group.Heartbeat.Interval = 250 * time.Millisecond
	return config
}

// asEachRelease runs a scenario as sarama would against an old, its default and its newest Kafka.
func asEachRelease(t *testing.T, scenario func(*testing.T, *sarama.Config)) {
	for _, version := range []sarama.KafkaVersion{sarama.V2_1_0_0, sarama.DefaultVersion, sarama.MaxVersion} {
		t.Run(version.String(), func(t *testing.T) { scenario(t, saramaConfig(version)) })
	}
}

func TestSaramaProducesWithEveryCodec(t *testing.T) {
	t.Parallel()
	asEachRelease(t, func(t *testing.T, config *sarama.Config) {
		topic := Server.Topic(t, 1)
		config.Producer.Idempotent, config.Producer.RequiredAcks, config.Net.MaxOpenRequests = true, sarama.WaitForAll, 1
		headers := []sarama.RecordHeader{{Key: []byte("h"), Value: []byte("v")}}
		consumer := Must(sarama.NewConsumer(brokers, saramaConfig(config.Version)))(t)
		defer consumer.Close()
		partition := Must(consumer.ConsumePartition(topic, 0, sarama.OffsetOldest))(t)
		defer partition.Close()
		Server.Connect(t).NewProducer()

		for i, codec := range []sarama.CompressionCodec{
			sarama.CompressionNone, sarama.CompressionGZIP, sarama.CompressionSnappy, sarama.CompressionLZ4, sarama.CompressionZSTD,
		} {
			config.Producer.Compression = codec
			producer, value := Must(sarama.NewSyncProducer(brokers, config))(t), strings.Repeat(codec.String(), 20_000)
			_, offset, err := producer.SendMessage(&sarama.ProducerMessage{
				Topic: topic, Key: sarama.StringEncoder("key"), Value: sarama.StringEncoder(value), Headers: headers,
			})
			Check(t, errors.Join(err, producer.Close()))
			got := receive(t, partition.Messages())
			Equal(t, "offsets", []int64{offset, got.Offset}, []int64{int64(i), int64(i)})
			Equal(t, "key and value", []string{string(got.Key), string(got.Value)}, []string{"key", value})
			Equal(t, "header", *Only(t, got.Headers), headers[0])
		}
	})
}

// committer passes on each message once it has committed it.
type committer chan<- *kgo.Record

func (committer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (committer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (c committer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		session.MarkMessage(message, "")
		session.Commit()
		c <- &kgo.Record{Partition: message.Partition, Offset: message.Offset, Value: message.Value}
	}
	return nil
}

func TestSaramaGroup(t *testing.T) {
	t.Parallel()
	asEachRelease(t, func(t *testing.T, config *sarama.Config) {
		shareAndTakeOver(t, func(topic, group string, read chan<- *kgo.Record) io.Closer {
			member := Must(sarama.NewConsumerGroup(brokers, group, config))(t)
			go func() {
				for t.Context().Err() == nil && member.Consume(t.Context(), []string{topic}, committer(read)) == nil {
				}
			}()
			return member
		})
	})
}

func TestSaramaAdmin(t *testing.T) {
	t.Parallel()
	asEachRelease(t, func(t *testing.T, config *sarama.Config) {
		topic, group, admin := Name(), Server.Group(t), Must(sarama.NewClusterAdmin(brokers, config))(t)
		defer admin.Close()
		detail := &sarama.TopicDetail{NumPartitions: 2, ReplicationFactor: 1, ConfigEntries: Settings("retention.ms=3600000")}
		Check(t, admin.CreateTopic(topic, detail, false))
		Is(t, "creating it again", admin.CreateTopic(topic, detail, false), sarama.ErrTopicAlreadyExists)
		Check(t, admin.CreatePartitions(topic, 3, nil, false))
		Server.AwaitPartitions(t, topic, 3)
		listed := Must(admin.ListTopics())(t)[topic]
		Equal(t, "partitions", listed.NumPartitions, 3)
		Equal(t, "retention", listed.ConfigEntries["retention.ms"], new("3600000"))

		Code(t, "commit", Server.Member(t, group).Commit(8, topic, 5, ""), nil)
		Equal(t, "offset", Must(admin.ListConsumerGroupOffsets(group, nil))(t).GetBlock(topic, 0).Offset, 5)
		Equal(t, "state", Only(t, Must(admin.DescribeConsumerGroups([]string{group}))(t)).State, "Empty")
		_, found := Must(admin.ListConsumerGroups())(t)[group]
		True(t, found, "the group is not listed")
		Check(t, admin.DeleteConsumerGroup(group))
		Check(t, admin.DeleteTopic(topic))
	})
}
