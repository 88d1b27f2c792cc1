//go:build tenant

package scenarios

import (
	"bytes"
	"crypto/tls"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"buslane/interop/raw"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

func TestTenantTransportsCarryRequestsWatchesAndLargeMessages(t *testing.T) {
	trust := nats.RootCAs(os.Getenv("TENANT_CERTIFICATE"))
	for name, transport := range map[string]struct {
		variable string
		options  []nats.Option
	}{
		"WebSocket":                         {"TENANT_WEBSOCKET_URL", nil},
		"WebSocket that offers compression": {"TENANT_WEBSOCKET_URL", []nats.Option{nats.Compression(true)}},
		"WebSocket over TLS":                {"TENANT_SECURE_WEBSOCKET_URL", []nats.Option{trust}},
		"TLS after INFO":                    {"TENANT_TLS_URL", []nats.Option{trust}},
		"TLS first":                         {"TENANT_TLS_FIRST_URL", []nats.Option{trust, nats.TLSHandshakeFirst()}},
	} {
		t.Run(name, func(t *testing.T) {
			c, ctx := connect(t), t.Context()
			c = c.using(c.dialAt(os.Getenv(transport.variable), append(transport.options, nats.Token(token), nats.NoReconnect())...))

			must(c.nc.Subscribe(c.name, func(request *nats.Msg) { _ = request.Respond(request.Data) }))(t)
			// WebSocket has three ways to write a frame's length.
			for _, size := range []int{0, 200, 70_000, 3 << 20} {
				body := noise(size)
				equal(t, bytes.Equal(must(c.nc.Request(c.name, body, patience))(t).Data, body), true)
			}

			bucket := c.bucket(jetstream.KeyValueConfig{})
			watcher := must(bucket.WatchAll(ctx, jetstream.UpdatesOnly()))(t)
			must(bucket.PutString(ctx, "k", "v"))(t)
			equal(t, summary(receive(t, watcher.Updates())), "k=v #1 KeyValuePutOp")
		})
	}
}

func TestTenantTLSIsRequiredAndVerified(t *testing.T) {
	c, url := connect(t), strings.Replace(os.Getenv("TENANT_TLS_URL"), "tls://", "nats://", 1)
	plain := must(raw.Dial(url))(t)
	defer plain.Close()
	equal(t, parse(t, []byte(plain.Info))["tls_required"], true)
	ok(t, plain.Send(plainConnect+"PING\r\n"))
	lines := c.transcript(plain)
	equal(t, len(lines) > 0 && lines[len(lines)-1] == "closed", true)

	_, err := nats.Connect(url, nats.Token(token), nats.Timeout(patience))
	if _, distrusted := errors.AsType[*tls.CertificateVerificationError](err); !distrusted {
		t.Fatalf("an unknown certificate gave %v", err)
	}
}

func TestTenantCLIConnectsOverEveryTransport(t *testing.T) {
	c, trust := connect(t), " --tlsca "+os.Getenv("TENANT_CERTIFICATE")
	for _, server := range []string{
		os.Getenv("TENANT_WEBSOCKET_URL"),
		os.Getenv("TENANT_TLS_URL") + trust,
		os.Getenv("TENANT_TLS_FIRST_URL") + trust + " --tlsfirst",
	} {
		c.cli("account info --server "+server, "Streams:")
	}
}

func TestTenantGreetingShowsNothingOfTheBus(t *testing.T) {
	info := parse(t, []byte(connect(t).dialRaw().Info))
	for field, want := range map[string]any{
		"server_name": "buslane", "version": "2.11.0", "auth_required": true, "jetstream": true,
		"cluster": nil, "connect_urls": nil,
	} {
		equal(t, info[field], want)
	}
}

func TestTenantPushConsumerFollowsItsClientToAnotherInstance(t *testing.T) {
	c, reconnected := connect(t), make(chan string, 1)
	instances := os.Getenv("TENANT_INSTANCE_URLS")
	mover := c.using(c.dialAt(instances, nats.Token(token), nats.DontRandomize(), nats.ReconnectWait(moment),
		nats.ReconnectHandler(func(nc *nats.Conn) { reconnected <- nc.ConnectedUrl() })))
	c.stream(jetstream.StreamConfig{})
	consumer, _ := mover.push(jetstream.ConsumerConfig{AckWait: time.Hour})
	messages := make(chan jetstream.Msg, 8)
	defer must(consumer.Consume(func(message jetstream.Msg) { messages <- message }))(t).Stop()
	c.publish("x", "before")
	before := receive(t, messages)

	first := mover.nc.ConnectedUrl()
	ok(t, mover.nc.ForceReconnect())
	equal(t, first+","+receive(t, reconnected), instances)
	ok(t, before.DoubleAck(t.Context()))
	c.publish("x", "after")
	after := receive(t, messages)
	equal(t, string(before.Data())+" "+string(after.Data()), "before after")
	ok(t, after.DoubleAck(t.Context()))
	until(t, "both are acknowledged", func() bool { return must(consumer.Info(t.Context()))(t).AckFloor.Stream == 2 })
}
