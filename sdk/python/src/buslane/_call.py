"""An operation is written once, as a description of its HTTP call.

`@operation` turns the description into a blocking method on a surface whose transport blocks, and
into a coroutine on one whose transport is async. Type checkers see the same difference.
"""

from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from functools import wraps
from types import MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, overload
from urllib.parse import quote

from ._wire import Reader

if TYPE_CHECKING:
    from ._transport import AsyncTransport, Transport

P = ParamSpec("P")
T = TypeVar("T")
Via = TypeVar("Via", "Transport", "AsyncTransport", None)


@dataclass(frozen=True)
class Call(Generic[T]):
    method: str
    path: str
    read: Reader[T]
    body: Mapping[str, Any] | None = None
    query: Mapping[str, Any] | None = None
    headers: Mapping[str, str] | None = None
    # Trace headers, in place of those of the delivery being handled.
    trace: Mapping[str, str] | None = None
    # Whether it may be sent again when nobody knows if it took effect. A GET always may.
    repeatable: bool = False
    # How long the server may hold the call on purpose, on top of the client's timeout.
    wait_ms: int = 0
    # The result when that wait runs out, for a route that says so with a 408.
    on_timeout: Callable[[], T] | None = None
    # Given its result or its error, a call to make in its place, if this one was of no use.
    instead: Callable[[Any], "Call[T] | None"] = lambda _outcome: None


def path(template: str, *names: str) -> str:
    """Fills each `{}` with a name, as exactly one segment."""
    for name in names:
        # URLs drop these segments: deleting the key "." would delete its bucket.
        if name in ("", ".", ".."):
            raise ValueError(f"{name!r} is not a name")
    return template.format(*(quote(name, safe="") for name in names))


class Surface(Generic[Via]):
    """A set of operations. With no transport, each returns its `Call` unsent."""

    def __init__(self, transport: Via) -> None:
        self._transport: Via = transport


class operation(Generic[P, T]):
    def __init__(self, describe: Callable[Concatenate[Any, P], Call[T]]) -> None:
        @wraps(describe)
        def method(surface: Surface[Any], /, *args: P.args, **kwargs: P.kwargs) -> Any:
            call = describe(surface, *args, **kwargs)
            return call if surface._transport is None else surface._transport.send(call)

        self._method = method

    @overload
    def __get__(self, surface: None, owner: type) -> Callable[..., Any]: ...
    @overload
    def __get__(self, surface: Surface[None], owner: type) -> Callable[P, Call[T]]: ...
    @overload
    def __get__(self, surface: Surface["Transport"], owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(
        self, surface: Surface["AsyncTransport"], owner: type
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, surface: object, owner: type) -> Any:
        return self._method if surface is None else MethodType(self._method, surface)
