"""Follows a topic over server-sent events, and resumes after the last event when cut off."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import aclosing, asynccontextmanager, closing, contextmanager

import httpx

from ._call import Call
from ._errors import BuslaneError, NetworkError, ProtocolError
from ._management import topic_path
from ._queue_types import Message
from ._transport import AsyncTransport, Transport, network_errors, pause_after, refusal_in
from ._wire import load, nothing, present, reader

_logger = logging.getLogger("buslane")
# Longer than the gap between the server's keep-alives, so that silence means a dead connection.
_SILENCE_MS = 30_000


class Cursor:
    """A reader's place in a topic. It does no I/O, and moves only on a complete event."""

    def __init__(
        self, topic: str, after: str | None, from_beginning: bool, wait: bool = False
    ) -> None:
        self._topic = topic
        self._after = after
        self._query = present(fromBeginning=from_beginning or None, wait=wait or None)
        self._failures = 0
        self._created = time.monotonic()
        self._has_begun = False
        self._line = bytearray()
        self._data: list[bytes] = []
        self._event_id = after

    def call(self) -> Call[None]:
        return Call(
            "GET",
            topic_path(self._topic) + "/stream",
            nothing,
            query=self._query,
            headers=present(**{"Accept": "text/event-stream", "Last-Event-ID": self._after}),
            wait_ms=_SILENCE_MS,
        )

    def connected(self, response: httpx.Response) -> None:
        if not response.headers.get("Content-Type", "").startswith("text/event-stream"):
            raise NetworkError("the answer is not an event stream")
        self._line, self._data, self._event_id = bytearray(), [], self._after

    def feed(self, chunk: bytes) -> Iterator[Message | None]:
        """Yields None once, when the server's opening has fixed the place to resume from."""
        # Split as bytes: httpx's own line reader also breaks at U+2028, which payloads may hold.
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line = bytes(self._line + end).removesuffix(b"\r")
            self._line.clear()
            name, _, value = line.partition(b":")
            if name == b"data":
                self._data.append(value)
            elif name == b"id":
                self._event_id = value.strip().decode(errors="replace")
            elif not line:
                data, self._data = self._data, []
                self._after, self._failures = self._event_id, 0
                if not self._has_begun:
                    self._has_begun = True
                    yield None
                if data:
                    yield load(b"\n".join(data), reader(Message))
        self._line += rest

    def pause(self, transport: Transport | AsyncTransport, error: BuslaneError) -> float:
        """The seconds to wait before reconnecting. Raises `error` if that would not help."""
        self._failures += 1
        if not self._has_begun:
            return transport.retry_pause(self.call(), error, self._failures, self._created)
        # Going on after a message that cannot be read would leave a gap.
        if isinstance(error, ProtocolError) or transport.is_final(error):
            raise error
        _logger.warning("reconnecting to the stream of %r: %s", self._topic, error)
        return pause_after(error, self._failures)


def _events(transport: Transport, cursor: Cursor) -> Generator[Message | None, None, None]:
    while True:
        try:
            http, pid = transport.sessions.current(), os.getpid()
            request = transport.request(http, cursor.call())
            with network_errors(), closing(http.send(request, stream=True)) as response:
                if not response.is_success:
                    response.read()
                    raise refusal_in(response)
                cursor.connected(response)
                for chunk in response.iter_bytes():
                    yield from cursor.feed(chunk)
                    if os.getpid() != pid:
                        raise NetworkError("the connection belongs to the parent process")
            raise NetworkError("the server ended the stream")
        except BuslaneError as error:
            time.sleep(cursor.pause(transport, error))


async def _async_events(
    transport: AsyncTransport, cursor: Cursor
) -> AsyncGenerator[Message | None, None]:
    while True:
        try:
            http = await transport.sessions.current()
            with network_errors():
                response = await http.send(transport.request(http, cursor.call()), stream=True)
                async with aclosing(response):
                    if not response.is_success:
                        await response.aread()
                        raise refusal_in(response)
                    cursor.connected(response)
                    async for chunk in response.aiter_bytes():
                        for message in cursor.feed(chunk):
                            yield message
            raise NetworkError("the server ended the stream")
        except BuslaneError as error:
            await asyncio.sleep(cursor.pause(transport, error))


@contextmanager
def follow(transport: Transport, cursor: Cursor) -> Iterator[Iterator[Message]]:
    with closing(_events(transport, cursor)) as events:
        # Waiting for the opening means that whatever is published inside the context is seen.
        next(events)
        yield (event for event in events if event is not None)


@asynccontextmanager
async def follow_async(
    transport: AsyncTransport, cursor: Cursor
) -> AsyncIterator[AsyncIterator[Message]]:
    async with aclosing(_async_events(transport, cursor)) as events:
        await anext(events)
        yield (event async for event in events if event is not None)
