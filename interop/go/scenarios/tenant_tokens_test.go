//go:build tenant

package scenarios

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"
)

func (c *client) loginIsRefused(options ...nats.Option) {
	c.Helper()
	is(c, errorOf(nats.Connect(serverURL, append(options, nats.Timeout(patience))...)), nats.ErrAuthorization)
}

func TestTenantLoginTakesATokenOrAPassword(t *testing.T) {
	c := connect(t)
	c.using(c.dialAt(serverURL, nats.UserInfo("anyone", token))).undisturbed()
	c.using(c.dialAt(strings.Replace(serverURL, "//", "//"+token+"@", 1))).undisturbed()
	c.loginIsRefused()
	c.loginIsRefused(nats.Token(token[:len(token)-4]))
	c.loginIsRefused(nats.UserInfo(token, "not a token"))
}

// watchAcrossTokens watches a key with a token that `end` puts an end to. The client must see a
// plain end of the connection, ask its callback for another token, and miss no change.
func (c *client) watchAcrossTokens(ttl string, end func(token string)) {
	ctx, bucket := c.Context(), c.bucket(jetstream.KeyValueConfig{})
	must(bucket.PutString(ctx, "k", "before"))(c)
	fresh := c.mint(grant{Scopes: []string{"consume"}})
	doomed := c.mint(grant{Scopes: []string{"consume"}, TTL: ttl})
	var logins atomic.Int32
	disconnected, complaints := make(chan error, 8), make(chan error, 8)
	reader := c.using(c.dialAt(serverURL, nats.ReconnectWait(moment),
		nats.TokenHandler(func() string {
			if logins.Add(1) == 1 {
				return doomed
			}
			return fresh
		}),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { disconnected <- err }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if !errors.Is(err, nats.ErrConsumerNotActive) {
				complaints <- err
			}
		})))
	watcher := must(must(reader.js.KeyValue(ctx, c.name))(c).Watch(ctx, "k"))(c)
	equal(c, summary(receive(c, watcher.Updates())), "k=before #1 KeyValuePutOp")
	equal(c, summary(receive(c, watcher.Updates())), "caught up")

	end(doomed)
	is(c, receive(c, disconnected), io.EOF)
	must(bucket.PutString(ctx, "k", "after"))(c)
	equal(c, summary(receive(c, watcher.Updates())), "k=after #2 KeyValuePutOp")
	equal(c, logins.Load(), 2)
	if len(complaints) > 0 {
		c.Fatal(<-complaints)
	}

	// Another instance may learn of a revocation a moment later.
	until(c, "the old token is refused", func() bool {
		nc, err := nats.Connect(serverURL, nats.Token(doomed), nats.Timeout(patience), nats.NoReconnect())
		nc.Close()
		return errors.Is(err, nats.ErrAuthorization)
	})
}

func TestTenantWatchOutlivesARevokedToken(t *testing.T) {
	c := connect(t)
	c.watchAcrossTokens("1h", c.revoke)
}

func TestTenantWatchOutlivesAnExpiredToken(t *testing.T) {
	connect(t).watchAcrossTokens("8s", func(string) {})
}

func TestTenantClientSurvivesPermissionViolations(t *testing.T) {
	c, complaints := connect(t), make(chan error, 8)
	c = c.narrowedTo(grant{Prefix: c.name}, nats.PermissionErrOnSubscribe(true),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { complaints <- err }))
	refused := func(what string) {
		t.Helper()
		complaint := receive(t, complaints)
		is(t, complaint, nats.ErrPermissionViolation)
		_, got, _ := strings.Cut(complaint.Error(), "Permissions Violation for ")
		equal(t, got, what)
		c.undisturbed()
	}
	ok(t, c.nc.Publish("elsewhere", nil))
	refused(`Publish to "elsewhere"`)
	ok(t, c.nc.PublishMsg(&nats.Msg{Subject: c.name, Header: nats.Header{"Nats-Trace-Dest": {c.name}}}))
	refused(fmt.Sprintf("Publish to %q", c.name))

	// nats.go finds the subscription by the words of the error.
	everything := must(c.nc.SubscribeSync(">"))(t)
	refused(`Subscription to ">"`)
	is(t, errorOf(everything.NextMsg(patience)), nats.ErrPermissionViolation)
	member := must(c.nc.QueueSubscribeSync("elsewhere", "pool"))(t)
	refused(`Subscription to "elsewhere" using queue "pool"`)
	is(t, errorOf(member.NextMsg(patience)), nats.ErrPermissionViolation)
}

func TestTenantPrefixesDiscoverOnlyTheirOwnServices(t *testing.T) {
	c := connect(t)
	callers, ids := map[string]*nats.Conn{}, map[string]string{}
	for _, prefix := range []string{c.name + "_a", c.name + "_b"} {
		host := c.narrowedTo(grant{Prefix: prefix, Scopes: []string{"publish", "consume"}}).nc
		service := must(micro.AddService(host, micro.Config{Name: c.name, Version: "1.0.0"}))(t)
		ok(t, service.AddGroup(prefix).AddEndpoint("who", micro.HandlerFunc(func(request micro.Request) {
			_ = request.Respond([]byte(prefix))
		})))
		callers[prefix], ids[prefix] = c.narrowedTo(grant{Prefix: prefix, Scopes: []string{"publish"}}).nc, service.Info().ID
		ok(t, host.Flush())
	}
	for prefix, caller := range callers {
		ask := func(subject string) (answer *nats.Msg) {
			until(t, subject+" has a responder", func() bool {
				var err error
				answer, err = caller.Request(subject, nil, patience)
				return err == nil
			})
			return answer
		}
		equal(t, string(ask(prefix+".who").Data), prefix)
		for range 10 {
			equal(t, parse(t, ask("$SRV.PING").Data)["id"], any(ids[prefix]))
		}
		for owner, id := range ids {
			if direct := "$SRV.INFO." + c.name + "." + id; owner == prefix {
				equal(t, parse(t, ask(direct).Data)["id"], any(id))
			} else {
				is(t, errorOf(caller.Request(direct, nil, patience)), nats.ErrNoResponders)
			}
		}
	}
	is(t, errorOf(c.nc.Request("$SRV.PING."+c.name, nil, patience)), nats.ErrNoResponders)
}

func names(list <-chan string) (all []string) {
	for name := range list {
		all = append(all, name)
	}
	return all
}

func TestTenantKeysWithADashedBucketAndNarrowTokens(t *testing.T) {
	c, ctx := connect(t), t.Context()
	prefix, name := c.name+"-", c.name+"-my-settings"
	owned := must(c.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: name}))(t)
	c.bucket(jetstream.KeyValueConfig{})
	writer := c.narrowedTo(grant{Prefix: prefix, Scopes: []string{"publish"}})
	reader := c.narrowedTo(grant{Prefix: prefix, Scopes: []string{"consume"}})
	writable, readable := must(writer.js.KeyValue(ctx, name))(t), must(reader.js.KeyValue(ctx, name))(t)

	watcher := must(readable.WatchAll(ctx, jetstream.UpdatesOnly()))(t)
	revision := must(writable.PutString(ctx, "dark-mode", "on"))(t)
	must(writable.Update(ctx, "dark-mode", []byte("off"), revision))(t)
	until(t, "the watcher has the last value", func() bool {
		return summary(receive(t, watcher.Updates())) == "dark-mode=off #2 KeyValuePutOp"
	})
	ok(t, watcher.Stop())
	equal(t, must(readable.Get(ctx, "dark-mode"))(t).Bucket(), name)
	equal(t, must(readable.Keys(ctx))(t), []string{"dark-mode"})
	equal(t, names(reader.js.KeyValueStoreNames(ctx).Name()), []string{name})

	hasCode(t, errorOf(readable.PutString(ctx, "dark-mode", "mine")), forbidden)
	hasCode(t, writable.Delete(ctx, "dark-mode"), forbidden)
	hasCode(t, writer.js.DeleteKeyValue(ctx, name), forbidden)
	hasCode(t, errorOf(reader.js.KeyValue(ctx, c.name)), forbidden)
	refusal, _ := errors.AsType[*nats.APIError](errorOf(writable.WatchAll(ctx)))
	equal(t, refusal != nil && refusal.Code == 403, true)
	equal(t, errorOf(writable.Get(ctx, "dark-mode")) != nil, true)
	equal(t, must(writable.Status(ctx))(t).Values(), 0)
	equal(t, summary(must(owned.Get(ctx, "dark-mode"))(t)), "dark-mode=off #2 KeyValuePutOp")
}

func TestTenantObjectsWithADashedBucketAndNarrowTokens(t *testing.T) {
	c, ctx := connect(t), t.Context()
	prefix, name := c.name+"-", c.name+"-my-files"
	owned := must(c.js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: name}))(t)
	// A put first reads the object that it may replace, so its token needs both scopes.
	writer := c.narrowedTo(grant{Prefix: prefix, Scopes: []string{"publish", "consume"}})
	reader := c.narrowedTo(grant{Prefix: prefix, Scopes: []string{"consume"}})
	writable, readable := must(writer.js.ObjectStore(ctx, name))(t), must(reader.js.ObjectStore(ctx, name))(t)

	watcher, content := must(readable.Watch(ctx, jetstream.UpdatesOnly()))(t), noise(1<<20)
	must(writable.PutBytes(ctx, "a-file", content))(t)
	equal(t, receive(t, watcher.Updates()).Bucket, name)
	equal(t, bytes.Equal(must(readable.GetBytes(ctx, "a-file"))(t), content), true)
	must(writable.PutString(ctx, "a-file", "replaced"))(t)
	equal(t, must(owned.Status(ctx))(t).Size() < 2000, true)
	equal(t, names(reader.js.ObjectStoreNames(ctx).Name()), []string{name})

	hasCode(t, readable.Delete(ctx, "a-file"), forbidden)
	hasCode(t, writable.Seal(ctx), forbidden)
	hasCode(t, must(writer.js.Stream(ctx, "OBJ_"+name))(t).Purge(ctx), forbidden)
	equal(t, must(readable.GetString(ctx, "a-file"))(t), "replaced")
}
