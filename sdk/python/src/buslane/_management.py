"""Topics, groups and triggers. In every `put_`, a setting left as `None` stays as it is."""

from datetime import datetime
from typing import Any, Literal

from ._call import Call, Surface, Via, operation, path
from ._queue_types import (
    Attempt,
    Binding,
    Filter,
    Group,
    OpenWop,
    Topic,
    TopicPage,
    Trigger,
    TriggerPage,
    Webhook,
)
from ._wire import nothing, present, reader, timestamp


class ManagementOperations(Surface[Via]):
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
        ordered: bool | None = None,
        partitions: int | None = None,
    ) -> Call[Topic]:
        """Creates the topic, or changes the settings that are given."""
        body = present(
            retentionMs=retention_ms,
            maxBytes=max_bytes,
            dedupWindowMs=dedup_window_ms,
            storage=storage,
            ordered=ordered,
            partitions=partitions,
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
        return Call("GET", group_path(topic, group), reader(Group))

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
        filter: Filter | None = None,
    ) -> Call[Group]:
        """Creates the group and its topic, or changes the settings that are given."""
        body = present(
            leaseMs=lease_ms,
            maxDeliveries=max_deliveries,
            deadLetterTopic=dead_letter_topic,
            startAt=start_at,
        ) | _filter(filter)
        return Call("PUT", group_path(topic, group), reader(Group), body, repeatable=True)

    @operation
    def delete_group(self, topic: str, group: str) -> Call[None]:
        return Call("DELETE", group_path(topic, group), nothing)

    @operation
    def seek(self, topic: str, group: str, to: str | datetime) -> Call[Group]:
        """Moves a group to "beginning", "end", an offset or a time, and voids its leases."""
        body = {"to": timestamp(to) if isinstance(to, datetime) else to}
        return Call("POST", group_path(topic, group) + "/seek", reader(Group), body)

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
        start_at: Literal["beginning", "new"] | None = None,
        filter: Filter | None = None,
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
            startAt=start_at,
        ) | _filter(filter)
        # Not repeatable: a second attempt would succeed without the secret that the first one got.
        return Call("PUT", _trigger(name), reader(Trigger), body)

    @operation
    def delete_trigger(self, name: str) -> Call[None]:
        return Call("DELETE", _trigger(name), nothing)

    @operation
    def list_attempts(self, name: str) -> Call[list[Attempt]]:
        """The trigger's latest calls, newest first."""
        return Call("GET", _trigger(name) + "/attempts", reader(list[Attempt], "attempts"))

    @operation
    def rotate_secret(self, name: str, *, overlap_ms: int | None = None) -> Call[str]:
        """Returns a webhook's new secret. The old one signs too for `overlap_ms`, or a day."""
        # Not repeatable: a second rotation would retire the secret that the receiver still uses.
        body = present(overlapMs=overlap_ms)
        return Call("POST", _trigger(name) + "/rotate-secret", reader(str, "secret"), body)


def topic_path(topic: str) -> str:
    return path("/v1/queue/topic/{}", topic)


def group_path(topic: str, group: str) -> str:
    return topic_path(topic) + path("/group/{}", group)


def _trigger(name: str) -> str:
    return path("/v1/queue/trigger/{}", name)


def _target(target: Webhook | OpenWop) -> dict[str, Any]:
    if isinstance(target, Webhook):
        headers = None if target.headers is None else dict(target.headers)
        return present(kind="webhook", url=target.url, headers=headers)
    return present(
        kind="openwop", url=target.url, apiKey=target.api_key, workflowId=target.workflow_id
    )


def _filter(given: Filter | None) -> dict[str, Any]:
    if given is None:
        return {}
    return {"filter": {"headers": dict(given.headers)} if given.headers else None}
