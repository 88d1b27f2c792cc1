"""Fixtures for driving the server at NATS_URL with unmodified nats-py."""

import os
import uuid

import nats
import pytest


@pytest.fixture
def name():
    """A stream name, bucket name and subject root that no other test uses."""
    return "p" + uuid.uuid4().hex


@pytest.fixture
async def nc():
    connection = await nats.connect(
        os.environ["NATS_URL"],
        token=os.environ.get("TENANT_TOKEN"),
        allow_reconnect=False,
        connect_timeout=30,
    )
    yield connection
    await connection.close()


@pytest.fixture
def js(nc):
    return nc.jetstream(timeout=30)


@pytest.fixture
async def stream(js, name):
    await js.add_stream(name=name, subjects=[f"{name}.>"], allow_direct=True)
    return name
