"""A buslane process, and its tenants' view of it."""

import json
import os
import subprocess
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

from outside import collect, until

Json = Any
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Refusal(Exception):
    def __init__(self, status: int, problem: Json) -> None:
        super().__init__(status, problem)
        self.status, self.code, self.detail = status, problem["code"], problem["detail"]


class Server:
    def __init__(self, home: Path, backends: dict[str, dict[str, Json]], *flags: str) -> None:
        home.mkdir(exist_ok=True)
        self.home, self._flags = home, flags
        self._identity = [
            "--data-dir",
            str(home / "data"),
            "--signing-key",
            str(home.parent / "key"),
        ]
        self.configure(backends)
        self.start()

    def configure(self, backends: dict[str, dict[str, Json]]) -> None:
        lines = []
        for name, table in backends.items():
            lines += [f"[backends.{name}]", *(f"{k} = {json.dumps(v)}" for k, v in table.items())]
        (self.home / "config.toml").write_text("\n".join(lines))

    def start(self) -> None:
        command = [os.environ["BUSLANE"], "serve", "--port=0", "--ops-port=0", *self._identity]
        command += ["--config", str(self.home / "config.toml"), *(self._flags or ["--bus-port=0"])]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout
        with self.process.stdout as ready:
            addresses = dict(word.split("=", 1) for word in ready.readline().split()[1:])
        self.api, self.bus = addresses["api"], addresses["bus"]

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> None:
        self.process.terminate()
        assert self.process.wait() == 0

    def memory(self, figure: str) -> int:
        """A figure of /proc/PID/status, such as VmRSS or its peak VmHWM, in bytes."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(figure))

    def tenant(self, org: str) -> "Tenant":
        command = [os.environ["BUSLANE"], "token", "--org", org, *self._identity]
        return Tenant(self, subprocess.check_output(command, text=True).strip())


class Tenant:
    def __init__(self, server: Server, token: str) -> None:
        self.server, self.token = server, token

    def open(self, method: str, path: str, body: Json = None) -> Any:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.server.api + path, data, headers, method=method)
        try:
            return _OPENER.open(request, timeout=60)
        except urllib.error.HTTPError as error:
            raise Refusal(error.code, json.load(error)) from None

    def call(self, method: str, path: str, body: Json = None) -> Json:
        with self.open(method, f"/v1/queue/{path}", body) as answer:
            return json.loads(answer.read() or "null")

    def post(self, path: str, **body: Json) -> Json:
        return self.call("POST", path, body)

    def bind(self, topic: str, backend: str, **more: Json) -> None:
        self.call("PUT", f"topic/{topic}", {"binding": {"backend": backend, **more}})
        self.await_state(topic, "active")

    def describe(self, topic: str) -> Json:
        return self.call("GET", f"topic/{topic}")

    def await_state(self, topic: str, state: str) -> Json:
        def binding() -> Json:
            found = self.describe(topic)["binding"]
            return found["state"] == state and found

        return until(binding)

    def publish(self, topic: str, payload: Json, **more: Json) -> str:
        return str(self.post("publish", topic=topic, payload=payload, **more)["messageId"])

    def publish_batch(self, topic: str, entries: list[Json]) -> list[Json]:
        """Gives each entry's error, or None."""
        results = self.post("publish-batch", topic=topic, messages=entries)["results"]
        return [result.get("error") for result in results]

    def lease(self, topic: str) -> list[Json]:
        return list(self.post("consume", topic=topic, maxMessages=1000, waitMs=200)["messages"])

    def take(self, topic: str) -> list[Json]:
        """Consumes and acks what is there."""
        batch = self.lease(topic)
        if batch:
            self.post("ack-batch", deliveryTokens=[one["deliveryToken"] for one in batch])
        return batch

    def take_at_least(self, topic: str, count: int) -> list[Json]:
        return collect(lambda: self.take(topic), count)
