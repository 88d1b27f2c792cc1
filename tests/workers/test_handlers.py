"""What becomes of a message, by how its handler ends."""

import pytest
from harness import PATIENCE
from scene import WORKER

row, only = pytest.mark.row, pytest.mark.only


@row("Messages are ready")
def test_it_leases_only_what_it_can_start(scene):
    for name in "abcde":
        scene.publish(name, held=True)
    scene.work(3)
    scene.until_started(3)
    assert scene.unsettled() == (2, 3)
    scene.release("b")
    assert scene.until_started(4)[3].name == "d"
    assert scene.unsettled() == (1, 3)


@row("The handler succeeds")
def test_success_acks(scene):
    scene.publish("a", partitionKey="k")
    scene.publish("b")
    scene.work()
    scene.until_settled()
    seen = [(one.name, one.delivery, one.topic, one.partition_key) for one in scene.starts()]
    assert seen == [("a", 1, "t", "k"), ("b", 1, "t", "none")]


@row("The handler fails")
def test_failure_nacks_until_the_message_is_dead(scene):
    scene.set_group(maxDeliveries=2)
    scene.publish("a", "fail")
    scene.work()
    scene.until_settled()
    assert scene.deliveries() == [("a", 1), ("a", 2)]
    assert scene.dead_letters() == {"a": "max_deliveries"}
    assert "failed" in scene.text("stderr")


@row("The handler fails")
@pytest.mark.parametrize(("delivery", "delay_ms"), [(1, 1000), (3, 4000), (15, 3_600_000)])
def test_the_delay_doubles_from_a_second_to_an_hour(scene, delivery, delay_ms):
    scene.set_group(maxDeliveries=0)
    scene.publish("a", "fail")
    for _ in range(delivery - 1):
        (message,) = scene.call("POST", "queue/consume", topic="t", waitMs=30_000)["messages"]
        scene.call("POST", "queue/nack", deliveryToken=message["deliveryToken"])
    scene.work()
    nack = scene.until(lambda: scene.proxy.seen("nack"))[0]
    least, most = (1, 1.2) if WORKER == "command" else (0.5, 1)
    assert least <= nack.body["delayMs"] / delay_ms <= most


@row("The handler gives up")
@only("python", "python-async", "typescript")
def test_no_reason_prevents_a_dead_letter(scene):
    names = ["plain", "long", "broken", "number", "odd"]
    for name in names:
        scene.publish(name, "reject")
    scene.work()
    scene.until_settled()
    reasons = scene.dead_letters()
    assert scene.deliveries() == sorted((name, 1) for name in names)
    assert list(reasons) == names
    assert (reasons["plain"], reasons["number"], reasons["odd"]) == (
        "plain",
        "404",
        "rejected" if WORKER == "typescript" else "Reject",
    )
    assert reasons["long"].startswith('"\0é' * 10)


@row("The handler ends in an unusual way")
def test_the_others_finish_and_are_settled(scene):
    scene.set_group(maxDeliveries=1)
    scene.publish("beside", held=True)
    scene.publish("odd", "exit", held=True)
    worker = scene.work(2)
    scene.until_started(2)
    scene.release("odd")
    scene.until(lambda: scene.unsettled() == (0, 1))
    scene.release("beside")
    if WORKER.startswith("python"):
        assert worker.wait(PATIENCE) == 0
        assert scene.unsettled() == (0, 0)
    else:
        scene.until_settled()
    assert scene.dead_letters() == {"odd": "max_deliveries"}


@row("The handler starts processes")
def test_children_end_as_they_would_outside(scene):
    scene.set_group(maxDeliveries=1)
    scene.publish("a", "children")
    scene.work()
    scene.until_settled()
    assert (len(scene.proxy.seen("ack")) > 0, scene.proxy.seen("nack")) == (True, [])


@row("The handler outlasts the lease")
def test_the_lease_is_extended(scene):
    scene.set_group(leaseMs=6000)
    scene.publish("a", held=True)
    scene.work()
    scene.until_started(1)
    assert scene.call("POST", "queue/consume", topic="t", waitMs=7000)["messages"] == []
    scene.release("a")
    scene.until_settled()
    assert scene.deliveries() == [("a", 1)]


@row("The lease is lost all the same")
def test_it_says_so_and_goes_on(scene):
    scene.set_group(leaseMs=3000)
    scene.publish("a", held=True)
    scene.work()
    scene.until_started(1)
    scene.call("POST", "queue/topic/t/group/default/seek", to="end")
    scene.until(lambda: any(request.status == 410 for request in scene.proxy.seen("extend")))
    scene.set_group(leaseMs=3_600_000)
    scene.publish("b")
    scene.release("a")
    scene.until_settled()
    assert scene.deliveries() == [("a", 1), ("b", 1)]
    assert "410" in scene.text("stderr")
