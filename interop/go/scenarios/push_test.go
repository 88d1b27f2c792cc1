package scenarios

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// push creates a push consumer named "push" and returns the subject it delivers to.
func (c *client) push(config jetstream.ConsumerConfig) (jetstream.PushConsumer, string) {
	c.Helper()
	config.Durable, config.DeliverSubject = "push", nats.NewInbox()
	return must(c.js.CreatePushConsumer(c.Context(), c.name, config))(c), config.DeliverSubject
}

func TestPushWaitsForASubscriber(t *testing.T) {
	c := connect(t)
	c.stream(jetstream.StreamConfig{})
	consumer, subject := c.push(jetstream.ConsumerConfig{})
	info := func() *jetstream.ConsumerInfo { return must(consumer.Info(t.Context()))(t) }
	c.publish("x", "1")
	// nats-server counts a message for its consumers after it has answered the publish.
	until(t, "the message is pending", func() bool { return info().NumPending == 1 })
	equal(t, info().PushBound, false)

	subscription := c.listen(subject)
	equal(t, c.hear(subscription).Subject, c.subject("x"))
	equal(t, info().PushBound, true)
	ok(t, subscription.Unsubscribe())
	until(t, "it is unbound", func() bool { return !info().PushBound })
	c.publish("x", "2")
	equal(t, info().Delivered.Consumer, 1)
	equal(t, string(c.hear(c.listen(subject)).Data), "2")
	equal(t, status(c.hear(c.pull("push", "1"))), "409 Consumer is push based")
}

func TestPushHeartbeatsNameTheLastDelivery(t *testing.T) {
	c := connect(t)
	c.stream(jetstream.StreamConfig{})
	c.publish("skipped", "1")
	c.publish("x", "2")
	_, subject := c.push(jetstream.ConsumerConfig{FilterSubject: c.subject("x"), IdleHeartbeat: moment})
	subscription := c.listen(subject)
	for c.hear(subscription).Subject == subject {
	}
	for range 2 {
		beat := c.hear(subscription)
		equal(t, status(beat), "100 Idle Heartbeat")
		equal(t, beat.Header.Get("Nats-Last-Consumer")+beat.Header.Get("Nats-Last-Stream"), "12")
	}
}

func TestFlowControlStallsUntilItIsAnswered(t *testing.T) {
	c := connect(t)
	const count = 400
	c.stream(jetstream.StreamConfig{})
	c.fill(count, 100_000)
	_, subject := c.push(jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy, FlowControl: true, IdleHeartbeat: moment})
	subscription := c.listen(subject)
	withoutSeal := func(subject string) string {
		return differs(sealedFlowControl, subject, subject[:strings.LastIndex(subject, ".")+1])
	}
	var request string
	stalled := false
	c.inOrder(count, func() []byte {
		for {
			message := c.hear(subscription)
			switch stalledOn := message.Header.Get("Nats-Consumer-Stalled"); {
			case len(message.Data) > 0:
				return message.Data
			case status(message) == "100 FlowControl Request" && stalled:
				ok(t, message.Respond(nil))
			case status(message) == "100 FlowControl Request":
				request = message.Reply
			case stalledOn != "" && !stalled:
				equal(t, withoutSeal(stalledOn), withoutSeal(request))
				stalled = true
				ok(t, c.nc.Publish(stalledOn, nil))
			}
		}
	})
	equal(t, stalled, true)
}

func TestPushConsumeHonoursMaxAckPending(t *testing.T) {
	c := connect(t)
	c.stream(jetstream.StreamConfig{})
	c.fill(50, 10)
	consumer, _ := c.push(jetstream.ConsumerConfig{MaxAckPending: 5, AckWait: time.Hour})
	messages := make(chan jetstream.Msg, 50)
	running := must(consumer.Consume(func(message jetstream.Msg) { messages <- message }))(t)
	defer running.Stop()
	until(t, "five are out", func() bool { return len(messages) == 5 })
	equal(t, must(consumer.Info(t.Context()))(t).NumPending, 45)
	c.inOrder(50, func() []byte {
		message := receive(t, messages)
		ok(t, message.DoubleAck(t.Context()))
		return message.Data()
	})
}
