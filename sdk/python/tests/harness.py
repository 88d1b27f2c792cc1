"""A real buslane, loopback HTTP servers, and ways to wait for them."""

import asyncio
import inspect
import os
import random
import subprocess
import threading
import time
import uuid
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
# Only a failing test waits this long.
PATIENCE = 90
KEY = ["--signing-key", "key.json"]


class Server:
    """`buslane serve`, which keeps its address and its data across restarts."""

    def __init__(self, directory, flags):
        self._flags = flags
        self.directory = directory
        self.log = directory / "buslane.log"
        self._program = os.environ["BUSLANE"]
        bus_url = os.environ.get("BUSLANE_TEST_BUS_URL")
        self._bus = ["--bus-url", bus_url] if bus_url else ["--bus-port", "0"]
        # Below the ephemeral range, so that no connection takes the port during a restart.
        for self._port in random.sample(range(20_000, 32_000), 10):
            if self._spawn():
                return
        raise AssertionError(self.log.read_text())

    def _spawn(self):
        command = [self._program, "serve", "--port", str(self._port), "--ops-port", "0"]
        with self.log.open("a") as log:
            self._process = subprocess.Popen(
                [*command, *self._bus, *KEY, *self._flags],
                cwd=self.directory,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        with self._process.stdout as output:
            ready = output.readline()
        if not ready:
            self._process.wait()
            return False
        urls = dict(word.split("=") for word in ready.split()[1:])
        self.url, self.bus_url = urls["api"], urls["bus"].split(",")[0]
        return True

    def start(self):
        assert self._spawn(), self.log.read_text()

    def stop(self):
        self._process.terminate()
        assert self._process.wait(PATIENCE) == 0

    def kill(self):
        self._process.kill()
        self._process.wait()

    def token(self):
        """A token for a new org, so that tests on one outside bus do not meet."""
        command = [self._program, "token", "--org", uuid.uuid4().hex, *KEY]
        return subprocess.check_output(command, cwd=self.directory, text=True).strip()


@contextmanager
def http_server(answer):
    """Yields its URL. `answer(request)` gives (status, headers, body), or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        def serve(self):
            length = int(self.headers.get("Content-Length", 0))
            self.body = self.rfile.read(length)
            if len(self.body) < length or not (answered := answer(self)):
                return
            status, headers, body = answered
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PUT = do_DELETE = serve

        def log_message(self, *_arguments):
            pass

    class Listener(ThreadingHTTPServer):
        request_queue_size = 128

    with Listener(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}"
        finally:
            listener.shutdown()


async def until(condition):
    """Waits for a function, plain or async, to return something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while True:
        outcome = condition()
        if outcome := await outcome if inspect.isawaitable(outcome) else outcome:
            return outcome
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.02)


async def settled(bus, topic, group="default"):
    async def is_settled():
        state = await bus.queue.get_group(topic, group)
        return state.backlog == state.in_flight == 0

    await until(is_settled)


async def subscribed(connection):
    """nats-py writes a flush's PING ahead of the commands that it has queued, so it takes two."""
    for _ in range(2):
        await connection.flush(PATIENCE)


async def payloads(bus, topic):
    return [message.payload for message in (await bus.queue.read(topic, limit=1000)).messages]


class Threaded:
    """Gives a blocking client the async one's shape, so that one test serves both."""

    def __init__(self, inner):
        self._inner = inner

    def __getattr__(self, name):
        member = getattr(self._inner, name)
        if not callable(member):
            return Threaded(member)
        return lambda *arguments, **named: asyncio.to_thread(member, *arguments, **named)

    async def aclose(self):
        self._inner.close()

    async def work(self, topic, handler, *arguments, **named):
        loop = asyncio.get_running_loop()

        def blocking(delivery):
            return asyncio.run_coroutine_threadsafe(handler(delivery), loop).result()

        await asyncio.to_thread(self._inner.work, topic, blocking, *arguments, **named)

    @asynccontextmanager
    async def stream(self, *arguments, **named):
        async def each(messages):
            while True:
                yield await on_daemon_thread(next, messages)

        with self._inner.stream(*arguments, **named) as messages:
            yield each(messages)


def on_daemon_thread(function, *arguments):
    """For a call that a failing test may leave blocked for ever."""
    future = Future()

    def run():
        future.set_running_or_notify_cancel()
        try:
            future.set_result(function(*arguments))
        except Exception as error:  # noqa: BLE001 - the awaiting test gets it
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)
