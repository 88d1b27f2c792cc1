"""The single calls of /v1/queue. Those that publish, consume and settle are written here."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

from ._call import Call, Via, operation
from ._errors import ApiError, refusal
from ._failures import FailureOperations
from ._management import ManagementOperations, topic_path
from ._payload import Encoding, payload_fields
from ._queue_types import Delivery, Lease, MessagePage, Outgoing, Published
from ._schedules import ScheduleOperations
from ._trace import trace_headers
from ._wire import Reader, confirmed, nothing, present, reader, reason_text, timestamp

T = TypeVar("T")


class QueueOperations(ManagementOperations[Via], FailureOperations[Via], ScheduleOperations[Via]):
    @operation
    def publish(
        self,
        topic: str,
        payload: Any,
        *,
        headers: Mapping[str, str] | None = None,
        partition_key: str | None = None,
        dedup_id: str | None = None,
        delay_ms: int | None = None,
        deliver_at: datetime | None = None,
        encoding: Encoding | None = None,
        traceparent: str | None = None,
        tracestate: str | None = None,
    ) -> Call[Published]:
        """Stores any JSON value, or bytes. Retries share a `dedup_id`, random if none is given.

        With an `encoding`, `payload` is a str that stands for bytes, as a message's is.
        A topic that sends to an outside broker takes none, so there it is not tried again.
        In a handler, the default `traceparent` and `tracestate` are those of its delivery.
        """
        message = Outgoing(
            payload,
            headers=headers,
            partition_key=partition_key,
            dedup_id=dedup_id,
            delay_ms=delay_ms,
            deliver_at=deliver_at,
            encoding=encoding,
        )
        plain = _outgoing(message)
        return _publishing(
            "publish",
            reader(Published),
            {"topic": topic, **_with_dedup_id(plain)},
            {"topic": topic, **plain},
            trace_headers(traceparent, tracestate),
        )

    @operation
    def publish_batch(
        self,
        topic: str,
        messages: Iterable[Outgoing],
        *,
        traceparent: str | None = None,
        tracestate: str | None = None,
    ) -> Call[list[Published | ApiError]]:
        """Stores 1 to 1000 messages. One that is refused has its error in its place."""
        plain = [_outgoing(message) for message in messages]
        return _publishing(
            "publish-batch",
            _results(reader(Published)),
            {"topic": topic, "messages": [_with_dedup_id(message) for message in plain]},
            {"topic": topic, "messages": plain},
            trace_headers(traceparent, tracestate),
        )

    @operation
    def consume(
        self,
        topic: str | Sequence[str],
        *,
        group: str = "default",
        max_messages: int = 1,
        wait_ms: int = 0,
        lease_ms: int | None = None,
    ) -> Call[list[Delivery]]:
        """Leases what is ready, waiting up to `wait_ms` for a first message.

        Of several topics, most urgent first, it takes from the first that has anything.
        `lease_ms` is the lease of these deliveries, in place of the group's.
        """
        source = {"topic": topic} if isinstance(topic, str) else {"topics": list(topic)}
        body = source | present(
            consumerGroup=group, maxMessages=max_messages, waitMs=wait_ms, leaseMs=lease_ms
        )
        read = reader(list[Delivery], "messages")
        return Call("POST", "/v1/queue/consume", read, body, repeatable=True, wait_ms=wait_ms)

    @operation
    def ack(self, lease: Lease | str) -> Call[None]:
        """Ends the message for its group. `lease` is a delivery, an extension, or their token."""
        return _repeatable("ack", confirmed(nothing), _about(lease))

    @operation
    def ack_batch(self, leases: Iterable[Lease | str]) -> Call[list[ApiError | None]]:
        """Acks 1 to 1000 deliveries. One that is refused has its error in its place."""
        body = {"deliveryTokens": [_token(lease) for lease in leases]}
        return _repeatable("ack-batch", _results(nothing), body)

    @operation
    def nack(
        self,
        lease: Lease | str,
        *,
        requeue: bool = True,
        delay_ms: int | None = None,
        reason: str | None = None,
    ) -> Call[None]:
        """Brings the message back after `delay_ms`. Without `requeue`, dead-letters it.

        `reason` becomes its `last_error`.
        """
        body = _about(lease, requeue=requeue, delayMs=delay_ms, reason=reason_text(reason))
        return _repeatable("nack", confirmed(nothing), body)

    @operation
    def extend(self, lease: Lease | str, *, lease_ms: int | None = None) -> Call[Lease]:
        """Starts a whole new lease, of `lease_ms` if given. Use the one returned from now on."""
        return _repeatable("extend", reader(Lease), _about(lease, leaseMs=lease_ms))

    @operation
    def dead_letter(self, lease: Lease | str, reason: str | None = None) -> Call[str]:
        """Moves the message to its group's dead-letter topic, and returns that topic's name.

        A reason is cut to the 4 KiB that the server takes.
        """
        body = _about(lease, reason=reason_text(reason))
        return _repeatable("dead-letter", reader(str, "topic"), body)

    @operation
    def read(
        self, topic: str, *, after: str | None = None, limit: int = 100, wait_ms: int = 0
    ) -> Call[MessagePage]:
        """Reads past an offset, or from the oldest message. Takes no lease and moves no group."""
        query = present(after=after, limit=limit, waitMs=wait_ms)
        route = topic_path(topic) + "/message"
        return Call("GET", route, reader(MessagePage), query=query, wait_ms=wait_ms)


def _repeatable(verb: str, read: Reader[T], body: Mapping[str, Any]) -> Call[T]:
    return Call("POST", f"/v1/queue/{verb}", read, body, repeatable=True)


def _token(lease: Lease | str) -> str:
    return lease if isinstance(lease, str) else lease.delivery_token


def _about(lease: Lease | str, **fields: Any) -> dict[str, Any]:
    return present(deliveryToken=_token(lease), **fields)


def _outgoing(message: Outgoing) -> dict[str, Any]:
    return payload_fields(message.payload, message.encoding) | present(
        headers=dict(message.headers) if message.headers else None,
        partitionKey=message.partition_key,
        dedupId=message.dedup_id,
        delayMs=message.delay_ms,
        deliverAt=None if message.deliver_at is None else timestamp(message.deliver_at),
    )


def _with_dedup_id(message: dict[str, Any]) -> dict[str, Any]:
    return {"dedupId": uuid.uuid4().hex} | message


def _publishing(
    verb: str,
    read: Reader[T],
    body: Mapping[str, Any],
    plain_body: Mapping[str, Any],
    trace: Mapping[str, str],
) -> Call[T]:
    """A topic that sends out refuses every message with a `dedupId`, and gets them without ours."""
    route = f"/v1/queue/{verb}"

    def instead(outcome: object) -> Call[T] | None:
        outcomes = outcome if isinstance(outcome, list) else [outcome]
        errors = [one for one in outcomes if isinstance(one, ApiError)]
        sends_out = any("takes no dedupId" in error.detail for error in errors)
        is_of_no_use = sends_out and len(errors) == len(outcomes) and body != plain_body
        return Call("POST", route, read, plain_body, trace=trace) if is_of_no_use else None

    return Call("POST", route, read, body, trace=trace, repeatable=True, instead=instead)


def _results(read: Reader[T]) -> Reader[list[T | ApiError]]:
    def read_one(result: Mapping[str, Any]) -> T | ApiError:
        error = result.get("error")
        return refusal(error["status"], error) if error else read(result)

    return lambda answer: [read_one(result) for result in answer["results"]]
