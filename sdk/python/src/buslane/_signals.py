"""Turns the first SIGINT or SIGTERM into a request to stop, for every worker on the main thread."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol


class Stop(Protocol):
    """A `threading.Event`, an `asyncio.Event`, or anything like them."""

    def is_set(self) -> bool: ...


@dataclass(frozen=True)
class Either:
    first: Stop
    second: Stop

    def is_set(self) -> bool:
        return self.first.is_set() or self.second.is_set()


_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_listening: set[threading.Event] = set()
_replaced: dict[signal.Signals, Any] = {}
# The signal mask of each thread that is in the middle of a fork.
_masks: dict[int, set[int | signal.Signals]] = {}


@contextmanager
def stop_on_signal() -> Iterator[Stop]:
    """Leaves alone a signal that the application handles. A second signal acts as usual."""
    stop = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield stop
        return
    _listening.add(stop)
    for number in _SIGNALS:
        if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
            _replaced[number] = signal.signal(number, _on_signal)
    try:
        yield stop
    finally:
        _listening.discard(stop)
        if not _listening:
            _restore()


def _on_signal(_number: int, _frame: object) -> None:
    _restore()
    for stop in _listening:
        stop.set()


def _restore() -> None:
    while _replaced:
        number, handler = _replaced.popitem()
        if signal.getsignal(number) is _on_signal:
            signal.signal(number, handler)


def _before_fork() -> None:
    """A signal sent to a new child waits until the child has its usual handlers back."""
    if _replaced:
        _masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)


def _after_fork() -> None:
    if (mask := _masks.pop(threading.get_ident(), None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _after_fork_in_child() -> None:
    _listening.clear()
    _restore()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
