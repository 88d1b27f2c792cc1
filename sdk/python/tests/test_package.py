"""The built package, installed where it cannot see the checkout."""

import subprocess
import sys

from harness import PACKAGE

# An ignore that hides no error fails under --strict, so those lines show what the types refuse.
PROGRAM = """
import asyncio, sys, threading
from typing import assert_type

import buslane

assert buslane.__file__.startswith(sys.prefix)
stop = threading.Event()

def handle(delivery: buslane.Delivery) -> None:
    print(delivery.payload)
    stop.set()

async def publish() -> None:
    async with buslane.AsyncClient() as bus:
        assert_type(await bus.queue.publish("t", "from the wheel"), buslane.Published)

def mistakes(bus: buslane.Client, other: buslane.AsyncClient) -> None:
    bus.queue.publish("t", 1, delay="1s")  # type: ignore[call-arg]
    bus.kv.put("b", "k", 1)  # type: ignore[arg-type]
    assert_type(bus.queue.get_message("t", "id").payload_bytes(), bytes)
    other.queue.run_schedule("s")  # type: ignore[unused-coroutine]
    other.kv.get("b", "k")  # type: ignore[unused-coroutine]

asyncio.run(publish())
with buslane.Client() as bus:
    bus.queue.work("t", handle, stop=stop)
    print(assert_type(bus.queue.get_group("t"), buslane.Group).in_flight)
"""


def test_the_wheel_works_and_carries_its_types(environment, tmp_path):
    del environment["PYTHONPATH"]

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    # The wheel is made from the source distribution, which tests that too.
    run(sys.executable, "-m", "build", "--outdir", "dist", PACKAGE)
    (wheel,) = tmp_path.glob("dist/*.whl")
    run(sys.executable, "-m", "venv", "fresh")
    python = tmp_path / "fresh/bin/python"
    run(python, "-m", "pip", "install", wheel)

    (tmp_path / "program.py").write_text(PROGRAM)
    assert run(python, "-I", "program.py") == "from the wheel\n0\n"
    run(sys.executable, "-m", "mypy", "--strict", "--python-executable", python, "program.py")
