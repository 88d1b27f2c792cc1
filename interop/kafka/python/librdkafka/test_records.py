"""Producing and fetching."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import rd
from confluent_kafka import TIMESTAMP_CREATE_TIME, KafkaError, TopicPartition

from server import PATIENCE, unique, until


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_codec(codec, capfd):
    topic = rd.create_topic()
    values = [b"%d " % n * 100 for n in range(300)]
    settings = {"compression.type": codec, "linger.ms": 1000, "debug": "msg"}
    rd.send(topic, [{"value": value} for value in values], settings)
    # Where it doubts the server, librdkafka sends plain batches, and only its log tells.
    assert f", {'uncompressed' if codec == 'none' else codec})" in capfd.readouterr().err
    assert rd.values(rd.read_to_end(topic)) == values


@pytest.mark.parametrize("acks", [0, 1, "all"])
def test_acks(acks):
    topic, values = rd.create_topic(), rd.numbered(0, 50)
    client = rd.producer({"acks": acks, "batch.num.messages": 5})
    reports = rd.deliver(client, topic, [{"value": value} for value in values])
    assert [report.error() for report in reports] == [None] * 50
    with rd.consumer() as reader:
        reader.assign([TopicPartition(topic, 0, 0)])
        assert rd.values(rd.take(reader, 50)) == values


def test_an_idempotent_producer_keeps_order_with_batches_in_flight():
    topic, values = rd.create_topic(), rd.numbered(0, 2000)
    settings = {"enable.idempotence": True, "batch.num.messages": 20}
    reports = rd.send(topic, [{"value": value} for value in values], settings)
    expected = list(enumerate(values))
    assert [(report.offset(), report.value()) for report in reports] == expected
    assert [(each.offset(), each.value()) for each in rd.read_to_end(topic)] == expected


def test_keys_and_values_keep_nulls_and_bytes():
    topic = rd.create_topic()
    samples = [None, b"", b"null", b' {"a": 1.0} ', "żółw".encode(), bytes(range(256)), b"k" * 3000]
    pairs = [(key, value) for key in samples for value in samples]
    rd.send(topic, [{"key": key, "value": value} for key, value in pairs])
    assert [(each.key(), each.value()) for each in rd.read_to_end(topic)] == pairs


def test_headers_keep_order_repeats_nulls_and_bytes():
    topic = rd.create_topic()
    headers = [("z", b"1"), ("a", None), ("z", b"2"), ("empty", b""), ("raw", b"\xff\0\r\n")]
    headers += [("Nats-Msg-Id", b"same"), ("a name: é", b" padded ")]
    rd.send(topic, [{"value": b"v", "headers": headers}] * 2 + [{"value": b"v"}])
    assert [each.headers() for each in rd.read_to_end(topic)] == [headers, headers, None]


def test_timestamps_are_kept_in_any_order():
    topic, now = rd.create_topic(), int(time.time() * 1000)
    times = [now, 1, now - 86_400_000, now + 60_000]
    rd.send(topic, [{"value": b"v", "timestamp": each} for each in times], {"linger.ms": 1000})
    expected = [(TIMESTAMP_CREATE_TIME, each) for each in times]
    assert [each.timestamp() for each in rd.read_to_end(topic)] == expected


def test_partitions_keep_their_records_and_report_their_ends():
    topic, values = rd.create_topic(4), rd.numbered(0, 90)
    reports = rd.send_values(topic, values, partitions=3)
    messages = rd.read_to_end(topic, 4)
    assert {each.value(): each.offset() for each in messages} == {
        report.value(): report.offset() for report in reports
    }
    with rd.consumer() as client:
        for partition in range(3):
            own = [each for each in messages if each.partition() == partition]
            assert rd.values(own) == values[partition::3]
            ends = client.get_watermark_offsets(TopicPartition(topic, partition), PATIENCE)
            assert ends == (0, own[-1].offset() + 1)
        assert client.get_watermark_offsets(TopicPartition(topic, 3), PATIENCE) == (0, 0)


@pytest.mark.parametrize("isolation", ["read_committed", "read_uncommitted"])
def test_reading_from_the_middle_of_a_batch(isolation):
    topic = rd.create_topic()
    rd.send_values(topic, rd.numbered(0, 20))
    messages = rd.read_to_end(topic, offset=13, settings={"isolation.level": isolation})
    assert rd.values(messages) == rd.numbered(13, 20)


def test_a_record_larger_than_the_fetch_limit_is_delivered():
    topic, values = rd.create_topic(), [random.randbytes(900_000), b"next"]
    rd.send_values(topic, values)
    assert rd.values(rd.read_to_end(topic, settings={"max.partition.fetch.bytes": 1000})) == values


def test_a_record_that_is_too_large_is_refused():
    topic = rd.create_topic()
    client = rd.producer({"message.max.bytes": 20_000_000})
    (report,) = rd.deliver(client, topic, [{"value": bytes(9 << 20)}])
    assert report.error().code() == KafkaError.MSG_SIZE_TOO_LARGE
    assert rd.read_to_end(topic) == []


def test_a_waiting_fetch_is_woken():
    topic = rd.create_topic()
    rd.send_values(topic, [b"first"])
    with rd.consumer(settings={"fetch.wait.max.ms": 25_000}) as client:
        client.assign([TopicPartition(topic, 0, 0)])
        assert rd.values(rd.take(client, 1)) == [b"first"]
        rd.send_values(topic, [b"second"])
        assert rd.values(until(lambda: rd.poll(client), 10)) == [b"second"]


def test_an_offset_past_the_end_is_out_of_range():
    topic = rd.create_topic()
    rd.send_values(topic, [b"only"])
    with rd.consumer() as client:
        client.assign([TopicPartition(topic, 0, 1000)])
        assert rd.values(rd.take(client, 1)) == [b"only"]


def test_offsets_for_times():
    topic = rd.create_topic()

    def now():
        return int(time.time() * 1000)

    rd.send_values(topic, [b"early"])
    between = now() + 2
    until(lambda: now() > between)
    rd.send_values(topic, [b"late"])
    with rd.consumer() as client:
        for moment, offset in [(1, 0), (between, 1), (now() + 60_000, -1)]:
            (found,) = client.offsets_for_times([TopicPartition(topic, 0, moment)], PATIENCE)
            assert found.offset == offset


def test_producers_that_race_to_make_a_topic():
    topic, values = unique("topic"), rd.numbered(0, 4)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda value: rd.send(topic, [{"value": value}]), values))
    assert sorted(rd.values(rd.read_to_end(topic))) == values
