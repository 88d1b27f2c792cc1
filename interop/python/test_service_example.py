"""examples/python/service.py, as a program on the tenant port."""

import asyncio
import json
import os
import sys
import urllib.error
from pathlib import Path

import pytest
from tenant_api import call, mint

EXAMPLE = Path(__file__).parents[2] / "examples/python/service.py"


def quote(item):
    return call("pubsub/request", subject="prices.quote", data=item, timeoutMs=20_000)


async def status_becomes(wanted):
    """A cluster takes a moment to learn that a responder has come or gone."""
    async with asyncio.timeout(30):
        while True:
            try:
                quote("tea")
                status = 200
            except urllib.error.HTTPError as refusal:
                status = refusal.code
            if status == wanted:
                return
            await asyncio.sleep(0.02)


@pytest.fixture
async def service():
    """On a cluster, it is on the other instance than the API that is called."""
    url = os.environ["TENANT_INSTANCE_URLS"].split(",")[1]
    token = mint(scopes=["publish", "consume"], prefix="prices.")
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        EXAMPLE,
        url,
        env={**os.environ, "BUSLANE_TOKEN": token},
        stdout=asyncio.subprocess.PIPE,
    )
    yield process
    if process.returncode is None:
        process.kill()
        await process.wait()


async def test_the_service_answers_http_and_stops_cleanly(service):
    assert await service.stdout.readline() == b"Answering on prices.quote\n"
    await status_becomes(200)
    assert json.loads(quote("coffee")["data"]) == {"item": "coffee", "cents": 320}
    assert quote("gold")["headers"] == {
        "Nats-Service-Error": ["no such item"],
        "Nats-Service-Error-Code": ["404"],
    }

    service.terminate()
    assert await service.wait() == 0
    await status_becomes(404)
