package scenarios

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
)

func queued(t testing.TB, subscription *nats.Subscription) int {
	count, _, err := subscription.Pending()
	ok(t, err)
	return count
}

func TestCoreWildcardsMatchWholeTokens(t *testing.T) {
	c := connect(t)
	want := map[string]int{"a": 1, "*": 2, "a.*": 1, "a.>": 2, ">": 5, "*.b.*": 1, "a*": 0}
	subscriptions := map[string]*nats.Subscription{}
	for filter := range want {
		subscriptions[filter] = c.listen(c.subject(filter))
	}
	for _, rest := range []string{"a", "ab", "a.b", "a.b.c", differs(subjectRule, "größe.1", "size.1")} {
		ok(t, c.nc.Publish(c.subject(rest), nil))
	}
	ok(t, c.nc.Flush())
	got := map[string]int{}
	for filter, subscription := range subscriptions {
		got[filter] = queued(t, subscription)
	}
	equal(t, got, want)
	is(t, c.nc.LastError(), differs(subjectRule, nil, nats.ErrPermissionViolation))
}

func TestCoreKeepsOrderHeadersAndBytes(t *testing.T) {
	c := connect(t)
	subscription, publisher := c.listen(c.name), c.dial()
	c.flush(c.nc, publisher)
	body := func(index int) []byte { return bytes.Repeat([]byte{byte(index), '\r', '\n', 0}, index) }
	header := nats.Header{"Twice": {"1", "2"}, "lower-case": {"a: b"}}
	for index := range 2000 {
		ok(t, publisher.PublishMsg(&nats.Msg{Subject: c.name, Header: header, Data: body(index)}))
	}
	for index := range 2000 {
		message := c.hear(subscription)
		equal(t, message.Header, header)
		equal(t, string(message.Data), string(body(index)))
	}
}

func TestCoreCarriesTheLargestPayload(t *testing.T) {
	c := connect(t)
	equal(t, c.nc.MaxPayload(), differs[int64](roomForMappedHeaders, 8<<20, 8<<20-256))
	subscription, body := c.listen(c.name), bytes.Repeat([]byte("01234567"), int(c.nc.MaxPayload()/8))
	ok(t, c.nc.Publish(c.name, body))
	equal(t, bytes.Equal(c.hear(subscription).Data, body), true)
}

func TestCoreQueueGroupsEachGetOneCopy(t *testing.T) {
	c := connect(t)
	first := must(c.nc.QueueSubscribeSync(c.subject("job"), "workers"))(t)
	second := must(c.nc.QueueSubscribeSync(c.subject("*"), "workers"))(t)
	auditor := must(c.nc.QueueSubscribeSync(c.subject("job"), "audit"))(t)
	for range 400 {
		ok(t, c.nc.Publish(c.subject("job"), nil))
	}
	ok(t, c.nc.Flush())
	equal(t, queued(t, first)+queued(t, second), 400)
	equal(t, min(queued(t, first), queued(t, second)) > 100, true)
	equal(t, queued(t, auditor), 400)
}

func TestCoreRequestsFindAResponderOrFailAtOnce(t *testing.T) {
	c := connect(t)
	responder := c.dial()
	subscription := must(responder.Subscribe(c.name, func(request *nats.Msg) {
		_ = request.Respond(bytes.ToUpper(request.Data))
	}))(t)
	callers := []*nats.Conn{c.nc, c.dial(nats.UseOldRequestStyle())}
	c.flush(responder, callers...)
	for _, caller := range callers {
		equal(t, string(must(caller.Request(c.name, []byte("hi"), patience))(t).Data), "HI")
	}
	ok(t, subscription.Unsubscribe())
	c.flush(responder, callers...)
	for _, caller := range callers {
		is(t, errorOf(caller.Request(c.name, nil, patience)), nats.ErrNoResponders)
	}
}

// RespondMsg changes only the subject, so this answer still carries the request's reply subject.
func TestCoreAnswersWithTheRequestItself(t *testing.T) {
	c := connect(t)
	must(c.nc.Subscribe(c.name, func(request *nats.Msg) { _ = request.RespondMsg(request) }))(t)
	equal(t, string(must(c.nc.Request(c.name, []byte("echo"), patience))(t).Data), "echo")
}

func TestCorePassesARequestOnWithItsReplySubject(t *testing.T) {
	c := connect(t)
	inbox, front, back := c.listen(nats.NewInbox()), c.listen(c.subject("front")), c.listen(c.subject("back"))
	ok(t, c.nc.PublishRequest(front.Subject, inbox.Subject, nil))
	request := c.hear(front)
	equal(t, strings.HasPrefix(request.Reply, differs(sealedReplies, inbox.Subject, "_R_.")), true)
	ok(t, c.nc.PublishRequest(back.Subject, request.Reply, nil))
	ok(t, c.nc.Flush())
	is(t, c.nc.LastError(), differs(sealedReplies, nil, nats.ErrPermissionViolation))
	equal(t, queued(t, back), differs(sealedReplies, 1, 0))
}

func TestCoreNoEchoSparesOnlyThePublisher(t *testing.T) {
	c := connect(t)
	other, quiet := c.listen(c.name), c.dial(nats.NoEcho())
	c.flush(c.nc, quiet)
	own := must(quiet.SubscribeSync(c.name))(t)
	ok(t, quiet.Publish(c.name, nil))
	ok(t, quiet.Flush())
	c.hear(other)
	equal(t, queued(t, own), 0)
}

func TestCoreDrainDeliversWhatWasInFlight(t *testing.T) {
	c := connect(t)
	closed, seen := make(chan int, 1), make(chan string, 500)
	leaving := c.dial(nats.ClosedHandler(func(*nats.Conn) { closed <- len(seen) }))
	must(leaving.Subscribe(c.name, func(message *nats.Msg) { seen <- string(message.Data) }))(t)
	c.flush(leaving, c.nc)
	for index := range 500 {
		ok(t, c.nc.Publish(c.name, []byte(strconv.Itoa(index))))
	}
	c.flush(c.nc, leaving)
	ok(t, leaving.Drain())
	equal(t, receive(t, closed), 500)
}

func TestCoreTellsAClientWhoItIs(t *testing.T) {
	c := connect(t)
	equal(t, must(c.nc.GetClientIP())(t).String(), "127.0.0.1")
	equal(t, must(c.nc.GetClientID())(t) == must(c.dial().GetClientID())(t), false)
	equal(t, c.nc.HeadersSupported(), true)
	equal(t, c.nc.ConnectedServerId() != "" && c.nc.ConnectedServerName() != "", true)
}

func TestServicesAreCalledOnceAndDiscoveredEverywhere(t *testing.T) {
	c := connect(t)
	for range 2 {
		host := c.dial()
		service := must(micro.AddService(host, micro.Config{Name: c.name, Version: "1.0.0"}))(t)
		ok(t, service.AddGroup(c.name).AddEndpoint("length", micro.HandlerFunc(func(request micro.Request) {
			if len(request.Data()) == 0 {
				_ = request.Error("400", "empty", nil)
				return
			}
			_ = request.Respond(fmt.Append(nil, len(request.Data())))
		})))
		c.flush(host, c.nc)
	}
	equal(t, string(must(c.nc.Request(c.subject("length"), []byte("four"), patience))(t).Data), "4")
	equal(t, must(c.nc.Request(c.subject("length"), nil, patience))(t).Header.Get(micro.ErrorCodeHeader), "400")

	inbox := c.listen(nats.NewInbox())
	until(t, "the two instances count two requests between them", func() bool {
		ok(t, c.nc.PublishRequest("$SRV.STATS."+c.name, inbox.Subject, nil))
		total := 0.0
		for range 2 {
			endpoint := parse(t, c.hear(inbox).Data)["endpoints"].([]any)[0]
			total += endpoint.(map[string]any)["num_requests"].(float64)
		}
		return total == 2
	})
}
