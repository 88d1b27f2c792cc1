"""/v1/token and /v1/usage."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from ._call import Call, Surface, Via, operation
from ._wire import present, reader

Scope = Literal["read", "publish", "consume", "admin"]


@dataclass(frozen=True, kw_only=True)
class MintedToken:
    """`id` is what `buslane token revoke` takes."""

    token: str = field(repr=False)
    id: str
    expires_at: datetime
    scopes: list[Scope]
    prefix: str | None = None


@dataclass(frozen=True, kw_only=True)
class TokenInfo:
    """`scopes` is as the token names them: `admin` includes all, and `consume` includes `read`."""

    org: str
    scopes: list[Scope]
    prefix: str | None = None
    expires_at: datetime


@dataclass(frozen=True, kw_only=True)
class Usage:
    """Both are keyed by a quota's name, such as `disk_bytes`. A limit of None is unlimited."""

    org: str
    usage: dict[str, int]
    limits: dict[str, int | None]


class Org(Surface[Via]):
    @operation
    def mint_token(
        self,
        *,
        scopes: Sequence[Scope] | None = None,
        prefix: str | None = None,
        ttl: str | None = None,
    ) -> Call[MintedToken]:
        """A token no wider and no longer-lived than the client's own. `ttl` is like "15m"."""
        body = present(scopes=scopes, prefix=prefix, ttl=ttl)
        return Call("POST", "/v1/token", reader(MintedToken), body, repeatable=True)

    @operation
    def describe_token(self) -> Call[TokenInfo]:
        """What the client's own token allows."""
        return Call("GET", "/v1/token", reader(TokenInfo))

    @operation
    def usage(self) -> Call[Usage]:
        """What the org holds now, and its quotas."""
        return Call("GET", "/v1/usage", reader(Usage))
