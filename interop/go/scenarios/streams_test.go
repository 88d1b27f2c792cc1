package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

func (c *client) state(stream jetstream.Stream) jetstream.StreamState {
	c.Helper()
	return must(stream.Info(c.Context()))(c).State
}

func TestStreamLifecycleGivesTheErrorsClientsBranchOn(t *testing.T) {
	c, ctx := connect(t), t.Context()
	config := c.stream(jetstream.StreamConfig{}).CachedInfo().Config
	equal(t, config.Duplicates, 2*time.Minute)
	must(c.js.CreateStream(ctx, config))(t)
	config.Description = "changed"
	is(t, errorOf(c.js.CreateStream(ctx, config)), jetstream.ErrStreamNameAlreadyInUse)
	equal(t, must(c.js.CreateOrUpdateStream(ctx, config))(t).CachedInfo().Config.Description, "changed")
	equal(t, must(c.js.StreamNameBySubject(ctx, c.subject("*.x")))(t), c.name)

	ok(t, c.js.DeleteStream(ctx, c.name))
	is(t, c.js.DeleteStream(ctx, c.name), jetstream.ErrStreamNotFound)
	is(t, errorOf(c.js.UpdateStream(ctx, config)), jetstream.ErrStreamNotFound)
	is(t, errorOf(c.js.Consumer(ctx, c.name, "any")), jetstream.ErrStreamNotFound)
	is(t, errorOf(c.js.StreamNameBySubject(ctx, c.subject("x"))), jetstream.ErrStreamNotFound)
	is(t, errorOf(c.js.Publish(ctx, c.subject("x"), nil, jetstream.WithRetryAttempts(0))), jetstream.ErrNoStreamResponse)
}

func TestStreamConfigReadsBackAsWritten(t *testing.T) {
	c := connect(t)
	want := jetstream.StreamConfig{
		Name: c.name, Subjects: []string{c.subject(">")}, Description: "all of it", Replicas: 1,
		Retention: jetstream.InterestPolicy, Storage: jetstream.MemoryStorage,
		Discard: jetstream.DiscardNew, DiscardNewPerSubject: true, Compression: jetstream.S2Compression,
		MaxConsumers: 3, MaxMsgs: 40, MaxBytes: 5000, MaxMsgsPerSubject: 6, MaxMsgSize: 700,
		MaxAge: time.Hour, Duplicates: time.Minute, SubjectDeleteMarkerTTL: time.Minute,
		NoAck: true, DenyDelete: true, AllowRollup: true, AllowDirect: true, AllowMsgTTL: true,
		Metadata: map[string]string{"team": "blue"},
	}
	got := c.stream(want).CachedInfo().Config
	got.Metadata = map[string]string{"team": got.Metadata["team"]}
	equal(t, got, want)
}

func TestAccountInfoCountsWhatIsStored(t *testing.T) {
	c := connect(t)
	c.stream(jetstream.StreamConfig{})
	c.consumer(jetstream.ConsumerConfig{Durable: "one"})
	c.publish("x", "stored")
	info := must(c.js.AccountInfo(t.Context()))(t)
	equal(t, []bool{info.Streams > 0, info.Consumers > 0, info.Store > 0, info.API.Level > 0}, slices.Repeat([]bool{true}, 4))
	equal(t, info.API.Total > 0, differs(noCallCount, true, false))
	equal(t, info.Limits.MaxStreams, differs(quotasAsLimits, -1, 50_000))
}

func TestListsContinuePastOnePage(t *testing.T) {
	c, ctx := connect(t), t.Context()
	var want, streams, consumers []string
	for index := range 260 {
		name := fmt.Sprintf("%s-%03d", c.name, index)
		want = append(want, name)
		must(c.js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{c.subject(name)}, Storage: jetstream.MemoryStorage}))(t)
		must(c.js.CreateConsumer(ctx, want[0], jetstream.ConsumerConfig{Durable: name}))(t)
	}
	for info := range c.js.ListStreams(ctx, jetstream.WithStreamListSubject(c.subject("*"))).Info() {
		streams = append(streams, info.Config.Name)
	}
	for info := range must(c.js.Stream(ctx, want[0]))(t).ListConsumers(ctx).Info() {
		consumers = append(consumers, info.Name)
	}
	equal(t, streams, want)
	equal(t, consumers, want)
	for _, name := range want {
		ok(t, c.js.DeleteStream(ctx, name))
	}
}

func TestPublishChecksItsExpectations(t *testing.T) {
	c := connect(t)
	c.stream(jetstream.StreamConfig{MaxMsgSize: 200})
	publish := func(body string, options ...jetstream.PublishOpt) (*jetstream.PubAck, error) {
		return c.js.Publish(t.Context(), c.subject("x"), []byte(body), options...)
	}
	must(publish("", jetstream.WithMsgID("one"), jetstream.WithExpectLastSequence(0)))(t)
	equal(t, *must(publish("", jetstream.WithMsgID("one")))(t), jetstream.PubAck{Stream: c.name, Sequence: 1, Duplicate: true})
	hasCode(t, errorOf(publish("", jetstream.WithExpectStream("other"))), 10060)
	hasCode(t, errorOf(publish("", jetstream.WithExpectLastMsgID("two"))), 10070)
	hasCode(t, errorOf(publish("", jetstream.WithExpectLastSequence(0))), 10071)
	hasCode(t, errorOf(publish("", jetstream.WithExpectLastSequenceForSubject(1, c.subject("y")))), 10071)
	hasCode(t, errorOf(publish("", jetstream.WithMsgTTL(time.Hour))), 10166)
	hasCode(t, errorOf(publish(strings.Repeat("x", 201))), 10054)
	equal(t, must(publish("", jetstream.WithExpectLastSequenceForSubject(1, c.subject("*"))))(t).Sequence, 2)
}

func TestPublishRefusesHeadersOfFeaturesThatAreOff(t *testing.T) {
	c := connect(t)
	stream := c.stream(jetstream.StreamConfig{})
	for code, header := range map[jetstream.ErrorCode]nats.Header{
		10168: {"Nats-Incr": {"+1"}},
		10174: {"Nats-Batch-Id": {"b"}, "Nats-Batch-Sequence": {"1"}},
		10188: {"Nats-Schedule": {"@every 1h"}, "Nats-Schedule-Target": {c.subject("y")}},
	} {
		hasCode(t, errorOf(c.js.PublishMsg(t.Context(), &nats.Msg{Subject: c.subject("x"), Header: header})), differs(reservedHeaders, code, 10003))
	}
	long := nats.Header{"Long": {strings.Repeat("x", 1<<16)}}
	hasCode(t, errorOf(c.js.PublishMsg(t.Context(), &nats.Msg{Subject: c.subject("x"), Header: long})), 10097)
	equal(t, c.state(stream).LastSeq, 0)
}

func TestAPlainPublishIsStoredAndStillReachesSubscribers(t *testing.T) {
	c := connect(t)
	stream, subscription := c.stream(jetstream.StreamConfig{}), c.listen(c.subject("x"))
	ok(t, c.nc.Publish(c.subject("x"), []byte("both")))
	equal(t, string(c.hear(subscription).Data), "both")
	until(t, "it is stored", func() bool { return c.state(stream).Msgs == 1 })
}

func TestAMessageIdIsForgottenAfterTheWindow(t *testing.T) {
	c := connect(t)
	c.stream(jetstream.StreamConfig{Duplicates: 200 * time.Millisecond})
	until(t, "the same id is stored again", func() bool {
		return must(c.js.Publish(t.Context(), c.subject("x"), nil, jetstream.WithMsgID("same")))(t).Sequence == 2
	})
}

func TestMessagesAreReadDeletedAndPurged(t *testing.T) {
	for _, direct := range []bool{false, true} {
		t.Run(fmt.Sprint("direct ", direct), func(t *testing.T) {
			c, ctx := connect(t), t.Context()
			stream := c.stream(jetstream.StreamConfig{AllowDirect: direct})
			c.publish("a", "1", "2")
			must(c.js.PublishMsg(ctx, &nats.Msg{Subject: c.subject("b"), Header: nats.Header{"Kind": {"b"}}}))(t)
			c.publish("a", "4", "5")

			third := must(stream.GetMsg(ctx, 1, jetstream.WithGetMsgSubject(c.subject("b"))))(t)
			equal(t, []any{third.Sequence, third.Subject, third.Header.Get("Kind")}, []any{uint64(3), c.subject("b"), "b"})
			equal(t, time.Since(third.Time).Abs() < time.Hour, true)
			equal(t, string(must(stream.GetLastMsgForSubject(ctx, c.subject("a")))(t).Data), "5")

			ok(t, stream.SecureDeleteMsg(ctx, 2))
			is(t, errorOf(stream.GetMsg(ctx, 2)), jetstream.ErrMsgNotFound)
			is(t, stream.DeleteMsg(ctx, 2), jetstream.ErrMsgDeleteUnsuccessful)
			equal(t, must(stream.Info(ctx, jetstream.WithDeletedDetails(true)))(t).State.Deleted, []uint64{2})

			ok(t, stream.Purge(ctx, jetstream.WithPurgeSubject(c.subject("a")), jetstream.WithPurgeKeep(1)))
			subjects := must(stream.Info(ctx, jetstream.WithSubjectFilter(">")))(t).State.Subjects
			equal(t, subjects, map[string]uint64{c.subject("a"): 1, c.subject("b"): 1})
		})
	}
}

func TestMessagesExpireByAgeAndByTheirOwnTTL(t *testing.T) {
	c, ctx := connect(t), t.Context()
	stream := c.stream(jetstream.StreamConfig{AllowMsgTTL: true})
	must(c.js.PublishMsg(ctx, &nats.Msg{Subject: c.subject("x"), Header: nats.Header{"Nats-TTL": {"never"}}}))(t)
	c.publish("x", "ordinary")
	must(c.js.Publish(ctx, c.subject("x"), nil, jetstream.WithMsgTTL(time.Second)))(t)
	until(t, "the TTL passes", func() bool { return c.state(stream).Msgs == 2 })

	config := stream.CachedInfo().Config
	config.MaxAge, config.Duplicates = 200*time.Millisecond, 0
	must(c.js.UpdateStream(ctx, config))(t)
	until(t, "the age limit passes", func() bool { return c.state(stream).Msgs == 1 })
	equal(t, must(stream.GetMsg(ctx, 1))(t).Header.Get("Nats-TTL"), "never")
}

func TestTheLastMessageOfASubjectLeavesAMarker(t *testing.T) {
	c := connect(t)
	c.stream(jetstream.StreamConfig{MaxAge: time.Second, SubjectDeleteMarkerTTL: time.Minute})
	consumer := c.consumer(jetstream.ConsumerConfig{Durable: "reader"})
	c.publish("x", "brief")
	marker := c.next(consumer)
	if len(marker.Data()) > 0 {
		marker = c.next(consumer)
	}
	equal(t, marker.Headers(), nats.Header{"Nats-Marker-Reason": {"MaxAge"}, "Nats-TTL": {"1m0s"}, "Nats-Rollup": {"sub"}})
}

func TestARequestAboveTheAPILevelIsRefused(t *testing.T) {
	c := connect(t)
	c.stream(jetstream.StreamConfig{AllowDirect: true})
	c.consumer(jetstream.ConsumerConfig{Durable: "reader"})
	ask := func(subject string) *nats.Msg {
		header := nats.Header{"Nats-Required-Api-Level": {"999"}}
		return must(c.nc.RequestMsg(&nats.Msg{Subject: "$JS.API." + subject, Header: header}, patience))(t)
	}
	equal(t, parse(t, ask("STREAM.INFO."+c.name).Data)["error"].(map[string]any)["err_code"], 10185.0)
	equal(t, ask("CONSUMER.MSG.NEXT."+c.name+".reader").Header.Get("Status"), "412")
	equal(t, ask("DIRECT.GET."+c.name).Header.Get("Status"), "412")
}
