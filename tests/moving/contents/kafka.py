"""A Kafka topic of several partitions, and a group's commits."""

from contextlib import closing

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from waiting import TIMEOUT, until

TOPIC, PARTITIONS, RECORDS = "clicks", 3, 24


def produce(tenant, records):
    """Returns each record's partition and offset."""
    producer, reports = Producer(tenant.kafka(enable_idempotence=True)), []
    for record in records:
        producer.produce(TOPIC, on_delivery=lambda *report: reports.append(report), **record)
    assert producer.flush(TIMEOUT) == 0
    assert [error for error, _ in reports] == [None] * len(records)
    return sorted((record.partition(), record.offset()) for _, record in reports)


def consumer(tenant, group):
    settings = {"enable_auto_commit": False, "auto_offset_reset": "earliest"}
    return closing(Consumer(tenant.kafka(group_id=group, fetch_wait_max_ms=50, **settings)))


def poll(client, count):
    records = []

    def has_all():
        records.extend(client.consume(100, 0.1))
        assert not any(record.error() for record in records)
        return len(records) >= count

    until(f"{count} records", has_all)
    return sorted(records, key=lambda record: (record.partition(), record.offset()))


def fill(tenant, random, outside):
    admin = AdminClient(tenant.kafka())
    admin.create_topics([NewTopic(TOPIC, PARTITIONS)])[TOPIC].result(TIMEOUT)
    records = [
        {
            "partition": number % PARTITIONS,
            "key": random.choice([None, b"user", b"\xff\0"]),
            "value": random.choice([None, b'{"a": 1}', random.randbytes(30)]),
            "headers": [("trace", b"1"), ("trace", b"\xfe"), ("none", None)],
            "timestamp": 1_700_000_000_000 + number,
        }
        for number in range(RECORDS)
    ]
    places = produce(tenant, records)
    # The last partition has no commit.
    commits = dict(random.choice([it for it in places if it[0] == number]) for number in (0, 1))
    with consumer(tenant, "billing") as client:
        offsets = [TopicPartition(TOPIC, *commit) for commit in commits.items()]
        client.commit(offsets=offsets, asynchronous=False)
    return [(number, offset) for number, offset in places if offset >= commits.get(number, 0)]


def snapshot(tenant):
    with consumer(tenant, "billing") as client:
        numbers = sorted(client.list_topics(TOPIC, TIMEOUT).topics[TOPIC].partitions)
        commits = client.committed([TopicPartition(TOPIC, number) for number in numbers], TIMEOUT)
        client.assign([TopicPartition(TOPIC, number, 0) for number in numbers])
        return {
            "commits": [commit.offset for commit in commits],
            "records": [
                (it.partition(), it.offset(), it.key(), it.value(), it.headers(), it.timestamp())
                for it in poll(client, RECORDS)
            ],
        }


def use(tenant, unread, move):
    [new] = produce(tenant, [{"partition": 0, "value": b"new"}])
    assert new[1] > max(offset for _, offset in unread)
    with consumer(tenant, "billing") as client:
        client.subscribe([TOPIC])
        places = [(it.partition(), it.offset()) for it in poll(client, len(unread) + 1)]
    assert places == sorted([*unread, new])
