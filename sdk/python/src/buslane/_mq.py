"""/v1/mq. Durations are text, such as "500ms", "1h30m" or "7d"."""

from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any, Literal

from ._call import Call, Surface, Via, operation, path
from ._wire import nothing, present, reader, timestamp

_LONGEST_PULL_MS = 60_000


@dataclass(frozen=True, kw_only=True)
class StreamConfig:
    """No `subjects` means the stream's name, and a negative limit means none."""

    name: str
    subjects: list[str] = field(default_factory=list)
    retention: Literal["limits", "interest", "workqueue"] = "limits"
    storage: Literal["file", "memory"] = "file"
    max_msgs: int = -1
    max_bytes: int = -1
    max_age: str = "0"
    max_msg_size: int = -1
    num_replicas: int = 0


@dataclass(frozen=True, kw_only=True)
class StreamState:
    messages: int
    bytes: int
    first_seq: int
    first_ts: datetime | None
    last_seq: int
    last_ts: datetime | None
    consumer_count: int
    num_subjects: int
    num_deleted: int


@dataclass(frozen=True, kw_only=True)
class Stream:
    name: str
    config: StreamConfig
    state: StreamState
    created: datetime


@dataclass(frozen=True, kw_only=True)
class StreamPage:
    streams: list[Stream]
    total: int


@dataclass(frozen=True, kw_only=True)
class ConsumerConfig:
    durable_name: str
    filter_subject: str = ""
    ack_policy: Literal["explicit", "all", "none"] = "explicit"
    deliver_policy: Literal[
        "all", "last", "new", "by_start_sequence", "by_start_time", "last_per_subject"
    ] = "all"
    opt_start_seq: int = 0
    opt_start_time: datetime | None = None
    ack_wait: str = "30s"
    max_deliver: int = -1
    max_ack_pending: int = 1000
    replay_policy: Literal["instant", "original"] = "instant"
    description: str = ""


@dataclass(frozen=True, kw_only=True)
class Position:
    consumer_seq: int
    stream_seq: int


@dataclass(frozen=True, kw_only=True)
class Consumer:
    name: str
    stream_name: str
    config: ConsumerConfig
    delivered: Position
    ack_floor: Position
    num_pending: int
    num_ack_pending: int
    num_redelivered: int
    num_waiting: int
    created: datetime


@dataclass(frozen=True, kw_only=True)
class ConsumerPage:
    consumers: list[Consumer]
    total: int


@dataclass(frozen=True, kw_only=True)
class StreamMessage:
    """Only a pull sets `num_delivered` and `num_pending`."""

    subject: str
    data: str
    headers: dict[str, list[str]] = field(default_factory=dict)
    sequence: int
    timestamp: datetime
    num_delivered: int = 0
    num_pending: int = 0


@dataclass(frozen=True, kw_only=True)
class Health:
    status: Literal["ok", "degraded"]
    version: str
    uptime: str


@dataclass(frozen=True, kw_only=True)
class Info:
    server_id: str
    server_name: str
    version: str
    jetstream: bool
    max_payload: int
    streams: int


_MESSAGES = reader(list[StreamMessage], "messages")


class Mq(Surface[Via]):
    @operation
    def health(self) -> Call[Health]:
        return Call("GET", "/v1/mq/health", reader(Health))

    @operation
    def info(self) -> Call[Info]:
        return Call("GET", "/v1/mq/info", reader(Info))

    @operation
    def list_streams(self, *, limit: int = 100, offset: int = 0) -> Call[StreamPage]:
        query = present(limit=limit, offset=offset)
        return Call("GET", "/v1/mq/stream", reader(StreamPage), query=query)

    @operation
    def create_stream(self, config: StreamConfig) -> Call[Stream]:
        """Raises `ConflictError` if the name is taken by a stream with another config."""
        return Call("POST", "/v1/mq/stream", reader(Stream), _body(config), repeatable=True)

    @operation
    def get_stream(self, stream: str) -> Call[Stream]:
        return Call("GET", _stream(stream), reader(Stream))

    @operation
    def update_stream(self, config: StreamConfig) -> Call[Stream]:
        """Replaces the whole config; `dataclasses.replace` changes part of the current one."""
        body = _body(config)
        return Call("PUT", _stream(config.name), reader(Stream), body, repeatable=True)

    @operation
    def delete_stream(self, stream: str) -> Call[None]:
        return Call("DELETE", _stream(stream), nothing)

    @operation
    def purge(self, stream: str, *, filter: str | None = None, keep: int = 0) -> Call[int]:
        """Removes all but the newest `keep` messages that match, and returns how many went."""
        body = present(filter=filter, keep=keep)
        return Call("POST", _stream(stream) + "/purge", reader(int, "purged"), body)

    @operation
    def get_message(self, stream: str, seq: int) -> Call[StreamMessage]:
        return _one_message(stream, seq=seq)

    @operation
    def last_message(self, stream: str, subject: str) -> Call[StreamMessage]:
        return _one_message(stream, last_by_subject=subject)

    @operation
    def read(
        self, stream: str, subject: str = ">", *, seq: int = 1, limit: int = 100
    ) -> Call[list[StreamMessage]]:
        """The messages that match `subject`, from `seq` upward. Moves no consumer."""
        query = present(next_by_subject=subject, seq=seq, limit=limit)
        return Call("GET", _stream(stream) + "/message", _MESSAGES, query=query)

    @operation
    def delete_message(self, stream: str, seq: int) -> Call[None]:
        return Call("DELETE", _stream(stream) + path("/message/{}", str(seq)), nothing)

    @operation
    def list_consumers(
        self, stream: str, *, limit: int = 100, offset: int = 0
    ) -> Call[ConsumerPage]:
        query = present(limit=limit, offset=offset)
        return Call("GET", _stream(stream) + "/consumer", reader(ConsumerPage), query=query)

    @operation
    def create_consumer(self, stream: str, config: ConsumerConfig) -> Call[Consumer]:
        """Raises `ConflictError` if the name is taken by a consumer with another config."""
        body = _body(config)
        if config.opt_start_time:
            body["opt_start_time"] = timestamp(config.opt_start_time)
        return Call("POST", _stream(stream) + "/consumer", reader(Consumer), body, repeatable=True)

    @operation
    def get_consumer(self, stream: str, consumer: str) -> Call[Consumer]:
        return Call("GET", _consumer(stream, consumer), reader(Consumer))

    @operation
    def delete_consumer(self, stream: str, consumer: str) -> Call[None]:
        return Call("DELETE", _consumer(stream, consumer), nothing)

    @operation
    def pull(
        self,
        stream: str,
        consumer: str,
        *,
        batch: int = 1,
        expires: str = "30s",
        no_wait: bool = False,
    ) -> Call[list[StreamMessage]]:
        """Takes and acknowledges up to `batch` messages. Returns `[]` if none came in time."""
        body = present(batch=batch, expires=expires, no_wait=no_wait)
        route = _consumer(stream, consumer) + "/next"
        wait_ms = 0 if no_wait else _LONGEST_PULL_MS
        return Call("POST", route, _MESSAGES, body, wait_ms=wait_ms, on_timeout=list)


def _body(config: StreamConfig | ConsumerConfig | Stream | Consumer) -> dict[str, Any]:
    if isinstance(config, Stream | Consumer):
        raise TypeError(f"pass the .config of this {type(config).__name__}, not the whole of it")
    return asdict(config)


def _stream(stream: str) -> str:
    return path("/v1/mq/stream/{}", stream)


def _consumer(stream: str, consumer: str) -> str:
    return _stream(stream) + path("/consumer/{}", consumer)


def _one_message(stream: str, **query: str | int) -> Call[StreamMessage]:
    route = _stream(stream) + "/message"
    return Call("GET", route, lambda answer: _MESSAGES(answer)[0], query=query)
