package portable

import (
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "buslane/interop/kafka/harness"
)

// setting describes one setting of a topic.
func setting(t *testing.T, conn *Conn, version int16, topic, name string) kmsg.DescribeConfigsResponseResourceConfig {
	t.Helper()
	resource := Only(t, Ask(conn, &kmsg.DescribeConfigsRequest{Version: version, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: []string{name}},
	}}).Resources)
	Code(t, "describe configs", resource.ErrorCode, nil)
	return Only(t, resource.Configs)
}

// awaitSetting allows for Kafka, which applies a change after it has answered.
func awaitSetting(t *testing.T, conn *Conn, topic, name, value string) {
	t.Helper()
	Await(t, name+"="+value, func() bool { return *setting(t, conn, 4, topic, name).Value == value })
}

func TestDefaultsAreShownAsDefaults(t *testing.T) {
	t.Parallel()
	topic := Server.Topic(t, 1)
	values := map[string]string{}
	for _, config := range Only(t, Must(Server.Admin(t).DescribeTopicConfigs(Context(t), topic))(t)).Configs {
		True(t, config.Source != kmsg.ConfigSourceDynamicTopicConfig, "%s is shown as an override", config.Key)
		values[config.Key] = config.MaybeValue()
	}
	Equal(t, "cleanup.policy", values["cleanup.policy"], "delete")
	Equal(t, "retention.ms", values["retention.ms"], "604800000")
	Equal(t, "retention.bytes", values["retention.bytes"], "-1")
}

func TestSettingsAreKeptChangedAndReset(t *testing.T) {
	t.Parallel()
	topic := Server.Topic(t, 1, "retention.ms=3600000", "segment.bytes=10485760", "min.insync.replicas=1")
	admin, conn, ctx := Server.Admin(t), Server.Connect(t), Context(t)
	retention := setting(t, conn, 4, topic, "retention.ms")
	Equal(t, "retention", *retention.Value, "3600000")
	Equal(t, "its source", retention.Source, kmsg.ConfigSourceDynamicTopicConfig)

	reset := []kadm.AlterConfig{{Op: kadm.DeleteConfig, Name: "retention.ms"}}
	Check(t, Only(t, Must(admin.AlterTopicConfigs(ctx, reset, topic))(t)).Err)
	awaitSetting(t, conn, topic, "retention.ms", "604800000")
	Equal(t, "its source", setting(t, conn, 4, topic, "retention.ms").Source, kmsg.ConfigSourceDefaultConfig)

	unknown := []kadm.AlterConfig{{Name: "no.such.setting", Value: new("1")}}
	Is(t, "an unknown setting", Only(t, Must(admin.AlterTopicConfigs(ctx, unknown, topic))(t)).Err, kerr.InvalidConfig)
	Is(t, "a missing topic", Only(t, Must(admin.DescribeTopicConfigs(ctx, Name()))(t)).Err, kerr.UnknownTopicOrPartition)
}

func TestAlterConfigsResetsWhatItLeavesOut(t *testing.T) {
	t.Parallel()
	topic, conn := Server.Topic(t, 1, "cleanup.policy=compact"), Server.Connect(t)
	Equal(t, "policy", *setting(t, conn, 4, topic, "cleanup.policy").Value, "compact")
	state := []kadm.AlterConfig{{Name: "retention.ms", Value: new("3600000")}}
	Check(t, Only(t, Must(Server.Admin(t).AlterTopicConfigsState(Context(t), state, topic))(t)).Err)
	awaitSetting(t, conn, topic, "retention.ms", "3600000")
	awaitSetting(t, conn, topic, "cleanup.policy", "delete")
}

func TestBrokerSettings(t *testing.T) {
	t.Parallel()
	values := map[string]string{}
	for _, config := range Only(t, Must(Server.Admin(t).DescribeBrokerConfigs(Context(t), 1))(t)).Configs {
		values[config.Key] = config.MaybeValue()
	}
	Equal(t, "num.partitions", values["num.partitions"], "1")
	Equal(t, "default.replication.factor", values["default.replication.factor"], "1")
	True(t, Must(strconv.Atoi(values["message.max.bytes"]))(t) >= 1<<20, "message.max.bytes is under 1 MiB")
}
