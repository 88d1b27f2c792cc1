package portable

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "buslane/interop/kafka/harness"
)

func TestApiVersionsThatIsTooNewIsAnswered(t *testing.T) {
	t.Parallel()
	conn := Server.Dial(t)
	conn.Send(&kmsg.ApiVersionsRequest{Version: 99, ClientSoftwareName: "future", ClientSoftwareVersion: "1"})
	refusal := Receive(conn, &kmsg.ApiVersionsRequest{Version: 0})
	Code(t, "version 99", refusal.ErrorCode, kerr.UnsupportedVersion)
	True(t, Advertised(refusal)[kmsg.ApiVersions][1] >= 4, "no usable range in %+v", refusal.ApiKeys)
	Code(t, "version 0 afterwards", Ask(conn, &kmsg.ApiVersionsRequest{}).ErrorCode, nil)
	Code(t, "login", conn.Authenticate("PLAIN", Server.Plain()).ErrorCode, nil)
}

func TestBareCredentialFollowsHandshakeZero(t *testing.T) {
	t.Parallel()
	conn := Server.Dial(t)
	Code(t, "handshake", Ask(conn, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"}).ErrorCode, nil)
	conn.WriteFrame(Server.Plain())
	Equal(t, "answer", conn.ReadFrame(), []byte{})
	Equal(t, "brokers", len(Ask(conn, &kmsg.MetadataRequest{}).Brokers), 1)
}

func TestWrongPasswordIsToldBeforeTheClose(t *testing.T) {
	t.Parallel()
	wrong, conn := Server, Server.Dial(t)
	wrong.Password = "wrong"
	refusal := conn.Authenticate("PLAIN", wrong.Plain())
	Code(t, "login", refusal.ErrorCode, kerr.SaslAuthenticationFailed)
	True(t, refusal.ErrorMessage != nil && *refusal.ErrorMessage != "", "the refusal gives no reason")
	conn.ExpectClosed(Patience)
	Is(t, "a client's ping", wrong.Client(t).Ping(Context(t)), kerr.SaslAuthenticationFailed)
}

func TestUnknownMechanismGetsTheList(t *testing.T) {
	t.Parallel()
	refusal := Ask(Server.Dial(t), &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "SCRAM-SHA-256"})
	Code(t, "handshake", refusal.ErrorCode, kerr.UnsupportedSaslMechanism)
	True(t, slices.Contains(refusal.SupportedMechanisms, "PLAIN"), "mechanisms: %v", refusal.SupportedMechanisms)
}

func TestNothingIsServedBeforeLogin(t *testing.T) {
	t.Parallel()
	conn := Server.Dial(t)
	conn.Send(&kmsg.MetadataRequest{Version: 12})
	conn.ExpectClosed(5 * time.Second)
}
