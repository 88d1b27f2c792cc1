"""Workers that are stopped, suspended or killed."""

import fcntl
import os
import signal
import termios

import pytest
from harness import PATIENCE
from proxy import Answer
from scene import WORKER, process_state, until

row, only = pytest.mark.row, pytest.mark.only


def handler_processes(scene, name):
    (start,) = scene.until_started(1)
    if WORKER != "command":
        return [start.pid]
    child = int(scene.until(lambda: scene.text(f"child-{name}")))
    # Once both are idle, the supervisor has told the worker of the command.
    for pid in (os.getsid(start.pid), scene.programs[0].pid):
        until(lambda pid=pid: all(process_state(task) == "S" for task in threads(pid)))
    return [start.pid, child]


def threads(pid):
    return map(int, os.listdir(f"/proc/{pid}/task"))


@row("SIGINT or SIGTERM")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_it_finishes_what_runs_and_exits_with_0(scene, number):
    if (WORKER, number) == ("python-async", signal.SIGINT):
        expected = -signal.SIGINT  # `asyncio.run` raises KeyboardInterrupt afterwards.
    else:
        expected = 0
    scene.publish("a", held=True)
    scene.publish("b")
    worker = scene.work()
    scene.until_started(1)

    # The ack waits for its retry, so that the signal is sure to be handled before the slot is free.
    answers = [Answer(503, "text/plain", b"")] * 2
    scene.proxy.intercept = lambda _request: answers.pop() if answers else None
    os.killpg(worker.pid, number)
    scene.release("a")
    assert worker.wait(PATIENCE) == expected
    assert (scene.deliveries(), scene.unsettled()) == ([("a", 1)], (1, 0))


@row("A second signal")
def test_a_second_signal_ends_the_worker_and_its_handler(scene):
    scene.publish("a", held=True)
    worker = scene.work()
    pids = handler_processes(scene, "a")
    until(lambda: worker.terminate() or worker.poll() is not None)
    assert worker.returncode != 0
    until(lambda: not any(map(process_state, pids)))


@row("The worker is killed, as by SIGHUP or SIGKILL")
@pytest.mark.parametrize("kill", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_no_handler_outlives_its_worker(scene, kill, number):
    scene.publish("a", held=True)
    worker = scene.work()
    pids = handler_processes(scene, "a")
    kill(worker.pid, number)
    assert worker.wait(PATIENCE) == -number
    until(lambda: not any(map(process_state, pids)))
    assert scene.unsettled() == (0, 1)


@row("The worker is killed, as by SIGHUP or SIGKILL")
@only("command")
def test_no_command_outlives_its_supervisor(scene):
    scene.set_group(maxDeliveries=1)
    scene.publish("a", held=True)
    worker = scene.work()
    pids = handler_processes(scene, "a")
    supervisor = os.getsid(pids[0])
    assert supervisor != os.getsid(0)
    os.kill(supervisor, signal.SIGKILL)
    assert worker.wait(PATIENCE) == 1
    until(lambda: not any(map(process_state, pids)))
    assert scene.unsettled() == (0, 0)


@row("The worker is killed, as by SIGHUP or SIGKILL")
@only("command")
def test_nohup_is_respected(scene):
    scene.publish("a", held=True)
    worker = scene.work(prepare=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    scene.until_started(1)
    worker.send_signal(signal.SIGHUP)
    scene.release("a")
    scene.publish("b")
    scene.until_settled()


@row("Ctrl-Z")
def test_the_handler_is_suspended_with_its_worker(scene):
    scene.publish("a", held=True)
    worker = scene.work()
    handler = handler_processes(scene, "a")[0]
    os.killpg(worker.pid, signal.SIGTSTP)
    until(lambda: process_state(worker.pid) == process_state(handler) == "T")
    scene.release("a")
    os.killpg(worker.pid, signal.SIGCONT)
    scene.until_settled()


@row("The handler starts processes")
@only("command")
def test_only_a_command_that_succeeds_may_leave_one_running(scene):
    scene.set_group(maxDeliveries=1)
    for name in ("good", "bad"):
        (scene.directory / f"hold-left-{name}").touch()
        scene.publish(name, "leave-child")
    scene.work()
    scene.until_settled()
    until(lambda: not process_state(int(scene.text("child-bad"))))
    assert process_state(int(scene.text("child-good")))


@row("The handler starts processes")
@only("command")
def test_a_command_that_asks_the_terminal_is_refused_and_not_stopped(scene):
    def take_terminal():
        os.setsid()
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    ours, theirs = os.openpty()
    with open(ours, "rb"), open(theirs, "rb"):
        scene.publish("a", "terminal")
        scene.work(prepare=take_terminal, stdin=theirs)
        scene.until_settled()
    assert scene.deliveries() == [("a", 1)]
