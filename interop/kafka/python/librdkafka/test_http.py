"""The same topic through the Kafka port and through /v1/queue."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import rd
from confluent_kafka import KafkaError

from server import queue_api, unique

pytestmark = pytest.mark.buslane


def stream(topic):
    return queue_api("GET", f"topic/{topic}/message")["messages"]


def test_values_on_http():
    topic = rd.create_topic()
    rd.send_values(topic, [b'{"a": 1}', b"null", b"words", b"", b"\xff\x00", None])
    assert [(each["payload"], each.get("encoding")) for each in stream(topic)] == [
        ({"a": 1}, None),
        (None, None),
        ("words", "text"),
        ("", "text"),
        ("/wA=", "base64"),
        (None, "none"),
    ]


def test_keys_and_headers_on_http():
    topic = rd.create_topic()
    records = [
        {"key": b"k", "headers": [("a", b"1")]},
        {"key": b"\xff", "headers": [("a", b"1"), ("a", b"2")]},
        {"key": b""},
        {},
    ]
    rd.send(topic, [record | {"value": b"1"} for record in records])
    plain, lossy, empty, bare = stream(topic)
    assert (plain["partitionKey"], plain["headers"]) == ("k", {"a": "1"})
    assert not {"rawHeaders", "partitionKeyEncoding"} & plain.keys()
    assert "timestamp" in plain
    assert (lossy["partitionKey"], lossy["partitionKeyEncoding"]) == ("/w==", "base64")
    assert (lossy["headers"], len(lossy["rawHeaders"])) == ({"a": "2"}, 2)
    assert empty["partitionKey"] == ""
    assert "partitionKey" not in bare


def test_http_messages_as_records():
    topic = unique("topic")
    messages = [
        {"payload": "quoted", "partitionKey": "k", "headers": {"b": "2", "a": "1"}},
        {"payload": "bare", "encoding": "text"},
        {"payload": "/wA=", "encoding": "base64"},
        {"payload": None},
        {"payload": None, "encoding": "none"},
    ]
    for message in messages:
        queue_api("POST", "publish", {"topic": topic} | message)
    records = rd.read_to_end(topic)
    assert rd.values(records) == [b'"quoted"', b"bare", b"\xff\x00", b"null", None]
    assert [each.key() for each in records] == [b"k", None, None, None, None]
    assert records[0].headers() == [("a", b"1"), ("b", b"2")]
    published = datetime.fromisoformat(stream(topic)[0]["publishedAt"])
    epoch = datetime.fromtimestamp(0, UTC)
    assert records[0].timestamp()[1] == (published - epoch) // timedelta(milliseconds=1)


def test_http_places_keys_as_java_does():
    topic, keys = unique("topic"), [f"key-{n}" for n in range(20)]
    queue_api("PUT", f"topic/{topic}", {"partitions": 5})
    messages = [{"payload": 1, "partitionKey": key} for key in keys]
    queue_api("POST", "publish-batch", {"topic": topic, "messages": messages})
    placed = {each.key(): each.partition() for each in rd.read_to_end(topic, 5)}
    reports = rd.send(topic, [{"key": key} for key in keys], {"partitioner": "murmur2"})
    assert placed == {report.key(): report.partition() for report in reports}


def test_a_record_is_worked_as_a_job_and_its_dead_letter_is_a_record():
    topic, headers = rd.create_topic(2), [("a", b"1"), ("a", None)]
    rd.send(topic, [{"key": b"\xff", "headers": headers, "timestamp": 1234, "partition": 1}])
    (job,) = queue_api("POST", "consume", {"topic": topic, "waitMs": 10_000})["messages"]
    queue_api("POST", "dead-letter", {"deliveryToken": job["deliveryToken"], "reason": "bad"})
    (dead,) = rd.read_to_end(f"{topic}.dlq")
    assert (dead.key(), dead.value(), dead.timestamp()[1]) == (b"\xff", None, 1234)
    *kept, (name, note) = dead.headers()
    assert (kept, name, json.loads(note)["reason"]) == (headers, "buslane-dead-letter", "bad")


def test_a_full_topic_is_refused_for_good():
    topic = unique("topic")
    queue_api("PUT", f"topic/{topic}", {"maxBytes": 10_000})
    (report,) = rd.deliver(rd.producer(), topic, [{"value": bytes(20_000)}])
    assert report.error().code() == KafkaError.POLICY_VIOLATION
