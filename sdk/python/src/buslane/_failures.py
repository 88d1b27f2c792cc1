"""Finding one message of /v1/queue, and cancelling, retrying, redriving or discarding it."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from ._call import Call, Surface, Via, operation, path
from ._management import group_path, topic_path
from ._queue_types import Message, MessagePage, Redriven
from ._wire import nothing, present, reader, timestamp

_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True, kw_only=True)
class MessageStatus:
    """Where a message stands in one group. `delivered` is held by a worker, or perhaps acked."""

    state: Literal["waiting", "delayed", "delivered", "retrying", "dead", "settled"]
    delivery_count: int | None = None
    last_error: str | None = None
    next_attempt_at: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class MessageInfo(Message):
    groups: dict[str, MessageStatus]


@dataclass(frozen=True, kw_only=True)
class SearchPage(MessagePage):
    """A page may be empty before the end. Pass `next` as `after` until `done`."""

    done: bool


@dataclass(frozen=True, kw_only=True)
class FailingMessage(Message):
    """It has no `next_attempt_at` while a worker holds it."""

    delivery_count: int
    last_error: str | None = None
    next_attempt_at: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class FailingPage:
    """`next` is the `after` of the following page, and None at the end."""

    messages: list[FailingMessage]
    next: str | None = None


@dataclass(frozen=True, kw_only=True)
class DeadLetterReason:
    reason: str
    topic: str
    consumer_group: str
    count: int


@dataclass(frozen=True, kw_only=True)
class DeadLetterSummary:
    """The most frequent reason is first. `partial` says that some are left out."""

    total: int
    reasons: list[DeadLetterReason]
    partial: bool


@dataclass(frozen=True, kw_only=True)
class Discarded:
    discarded: int
    remaining: int


class FailureOperations(Surface[Via]):
    @operation
    def get_message(self, topic: str, message_id: str) -> Call[MessageInfo]:
        """The message, with its state in each group. Raises `NotFoundError` once it is gone."""
        return Call("GET", _message(topic, message_id), reader(MessageInfo))

    @operation
    def delete_message(self, topic: str, message_id: str) -> Call[None]:
        """No group or reader gets the message afterwards, delayed or not."""
        return Call("DELETE", _message(topic, message_id), nothing)

    @operation
    def search(
        self,
        topic: str,
        *,
        contains: str | None = None,
        state: Literal["delayed", "waiting"] | None = None,
        since: datetime | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> Call[SearchPage]:
        """The messages that meet every condition. `waiting` finds unsettled dead letters."""
        # With no condition it would be a plain read, whose answer has no `done`.
        since = since or (None if contains or state else _EPOCH)
        query = present(contains=contains or None, state=state, after=after, limit=limit)
        if since:
            query["from"] = timestamp(since)
        return Call("GET", topic_path(topic) + "/message", reader(SearchPage), query=query)

    @operation
    def list_failing(
        self, topic: str, group: str = "default", *, after: str | None = None, limit: int = 100
    ) -> Call[FailingPage]:
        """The group's messages that have failed and are not settled, oldest first."""
        query = present(after=after, limit=limit)
        return Call("GET", group_path(topic, group) + "/failing", reader(FailingPage), query=query)

    @operation
    def retry(
        self, topic: str, group: str = "default", *, message_ids: Iterable[str] | None = None
    ) -> Call[int]:
        """Ends the backoff of these failing messages, or of all, and returns how many."""
        body = present(messageIds=_ids(message_ids))
        return Call("POST", group_path(topic, group) + "/retry", reader(int, "retried"), body)

    @operation
    def count_dead_letters(self, topic: str) -> Call[DeadLetterSummary]:
        """What waits in a dead-letter topic, by reason."""
        return Call("GET", topic_path(topic) + "/dead-letters", reader(DeadLetterSummary))

    @operation
    def redrive(
        self,
        topic: str,
        *,
        max_messages: int | None = None,
        message_ids: Iterable[str] | None = None,
        reason: str | None = None,
    ) -> Call[Redriven]:
        """Sends the messages of a dead-letter topic back to the groups they came from.

        Either `message_ids` or an exact `reason` chooses among them.
        """
        body = present(
            topic=topic, maxMessages=max_messages, messageIds=_ids(message_ids), reason=reason
        )
        return Call("POST", "/v1/queue/redrive", reader(Redriven), body)

    @operation
    def discard(
        self, topic: str, *, message_ids: Iterable[str] | None = None, reason: str | None = None
    ) -> Call[Discarded]:
        """Settles the dead letters with these ids, or with this exact reason, or else all."""
        body = present(topic=topic, messageIds=_ids(message_ids), reason=reason)
        return Call("POST", "/v1/queue/discard", reader(Discarded), body)


def _message(topic: str, message_id: str) -> str:
    return topic_path(topic) + path("/message/{}", message_id)


def _ids(message_ids: Iterable[str] | None) -> list[str] | None:
    """An empty choice is sent, and refused: left out, it would mean all."""
    if isinstance(message_ids, str):
        raise TypeError("message_ids must be a list of ids, not one str")
    return None if message_ids is None else list(message_ids)
