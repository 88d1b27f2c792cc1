"""A worker of a distributed Kafka Connect cluster."""

import contextlib
import json
import random
import socket
import subprocess
import urllib.error
import urllib.request

from jvm import LOGIN, java, write_properties

from server import BOOTSTRAP, PATIENCE, unique, until


def free_port():
    """One from below the range that outgoing connections take theirs from, so it stays free."""
    for port in random.sample(range(20000, 32000), 200):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free")


class Worker:
    """Runs inside each `with` block. Its three topics have Connect's default partition counts."""

    def __init__(self, home):
        self._url, group = f"http://127.0.0.1:{free_port()}", unique("connect")
        settings = {
            "bootstrap.servers": BOOTSTRAP,
            "group.id": group,
            "listeners": self._url,
            "key.converter": "org.apache.kafka.connect.storage.StringConverter",
            "value.converter": "org.apache.kafka.connect.storage.StringConverter",
            "offset.flush.interval.ms": 500,
            "scheduled.rebalance.max.delay.ms": 0,
            "plugin.discovery": "service_load",
        }
        for store in ["config", "offset", "status"]:
            settings[f"{store}.storage.topic"] = f"{group}-{store}"
            settings[f"{store}.storage.replication.factor"] = 1
        for client in ["", "producer.", "consumer.", "admin."]:
            settings |= {client + name: value for name, value in LOGIN.items()}
        self._settings = write_properties(home / "worker.properties", settings)

    def __enter__(self):
        command = java("org.apache.kafka.connect.cli.ConnectDistributed", self._settings)
        self._process = subprocess.Popen(command)
        try:
            until(self._healthy, 120)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.terminate()
        try:
            self._process.wait(PATIENCE)
        finally:
            self._process.kill()

    def _healthy(self):
        assert self._process.poll() is None, "the worker exited"
        with contextlib.suppress(OSError):
            return self.call("GET", "health")

    def call(self, method, path, body=None):
        """Calls the REST API, again while that reports a rebalance."""
        request = urllib.request.Request(
            f"{self._url}/{path}",
            method=method,
            data=None if body is None else json.dumps(body).encode(),
            headers={"Content-Type": "application/json"},
        )

        def attempt():
            try:
                with urllib.request.urlopen(request, timeout=PATIENCE) as answer:
                    return answer.read() or b"null"
            except urllib.error.HTTPError as error:
                if error.code != 409:
                    error.add_note(error.read().decode())
                    raise

        return json.loads(until(attempt))
