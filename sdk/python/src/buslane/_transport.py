"""Sends calls. A call is sent twice only when that cannot make it take effect twice."""

import asyncio
import itertools
import os
import random
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import httpx

from ._call import Call
from ._errors import (
    ApiError,
    BuslaneError,
    NetworkError,
    NoReplyError,
    OverLimitError,
    ProtocolError,
    TokenError,
    foreign_refusal,
    is_final,
    is_transient,
    refusal,
)
from ._sessions import AsyncSessions, Sessions
from ._token import Token, checked, token_source
from ._trace import current_trace
from ._wire import dump, load

T = TypeVar("T")

# No retry starts later than this, which keeps a publish inside a topic's default dedup window.
_RETRY_SPAN_SECONDS = 60.0
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


def backoff(failures: int, first: float = 0.25, ceiling: float = 5.0) -> float:
    """Doubles with each failure. Jitter takes off up to half, so that clients spread out."""
    return min(first * 2.0 ** min(failures - 1, 32), ceiling) * random.uniform(0.5, 1)


def pause_after(error: BuslaneError, failures: int) -> float:
    asked = error.retry_after if isinstance(error, ApiError) else None
    return backoff(failures) + min(asked or 0, _RETRY_SPAN_SECONDS)


@contextmanager
def network_errors() -> Iterator[None]:
    try:
        yield
    except httpx.RequestError as error:
        where = f"{error.request.method} {error.request.url.path}"
        raise NetworkError(f"{where}: {str(error) or type(error).__name__}") from error


def refusal_in(response: httpx.Response) -> ApiError:
    error = _read_refusal(response)
    _note_request_id(error, response)
    return error


def _note_request_id(outcome: object, response: httpx.Response) -> None:
    """On an error, or on those among the results of a batch."""
    for error in outcome if isinstance(outcome, list) else [outcome]:
        if isinstance(error, BuslaneError):
            error.request_id = response.headers.get("X-Request-Id")


def _read_refusal(response: httpx.Response) -> ApiError:
    status, seconds = response.status_code, response.headers.get("Retry-After", "")
    retry_after = float(seconds) if seconds.isdecimal() else None
    is_labelled = response.headers.get("Content-Type", "").startswith("application/problem+json")
    with suppress(ProtocolError):
        match load(response.content, dict):
            case {"status": stated, "code": str(), "detail": str()} as problem:
                if stated == status and (is_labelled or problem.get("type") == "about:blank"):
                    return refusal(status, problem, retry_after)
    detail = f"{response.reason_phrase} (the answer did not come from buslane's API)"
    return foreign_refusal(status, detail, retry_after)


class _Transport:
    def __init__(self, url: str | None, token: Token | None, timeout: float, retries: int) -> None:
        url = url or os.environ.get("BUSLANE_URL", "").strip() or "http://127.0.0.1:8000"
        if not re.match(r"https?://[^/]", url):
            raise ValueError("the url must start with http:// or https:// and a host")
        self._url = url.rstrip("/")
        self._token = token_source(token)
        self._timeout = timeout
        self._retries = retries
        self._clock_skew = 0.0

    def seconds_until(self, server_time: datetime) -> float:
        return server_time.timestamp() - (time.time() + self._clock_skew)

    def is_final(self, error: BuslaneError) -> bool:
        return is_final(error, renews_token=callable(self._token))

    def request(self, http: httpx.Client | httpx.AsyncClient, call: Call[Any]) -> httpx.Request:
        headers = {"Authorization": f"Bearer {self._bearer()}", **(call.headers or {})}
        headers.update(call.trace or current_trace.get() or {})
        if call.body is not None:
            headers["Content-Type"] = "application/json"
        return http.build_request(
            call.method,
            self._url + call.path,
            params=call.query,
            headers=headers,
            content=None if call.body is None else dump(call.body),
            timeout=httpx.Timeout(self._timeout, read=self._timeout + max(call.wait_ms, 0) / 1000),
        )

    def _bearer(self) -> str:
        if not callable(self._token):
            return checked(self._token)
        try:
            return checked(self._token())
        except Exception as error:
            raise TokenError(f"the token function failed: {error!r}") from error

    def _result(self, call: Call[T], sent: float, response: httpx.Response) -> T:
        if not response.is_success:
            error = refusal_in(response)
            if isinstance(error, NoReplyError) and call.on_timeout:
                return call.on_timeout()
            raise error
        if call.method == "DELETE" and response.status_code != 204:
            raise ProtocolError("the answer did not come from buslane's API")
        try:
            result = load(response.content, call.read)
        except ProtocolError as unreadable:
            _note_request_id(unreadable, response)
            raise
        _note_request_id(result, response)
        # Only now is it known that the `Date` is not from some other server's clock.
        self._note_clock(sent, response)
        return result

    def _note_clock(self, sent: float, response: httpx.Response) -> None:
        """`Date` has whole seconds, so our clock is believed if that second overlaps the call."""
        with suppress(KeyError, ValueError):
            date, now = parsedate_to_datetime(response.headers["Date"]).timestamp(), time.time()
            self._clock_skew = 0.0 if sent - 1 <= date <= now else date + 1 - now

    def retry_pause(
        self, call: Call[Any], error: BuslaneError, failures: int, begun: float
    ) -> float:
        """The seconds to wait before the next attempt. Raises `error` if there is to be none."""
        if isinstance(error, TokenError) and error.__cause__:
            raise error.__cause__ from None
        had_no_effect = isinstance(error, OverLimitError) or isinstance(
            error.__cause__, _NEVER_SENT
        )
        is_safe = had_no_effect or call.repeatable or call.method == "GET"
        pause = pause_after(error, failures)
        is_in_time = time.monotonic() + pause - begun < _RETRY_SPAN_SECONDS
        if is_transient(error) and is_safe and is_in_time and failures <= self._retries:
            return pause
        raise error


class Transport(_Transport):
    def __init__(
        self,
        http: httpx.Client | None,
        url: str | None,
        token: Token | None,
        timeout: float,
        retries: int,
    ) -> None:
        super().__init__(url, token, timeout, retries)
        self.sessions = Sessions(http)

    def attempt(self, call: Call[T], on_new_connection: bool = False) -> T:
        http = self.sessions.fresh() if on_new_connection else self.sessions.current()
        try:
            request, sent = self.request(http, call), time.time()
            with network_errors():
                return self._result(call, sent, http.send(request))
        finally:
            if on_new_connection:
                http.close()

    def send(self, call: Call[T]) -> T:
        begun, failures = time.monotonic(), itertools.count(1)
        while True:
            try:
                result = self.attempt(call)
                if not (other := call.instead(result)):
                    return result
            except BuslaneError as error:
                if not (other := call.instead(error)):
                    time.sleep(self.retry_pause(call, error, next(failures), begun))
            call = other or call


class AsyncTransport(_Transport):
    def __init__(
        self,
        http: httpx.AsyncClient | None,
        url: str | None,
        token: Token | None,
        timeout: float,
        retries: int,
    ) -> None:
        super().__init__(url, token, timeout, retries)
        self.sessions = AsyncSessions(http)

    async def attempt(self, call: Call[T], on_new_connection: bool = False) -> T:
        http = self.sessions.fresh() if on_new_connection else await self.sessions.current()
        try:
            request, sent = self.request(http, call), time.time()
            with network_errors():
                return self._result(call, sent, await http.send(request))
        finally:
            if on_new_connection:
                await http.aclose()

    async def send(self, call: Call[T]) -> T:
        begun, failures = time.monotonic(), itertools.count(1)
        while True:
            try:
                result = await self.attempt(call)
                if not (other := call.instead(result)):
                    return result
            except BuslaneError as error:
                if not (other := call.instead(error)):
                    await asyncio.sleep(self.retry_pause(call, error, next(failures), begun))
            call = other or call
