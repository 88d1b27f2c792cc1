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
class ListedBucket(Bucket):
    max_value: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class BucketPage:
    buckets: list[ListedBucket]
    total: int


@dataclass(frozen=True, kw_only=True)
class KeyPage:
    """`next` is the `after` of the following page. Only None means the end: a page may be short."""

    keys: list[str]
    next: str | None = None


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
    def list_buckets(self, *, limit: int = 100, offset: int = 0) -> Call[BucketPage]:
        return Call("GET", "/v1/kv", reader(BucketPage), query=present(limit=limit, offset=offset))

    @operation
    def list_keys(
        self, bucket: str, *, prefix: str = "", after: str | None = None, limit: int = 100
    ) -> Call[KeyPage]:
        """The keys that have a value, sorted."""
        # With no query at all, the bucket "health" would be the server's probe.
        query = present(prefix=prefix or None, after=after, limit=limit)
        return Call("GET", path("/v1/kv/{}", bucket), reader(KeyPage), query=query)

    @operation
    def put(self, bucket: str, key: str, value: str, *, revision: int | None = None) -> Call[int]:
        """Returns the new revision.

        Raises `RevisionMismatchError` unless the key is at `revision`. 0 means that it has no value.
        """
        # The server would read None as no value, and store an empty one.
        if not isinstance(value, str):
            raise TypeError(f"a value must be a str, not {type(value).__name__}")
        body = present(value=value, revision=revision)
        return Call("PUT", _key(bucket, key), reader(int, "revision"), body)

    @operation
    def get(self, bucket: str, key: str) -> Call[Entry]:
        """Raises `NotFoundError` for a key that is unwritten, expired or deleted."""
        return Call("GET", _key(bucket, key), reader(Entry))

    @operation
    def delete(self, bucket: str, key: str, *, revision: int | None = None) -> Call[None]:
        """`revision` is a condition, as for `put`."""
        return Call("DELETE", _key(bucket, key), nothing, query=present(revision=revision))

    @operation
    def history(self, bucket: str, key: str) -> Call[list[Entry]]:
        """The revisions still held, oldest first, deletions included."""
        return Call("GET", _key(bucket, key) + "/history", reader(list[Entry], "data"))


def _key(bucket: str, key: str) -> str:
    return path("/v1/kv/{}/{}", bucket, key)
