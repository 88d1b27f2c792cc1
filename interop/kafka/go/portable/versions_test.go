package portable

import (
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "buslane/interop/kafka/harness"
)

// atEveryVersion runs a check at each version of the request that buslane serves.
func atEveryVersion(t *testing.T, key kmsg.Key, check func(t *testing.T, conn *Conn, version int16)) {
	for version := Versions[key][0]; version <= Versions[key][1]; version++ {
		t.Run(fmt.Sprint(key.Name(), version), func(t *testing.T) { check(t, Server.Connect(t), version) })
	}
}

func TestVersionsOfLogin(t *testing.T) {
	t.Parallel()
	atEveryVersion(t, kmsg.ApiVersions, func(t *testing.T, conn *Conn, version int16) {
		response := Ask(conn, &kmsg.ApiVersionsRequest{Version: version, ClientSoftwareName: "raw", ClientSoftwareVersion: "1"})
		Code(t, "answer", response.ErrorCode, nil)
		advertised := Advertised(response)
		for key, want := range Versions {
			got, listed := advertised[key]
			True(t, listed && got[0] <= want[0] && got[1] >= want[1], "%s: got %v, want at least %v", key.Name(), got, want)
		}
		Equal(t, "oldest Produce, by which librdkafka decides to compress", advertised[kmsg.Produce][0], 0)
	})
	atEveryVersion(t, kmsg.SASLAuthenticate, func(t *testing.T, _ *Conn, version int16) {
		conn := Server.Dial(t)
		Code(t, "handshake", Ask(conn, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}).ErrorCode, nil)
		Code(t, "login", Ask(conn, &kmsg.SASLAuthenticateRequest{Version: version, SASLAuthBytes: Server.Plain()}).ErrorCode, nil)
	})
}

func TestVersionsOfMetadata(t *testing.T) {
	t.Parallel()
	topic := Server.Topic(t, 2)
	atEveryVersion(t, kmsg.Metadata, func(t *testing.T, conn *Conn, version int16) {
		response := Ask(conn, &kmsg.MetadataRequest{Version: version, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}})
		broker, described := Only(t, response.Brokers), Only(t, response.Topics)
		Equal(t, "broker", fmt.Sprintf("%d at %s:%d", broker.NodeID, broker.Host, broker.Port), "1 at "+Server.Address)
		True(t, version < 1 || response.ControllerID == 1, "the controller is %d", response.ControllerID)
		True(t, version < 2 || response.ClusterID != nil && *response.ClusterID != "", "there is no cluster id")
		True(t, version < 10 || described.TopicID != [16]byte{}, "there is no topic id")
		Equal(t, "partitions", len(described.Partitions), 2)
		for _, p := range described.Partitions {
			Equal(t, "leader, replicas and those in sync", [][]int32{{p.Leader}, p.Replicas, p.ISR}, [][]int32{{1}, {1}, {1}})
		}
		if version == 12 {
			byID := Ask(conn, &kmsg.MetadataRequest{Version: version, Topics: []kmsg.MetadataRequestTopic{{TopicID: described.TopicID}}})
			Equal(t, "asked for by id", TopicNames(byID), []string{topic})
		}

		empty := Ask(conn, &kmsg.MetadataRequest{Version: version, Topics: []kmsg.MetadataRequestTopic{}})
		Equal(t, "an empty list means all", slices.Contains(TopicNames(empty), topic), version == 0)
		all := Ask(conn, &kmsg.MetadataRequest{Version: version})
		True(t, slices.Contains(TopicNames(all), topic), "the topic is not among all")
	})
}

func TestVersionsOfWritingAndReading(t *testing.T) {
	t.Parallel()
	topic := Server.Topic(t, 1)
	var values []string
	atEveryVersion(t, kmsg.InitProducerID, func(t *testing.T, conn *Conn, version int16) {
		other := conn.NewProducer()
		response := Ask(conn, InitProducerRequest(version))
		Code(t, "answer", response.ErrorCode, nil)
		True(t, response.ProducerID >= 0 && response.ProducerID != other, "the id is %d", response.ProducerID)
		Equal(t, "epoch", response.ProducerEpoch, 0)
	})
	atEveryVersion(t, kmsg.Produce, func(t *testing.T, conn *Conn, version int16) {
		request := ProduceRequest(topic, 0, Seal(Batch(t.Name())))
		request.Version = version
		produced := conn.Produced(Ask(conn, request))
		Code(t, "answer", produced.ErrorCode, nil)
		Equal(t, "offset", produced.BaseOffset, int64(len(values)))
		Equal(t, "log append time", produced.LogAppendTime, -1)
		values = append(values, t.Name())
	})
	end := int64(len(values))
	atEveryVersion(t, kmsg.Fetch, func(t *testing.T, conn *Conn, version int16) {
		request := FetchRequest(topic, 0, 2, 0)
		request.Version = version
		fetched := conn.Fetched(Ask(conn, request))
		Equal(t, "values", Values(Records(t, fetched, 2)), values[2:])
		Equal(t, "ends", []int64{fetched.HighWatermark, fetched.LastStableOffset}, []int64{end, end})
		Equal(t, "preferred replica", fetched.PreferredReadReplica, -1)
		True(t, version < 5 || fetched.LogStartOffset == 0, "the start is %d", fetched.LogStartOffset)
	})
	atEveryVersion(t, kmsg.ListOffsets, func(t *testing.T, conn *Conn, version int16) {
		Equal(t, "start", conn.ListOffset(version, topic, 0, Earliest).Offset, 0)
		Equal(t, "end", conn.ListOffset(version, topic, 0, Latest).Offset, end)
	})
}

func TestVersionsOfJoining(t *testing.T) {
	t.Parallel()
	atEveryVersion(t, kmsg.JoinGroup, func(t *testing.T, _ *Conn, version int16) {
		t.Parallel()
		member := Server.Member(t, Server.Group(t))
		joined := member.EndJoin(member.BeginJoin(version))
		Equal(t, "leader", joined.LeaderID, member.ID)
		Equal(t, "protocol", joined.Protocol, new("turns"))
		Equal(t, "metadata", string(Only(t, joined.Members).ProtocolMetadata), "\xffopaque")
		True(t, version < 7 || reflect.DeepEqual(joined.ProtocolType, new("chores")), "the protocol type is wrong")

		// These have fewer versions than JoinGroup, so each of theirs gets a turn.
		synced := Ask(member.Conn, member.SyncRequest(min(version, 5), member))
		Code(t, "sync", synced.ErrorCode, nil)
		Equal(t, "share", string(synced.MemberAssignment), "for "+member.ID)
		Code(t, "heartbeat", member.Heartbeat(min(version, 4)), nil)
		member.Leave(min(version, 5))
		Code(t, "heartbeat after leaving", member.Heartbeat(min(version, 4)), kerr.UnknownMemberID)
	})
}

func TestVersionsOfGroupState(t *testing.T) {
	t.Parallel()
	topic, group := Server.Topic(t, 1), Server.Group(t)
	id := Server.Member(t, group).Settle().ID
	atEveryVersion(t, kmsg.FindCoordinator, func(t *testing.T, conn *Conn, version int16) {
		found := Ask(conn, &kmsg.FindCoordinatorRequest{Version: version, CoordinatorKey: group, CoordinatorKeys: []string{group}})
		if version >= 4 {
			one := Only(t, found.Coordinators)
			Equal(t, "key", one.Key, group)
			found.ErrorCode, found.NodeID, found.Host, found.Port = one.ErrorCode, one.NodeID, one.Host, one.Port
		}
		Code(t, "answer", found.ErrorCode, nil)
		Equal(t, "coordinator", fmt.Sprintf("%d at %s:%d", found.NodeID, found.Host, found.Port), "1 at "+Server.Address)
	})
	atEveryVersion(t, kmsg.DescribeGroups, func(t *testing.T, _ *Conn, version int16) {
		state := Server.Member(t, group).State(version)
		member := Only(t, state.Members)
		Equal(t, "group", []string{state.State, state.ProtocolType, state.Protocol}, []string{"Stable", "chores", "turns"})
		Equal(t, "member", []string{member.MemberID, member.ClientID, string(member.ProtocolMetadata), string(member.MemberAssignment)},
			[]string{id, "raw", "\xffopaque", "for " + id})
	})
	atEveryVersion(t, kmsg.ListGroups, func(t *testing.T, conn *Conn, version int16) {
		listed := Only(t, slices.DeleteFunc(Ask(conn, &kmsg.ListGroupsRequest{Version: version}).Groups,
			func(listed kmsg.ListGroupsResponseGroup) bool { return listed.Group != group }))
		Equal(t, "protocol type", listed.ProtocolType, "chores")
		True(t, version < 4 || listed.GroupState == "Stable", "the state is %q", listed.GroupState)
		True(t, version < 5 || listed.GroupType == "classic", "the type is %q", listed.GroupType)
	})

	committer := func(t *testing.T, version int16) *Member {
		member := Server.Member(t, Name())
		Code(t, "commit", member.Commit(version, topic, 7, "note"), nil)
		return member
	}
	atEveryVersion(t, kmsg.OffsetCommit, func(t *testing.T, _ *Conn, version int16) {
		Equal(t, "offset", committer(t, version).Committed(8, topic).Offset, 7)
	})
	atEveryVersion(t, kmsg.OffsetFetch, func(t *testing.T, _ *Conn, version int16) {
		committed := committer(t, 8).Committed(version, topic)
		Equal(t, "offset", committed.Offset, 7)
		Equal(t, "metadata", committed.Metadata, new("note"))
		Equal(t, "no commit", Server.Member(t, Name()).Committed(version, topic).Offset, -1)
	})
	atEveryVersion(t, kmsg.OffsetDelete, func(t *testing.T, conn *Conn, version int16) {
		member := committer(t, 8)
		Code(t, "answer", Ask(conn, &kmsg.OffsetDeleteRequest{Version: version, Group: member.Group, Topics: []kmsg.OffsetDeleteRequestTopic{
			{Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 0}}},
		}}).ErrorCode, nil)
		Equal(t, "offset", member.Committed(8, topic).Offset, -1)
	})
	atEveryVersion(t, kmsg.DeleteGroups, func(t *testing.T, conn *Conn, version int16) {
		member := committer(t, 8)
		deleted := Ask(conn, &kmsg.DeleteGroupsRequest{Version: version, Groups: []string{member.Group}})
		Code(t, "answer", Only(t, deleted.Groups).ErrorCode, nil)
		Equal(t, "offset", member.Committed(8, topic).Offset, -1)
	})
}

func TestVersionsOfTopicAdministration(t *testing.T) {
	t.Parallel()
	atEveryVersion(t, kmsg.CreateTopics, func(t *testing.T, conn *Conn, version int16) {
		created := Only(t, Ask(conn, &kmsg.CreateTopicsRequest{Version: version, TimeoutMillis: 30_000, Topics: []kmsg.CreateTopicsRequestTopic{
			{Topic: Name(), NumPartitions: 2, ReplicationFactor: -1},
		}}).Topics)
		Code(t, "answer", created.ErrorCode, nil)
		Server.AwaitPartitions(t, created.Topic, 2)
		True(t, version < 5 || created.NumPartitions == 2 && len(created.Configs) > 0, "the answer is %+v", created)
		True(t, version < 7 || created.TopicID == conn.Describe(created.Topic, false).TopicID, "the id is not Metadata's")
	})
	atEveryVersion(t, kmsg.DeleteTopics, func(t *testing.T, conn *Conn, version int16) {
		topic := Server.Topic(t, 1)
		deleted := Ask(conn, &kmsg.DeleteTopicsRequest{Version: version, TimeoutMillis: 30_000, TopicNames: []string{topic}})
		Code(t, "answer", Only(t, deleted.Topics).ErrorCode, nil)
		Await(t, "the topic to go", func() bool { return conn.Describe(topic, false).ErrorCode == 3 })
	})

	topic := Server.Topic(t, 1, "retention.ms=3600000")
	atEveryVersion(t, kmsg.CreatePartitions, func(t *testing.T, conn *Conn, version int16) {
		count := int32(version) + 2
		grown := Ask(conn, &kmsg.CreatePartitionsRequest{Version: version, TimeoutMillis: 30_000, Topics: []kmsg.CreatePartitionsRequestTopic{
			{Topic: topic, Count: count},
		}})
		Code(t, "answer", Only(t, grown.Topics).ErrorCode, nil)
		Server.AwaitPartitions(t, topic, count)
	})
	atEveryVersion(t, kmsg.DescribeConfigs, func(t *testing.T, conn *Conn, version int16) {
		Equal(t, "retention", setting(t, conn, version, topic, "retention.ms").Value, new("3600000"))
	})
	atEveryVersion(t, kmsg.AlterConfigs, func(t *testing.T, conn *Conn, version int16) {
		value := fmt.Sprint(4_000_000 + int(version))
		altered := Ask(conn, &kmsg.AlterConfigsRequest{Version: version, Resources: []kmsg.AlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
			Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "retention.ms", Value: &value}},
		}}})
		Code(t, "answer", Only(t, altered.Resources).ErrorCode, nil)
		awaitSetting(t, conn, topic, "retention.ms", value)
	})
	atEveryVersion(t, kmsg.IncrementalAlterConfigs, func(t *testing.T, conn *Conn, version int16) {
		value := fmt.Sprint(5_000_000 + int(version))
		altered := Ask(conn, &kmsg.IncrementalAlterConfigsRequest{Version: version, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "retention.ms", Value: &value}},
		}}})
		Code(t, "answer", Only(t, altered.Resources).ErrorCode, nil)
		awaitSetting(t, conn, topic, "retention.ms", value)
	})
}
