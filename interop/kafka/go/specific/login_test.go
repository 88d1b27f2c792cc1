package specific

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/oauth"

	. "buslane/interop/kafka/harness"
)

func bearer(login Login) []byte {
	return []byte("n,,\x01auth=Bearer " + login.Password + "\x01\x01")
}

func TestOAuthBearerWithExtensions(t *testing.T) {
	t.Parallel()
	topic := Server.Topic(t, 1)
	mechanism := kgo.SASL(oauth.Auth{Zid: "someone", Token: Server.Password, Extensions: map[string]string{"cluster": "x"}}.AsMechanism())
	noPassword := Login{Address: Server.Address}
	written := noPassword.Write(t, Numbered(topic, 1, 3), mechanism)
	Equal(t, "records", Places(noPassword.Read(t, topic, 3, mechanism)), Places(written))

	refusal := Server.Dial(t).Authenticate("OAUTHBEARER", bearer(Login{Password: "wrong"}))
	Code(t, "a wrong token", refusal.ErrorCode, kerr.SaslAuthenticationFailed)
}

func TestLifetimeIsWhatTheTokenHasLeftUpToADay(t *testing.T) {
	t.Parallel()
	for ttl, want := range map[string]time.Duration{"1h": time.Hour, "365d": 24 * time.Hour} {
		response := Server.Dial(t).Authenticate("PLAIN", token(t, "acme", "--ttl", ttl).Plain())
		got := time.Duration(response.SessionLifetimeMillis) * time.Millisecond
		True(t, got <= want && got > want-time.Minute, "a token for %s has a lifetime of %v", ttl, got)
	}
}

func TestExpiryEndsAConnectionUnlessItLoggedInAgain(t *testing.T) {
	t.Parallel()
	topic := Server.Topic(t, 1)
	brief := token(t, "acme", "--ttl", "6s")
	renewed, lapsing := brief.Connect(t), brief.Connect(t)
	Code(t, "second login", renewed.Authenticate("PLAIN", Server.Plain()).ErrorCode, nil)
	lapsing.Send(FetchRequest(topic, 0, 0, 30*time.Second))
	lapsing.ExpectClosed(20 * time.Second)
	Code(t, "login after expiry", brief.Dial(t).Authenticate("PLAIN", brief.Plain()).ErrorCode, kerr.SaslAuthenticationFailed)
	Code(t, "the renewed connection", renewed.Fetched(Ask(renewed, FetchRequest(topic, 0, 0, time.Second))).ErrorCode, nil)
}

func TestClientRenewsItsTokenWhileProducing(t *testing.T) {
	t.Parallel()
	topic := Server.Topic(t, 1)
	var logins atomic.Int32
	mechanism := oauth.Oauth(func(context.Context) (oauth.Auth, error) {
		logins.Add(1)
		return oauth.Auth{Token: token(t, "acme", "--ttl", "5s").Password}, nil
	})
	client := Login{Address: Server.Address}.Client(t, kgo.SASL(mechanism), kgo.DefaultProduceTopic(topic))
	var written []*kgo.Record
	produce := func() {
		written = append(written, kgo.StringRecord(fmt.Sprint(len(written))))
		Check(t, client.ProduceSync(Context(t), written[len(written)-1]).FirstErr())
	}
	produce()
	atFirst, expired := logins.Load(), time.Now().Add(6*time.Second)
	Await(t, "the first token to expire", func() bool {
		produce()
		return time.Now().After(expired)
	})
	True(t, logins.Load() > atFirst, "the client never logged in again")
	Equal(t, "records", Places(Server.Connect(t).Log(topic, 0)), Places(written))
}

func TestSecondLoginChangesScopesButNotOrgOrMechanism(t *testing.T) {
	t.Parallel()
	topic, conn := Server.Topic(t, 1), Server.Connect(t)
	conn.Append(topic, 0, Batch("x"))
	Code(t, "a narrower token", conn.Authenticate("PLAIN", token(t, "acme", "--scope", "consume").Plain()).ErrorCode, nil)
	conn.Refuse(topic, Batch("y"), kerr.TopicAuthorizationFailed)
	Code(t, "another org", conn.Authenticate("PLAIN", token(t, Name()).Plain()).ErrorCode, kerr.SaslAuthenticationFailed)
	conn.ExpectClosed(promptly)

	conn = Server.Connect(t)
	code := Ask(conn, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "OAUTHBEARER"}).ErrorCode
	if code == 0 {
		code = Ask(conn, &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: bearer(Server)}).ErrorCode
	}
	True(t, code != 0, "a second login changed the mechanism")
	conn.ExpectClosed(promptly)
}

func TestRevocationEndsAWaitingFetchAndJoin(t *testing.T) {
	t.Parallel()
	topic, group, doomed := Server.Topic(t, 1), Name(), token(t, "acme")
	reader, leader, joiner := doomed.Connect(t), Server.Member(t, group).Settle(), doomed.Member(t, group)
	reader.Send(FetchRequest(topic, 0, 0, 30*time.Second))
	joiner.BeginJoin(9)
	leader.AwaitRebalance()

	buslane(t, "token", "revoke", doomed.Password, os.Getenv("KAFKA_BUS_FLAG"))
	reader.ExpectClosed(promptly)
	joiner.ExpectClosed(promptly)
	Code(t, "login", doomed.Dial(t).Authenticate("PLAIN", doomed.Plain()).ErrorCode, kerr.SaslAuthenticationFailed)
	Code(t, "another token's fetch", leader.Fetch(topic, 0, 0).ErrorCode, nil)
}
