"""FIFO queues: order within a group, and deduplication."""

import hashlib
import time

import pytest

from client import Queue, bodies, refused


def drain(queue, count):
    """Receives and deletes this many, one by one, and checks that they were all."""
    taken = []
    for _ in range(count):
        taken.append(queue.take_one())
        queue.delete(taken[-1])
    queue.await_counts(0)
    return taken


def test_a_fifo_queue_says_so(make_fifo, fifo):
    names = "FifoQueue", "ContentBasedDeduplication"
    assert fifo.attributes(*names) == dict.fromkeys(names, "true")
    assert make_fifo().attributes()["ContentBasedDeduplication"] == "false"


def test_the_name_and_the_attribute_go_together(sqs, name):
    with refused("InvalidParameterValue"):
        Queue.create(sqs, name, FifoQueue="true")
    with refused("InvalidParameterValue"):
        Queue.create(sqs, name + ".fifo")


def test_a_message_carries_its_group_id_and_number(fifo):
    sent = fifo.send(MessageGroupId="g!~", MessageDeduplicationId="d#1")
    found = fifo.take_one()["Attributes"]
    assert (found["MessageGroupId"], found["MessageDeduplicationId"]) == ("g!~", "d#1")
    assert found["SequenceNumber"] == sent["SequenceNumber"]


def test_each_group_keeps_its_order(fifo):
    batch = [
        {"Id": str(n), "MessageBody": str(n), "MessageGroupId": "ab"[n % 2]} for n in range(10)
    ]
    results = fifo.call("send_message_batch", Entries=batch)["Successful"]
    numbers = [int(r["SequenceNumber"]) for r in sorted(results, key=lambda r: r["Id"])]
    assert numbers == sorted(set(numbers))
    order = [int(body) for body in bodies(drain(fifo, 10))]
    assert [n for n in order if n % 2 == 0] == [0, 2, 4, 6, 8]
    assert [n for n in order if n % 2 == 1] == [1, 3, 5, 7, 9]


def test_a_held_message_blocks_only_its_group(fifo):
    fifo.send("a1", MessageGroupId="a")
    fifo.send("a2", MessageGroupId="a")
    held = fifo.take_one()
    fifo.send("b1", MessageGroupId="b")
    assert bodies([held, fifo.take_one()]) == ["a1", "b1"]
    assert fifo.receive() == []
    fifo.delete(held)
    assert fifo.take_one()["Body"] == "a2"


def test_a_message_that_returns_is_still_first(fifo):
    for body in "first", "second":
        fifo.send(body, MessageGroupId="g")
    fifo.hide(fifo.take_one(), 0)
    assert fifo.take_one(VisibilityTimeout=1)["Body"] == "first"
    assert bodies(drain(fifo, 2)) == ["first", "second"]


def test_a_repeated_id_stores_nothing_even_after_a_delete(make_fifo):
    fifo = make_fifo()
    first = fifo.send("first", MessageGroupId="a", MessageDeduplicationId="d")
    repeat = fifo.send("repeat", MessageGroupId="b", MessageDeduplicationId="d")
    assert repeat["MessageId"] == first["MessageId"]
    assert bodies(drain(fifo, 1)) == ["first"]
    fifo.send("again", MessageGroupId="a", MessageDeduplicationId="d")
    fifo.send("other", MessageGroupId="a", MessageDeduplicationId="e")
    assert bodies(drain(fifo, 1)) == ["other"]


def test_content_stands_in_for_a_missing_id(fifo):
    for _ in range(2):
        fifo.send("same", MessageGroupId="g")
    fifo.send("same", MessageGroupId="g", MessageDeduplicationId="own")
    found = [message["Attributes"]["MessageDeduplicationId"] for message in drain(fifo, 2)]
    assert found == [hashlib.sha256(b"same").hexdigest(), "own"]


def test_deduplication_can_be_for_each_group(make_fifo):
    fifo = make_fifo(DeduplicationScope="messageGroup", FifoThroughputLimit="perMessageGroupId")
    for group in "aba":
        fifo.send(group, MessageGroupId=group, MessageDeduplicationId="d")
    taken = drain(fifo, 2)
    assert sorted(bodies(taken)) == ["a", "b"]
    assert {message["Attributes"]["MessageDeduplicationId"] for message in taken} == {"d"}


@pytest.mark.parametrize(
    ("error", "parameters"),
    [
        ("MissingParameter", {"MessageDeduplicationId": "d"}),
        ("InvalidParameterValue", {"MessageGroupId": "g"}),
        ("InvalidParameterValue", {"MessageGroupId": "g" * 129, "MessageDeduplicationId": "d"}),
        ("InvalidParameterValue", {"MessageGroupId": "g", "MessageDeduplicationId": "a b"}),
        (
            "InvalidParameterValue",
            {"MessageGroupId": "g", "MessageDeduplicationId": "d", "DelaySeconds": 1},
        ),
    ],
    ids=["no group", "no id", "long group", "space in the id", "delay"],
)
def test_a_bad_send_is_refused(make_fifo, error, parameters):
    fifo = make_fifo()
    with refused(error):
        fifo.send(**parameters)
    assert fifo.counts() == (0, 0, 0)


def test_the_queues_delay_keeps_order(make_fifo):
    fifo = make_fifo(ContentBasedDeduplication="true", DelaySeconds=1)
    begun = time.monotonic()
    for body in "abcde":
        fifo.send(body, MessageGroupId="g")
    first = fifo.take_one()
    assert time.monotonic() - begun > 0.9
    fifo.delete(first)
    assert bodies([first, *drain(fifo, 4)]) == list("abcde")


def test_an_expired_handle_does_not_delete(fifo):
    fifo.send(MessageGroupId="g")
    expired = fifo.take_one(VisibilityTimeout=1)
    current = fifo.take_one()
    with refused("InvalidParameterValue"):
        fifo.delete(expired)
    fifo.await_counts(0, 1)
    fifo.delete(current)
    fifo.await_counts(0)


def test_a_standard_queue_only_carries_the_group(queue):
    for body in "ab":
        queue.send(body, MessageGroupId="g")
    assert [message["Attributes"]["MessageGroupId"] for message in queue.take(2)] == ["g", "g"]
