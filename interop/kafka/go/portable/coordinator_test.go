package portable

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "buslane/interop/kafka/harness"
)

func TestRebalanceStepByStep(t *testing.T) {
	t.Parallel()
	topic, group := Server.Topic(t, 1), Server.Group(t)
	leader, follower := Server.Member(t, group).Settle(), Server.Member(t, group)
	generation := leader.Generation

	parked := follower.BeginJoin(9)
	leader.AwaitRebalance()
	Equal(t, "state", leader.State(5).State, "PreparingRebalance")
	Code(t, "a commit while others join", leader.Commit(8, topic, 1, ""), nil)
	led, followed := leader.EndJoin(leader.BeginJoin(9)), follower.EndJoin(parked)
	Equal(t, "generations", []int32{led.Generation, followed.Generation}, []int32{generation + 1, generation + 1})
	Equal(t, "leaders", []string{led.LeaderID, followed.LeaderID}, []string{leader.ID, leader.ID})
	Equal(t, "members shown", []int{len(led.Members), len(followed.Members)}, []int{2, 0})
	Equal(t, "state", leader.State(5).State, "CompletingRebalance")
	Code(t, "a commit before the sync", leader.Commit(8, topic, 2, ""), kerr.RebalanceInProgress)

	waiting := follower.SyncRequest(5)
	follower.Send(waiting)
	Equal(t, "the leader's share", string(Ask(leader.Conn, leader.SyncRequest(5, leader, follower)).MemberAssignment), "for "+leader.ID)
	Equal(t, "the follower's share", string(Receive(follower.Conn, waiting).MemberAssignment), "for "+follower.ID)
	Code(t, "heartbeat", follower.Heartbeat(4), nil)
	Equal(t, "commit", follower.Committed(8, topic).Offset, 1)

	follower.Leave(5)
	Code(t, "heartbeat after a leave", leader.Heartbeat(4), kerr.RebalanceInProgress)
}

func TestStrangersAndOldGenerationsAreFenced(t *testing.T) {
	t.Parallel()
	topic, group := Server.Topic(t, 1), Server.Group(t)
	member, other := Server.Member(t, group).Settle(), Server.Member(t, group)
	Code(t, "a commit from outside", other.Commit(8, topic, 1, ""), kerr.UnknownMemberID)
	for id, want := range map[string]error{member.ID: kerr.IllegalGeneration, "stranger": kerr.UnknownMemberID} {
		other.ID, other.Generation = id, member.Generation-1
		Code(t, "commit", other.Commit(8, topic, 1, ""), want)
		Code(t, "heartbeat", other.Heartbeat(4), want)
		Code(t, "sync", Ask(other.Conn, other.SyncRequest(5)).ErrorCode, want)
	}
	Equal(t, "commit", member.Committed(8, topic).Offset, -1)
	Code(t, "the member's heartbeat", member.Heartbeat(4), nil)
}

func TestStaticMemberFencesItsFormerSelf(t *testing.T) {
	t.Parallel()
	topic, group := Server.Topic(t, 1), Server.Group(t)
	former, present := Server.Member(t, group), Server.Member(t, group)
	former.Instance, present.Instance = new("one"), new("one")
	former.Settle()
	present.EndJoin(present.BeginJoin(9))
	Equal(t, "generation", present.Generation, former.Generation)
	Equal(t, "share", string(Ask(present.Conn, present.SyncRequest(5)).MemberAssignment), "for "+former.ID)
	Code(t, "heartbeat", former.Heartbeat(4), kerr.FencedInstanceID)
	Code(t, "commit", former.Commit(8, topic, 1, ""), kerr.FencedInstanceID)

	present.ID = ""
	present.Leave(5)
	Equal(t, "members after a leave by instance id", len(present.State(5).Members), 0)
}

func TestBadJoinsAreRefused(t *testing.T) {
	t.Parallel()
	group := Server.Group(t)
	member, other := Server.Member(t, group).Settle(), Server.Member(t, group)
	refuse := func(what string, want error, change func(*kmsg.JoinGroupRequest)) {
		t.Helper()
		request := other.JoinRequest(3)
		change(request)
		Code(t, what, Ask(other.Conn, request).ErrorCode, want)
	}
	refuse("a short timeout", kerr.InvalidSessionTimeout, func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 5999 })
	refuse("a long timeout", kerr.InvalidSessionTimeout, func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1_800_001 })
	refuse("no group id", kerr.InvalidGroupID, func(r *kmsg.JoinGroupRequest) { r.Group = "" })
	refuse("a made-up id", kerr.UnknownMemberID, func(r *kmsg.JoinGroupRequest) { r.MemberID = "stranger" })
	refuse("another type", kerr.InconsistentGroupProtocol, func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "games" })
	refuse("another protocol", kerr.InconsistentGroupProtocol, func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = "lots" })
	Code(t, "the member's heartbeat", member.Heartbeat(4), nil)
}

// The newcomer waits for longer than its own timeout, until the silent member's has run out.
func TestSilentMemberIsDroppedAndAParkedOneIsNot(t *testing.T) {
	t.Parallel()
	group := Server.Group(t)
	silent, newcomer := Server.Member(t, group), Server.Member(t, group)
	join := func(member *Member, timeout int32) *kmsg.JoinGroupResponse {
		request := member.JoinRequest(3)
		request.SessionTimeoutMillis = timeout
		member.Send(request)
		return member.EndJoin(request)
	}
	join(silent, 8000)
	Code(t, "sync", Ask(silent.Conn, silent.SyncRequest(3, silent)).ErrorCode, nil)
	joined := join(newcomer, 6000)
	Equal(t, "the only member", Only(t, joined.Members).MemberID, newcomer.ID)
	Code(t, "the silent member's heartbeat", silent.Heartbeat(4), kerr.UnknownMemberID)
}

func TestCommitsOfAnEmptyGroup(t *testing.T) {
	t.Parallel()
	topic, outsider := Server.Topic(t, 1), Server.Member(t, Server.Group(t)+" with/any.characters*>ü")
	Equal(t, "no commit", outsider.Committed(8, topic).Offset, -1)
	for _, offset := range []int64{1 << 40, 0} {
		Code(t, "commit", outsider.Commit(8, topic, offset, strings.Repeat("m", 4096)), nil)
		Equal(t, "offset", outsider.Committed(8, topic).Offset, offset)
	}
	Code(t, "long metadata", outsider.Commit(8, topic, 1, strings.Repeat("m", 4097)), kerr.OffsetMetadataTooLarge)
	Code(t, "a missing topic", outsider.Commit(8, Name(), 1, ""), kerr.UnknownTopicOrPartition)
}
