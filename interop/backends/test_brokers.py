"""What only some brokers do: their ids, positions, limits and refusals."""

import time

import pytest
from outside import HOST, KIND, PASSWORD, PATIENCE, USER, Native, collect, until

from server import Refusal

only = pytest.mark.only


def payloads(tenant, topic, count):
    return [one["payload"] for one in tenant.take_at_least(topic, count)]


def statuses(errors):
    return [error and error["status"] for error in errors]


def send_with_ids(outside, name, pairs):
    import pika

    for message_id, body in pairs:
        outside.channel.basic_publish("", name, body, pika.BasicProperties(message_id=message_id))
    outside.channel.tx_commit()


@only("rabbitmq")
def test_a_producers_id_drops_no_new_message(server, acme, outside, name):
    acme.bind(name, "own", name=name, direction="in")
    send_with_ids(outside, name, [("same", "1"), ("same", "2"), ("same", "1"), ("last", "3")])
    assert payloads(acme, name, 4) == [1, 2, 1, 3]
    server.stop()
    send_with_ids(outside, name, [("same", "1")])
    server.start()
    assert payloads(acme, name, 1) == [1]


@only("rabbitmq")
@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
def test_a_true_redelivery_is_dropped(acme, outside, relay, name, queue_type):
    arguments = {"x-queue-type": queue_type, "x-single-active-consumer": True}
    outside.channel.queue_declare(name, durable=True, arguments=arguments)
    acme.bind(name, "own", name=name, direction="in")
    # The class and method of basic.ack.
    relay.fatal, before = b"\x00\x3c\x00\x50", relay.fatalities
    try:
        send_with_ids(outside, name, [("same", "1"), ("same", "2")])
        until(lambda: relay.fatalities > before)
    finally:
        relay.fatal = None
    until(lambda: acme.describe(name)["messages"] >= 2)
    send_with_ids(outside, name, [("same", "3")])
    assert payloads(acme, name, 3) == [1, 2, 3]


@only("rabbitmq")
def test_a_stream_is_sent_to_and_not_received_from(acme, outside, name):
    outside.channel.queue_declare(name, durable=True, arguments={"x-queue-type": "stream"})
    binding = {"backend": "own", "name": name, "direction": "in"}
    assert acme.call("PUT", "topic/inbox", {"binding": binding})["binding"]["state"] != "active"
    until(lambda: "x-queue-type: stream" in acme.describe("inbox")["binding"].get("lastError", ""))
    acme.bind("outbox", "own", name=name, direction="out")
    acme.publish("outbox", 1)


@only("rabbitmq", "nats", "kafka", "sqs", "sns")
def test_a_message_above_the_brokers_own_limit_fails_alone(start, table, outside, name):
    size, status, reason = 2000, 400, None
    if KIND == "rabbitmq":
        size, status, reason = 4_200_000, 413, "4194304 bytes"
    elif KIND == "nats":
        outside.run(outside.jetstream.add_stream(name=name, subjects=[name], max_msg_size=1024))
        reason = "message size exceeds maximum allowed"
    elif KIND == "kafka":
        create_topic(outside, name, {"max.message.bytes": "1024"})
        status, reason = 413, "1024 bytes"
    elif KIND == "sqs":
        outside.sqs.create_queue(QueueName=name, Attributes={"MaximumMessageSize": "1024"})
        reason = "Message must be shorter than 1024 bytes"
    else:
        size, reason = 270_000, "Message too long"
    acme = start({"own": table | {"org": "acme", "max_message_bytes": 8_000_000}}).tenant("acme")
    acme.bind(name, "own", name=name, direction="out")
    poll = outside.listen(name)
    errors = acme.publish_batch(name, [{"payload": one} for one in (1, "x" * size, 3)])
    assert statuses(errors) == [None, status, None]
    assert reason in errors[1]["detail"]
    with pytest.raises(Refusal) as refused:
        acme.publish(name, "x" * size)
    assert refused.value.status == status
    acme.publish(name, 4)
    assert sorted(one.body for one in collect(poll, 3)) == [b"1", b"3", b"4"]
    assert acme.describe(name)["binding"]["state"] == "active"


def kafka_admin(outside):
    from confluent_kafka.admin import AdminClient

    return AdminClient(outside.settings)


def create_topic(outside, name, config):
    from confluent_kafka.admin import NewTopic

    admin = kafka_admin(outside)
    admin.create_topics([NewTopic(name, 1, config=config)])[name].result(PATIENCE)
    await_config(admin, name, config)


def configure_topic(outside, name, config):
    from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

    admin, topic = kafka_admin(outside), ConfigResource("topic", name)
    for key, value in config.items():
        entry = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
        topic.add_incremental_config(entry)
    admin.incremental_alter_configs([topic])[topic].result(PATIENCE)
    await_config(admin, name, config)


def await_config(admin, name, config):
    from confluent_kafka.admin import ConfigResource

    def is_applied():
        [described] = admin.describe_configs([ConfigResource("topic", name)]).values()
        if described.exception(PATIENCE):
            return False
        return all(described.result()[key].value == value for key, value in config.items())

    until(is_applied)


def bind_with_config(acme, outside, name, config, is_set_later):
    """A setting that comes later is unknown to buslane, as are those that it may not read."""
    create_topic(outside, name, {} if is_set_later else config)
    acme.bind(name, "own", name=name, direction="out")
    if is_set_later:
        configure_topic(outside, name, config)
    return outside.listen(name)


@only("kafka")
@pytest.mark.parametrize("is_set_later", [False, True])
def test_batches_fit_the_topics_limit(acme, outside, name, is_set_later):
    poll = bind_with_config(acme, outside, name, {"max.message.bytes": "262144"}, is_set_later)
    entries = [{"payload": f"{number:01000}"} for number in range(1000)]
    assert acme.publish_batch(name, entries) == [None] * 1000
    received = [int(one.body.strip(b'"')) for one in collect(poll, 1000)]
    assert (sorted(received) if is_set_later else received) == list(range(1000))


@only("kafka")
@pytest.mark.parametrize("is_set_later", [False, True])
def test_a_keyless_message_to_a_compacted_topic_fails_alone(acme, outside, name, is_set_later):
    poll = bind_with_config(acme, outside, name, {"cleanup.policy": "compact"}, is_set_later)
    entries = [{"payload": 1, "partitionKey": "a"}, {"payload": 2}]
    errors = acme.publish_batch(name, [*entries, {"payload": 3, "partitionKey": "b"}])
    assert statuses(errors) == [None, 400, None]
    assert "compacted" in errors[1]["detail"]
    assert sorted(one.body for one in collect(poll, 2)) == [b"1", b"3"]
    assert acme.describe(name)["binding"]["state"] == "active"


def committed(outside, name):
    """The offset of the first partition in the group of a binding with a derived name."""
    from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

    admin, wanted = (
        kafka_admin(outside),
        ConsumerGroupTopicPartitions(name, [TopicPartition(name, 0)]),
    )
    found = admin.list_consumer_group_offsets([wanted])[name].result(PATIENCE)
    return found.topic_partitions[0].offset


def bind_and_commit(acme, outside, topic, backend, count):
    name = f"buslane-acme-{topic}"
    create_topic(outside, name, {})
    acme.call("PUT", f"topic/{topic}", {"dedupWindowMs": 0})
    acme.bind(topic, backend, direction="in")
    outside.send(name, [Native(b"0")] * count)
    until(lambda: committed(outside, name) == count)
    return name


@only("kafka")
def test_records_that_retention_took_are_shown(server, acme, outside, name):
    from confluent_kafka import TopicPartition

    derived = bind_and_commit(acme, outside, name, "own", 1)
    server.stop()
    outside.send(derived, [Native(b"1"), Native(b"2")])
    admin = kafka_admin(outside)
    [deleted] = admin.delete_records([TopicPartition(derived, 0, 2)]).values()
    deleted.result(PATIENCE)
    server.start()
    assert payloads(acme, name, 2) == [0, 2]
    assert "had removed messages" in acme.await_state(name, "active")["lastError"]


@only("kafka")
@pytest.mark.long
@pytest.mark.timeout(300)
def test_a_position_outlasts_the_retention_of_offsets(server, acme, outside, name):
    from confluent_kafka import Consumer, TopicPartition

    quiet = bind_and_commit(acme, outside, f"{name}q", "own", 1)
    paused = bind_and_commit(acme, outside, f"{name}p", "narrow", 20)
    acme.await_state(f"{name}p", "paused")
    # A group that commits once, later than both, shows when the broker has forgotten as much.
    create_topic(outside, name, {})
    witness = Consumer(outside.settings | {"group.id": name})
    witness.commit(offsets=[TopicPartition(name, 0, 5)], asynchronous=False)
    witness.close()
    until(lambda: time.sleep(1) or committed(outside, name) < 0, seconds=200)

    assert (committed(outside, quiet), committed(outside, paused)) == (1, 20)
    server.stop()
    server.start()
    outside.send(quiet, [Native(b"1")])
    assert payloads(acme, f"{name}q", 2) == [0, 1]


def drop_reader(outside, name):
    """Removes what holds the backlog of a binding with a derived name."""
    if KIND == "mqtt":
        from paho.mqtt import client

        usurper = client.Client(client.CallbackAPIVersion.VERSION2, name, protocol=client.MQTTv5)
        usurper.username_pw_set(USER, PASSWORD)
        usurper.connect(HOST, outside.port, clean_start=True)
        until(lambda: usurper.loop() or usurper.is_connected())
        usurper.disconnect()
    elif KIND == "pubsub":
        outside.subscriber.delete_subscription(
            subscription=f"projects/interop/subscriptions/{name}"
        )
    elif KIND == "rabbitmq":
        outside.channel.queue_delete(name)
    elif KIND == "redis-streams":
        outside.client.delete(name)
    else:
        outside.sqs.delete_queue(QueueUrl=outside.sqs.get_queue_url(QueueName=name)["QueueUrl"])


@only("mqtt", "pubsub", "rabbitmq", "redis-streams", "sqs", "sns")
def test_a_backlog_that_the_broker_dropped_is_shown(server, acme, outside, name):
    acme.bind(name, "own", direction="in")
    server.stop()
    server.start()
    assert "lastError" not in acme.await_state(name, "active")
    server.stop()
    drop_reader(outside, f"buslane-acme-{name}")
    for _ in range(2):
        server.start()
        assert (
            "messages that waited there are lost" in acme.await_state(name, "active")["lastError"]
        )
        server.stop()


@only("mqtt", "pubsub", "sqs", "sns")
def test_a_binding_says_how_long_the_broker_keeps_its_backlog(acme, name):
    acme.bind(name, "own", direction="in")
    limit = {"mqtt": "may cap or drop", "pubsub": "waited for 7 days"}.get(KIND, "for 14 days")
    assert limit in acme.describe(name)["binding"]["warning"]


@only("redis-streams")
def test_an_idle_timeout_fails_no_publish(acme, outside, name):
    acme.bind(name, "own", name=name, direction="out")
    acme.publish(name, 1)
    outside.client.config_set("timeout", 1)
    try:
        until(lambda: all(one["cmd"] != "xadd" for one in outside.client.client_list()))
    finally:
        outside.client.config_set("timeout", 0)
    acme.publish(name, 2)
    assert outside.client.xlen(name) == 2


@only("redis-streams")
def test_a_redis_that_is_full_is_still_read(server, acme, outside, name):
    acme.bind(name, "own", name=name, direction="in")
    server.stop()
    outside.send(name, [Native(b"1"), Native(b"2")])
    outside.client.config_set("maxmemory", 1)
    try:
        server.start()
        assert payloads(acme, name, 2) == [1, 2]
    finally:
        outside.client.config_set("maxmemory", 0)


@only("redis-streams")
def test_an_id_that_a_producer_uses_again_drops_nothing(acme, outside, name):
    acme.bind(name, "own", name=name, direction="in")
    for number in (1, 2):
        outside.client.xadd(name, {"payload": number}, id="1-1")
        assert payloads(acme, name, 1) == [number]
        outside.client.delete(name)
