"""Administration of topics and groups."""

import pytest
import rd
from confluent_kafka import (
    ConsumerGroupState,
    ConsumerGroupTopicPartitions,
    KafkaError,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)
from rd import admin, result

from server import PATIENCE, unique, until


def code(futures):
    return rd.refusal(lambda: result(futures)).code()


def settings(topic):
    return result(admin.describe_configs([ConfigResource("topic", topic)]))


def test_the_cluster_is_described():
    cluster = admin.describe_cluster().result(PATIENCE)
    assert cluster.cluster_id
    assert [node.id for node in cluster.nodes] == [cluster.controller.id] == [1]


def test_a_topic_is_made_grown_and_deleted():
    topic = rd.create_topic(2)
    assert code(admin.create_topics([NewTopic(topic, 2)])) == KafkaError.TOPIC_ALREADY_EXISTS
    rd.send_values(topic, rd.numbered(0, 2), partitions=2)

    result(admin.create_partitions([NewPartitions(topic, 3)]))
    until(lambda: rd.partition_counts()[topic] == 3)
    assert code(admin.create_partitions([NewPartitions(topic, 2)])) == KafkaError.INVALID_PARTITIONS
    described = result(admin.describe_topics(TopicCollection([topic])))
    assert [(each.id, each.leader.id) for each in described.partitions] == [(0, 1), (1, 1), (2, 1)]
    rd.send(topic, [{"value": b"2", "partition": 2}])
    assert {each.partition(): each.value() for each in rd.read_to_end(topic, 3)} == dict(
        enumerate(rd.numbered(0, 3))
    )

    result(admin.delete_topics([topic]))
    until(lambda: topic not in rd.partition_counts())
    assert code(admin.delete_topics([topic])) == KafkaError.UNKNOWN_TOPIC_OR_PART


def test_validation_makes_nothing():
    topic = unique("topic")
    result(admin.create_topics([NewTopic(topic, 1)], validate_only=True))
    described = admin.describe_topics(TopicCollection([topic]))
    assert code(described) == KafkaError.UNKNOWN_TOPIC_OR_PART


@pytest.mark.parametrize(
    ("topic", "expected"),
    [
        (NewTopic("no spaces", 1), KafkaError.TOPIC_EXCEPTION),
        (NewTopic("unknown-setting", 1, config={"colour": "red"}), KafkaError.INVALID_CONFIG),
        (NewTopic("bad-value", 1, config={"retention.ms": "soon"}), KafkaError.INVALID_CONFIG),
    ],
)
def test_a_bad_topic_is_refused(topic, expected):
    assert code(admin.create_topics([topic])) == expected


def test_settings_are_described_and_altered():
    topic = rd.create_topic(config={"retention.ms": "3600000"})
    found = settings(topic)
    assert (found["retention.ms"].value, found["retention.ms"].is_default) == ("3600000", False)
    assert (found["cleanup.policy"].value, found["cleanup.policy"].is_default) == ("delete", True)

    def alter(operation, value):
        entry = ConfigEntry("retention.ms", value, incremental_operation=operation)
        resource = ConfigResource("topic", topic, incremental_configs=[entry])
        result(admin.incremental_alter_configs([resource]))

    alter(AlterConfigOpType.SET, "7200000")
    until(lambda: settings(topic)["retention.ms"].value == "7200000")
    alter(AlterConfigOpType.DELETE, None)
    until(lambda: settings(topic)["retention.ms"].value == "604800000")
    assert settings(topic)["retention.ms"].is_default


def test_offsets_are_listed():
    partition = TopicPartition(rd.create_topic(), 0)
    rd.send_values(partition.topic, rd.numbered(0, 3))
    assert result(admin.list_offsets({partition: OffsetSpec.earliest()})).offset == 0
    assert result(admin.list_offsets({partition: OffsetSpec.latest()})).offset == 3


def test_a_group_is_described_reset_and_deleted():
    topic, group = rd.create_topic(), unique("group")
    rd.send_values(topic, rd.numbered(0, 5))

    def listed(**filters):
        listing = admin.list_consumer_groups(**filters).result(PATIENCE)
        assert listing.errors == []
        return group in [each.group_id for each in listing.valid]

    with rd.consumer(group, {"client.id": "reader"}) as client:
        client.subscribe([topic])
        rd.take(client, 5)
        client.commit(asynchronous=False)
        described = result(admin.describe_consumer_groups([group]))
        assert described.state == ConsumerGroupState.STABLE
        assert described.partition_assignor == "range"
        (member,) = described.members
        assert member.client_id == "reader"
        assert member.assignment.topic_partitions == [TopicPartition(topic, 0)]
        assert listed(states={ConsumerGroupState.STABLE})
        assert not listed(states={ConsumerGroupState.EMPTY})
        assert code(admin.delete_consumer_groups([group])) == KafkaError.NON_EMPTY_GROUP

    until(lambda: listed(states={ConsumerGroupState.EMPTY}))
    assert rd.commits(group) == {(topic, 0): 5}
    reset = ConsumerGroupTopicPartitions(group, [TopicPartition(topic, 0, 2)])
    result(admin.alter_consumer_group_offsets([reset]))
    assert rd.commits(group) == {(topic, 0): 2}

    result(admin.delete_consumer_groups([group]))
    assert not listed()
    assert rd.commits(group) == {}
    assert code(admin.delete_consumer_groups([group])) == KafkaError.GROUP_ID_NOT_FOUND
