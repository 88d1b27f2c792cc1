"""kafka-python, in calls that both 2.0 and 3 have. Each guesses the server's release its own way."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, errors
from kafka.admin import NewPartitions, NewTopic

from server import BOOTSTRAP, PASSWORD, PATIENCE, USER, unique, until

LOGIN = {
    "bootstrap_servers": BOOTSTRAP,
    "security_protocol": "SASL_PLAINTEXT",
    "sasl_mechanism": "PLAIN",
    "sasl_plain_username": USER,
    "sasl_plain_password": PASSWORD,
}


@pytest.fixture(scope="module")
def admin():
    with closing(KafkaAdminClient(**LOGIN)) as client:
        yield client


@pytest.fixture
def topic(admin):
    name = unique("topic")
    admin.create_topics([NewTopic(name, 2, 1)])
    # Real Kafka answers before its broker knows the topic, and leads the partitions later still.
    until(lambda: name in admin.list_topics())
    assert read_to_end(name) == []
    return name


def consumer(*topics, **settings):
    usual = {"auto_offset_reset": "earliest", "enable_auto_commit": False}
    return closing(KafkaConsumer(*topics, **LOGIN, **usual, fetch_max_wait_ms=100, **settings))


def send(topic, records, **settings):
    with closing(KafkaProducer(**LOGIN, **settings)) as producer:
        pending = [producer.send(topic, **record) for record in records]
        producer.flush(PATIENCE)
        return [report.get(PATIENCE) for report in pending]


def poll(client):
    return [record for batch in client.poll(100).values() for record in batch]


def read_to_end(topic):
    records = []
    with consumer() as client:
        partitions = [TopicPartition(topic, n) for n in client.partitions_for_topic(topic)]
        client.assign(partitions)
        ends = client.end_offsets(partitions)
        until(lambda: records.extend(poll(client)) or {p: client.position(p) for p in ends} == ends)
    return records


@pytest.mark.parametrize("codec", [None, "gzip", "snappy", "lz4", "zstd"])
def test_codec(topic, codec):
    values = [b"%d " % n * 100 for n in range(300)]
    records = [{"value": value, "partition": 1} for value in values]
    reports = send(topic, records, compression_type=codec, linger_ms=100)
    assert [(each.offset, each.value) for each in read_to_end(topic)] == list(enumerate(values))
    assert [report.offset for report in reports] == list(range(300))


def test_keys_nulls_headers_and_timestamps():
    topic, headers = unique("topic"), [("z", b"\xff"), ("a", b""), ("z", b"2")]
    records = [
        {"key": b"\xff", "value": None, "headers": headers, "timestamp_ms": 2000},
        {"key": None, "value": b"", "headers": [], "timestamp_ms": 1000},
    ]
    send(topic, records)
    read = [(each.key, each.value, each.headers, each.timestamp) for each in read_to_end(topic)]
    assert read == [tuple(record.values()) for record in records]


def test_a_group_resumes_from_its_commits(topic):
    group = unique("group")
    for values in [[b"a", b"b"], [b"c", b"d"]]:
        send(topic, [{"value": value, "partition": n} for n, value in enumerate(values)])
        with consumer(topic, group_id=group, consumer_timeout_ms=PATIENCE * 1000) as client:
            assert sorted(next(client).value for _ in values) == values
            client.commit()


def test_a_member_gives_way_to_a_newcomer(topic):
    group, done = unique("group"), Event()
    shares = [set(), set()]

    def member(number):
        with consumer(topic, group_id=group, heartbeat_interval_ms=100) as client:
            while not done.is_set():
                poll(client)
                shares[number] = {each.partition for each in client.assignment()}

    # A join blocks this client's poll, so each member needs a thread.
    with ThreadPoolExecutor() as pool:
        try:
            first = pool.submit(member, 0)
            until(lambda: shares[0] == {0, 1})
            second = pool.submit(member, 1)
            until(lambda: shares in ([{0}, {1}], [{1}, {0}]))
        finally:
            done.set()
    assert (first.exception(), second.exception()) == (None, None)


def test_a_topic_is_grown_and_deleted(admin, topic):
    with pytest.raises(errors.TopicAlreadyExistsError):
        admin.create_topics([NewTopic(topic, 2, 1)])
    admin.create_partitions({topic: NewPartitions(3)})
    until(lambda: len(admin.describe_topics([topic])[0]["partitions"]) == 3)
    admin.delete_topics([topic])
    until(lambda: topic not in admin.list_topics())


def test_a_bad_password_is_refused(caplog):
    settings = LOGIN | {"sasl_plain_password": "wrong"}
    if "bootstrap_timeout_ms" in KafkaAdminClient.DEFAULT_CONFIG:
        settings["bootstrap_timeout_ms"] = 3000
    with pytest.raises(errors.KafkaError):
        KafkaAdminClient(**settings)
    # Real Kafka's refusal, too, reaches both releases as a hang-up.
    assert re.search("SaslAuthenticationFailed|socket disconnected|Connection reset", caplog.text)
