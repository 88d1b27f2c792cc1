"""Raw bytes, which travel in JSON as a string beside an `encoding`."""

import base64
from typing import Any, Literal

from ._wire import present

Encoding = Literal["text", "base64", "none"]


def payload_fields(payload: Any, encoding: Encoding | None) -> dict[str, Any]:
    if not isinstance(payload, bytes | bytearray | memoryview):
        return {"payload": payload} | present(encoding=encoding)
    if encoding not in (None, "base64"):
        raise TypeError(f"the encoding {encoding!r} is for a str; bytes need none")
    return {"payload": base64.b64encode(bytes(payload)).decode(), "encoding": "base64"}


def decoded(payload: Any, encoding: str | None) -> bytes:
    match payload, encoding:
        case str(text), "text":
            return text.encode()
        case str(text), "base64":
            return base64.b64decode(text, validate=True)
        case None, "none":
            return b""
    raise TypeError("the payload is JSON, and not raw bytes")
