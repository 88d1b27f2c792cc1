"""confluent-kafka's clients, logged in to the server, and the calls that tests repeat."""

from contextlib import closing

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from server import BOOTSTRAP, PASSWORD, PATIENCE, USER, unique, until

LOGIN = {
    "bootstrap.servers": BOOTSTRAP,
    "security.protocol": "SASL_PLAINTEXT",
    "sasl.mechanism": "PLAIN",
    "sasl.username": USER,
    "sasl.password": PASSWORD,
}

# Shared, because a client that is collected abandons its calls.
admin = AdminClient(LOGIN)


def producer(settings=None):
    return Producer(LOGIN | (settings or {}))


def consumer(group=None, settings=None):
    """For a `with` block."""
    usual = {
        "group.id": group or unique("group"),
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        "heartbeat.interval.ms": 100,
        "fetch.wait.max.ms": 100,
    }
    return closing(Consumer(LOGIN | usual | (settings or {})))


def result(futures):
    """Waits for an admin call about one thing."""
    (future,) = futures.values()
    return future.result(PATIENCE)


def refusal(call):
    """Returns the error that the call must raise."""
    try:
        call()
    except KafkaException as exception:
        return exception.args[0]
    raise AssertionError("the call succeeded")


def partition_counts():
    topics = admin.list_topics(timeout=PATIENCE).topics
    return {name: len(topic.partitions) for name, topic in topics.items()}


def create_topic(partitions=1, config=None):
    topic = unique("topic")
    result(admin.create_topics([NewTopic(topic, partitions, config=config or {})]))
    # Real Kafka answers before its broker knows the topic, and leads the partitions later still.
    until(lambda: partition_counts().get(topic) == partitions)
    ends = {TopicPartition(topic, n): OffsetSpec.latest() for n in range(partitions)}
    until(lambda: not any(end.exception() for end in admin.list_offsets(ends).values()))
    return topic


def deliver(client, topic, records):
    """Produces records, each given as the arguments of `produce`, and returns their reports."""
    reports = []
    for record in records:
        client.produce(topic, on_delivery=lambda _, report: reports.append(report), **record)
    assert client.flush(PATIENCE) == 0
    assert len(reports) == len(records)
    return reports


def send(topic, records, settings=None):
    reports = deliver(producer(settings), topic, records)
    assert [report.error() for report in reports if report.error()] == []
    return reports


def send_values(topic, values, partitions=1):
    """Deals the values out over the partitions."""
    records = [{"value": value, "partition": n % partitions} for n, value in enumerate(values)]
    return send(topic, records)


def numbered(start, stop):
    return [b"%d" % n for n in range(start, stop)]


def values(messages):
    return [message.value() for message in messages]


def poll(client):
    messages = client.consume(500, 0.02)
    assert [message.error() for message in messages if message.error()] == []
    return messages


def take(client, count):
    messages = []
    until(lambda: messages.extend(poll(client)) or len(messages) >= count)
    return messages


def read_to_end(topic, partitions=1, offset=OFFSET_BEGINNING, settings=None):
    """Reads until the client has reported the end of every partition."""
    messages, ended = [], set()
    strict = {"enable.partition.eof": True, "check.crcs": True, "auto.offset.reset": "error"}
    with consumer(settings=strict | (settings or {})) as client:
        client.assign([TopicPartition(topic, n, offset) for n in range(partitions)])

        def at_end():
            for message in client.consume(5000, 0.02):
                if not message.error():
                    messages.append(message)
                else:
                    assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
                    ended.add(message.partition())
            return len(ended) == partitions

        until(at_end)
    return messages


def commits(group):
    found = result(admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]))
    return {(each.topic, each.partition): each.offset for each in found.topic_partitions}
