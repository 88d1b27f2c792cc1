"""The HTTP connections of a client: a pool for each process, and for each event loop in it.

Two processes that share a connection read each other's answers, and a connection made on one event
loop fails on another. A forked child therefore neither uses nor closes what it has inherited.
"""

import asyncio
import copy
import os
from collections.abc import AsyncGenerator
from typing import Any, Generic, TypeVar

import httpcore
import httpx

T = TypeVar("T")
Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)

# Polls and streams each hold a connection. With a cap, enough of them would starve acks.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20)
_HOLDERS = (httpx.Client, httpx.AsyncClient, httpx.BaseTransport, httpx.AsyncBaseTransport)


def _without_connections(part: T) -> T:
    """Copies an application's httpx client, with its settings and an empty pool.

    httpx has no public way to do this, so a test holds it to the private names used here.
    """
    if not isinstance(part, (*_HOLDERS, httpcore.ConnectionPool, httpcore.AsyncConnectionPool)):
        return part
    clone = copy.copy(part)
    members = vars(clone)
    if isinstance(part, _HOLDERS):
        members |= {name: _without_connections(member) for name, member in members.items()}
    else:
        lock = type(members["_optional_thread_lock"])()
        members |= {"_connections": [], "_requests": [], "_optional_thread_lock": lock}
    if mounts := members.get("_mounts"):
        members["_mounts"] = {url: _without_connections(mount) for url, mount in mounts.items()}
    return clone


class _Sessions(Generic[Http]):
    def __init__(self, kind: type[Http], borrowed: Http | None) -> None:
        self._kind: type[Http] = kind
        self._borrowed: Http | None = borrowed
        # Loading the trusted roots is slow, so all pools share them.
        self._tls = None if borrowed else httpx.create_ssl_context()
        # The borrowed client itself serves its first user in the process that lent it.
        self._unclaimed: dict[int, Http] = {os.getpid(): borrowed} if borrowed else {}

    def fresh(self) -> Http:
        """A pool with no connection yet, which the caller closes."""
        if self._borrowed:
            return _without_connections(self._borrowed)
        return self._kind(limits=_LIMITS, verify=self._tls or True)

    def _claim(self) -> Http:
        return self._unclaimed.pop(os.getpid(), None) or self.fresh()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._borrowed,)


class Sessions(_Sessions[httpx.Client]):
    def __init__(self, borrowed: httpx.Client | None) -> None:
        super().__init__(httpx.Client, borrowed)
        self._by_process = {os.getpid(): self._claim()}

    def current(self) -> httpx.Client:
        pid = os.getpid()
        return self._by_process.get(pid) or self._by_process.setdefault(pid, self.fresh())

    def close(self) -> None:
        http = self._by_process.get(os.getpid())
        if http and http is not self._borrowed:
            http.close()


_Place = tuple[int, asyncio.AbstractEventLoop]


class AsyncSessions(_Sessions[httpx.AsyncClient]):
    def __init__(self, borrowed: httpx.AsyncClient | None) -> None:
        super().__init__(httpx.AsyncClient, borrowed)
        self._by_place: dict[_Place, tuple[httpx.AsyncClient, AsyncGenerator[None, None]]] = {}

    async def current(self) -> httpx.AsyncClient:
        place = (os.getpid(), asyncio.get_running_loop())
        if place not in self._by_place:
            self._forget_closed_loops()
            http = self._claim()
            closer = self._close_with_loop(place, http)
            self._by_place[place] = (http, closer)
            await anext(closer)
        return self._by_place[place][0]

    async def aclose(self) -> None:
        await self._close(await self.current())

    async def _close(self, http: httpx.AsyncClient) -> None:
        if http is not self._borrowed:
            await http.aclose()

    async def _close_with_loop(
        self, place: _Place, http: httpx.AsyncClient
    ) -> AsyncGenerator[None, None]:
        """A loop that shuts down closes its open generators, which is the only notice it gives."""
        try:
            yield
        finally:
            self._by_place.pop(place, None)
            if place[0] == os.getpid():
                await self._close(http)

    def _forget_closed_loops(self) -> None:
        for pid, loop in list(self._by_place):
            if loop.is_closed():
                self._by_place.pop((pid, loop), None)
