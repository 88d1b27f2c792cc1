"""`work TOPIC[,TOPIC...] CONCURRENCY [LEASE_MS]` or `read TOPIC`, after `sync` or `async`.

See handler.sh.
"""

import asyncio
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

from buslane import AsyncClient, Client, Delivery, Reject


class Unprintable:
    def __str__(self) -> str:
        raise ValueError("no text")


REASONS = {"long": '"\0é' * 100_000, "broken": "\ud800", "number": 404, "odd": Unprintable()}


def start(delivery: Delivery) -> tuple[Path, str, str]:
    name, action = delivery.payload.split()
    key = delivery.partition_key or "none"
    with open("started", "a") as started:
        started.write(f"{name} {delivery.delivery_count} {os.getpid()} {delivery.topic} {key}\n")
    return Path(f"hold-{name}"), name, action


def act(name: str, action: str) -> None:
    match action:
        case "fail":
            raise OSError("it failed")
        case "fail-oddly":
            raise OSError(REASONS[name])
        case "exit":
            sys.exit(0)
        case "reject":
            raise Reject(REASONS.get(name, name))
        case "children":
            use_children()


def use_children() -> None:
    processes = multiprocessing.get_context("fork")
    sleeper = processes.Process(target=time.sleep, args=[600], daemon=True)
    sleeper.start()
    sleeper.terminate()
    sleeper.join(60)
    assert sleeper.exitcode == -signal.SIGTERM, sleeper

    finisher = processes.Process(target=int)
    finisher.start()
    finisher.join()
    assert finisher.exitcode == 0, finisher

    if (pid := os.fork()) == 0:
        sys.exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7


def handle(delivery: Delivery) -> None:
    hold, name, action = start(delivery)
    while hold.exists():
        time.sleep(0.05)
    act(name, action)


async def handle_async(delivery: Delivery) -> None:
    hold, name, action = start(delivery)
    while hold.exists():
        await asyncio.sleep(0.05)
    act(name, action)


async def read_async(topic: str) -> None:
    async with AsyncClient() as bus, bus.queue.stream(topic, from_beginning=True) as messages:
        async for message in messages:
            print(message.payload)


def settings(topic: str, concurrency: str, lease_ms: str | None = None) -> dict[str, Any]:
    return {
        "topic": topic.split(",") if "," in topic else topic,
        "concurrency": int(concurrency),
        "lease_ms": int(lease_ms) if lease_ms else None,
    }


match sys.argv[1:]:
    case ["sync", "work", *arguments]:
        Client().queue.work(handler=handle, **settings(*arguments))
    case ["async", "work", *arguments]:
        asyncio.run(AsyncClient().queue.work(handler=handle_async, **settings(*arguments)))
    case ["sync", "read", topic]:
        with Client().queue.stream(topic, from_beginning=True) as messages:
            for message in messages:
                print(message.payload)
    case ["async", "read", topic]:
        asyncio.run(read_async(topic))
