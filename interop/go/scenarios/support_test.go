// Package scenarios drives the server at NATS_URL as its users do: with nats.go, with the nats
// CLI, and with raw bytes. scripts/interop runs it on nats-server and then on buslane, so each
// expectation here is known to be what a real server does. It also runs through the
// tenant port, with differences_test.go and the scenarios that have the build tag "tenant".
package scenarios

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"testing"
	"time"

	"buslane/interop/raw"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"
)

const patience = raw.Patience

var (
	serverURL = os.Getenv("NATS_URL")
	// These are set only for the tenant port.
	token        = os.Getenv("TENANT_TOKEN")
	onTenantPort = token != ""
	onCluster    = os.Getenv("TENANT_BUS") == "cluster"
)

func TestMain(m *testing.M) {
	if serverURL == "" {
		fmt.Fprintln(os.Stderr, "NATS_URL is not set; run these tests with scripts/interop")
		os.Exit(2)
	}
	os.Exit(m.Run())
}

// A client is one test's connection. Its name is unique, and serves as the test's stream name,
// bucket name and subject root, so that tests share the server without meeting.
type client struct {
	*testing.T
	nc   *nats.Conn
	js   jetstream.JetStream
	name string
}

func connect(t *testing.T) *client {
	t.Parallel()
	c := &client{T: t, name: "s" + nuid.Next()}
	c.nc = c.dial()
	c.js = must(jetstream.New(c.nc, jetstream.WithDefaultTimeout(patience)))(t)
	return c
}

func (c *client) dial(options ...nats.Option) *nats.Conn {
	return c.dialAt(serverURL, append(options, nats.Token(token), nats.NoReconnect())...)
}

func (c *client) dialAt(url string, options ...nats.Option) *nats.Conn {
	c.Helper()
	nc := must(nats.Connect(url, append(options, nats.Timeout(patience))...))(c)
	c.Cleanup(nc.Close)
	return nc
}

// flush waits until what one connection has sent has taken effect for the others. PONG shows that
// for its own server. On a cluster it takes a message that follows along the same route.
func (c *client) flush(sender *nats.Conn, others ...*nats.Conn) {
	c.Helper()
	ok(c, sender.Flush())
	for _, other := range others {
		c.awaitRoute(func(subject string) { ok(c, sender.Publish(subject, nil)) }, other)
	}
}

func (c *client) awaitRoute(publish func(subject string), receiver *nats.Conn) {
	c.Helper()
	if !onCluster {
		return
	}
	probes := must(receiver.SubscribeSync(c.name + "_" + nuid.Next()))(c)
	until(c, "a message crosses the cluster", func() bool {
		publish(probes.Subject)
		return queued(c, probes) > 0
	})
	ok(c, probes.Unsubscribe())
}

func (c *client) subject(rest string) string { return c.name + "." + rest }

func (c *client) stream(config jetstream.StreamConfig) jetstream.Stream {
	c.Helper()
	config.Name, config.Subjects = c.name, []string{c.subject(">")}
	return must(c.js.CreateStream(c.Context(), config))(c)
}

func (c *client) consumer(config jetstream.ConsumerConfig) jetstream.Consumer {
	c.Helper()
	return must(c.js.CreateConsumer(c.Context(), c.name, config))(c)
}

func (c *client) publish(rest string, bodies ...string) {
	c.Helper()
	for _, body := range bodies {
		must(c.js.Publish(c.Context(), c.subject(rest), []byte(body)))(c)
	}
}

// fill stores `count` messages of `size` bytes, each starting with its index.
func (c *client) fill(count, size int) {
	c.Helper()
	var futures []jetstream.PubAckFuture
	for index := range count {
		body := fmt.Appendf(nil, "%-*d", size, index)
		futures = append(futures, must(c.js.PublishAsync(c.subject("bulk"), body, jetstream.WithStallWait(patience)))(c))
	}
	for index, future := range futures {
		equal(c, receive(c, future.Ok()).Sequence, uint64(index+1))
	}
}

func (c *client) next(consumer jetstream.Consumer) jetstream.Msg {
	c.Helper()
	return must(consumer.Next(jetstream.FetchMaxWait(patience)))(c)
}

// drain returns the bodies of a batch that ends without an error.
func (c *client) drain(batch jetstream.MessageBatch, err error) (bodies []string) {
	c.Helper()
	ok(c, err)
	for message := range batch.Messages() {
		bodies = append(bodies, string(message.Data()))
	}
	ok(c, batch.Error())
	return bodies
}

func (c *client) listen(subject string) *nats.Subscription {
	subscription := must(c.nc.SubscribeSync(subject))(c)
	ok(c, c.nc.Flush())
	return subscription
}

func (c *client) hear(subscription *nats.Subscription) *nats.Msg {
	c.Helper()
	return must(subscription.NextMsg(patience))(c)
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		ok(t, err)
		return value
	}
}

func errorOf[T any](_ T, err error) error { return err }

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func is(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func hasCode(t testing.TB, err error, want jetstream.ErrorCode) {
	t.Helper()
	var refusal *jetstream.APIError
	if !errors.As(err, &refusal) || refusal.ErrorCode != want {
		t.Fatalf("got error %v, want code %d", err, want)
	}
}

func receive[T any](t testing.TB, channel <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-channel:
	case <-time.After(patience):
		t.Fatal("nothing arrived")
	}
	return value
}

func until(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func parse(t testing.TB, text []byte) (document map[string]any) {
	t.Helper()
	if err := json.Unmarshal(text, &document); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return document
}
