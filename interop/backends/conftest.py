"""Fixtures for the broker that scripts/backends has started. buslane reaches it by a relay."""

import os
import tomllib
import uuid

import outside as clients
import pytest
from relay import Relay

from server import Server


def pytest_collection_modifyitems(config, items):
    """Leaves out the tests that are marked for other brokers."""

    def applies(item):
        return all(clients.KIND in mark.args for mark in item.iter_markers("only"))

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


@pytest.fixture(scope="session")
def outside():
    client = clients.connect()
    yield client
    client.close()


@pytest.fixture(scope="session")
def relay():
    ports = int(os.environ["BACKEND_RELAY"]), int(os.environ["BACKEND_TARGET"])
    return Relay(*ports, is_nats=os.environ["BACKEND_KIND"] == "nats")


@pytest.fixture(scope="session")
def table(outside, relay):
    """The keys that reach the broker through the relay."""
    keys = tomllib.loads(os.environ["BACKEND_TABLE"])
    keys["url"] = f"{outside.schemes[0]}://127.0.0.1:{os.environ['BACKEND_RELAY']}"
    if outside.has_passwords:
        keys |= {"username": clients.USER, "password": clients.PASSWORD}
    return keys


@pytest.fixture
def backends(table):
    return {
        "own": table | {"org": "acme"},
        "shared": table | {"orgs": ["*"]},
        "narrow": table | {"org": "acme", "max_backlog": 20, "max_message_bytes": 2000},
    }


@pytest.fixture
def start(tmp_path):
    servers = []

    def start(backends, *flags):
        servers.append(Server(tmp_path / str(len(servers)), backends, *flags))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()


@pytest.fixture
def server(start, backends):
    return start(backends)


@pytest.fixture
def acme(server):
    return server.tenant("acme")


@pytest.fixture
def name():
    """A topic's name, and an outside one, that no other test uses."""
    return "t" + uuid.uuid4().hex[:12]
