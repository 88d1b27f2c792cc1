"""Where a client's token comes from: a string, a variable, a file or a function."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

Token = str | Callable[[], str]

_MAX_FILE_BYTES = 1 << 16


def token_source(token: Token | None) -> Token:
    """Resolves `env:NAME` and `file:PATH`. The result is a function if the token can change."""
    token = token or os.environ.get("BUSLANE_TOKEN")
    if isinstance(token, str) and token.startswith("env:"):
        token = os.environ.get(token.removeprefix("env:"))
    if not token:
        raise ValueError("no token: pass token= or set BUSLANE_TOKEN")
    if isinstance(token, str) and token.startswith("file:"):
        path = Path(token.removeprefix("file:").strip()).absolute()
        # A pipe can be read only once.
        return _TokenFile(path) if path.is_file() else _read(path)
    return token


def checked(token: str) -> str:
    token = token.strip("\ufeff \t\r\n")
    # httpx would refuse it too, but with the token in the message.
    if not re.fullmatch(r"[!-~]+", token):
        raise ValueError("the token must be printable ASCII without spaces")
    return token


class _TokenFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._last = _read(path)

    def __call__(self) -> str:
        # The file may be missing or empty for a moment while it is replaced.
        with suppress(OSError, ValueError):
            self._last = _read(self._path)
        return self._last


def _read(path: Path) -> str:
    with path.open("rb") as file:
        return checked(file.read(_MAX_FILE_BYTES).decode(errors="replace"))
