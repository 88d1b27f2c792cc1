"""What goes into and comes out of /v1/queue."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import Any, Literal

from ._payload import Encoding, decoded


@dataclass(frozen=True)
class Outgoing:
    """One message of a batch."""

    payload: Any
    _: KW_ONLY
    headers: Mapping[str, str] | None = None
    partition_key: str | None = None
    dedup_id: str | None = None
    delay_ms: int | None = None
    deliver_at: datetime | None = None
    encoding: Encoding | None = None


@dataclass(frozen=True, kw_only=True)
class Published:
    """`duplicate` means that an earlier publish, or an earlier attempt of this one, stored it."""

    message_id: str
    duplicate: bool = False


@dataclass(frozen=True, kw_only=True)
class DeadLetter:
    """Why, and from where, a message came to a dead-letter topic."""

    reason: str
    topic: str
    consumer_group: str
    delivery_count: int
    at: datetime
    last_error: str | None = None


@dataclass(frozen=True, kw_only=True)
class RawHeader:
    """A header of a Kafka record. `value` is in base64."""

    name: str
    value: str | None = None


@dataclass(frozen=True, kw_only=True)
class Message:
    """With an `encoding`, `payload` is a str that stands for raw bytes.

    A Kafka record without a value has the encoding `none`, and `None` as its payload.
    """

    message_id: str
    topic: str
    payload: Any
    headers: dict[str, str]
    offset: str
    published_at: datetime
    partition_key: str | None = None
    encoding: str | None = None
    dead_letter: DeadLetter | None = None
    # The W3C trace context of its publish.
    traceparent: str | None = None
    tracestate: str | None = None
    # Only while it is delayed.
    deliver_at: datetime | None = None
    # Only a Kafka record has these: its own time in milliseconds, and what is not plain text.
    timestamp: int | None = None
    partition_key_encoding: str | None = None
    raw_headers: list[RawHeader] | None = None

    def payload_bytes(self) -> bytes:
        """The raw bytes that `payload` stands for. Raises `TypeError` if it has no `encoding`."""
        return decoded(self.payload, self.encoding)


@dataclass(frozen=True, kw_only=True)
class Lease:
    delivery_token: str = field(repr=False)
    lease_expires_at: datetime


@dataclass(frozen=True, kw_only=True)
class Delivery(Message, Lease):
    """A message under a lease. `delivery_count` starts at 1."""

    delivery_count: int


@dataclass(frozen=True, kw_only=True)
class MessagePage:
    """`next` is the `after` of the following read."""

    messages: list[Message]
    next: str


@dataclass(frozen=True, kw_only=True)
class Redriven:
    moved: int
    remaining: int


@dataclass(frozen=True)
class Filter:
    """Passes a message that has each header with one of its values. A value may end in `*`.

    `Filter({})` passes everything, so setting it removes a filter.
    """

    headers: Mapping[str, list[str]] = field(hash=False)


@dataclass(frozen=True, kw_only=True)
class Group:
    name: str
    backlog: int
    in_flight: int
    oldest_age_ms: int
    oldest_offset: str | None = None
    deliveries: int | None = None
    lease_ms: int
    max_deliveries: int
    dead_letter_topic: str
    start_at: Literal["beginning", "new"]
    filter: Filter | None = None


@dataclass(frozen=True)
class Binding:
    """Ties a topic to a backend that the operator has configured. `name` is the outside one."""

    backend: str
    _: KW_ONLY
    direction: Literal["both", "in", "out"] = "both"
    name: str | None = None


@dataclass(frozen=True, kw_only=True)
class BindingInfo(Binding):
    state: Literal["connecting", "active", "paused", "failing"]
    last_error: str | None = None


@dataclass(frozen=True, kw_only=True)
class KafkaGroup:
    name: str
    backlog: int


@dataclass(frozen=True, kw_only=True)
class Topic:
    """`delayed` is how many of its `messages` wait out a publish delay."""

    name: str
    messages: int
    delayed: int
    bytes: int
    last_offset: str | None = None
    groups: list[Group]
    retention_ms: int
    max_bytes: int | None = None
    dedup_window_ms: int
    storage: Literal["file", "memory"]
    binding: BindingInfo | None = None
    ordered: bool = False
    partitions: int = 1
    kafka_groups: list[KafkaGroup] | None = None


@dataclass(frozen=True, kw_only=True)
class TopicPage:
    topics: list[Topic]
    total: int


@dataclass(frozen=True)
class Webhook:
    """A trigger's target: each message is one signed POST to `url`."""

    url: str
    _: KW_ONLY
    headers: Mapping[str, str] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class OpenWop:
    """A trigger's target: each message is one run of a workflow on the OpenWOP host at `url`."""

    url: str
    _: KW_ONLY
    api_key: str = field(repr=False)
    workflow_id: str


@dataclass(frozen=True, kw_only=True)
class Target:
    """A target as the server shows it, without credentials."""

    kind: str
    url: str
    workflow_id: str | None = None
    header_names: list[str] = field(default_factory=list, hash=False)


@dataclass(frozen=True, kw_only=True)
class Trigger:
    """`secret` signs a webhook's calls. Only the answer that creates the trigger has it."""

    name: str
    topic: str
    consumer_group: str
    target: Target
    concurrency: int
    timeout_ms: int
    backoff_ms: int
    settle: Literal["auto", "manual"]
    paused: bool
    state: Literal["active", "paused", "failing", "blocked"]
    last_error: str | None = None
    last_error_at: datetime | None = None
    secret: str | None = field(default=None, repr=False)
    start_at: Literal["beginning", "new"] = "beginning"
    filter: Filter | None = None
    successes: int = 0
    failures: int = 0


@dataclass(frozen=True, kw_only=True)
class TriggerPage:
    triggers: list[Trigger]
    total: int


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One call of a trigger. It has a `status` if the target answered."""

    at: datetime
    message_id: str
    status: int | None = None
    error: str | None = None
    duration_ms: int
