"""Several topics, a lease of the worker's own, and the reason for a failure."""

import pytest
from scene import WORKER

row = pytest.mark.row
sdks = pytest.mark.only("python", "python-async", "typescript")


def last_errors(scene):
    letters = scene.call("GET", "queue/topic/t.dlq/message")["messages"]
    return {one["payload"].split()[0]: one["deadLetter"].get("lastError") for one in letters}


@row("It is given several topics")
def test_an_urgent_job_passes_those_that_wait(scene):
    scene.publish("a", held=True)
    scene.publish("b")
    scene.work(topic="urgent,t")
    scene.until_started(1)
    scene.call("POST", "queue/publish", topic="urgent", payload="c return")
    scene.release("a")
    seen = [(start.name, start.topic) for start in scene.until_started(3)]
    assert seen == [("a", "t"), ("c", "urgent"), ("b", "t")]


@row("It is given a lease")
def test_its_lease_outlives_an_extension_and_ends_with_the_worker(scene):
    scene.publish("a", held=True)
    worker = scene.work(lease_ms=6000)
    scene.until(lambda: any(request.status == 200 for request in scene.proxy.seen("extend")))
    worker.kill()
    # The group's lease is an hour.
    (message,) = scene.call("POST", "queue/consume", topic="t", waitMs=30_000)["messages"]
    assert message["deliveryCount"] == 2


@row("The handler fails")
@sdks
def test_the_error_is_the_reason_and_none_prevents_a_nack(scene):
    scene.set_group(maxDeliveries=1)
    scene.publish("plain", "fail")
    for name in ["long", "broken", "number", "odd"]:
        scene.publish(name, "fail-oddly")
    scene.work()
    scene.until_settled()
    errors = last_errors(scene)
    assert list(errors) == ["plain", "long", "broken", "number", "odd"]
    assert (errors["plain"], errors["number"], errors["odd"]) == (
        ("Error: it failed", "404", None)
        if WORKER == "typescript"
        else ("OSError: it failed", "OSError: 404", "OSError")
    )
    assert 'é"' in errors["long"]
