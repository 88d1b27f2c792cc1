package portable

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	. "buslane/interop/kafka/harness"
)

func TestTopicIsCreatedDeletedAndMadeAnew(t *testing.T) {
	t.Parallel()
	topic, admin, ctx := Server.Topic(t, 3), Server.Admin(t), Context(t)
	member := Server.Member(t, Server.Group(t))
	member.Append(topic, 0, Batch("old"))
	Code(t, "commit", member.Commit(8, topic, 1, ""), nil)
	before := Must(admin.ListTopics(ctx))(t)[topic]
	Equal(t, "partitions", len(before.Partitions), 3)
	_, err := admin.CreateTopic(ctx, 3, 1, nil, topic)
	Is(t, "creating it again", err, kerr.TopicAlreadyExists)

	Must(admin.DeleteTopic(ctx, topic))(t)
	Await(t, "the topic to go", func() bool { return member.Describe(topic, false).ErrorCode == 3 })
	Await(t, "its commit to go", func() bool { return member.Committed(8, topic).Offset == -1 })
	_, err = admin.DeleteTopic(ctx, topic)
	Is(t, "deleting it again", err, kerr.UnknownTopicOrPartition)

	Must(admin.CreateTopic(ctx, 1, 1, nil, topic))(t)
	Server.AwaitPartitions(t, topic, 1)
	True(t, member.Describe(topic, false).TopicID != before.ID, "the new topic has the old one's id")
	Equal(t, "first offset", member.Append(topic, 0, Batch("new")), 0)
	Equal(t, "commit", member.Committed(8, topic).Offset, -1)
}

func TestBadTopicsAreRefused(t *testing.T) {
	t.Parallel()
	admin, ctx := Server.Admin(t), Context(t)
	for _, name := range []string{"a b", "..", "a/b", "a>", strings.Repeat("x", 250)} {
		_, err := admin.CreateTopic(ctx, 1, 1, nil, name)
		Is(t, name, err, kerr.InvalidTopicException)
	}
	_, err := admin.CreateTopic(ctx, 0, 1, nil, Name())
	Is(t, "no partitions", err, kerr.InvalidPartitions)
	for _, setting := range []string{"no.such.setting=1", "retention.ms=soon", "cleanup.policy=shred"} {
		_, err = admin.CreateTopic(ctx, 1, 1, Settings(setting), Name())
		Is(t, setting, err, kerr.InvalidConfig)
	}
}

func TestValidateOnlyChangesNothing(t *testing.T) {
	t.Parallel()
	topic, absent, admin, ctx := Server.Topic(t, 1, "retention.ms=3600000"), Name(), Server.Admin(t), Context(t)
	Check(t, Must(admin.ValidateCreateTopics(ctx, 2, 1, nil, absent))(t).Error())
	Check(t, Must(admin.ValidateUpdatePartitions(ctx, 4, topic))(t).Error())
	change := []kadm.AlterConfig{{Name: "retention.ms", Value: new("7200000")}}
	Check(t, Only(t, Must(admin.ValidateAlterTopicConfigs(ctx, change, topic))(t)).Err)
	Check(t, Only(t, Must(admin.ValidateAlterTopicConfigsState(ctx, change, topic))(t)).Err)

	conn := Server.Connect(t)
	Code(t, "the validated topic", conn.Describe(absent, false).ErrorCode, kerr.UnknownTopicOrPartition)
	Equal(t, "partitions", len(conn.Describe(topic, false).Partitions), 1)
	Equal(t, "retention", *setting(t, conn, 4, topic, "retention.ms").Value, "3600000")
}

func TestProducerCreatesItsTopic(t *testing.T) {
	t.Parallel()
	topic := Name()
	records := Server.Write(t, Numbered(topic, 1, 3), kgo.AllowAutoTopicCreation())
	Equal(t, "records", Places(Server.Read(t, topic, 3)), Places(records))
}

func TestPartitionsGrowUnderAReader(t *testing.T) {
	t.Parallel()
	topic, admin, ctx := Server.Topic(t, 1), Server.Admin(t), Context(t)
	reader := Server.Client(t, kgo.ConsumeTopics(topic), kgo.MetadataMaxAge(200*time.Millisecond))
	written := Server.Write(t, Numbered(topic, 1, 5))
	read := Poll(t, reader, 5)

	Check(t, Must(admin.UpdatePartitions(ctx, 4, topic))(t).Error())
	Server.AwaitPartitions(t, topic, 4)
	written = append(written, Server.Write(t, Numbered(topic, 4, 20))...)
	Equal(t, "records", Places(append(read, Poll(t, reader, 20)...)), Places(written))

	for _, count := range []int{2, 4} {
		Is(t, fmt.Sprint("growing to ", count), Must(admin.UpdatePartitions(ctx, count, topic))(t).Error(), kerr.InvalidPartitions)
	}
	Is(t, "growing a missing topic", Must(admin.UpdatePartitions(ctx, 2, Name()))(t).Error(), kerr.UnknownTopicOrPartition)
}
