package specific

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "buslane/interop/kafka/harness"
)

// expectNoAdministration tries all that needs the admin scope on this topic and group.
func expectNoAdministration(t *testing.T, login Login, topic, group string) {
	t.Helper()
	conn, denied := login.Connect(t), kerr.TopicAuthorizationFailed
	Code(t, "create", Only(t, Ask(conn, &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{
		{Topic: topic, NumPartitions: 1, ReplicationFactor: 1},
	}}).Topics).ErrorCode, denied)
	Code(t, "grow", Only(t, Ask(conn, &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{
		{Topic: topic, Count: 2},
	}}).Topics).ErrorCode, denied)
	Code(t, "alter", Only(t, Ask(conn, &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic},
	}}).Resources).ErrorCode, denied)
	Code(t, "alter in part", Only(t, Ask(conn, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic},
	}}).Resources).ErrorCode, denied)
	Code(t, "delete", Only(t, Ask(conn, &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{topic}}).Topics).ErrorCode, denied)
	Code(t, "delete a group", Only(t, Ask(conn, &kmsg.DeleteGroupsRequest{Groups: []string{group}}).Groups).ErrorCode, kerr.GroupAuthorizationFailed)
	Code(t, "delete offsets", Ask(conn, &kmsg.OffsetDeleteRequest{Group: group}).ErrorCode, kerr.GroupAuthorizationFailed)
}

// expectNoReading tries all that needs the consume scope on this topic and group.
func expectNoReading(t *testing.T, login Login, topic, group string) {
	t.Helper()
	member, denied := login.Member(t, group), kerr.GroupAuthorizationFailed
	Code(t, "fetch", member.Fetch(topic, 0, 0).ErrorCode, kerr.TopicAuthorizationFailed)
	Code(t, "list offsets", member.ListOffset(6, topic, 0, Latest).ErrorCode, kerr.TopicAuthorizationFailed)
	Code(t, "describe configs", Only(t, Ask(member.Conn, &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic},
	}}).Resources).ErrorCode, kerr.TopicAuthorizationFailed)
	Code(t, "join", Ask(member.Conn, member.JoinRequest(9)).ErrorCode, denied)
	Code(t, "sync", Ask(member.Conn, member.SyncRequest(5)).ErrorCode, denied)
	Code(t, "heartbeat", member.Heartbeat(4), denied)
	Code(t, "leave", Ask(member.Conn, &kmsg.LeaveGroupRequest{Group: group, MemberID: "x"}).ErrorCode, denied)
	Code(t, "commit", member.Commit(8, topic, 1, ""), denied)
	Code(t, "offset fetch", Ask(member.Conn, &kmsg.OffsetFetchRequest{Version: 7, Group: group}).ErrorCode, denied)
	Code(t, "describe the group", member.State(5).ErrorCode, denied)
}

func TestScopes(t *testing.T) {
	t.Parallel()
	org, group := Name(), Name()
	topic := token(t, org).Topic(t, 1)
	publisher, consumer := token(t, org, "--scope", "publish"), token(t, org, "--scope", "consume")

	written := publisher.Write(t, Numbered(topic, 1, 3))
	Equal(t, "topics that a publisher sees", TopicNames(Ask(publisher.Connect(t), &kmsg.MetadataRequest{Version: 12})), nil)
	expectNoReading(t, publisher, topic, group)
	expectNoAdministration(t, publisher, topic, group)

	Equal(t, "records", Places(consumer.Read(t, topic, 3, kgo.ConsumerGroup(group))), Places(written))
	conn := consumer.Connect(t)
	Equal(t, "topics that a consumer sees", TopicNames(Ask(conn, &kmsg.MetadataRequest{Version: 12})), []string{topic})
	conn.Refuse(topic, Batch("x"), kerr.TopicAuthorizationFailed)
	Code(t, "a producer id", Ask(conn, InitProducerRequest(4)).ErrorCode, kerr.ClusterAuthorizationFailed)
	expectNoAdministration(t, consumer, topic, group)

	for _, login := range []Login{publisher, consumer} {
		created := login.Connect(t).Describe(Name(), true)
		Code(t, "a topic made by Metadata", created.ErrorCode, nil)
		Equal(t, "its leader", Only(t, created.Partitions).Leader, 1)
	}
}

func TestPrefixCoversTopicsAndGroups(t *testing.T) {
	t.Parallel()
	org := Name()
	whole, narrow := token(t, org), token(t, org, "--prefix", "team.")
	outside := whole.Topic(t, 1)
	for _, group := range []string{"other", "team.shared"} {
		Code(t, "commit", whole.Member(t, group).Commit(8, outside, 1, ""), nil)
	}

	member := narrow.Member(t, "team.shared")
	Code(t, "a topic within", member.Describe("team.jobs", true).ErrorCode, nil)
	member.Append("team.jobs", 0, Batch("x"))
	Code(t, "a commit within", member.Commit(8, "team.jobs", 1, ""), nil)
	for _, topic := range []string{outside, "missing"} {
		Code(t, "metadata", member.Describe(topic, true).ErrorCode, kerr.TopicAuthorizationFailed)
		Code(t, "commit", member.Commit(8, topic, 2, ""), kerr.TopicAuthorizationFailed)
		member.Refuse(topic, Batch("x"), kerr.TopicAuthorizationFailed)
		expectNoReading(t, narrow, topic, "other")
		expectNoAdministration(t, narrow, topic, "other")
	}

	admin, ctx := narrow.Admin(t), Context(t)
	Equal(t, "topics", Must(admin.ListTopics(ctx))(t).Names(), []string{"team.jobs"})
	Equal(t, "groups", Must(admin.ListGroups(ctx))(t).Groups(), []string{"team.shared"})
	Equal(t, "topics with commits", Must(admin.FetchOffsets(ctx, "team.shared"))(t).Partitions().Topics(), []string{"team.jobs"})

	byID := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: whole.Connect(t).Describe(outside, false).TopicID}}}
	found := Only(t, Ask(member.Conn, byID).Topics)
	True(t, found.ErrorCode != 0 && (found.Topic == nil || *found.Topic == ""), "an id revealed %+v", found)
}

func TestOrgsWithTheSameNamesShareNothing(t *testing.T) {
	t.Parallel()
	var members []*Member
	clusters := map[string]bool{}
	for i := range int64(2) {
		member := token(t, Name()).Member(t, "workers")
		Code(t, "the topic at first", member.Describe("jobs", false).ErrorCode, kerr.UnknownTopicOrPartition)
		Code(t, "creating it", member.Describe("jobs", true).ErrorCode, nil)
		Equal(t, "offset", member.Append("jobs", 0, Sequenced(7, 0, 0, fmt.Sprint(i))), 0)
		Equal(t, "the commit at first", member.Committed(8, "jobs").Offset, -1)
		Code(t, "commit", member.Settle().Commit(8, "jobs", i, ""), nil)
		members = append(members, member)
	}
	for i, member := range members {
		Equal(t, "values", Values(member.Log("jobs", 0)), []string{fmt.Sprint(i)})
		Equal(t, "commit", member.Committed(8, "jobs").Offset, int64(i))
		Equal(t, "member", Only(t, member.State(5).Members).MemberID, member.ID)
		Equal(t, "group", Only(t, Ask(member.Conn, &kmsg.ListGroupsRequest{}).Groups).Group, "workers")
		all := Ask(member.Conn, &kmsg.MetadataRequest{Version: 12})
		Equal(t, "topics", TopicNames(all), []string{"jobs"})
		clusters[*all.ClusterID] = true
	}
	Equal(t, "cluster ids", len(clusters), 2)
}
