"""One test's server, proxy and programs. The programs are seen only from outside."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import httpx
from harness import PACKAGE, PATIENCE, Server
from proxy import Proxy

T = TypeVar("T")

WORKER = os.environ["WORKER"]
PROGRAMS = Path(os.environ["PROGRAMS"])
BUSLANE = os.environ["BUSLANE"]
SDK_CLIENTS = {
    "python": [sys.executable, "-u", PROGRAMS / "client.py", "sync"],
    "python-async": [sys.executable, "-u", PROGRAMS / "client.py", "async"],
    "typescript": ["node", PROGRAMS / "client.mjs"],
}


class Start(NamedTuple):
    name: str
    delivery: int
    pid: int
    topic: str
    partition_key: str


def until(condition: Callable[[], T]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.03)
    return outcome


def process_state(pid: int) -> str:
    """As `ps` shows it: "T" is stopped. It is empty for a process that has ended."""
    try:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return ""
    return "" if state in "ZX" else state


def _as_in_a_terminal() -> None:
    """A test run in the background, or under nohup, would pass on ignored signals."""
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)


class Scene:
    """The topic is "t", and the programs reach it through `proxy`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.server = Server(directory, [])
        self.proxy = Proxy(self.server.url)
        self.token = self.server.token()
        self.programs: list[subprocess.Popen[bytes]] = []
        self._api = httpx.Client(
            base_url=self.server.url + "/v1/",
            headers={"Authorization": f"Bearer {self.token}"},
            timeout=PATIENCE,
            trust_env=False,
            verify=False,
        )
        # Unless a test says otherwise, only a nack brings a message back.
        self.set_group(leaseMs=3_600_000)

    def close(self) -> None:
        for hold in self.directory.glob("hold-*"):
            hold.unlink()
        for program in self.programs:
            program.kill()
            program.wait()
        self.server.kill()
        self.proxy.shutdown()
        self.proxy.server_close()
        self._api.close()
        print(self.text("stderr"))

    def call(self, method: str, path: str, **body: Any) -> Any:
        return self._api.request(method, path, json=body or None).raise_for_status().json()

    def set_group(self, **settings: int) -> None:
        self.call("PUT", "queue/topic/t/group/default", **settings)

    def publish(
        self, name: str, action: str = "return", *, held: bool = False, **more: str
    ) -> None:
        """The handler of a `held` message waits for `release`."""
        if held:
            (self.directory / f"hold-{name}").touch()
        self.call("POST", "queue/publish", topic="t", payload=f"{name} {action}", **more)

    def release(self, *names: str) -> None:
        for name in names:
            (self.directory / f"hold-{name}").unlink()

    def unsettled(self) -> tuple[int, int]:
        group = self.call("GET", "queue/topic/t/group/default")
        return group["backlog"], group["inFlight"]

    def dead_letters(self) -> dict[str, str]:
        """The reason for each name."""
        letters = self.call("GET", "queue/topic/t.dlq/message")["messages"]
        return {one["payload"].split()[0]: one["deadLetter"]["reason"] for one in letters}

    def work(
        self, concurrency: int = 1, topic: str = "t", lease_ms: int | None = None, **options: Any
    ) -> subprocess.Popen[bytes]:
        if WORKER in SDK_CLIENTS:
            lease = [] if lease_ms is None else [str(lease_ms)]
            arguments = ["work", topic, str(concurrency), *lease]
            return self.run([*SDK_CLIENTS[WORKER], *arguments], **options)
        flags = ["--text", "--concurrency", str(concurrency)]
        flags += [] if lease_ms is None else ["--lease", f"{lease_ms}ms"]
        return self.run([BUSLANE, "work", topic, *flags, "--", PROGRAMS / "handler.sh"], **options)

    def read(self, **options: Any) -> subprocess.Popen[bytes]:
        if WORKER in SDK_CLIENTS:
            return self.run([*SDK_CLIENTS[WORKER], "read", "t"], **options)
        return self.run([BUSLANE, "tail", "t", "--from-beginning"], **options)

    def run(
        self,
        command: list[Any],
        *,
        token: str | None = None,
        prepare: Callable[[], object] = os.setpgrp,
        stdin: int = subprocess.DEVNULL,
    ) -> subprocess.Popen[bytes]:
        environment = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(PACKAGE / "src"),
            "BUSLANE_URL": self.proxy.url,
            "BUSLANE_TOKEN": self.token if token is None else token,
        }
        with (
            (self.directory / "stdout").open("a") as out,
            (self.directory / "stderr").open("a") as err,
        ):
            program = subprocess.Popen(
                command,
                cwd=self.directory,
                env=environment,
                stdin=stdin,
                stdout=out,
                stderr=err,
                preexec_fn=lambda: (_as_in_a_terminal(), prepare()),  # noqa: PLW1509
            )
        self.programs.append(program)
        return program

    def text(self, name: str) -> str:
        path = self.directory / name
        return path.read_text(errors="replace") if path.exists() else ""

    def starts(self) -> list[Start]:
        rows = map(str.split, self.text("started").splitlines())
        return [Start(name, int(count), int(pid), *rest) for name, count, pid, *rest in rows]

    def deliveries(self) -> list[tuple[str, int]]:
        return sorted((start.name, start.delivery) for start in self.starts())

    def names_read(self) -> list[str]:
        return [line.strip('"').split()[0] for line in self.text("stdout").splitlines()]

    def until(self, condition: Callable[[], T]) -> T:
        """Fails at once if a program has ended."""

        def look() -> T:
            assert all(program.poll() is None for program in self.programs), "a program ended"
            return condition()

        return until(look)

    def until_started(self, count: int) -> list[Start]:
        self.until(lambda: len(self.starts()) >= count)
        return self.starts()

    def until_settled(self) -> None:
        self.until(lambda: self.unsettled() == (0, 0))
