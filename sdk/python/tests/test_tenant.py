"""/v1/pubsub, /v1/mq and /v1/kv."""

from dataclasses import replace
from datetime import UTC, datetime

import buslane
import nats
import pytest
from buslane import ConsumerConfig, Receipt, StreamConfig
from harness import subscribed

ORDERS = StreamConfig(name="orders", subjects=["orders.>"])


async def test_a_receipt_says_where_the_message_was_stored(bus):
    assert await bus.pubsub.publish("orders.new") == Receipt()
    await bus.mq.create_stream(ORDERS)
    for duplicate in (False, True):
        receipt = await bus.pubsub.publish("orders.new", "x", headers={"Nats-Msg-Id": "1"})
        assert receipt == Receipt(stream="orders", seq=1, duplicate=duplicate)


async def test_a_request_gets_a_reply_or_says_why_not(bus, server):
    async def respond(message):
        await responder.publish(message.reply, message.data.upper(), headers=message.headers)

    with pytest.raises(buslane.NotFoundError):
        await bus.pubsub.request("shout")
    async with await nats.connect(server.bus_url, connect_timeout=30) as responder:
        await responder.subscribe("pub.*.shout", cb=respond)
        await responder.subscribe("pub.*.silent")
        await subscribed(responder)
        reply = await bus.pubsub.request("shout", "hi", headers={"To": "me"}, timeout_ms=30_000)
        assert reply == buslane.Reply(subject="shout", data="HI", headers={"To": ["me"]})
        with pytest.raises(buslane.NoReplyError):
            await bus.pubsub.request("silent", timeout_ms=50)


async def test_streams_are_made_changed_listed_and_deleted(bus):
    stream = await bus.mq.create_stream(ORDERS)
    assert stream.config == replace(ORDERS, num_replicas=1)
    assert (stream.state.messages, stream.state.first_ts) == (0, None)
    with pytest.raises(buslane.ConflictError):
        await bus.mq.create_stream(replace(ORDERS, max_msgs=1))
    await bus.mq.update_stream(replace(stream.config, max_age="7d"))
    assert (await bus.mq.get_stream("orders")).config.max_age == "168h0m0s"

    assert (await bus.mq.create_stream(StreamConfig(name="a"))).config.subjects == ["a"]
    page = await bus.mq.list_streams(limit=1, offset=1)
    assert ([stream.name for stream in page.streams], page.total) == (["orders"], 2)
    await bus.mq.delete_stream("orders")
    assert (await bus.mq.info()).streams == 1
    assert (await bus.mq.health()).status == "ok"


async def test_an_answer_is_not_taken_for_its_config(bus):
    stream = await bus.mq.create_stream(replace(ORDERS, max_msgs=5))
    consumer = await bus.mq.create_consumer("orders", ConsumerConfig(durable_name="c"))
    for call in (
        lambda: bus.mq.update_stream(stream),
        lambda: bus.mq.create_stream(stream),
        lambda: bus.mq.create_consumer("orders", consumer),
    ):
        with pytest.raises(TypeError, match=r"\.config"):
            await call()
    assert (await bus.mq.get_stream("orders")).config == stream.config


async def test_stored_messages_are_read_deleted_and_purged(bus):
    await bus.mq.create_stream(ORDERS)
    for subject, data in [("a", "1"), ("b", "2"), ("a", "3"), ("a", "Grüße")]:
        await bus.pubsub.publish(f"orders.{subject}", data, headers={"From": subject})

    second = await bus.mq.get_message("orders", 2)
    assert (second.subject, second.data, second.headers) == ("orders.b", "2", {"From": ["b"]})
    assert (await bus.mq.last_message("orders", "orders.a")).data == "Grüße"
    (third,) = await bus.mq.read("orders", "orders.a", seq=2, limit=1)
    assert third.sequence == 3
    await bus.mq.delete_message("orders", 2)
    assert await bus.mq.purge("orders", filter="orders.a", keep=1) == 2
    assert [message.sequence for message in await bus.mq.read("orders")] == [4]


async def test_a_consumer_pulls_each_message_once(bus):
    await bus.mq.create_stream(ORDERS)
    start = datetime(2020, 1, 1, tzinfo=UTC)
    config = ConsumerConfig(durable_name="c", deliver_policy="by_start_time", opt_start_time=start)
    assert (await bus.mq.create_consumer("orders", config)).config == config
    await bus.mq.create_consumer("orders", ConsumerConfig(durable_name="plain"))
    await bus.pubsub.publish("orders.new", "1")

    (message,) = await bus.mq.pull("orders", "c", batch=5)
    assert (message.data, message.num_delivered) == ("1", 1)
    assert await bus.mq.pull("orders", "c", no_wait=True) == []
    assert await bus.mq.pull("orders", "c", expires="50ms") == []
    assert (await bus.mq.get_consumer("orders", "c")).ack_floor.stream_seq == 1
    await bus.mq.delete_consumer("orders", "c")
    page = await bus.mq.list_consumers("orders")
    assert [consumer.name for consumer in page.consumers] == ["plain"]


async def test_a_key_keeps_its_history(bus):
    bucket = await bus.kv.create_bucket("b", history=5, ttl=3600, max_value=200)
    assert bucket == buslane.Bucket(bucket="b", history=5, ttl=3600, values=0)
    key = "a/b/history"
    assert [await bus.kv.put("b", key, value) for value in ("1", "zwölf")] == [1, 2]
    assert (await bus.kv.get("b", key)).value == "zwölf"
    with pytest.raises(buslane.BadRequestError):
        await bus.kv.put("b", key, "x" * 201)

    await bus.kv.delete("b", key)
    with pytest.raises(buslane.NotFoundError):
        await bus.kv.get("b", key)
    assert [entry.operation for entry in await bus.kv.history("b", key)] == ["put", "put", "del"]
    await bus.kv.delete_bucket("b")
    with pytest.raises(buslane.NotFoundError):
        await bus.kv.put("b", key, "")


async def test_a_name_never_changes_the_route(bus):
    await bus.kv.create_bucket("b")
    await bus.kv.put("b", "k", "kept")
    for key in ("", ".", ".."):
        with pytest.raises(ValueError, match="not a name"):
            await bus.kv.delete("b", key)
    for key in ("k?x", "k#x", "../b", "%6B"):
        with pytest.raises(buslane.BadRequestError):
            await bus.kv.delete("b", key)
    assert (await bus.kv.get("b", "k")).value == "kept"


async def test_a_minted_token_is_narrow_and_usage_counts_its_work(bus, connect):
    minted = await bus.org.mint_token(scopes=["publish"], prefix="jobs", ttl="15m")
    assert (minted.scopes, minted.prefix) == (["publish"], "jobs")
    assert minted.expires_at > datetime.now(UTC) and minted.token not in repr(minted)
    producer = connect(token=minted.token)
    await producer.queue.publish("jobs", 1)
    with pytest.raises(buslane.ForbiddenError):
        await producer.queue.consume("jobs")
    shown = await bus.org.usage()
    assert (shown.usage["topics"], shown.limits["requests_per_second"]) == (1, None)
