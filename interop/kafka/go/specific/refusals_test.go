package specific

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "buslane/interop/kafka/harness"
)

func TestOnlyWhatIsServedIsAdvertised(t *testing.T) {
	t.Parallel()
	want := maps.Clone(Versions)
	want[kmsg.Produce] = [2]int16{0, 9}
	want[kmsg.ConsumerGroupHeartbeat] = [2]int16{0, 1}
	for version := range int16(2) {
		refusal := Ask(Server.Connect(t), &kmsg.ConsumerGroupHeartbeatRequest{Version: version})
		Code(t, "the newer group protocol", refusal.ErrorCode, kerr.UnsupportedVersion)
	}
	Equal(t, "versions", Advertised(Ask(Server.Dial(t), &kmsg.ApiVersionsRequest{})), want)

	for _, request := range []kmsg.Request{
		&kmsg.ProduceRequest{Version: 2, Acks: 1}, &kmsg.ProduceRequest{Version: 10, Acks: 1},
		&kmsg.FetchRequest{Version: 3}, &kmsg.FetchRequest{Version: 13},
		&kmsg.DeleteRecordsRequest{}, &kmsg.ShareGroupHeartbeatRequest{},
	} {
		conn := Server.Connect(t)
		conn.Send(request)
		conn.ExpectClosed(promptly)
	}
}

func TestSessionsAndLeaderEpochsAreDeclined(t *testing.T) {
	t.Parallel()
	topic, conn := Server.Topic(t, 1), Server.Connect(t)
	conn.Append(topic, 0, Batch("x"))
	request := FetchRequest(topic, 0, 0, 0)
	request.SessionEpoch = 0
	response := Ask(conn, request)
	Equal(t, "fetch session", response.SessionID, 0)
	Equal(t, "a record's epoch", Only(t, Records(t, conn.Fetched(response), 0)).LeaderEpoch, -1)
	Equal(t, "Metadata's", Only(t, conn.Describe(topic, false).Partitions).LeaderEpoch, -1)
	Equal(t, "ListOffsets'", conn.ListOffset(6, topic, 0, Latest).LeaderEpoch, -1)
}

func TestTransactionsAreRefusedAtOnce(t *testing.T) {
	t.Parallel()
	topic, conn, final := Server.Topic(t, 1), Server.Connect(t), kerr.TransactionalIDAuthorizationFailed
	find := &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: 1, CoordinatorKey: "tx", CoordinatorKeys: []string{"tx"}}
	Code(t, "FindCoordinator 3", Ask(conn, find).ErrorCode, final)
	find.Version = 4
	Code(t, "FindCoordinator 4", Only(t, Ask(conn, find).Coordinators).ErrorCode, final)
	begin := InitProducerRequest(4)
	begin.TransactionalID = new("tx")
	Code(t, "InitProducerId", Ask(conn, begin).ErrorCode, final)
	batch := Sequenced(conn.NewProducer(), 0, 0, "x")
	batch.Attributes = 0x10
	conn.Refuse(topic, batch, kerr.InvalidRecord)

	begun := time.Now()
	Is(t, "a client", Server.Client(t, kgo.TransactionalID("tx")).BeginTransaction(), final)
	True(t, time.Since(begun) < promptly, "the client tried for %v", time.Since(begun))
}

func TestSettingsThatCannotBeKeptAreRefusedByName(t *testing.T) {
	t.Parallel()
	admin, ctx := Server.Admin(t), Context(t)
	for name, value := range map[string]string{"retention.bytes": "1000", "message.timestamp.type": "LogAppendTime", "colour": "red"} {
		response, err := admin.CreateTopic(ctx, 1, 1, Settings(name+"="+value), Name())
		Is(t, name, err, kerr.InvalidConfig)
		True(t, strings.Contains(response.ErrMessage, name), "%q does not name %s", response.ErrMessage, name)
	}
	_, err := admin.CreateTopic(ctx, 65, 1, nil, Name())
	Is(t, "65 partitions", err, kerr.InvalidPartitions)
	Must(admin.CreateTopic(ctx, 64, 3, Settings("retention.bytes=-1", "min.insync.replicas=2", "compression.type=zstd"), Name()))(t)
}

func TestFullTopicRefusesAWholeBatch(t *testing.T) {
	t.Parallel()
	topic, conn := Name(), Server.Connect(t)
	api[any](t, "PUT", "topic/"+topic, `{"maxBytes": 10000}`)
	refusal := conn.Produce(topic, 0, Batch("fits", strings.Repeat("x", 20_000)))
	Code(t, "produce", refusal.ErrorCode, kerr.PolicyViolation)
	True(t, refusal.ErrorMessage != nil && *refusal.ErrorMessage != "", "the refusal gives no reason")
	Equal(t, "end", conn.Offset(topic, 0, Latest), 0)
}

func TestForgottenRetryIsNotStoredEvenWithoutADedupWindow(t *testing.T) {
	t.Parallel()
	topic, conn := Name(), Server.Connect(t)
	api[any](t, "PUT", "topic/"+topic, `{"dedupWindowMs": 0}`)
	producer := conn.NewProducer()
	for sequence := range int32(8) {
		conn.Append(topic, 0, Sequenced(producer, 0, sequence, "x"))
	}
	for _, conn := range []*Conn{conn, Server.Connect(t)} {
		Equal(t, "a recent retry's offset", conn.Append(topic, 0, Sequenced(producer, 0, 7, "x")), 7)
		old := conn.Produce(topic, 0, Sequenced(producer, 0, 1, "x"))
		True(t, old.ErrorCode == kerr.DuplicateSequenceNumber.Code || old.ErrorCode == 0 && old.BaseOffset == 1, "an old retry got %+v", old)
	}
	Equal(t, "records", len(conn.Log(topic, 0)), 8)
}
