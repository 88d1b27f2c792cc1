"""examples/python/orders.py, which judges its own outcome."""

import subprocess
import sys

import pytest
from buslane import Client
from harness import PACKAGE

EXAMPLE = PACKAGE.parents[1] / "examples/python/orders.py"


@pytest.fixture
def flags():
    return ["--allow-target", "127.0.0.1"]


def run(program, environment):
    command = [sys.executable, program]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_it_succeeds_and_leaves_nothing_behind(environment, server, token):
    done = run(EXAMPLE, environment)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.splitlines()[-1].startswith("ok: ")
    with Client(server.url, token) as bus:
        pages = bus.queue.list_topics(), bus.queue.list_triggers(), bus.queue.list_schedules()
    assert [page.total for page in pages] == [0, 0, 0]


def test_it_fails_without_its_filter(environment, tmp_path):
    source = EXAMPLE.read_text().replace(", filter=shipments", "")
    # With no filter the webhook hears of all nine events, which ends the wait.
    source = source.replace("while shop.unmet()", "while len(shop.courier_heard) < 9")
    (tmp_path / "orders.py").write_text(source)
    done = run(tmp_path / "orders.py", environment)
    assert done.returncode == 1
    assert "nothing else at the webhook" in done.stderr
