"""The worker, in this process and as a program that gets signals."""

import asyncio
import signal
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager, contextmanager
from types import SimpleNamespace

import buslane
import nats
import pytest
from buslane import Client, Outgoing, Reject
from harness import PACKAGE, PATIENCE, settled, subscribed, until

EXAMPLE = PACKAGE.parents[1] / "examples/python/worker.py"


class Recorder:
    """A handler that notes its deliveries, and returns only while `gate` is open."""

    def __init__(self, *, is_open=True):
        self.seen = []
        self.finished = 0
        self.gate = asyncio.Event()
        if is_open:
            self.gate.set()

    async def __call__(self, delivery):
        self.seen.append((delivery.payload, delivery.delivery_count))
        await asyncio.wait_for(self.gate.wait(), PATIENCE)
        self.finished += 1


@asynccontextmanager
async def working(bus, handler, concurrency=1, **options):
    stop = threading.Event()
    task = asyncio.create_task(bus.queue.work("t", handler, concurrency, stop=stop, **options))
    try:
        yield stop
    finally:
        stop.set()
        await asyncio.wait_for(task, PATIENCE)


async def fill(bus, count, **settings):
    await bus.queue.put_group("t", **settings)
    await bus.queue.publish_batch("t", map(Outgoing, range(count)))


async def counts(bus, topic="t"):
    group = await bus.queue.get_group(topic)
    return group.backlog, group.in_flight


async def dead_letters(bus):
    return [message.dead_letter for message in (await bus.queue.read("t.dlq")).messages]


async def test_each_message_is_handled_once(bus):
    await fill(bus, 100)
    handler = Recorder()
    async with working(bus, handler, 8):
        await settled(bus, "t")
    assert sorted(handler.seen) == [(number, 1) for number in range(100)]


async def test_stopping_finishes_what_runs_and_leaves_the_rest_untouched(bus):
    await fill(bus, 10, max_deliveries=1)
    handler = Recorder(is_open=False)
    async with working(bus, handler, 3) as stop:
        await until(lambda: len(handler.seen) == 3)
        assert await counts(bus) == (7, 3)
        stop.set()
        handler.gate.set()
    assert (handler.finished, await counts(bus)) == (3, (7, 0))
    (following,) = await bus.queue.consume("t", wait_ms=30_000)
    assert (following.payload, following.delivery_count) == (3, 1)


async def test_a_failing_handler_backs_off_until_its_message_is_dead(bus, caplog):
    await fill(bus, 1, max_deliveries=3, lease_ms=3_600_000)
    times = []

    async def fail(_delivery):
        times.append(time.monotonic())
        raise asyncio.CancelledError if len(times) == 2 else OSError("no ink")

    async with working(bus, fail, backoff_ms=400):
        await settled(bus, "t")
    first, second, third = times
    assert second - first >= 0.2
    assert third - second >= 0.4
    assert [letter.reason for letter in await dead_letters(bus)] == ["max_deliveries"]
    assert "no ink" in caplog.text


async def test_a_rejected_message_is_dead_at_once_whatever_the_reason(bus):
    reasons = ["no use", "", "x" + "é" * 10_000]
    await fill(bus, 3)

    async def reject(delivery):
        raise Reject(reasons[delivery.payload])

    async with working(bus, reject):
        await settled(bus, "t")
    letters = await dead_letters(bus)
    assert [letter.reason for letter in letters] == ["no use", "rejected", "x" + "é" * 127]
    assert {letter.delivery_count for letter in letters} == {1}


@pytest.mark.parametrize("clock_error", [0, -3600])
async def test_a_handler_may_outlast_its_lease(bus, monkeypatch, clock_error):
    clock = SimpleNamespace(**vars(time) | {"time": lambda: time.time() + clock_error})
    monkeypatch.setattr("buslane._transport.time", clock)
    await fill(bus, 1, lease_ms=4000)
    handler = Recorder(is_open=False)
    async with working(bus, handler):
        await until(lambda: handler.seen)
        assert await bus.queue.consume("t", wait_ms=6000) == []
        handler.gate.set()
    assert await counts(bus) == (0, 0)


async def test_a_worker_goes_on_after_losing_a_lease(bus, caplog):
    await fill(bus, 1, lease_ms=4000)
    handler = Recorder(is_open=False)
    async with working(bus, handler):
        await until(lambda: handler.seen)
        await bus.queue.seek("t", "default", "beginning")
        await until(lambda: "lost the lease" in caplog.text)
        handler.gate.set()
        await settled(bus, "t")
    assert handler.finished == 2


async def test_acks_wait_for_a_server_that_restarts(bus, server):
    await fill(bus, 20, lease_ms=600_000)
    handler = Recorder(is_open=False)
    async with working(bus, handler, 4):
        await until(lambda: len(handler.seen) == 4)
        server.stop()
        handler.gate.set()
        await until(lambda: handler.finished == 4)
        server.start()
        await settled(bus, "t")
    assert sorted(handler.seen) == [(number, 1) for number in range(20)]


async def test_a_crash_under_a_busy_worker_loses_nothing(bus, server):
    await fill(bus, 200, lease_ms=4000)
    seen = []

    async def handle(delivery):
        seen.append(delivery.payload)
        if len(seen) == 50:
            server.kill()

    async with working(bus, handle, 8):
        await until(lambda: len(seen) >= 50)
        server.start()
        await settled(bus, "t")
    assert set(seen) == set(range(200))


async def test_an_idle_worker_outlives_its_server(bus, server, caplog):
    server.kill()
    handler = Recorder()
    async with working(bus, handler):
        await until(lambda: "will try again" in caplog.text)
        server.start()
        await bus.queue.publish("t", "back")
        await until(lambda: handler.seen)
        await settled(bus, "t")
        server.kill()
    assert handler.seen == [("back", 1)]


async def test_what_waiting_cannot_mend_ends_the_worker(connect, bus):
    with pytest.raises(buslane.UnauthenticatedError):
        await connect(token="junk").queue.work("t", Recorder())
    with pytest.raises(buslane.BadRequestError):
        await bus.queue.work("no spaces", Recorder())
    with pytest.raises(ValueError, match="concurrency"):
        await bus.queue.work("t", Recorder(), 0)


async def test_a_payload_too_deep_for_python_dies_alone(async_bus, server):
    await async_bus.queue.put_group("t", lease_ms=2000, max_deliveries=3)
    # The API refuses such a payload, but a bound topic or the broker port can bring one in.
    async with await nats.connect(server.bus_url, connect_timeout=30) as outsider:
        overheard = await outsider.subscribe("queue.*.*.log.main")
        await subscribed(outsider)
        await async_bus.queue.publish("t", "healthy")
        subject = (await overheard.next_msg(PATIENCE)).subject
        await overheard.unsubscribe()
        await outsider.request(subject, b"[" * 100_000 + b"]" * 100_000, PATIENCE)
    handler = Recorder()
    async with working(async_bus, handler, 4):
        await settled(async_bus, "t")
    assert [payload for payload, _ in handler.seen] == ["healthy"]
    assert await counts(async_bus, "t.dlq") == (1, 0)


@pytest.mark.parametrize(("cancellations", "finished"), [(1, 2), (2, 0)])
async def test_only_a_second_cancellation_reaches_the_handlers(async_bus, cancellations, finished):
    await fill(async_bus, 5)
    handler = Recorder(is_open=False)
    task = asyncio.create_task(async_bus.queue.work("t", handler, 2))
    await until(lambda: len(handler.seen) == 2)
    for _ in range(cancellations):
        task.cancel()
        await asyncio.sleep(0)
    if finished:
        handler.gate.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (handler.finished, await counts(async_bus)) == (finished, (3, 2 - finished))
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


async def test_the_async_worker_acks_what_a_plain_function_did(async_bus):
    await fill(async_bus, 1)
    seen = []
    async with working(async_bus, seen.append):
        await settled(async_bus, "t")
    assert len(seen) == 1


def returning(make):
    async def handle(delivery):
        return make(delivery)

    return handle


@pytest.mark.parametrize(
    "wrap",
    [
        lambda job: lambda delivery: job(delivery),
        returning,
        lambda job: returning(returning(job)),
        lambda job: lambda delivery: asyncio.to_thread(job, delivery),
        lambda job: returning(lambda delivery: asyncio.create_task(job(delivery))),
    ],
)
async def test_the_async_worker_runs_what_a_handler_left_to_await(async_bus, wrap):
    await fill(async_bus, 2, max_deliveries=1)
    seen = []

    async def job(delivery):
        seen.append(delivery.payload)
        if delivery.payload == 1:
            raise Reject("no ink")

    async with working(async_bus, wrap(job)):
        await settled(async_bus, "t")
    assert seen == [0, 1]
    assert [letter.reason for letter in await dead_letters(async_bus)] == ["no ink"]


async def test_a_result_that_awaits_to_itself_is_acked(async_bus):
    class Record:
        def __await__(self):
            return asyncio.sleep(0, self).__await__()

    await fill(async_bus, 1, max_deliveries=1)
    async with working(async_bus, returning(lambda _delivery: Record())):
        await settled(async_bus, "t")
    assert [topic.name for topic in (await async_bus.queue.list_topics()).topics] == ["t"]


async def async_generator():
    yield


UNRUN = [
    lambda: (number for number in range(1)),
    async_generator,
    lambda: [asyncio.sleep(0)],
    lambda: {"sent": asyncio.sleep(0)},
]


@pytest.mark.parametrize("unrun", UNRUN)
async def test_the_async_worker_fails_work_that_it_cannot_run(async_bus, unrun):
    await fill(async_bus, 1, max_deliveries=1)
    async with working(async_bus, returning(lambda _delivery: unrun())):
        await settled(async_bus, "t")
    assert len(await dead_letters(async_bus)) == 1


@pytest.mark.parametrize("unfinished", [lambda: asyncio.sleep(0), lambda: next(iter([])), *UNRUN])
def test_the_blocking_worker_never_acks_unfinished_work(server, token, unfinished):
    stop = threading.Event()

    def handle(_delivery):
        stop.set()
        return unfinished()

    with Client(server.url, token) as bus:
        bus.queue.put_group("t", max_deliveries=1)
        bus.queue.publish("t", 1)
        with pytest.raises(TypeError, match="AsyncClient"):
            bus.queue.work("t", asyncio.sleep)
        bus.queue.work("t", handle, stop=stop)
        assert bus.queue.get_topic("t.dlq").messages == 1


@contextmanager
def program(environment, *arguments):
    with subprocess.Popen(
        [sys.executable, *arguments],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        # A test run in the background would pass on an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
async def test_the_example_works_and_stops_cleanly_on_a_signal(async_bus, environment, number):
    await async_bus.queue.publish("greetings", "nameless")
    with program(environment, EXAMPLE, "Ada") as process:
        assert process.stdout.readline() == "Greeting Ada\n"
        process.send_signal(number)
        assert process.stdout.read() == "Hello, Ada!\n"
        assert process.wait(PATIENCE) == 0
    assert await counts(async_bus, "greetings") == (0, 0)
    (dead,) = (await async_bus.queue.read("greetings.dlq")).messages
    assert dead.dead_letter.reason == "the payload has no name"


ASYNC_WORKER = """
import asyncio, buslane

async def handle(delivery):
    print("started")
    await asyncio.to_thread(input)

asyncio.run(buslane.AsyncClient().queue.work("t", handle))
"""


async def test_sigterm_lets_an_async_handler_finish(async_bus, environment):
    await fill(async_bus, 3)
    with program(environment, "-c", ASYNC_WORKER) as process:
        assert process.stdout.readline() == "started\n"
        process.terminate()
        process.communicate("finish\n", PATIENCE)
        assert process.returncode == 0
    assert await counts(async_bus) == (2, 0)


async def test_a_second_signal_ends_a_worker_that_is_stuck(async_bus, environment):
    await fill(async_bus, 1)
    with program(environment, "-c", ASYNC_WORKER) as process:
        assert process.stdout.readline() == "started\n"
        await until(lambda: process.terminate() or process.poll())
        assert process.returncode == -signal.SIGTERM
    assert await counts(async_bus) == (0, 1)
