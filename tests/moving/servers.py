"""Real processes on loopback: nats-server, buslane's server and its commands."""

import asyncio
import hashlib
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import nats
from waiting import TIMEOUT, until

BUSLANE = os.environ["BUSLANE"]
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("BUSLANE")}
FREE_PORTS = [f"--{name}=0" for name in ("port", "ops-port", "bus-port", "nats-port", "kafka-port")]


class Process:
    """Runs with its children until the end of a `with` block."""

    def __init__(self, command, directory, variables=None):
        descriptor, log = tempfile.mkstemp(".log", dir=directory)
        self.log = Path(log)
        self.process = subprocess.Popen(
            command,
            cwd=directory,
            env=ENVIRONMENT | (variables or {}),
            stdin=subprocess.DEVNULL,
            stdout=descriptor,
            stderr=descriptor,
            process_group=0,
        )
        os.close(descriptor)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.kill()
        if failure:
            print(f"--> {self.process.args}\n{self.log.read_text()[-4000:]}")

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        return self.process.wait()

    def until(self, what, probe):
        def while_running():
            result = probe()
            assert result or self.process.poll() is None, f"ended early: {self.log.read_text()}"
            return result

        return until(what, while_running)

    def await_line(self, pattern):
        return self.until(pattern, lambda: re.search(pattern, self.log.read_text(), re.MULTILINE))


class Server(Process):
    def __enter__(self):
        try:
            ready = self.await_line(r"^ready (.*)\n")[1]
        except BaseException:
            self.kill()
            raise
        self.urls = dict(word.split("=", 1) for word in ready.split())
        return self

    def stop(self):
        self.process.terminate()
        assert self.process.wait(TIMEOUT) == 0


class Nats(ExitStack):
    """A cluster of nats-servers, or a single one."""

    def __init__(self, directory, nodes=3, token=None, single_route=True):
        super().__init__()
        self.directory, self.nodes = Path(tempfile.mkdtemp(dir=directory)), nodes
        self.token, self.single_route = token, single_route

    def __enter__(self):
        routes = free_ports(self.nodes)
        with ExitStack() as starting:
            nodes = [starting.enter_context(self.spawn(port, routes)) for port in routes]
            addresses = [node.await_line(r"client connections on (\S+)\n")[1] for node in nodes]
            for node in nodes:
                node.await_line("Server is ready" if self.nodes == 1 else r"metadata leader")
            self.urls = [f"nats://{address}" for address in addresses]
            if self.nodes > 1:
                until("every node to take streams", self.can_place_replicas)
            self.push(starting.pop_all())
        self.url = ",".join(self.urls)
        return self

    def spawn(self, port, routes):
        lines = [
            f"server_name: node{port}",
            'listen: "127.0.0.1:-1"',
            "max_payload: 8MB",
            f'jetstream {{ store_dir: "{self.directory}/{port}" }}',
        ]
        if self.token:
            lines.append(f'authorization {{ token: "{self.token}" }}')
        if self.nodes > 1:
            # With several routes, any client's first request to a new consumer can go unanswered.
            pool = "pool_size: -1" if self.single_route else ""
            urls = json.dumps([f"nats://127.0.0.1:{route}" for route in routes])
            lines.append(
                f'cluster {{ name: bus, listen: "127.0.0.1:{port}", routes: {urls}, {pool} }}'
            )
        config = self.directory / f"{port}.conf"
        config.write_text("\n".join(lines) + "\n")
        return Process([os.environ["NATS_SERVER"], "--config", config], self.directory)

    def can_place_replicas(self):
        async def probe(jetstream):
            await jetstream.add_stream(name="probe", num_replicas=self.nodes)
            return await jetstream.delete_stream("probe")

        try:
            return with_jetstream(self.urls[0], probe, self.token)
        except nats.errors.Error:
            return False

    def streams(self):
        return streams(self.urls[0], self.token)


class Deployment:
    """A configuration file, and the commands that take it. Without a cluster it has a store."""

    def __init__(self, directory, key, cluster=None, extra=""):
        self.directory, self.key = Path(tempfile.mkdtemp(dir=directory)), key
        self.data, self.config = self.directory / "data", self.directory / "buslane.toml"
        settings = {"data_dir": str(self.data), "signing_key": str(key)}
        if cluster:
            settings |= {"bus_url": cluster.url, "replicas": cluster.nodes}
        lines = [f"{name} = {json.dumps(value)}\n" for name, value in settings.items()]
        self.config.write_text("".join(lines) + extra)

    def command(self, *words):
        return [BUSLANE, *map(str, words), "--config", str(self.config)]

    def attempt(self, *words):
        command = self.command(*words)
        options = {"cwd": self.directory, "env": ENVIRONMENT, "timeout": 300}
        return subprocess.run(command, check=False, capture_output=True, text=True, **options)

    def run(self, *words):
        result = self.attempt(*words)
        assert result.returncode == 0, f"{words}: {result.stderr}"
        return result.stdout.strip()

    def json(self, *words):
        return json.loads(self.run(*words, "--json"))

    def refuses(self, *words, saying):
        result = self.attempt(*words)
        assert result.returncode > 0, f"{words} was not refused: {result.stdout}"
        assert re.search(saying, result.stderr), result.stderr
        return result.returncode

    def spawn(self, *words):
        return Process(self.command(*words), self.directory)

    def serve(self):
        command = self.command("serve", "--allow-target", "127.0.0.1", *FREE_PORTS)
        return Server(command, self.directory)


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


def with_connection(url, work, token=None):
    async def main():
        connection = await nats.connect(url, token=token, allow_reconnect=False, connect_timeout=30)
        try:
            return await work(connection)
        finally:
            await connection.close()

    return asyncio.run(main())


def with_jetstream(url, work, token=None):
    return with_connection(url, lambda it: work(it.jetstream(timeout=20)), token)


def streams(url, token=None):
    """Every stream's info, by its physical name."""

    async def read(connection):
        answer = await connection.request("$JS.API.STREAM.LIST", timeout=30)
        page = json.loads(answer.data)
        assert len(page["streams"]) == page["total"], page
        return {info["config"]["name"]: info for info in page["streams"]}

    return with_connection(url, read, token)


def digests(directory):
    """Of every file, with its time of change. A directory has none."""
    return {
        path: path.is_file()
        and (hashlib.sha256(path.read_bytes()).hexdigest(), path.stat().st_mtime_ns)
        for path in directory.rglob("*")
    }
