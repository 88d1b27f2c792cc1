"""Fixtures for the server at SQS_ENDPOINT.

The tests in scenarios/ run twice: with a boto3 that speaks JSON, and with one that speaks the query
protocol. SQS_PROTOCOL says which the installed one must be.
"""

import os

import pytest

pytest.register_assert_rewrite("client")

from client import Queue, connect, unique_name


@pytest.fixture(scope="session")
def sqs():
    client = connect()
    assert client.meta.service_model.protocol == os.environ.get("SQS_PROTOCOL", "json")
    return client


@pytest.fixture
def name():
    """A queue name that no other test uses."""
    return unique_name()


@pytest.fixture
def make_queue(sqs):
    return lambda **attributes: Queue.create(sqs, unique_name(), **attributes)


@pytest.fixture
def make_fifo(sqs):
    return lambda **more: Queue.create(sqs, unique_name() + ".fifo", FifoQueue="true", **more)


@pytest.fixture
def queue(make_queue):
    return make_queue()


@pytest.fixture
def fifo(make_fifo):
    return make_fifo(ContentBasedDeduplication="true")
