"""A buslane process of a test's own, which can be killed and started again on the same port."""

import contextlib
import json
import os
import random
import socket
import subprocess

from client import unique_name


def mint(signing_key, org, *flags):
    """What `buslane token` prints for a new key pair."""
    command = [os.environ["BUSLANE"], "token", "--format=aws", "--org", org, *flags]
    return json.loads(subprocess.check_output([*command, "--signing-key", signing_key]))


def _free_port():
    """One from below the range that outgoing connections take theirs from, so it stays free."""
    for port in random.sample(range(20000, 32000), 200):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free")


class Server:
    """Runs its own node, or on the cluster at SQS_BUS_URL."""

    def __init__(self, home):
        self._port, key = _free_port(), home / "key.json"
        self.endpoint = f"http://127.0.0.1:{self._port}"
        bus = os.environ.get("SQS_BUS_URL")
        self._command = [os.environ["BUSLANE"], "serve", f"--port={self._port}", "--ops-port=0"]
        self._command += [f"--data-dir={home / 'data'}", f"--signing-key={key}"]
        self._command += [f"--bus-url={bus}" if bus else "--bus-port=0"]
        self.start()
        pair = mint(key, unique_name())
        self.key_id, self.secret = pair["accessKeyId"], pair["secretAccessKey"]

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.PIPE, text=True)
        with self._process.stdout as output:
            assert output.readline().startswith("ready ")

    def kill(self):
        self._process.kill()
        self._process.wait()

    def hang_up_on(self, count):
        """While the server is down, waits until this many connections to its port have failed."""
        with socket.create_server(("127.0.0.1", self._port)) as listener:
            listener.settimeout(60)
            for _ in range(count):
                listener.accept()[0].close()
