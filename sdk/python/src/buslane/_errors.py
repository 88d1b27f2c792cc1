"""What a call can raise. All of it derives from `BuslaneError`."""

from collections.abc import Mapping
from typing import Any


class BuslaneError(Exception):
    """A call did not succeed. `request_id` finds it in the server's log, if an answer came."""

    request_id: str | None = None


class NetworkError(BuslaneError):
    """No answer came. The call may or may not have taken effect."""


class ProtocolError(BuslaneError):
    """The answer is not one that this client can read."""


class TooDeepError(ProtocolError):
    """The answer is buslane's, but a payload in it is nested too deeply for Python."""


class TokenError(BuslaneError):
    """The token function failed. Callers get its own exception, which is the cause of this one."""


class ApiError(BuslaneError):
    """A refusal. `code` is a stable word, or `unknown` if a proxy answered. `detail` is for people."""

    def __init__(
        self, status: int, code: str, detail: str, retry_after: float | None = None
    ) -> None:
        super().__init__(status, code, detail, retry_after)
        self.status = status
        self.code = code
        self.detail = detail
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.status} {self.code}: {self.detail}"


class BadRequestError(ApiError):
    """400: bad input, or a configuration or message that the bus refuses."""


class UnauthenticatedError(ApiError):
    """401: the token is missing, invalid or expired."""


class ForbiddenError(ApiError):
    """403: the token is valid, but may not do this."""


class NotFoundError(ApiError):
    """404: this org has no such thing."""


class NoReplyError(ApiError):
    """408: nobody replied in time."""


class ConflictError(ApiError):
    """409: the name is taken, or an earlier entry of the batch with this key failed."""


class LeaseExpiredError(ApiError):
    """410: the delivery token is no longer good, and the message was left alone."""


class RevisionMismatchError(ApiError):
    """412: the key is not at the revision that was given, and nothing changed."""


class TooLargeError(ApiError):
    """413: the body or payload is above the server's ceiling."""


class OverLimitError(ApiError):
    """429: over a quota, or over a rate, in which case `retry_after` gives the seconds to wait."""


class UnavailableError(ApiError):
    """5xx, or a proxy's answer with another status: buslane cannot be reached or cannot serve."""


_FOREIGN = "unknown"
_BY_STATUS: dict[int, type[ApiError]] = {
    400: BadRequestError,
    401: UnauthenticatedError,
    403: ForbiddenError,
    404: NotFoundError,
    408: NoReplyError,
    409: ConflictError,
    410: LeaseExpiredError,
    412: RevisionMismatchError,
    413: TooLargeError,
    429: OverLimitError,
}


def refusal(status: int, problem: Mapping[str, Any], retry_after: float | None = None) -> ApiError:
    kind = UnavailableError if status >= 500 else _BY_STATUS.get(status, ApiError)
    return kind(status, problem["code"], problem["detail"], retry_after)


def foreign_refusal(status: int, detail: str, retry_after: float | None) -> ApiError:
    """A proxy's 404 says nothing of keys or topics. Its limits on size and rate are real."""
    kind = _BY_STATUS[status] if status in (413, 429) else UnavailableError
    return kind(status, _FOREIGN, detail, retry_after)


def is_transient(error: BuslaneError) -> bool:
    """Whether the same call may succeed later with nobody's help."""
    if isinstance(error, OverLimitError):
        return error.retry_after is not None
    return isinstance(error, NetworkError | UnavailableError)


def is_final(error: BuslaneError, *, renews_token: bool) -> bool:
    """Whether a worker or a stream should give up. Only buslane's own refusal can say so."""
    if not isinstance(error, ApiError) or error.code == _FOREIGN:
        return False
    if error.status == 401:
        return not renews_token
    return error.status < 500 and error.status not in (408, 429)
