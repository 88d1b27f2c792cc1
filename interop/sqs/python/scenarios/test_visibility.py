"""Visibility timeouts, receipt handles, delays and long polls."""

import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from client import bodies, refused

# What a timer of the server may be ahead of the test's.
SLACK = 0.1


def receive_count(message):
    return int(message["Attributes"]["ApproximateReceiveCount"])


@pytest.mark.parametrize(
    ("of_queue", "of_receive"), [(1, {}), (600, {"VisibilityTimeout": 1})], ids=["queue", "receive"]
)
def test_a_message_returns_after_its_timeout(make_queue, of_queue, of_receive):
    queue = make_queue(VisibilityTimeout=of_queue)
    queue.send()
    begun = time.monotonic()
    first = queue.take_one(**of_receive)
    second = queue.take_one()
    assert time.monotonic() - begun > 1 - SLACK
    assert second["MessageId"] == first["MessageId"]
    assert second["ReceiptHandle"] != first["ReceiptHandle"]
    assert second["Attributes"]["SentTimestamp"] == first["Attributes"]["SentTimestamp"]
    assert (receive_count(first), receive_count(second)) == (1, 2)


def test_a_receives_timeout_outlasts_the_queues(make_queue):
    queue = make_queue(VisibilityTimeout=1)
    queue.send()
    message = queue.take_one(VisibilityTimeout=600)
    assert queue.receive(WaitTimeSeconds=2) == []
    assert queue.counts() == (0, 1, 0)
    queue.hide(message, 0)
    assert receive_count(queue.take_one()) == 2


@pytest.mark.parametrize(
    ("of_queue", "of_receive"), [(0, {}), (600, {"VisibilityTimeout": 0})], ids=["queue", "receive"]
)
def test_a_timeout_of_zero_leaves_the_message_visible(make_queue, of_queue, of_receive):
    queue = make_queue(VisibilityTimeout=of_queue)
    queue.send()
    assert [receive_count(queue.take_one(**of_receive)) for _ in range(3)] == [1, 2, 3]


def test_a_change_counts_from_now(queue):
    queue.send()
    message = queue.take_one(VisibilityTimeout=600)
    begun = time.monotonic()
    queue.hide(message, 1)
    assert receive_count(queue.take_one()) == 2
    assert time.monotonic() - begun > 1 - SLACK


def test_a_queue_without_a_redrive_policy_never_gives_up(queue):
    queue.send()
    for count in range(1, 14):
        message = queue.take_one()
        assert receive_count(message) == count
        queue.hide(message, 0)


def test_a_late_or_superseded_handle_still_deletes(queue):
    queue.send("late")
    late = queue.take_one(VisibilityTimeout=1)
    queue.await_counts(1)
    queue.delete(late)
    queue.await_counts(0)

    queue.send("superseded")
    first = queue.take_one()
    queue.hide(first, 0)
    assert queue.take_one(VisibilityTimeout=1)["Body"] == "superseded"
    queue.delete(first)
    assert queue.receive(WaitTimeSeconds=2) == []
    queue.await_counts(0)


def test_a_superseded_handle_changes_nothing(queue):
    queue.send()
    first = queue.take_one()
    queue.hide(first, 0)
    queue.take_one()
    with refused("MessageNotInflight"):
        queue.hide(first, 0)
    assert queue.receive() == []


def test_a_delete_succeeds_again_and_after_a_purge(queue):
    queue.send_all(["a", "b"])
    deleted, purged = queue.take(2)
    queue.delete(deleted)
    queue.delete(deleted)
    queue.call("purge_queue")
    queue.send("kept")
    queue.delete(purged)
    assert bodies(queue.take(1)) == ["kept"]


def test_a_forged_or_foreign_handle_is_invalid(make_queue, queue):
    other = make_queue()
    for each in queue, other:
        each.send()
    handle = queue.take_one()["ReceiptHandle"]
    altered = handle[:10] + ("B" if handle[10] == "A" else "A") + handle[11:]
    for bad in {"ReceiptHandle": "forged"}, {"ReceiptHandle": altered}, other.take_one():
        with refused("ReceiptHandleIsInvalid", 404):
            queue.delete(bad)
        with refused("ReceiptHandleIsInvalid", 404):
            queue.hide(bad, 0)
    assert queue.counts() == other.counts() == (0, 1, 0)


def test_a_message_is_hidden_for_at_most_twelve_hours(queue):
    queue.send()
    message = queue.take_one()
    queue.hide(message, 43_000)
    assert queue.receive(WaitTimeSeconds=2) == []
    for seconds in -1, 43_200, 43_201:
        with refused("InvalidParameterValue"):
            queue.hide(message, seconds)


@pytest.mark.parametrize(
    ("of_queue", "of_send"), [(1, {}), (900, {"DelaySeconds": 1})], ids=["queue", "send"]
)
def test_a_delayed_message_comes_no_sooner(make_queue, of_queue, of_send):
    queue = make_queue(DelaySeconds=of_queue)
    begun = time.monotonic()
    sent = queue.send(**of_send)
    message = queue.take_one()
    assert time.monotonic() - begun > 1 - SLACK
    assert (message["MessageId"], receive_count(message)) == (sent["MessageId"], 1)


def test_a_delay_of_zero_overrides_the_queues(make_queue):
    queue = make_queue(DelaySeconds=900)
    queue.send("later")
    queue.send("now", DelaySeconds=0)
    assert bodies(queue.take(1)) == ["now"]
    queue.await_counts(0, 1, 1)


def test_a_receive_waits_as_long_as_the_queue_says_unless_told_otherwise(make_queue):
    queue = make_queue(ReceiveMessageWaitTimeSeconds=1)
    begun = time.monotonic()
    assert queue.receive() == []
    assert time.monotonic() - begun > 1 - SLACK

    queue.set(ReceiveMessageWaitTimeSeconds=20)
    begun = time.monotonic()
    assert queue.receive(WaitTimeSeconds=0) == []
    assert time.monotonic() - begun < 10


@pytest.mark.parametrize("cause", ["send", "release"])
def test_a_waiting_receive_is_woken(queue, cause):
    queue.send("release")
    held = queue.take_one(VisibilityTimeout=600)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(queue.receive, WaitTimeSeconds=20, MaxNumberOfMessages=10)
        assert not wait([waiting], timeout=0.3).done
        if cause == "send":
            queue.send("send")
        else:
            queue.hide(held, 0)
        assert bodies(waiting.result(timeout=10)) == [cause]


def test_receivers_side_by_side_never_share_a_message(queue):
    texts = [f"{n:02}" for n in range(60)]
    queue.send_all(texts)
    with ThreadPoolExecutor(4) as pool:
        shares = pool.map(lambda _: queue.take(15, VisibilityTimeout=600), range(4))
        assert sorted(body for share in shares for body in bodies(share)) == texts
    queue.await_counts(0, 60)
