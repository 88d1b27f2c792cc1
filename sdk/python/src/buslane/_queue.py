"""The single calls of /v1/queue. In every `put_`, a setting left as `None` stays as it is."""

import uuid
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Literal, TypeVar

from ._call import Call, Surface, Via, operation, path
from ._errors import ApiError, refusal
from ._queue_types import (
    Binding,
    Delivery,
    Group,
    Lease,
    MessagePage,
    OpenWop,
    Outgoing,
    Published,
    Redriven,
    Topic,
    TopicPage,
    Trigger,
    TriggerPage,
    Webhook,
)
from ._wire import Reader, confirmed, nothing, present, reader, reason_text, timestamp

T = TypeVar("T")


class QueueOperations(Surface[Via]):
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
    ) -> Call[Published]:
        """Stores any JSON value. Retries share a `dedup_id`, a random one if none is given.

        A topic that sends to an outside broker takes none, so there it is not tried again.
        """
        message = Outgoing(
            payload,
            headers=headers,
            partition_key=partition_key,
            dedup_id=dedup_id,
            delay_ms=delay_ms,
        )
        plain = _outgoing(message)
        return _publishing(
            "publish",
            reader(Published),
            {"topic": topic, **_with_dedup_id(plain)},
            {"topic": topic, **plain},
        )

    @operation
    def publish_batch(
        self, topic: str, messages: Iterable[Outgoing]
    ) -> Call[list[Published | ApiError]]:
        """Stores 1 to 1000 messages. One that is refused has its error in its place."""
        plain = [_outgoing(message) for message in messages]
        return _publishing(
            "publish-batch",
            _results(reader(Published)),
            {"topic": topic, "messages": [_with_dedup_id(message) for message in plain]},
            {"topic": topic, "messages": plain},
        )

    @operation
    def consume(
        self, topic: str, *, group: str = "default", max_messages: int = 1, wait_ms: int = 0
    ) -> Call[list[Delivery]]:
        """Leases what is ready, waiting up to `wait_ms` for a first message."""
        body = present(topic=topic, consumerGroup=group, maxMessages=max_messages, waitMs=wait_ms)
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
        self, lease: Lease | str, *, requeue: bool = True, delay_ms: int | None = None
    ) -> Call[None]:
        """Brings the message back after `delay_ms`. Without `requeue`, dead-letters it."""
        body = _about(lease, requeue=requeue, delayMs=delay_ms)
        return _repeatable("nack", confirmed(nothing), body)

    @operation
    def extend(self, lease: Lease | str) -> Call[Lease]:
        """Starts a whole new lease. Use the one returned from now on."""
        return _repeatable("extend", reader(Lease), _about(lease))

    @operation
    def dead_letter(self, lease: Lease | str, reason: str | None = None) -> Call[str]:
        """Moves the message to its group's dead-letter topic, and returns that topic's name.

        A reason is cut to the 4 KiB that the server takes.
        """
        body = _about(lease, reason=reason_text(reason))
        return _repeatable("dead-letter", reader(str, "topic"), body)

    @operation
    def redrive(self, topic: str, *, max_messages: int | None = None) -> Call[Redriven]:
        """Sends the messages of a dead-letter topic back to the groups they came from."""
        body = present(topic=topic, maxMessages=max_messages)
        return Call("POST", "/v1/queue/redrive", reader(Redriven), body)

    @operation
    def read(
        self, topic: str, *, after: str | None = None, limit: int = 100, wait_ms: int = 0
    ) -> Call[MessagePage]:
        """Reads past an offset, or from the oldest message. Takes no lease and moves no group."""
        query = present(after=after, limit=limit, waitMs=wait_ms)
        route = topic_path(topic) + "/message"
        return Call("GET", route, reader(MessagePage), query=query, wait_ms=wait_ms)

    @operation
    def list_topics(self, *, limit: int = 100, offset: int = 0) -> Call[TopicPage]:
        query = present(limit=limit, offset=offset)
        return Call("GET", "/v1/queue/topic", reader(TopicPage), query=query)

    @operation
    def get_topic(self, topic: str) -> Call[Topic]:
        return Call("GET", topic_path(topic), reader(Topic))

    @operation
    def put_topic(
        self,
        topic: str,
        *,
        retention_ms: int | None = None,
        max_bytes: int | None = None,
        dedup_window_ms: int | None = None,
        storage: Literal["file", "memory"] | None = None,
        binding: Binding | None = None,
    ) -> Call[Topic]:
        """Creates the topic, or changes the settings that are given."""
        body = present(
            retentionMs=retention_ms,
            maxBytes=max_bytes,
            dedupWindowMs=dedup_window_ms,
            storage=storage,
            binding=binding
            and present(backend=binding.backend, direction=binding.direction, name=binding.name),
        )
        return Call("PUT", topic_path(topic), reader(Topic), body, repeatable=True)

    @operation
    def unbind_topic(self, topic: str) -> Call[Topic]:
        """Ends the exchange with the topic's outside broker. Both keep what they hold."""
        return Call("PUT", topic_path(topic), reader(Topic), {"binding": None}, repeatable=True)

    @operation
    def delete_topic(self, topic: str) -> Call[None]:
        return Call("DELETE", topic_path(topic), nothing)

    @operation
    def get_group(self, topic: str, group: str = "default") -> Call[Group]:
        return Call("GET", _group(topic, group), reader(Group))

    @operation
    def put_group(
        self,
        topic: str,
        group: str = "default",
        *,
        lease_ms: int | None = None,
        max_deliveries: int | None = None,
        dead_letter_topic: str | None = None,
        start_at: Literal["beginning", "new"] | None = None,
    ) -> Call[Group]:
        """Creates the group and its topic, or changes the settings that are given."""
        body = present(
            leaseMs=lease_ms,
            maxDeliveries=max_deliveries,
            deadLetterTopic=dead_letter_topic,
            startAt=start_at,
        )
        return Call("PUT", _group(topic, group), reader(Group), body, repeatable=True)

    @operation
    def delete_group(self, topic: str, group: str) -> Call[None]:
        return Call("DELETE", _group(topic, group), nothing)

    @operation
    def seek(self, topic: str, group: str, to: str | datetime) -> Call[Group]:
        """Moves a group to "beginning", "end", an offset or a time, and voids its leases."""
        body = {"to": timestamp(to) if isinstance(to, datetime) else to}
        return Call("POST", _group(topic, group) + "/seek", reader(Group), body)

    @operation
    def list_triggers(self, *, limit: int = 100, offset: int = 0) -> Call[TriggerPage]:
        query = present(limit=limit, offset=offset)
        return Call("GET", "/v1/queue/trigger", reader(TriggerPage), query=query)

    @operation
    def get_trigger(self, name: str) -> Call[Trigger]:
        return Call("GET", _trigger(name), reader(Trigger))

    @operation
    def put_trigger(
        self,
        name: str,
        *,
        topic: str | None = None,
        target: Webhook | OpenWop | None = None,
        group: str | None = None,
        concurrency: int | None = None,
        timeout_ms: int | None = None,
        backoff_ms: int | None = None,
        settle: Literal["auto", "manual"] | None = None,
        paused: bool | None = None,
    ) -> Call[Trigger]:
        """Creates the trigger, which takes `topic` and `target`, or changes what is given."""
        body = present(
            topic=topic,
            target=None if target is None else _target(target),
            consumerGroup=group,
            concurrency=concurrency,
            timeoutMs=timeout_ms,
            backoffMs=backoff_ms,
            settle=settle,
            paused=paused,
        )
        # Not repeatable: a second attempt would succeed without the secret that the first one got.
        return Call("PUT", _trigger(name), reader(Trigger), body)

    @operation
    def delete_trigger(self, name: str) -> Call[None]:
        return Call("DELETE", _trigger(name), nothing)


def topic_path(topic: str) -> str:
    return path("/v1/queue/topic/{}", topic)


def _group(topic: str, group: str) -> str:
    return topic_path(topic) + path("/group/{}", group)


def _trigger(name: str) -> str:
    return path("/v1/queue/trigger/{}", name)


def _repeatable(verb: str, read: Reader[T], body: Mapping[str, Any]) -> Call[T]:
    return Call("POST", f"/v1/queue/{verb}", read, body, repeatable=True)


def _token(lease: Lease | str) -> str:
    return lease if isinstance(lease, str) else lease.delivery_token


def _about(lease: Lease | str, **fields: Any) -> dict[str, Any]:
    return present(deliveryToken=_token(lease), **fields)


def _outgoing(message: Outgoing) -> dict[str, Any]:
    return {"payload": message.payload} | present(
        headers=dict(message.headers) if message.headers else None,
        partitionKey=message.partition_key,
        dedupId=message.dedup_id,
        delayMs=message.delay_ms,
    )


def _with_dedup_id(message: dict[str, Any]) -> dict[str, Any]:
    return {"dedupId": uuid.uuid4().hex} | message


def _publishing(
    verb: str, read: Reader[T], body: Mapping[str, Any], plain_body: Mapping[str, Any]
) -> Call[T]:
    """A topic that sends out refuses every message with a `dedupId`, and gets them without ours."""
    route = f"/v1/queue/{verb}"

    def instead(outcome: object) -> Call[T] | None:
        outcomes = outcome if isinstance(outcome, list) else [outcome]
        errors = [one for one in outcomes if isinstance(one, ApiError)]
        sends_out = any("takes no dedupId" in error.detail for error in errors)
        is_of_no_use = sends_out and len(errors) == len(outcomes) and body != plain_body
        return Call("POST", route, read, plain_body) if is_of_no_use else None

    return Call("POST", route, read, body, repeatable=True, instead=instead)


def _target(target: Webhook | OpenWop) -> dict[str, Any]:
    if isinstance(target, Webhook):
        headers = None if target.headers is None else dict(target.headers)
        return present(kind="webhook", url=target.url, headers=headers)
    return present(
        kind="openwop", url=target.url, apiKey=target.api_key, workflowId=target.workflow_id
    )


def _results(read: Reader[T]) -> Reader[list[T | ApiError]]:
    def read_one(result: Mapping[str, Any]) -> T | ApiError:
        error = result.get("error")
        return refusal(error["status"], error) if error else read(result)

    return lambda answer: [read_one(result) for result in answer["results"]]
