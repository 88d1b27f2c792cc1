"""/v1/queue/schedule."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ._call import Call, Surface, Via, operation, path
from ._payload import Encoding, decoded, payload_fields
from ._queue_types import Published
from ._wire import nothing, present, reader


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """`last_error` says why the last tick was refused. A paused schedule has no `next_run_at`."""

    name: str
    cron: str
    timezone: str
    topic: str
    payload: Any
    encoding: str | None = None
    headers: dict[str, str]
    partition_key: str | None = None
    paused: bool
    next_run_at: datetime | None = None
    last_run_at: datetime | None = None
    last_error: str | None = None

    def payload_bytes(self) -> bytes:
        """The raw bytes that `payload` stands for. Raises `TypeError` if it has no `encoding`."""
        return decoded(self.payload, self.encoding)


@dataclass(frozen=True, kw_only=True)
class SchedulePage:
    schedules: list[Schedule]
    total: int


class ScheduleOperations(Surface[Via]):
    @operation
    def list_schedules(self, *, limit: int = 100, offset: int = 0) -> Call[SchedulePage]:
        query = present(limit=limit, offset=offset)
        return Call("GET", "/v1/queue/schedule", reader(SchedulePage), query=query)

    @operation
    def get_schedule(self, name: str) -> Call[Schedule]:
        return Call("GET", _schedule(name), reader(Schedule))

    @operation
    def put_schedule(
        self,
        name: str,
        *,
        cron: str | None = None,
        timezone: str | None = None,
        topic: str | None = None,
        payload: Any = ...,
        encoding: Encoding | None = None,
        headers: Mapping[str, str] | None = None,
        partition_key: str | None = None,
        paused: bool | None = None,
    ) -> Call[Schedule]:
        """Creates the schedule, which takes `cron`, `topic` and `payload`, or changes what is given.

        A `payload` of None is JSON's null. An empty `partition_key` removes the key.
        """
        body = present(
            cron=cron,
            timezone=timezone,
            topic=topic,
            encoding=encoding,
            headers=None if headers is None else dict(headers),
            partitionKey=partition_key,
            paused=paused,
        )
        if payload is not ...:
            body |= payload_fields(payload, encoding)
        return Call("PUT", _schedule(name), reader(Schedule), body, repeatable=True)

    @operation
    def delete_schedule(self, name: str) -> Call[None]:
        return Call("DELETE", _schedule(name), nothing)

    @operation
    def run_schedule(self, name: str) -> Call[Published]:
        """Publishes the schedule's message now, even while it is paused."""
        return Call("POST", _schedule(name) + "/run", reader(Published), {})


def _schedule(name: str) -> str:
    return path("/v1/queue/schedule/{}", name)
