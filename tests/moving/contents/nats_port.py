"""What only a NATS client makes: unacked messages, push consumers, TTLs and object stores."""

import asyncio
import base64
import hashlib
import json

from nats.js.api import ConsumerConfig
from waiting import TIMEOUT

from contents import is_live, without

EVENTS, DELIVERED = 14, 10
HOUR = 3600


def fill(tenant, random, outside):
    async def work(connection):
        jetstream = connection.jetstream(timeout=TIMEOUT)
        settings = {"duplicate_window": HOUR, "allow_msg_ttl": True, "metadata": {"team": "a"}}
        await jetstream.add_stream(name="EVENTS", subjects=["events.>"], **settings)
        for number in range(1, EVENTS + 1):
            headers = {"Nats-Msg-Id": f"event-{number}", "Nats-TTL": "24h", "Trace": "on"}
            await jetstream.publish(f"events.{number}", random.randbytes(40), headers=headers)
        facts = {name: await half_ack(connection, name, random) for name in ("pull", "push")}

        bucket = await jetstream.create_key_value(bucket="flags", history=5)
        for key in ("kept", "kept", "deleted", "purged", "purged"):
            await bucket.put(key, random.randbytes(8))
        await bucket.delete("deleted")
        await bucket.purge("purged")

        store = await jetstream.create_object_store("files")
        for name in ("report.bin", "old.bin", "report.bin"):
            facts[name] = random.randbytes(150_000)
            await store.put(name, facts[name])
        await store.delete("old.bin")
        return facts

    return tenant.nats(work)


def config(name, ack_wait):
    push = {"deliver_subject": "pushed", "deliver_group": "team"} if name == "push" else {}
    return ConsumerConfig(durable_name=name, ack_wait=ack_wait, filter_subject="events.*", **push)


async def receiver(connection, name):
    """Returns a function that gives the consumer's next message."""
    if name == "push":
        pushed = await connection.subscribe("pushed", queue="team")
        return lambda: pushed.next_msg(TIMEOUT)
    pulled = await connection.jetstream().pull_subscribe_bind("pull", "EVENTS")

    async def pull():
        return (await pulled.fetch(1, TIMEOUT))[0]

    return pull


async def half_ack(connection, name, random):
    """Returns the delivery count of each message that is not acked."""
    await connection.jetstream(timeout=TIMEOUT).add_consumer("EVENTS", config(name, HOUR))
    receive = await receiver(connection, name)
    held = [await receive() for _ in range(EVENTS if name == "push" else DELIVERED)]
    counts = dict.fromkeys(range(len(held) + 1, EVENTS + 1), 0)
    random.shuffle(held)
    for number, message in enumerate(held):
        if number % 2:
            await message.ack_sync(TIMEOUT)
            continue
        if number % 4:
            await connection.request(message.reply, b"-NAK", TIMEOUT)
            message = await receive()
        counts[message.metadata.sequence.stream] = message.metadata.num_delivered
    return counts


def snapshot(tenant):
    async def work(connection):
        async def ask(operation):
            return json.loads((await connection.request(f"$JS.API.{operation}", b"", TIMEOUT)).data)

        seen = {}
        for stream in (await ask("STREAM.LIST"))["streams"]:
            name = stream["config"]["name"]
            if is_live(name.removeprefix("KV_")):
                continue
            consumers = (await ask(f"CONSUMER.LIST.{name}"))["consumers"]
            seen[name] = {
                "config": without(stream["config"], "num_replicas"),
                "state": without(stream["state"], "bytes", "first_ts", "last_ts"),
                "consumers": {it["name"]: it["config"] for it in consumers},
            }
            if name in ("EVENTS", "KV_flags", "OBJ_files"):
                seen[name]["messages"] = await read_all(connection, name)
        return seen

    return tenant.nats(work)


async def read_all(connection, stream):
    messages, sequence = [], 1
    while True:
        body = json.dumps({"seq": sequence, "next_by_subj": ">"}).encode()
        answer = await connection.request(f"$JS.API.STREAM.MSG.GET.{stream}", body, TIMEOUT)
        if "message" not in (answer := json.loads(answer.data)):
            assert answer["error"]["code"] == 404 and messages, answer
            return messages
        message = answer["message"]
        headers = base64.b64decode(message.get("hdrs", "")).split(b"\r\n")
        digest = hashlib.sha256(message.get("data", "").encode()).hexdigest()
        messages.append(message | {"data": digest, "sorted headers": sorted(headers)})
        sequence = message["seq"] + 1


def use(tenant, facts, move):
    async def work(connection):
        jetstream = connection.jetstream(timeout=TIMEOUT)
        for name in ("pull", "push"):
            counts = await finish(connection, name, len(facts[name]))
            assert counts.keys() == facts[name].keys(), name
            if not move.from_cluster:
                assert counts == {seq: count + 1 for seq, count in facts[name].items()}, name
        repeat = await jetstream.publish("events.3", headers={"Nats-Msg-Id": "event-3"})
        assert (repeat.seq, repeat.duplicate) == (3, True)
        assert (await jetstream.publish("events.new")).seq == EVENTS + 1

        bucket = await jetstream.key_value("flags")
        assert await bucket.update("kept", b"new", last=2) == 8
        assert await bucket.create("deleted", b"back") == 9
        store = await jetstream.object_store("files")
        assert (await store.get("report.bin")).data == facts["report.bin"]
        assert [it.name for it in await store.list(ignore_deletes=True)] == ["report.bin"]

    tenant.nats(work)


async def finish(connection, name, count):
    """Acks all that is left, and returns the count with which each message came first."""
    jetstream, counts = connection.jetstream(timeout=TIMEOUT), {}
    receive = await receiver(connection, name)
    # This ends the wait for acks.
    await jetstream.add_consumer("EVENTS", config(name, 1))
    async with asyncio.timeout(TIMEOUT):
        while len(counts) < count:
            message = await receive()
            counts.setdefault(message.metadata.sequence.stream, message.metadata.num_delivered)
            await message.ack_sync(TIMEOUT)
    info = await jetstream.consumer_info("EVENTS", name)
    assert (info.num_pending, info.num_ack_pending) == (0, 0), name
    return counts
