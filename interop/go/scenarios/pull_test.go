package scenarios

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const moment = 200 * time.Millisecond

func (c *client) info(consumer jetstream.Consumer) *jetstream.ConsumerInfo {
	c.Helper()
	return must(consumer.Info(c.Context()))(c)
}

// pull sends one pull request by hand, and returns its inbox.
func (c *client) pull(consumer, request string) *nats.Subscription {
	inbox := c.listen(nats.NewInbox())
	ok(c, c.nc.PublishRequest("$JS.API.CONSUMER.MSG.NEXT."+c.name+"."+consumer, inbox.Subject, []byte(request)))
	return inbox
}

func status(message *nats.Msg) string {
	return message.Header.Get("Status") + " " + message.Header.Get("Description")
}

// advisories listens for a consumer's advisory, and returns a check of the next one's fields.
func (c *client) advisories(kind string) func(want map[string]any) {
	subscription := c.listen("$JS.EVENT.ADVISORY.CONSUMER." + kind)
	return func(want map[string]any) {
		c.Helper()
		if applies(noAdvisories) {
			is(c, c.nc.LastError(), nats.ErrPermissionViolation)
			equal(c, queued(c, subscription), 0)
			return
		}
		advisory := parse(c, c.hear(subscription).Data)
		for field, value := range want {
			equal(c, advisory[field], value)
		}
	}
}

// inOrder requires the messages of fill, each once.
func (c *client) inOrder(count int, next func() []byte) {
	c.Helper()
	for index := range count {
		equal(c, strings.TrimSpace(string(next())), strconv.Itoa(index))
	}
}

func TestConsumerLifecycleGivesTheErrorsClientsBranchOn(t *testing.T) {
	c, ctx := connect(t), t.Context()
	stream := c.stream(jetstream.StreamConfig{MaxConsumers: 1})
	create := func(config jetstream.ConsumerConfig) error { return errorOf(stream.CreateConsumer(ctx, config)) }
	x, y := c.subject("x"), c.subject("y")
	is(t, create(jetstream.ConsumerConfig{FilterSubjects: []string{x, c.subject("*")}}), jetstream.ErrOverlappingFilterSubjects)
	is(t, create(jetstream.ConsumerConfig{FilterSubjects: []string{x, ""}}), jetstream.ErrEmptyFilter)
	is(t, create(jetstream.ConsumerConfig{FilterSubject: x, FilterSubjects: []string{y}}), jetstream.ErrDuplicateFilterSubjects)

	config := jetstream.ConsumerConfig{Durable: "only"}
	is(t, errorOf(stream.UpdateConsumer(ctx, config)), jetstream.ErrConsumerDoesNotExist)
	ok(t, create(config))
	ok(t, create(config))
	is(t, create(jetstream.ConsumerConfig{Durable: "second"}), jetstream.ErrMaximumConsumersLimit)
	config.Description = "changed"
	is(t, create(config), jetstream.ErrConsumerExists)
	must(stream.UpdateConsumer(ctx, config))(t)
	config.AckPolicy = jetstream.AckAllPolicy
	refusal := errorOf(stream.UpdateConsumer(ctx, config))
	is(t, refusal, jetstream.ErrConsumerCreate)
	// Many refusals share this code, so programs tell them apart by their text.
	equal(t, strings.Contains(refusal.Error(), "ack policy can not be updated"), true)
	ok(t, stream.DeleteConsumer(ctx, "only"))
	is(t, stream.DeleteConsumer(ctx, "only"), jetstream.ErrConsumerNotFound)
}

func TestConsumerConfigReadsBackAsWritten(t *testing.T) {
	c := connect(t)
	c.stream(jetstream.StreamConfig{})
	start := time.Date(2020, 2, 3, 4, 5, 6, 789, time.UTC)
	want := jetstream.ConsumerConfig{
		Name: "full", Durable: "full", Description: "all of it", AckPolicy: jetstream.AckAllPolicy,
		DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &start,
		AckWait: time.Second, BackOff: []time.Duration{time.Second, time.Minute}, MaxDeliver: 3,
		FilterSubjects: []string{c.subject("b"), c.subject("a.*")}, HeadersOnly: true,
		MaxWaiting: 4, MaxAckPending: 5, MaxRequestBatch: 6, MaxRequestMaxBytes: 700, MaxRequestExpires: time.Minute,
		InactiveThreshold: time.Hour, Replicas: 1, MemoryStorage: true, Metadata: map[string]string{"team": "blue"},
	}
	got := c.consumer(want).CachedInfo().Config
	got.Metadata = map[string]string{"team": got.Metadata["team"]}
	equal(t, got, want)
}

func TestFetchEndsByCountBytesTimeOrEmptiness(t *testing.T) {
	c := connect(t)
	c.stream(jetstream.StreamConfig{})
	consumer := c.consumer(jetstream.ConsumerConfig{Durable: "reader"})
	equal(t, c.drain(consumer.FetchNoWait(5)), nil)
	equal(t, c.drain(consumer.Fetch(5, jetstream.FetchMaxWait(moment))), nil)
	large := strings.Repeat("x", 1000)
	c.publish("x", "1", "2", large, large, "5")
	equal(t, c.drain(consumer.Fetch(2)), []string{"1", "2"})
	equal(t, c.drain(consumer.FetchBytes(1500)), []string{large})
	equal(t, c.drain(consumer.FetchNoWait(5)), []string{large, "5"})
}

func TestAWaitingPullHearsHeartbeatsThenWhatWasLeft(t *testing.T) {
	c := connect(t)
	c.stream(jetstream.StreamConfig{})
	c.consumer(jetstream.ConsumerConfig{Durable: "reader"})
	c.publish("x", "1")
	inbox := c.pull("reader", `{"batch":3,"expires":3000000000,"idle_heartbeat":200000000}`)
	equal(t, c.hear(inbox).Subject, c.subject("x"))
	heard := c.hear(inbox)
	equal(t, status(heard), "100 Idle Heartbeat")
	equal(t, heard.Header.Get("Nats-Last-Consumer")+heard.Header.Get("Nats-Last-Stream"), "11")
	for heard.Header.Get("Status") == "100" {
		heard = c.hear(inbox)
	}
	equal(t, status(heard), "408 Request Timeout")
	equal(t, heard.Header.Get("Nats-Pending-Messages")+heard.Header.Get("Nats-Pending-Bytes"), "20")
	equal(t, status(c.hear(c.pull("reader", `{"batch":1,"no_wait":true,"expires":100000000}`))), "408 Request Timeout")
}

func TestMaxAckPendingHoldsANoWaitPullOnlyUntilAHeartbeatOrAnExpiry(t *testing.T) {
	c := connect(t)
	c.stream(jetstream.StreamConfig{})
	c.publish("x", "1", "2")
	c.consumer(jetstream.ConsumerConfig{Durable: "reader", MaxAckPending: 1, AckWait: time.Hour})
	inbox := c.pull("reader", `{"batch":2,"no_wait":true,"expires":60000000000,"idle_heartbeat":300000000}`)
	equal(t, c.hear(inbox).Subject, c.subject("x"))
	equal(t, status(c.hear(inbox)), "404 No Messages")

	held := c.pull("reader", `{"batch":1,"no_wait":true}`)
	waiting := c.pull("reader", `{"batch":1,"expires":60000000000,"idle_heartbeat":300000000}`)
	equal(t, status(c.hear(waiting)), "100 Idle Heartbeat")
	equal(t, status(c.hear(held)), "404 No Messages")
}

func TestContinuousPullingRefillsItself(t *testing.T) {
	for name, limit := range map[string]jetstream.PullMessagesOpt{
		"by count": jetstream.PullMaxMessages(7),
		"by bytes": jetstream.PullMaxBytes(2000),
	} {
		t.Run(name, func(t *testing.T) {
			c := connect(t)
			stream := c.stream(jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy})
			c.fill(1000, 100)
			consumer := c.consumer(jetstream.ConsumerConfig{Durable: "worker", MaxAckPending: 20, AckWait: time.Hour})
			messages := must(consumer.Messages(limit))(t)
			defer messages.Stop()
			c.inOrder(1000, func() []byte {
				message := must(messages.Next(jetstream.NextMaxWait(patience / 2)))(t)
				ok(t, message.Ack())
				return message.Data()
			})
			until(t, "the work queue is empty", func() bool { return c.state(stream).Msgs == 0 })
			equal(t, c.info(consumer).AckFloor.Stream, 1000)
		})
	}
}

func TestCompetingWorkersShareTheMessages(t *testing.T) {
	c := connect(t)
	c.stream(jetstream.StreamConfig{})
	c.consumer(jetstream.ConsumerConfig{Durable: "pool", AckWait: time.Hour})
	done := make(chan string, 2000)
	for range 4 {
		consumer := must(must(jetstream.New(c.dial()))(t).Consumer(t.Context(), c.name, "pool"))(t)
		running := must(consumer.Consume(func(message jetstream.Msg) {
			_ = message.Ack()
			done <- string(message.Data())
		}, jetstream.PullMaxMessages(10)))(t)
		defer running.Stop()
	}
	c.fill(2000, 10)
	seen := map[string]bool{}
	for range 2000 {
		seen[receive(t, done)] = true
	}
	equal(t, len(seen), 2000)
}

func TestUnansweredMessagesReturnUntilMaxDeliver(t *testing.T) {
	c := connect(t)
	stream := c.stream(jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy})
	announced := c.advisories("MAX_DELIVERIES." + c.name + ".worker")
	consumer := c.consumer(jetstream.ConsumerConfig{Durable: "worker", MaxDeliver: 3, BackOff: []time.Duration{moment, 2 * moment}})
	c.publish("x", "stubborn")
	begun := time.Now()
	for attempt := range uint64(3) {
		metadata := must(c.next(consumer).Metadata())(t)
		equal(t, []uint64{metadata.NumDelivered, metadata.Sequence.Consumer, metadata.Sequence.Stream}, []uint64{attempt + 1, attempt + 1, 1})
	}
	equal(t, time.Since(begun) >= 3*moment, true)
	c.pull("worker", "1")
	announced(map[string]any{"type": "io.nats.jetstream.advisory.v1.max_deliver", "stream_seq": 1.0, "deliveries": 3.0})
	until(t, "it is no longer pending", func() bool { return c.info(consumer).NumAckPending == 0 })
	equal(t, c.state(stream).Msgs, 1)
}

func TestNakDelayAndTerminate(t *testing.T) {
	c := connect(t)
	c.stream(jetstream.StreamConfig{})
	announced := c.advisories("MSG_TERMINATED." + c.name + ".worker")
	consumer := c.consumer(jetstream.ConsumerConfig{Durable: "worker", AckWait: time.Hour})
	c.publish("x", "1")
	ok(t, c.next(consumer).Nak())
	second, begun := c.next(consumer), time.Now()
	ok(t, second.NakWithDelay(moment))
	third := c.next(consumer)
	equal(t, time.Since(begun) >= moment, true)
	ok(t, third.InProgress())
	ok(t, third.TermWithReason("hopeless"))
	announced(map[string]any{"reason": "hopeless", "deliveries": 3.0, "consumer_seq": 3.0})
	if applies(noAdvisories) {
		until(t, "it is settled", func() bool { return c.info(consumer).NumAckPending == 0 })
	}
	equal(t, c.info(consumer).NumAckPending, 0)
}

func TestConsumeLearnsThatItsConsumerIsGone(t *testing.T) {
	c := connect(t)
	c.stream(jetstream.StreamConfig{})
	consumer, problems := c.consumer(jetstream.ConsumerConfig{Durable: "doomed"}), make(chan error, 8)
	running := must(consumer.Consume(func(jetstream.Msg) {},
		jetstream.ConsumeErrHandler(func(_ jetstream.ConsumeContext, err error) { problems <- err })))(t)
	defer running.Stop()
	until(t, "the pull waits", func() bool { return c.info(consumer).NumWaiting == 1 })
	ok(t, c.js.DeleteStream(t.Context(), c.name))
	is(t, receive(t, problems), jetstream.ErrConsumerDeleted)
	is(t, errorOf(consumer.Next()), nats.ErrNoResponders)
}

func TestAnIdleEphemeralConsumerIsRemovedAndABusyOneKept(t *testing.T) {
	c := connect(t)
	c.stream(jetstream.StreamConfig{})
	equal(t, c.consumer(jetstream.ConsumerConfig{}).CachedInfo().Config.InactiveThreshold, 5*time.Second)
	busy := c.consumer(jetstream.ConsumerConfig{Name: "busy", InactiveThreshold: 3 * time.Second})
	inbox := c.pull("busy", "1")
	gone := func(consumer jetstream.Consumer) func() bool {
		return func() bool { return errors.Is(errorOf(consumer.Info(t.Context())), jetstream.ErrConsumerNotFound) }
	}
	until(t, "the idle one is gone", gone(c.consumer(jetstream.ConsumerConfig{InactiveThreshold: 4 * time.Second})))
	equal(t, c.info(busy).NumWaiting, 1)
	ok(t, inbox.Unsubscribe())
	until(t, "the abandoned one is gone", gone(busy))
}

func TestAPauseEndsByItself(t *testing.T) {
	c := connect(t)
	c.stream(jetstream.StreamConfig{})
	later := time.Now().Add(time.Hour)
	consumer := c.consumer(jetstream.ConsumerConfig{Durable: "resting", PauseUntil: &later})
	equal(t, c.info(consumer).Paused, true)
	c.publish("x", "1")
	soon := time.Now().Add(2 * moment)
	must(c.js.PauseConsumer(t.Context(), c.name, "resting", soon))(t)
	c.next(consumer)
	equal(t, time.Now().Before(soon), false)
	equal(t, must(c.js.ResumeConsumer(t.Context(), c.name, "resting"))(t).Paused, false)
}

func TestAConsumerStartsAtAStoredMessagesOwnTime(t *testing.T) {
	c := connect(t)
	stream := c.stream(jetstream.StreamConfig{})
	c.publish("x", "1", "2", "3")
	start := must(stream.GetMsg(t.Context(), 2))(t).Time.In(time.FixedZone("east", 7200))
	consumer := c.consumer(jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &start})
	message := c.next(consumer)
	equal(t, string(message.Data()), "2")
	equal(t, must(message.Metadata())(t).Timestamp.Equal(start), true)
}

func TestAnOrderedConsumerResumesAfterItIsDeleted(t *testing.T) {
	c := connect(t)
	stream := c.stream(jetstream.StreamConfig{})
	c.fill(300, 10)
	ordered := must(stream.OrderedConsumer(t.Context(), jetstream.OrderedConsumerConfig{}))(t)
	messages := must(ordered.Messages(jetstream.PullMaxMessages(20), jetstream.PullExpiry(2*time.Second)))(t)
	defer messages.Stop()
	read := 0
	c.inOrder(300, func() []byte {
		if read++; read == 100 {
			ok(t, stream.DeleteConsumer(t.Context(), ordered.CachedInfo().Name))
		}
		return must(messages.Next(jetstream.NextMaxWait(patience)))(t).Data()
	})
}
