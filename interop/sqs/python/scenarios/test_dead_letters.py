"""Redrive policies, and the tasks that move dead letters back."""

import json
import time

import pytest

from client import binary, bodies, refused, text, until


def policy(arn, count=1):
    return json.dumps({"deadLetterTargetArn": arn, "maxReceiveCount": count})


def fail_all(source, dead, count):
    """Gives up on this many messages, each on its last delivery."""
    before = dead.counts()[0]
    for message in source.take(count):
        source.hide(message, 0)
    until(lambda: source.receive() == [] and dead.counts()[0] == before + count)


def tasks(dead, **more):
    return dead.sqs.list_message_move_tasks(SourceArn=dead.arn, **more).get("Results", [])


def await_status(dead, status):
    return until(lambda: [task for task in tasks(dead) if task["Status"] == status])[0]


@pytest.fixture
def dead(make_queue):
    return make_queue()


@pytest.fixture
def source(make_queue, dead):
    return make_queue(RedrivePolicy=policy(dead.arn))


@pytest.mark.parametrize("count", [2, "2"], ids=repr)
def test_a_message_is_moved_after_its_last_receive(make_queue, dead, count):
    source = make_queue(RedrivePolicy=policy(dead.arn, count))
    stored = json.loads(source.attributes("RedrivePolicy")["RedrivePolicy"])
    assert stored == {"deadLetterTargetArn": dead.arn, "maxReceiveCount": 2}

    attributes = {"n": text("1", "Number.int"), "b": binary(b"\x00\xff")}
    sent = source.send("not JSON", MessageAttributes=attributes)
    source.hide(source.take_one(), 0)
    fail_all(source, dead, 1)
    letter = dead.take_one()
    assert (letter["MessageId"], letter["Body"]) == (sent["MessageId"], "not JSON")
    assert letter["MessageAttributes"] == attributes
    source.await_counts(0)


def test_a_timeout_makes_a_dead_letter_that_names_its_source(source, dead):
    source.send()
    source.take_one(VisibilityTimeout=1)
    until(lambda: source.receive() == [] and dead.counts()[0] == 1)
    assert dead.take_one()["Attributes"]["DeadLetterQueueSourceArn"] == source.arn


def test_the_holder_of_the_last_delivery_may_still_delete(source, dead):
    source.send()
    message = source.take_one()
    source.hide(message, 600)
    assert source.receive() == []
    source.delete(message)
    source.await_counts(0)
    assert dead.counts() == (0, 0, 0)


def test_an_empty_policy_removes_the_cap(source, dead):
    source.set(RedrivePolicy="")
    assert "RedrivePolicy" not in source.attributes()
    source.send()
    for _ in range(3):
        source.hide(source.take_one(), 0)
    assert dead.counts() == (0, 0, 0)


def test_a_fifo_dead_letter_unblocks_its_group(make_fifo):
    dead = make_fifo()
    source = make_fifo(ContentBasedDeduplication="true", RedrivePolicy=policy(dead.arn))
    for body in "poison", "next":
        source.send(body, MessageGroupId="g")
    source.hide(source.take_one(), 0)
    assert source.take_one()["Body"] == "next"
    letter = dead.take_one()
    assert (letter["Body"], letter["Attributes"]["MessageGroupId"]) == ("poison", "g")


def test_a_bad_policy_is_refused(queue, dead, fifo):
    for bad in [
        "not JSON",
        json.dumps({"maxReceiveCount": 1}),
        policy(dead.arn, 0),
        policy(dead.arn + "-missing"),
        policy(fifo.arn),
    ]:
        with refused("InvalidParameterValue"):
            queue.set(RedrivePolicy=bad)
    assert "RedrivePolicy" not in queue.attributes()


def test_source_queues_are_listed_in_pages(sqs, make_queue, dead):
    assert dead.call("list_dead_letter_source_queues").get("queueUrls", []) == []
    urls = sorted(make_queue(RedrivePolicy=policy(dead.arn)).url for _ in range(3))
    paginator = sqs.get_paginator("list_dead_letter_source_queues")
    pages = paginator.paginate(QueueUrl=dead.url, PaginationConfig={"PageSize": 2})
    assert [page["queueUrls"] for page in pages] == [urls[:2], urls[2:]]


def test_a_task_returns_each_dead_letter_to_its_source(sqs, make_queue, source, dead):
    other = make_queue(RedrivePolicy=policy(dead.arn))
    attributes = {"n": text("1", "Number")}
    for queue in source, other:
        queue.send(queue.name, MessageAttributes=attributes)
        fail_all(queue, dead, 1)
    assert tasks(dead) == []

    assert sqs.start_message_move_task(SourceArn=dead.arn)["TaskHandle"]
    task = await_status(dead, "COMPLETED")
    assert task.pop("StartedTimestamp") == pytest.approx(time.time() * 1000, abs=60_000)
    assert task == {
        "Status": "COMPLETED",
        "SourceArn": dead.arn,
        "ApproximateNumberOfMessagesMoved": 2,
        "ApproximateNumberOfMessagesToMove": 2,
    }
    for queue in source, other:
        message = queue.take_one()
        assert (message["Body"], message["MessageAttributes"]) == (queue.name, attributes)
        assert message["Attributes"]["ApproximateReceiveCount"] == "1"
    dead.await_counts(0)


def test_a_task_moves_dead_letters_to_a_destination(sqs, source, dead, queue):
    source.send_all(["a", "b", "c"])
    fail_all(source, dead, 3)
    sqs.start_message_move_task(SourceArn=dead.arn, DestinationArn=queue.arn)
    assert sorted(bodies(queue.take(3))) == ["a", "b", "c"]
    dead.await_counts(0)
    assert source.counts() == (0, 0, 0)


def test_a_slow_task_runs_alone_and_can_be_cancelled(sqs, source, dead):
    source.send_all([str(n) for n in range(20)])
    fail_all(source, dead, 20)
    started = sqs.start_message_move_task(SourceArn=dead.arn, MaxNumberOfMessagesPerSecond=1)
    running = await_status(dead, "RUNNING")
    assert running["TaskHandle"] == started["TaskHandle"]
    assert running["MaxNumberOfMessagesPerSecond"] == 1
    with refused("InvalidParameterValue"):
        sqs.start_message_move_task(SourceArn=dead.arn)

    until(lambda: source.counts()[0])
    answer = sqs.cancel_message_move_task(TaskHandle=started["TaskHandle"])
    moved = await_status(dead, "CANCELLED")["ApproximateNumberOfMessagesMoved"]
    assert answer["ApproximateNumberOfMessagesMoved"] <= moved < 20
    source.await_counts(moved)
    dead.await_counts(20 - moved)

    sqs.start_message_move_task(SourceArn=dead.arn)
    await_status(dead, "COMPLETED")
    assert [task["Status"] for task in tasks(dead, MaxResults=10)] == ["COMPLETED", "CANCELLED"]
    assert len(tasks(dead)) == 1
    source.await_counts(20)


def test_a_bad_task_is_refused(sqs, source, dead):
    missing = dead.arn + "-missing"
    with refused("ResourceNotFoundException", 404):
        sqs.start_message_move_task(SourceArn=missing)
    with refused("ResourceNotFoundException", 404):
        sqs.start_message_move_task(SourceArn=dead.arn, DestinationArn=missing)
    with refused("ResourceNotFoundException", 404):
        sqs.list_message_move_tasks(SourceArn=missing)
    with refused("ResourceNotFoundException", 404):
        sqs.cancel_message_move_task(TaskHandle="unknown")
    with refused("InvalidParameterValue"):
        sqs.start_message_move_task(SourceArn=dead.arn, MaxNumberOfMessagesPerSecond=501)
    assert tasks(dead) == []
