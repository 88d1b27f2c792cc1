package portable

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	. "buslane/interop/kafka/harness"
)

// consumer is a member that keeps track of its partitions, and commits only when told to.
type consumer struct {
	*kgo.Client
	mutex   sync.Mutex
	owned   map[int32]bool
	revoked int
}

func join(t *testing.T, group, topic string, options ...kgo.Opt) *consumer {
	c := &consumer{owned: map[int32]bool{}}
	assigned := func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		for _, partition := range partitions[topic] {
			c.owned[partition] = true
		}
	}
	revoked := func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		for _, partition := range partitions[topic] {
			delete(c.owned, partition)
			c.revoked++
		}
	}
	c.Client = Server.Client(t, append(options, kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(assigned), kgo.OnPartitionsRevoked(revoked), kgo.OnPartitionsLost(revoked))...)
	return c
}

func (c *consumer) counts() (owned, revoked int) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return len(c.owned), c.revoked
}

func awaitShares(t *testing.T, share int, consumers ...*consumer) {
	t.Helper()
	Await(t, fmt.Sprint(share, " partitions each"), func() bool {
		return !slices.ContainsFunc(consumers, func(c *consumer) bool {
			owned, _ := c.counts()
			return owned != share
		})
	})
}

// share writes twenty records, which these members must read between them, and commit.
func share(t *testing.T, topic string, consumers ...*consumer) {
	t.Helper()
	written := Server.Write(t, Numbered(topic, 4, 20))
	var read []*kgo.Record
	for _, c := range consumers {
		records := Poll(t, c.Client, 20/len(consumers))
		Check(t, c.CommitRecords(Context(t), records...))
		read = append(read, records...)
	}
	Equal(t, "records", Places(read), Places(written))
}

func TestSecondMemberJoinsAndLeaves(t *testing.T) {
	t.Parallel()
	for balancer, revocations := range map[kgo.GroupBalancer]int{kgo.RangeBalancer(): 4, kgo.CooperativeStickyBalancer(): 2} {
		t.Run(balancer.ProtocolName(), func(t *testing.T) {
			t.Parallel()
			topic, group := Server.Topic(t, 4), Server.Group(t)
			first := join(t, group, topic, kgo.Balancers(balancer))
			share(t, topic, first)

			second := join(t, group, topic, kgo.Balancers(balancer))
			awaitShares(t, 2, first, second)
			_, revoked := first.counts()
			Equal(t, "partitions revoked", revoked, revocations)
			share(t, topic, first, second)

			first.Close()
			awaitShares(t, 4, second)
			share(t, topic, second)
		})
	}
}

func TestStaticMemberReturnsWithoutARebalance(t *testing.T) {
	t.Parallel()
	topic, group, eager := Server.Topic(t, 4), Server.Group(t), kgo.Balancers(kgo.RangeBalancer())
	steady := join(t, group, topic, eager, kgo.InstanceID("steady"))
	awaitShares(t, 4, steady)
	restarted := join(t, group, topic, eager, kgo.InstanceID("restarted"))
	awaitShares(t, 2, steady, restarted)
	share(t, topic, steady, restarted)
	_, before := steady.GroupMetadata()

	restarted.Close()
	restarted = join(t, group, topic, eager, kgo.InstanceID("restarted"))
	share(t, topic, steady, restarted)
	_, after := restarted.GroupMetadata()
	Equal(t, "generation", after, before)
}

func TestGroupResumesAtItsCommit(t *testing.T) {
	t.Parallel()
	topic, group := Server.Topic(t, 1), Server.Group(t)
	written := Server.Write(t, Numbered(topic, 1, 10))
	first := join(t, group, topic)
	Check(t, first.CommitRecords(Context(t), Poll(t, first.Client, 10)[:4]...))
	first.Close()

	lag := Must(Server.Admin(t).Lag(Context(t), group))(t)[group]
	Check(t, lag.Error())
	Equal(t, "lag", lag.Lag.Total(), 6)
	Equal(t, "the rest", Places(Poll(t, join(t, group, topic).Client, 6)), Places(written[4:]))
	Equal(t, "another group's records", Places(Poll(t, join(t, Name(), topic).Client, 10)), Places(written))
}

func TestGroupsAreDescribedListedAndDeleted(t *testing.T) {
	t.Parallel()
	topic, group, admin, ctx := Server.Topic(t, 4), Server.Group(t), Server.Admin(t), Context(t)
	member := join(t, group, topic, kgo.ClientID("described"))
	share(t, topic, member)

	described := Must(admin.DescribeGroups(ctx, group))(t)[group]
	Equal(t, "the group", []string{described.State, described.ProtocolType, described.Protocol},
		[]string{"Stable", "consumer", "cooperative-sticky"})
	Equal(t, "client id", Only(t, described.Members).ClientID, "described")
	Equal(t, "assigned partitions", len(described.AssignedPartitions()[topic]), 4)
	Equal(t, "listed state", Must(admin.ListGroups(ctx, "Stable"))(t)[group].State, "Stable")
	True(t, !slices.Contains(Must(admin.ListGroups(ctx, "Empty"))(t).Groups(), group), "a stable group is listed as empty")

	one := kadm.TopicsSet{topic: {1: {}}}
	Is(t, "deleting an offset in use", Must(admin.DeleteOffsets(ctx, group, one))(t)[topic][1], kerr.GroupSubscribedToTopic)
	Is(t, "deleting a group in use", Must(admin.DeleteGroups(ctx, group))(t)[group].Err, kerr.NonEmptyGroup)

	member.Close()
	Equal(t, "state", Must(admin.DescribeGroups(ctx, group))(t)[group].State, "Empty")
	Check(t, Must(admin.DeleteOffsets(ctx, group, one))(t)[topic][1])
	left := Must(admin.FetchOffsets(ctx, group))(t)[topic]
	Equal(t, "partitions with commits", slices.Sorted(maps.Keys(left)), []int32{0, 2, 3})

	Check(t, Must(admin.DeleteGroups(ctx, group))(t)[group].Err)
	Equal(t, "commits", len(Must(admin.FetchOffsets(ctx, group))(t)), 0)
	True(t, !slices.Contains(Must(admin.ListGroups(ctx))(t).Groups(), group), "a deleted group is listed")
	Is(t, "deleting it again", Must(admin.DeleteGroups(ctx, group))(t)[group].Err, kerr.GroupIDNotFound)
	Equal(t, "state", Server.Member(t, group).State(5).State, "Dead")
}
