//go:build tenant

package scenarios

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// This is more than the port buffers for a reader, so only flow control gets it through.
func TestTenantObjectOf100MiBComesBackWhole(t *testing.T) {
	const size = 100 << 20
	c := connect(t)
	ctx, cancel := context.WithTimeout(t.Context(), 6*patience)
	defer cancel()
	store := must(c.js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: c.name}))(t)
	sent, received := sha256.New(), sha256.New()
	content := io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent)
	equal(t, must(store.Put(ctx, jetstream.ObjectMeta{Name: "large"}, content))(t).Size, size)
	equal(t, must(io.Copy(received, must(store.Get(ctx, "large"))(t)))(t), size)
	equal(t, received.Sum(nil), sent.Sum(nil))
	ok(t, c.js.DeleteObjectStore(ctx, c.name))
}

// The widest flow-control window is 32 MiB.
func TestTenantWatchPassesTheFlowControlWindow(t *testing.T) {
	const count = 400
	c, value := connect(t), noise(100_000)
	bucket := c.bucket(jetstream.KeyValueConfig{})
	for index := range count {
		must(bucket.Put(t.Context(), fmt.Sprint("key.", index), value))(t)
	}
	reader := c.narrowedTo(grant{Scopes: []string{"consume"}})
	watcher := must(must(reader.js.KeyValue(t.Context(), c.name))(t).WatchAll(t.Context()))(t)
	for index := range count {
		entry := receive(t, watcher.Updates())
		equal(t, []any{entry.Key(), bytes.Equal(entry.Value(), value)}, []any{fmt.Sprint("key.", index), true})
	}
	equal(t, summary(receive(t, watcher.Updates())), "caught up")
}

// The broker charges a pull for longer names than the client sees, which matters most when the
// messages are small. These pulls last an hour, so no expiry can hide a stall.
const smallMessages = 3000

func (c *client) readerOfSmallMessages() jetstream.Consumer {
	c.stream(jetstream.StreamConfig{})
	c.fill(smallMessages, 4)
	return c.consumer(jetstream.ConsumerConfig{Durable: "reader", AckPolicy: jetstream.AckNonePolicy})
}

func TestTenantConsumeByBytesNeverStalls(t *testing.T) {
	c, bodies := connect(t), make(chan []byte, smallMessages)
	running := must(c.readerOfSmallMessages().Consume(func(message jetstream.Msg) { bodies <- message.Data() },
		jetstream.PullMaxBytes(2000), jetstream.PullExpiry(time.Hour)))(t)
	defer running.Stop()
	c.inOrder(smallMessages, func() []byte { return receive(t, bodies) })
}

// The limit grows a byte at a time, so that some fetch ends on the broker's very last byte.
func TestTenantFetchBytesNeverStalls(t *testing.T) {
	c, limit := connect(t), 1000
	consumer := c.readerOfSmallMessages()
	fetch := func() jetstream.MessageBatch {
		limit++
		return must(consumer.FetchBytes(limit, jetstream.FetchMaxWait(time.Hour), jetstream.FetchHeartbeat(time.Minute)))(t)
	}
	batch := fetch()
	c.inOrder(smallMessages, func() []byte {
		for {
			if message := receive(t, batch.Messages()); message != nil {
				return message.Data()
			}
			ok(t, batch.Error())
			batch = fetch()
		}
	})
}
