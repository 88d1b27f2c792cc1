"""JSON in and out. Answers become dataclasses, and fields that a newer server adds are ignored."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from datetime import datetime
from decimal import Decimal
from functools import cache
from itertools import accumulate
from types import NoneType, UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

from ._errors import ProtocolError, TooDeepError

T = TypeVar("T")
Reader = Callable[[Any], T]

# The server's time for something that has not happened.
_NEVER = "0001-01-01T00:00:00Z"
# Of a reason, as JSON writes it.
_MAX_REASON_BYTES = 4096


def dump(body: Mapping[str, Any]) -> bytes:
    text = json.dumps(body, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    # Half a surrogate pair has no UTF-8 form, and its backslash form is a JSON escape.
    return text.encode(errors="backslashreplace")


def load(content: bytes, read: Reader[T]) -> T:
    try:
        return read(json.loads(content, parse_int=_integer) if content else None)
    except RecursionError as error:
        raise TooDeepError(f"cannot read the server's answer: {error}") from error
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise ProtocolError(f"cannot read the server's answer: {error}") from error


def _integer(digits: str) -> int | Decimal:
    """`int` refuses thousands of digits, and one such payload must not fail its whole batch."""
    try:
        return int(digits)
    except ValueError:
        return Decimal(digits)


def present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def timestamp(time: datetime) -> str:
    if time.utcoffset() is None:
        raise ValueError(f"{time} has no time zone")
    return time.isoformat()


def reason_text(reason: object) -> str | None:
    """Any value as a reason that the server takes, so that none can prevent a settlement."""
    if reason is None:
        return None
    try:
        text = str(reason)[:_MAX_REASON_BYTES].encode(errors="replace").decode()
    except Exception:  # noqa: BLE001 - `__str__` may raise anything
        text = type(reason).__name__
    sizes = accumulate(len(json.dumps(one, ensure_ascii=False).encode()) - 2 for one in text)
    return text[: sum(size <= _MAX_REASON_BYTES for size in sizes)] or None


def nothing(_answer: object) -> None:
    """Reads an answer that says no more than its status."""


def confirmed(read: Reader[T]) -> Reader[T]:
    """Requires `"ok": true`, without which any proxy's 200 would pass for this answer."""

    def read_confirmed(answer: Any) -> T:
        if answer["ok"] is not True:
            raise ValueError("it is no confirmation")
        return read(answer)

    return read_confirmed


def reader(kind: type[T], member: str | None = None) -> Reader[T]:
    """Reads an answer, or one member of it, as `kind`."""
    read = cast(Reader[T], _reader(cast(Any, kind)))
    return read if member is None else lambda answer: read(answer[member])


@cache
def _reader(kind: Any) -> Reader[Any]:
    if get_origin(kind) is UnionType:
        (inner,) = (_reader(option) for option in get_args(kind) if option is not NoneType)
        is_time = datetime in get_args(kind)
        return lambda value: None if value is None or is_time and value == _NEVER else inner(value)
    if get_origin(kind) is list:
        item = _reader(get_args(kind)[0])
        return lambda values: [item(value) for value in values]
    if get_origin(kind) is dict and dataclasses.is_dataclass(get_args(kind)[1]):
        member = _reader(get_args(kind)[1])
        return lambda values: {name: member(value) for name, value in values.items()}
    if kind is datetime:
        return datetime.fromisoformat
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return _dataclass_reader(kind)
    return lambda value: value


def _dataclass_reader(kind: type) -> Reader[Any]:
    # /v1/mq spells its fields in snake case, and the other surfaces in camel case.
    members = {
        spelling: (name, _reader(hint))
        for name, hint in get_type_hints(kind).items()
        for spelling in (name, _camel_case(name))
    }

    def read(answer: Mapping[str, Any]) -> Any:
        known = ((members[key], value) for key, value in answer.items() if key in members)
        return kind(**{name: read_member(value) for (name, read_member), value in known})

    return read


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)
