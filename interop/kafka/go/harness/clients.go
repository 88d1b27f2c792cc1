package harness

import (
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
)

// Login is a server's address and a SASL PLAIN login for it.
type Login struct{ Address, User, Password string }

// Server is the one that scripts/kafka-peers.sh started.
var Server = Login{os.Getenv("KAFKA_BOOTSTRAP"), os.Getenv("KAFKA_USER"), os.Getenv("KAFKA_PASSWORD")}

// Name returns a new name for a topic or a group.
func Name() string {
	return "n" + strings.ToLower(rand.Text()[:12])
}

// Options are franz-go's defaults, apart from the login and shorter pauses.
// A SASL mechanism among the further options is tried first.
func (l Login) Options(more ...kgo.Opt) []kgo.Opt {
	return slices.Concat([]kgo.Opt{
		kgo.SeedBrokers(l.Address),
		kgo.MetadataMinAge(50 * time.Millisecond),
		kgo.FetchMaxWait(250 * time.Millisecond),
		kgo.HeartbeatInterval(250 * time.Millisecond),
	}, more, []kgo.Opt{kgo.SASL(plain.Auth{User: l.User, Pass: l.Password}.AsMechanism())})
}

// Client returns a client that is closed with the test.
func (l Login) Client(t testing.TB, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	True(t, l.Address != "", "no server is named; run scripts/kafka")
	client := Must(kgo.NewClient(l.Options(options...)...))(t)
	t.Cleanup(client.Close)
	return client
}

// Admin returns a new admin client.
func (l Login) Admin(t testing.TB) *kadm.Client {
	t.Helper()
	return kadm.NewClient(l.Client(t))
}

// Topic creates a topic with a new name. Each setting is NAME=VALUE.
func (l Login) Topic(t testing.TB, partitions int32, settings ...string) string {
	t.Helper()
	topic := Name()
	Must(l.Admin(t).CreateTopic(Context(t), partitions, 1, Settings(settings...), topic))(t)
	l.AwaitPartitions(t, topic, partitions)
	return topic
}

// Settings turns NAME=VALUE pairs into what kadm takes.
func Settings(pairs ...string) map[string]*string {
	settings := map[string]*string{}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		settings[name] = &value
	}
	return settings
}

// AwaitPartitions waits for them to be served, which on Kafka comes after the answer to a create.
func (l Login) AwaitPartitions(t testing.TB, topic string, partitions int32) {
	t.Helper()
	conn := l.Connect(t)
	defer conn.Close()
	for partition := range partitions {
		Await(t, "the leader of a partition", func() bool {
			return conn.ListOffset(6, topic, partition, Latest).ErrorCode == 0
		})
	}
}

// Numbered returns records with the values "0", "1" and so on, which name the partitions in turn.
func Numbered(topic string, partitions, count int) []*kgo.Record {
	records := make([]*kgo.Record, count)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Partition: int32(i % partitions), Value: fmt.Append(nil, i)}
	}
	return records
}

// Write produces each record to the partition that it names, and fills in its offset.
func (l Login) Write(t testing.TB, records []*kgo.Record, options ...kgo.Opt) []*kgo.Record {
	t.Helper()
	client := l.Client(t, append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	defer client.Close()
	Check(t, client.ProduceSync(Context(t), records...).FirstErr())
	return records
}

// Read returns the first records of a topic.
func (l Login) Read(t testing.TB, topic string, count int, options ...kgo.Opt) []*kgo.Record {
	t.Helper()
	client := l.Client(t, append(options, kgo.ConsumeTopics(topic))...)
	defer client.Close()
	return Poll(t, client, count)
}

// Poll takes exactly that many records.
func Poll(t testing.TB, client *kgo.Client, count int) (records []*kgo.Record) {
	t.Helper()
	for ctx := Context(t); len(records) < count; {
		fetches := client.PollRecords(ctx, count-len(records))
		True(t, fetches.Err() == nil, "after %d of %d records: %v", len(records), count, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

// Values lists the records' values.
func Values(records []*kgo.Record) (values []string) {
	for _, record := range records {
		values = append(values, string(record.Value))
	}
	return values
}

// Places lists each partition's records in order, as OFFSET=VALUE.
func Places(records []*kgo.Record) map[int32][]string {
	places := map[int32][]string{}
	for _, r := range records {
		places[r.Partition] = append(places[r.Partition], fmt.Sprintf("%d=%s", r.Offset, r.Value))
	}
	return places
}
