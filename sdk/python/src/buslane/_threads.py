"""Threads for the blocking worker.

`ThreadPoolExecutor` will not do. A process forked from one of its threads fails as it exits, since
the executor's exit hook joins that very thread, and the hook also waits for abandoned calls.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, Self, TypeVar

T = TypeVar("T")

# A signal that lands on another thread does not wake the main one, which must run its handler.
_SIGNAL_CHECK_SECONDS = 0.1


class Threads:
    """Runs each function at once, on an idle thread or else a new one. For one event loop."""

    def __init__(self, *, daemon: bool) -> None:
        self._daemon = daemon
        self._count = 0
        self._idle = threading.Semaphore(0)
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()

    def run(self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name="buslane", daemon=self._daemon).start()
            self._count += 1
        future: Future[T] = Future()
        self._jobs.put((partial(contextvars.copy_context().run, function, *args), future))
        return asyncio.wrap_future(future)

    def _serve(self) -> None:
        while job := self._jobs.get():
            _fulfil(*job, then=self._idle.release)
            del job

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        for _ in range(self._count):
            self._jobs.put(None)


def _fulfil(function: Callable[[], T], future: Future[T], then: Callable[[], None]) -> None:
    """`then` runs before the future is done, so that the next job finds this thread idle."""
    if not future.set_running_or_notify_cancel():
        then()
        return
    try:
        result = function()
    except BaseException as error:  # noqa: BLE001 - whoever awaits the future gets it
        then()
        future.set_exception(error)
    else:
        then()
        future.set_result(result)


def run_on_own_loop(main: Callable[[], Coroutine[Any, Any, T]], stop: Callable[[], None]) -> T:
    """Leaves the calling thread's event loop and signal handlers alone, unlike `asyncio.run`.

    If a signal handler raises meanwhile, as with Ctrl-C, this calls `stop` and goes on waiting
    before it passes the exception on. A second exception is passed on at once.
    """
    future: Future[T] = Future()
    ended = threading.Event()
    run = partial(contextvars.copy_context().run, lambda: asyncio.run(main()))
    thread = threading.Thread(target=_fulfil, args=(run, future, ended.set), name="buslane")
    thread.start()

    def wait() -> None:
        while not ended.wait(_SIGNAL_CHECK_SECONDS):
            pass

    try:
        wait()
    except BaseException:
        stop()
        wait()
        raise
    return future.result()
