"""What an org holds, one module for each kind. Each has some of these functions:

fill(tenant, random, outside)    stores it, and returns the facts that `use` needs
snapshot(tenant)                 reads all of it that a tenant can see, and changes nothing
use(tenant, facts, move)         checks that a copy behaves as the original would have

A snapshot leaves out whatever is named `live-*`, since that changes with time.
"""

from dataclasses import dataclass
from typing import Any


@dataclass
class Outside:
    """What the orgs' triggers and bindings reach."""

    webhook: Any
    broker: Any


@dataclass
class Move:
    """The kind of move, on which docs/moving.md makes some things depend."""

    outside: Outside
    renamed: bool = False
    from_cluster: bool = False


def is_live(name):
    return name.startswith("live-")


def without(mapping, *names):
    return {name: value for name, value in mapping.items() if name not in names}
