"""The server under test, as scripts/kafka-peers.sh describes it."""

import json
import os
import subprocess
import time
import urllib.request
import uuid

BOOTSTRAP = os.environ["KAFKA_BOOTSTRAP"]
USER = os.environ["KAFKA_USER"]
PASSWORD = os.environ["KAFKA_PASSWORD"]
PATIENCE = 30


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


def until(condition, seconds=PATIENCE):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def mint(*flags, org="acme"):
    """Makes a buslane token."""
    command = [os.environ["BUSLANE"], "token", "--org", org, *flags]
    command += ["--signing-key", os.environ["KAFKA_SIGNING_KEY"]]
    return subprocess.check_output(command, text=True).strip()


def queue_api(method, path, body=None):
    """Calls buslane's /v1/queue."""
    request = urllib.request.Request(
        f"{os.environ['BUSLANE_API_URL']}/v1/queue/{path}",
        method=method,
        data=None if body is None else json.dumps(body).encode(),
        headers={"Authorization": f"Bearer {PASSWORD}", "Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request, timeout=PATIENCE) as answer:
        return json.load(answer)
