"""aiokafka."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.abc import AbstractTokenProvider
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from server import BOOTSTRAP, PASSWORD, PATIENCE, USER, mint, unique

pytestmark = pytest.mark.asyncio

LOGIN = {
    "bootstrap_servers": BOOTSTRAP,
    "security_protocol": "SASL_PLAINTEXT",
    "sasl_mechanism": "PLAIN",
    "sasl_plain_username": USER,
    "sasl_plain_password": PASSWORD,
}


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not await condition():
            await asyncio.sleep(0.02)


@asynccontextmanager
async def admin_client():
    client = AIOKafkaAdminClient(**LOGIN)
    await client.start()
    try:
        yield client
    finally:
        await client.close()


async def create_topic(partitions=1):
    topic = unique("topic")
    async with admin_client() as admin:

        async def listed():
            return topic in await admin.list_topics()

        await admin.create_topics([NewTopic(topic, partitions, 1)])
        await until(listed)
    # Real Kafka leads the partitions only after it lists them.
    async with consumer(topic) as client:
        await client.end_offsets([TopicPartition(topic, n) for n in range(partitions)])
    return topic


def consumer(topic, **settings):
    usual = {"auto_offset_reset": "earliest", "fetch_max_wait_ms": 100}
    return AIOKafkaConsumer(topic, **LOGIN, **usual, heartbeat_interval_ms=100, **settings)


async def take(client, count):
    async with asyncio.timeout(PATIENCE):
        return [await client.getone() for _ in range(count)]


async def read_all(topic):
    """Reads a topic of one partition."""
    async with consumer(topic) as client:
        (end,) = (await client.end_offsets([TopicPartition(topic, 0)])).values()
        return await take(client, end)


@pytest.mark.parametrize("codec", [None, "gzip", "snappy", "lz4", "zstd"])
async def test_codec_with_idempotence(codec):
    topic, values = await create_topic(), [b"%d " % n * 100 for n in range(300)]
    settings = {"compression_type": codec, "enable_idempotence": True}
    async with AIOKafkaProducer(**LOGIN, **settings) as producer:
        reports = await asyncio.gather(*[await producer.send(topic, value) for value in values])
    assert [report.offset for report in reports] == list(range(300))
    assert [record.value for record in await read_all(topic)] == values


async def test_keys_nulls_headers_and_timestamps():
    topic, headers = unique("topic"), [("z", b"\xff"), ("a", None), ("z", b"")]
    async with AIOKafkaProducer(**LOGIN) as producer:
        await producer.send_and_wait(topic, None, b"\xff", timestamp_ms=1234, headers=headers)
    (record,) = await read_all(topic)
    assert (record.key, record.value, record.timestamp) == (b"\xff", None, 1234)
    assert list(record.headers) == headers


async def test_a_group_rebalances_and_resumes_from_its_commits():
    topic, group = await create_topic(2), unique("group")

    async def work(value, *clients):
        async def settled():
            return all(len(client.assignment()) == 2 // len(clients) for client in clients)

        await until(settled)
        async with AIOKafkaProducer(**LOGIN) as producer:
            for partition in (0, 1):
                await producer.send_and_wait(topic, value, partition=partition)
        records = []
        for client in clients:
            records += await take(client, 2 // len(clients))
            await client.commit()
        assert sorted((each.partition, each.value) for each in records) == [(0, value), (1, value)]

    async with consumer(topic, group_id=group) as first:
        await work(b"alone", first)
        async with consumer(topic, group_id=group) as second:
            await work(b"shared", first, second)
        await work(b"alone again", first)
    async with consumer(topic, group_id=group) as later:
        await work(b"later", later)


async def test_a_topic_is_altered_grown_and_deleted():
    topic = await create_topic()
    retention = [ConfigResource(ConfigResourceType.TOPIC, topic, {"retention.ms": "3600000"})]
    async with admin_client() as admin:

        async def changed():
            (answer,) = await admin.describe_configs(retention)
            (entry,) = answer.to_object()["resources"][0]["config_entries"]
            (described,) = await admin.describe_topics([topic])
            return (entry["config_value"], len(described["partitions"])) == ("3600000", 3)

        async def gone():
            return topic not in await admin.list_topics()

        await admin.alter_configs(retention)
        await admin.create_partitions({topic: NewPartitions(3)})
        await until(changed)
        await admin.delete_topics([topic])
        await until(gone)


async def test_a_bad_password_is_refused(caplog):
    producer = AIOKafkaProducer(**LOGIN | {"sasl_plain_password": "wrong"})
    with pytest.raises(errors.KafkaConnectionError):
        await producer.start()
    await producer.stop()
    assert "SaslAuthenticationFailed" in caplog.text


@pytest.mark.buslane
async def test_oauthbearer_reconnects_when_its_token_expires():
    topic, expiries, sent = await create_topic(), [], []

    class ShortTokens(AbstractTokenProvider):
        async def token(self):
            token = mint("--ttl", "4s")
            expiries.append(time.time() + 4)
            return token

    async def outlived():
        sent.append(b"%d" % len(sent))
        await producer.send_and_wait(topic, sent[-1])
        return time.time() > expiries[0] + 3

    settings = {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": ShortTokens()}
    async with AIOKafkaProducer(**LOGIN | settings, enable_idempotence=True) as producer:
        await until(outlived)
    assert [record.value for record in await read_all(topic)] == sent
