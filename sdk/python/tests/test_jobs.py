"""Order, raw bytes, leases, filters, single messages and schedules."""

import asyncio
from datetime import UTC, datetime, timedelta, timezone

import buslane
import pytest
from buslane import DeadLetterReason, Discarded, Filter, Outgoing, Redriven
from harness import PATIENCE, payloads, settled, until

EVERY_BYTE = bytes(range(256))
HOUR = timedelta(hours=1)
HOUR_MS = 3_600_000


async def take(bus, topic, **options):
    (delivery,) = await bus.queue.consume(topic, wait_ms=30_000, **options)
    return delivery


async def found(bus, topic, **conditions):
    seen, after = [], None
    while True:
        page = await bus.queue.search(topic, after=after, limit=1, **conditions)
        seen, after = seen + [message.payload for message in page.messages], page.next
        if page.done:
            return seen


async def test_an_ordered_topic_holds_a_key_across_a_retry(bus):
    assert (await bus.queue.put_topic("t", ordered=True)).ordered
    await bus.queue.publish_batch("t", [Outgoing(n, partition_key="k") for n in (1, 2)])
    await bus.queue.nack(await take(bus, "t", max_messages=2))
    again = await take(bus, "t", max_messages=2)
    assert (again.payload, again.delivery_count) == (1, 2)
    await bus.queue.ack(again)
    assert (await take(bus, "t")).payload == 2

    batch = [Outgoing(3, partition_key="k", dedup_id=""), Outgoing(4, partition_key="k")]
    refused, follower = await bus.queue.publish_batch("t", batch)
    assert (refused.status, follower.code) == (400, "queue_earlier_entry_failed")


async def test_bytes_come_back_as_they_went(bus):
    blobs = [EVERY_BYTE, b"", b'{"a": 1}', bytearray(b"\xff"), memoryview(EVERY_BYTE)[::2]]
    await bus.queue.publish("t", blobs[0])
    await bus.queue.publish_batch("t", [Outgoing(blob) for blob in blobs[1:]])
    await bus.queue.publish("t", "é", encoding="text")
    messages = (await bus.queue.read("t")).messages
    assert [one.payload_bytes() for one in messages] == [*map(bytes, blobs), "é".encode()]
    assert (messages[3].payload, messages[3].encoding) == ("/w==", "base64")

    delivery = await take(bus, "t")
    await bus.queue.publish("copy", delivery.payload, encoding=delivery.encoding)
    assert (await take(bus, "copy")).payload_bytes() == EVERY_BYTE


async def test_a_topic_for_kafka_clients_has_partitions_and_messages_without_a_value(bus):
    assert (await bus.queue.put_topic("t", partitions=3)).partitions == 3
    await bus.queue.publish("t", None, encoding="none")
    delivery = await take(bus, "t")
    assert (delivery.payload, delivery.encoding, delivery.payload_bytes()) == (None, "none", b"")


async def test_bytes_and_json_are_not_taken_for_each_other(bus):
    with pytest.raises(TypeError, match="encoding"):
        await bus.queue.publish("t", b"x", encoding="text")
    with pytest.raises(buslane.BadRequestError, match="base64"):
        await bus.queue.publish("t", "?", encoding="base64")
    await bus.queue.publish("t", "AAAA")
    with pytest.raises(TypeError, match="JSON"):
        (await take(bus, "t")).payload_bytes()


async def test_a_delayed_message_is_found_and_cancelled(bus):
    due = datetime.now(timezone(2 * HOUR)).replace(microsecond=0) + HOUR
    await bus.queue.put_group("t", "a.b")
    sent = await bus.queue.publish("t", "later", deliver_at=due)
    info = await bus.queue.get_message("t", sent.message_id)
    assert (info.payload, info.deliver_at, info.groups["a.b"].state) == ("later", due, "delayed")
    assert await found(bus, "t", state="delayed") == ["later"]

    await bus.queue.delete_message("t", sent.message_id)
    with pytest.raises(buslane.NotFoundError, match="queue_message_not_found"):
        await bus.queue.get_message("t", sent.message_id)
    with pytest.raises(ValueError, match="time zone"):
        await bus.queue.publish("t", 1, deliver_at=due.replace(tzinfo=None))


async def test_a_search_meets_every_condition(bus):
    texts = ["a+b & c", "other", "a+b & d"]
    await bus.queue.publish_batch("t", map(Outgoing, texts))
    now = datetime.now(timezone(2 * HOUR))
    assert await found(bus, "t", contains="a+b &", since=now - HOUR) == texts[::2]
    assert await found(bus, "t", since=now + HOUR) == []
    assert await found(bus, "t") == await found(bus, "t", contains="") == texts


async def test_a_delivery_has_a_lease_of_its_own(bus):
    await bus.queue.publish("t", 1)
    delivery = await take(bus, "t", lease_ms=2 * HOUR_MS)
    assert delivery.lease_expires_at > datetime.now(UTC) + HOUR
    lease = await bus.queue.extend(delivery, lease_ms=4 * HOUR_MS)
    assert lease.lease_expires_at > datetime.now(UTC) + 3 * HOUR


async def test_the_first_topic_with_a_message_is_taken_from(bus):
    for topic in ("bulk", "urgent"):
        await bus.queue.publish(topic, 1)
    assert [(await take(bus, ("urgent", "bulk"))).topic for _ in range(2)] == ["urgent", "bulk"]


async def test_a_filter_is_set_kept_and_removed(bus):
    orders = Filter({"type": ["order.*"]})
    assert (await bus.queue.put_group("t", filter=orders)).filter == orders
    assert (await bus.queue.put_group("t", max_deliveries=3)).filter == orders
    for kind in ("refund", "order.paid"):
        await bus.queue.publish("t", kind, headers={"type": kind})
    assert (await take(bus, "t")).payload == "order.paid"
    assert (await bus.queue.put_group("t", filter=Filter({}))).filter is None
    with pytest.raises(buslane.BadRequestError):
        await bus.queue.put_group("t", filter=Filter({"type": "not a list"}))


async def test_failing_messages_are_listed_and_retried(bus):
    for number in (1, 2):
        await bus.queue.publish("t", number)
        await bus.queue.nack(await take(bus, "t"), delay_ms=HOUR_MS, reason=f"no ink {number}")
    page = await bus.queue.list_failing("t", limit=1)
    (first,) = page.messages
    (second,) = (await bus.queue.list_failing("t", after=page.next)).messages
    assert (first.delivery_count, first.last_error, second.payload) == (1, "no ink 1", 2)
    status = (await bus.queue.get_message("t", first.message_id)).groups["default"]
    assert (status.state, status.next_attempt_at) == ("retrying", first.next_attempt_at)
    assert status.next_attempt_at > datetime.now(UTC)

    assert await bus.queue.retry("t", message_ids=[second.message_id]) == 1
    assert (await take(bus, "t", lease_ms=HOUR_MS)).payload == 2
    assert await bus.queue.retry("t") == 1
    assert (await take(bus, "t")).payload == 1


async def test_dead_letters_are_counted_and_chosen(bus):
    ids = []
    for number, reason in enumerate(["a", "a", "b", "c", "d"]):
        ids.append((await bus.queue.publish("t", number)).message_id)
        await bus.queue.dead_letter(await take(bus, "t"), reason)
    summary = await bus.queue.count_dead_letters("t.dlq")
    most = DeadLetterReason(reason="a", topic="t", consumer_group="default", count=2)
    assert (summary.total, summary.reasons[0], summary.partial) == (5, most, False)

    for choose in (bus.queue.redrive, bus.queue.discard):
        with pytest.raises(buslane.BadRequestError):
            await choose("t.dlq", message_ids=[])
        with pytest.raises(TypeError, match="list"):
            await choose("t.dlq", message_ids=ids[0])
    assert await bus.queue.discard("t.dlq", reason="a") == Discarded(discarded=2, remaining=3)
    assert await bus.queue.redrive("t.dlq", message_ids={ids[3]}) == Redriven(moved=1, remaining=2)
    assert (await take(bus, "t")).payload == 3
    assert await found(bus, "t.dlq", state="waiting") == [2, 4]
    assert (await bus.queue.redrive("t.dlq", reason="b")).moved == 1
    assert await bus.queue.discard("t.dlq") == Discarded(discarded=1, remaining=0)


async def test_the_worker_gives_the_handlers_error_as_the_reason(bus):
    await bus.queue.put_group("t", max_deliveries=1)
    await bus.queue.publish("t", 1)
    stop = asyncio.Event()

    async def handle(_delivery):
        stop.set()
        raise ValueError("card declined")

    await bus.queue.work("t", handle, stop=stop)
    await settled(bus, "t")
    letter = (await take(bus, "t.dlq")).dead_letter
    assert (letter.reason, letter.last_error) == ("max_deliveries", "ValueError: card declined")


async def test_a_schedule_is_made_run_changed_and_deleted(bus):
    made = await bus.queue.put_schedule(
        "a.b", cron="0 6 * * *", timezone="Asia/Tokyo", topic="t", payload=EVERY_BYTE, paused=True
    )
    assert (made.payload_bytes(), made.next_run_at, made.last_run_at) == (EVERY_BYTE, None, None)
    sent = await bus.queue.run_schedule("a.b")
    delivery = await take(bus, "t")
    assert (delivery.message_id, delivery.payload_bytes()) == (sent.message_id, EVERY_BYTE)
    assert delivery.headers["buslane-schedule"] == "a.b"

    changed = await bus.queue.put_schedule("a.b", headers={"a": "b"}, partition_key="k")
    assert (changed.payload, changed.headers) == (made.payload, {"a": "b"})
    assert (await bus.queue.list_schedules()).schedules == [await bus.queue.get_schedule("a.b")]

    resumed = await bus.queue.put_schedule("a.b", cron="@every 1s", payload=None, paused=False)
    assert (resumed.payload, resumed.encoding, resumed.partition_key) == (None, None, "k")
    assert resumed.next_run_at > delivery.published_at

    async def has_ticked():
        return None in await payloads(bus, "t")

    await until(has_ticked)
    await bus.queue.delete_schedule("a.b")
    with pytest.raises(buslane.NotFoundError):
        await bus.queue.get_schedule("a.b")
    with pytest.raises(buslane.BadRequestError, match="never"):
        await bus.queue.put_schedule("a.b", cron="0 0 30 2 *", topic="t", payload=1)


async def test_a_read_token_describes_itself_and_waits_for_a_topic(bus, connect):
    minted = await bus.org.mint_token(scopes=["read"], prefix="t", ttl="1h")
    viewer = connect(token=minted.token)
    info = await viewer.org.describe_token()
    assert (info.scopes, info.prefix, info.expires_at) == (["read"], "t", minted.expires_at)
    assert info.org == (await bus.org.usage()).org

    async with viewer.queue.stream("t", wait=True) as messages, asyncio.timeout(PATIENCE):
        await bus.queue.publish("t", b"\0")
        assert (await anext(messages)).payload_bytes() == b"\0"
    with pytest.raises(buslane.ForbiddenError):
        await viewer.queue.consume("t")


async def test_a_key_is_written_only_at_its_revision(bus):
    await bus.kv.create_bucket("a-b")
    revision = await bus.kv.put("a-b", "k", "1", revision=0)
    for stale in (0, revision + 1):
        with pytest.raises(buslane.RevisionMismatchError, match="revision_mismatch"):
            await bus.kv.put("a-b", "k", "2", revision=stale)
        with pytest.raises(buslane.RevisionMismatchError):
            await bus.kv.delete("a-b", "k", revision=stale)
    revision = await bus.kv.put("a-b", "k", "3", revision=revision)
    await bus.kv.delete("a-b", "k", revision=revision)
    assert (await bus.kv.list_keys("a-b")).keys == []


async def test_buckets_and_keys_are_listed(bus):
    await bus.kv.create_bucket("health", max_value=9)
    for key in ("b/2", "a", "b/1", "c"):
        await bus.kv.put("health", key, "")
    page = await bus.kv.list_buckets()
    (bucket,) = page.buckets
    assert (page.total, bucket.bucket, bucket.values, bucket.max_value) == (1, "health", 4, 9)
    assert await bus.kv.list_keys("health") == buslane.KeyPage(keys=["a", "b/1", "b/2", "c"])
    first = await bus.kv.list_keys("health", prefix="b/", limit=1)
    rest = await bus.kv.list_keys("health", prefix="b/", after=first.next)
    assert (first.keys, rest.keys, rest.next) == (["b/1"], ["b/2"], None)
