"""The one worker loop. The blocking client runs it too, with calls and handlers on threads.

It leases only what it can start at once, and never abandons a poll, whose answer may already be on
its way. So stopping has nothing to hand back, and costs no message a delivery.
"""

import asyncio
import itertools
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from ._call import Call
from ._errors import BuslaneError, NetworkError, TooDeepError
from ._forks import forks_end_here
from ._outcome import finish
from ._queue import QueueOperations
from ._queue_types import Delivery, Lease
from ._signals import Stop
from ._trace import current_trace, trace_headers
from ._transport import AsyncTransport, Transport, backoff, pause_after
from ._wire import reason_text

T = TypeVar("T")

_logger = logging.getLogger("buslane")
_CALLS = QueueOperations(None)
# An idle worker takes this long to stop.
_POLL_MS = 2000
_LARGEST_BATCH = 1000
_LONGEST_DELAY_MS = 30 * 24 * 3_600_000
_LONGEST_REASON = 256
# The bounds of the time for which an attempt to extend or settle is the only one.
_SHORTEST_SHARE_SECONDS = 0.1
_LONGEST_SHARE_SECONDS = 5.0
# Even when the lease looks over, an attempt gets this long: only the server's clock counts.
_LAST_ATTEMPT_SECONDS = 2.0


class Reject(Exception):
    """Raised by a handler to dead-letter its message at once, with the text as the reason."""


class Attempt(Protocol):
    def __call__(self, call: Call[T], on_new_connection: bool, /) -> Awaitable[T]: ...


@dataclass
class _Held:
    message_id: str
    lease: Lease
    # On the monotonic clock.
    deadline: float

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()


@dataclass(kw_only=True)
class Worker:
    transport: Transport | AsyncTransport
    attempt: Attempt
    topic: str | Sequence[str]
    group: str
    lease_ms: int | None
    handler: Callable[[Delivery], Awaitable[object]]
    concurrency: int
    backoff_ms: int
    max_backoff_ms: int
    stop: Stop

    def __post_init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()
        self._is_cancelled = False
        self._exit: BaseException | None = None
        self._largest_batch = _LARGEST_BATCH

    async def run(self) -> None:
        """One cancellation is a graceful stop. A second one cancels the handlers."""
        serving = asyncio.create_task(self._serve())
        try:
            await asyncio.shield(serving)
        except asyncio.CancelledError:
            self._is_cancelled = True
            try:
                await serving
            finally:
                for task in self._running:
                    task.cancel()
            raise
        if self._exit:
            raise self._exit

    def _is_stopping(self) -> bool:
        return self._is_cancelled or self._exit is not None or self.stop.is_set()

    async def _serve(self) -> None:
        # A worker that a handler has started is no part of that handler's trace.
        current_trace.set(None)
        try:
            while not self._is_stopping():
                if len(self._running) >= self.concurrency:
                    await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED)
                    continue
                for delivery in await self._poll():
                    task = asyncio.create_task(self._process(delivery))
                    self._running.add(task)
                    task.add_done_callback(self._running.discard)
        except Exception:
            await self._drain()
            raise
        await self._drain()

    async def _drain(self) -> None:
        if self._running:
            await asyncio.wait(self._running)

    async def _poll(self) -> list[Delivery]:
        failures = itertools.count(1)
        while not self._is_stopping():
            room = min(self.concurrency - len(self._running), self._largest_batch)
            call = _CALLS.consume(
                self.topic,
                group=self.group,
                max_messages=room,
                wait_ms=_POLL_MS,
                lease_ms=self.lease_ms,
            )
            try:
                return await self.attempt(call, False)
            except BuslaneError as error:
                if isinstance(error, TooDeepError):
                    # A payload nested too deeply for Python must use up its deliveries alone.
                    self._largest_batch = 1
                elif self.transport.is_final(error):
                    raise
                _logger.warning("cannot consume from %r, and will try again: %s", self.topic, error)
                resume = time.monotonic() + pause_after(error, next(failures))
            while time.monotonic() < resume and not self._is_stopping():
                await asyncio.sleep(0.1)
        return []

    async def _process(self, delivery: Delivery) -> None:
        # This task's own context, which the handler, the extensions and the settlement inherit.
        current_trace.set(trace_headers(delivery.traceparent, delivery.tracestate))
        held = _Held(delivery.message_id, delivery, self._deadline(delivery))
        handling = asyncio.create_task(self._handle(delivery))
        try:
            # Extending and settling share this task, so no extension can land after a nack.
            await self._keep_leased(held, handling)
            await self._send_in_time(held, (await handling)(held.lease))
        except Exception as error:  # noqa: BLE001 - the other messages must go on
            _logger.warning("cannot settle %s, which may come again: %s", held.message_id, error)
        finally:
            handling.cancel()

    async def _handle(self, delivery: Delivery) -> Callable[[Lease], Call[Any]]:
        """Runs the handler, and returns the way to settle its message."""
        try:
            with forks_end_here():
                await finish(self.handler(delivery))
        except Reject as rejection:
            reason = (reason_text(rejection) or "").encode()[:_LONGEST_REASON]
            return lambda lease: _CALLS.dead_letter(lease, reason.decode(errors="ignore"))
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError):
                # A handler that awaited something cancelled has failed. One that we cancel has not.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
            elif not isinstance(error, Exception):
                # Such as `sys.exit`. It would end the loop now, with other messages unsettled.
                self._exit = self._exit or error
            count = delivery.delivery_count
            _logger.exception("the handler failed on %s, delivery %d", delivery.message_id, count)
            longest = min(self.max_backoff_ms, _LONGEST_DELAY_MS)
            delay_ms = round(backoff(count, self.backoff_ms, longest))
            failure = _describe(error)
            return lambda lease: _CALLS.nack(lease, delay_ms=delay_ms, reason=failure)
        return _CALLS.ack

    async def _keep_leased(self, held: _Held, handling: asyncio.Task[Any]) -> None:
        while True:
            await asyncio.wait([handling], timeout=max(held.seconds_left() / 3, 0.02))
            if handling.done():
                return
            try:
                held.lease = await self._send_in_time(held, _CALLS.extend(held.lease))
            except Exception as error:  # noqa: BLE001 - the other messages must go on
                _logger.warning("lost the lease of %s: %s", held.message_id, error)
                return
            held.deadline = self._deadline(held.lease)

    async def _send_in_time(self, held: _Held, call: Call[T]) -> T:
        """Tries for as long as the lease lasts, since its token outlives a server's restart.

        An attempt that has had its share of the time is joined by another and not cut off, as it
        may only be slow. Later attempts avoid the pool, whose connections may all be dead.
        """
        share = min(max(held.seconds_left() / 5, _SHORTEST_SHARE_SECONDS), _LONGEST_SHARE_SECONDS)
        pending: set[asyncio.Future[T]] = set()
        failure: BuslaneError = NetworkError("no answer came before the lease ran out")
        try:
            for number in itertools.count(1):
                is_last = held.seconds_left() <= 0
                pending.add(asyncio.ensure_future(self.attempt(call, number > 1)))
                done, pending = await asyncio.wait(
                    pending,
                    timeout=_LAST_ATTEMPT_SECONDS if is_last else share,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                # A success counts for more than a failure that came with it.
                for attempt in sorted(done, key=lambda attempt: attempt.exception() is not None):
                    try:
                        return attempt.result()
                    except BuslaneError as error:
                        if self.transport.is_final(error):
                            raise
                        failure = error
                if is_last:
                    break
                if done:
                    affordable = max(held.seconds_left() / 4, _SHORTEST_SHARE_SECONDS)
                    await asyncio.sleep(min(pause_after(failure, number), affordable))
            raise failure
        finally:
            for attempt in pending:
                if not attempt.cancel():
                    attempt.exception()  # Or asyncio logs it as never retrieved.

    def _deadline(self, lease: Lease) -> float:
        return time.monotonic() + self.transport.seconds_until(lease.lease_expires_at)


def _describe(error: BaseException) -> str:
    """Like the last line of a traceback."""
    kind, text = type(error).__name__, reason_text(error)
    return kind if text in (None, kind) else f"{kind}: {text}"
