"""The two clients, and the only parts of them that differ: following a topic, and working on it."""

import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from typing import Self

import httpx

from ._forks import forks_end_here
from ._kv import Kv
from ._mq import Mq
from ._org import Org
from ._pubsub import Pubsub
from ._queue import QueueOperations
from ._queue_types import Delivery, Message
from ._signals import Either, Stop, stop_on_signal
from ._stream import Cursor, follow, follow_async
from ._threads import Threads, run_on_own_loop
from ._token import Token
from ._transport import AsyncTransport, Transport
from ._worker import Worker

_NEEDS_ASYNC = "an async handler needs AsyncClient"


class Queue(QueueOperations[Transport]):
    def stream(
        self,
        topic: str,
        *,
        after: str | None = None,
        from_beginning: bool = False,
        wait: bool = False,
    ) -> AbstractContextManager[Iterator[Message]]:
        """Follows a topic from now, from an offset or from its start, with no gap or repeat.

        With `wait`, a topic that does not exist is waited for.
        """
        return follow(self._transport, Cursor(topic, after, from_beginning, wait))

    def work(
        self,
        topic: str | Sequence[str],
        handler: Callable[[Delivery], object],
        concurrency: int = 1,
        *,
        group: str = "default",
        backoff_ms: int = 1000,
        max_backoff_ms: int = 3_600_000,
        lease_ms: int | None = None,
        stop: Stop | None = None,
    ) -> None:
        """Runs `handler` on each message, on up to `concurrency` threads, until told to stop.

        Returning acks, raising `Reject` dead-letters, and any other exception nacks with a delay
        that starts at `backoff_ms` and doubles up to `max_backoff_ms`. The lease is extended while
        the handler runs. Setting `stop` ends the work once running handlers finish, and so does
        `sys.exit` in a handler. With no `stop`, SIGINT and SIGTERM do that.

        `topic` may be a list, most urgent first. `lease_ms` takes the place of the group's lease.
        """
        _check_work(handler, concurrency, backoff_ms, max_backoff_ms)
        if inspect.iscoroutinefunction(handler):
            raise TypeError(_NEEDS_ASYNC)

        def handle(delivery: Delivery) -> object:
            try:
                with forks_end_here():
                    result = handler(delivery)
            except StopIteration as error:
                # A future cannot carry this one: the handler would seem never to end.
                raise RuntimeError("the handler raised StopIteration") from error
            # Its work is still to do, so its message must not be acked.
            if inspect.isawaitable(result):
                if inspect.iscoroutine(result):
                    result.close()
                raise TypeError(_NEEDS_ASYNC)
            return result

        async def serve(stopping: Stop) -> None:
            # Nothing waits for an abandoned call. A handler's threads would inherit `daemon`.
            with Threads(daemon=True) as calls, Threads(daemon=False) as handlers:
                await Worker(
                    transport=self._transport,
                    attempt=lambda call, is_new: calls.run(self._transport.attempt, call, is_new),
                    topic=topic,
                    group=group,
                    lease_ms=lease_ms,
                    handler=lambda delivery: handlers.run(handle, delivery),
                    concurrency=concurrency,
                    backoff_ms=backoff_ms,
                    max_backoff_ms=max_backoff_ms,
                    stop=stopping,
                ).run()

        interrupted = threading.Event()
        with _stopping(stop) as stopping:
            run_on_own_loop(lambda: serve(Either(stopping, interrupted)), interrupted.set)


class AsyncQueue(QueueOperations[AsyncTransport]):
    def stream(
        self,
        topic: str,
        *,
        after: str | None = None,
        from_beginning: bool = False,
        wait: bool = False,
    ) -> AbstractAsyncContextManager[AsyncIterator[Message]]:
        """Follows a topic from now, from an offset or from its start, with no gap or repeat.

        With `wait`, a topic that does not exist is waited for.
        """
        return follow_async(self._transport, Cursor(topic, after, from_beginning, wait))

    async def work(
        self,
        topic: str | Sequence[str],
        handler: Callable[[Delivery], Awaitable[object]],
        concurrency: int = 1,
        *,
        group: str = "default",
        backoff_ms: int = 1000,
        max_backoff_ms: int = 3_600_000,
        lease_ms: int | None = None,
        stop: Stop | None = None,
    ) -> None:
        """Like `Queue.work`, with a task for each message. Cancelling also stops it gracefully."""
        _check_work(handler, concurrency, backoff_ms, max_backoff_ms)
        with _stopping(stop) as stopping:
            await Worker(
                transport=self._transport,
                attempt=self._transport.attempt,
                topic=topic,
                group=group,
                lease_ms=lease_ms,
                handler=handler,
                concurrency=concurrency,
                backoff_ms=backoff_ms,
                max_backoff_ms=max_backoff_ms,
                stop=stopping,
            ).run()


def _check_work(handler: object, concurrency: int, backoff_ms: int, max_backoff_ms: int) -> None:
    """Finds a mistake before it costs any message a delivery."""
    if not callable(handler):
        raise TypeError("the handler must be a function")
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise TypeError("the handler must not be a generator, since calling one runs nothing")
    if concurrency < 1:
        raise ValueError("concurrency must be at least 1")
    if not (backoff_ms >= 0 and max_backoff_ms >= 0):
        raise ValueError("backoff_ms and max_backoff_ms must not be negative")


def _stopping(stop: Stop | None) -> AbstractContextManager[Stop]:
    return stop_on_signal() if stop is None else nullcontext(stop)


class Client:
    """A blocking client for one org. Threads may share it, and so may forked processes.

    `url` and `token` default to `BUSLANE_URL` and `BUSLANE_TOKEN`. A `token` that is a function or
    `file:PATH` is read for each request. `timeout` is in seconds, on top of any wait of a call.
    An `http` client of your own, for a proxy or a private authority, stays yours to close.
    """

    def __init__(
        self,
        url: str | None = None,
        token: Token | None = None,
        *,
        timeout: float = 15.0,
        retries: int = 5,
        http: httpx.Client | None = None,
    ) -> None:
        transport = Transport(http, url, token, timeout, retries)
        self._sessions = transport.sessions
        self.pubsub = Pubsub(transport)
        self.mq = Mq(transport)
        self.kv = Kv(transport)
        self.org = Org(transport)
        self.queue = Queue(transport)

    def close(self) -> None:
        self._sessions.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()


class AsyncClient:
    """`Client` for asyncio: the same arguments and methods, awaited, on any number of loops."""

    def __init__(
        self,
        url: str | None = None,
        token: Token | None = None,
        *,
        timeout: float = 15.0,
        retries: int = 5,
        http: httpx.AsyncClient | None = None,
    ) -> None:
        transport = AsyncTransport(http, url, token, timeout, retries)
        self._sessions = transport.sessions
        self.pubsub = Pubsub(transport)
        self.mq = Mq(transport)
        self.kv = Kv(transport)
        self.org = Org(transport)
        self.queue = AsyncQueue(transport)

    async def aclose(self) -> None:
        await self._sessions.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.aclose()
