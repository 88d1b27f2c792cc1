package harness

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Member speaks the group protocol by hand, with a protocol type that no broker knows.
type Member struct {
	*Conn
	Group, ID  string
	Instance   *string
	Generation int32
}

// Group returns a new name once its coordinator answers, which on a new Kafka takes a while.
func (l Login) Group(t testing.TB) string {
	t.Helper()
	member := l.Member(t, Name())
	defer member.Close()
	Await(t, "a coordinator", func() bool {
		return Ask(member.Conn, &kmsg.FindCoordinatorRequest{CoordinatorKey: member.Group}).ErrorCode == 0 &&
			Ask(member.Conn, &kmsg.OffsetFetchRequest{Version: 7, Group: member.Group}).ErrorCode == 0
	})
	return member.Group
}

// Member connects one that has not joined yet.
func (l Login) Member(t testing.TB, group string) *Member {
	t.Helper()
	return &Member{Conn: l.Connect(t), Group: group, Generation: -1}
}

// JoinRequest offers the one protocol "turns".
func (m *Member) JoinRequest(version int16) *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Version: version, Group: m.Group, MemberID: m.ID, InstanceID: m.Instance,
		SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000, ProtocolType: "chores",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "turns", Metadata: []byte("\xffopaque")}},
	}
}

// BeginJoin gets an id if the version calls for it, and sends a join. EndJoin takes what it returns.
func (m *Member) BeginJoin(version int16) *kmsg.JoinGroupRequest {
	m.t.Helper()
	if version >= 4 && m.ID == "" && m.Instance == nil {
		response := Ask(m.Conn, m.JoinRequest(version))
		Code(m.t, "first join", response.ErrorCode, kerr.MemberIDRequired)
		m.ID = response.MemberID
	}
	request := m.JoinRequest(version)
	m.Send(request)
	return request
}

// EndJoin waits for a join to succeed.
func (m *Member) EndJoin(request *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	m.t.Helper()
	response := Receive(m.Conn, request)
	Code(m.t, "join", response.ErrorCode, nil)
	m.ID, m.Generation = response.MemberID, response.Generation
	return response
}

// SyncRequest assigns each of these members "for " and its id.
func (m *Member) SyncRequest(version int16, members ...*Member) *kmsg.SyncGroupRequest {
	request := &kmsg.SyncGroupRequest{
		Version: version, Group: m.Group, Generation: m.Generation, MemberID: m.ID, InstanceID: m.Instance,
		ProtocolType: new("chores"), Protocol: new("turns"),
	}
	for _, member := range members {
		request.GroupAssignment = append(request.GroupAssignment,
			kmsg.SyncGroupRequestGroupAssignment{MemberID: member.ID, MemberAssignment: []byte("for " + member.ID)})
	}
	return request
}

// Settle makes this the only member of a stable group.
func (m *Member) Settle() *Member {
	m.t.Helper()
	m.EndJoin(m.BeginJoin(9))
	Code(m.t, "sync", Ask(m.Conn, m.SyncRequest(5, m)).ErrorCode, nil)
	return m
}

// Heartbeat returns the error code.
func (m *Member) Heartbeat(version int16) int16 {
	m.t.Helper()
	return Ask(m.Conn, &kmsg.HeartbeatRequest{
		Version: version, Group: m.Group, Generation: m.Generation, MemberID: m.ID, InstanceID: m.Instance,
	}).ErrorCode
}

// AwaitRebalance sends heartbeats until one is told to join again.
func (m *Member) AwaitRebalance() {
	m.t.Helper()
	Await(m.t, "a rebalance", func() bool { return m.Heartbeat(4) == kerr.RebalanceInProgress.Code })
}

// Leave must succeed.
func (m *Member) Leave(version int16) {
	m.t.Helper()
	response := Ask(m.Conn, &kmsg.LeaveGroupRequest{
		Version: version, Group: m.Group, MemberID: m.ID,
		Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.ID, InstanceID: m.Instance}},
	})
	Code(m.t, "leave", response.ErrorCode, nil)
	if version >= 3 {
		Code(m.t, "the member's leave", Only(m.t, response.Members).ErrorCode, nil)
	}
}

// Commit is for partition 0, and returns the error code.
func (m *Member) Commit(version int16, topic string, offset int64, metadata string) int16 {
	m.t.Helper()
	response := Ask(m.Conn, &kmsg.OffsetCommitRequest{
		Version: version, Group: m.Group, Generation: m.Generation, MemberID: m.ID, InstanceID: m.Instance,
		RetentionTimeMillis: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{
			{Offset: offset, LeaderEpoch: -1, Metadata: &metadata},
		}}},
	})
	return Only(m.t, Only(m.t, response.Topics).Partitions).ErrorCode
}

// Committed returns the commit of partition 0.
func (m *Member) Committed(version int16, topic string) kmsg.OffsetFetchResponseTopicPartition {
	m.t.Helper()
	response := Ask(m.Conn, &kmsg.OffsetFetchRequest{
		Version: version, Group: m.Group,
		Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{0}}},
		Groups: []kmsg.OffsetFetchRequestGroup{{
			Group: m.Group, Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: topic, Partitions: []int32{0}}},
		}},
	})
	var committed kmsg.OffsetFetchResponseTopicPartition
	if version >= 8 {
		group := Only(m.t, response.Groups)
		response.ErrorCode = group.ErrorCode
		committed = kmsg.OffsetFetchResponseTopicPartition(Only(m.t, Only(m.t, group.Topics).Partitions))
	} else {
		committed = Only(m.t, Only(m.t, response.Topics).Partitions)
	}
	Code(m.t, "offset fetch", response.ErrorCode, nil)
	Code(m.t, "the partition's offset fetch", committed.ErrorCode, nil)
	return committed
}

// State describes the member's group.
func (m *Member) State(version int16) kmsg.DescribeGroupsResponseGroup {
	m.t.Helper()
	return Only(m.t, Ask(m.Conn, &kmsg.DescribeGroupsRequest{Version: version, Groups: []string{m.Group}}).Groups)
}
