"""Real Celery workers on the app in examples/celery."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from client import Queue, connect, until
from server import Server

EXAMPLE = Path(__file__).parents[3] / "examples" / "celery"
ORDERS = set(range(1, 31))


class App:
    """Runs the example's commands, and reads what its workers log."""

    def __init__(self, server, log):
        self.log, self.worker = log, None
        self.sqs = connect(server.endpoint, server.key_id, server.secret)
        address = server.endpoint.removeprefix("http://")
        broker = f"sqs://{server.key_id}:{server.secret}@{address}"
        environment = os.environ | {"CELERY_BROKER_URL": broker, "no_proxy": "127.0.0.1"}
        self._options = {"cwd": EXAMPLE, "env": environment}

    def celery(self, *arguments):
        return [sys.executable, "-m", "celery", "--app", "orders", *arguments]

    def run(self, command):
        return subprocess.check_output(command, text=True, timeout=60, **self._options)

    def place(self, count):
        self.run([sys.executable, "orders.py", str(count)])

    def start_worker(self, pool="prefork"):
        command = self.celery("worker", f"--pool={pool}", "--concurrency=2", "--loglevel=info")
        with self.log.open("a") as log:
            self.worker = subprocess.Popen(
                command, stdout=log, stderr=log, start_new_session=True, **self._options
            )

    def kill_worker(self):
        """Ends the worker and its pool."""
        if self.worker:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.worker.pid, signal.SIGKILL)
            self.worker.wait()
            self.worker = None

    def orders(self, event):
        """The orders for which this was logged, with any repeats."""
        assert not self.worker or self.worker.poll() is None, "the worker has stopped"
        return sorted(map(int, re.findall(rf"Order (\d+) {event}", self.log.read_text())))


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path)
    yield server
    server.kill()


@pytest.fixture
def app(server, tmp_path):
    app = App(server, tmp_path / "worker.log")
    app.log.touch()
    yield app
    app.kill_worker()
    print(app.log.read_text())


def test_each_task_runs_once_when_nothing_fails(app):
    app.place(4)
    queue = Queue(app.sqs, app.sqs.get_queue_url(QueueName="celery")["QueueUrl"])
    assert queue.attributes("VisibilityTimeout") == {"VisibilityTimeout": "60"}
    queue.await_counts(4)
    app.run(app.celery("purge", "--force"))
    queue.await_counts(0)

    app.place(6)
    app.start_worker()
    until(lambda: len(app.orders("has its receipt")) >= 6, 60)
    queue.await_counts(0)
    assert app.orders("was declined") == [3, 6]
    assert app.orders("is paid") == app.orders("has its receipt") == [1, 2, 3, 4, 5, 6]
    app.worker.terminate()
    assert app.worker.wait(30) == 0


@pytest.fixture
def backlog(app):
    """The queue, with a task for each of ORDERS."""
    # Celery leaves an existing queue as it is, and a shorter timeout shortens the tests.
    queue = Queue.create(app.sqs, "celery", VisibilityTimeout=6)
    app.place(len(ORDERS))
    return queue


def finish(app, backlog):
    assert set(app.orders("has its receipt")) < ORDERS
    app.start_worker()
    until(lambda: set(app.orders("has its receipt")) == ORDERS, 60)
    assert set(app.orders("is paid")) == ORDERS
    assert set(app.orders("was declined")) == {order for order in ORDERS if order % 3 == 0}
    until(lambda: backlog.counts() == (0, 0, 0), 30)


def test_every_task_finishes_after_buslane_and_the_worker_are_killed(server, app, backlog):
    app.start_worker()
    until(lambda: len(app.orders("was declined")) >= 3, 60)
    server.kill()
    app.kill_worker()
    server.start()
    finish(app, backlog)


# With the other pools, kombu 5.7.0 stops receiving once a receive gets no connection.
def test_a_gevent_worker_outlives_buslane_and_is_then_killed(server, app, backlog):
    app.start_worker("gevent")
    until(lambda: app.orders("was declined"), 60)
    server.kill()
    server.hang_up_on(3)
    fetched = app.log.read_text().count("] received")
    server.start()
    until(lambda: app.log.read_text().count("] received") > fetched + 10, 60)
    app.kill_worker()
    finish(app, backlog)
