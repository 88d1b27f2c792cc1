"""/v1/kv."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ._call import Call, Surface, Via, operation, path
from ._wire import nothing, present, reader


@dataclass(frozen=True, kw_only=True)
class Bucket:
    bucket: str
    history: int
    ttl: int
    values: int


@dataclass(frozen=True, kw_only=True)
class Entry:
    key: str
    value: str
    revision: int
    created: datetime
    operation: Literal["put", "del", "purge"]


class Kv(Surface[Via]):
    @operation
    def create_bucket(
        self, bucket: str, *, history: int = 1, ttl: int = 0, max_value: int = 0
    ) -> Call[Bucket]:
        """Keeps `history` revisions of a key, each for `ttl` seconds. 0 means no limit."""
        body = present(history=history, ttl=ttl, maxValue=max_value)
        return Call("POST", path("/v1/kv/{}", bucket), reader(Bucket), body)

    @operation
    def delete_bucket(self, bucket: str) -> Call[None]:
        return Call("DELETE", path("/v1/kv/{}", bucket), nothing)

    @operation
    def put(self, bucket: str, key: str, value: str) -> Call[int]:
        """Returns the new revision."""
        # The server would read None as no value, and store an empty one.
        if not isinstance(value, str):
            raise TypeError(f"a value must be a str, not {type(value).__name__}")
        return Call("PUT", _key(bucket, key), reader(int, "revision"), {"value": value})

    @operation
    def get(self, bucket: str, key: str) -> Call[Entry]:
        """Raises `NotFoundError` for a key that is unwritten, expired or deleted."""
        return Call("GET", _key(bucket, key), reader(Entry))

    @operation
    def delete(self, bucket: str, key: str) -> Call[None]:
        return Call("DELETE", _key(bucket, key), nothing)

    @operation
    def history(self, bucket: str, key: str) -> Call[list[Entry]]:
        """The revisions still held, oldest first, deletions included."""
        return Call("GET", _key(bucket, key) + "/history", reader(list[Entry], "data"))


def _key(bucket: str, key: str) -> str:
    return path("/v1/kv/{}/{}", bucket, key)
