"""A client outside the process or event loop that made it, and a worker inside a host program."""

import asyncio
import gc
import pickle
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from buslane import AsyncClient, Client
from harness import PATIENCE


def run(environment, program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=PATIENCE, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


FORKING = """
import asyncio, os, sys
import buslane, httpx

class Wrapped(httpx.BaseTransport):
    def __init__(self):
        self.inner = httpx.HTTPTransport()

    def handle_request(self, request):
        return self.inner.handle_request(request)

bus = {
    "own": lambda: buslane.Client(retries=0),
    "borrowed": lambda: buslane.Client(retries=0, http=httpx.Client()),
    "mounted": lambda: buslane.Client(retries=0, http=httpx.Client(mounts={"all://": Wrapped()})),
    "async": lambda: buslane.AsyncClient(retries=0),
}[sys.argv[1]]()
loop = asyncio.new_event_loop()

def done(outcome):
    return loop.run_until_complete(outcome) if asyncio.iscoroutine(outcome) else outcome

def check(key):
    for _ in range(50):
        assert done(bus.kv.get("b", key)).value == key

done(bus.kv.create_bucket("b"))
for key in "abcde":
    done(bus.kv.put("b", key, key))
for key in "abcd":
    if os.fork() == 0:
        inherited, loop = loop, asyncio.new_event_loop()
        check(key)
        done(bus.aclose() if sys.argv[1] == "async" else bus.close())
        os._exit(0)
check("e")
assert [os.wait()[1] for _ in "abcd"] == [0] * 4
check("e")
"""


@pytest.mark.parametrize("client", ["own", "borrowed", "mounted", "async"])
def test_forked_children_get_their_own_answers(environment, client):
    run(environment, FORKING, client)


FORKED_STREAM = """
import os, buslane

bus = buslane.Client()
bus.queue.put_topic("t")
with bus.queue.stream("t") as messages:
    child = os.fork()
    if child:
        bus.queue.publish_batch("t", map(buslane.Outgoing, range(20)))
    assert [next(messages).payload for _ in range(20)] == list(range(20))
assert not child or os.wait()[1] == 0
"""


def test_both_sides_of_a_fork_read_all_of_an_open_stream(environment):
    run(environment, FORKED_STREAM)


def test_a_client_can_be_pickled_for_another_process(server, token):
    with Client(server.url, token) as bus:
        bus.queue.publish("t", 1)
        with pickle.loads(pickle.dumps(bus)) as copy:
            assert copy.queue.get_topic("t").messages == 1


@pytest.mark.parametrize("is_borrowed", [False, True])
def test_an_async_client_works_on_any_loop(server, token, is_borrowed):
    hooked = []

    async def hook(request):
        hooked.append(request)

    http = httpx.AsyncClient(event_hooks={"request": [hook]}) if is_borrowed else None
    bus = AsyncClient(server.url, token, retries=0, http=http)

    async def publish():
        for number in range(5):
            await bus.queue.publish("t", number)

    for _ in range(2):
        asyncio.run(publish())
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: asyncio.run(publish()), range(4)))
    assert asyncio.run(bus.queue.get_topic("t")).messages == 30
    assert len(hooked) == (31 if is_borrowed else 0)


def test_a_loop_that_ends_leaves_no_connection_open(server, token):
    gc.collect()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResourceWarning)
        asyncio.run(AsyncClient(server.url, token).mq.info())
        gc.collect()
    assert caught == []


async def test_the_blocking_worker_leaves_its_caller_as_it_was(server, token):
    """It is called under a running loop, as in a notebook."""
    stop, seen = threading.Event(), []
    handlers = [signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)]

    def handle(_delivery):
        seen.extend([signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)])
        seen.append(threading.Thread().daemon)
        stop.set()

    with Client(server.url, token) as bus:
        bus.queue.publish("t", 1)
        bus.queue.work("t", handle, stop=stop)
    assert seen == [*handlers, False]


EXITING_ON_A_SIGNAL = """
import os, signal, sys, threading
import buslane

signalled = threading.Event()

def on_signal(*_):
    signalled.set()
    sys.exit(5)

def handle(_delivery):
    os.kill(os.getpid(), signal.SIGTERM)
    signalled.wait()

signal.signal(signal.SIGTERM, on_signal)
with buslane.Client() as bus:
    bus.queue.publish("t", 1)
    try:
        bus.queue.work("t", handle)
    except SystemExit as exit:
        group = bus.queue.get_group("t")
        print(exit.code, group.backlog, group.in_flight)
"""


def test_an_exit_in_the_programs_own_signal_handler_waits_for_the_ack(environment):
    assert run(environment, EXITING_ON_A_SIGNAL) == "5 0 0\n"
