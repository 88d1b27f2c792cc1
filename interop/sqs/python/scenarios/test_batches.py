"""The three batch actions: what fails a whole request, and what fails one entry."""

import pytest
from checksums import md5_of_attributes, md5_of_body

from client import MIB, binary, bodies, entries, ids, refused, text

ENTRY = {
    "send_message_batch": {"MessageBody": "job"},
    "delete_message_batch": {"ReceiptHandle": "handle"},
    "change_message_visibility_batch": {"ReceiptHandle": "handle", "VisibilityTimeout": 1},
}


def failures(answer):
    assert all(failure["SenderFault"] is True for failure in answer["Failed"])
    return {failure["Id"]: failure["Code"] for failure in answer["Failed"]}


def test_each_entry_of_a_send_has_its_own_id_and_checksums(queue):
    batch = {
        f"entry-{n}": {
            "MessageBody": f"\u00e9{n}",
            "MessageAttributes": {"n": text(str(n), "Number.int"), "b": binary(bytes([n]))},
        }
        for n in range(10)
    }
    answer = queue.call("send_message_batch", Entries=[{"Id": i, **e} for i, e in batch.items()])
    assert ids(answer["Successful"]) == sorted(batch)
    received = {message["MessageId"]: message for message in queue.take(10)}
    for result in answer["Successful"]:
        entry, message = batch[result["Id"]], received[result["MessageId"]]
        assert result["MD5OfMessageBody"] == md5_of_body(entry["MessageBody"])
        assert result["MD5OfMessageAttributes"] == md5_of_attributes(entry["MessageAttributes"])
        assert message["Body"] == entry["MessageBody"]
        assert message["MessageAttributes"] == entry["MessageAttributes"]


def test_a_batch_is_released_and_deleted(queue):
    queue.send_all(list("abcdefghij"))
    release = entries(queue.take(10), VisibilityTimeout=0)
    answer = queue.call("change_message_visibility_batch", Entries=release)
    assert ids(answer["Successful"]) == ids(release)
    answer = queue.call("delete_message_batch", Entries=entries(queue.take(10)))
    assert ids(answer["Successful"]) == ids(release)
    queue.await_counts(0)


@pytest.mark.parametrize("action", ENTRY)
@pytest.mark.parametrize(
    ("error", "names"),
    [
        ("EmptyBatchRequest", []),
        ("TooManyEntriesInBatchRequest", list("abcdefghijk")),
        ("BatchEntryIdsNotDistinct", ["a", "b", "a"]),
        ("InvalidBatchEntryId", ["a", "b.c"]),
        ("InvalidBatchEntryId", ["a" * 81]),
    ],
)
def test_a_malformed_batch_is_refused_whole(queue, action, error, names):
    with refused(error):
        queue.call(action, Entries=[{"Id": name, **ENTRY[action]} for name in names])
    assert queue.counts() == (0, 0, 0)


def test_a_batch_holds_one_mebibyte_in_all(queue):
    half = "x" * (MIB // 2)
    with refused("BatchRequestTooLong"):
        queue.send_all([half, half, "x"])
    queue.send_all([half, half])
    queue.await_counts(2)


def test_a_bad_entry_of_a_send_fails_alone(queue):
    batch = [
        {"Id": "good", "MessageBody": "good"},
        {"Id": "contents", "MessageBody": "\x00"},
        {"Id": "delay", "MessageBody": "job", "DelaySeconds": 901},
        {"Id": "delayed", "MessageBody": "job", "DelaySeconds": 900},
    ]
    answer = queue.call("send_message_batch", Entries=batch)
    assert ids(answer["Successful"]) == ["delayed", "good"]
    expected = {"contents": "InvalidMessageContents", "delay": "InvalidParameterValue"}
    assert failures(answer) == expected
    queue.await_counts(1, 0, 1)
    assert bodies(queue.take(1)) == ["good"]


@pytest.mark.parametrize(
    ("action", "more", "visible"),
    [
        ("delete_message_batch", {}, 0),
        ("change_message_visibility_batch", {"VisibilityTimeout": 0}, 1),
    ],
)
def test_a_bad_handle_fails_alone(queue, action, more, visible):
    queue.send()
    batch = entries([{"ReceiptHandle": "forged"}, queue.take_one()], **more)
    answer = queue.call(action, Entries=batch)
    assert ids(answer["Successful"]) == ["1"]
    assert failures(answer) == {"0": "ReceiptHandleIsInvalid"}
    queue.await_counts(visible)
