"""/v1/pubsub."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ._call import Call, Surface, Via, operation
from ._wire import confirmed, present, reader


@dataclass(frozen=True, kw_only=True)
class Receipt:
    """`stream` and `seq` are set when a stream stored the message."""

    stream: str | None = None
    seq: int | None = None
    duplicate: bool = False


@dataclass(frozen=True, kw_only=True)
class Reply:
    subject: str
    data: str
    headers: dict[str, list[str]] = field(default_factory=dict)


class Pubsub(Surface[Via]):
    @operation
    def publish(
        self, subject: str, data: str = "", *, headers: Mapping[str, str] | None = None
    ) -> Call[Receipt]:
        """Hands text to the subject's subscribers, and to the stream that captures it, if any."""
        body = present(subject=subject, data=data, headers=dict(headers or {}))
        return Call("POST", "/v1/pubsub/publish", confirmed(reader(Receipt)), body)

    @operation
    def request(
        self,
        subject: str,
        data: str = "",
        *,
        headers: Mapping[str, str] | None = None,
        timeout_ms: int = 5000,
    ) -> Call[Reply]:
        """Raises `NotFoundError` if nobody subscribes, and `NoReplyError` if nobody replies."""
        body = present(
            subject=subject, data=data, headers=dict(headers or {}), timeoutMs=timeout_ms
        )
        return Call("POST", "/v1/pubsub/request", reader(Reply), body, wait_ms=timeout_ms)
