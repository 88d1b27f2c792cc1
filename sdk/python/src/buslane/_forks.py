"""Keeps a process that a handler forks from returning into the worker."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn


@contextmanager
def forks_end_here() -> Iterator[None]:
    """A child that leaves the block exits, with the status that it would have as a program.

    Otherwise it would settle its parent's message, or wait for threads that it does not have.
    """
    pid = os.getpid()
    try:
        yield
    except BaseException as error:
        if os.getpid() != pid:
            _exit(error)
        raise
    if os.getpid() != pid:
        _exit(SystemExit())


def _exit(cause: BaseException) -> NoReturn:
    status = 1
    try:
        if not isinstance(cause, SystemExit):
            traceback.print_exception(cause)
        elif cause.code is None or isinstance(cause.code, int):
            status = (cause.code or 0) & 0xFF
        else:
            print(cause.code, file=sys.stderr)
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
    finally:
        os._exit(status)
