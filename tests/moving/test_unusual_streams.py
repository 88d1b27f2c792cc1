"""Streams that a plain create and publish could not make again."""

from dataclasses import replace

import pytest
from contents.nats_port import read_all
from nats.js.api import ConsumerConfig, DiscardPolicy
from orgs import differences, seeded
from servers import Nats
from tenant import Tenant
from waiting import TIMEOUT


async def sealed(jetstream, config):
    await jetstream.update_stream(replace(config, sealed=True))


async def lowered_size(jetstream, config):
    await jetstream.update_stream(replace(config, max_msg_size=10))


async def full(jetstream, config):
    limits = {"max_msgs": 3, "discard": DiscardPolicy.NEW, "deny_delete": True, "deny_purge": True}
    await jetstream.update_stream(replace(config, **limits))


async def changed_subjects(jetstream, config):
    await jetstream.update_stream(replace(config, subjects=["elsewhere"]))


async def large_message(jetstream, config):
    await jetstream.publish(config.name, seeded("large").randbytes(7 << 20))


async def conditions(jetstream, config):
    headers = {"Nats-Expected-Last-Sequence": "3", "Nats-Expected-Stream": config.name}
    await jetstream.publish(config.name, headers=headers)
    await jetstream.delete_msg(config.name, 3)


async def last_delivery(jetstream, config):
    consumer = ConsumerConfig(durable_name="once", max_deliver=1, ack_wait=3600)
    await jetstream.add_consumer(config.name, consumer)
    await (await jetstream.pull_subscribe_bind("once", config.name)).fetch(1, TIMEOUT)


async def fewer_consumers(jetstream, config):
    for name in "ab":
        await jetstream.add_consumer(config.name, durable_name=name)
    await jetstream.update_stream(replace(config, max_consumers=1))


CASES = [
    sealed,
    lowered_size,
    full,
    changed_subjects,
    large_message,
    conditions,
    last_delivery,
    fewer_consumers,
]


async def fill(connection):
    jetstream = connection.jetstream(timeout=TIMEOUT)
    for case in CASES:
        config = (await jetstream.add_stream(name=case.__name__)).config
        for number in b"123":
            await jetstream.publish(config.name, bytes([number]) * 100)
        await case(jetstream, config)


async def snapshot(connection):
    jetstream, seen = connection.jetstream(timeout=TIMEOUT), {}
    for name in (case.__name__ for case in CASES):
        seen[name] = {
            "config": (await jetstream.stream_info(name)).config.as_dict(),
            "messages": await read_all(connection, name),
            "consumers": [
                (it.name, it.num_pending, it.num_ack_pending)
                for it in await jetstream.consumers_info(name)
            ],
        }
    return seen


@pytest.mark.parametrize("way", ["migrate", "import to a node"])
def test_they_come_through(way, deploy, tmp_path):
    old = deploy()
    token = old.run("token", "--org", "acme")
    with old.serve() as server:
        Tenant(server, "acme", token).nats(fill)
        before = Tenant(server, "acme", token).nats(snapshot)
        server.stop()
    with Nats(tmp_path, nodes=1) as target:
        if way == "migrate":
            new = deploy(target)
            old.run("migrate", "--bus-url", target.url)
        else:
            new = deploy()
            old.run("org", "export", "acme", tmp_path / "archive")
            new.run("org", "import", tmp_path / "archive")
        with new.serve() as server:
            found = differences(before, Tenant(server, "acme", token).nats(snapshot))
    assert not found, "\n".join(found)
