"""Bodies, attributes and their checksums, from a send to a receive."""

import time
import uuid

import pytest
from checksums import md5_of_attributes, md5_of_body

from client import ACCOUNT, MIB, binary, bodies, refused, text

BODIES = {
    "one byte": "x",
    "JSON": '{ "b": 1.0,  "a": [1e3, "\\u00e9"] }',
    "JSON in white space": ' {"a": 1}\n',
    "a JSON string": '"quoted"',
    "JSON's null": "null",
    "base64": "eyJib2R5IjogIiJ9+/==",
    "markup": "<a href=\"x\">&amp; 'y' ]]></a>",
    "a form": "a=1&b=%20+c",
    "line ends": "a\r\nb\rc\n\td ",
    "beyond ASCII": "gr\u00fc\u00dfe \u65e5\u672c\u8a9e \U0001f68c e\u0301 \u0085\u2028\ufffd",
}
ATTRIBUTES = {
    "text": {"kind": text("order")},
    "beyond ASCII": {"city": text("Z\u00fcrich \U0001f68c")},
    "markup": {"html": text("<b>&\"'</b>")},
    "line ends": {"trace": text("one\r\ntwo\n")},
    "outer spaces": {"padded": text("  x ")},
    "number": {"price": text("-12.5", "Number")},
    "binary": {"blob": binary(bytes(range(256)))},
    "custom types": {
        "id": text("7", "Number.java.lang.Long"),
        "doc": text("{}", "String.json"),
        "icon": binary(b"\x89PNG\x00", "Binary.png"),
    },
    "names that sort by case": {n: text(n) for n in ["b", "B", "a.b", "a-b", "a_b", "Z", "1"]},
    "names that the bus uses": {"Nats-Msg-Id": text("1"), "Content-Type": text("a/b")},
    "ten": {f"n{n}": text(str(n)) for n in range(10)},
}
TRACE = "Root=1-5759e988-bd862e3fe1be46a994272793;Sampled=1"


def test_a_message_is_sent_received_and_deleted(queue):
    sent = queue.send("job")
    assert str(uuid.UUID(sent["MessageId"])) == sent["MessageId"]
    [message] = queue.receive(WaitTimeSeconds=10)
    assert (message["MessageId"], message["Body"]) == (sent["MessageId"], "job")
    queue.await_counts(0, 1)
    queue.delete(message)
    queue.await_counts(0)


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_body_comes_back_as_it_was_sent(queue, body):
    sent = queue.send(body)
    message = queue.take_one()
    assert message["Body"] == body
    assert sent["MD5OfMessageBody"] == message["MD5OfBody"] == md5_of_body(body)
    assert "MD5OfMessageAttributes" not in sent | message


@pytest.mark.parametrize("attributes", ATTRIBUTES.values(), ids=ATTRIBUTES)
def test_attributes_come_back_as_they_were_sent(queue, attributes):
    sent = queue.send(MessageAttributes=attributes)
    message = queue.take_one()
    assert message["MessageAttributes"] == attributes
    assert sent["MD5OfMessageAttributes"] == md5_of_attributes(attributes)
    assert message["MD5OfMessageAttributes"] == md5_of_attributes(attributes)


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ([".*"], ["app.a", "app.b", "other"]),
        (["app.*"], ["app.a", "app.b"]),
        (["other", "app.b", "absent"], ["app.b", "other"]),
        (["absent"], []),
        ([], []),
    ],
    ids=str,
)
def test_a_receive_gets_and_sums_only_the_attributes_it_asks_for(queue, asked, expected):
    queue.send(MessageAttributes={n: text(n) for n in ["app.a", "app.b", "other"]})
    message = queue.take_one(MessageAttributeNames=asked)
    wanted = {n: text(n) for n in expected}
    assert message.get("MessageAttributes", {}) == wanted
    assert message.get("MD5OfMessageAttributes") == (md5_of_attributes(wanted) if wanted else None)


def test_system_attributes_describe_the_delivery(queue):
    queue.send()
    found = queue.take_one()["Attributes"]
    sent = int(found.pop("SentTimestamp"))
    assert sent == pytest.approx(time.time() * 1000, abs=60_000)
    assert sent <= int(found.pop("ApproximateFirstReceiveTimestamp")) < sent + 60_000
    assert found == {"ApproximateReceiveCount": "1", "SenderId": ACCOUNT}


def test_a_receive_gets_only_the_system_attributes_it_asks_for(queue):
    queue.send_all(["a", "b"])
    assert list(queue.take_one(AttributeNames=["SentTimestamp"])["Attributes"]) == ["SentTimestamp"]
    assert not queue.take_one(AttributeNames=[]).get("Attributes")


def test_a_trace_header_is_carried_and_has_its_own_checksum(queue):
    system = {"AWSTraceHeader": text(TRACE)}
    sent = queue.send(MessageSystemAttributes=system)
    assert sent["MD5OfMessageSystemAttributes"] == md5_of_attributes(system)
    assert "MD5OfMessageAttributes" not in sent
    message = queue.take_one()
    assert message["Attributes"]["AWSTraceHeader"] == TRACE
    assert not message.get("MessageAttributes")


def test_a_body_may_have_one_mebibyte(queue):
    body = "x" * MIB
    queue.send(body)
    assert queue.take_one()["MD5OfBody"] == md5_of_body(body)
    with refused("InvalidParameterValue"):
        queue.send(body + "x")


def test_a_queues_size_limit_counts_bytes_and_attributes(make_queue):
    queue = make_queue(MaximumMessageSize=1024)
    queue.send("\u00e9" * 512)
    with refused("InvalidParameterValue"):
        queue.send("\u00e9" * 513)
    with refused("InvalidParameterValue"):
        queue.send("x" * 1000, MessageAttributes={"name": text("y" * 100)})
    queue.await_counts(1)


@pytest.mark.parametrize("character", "\x00\x08\x1f\ufffe\uffff", ids=ascii)
def test_a_body_holds_only_characters_of_xml(queue, character):
    with refused("InvalidMessageContents"):
        queue.send(f"a{character}b")
    assert queue.counts() == (0, 0, 0)


def test_a_send_needs_a_body(queue):
    with refused("MissingParameter"):
        queue.call("send_message")
    with refused("MissingParameter"):
        queue.send("")


BAD_ATTRIBUTES = {
    "eleven": {f"n{n}": text("v") for n in range(11)},
    "a reserved name": {"aws.thing": text("v")},
    "a space in the name": {"a b": text("v")},
    "two dots in the name": {"a..b": text("v")},
    "a long name": {"n" * 257: text("v")},
    "an unknown type": {"a": text("v", "Colour")},
    "no type": {"a": {"StringValue": "v"}},
    "an empty value": {"a": text("")},
    "a word for a number": {"a": text("seven", "Number")},
    "text for bytes": {"a": text("v", "Binary")},
}


@pytest.mark.parametrize("attributes", BAD_ATTRIBUTES.values(), ids=BAD_ATTRIBUTES)
def test_bad_attributes_are_refused(queue, attributes):
    with refused("InvalidParameterValue"):
        queue.send(MessageAttributes=attributes)
    assert queue.counts() == (0, 0, 0)


def test_a_receive_gets_one_message_unless_it_asks_for_more(queue):
    texts = [f"{n:02}" for n in range(15)]
    queue.send_all(texts)
    first = queue.receive(WaitTimeSeconds=10)
    second = queue.receive(WaitTimeSeconds=10, MaxNumberOfMessages=10)
    assert len(first) == 1 and 1 <= len(second) <= 10
    assert sorted(bodies(first + second + queue.take(14 - len(second)))) == texts


@pytest.mark.parametrize(
    ("action", "parameters"),
    [
        ("receive_message", {"MaxNumberOfMessages": 0}),
        ("receive_message", {"MaxNumberOfMessages": 11}),
        ("receive_message", {"WaitTimeSeconds": 21}),
        ("receive_message", {"WaitTimeSeconds": -1}),
        ("receive_message", {"VisibilityTimeout": 43201}),
        ("send_message", {"MessageBody": "job", "DelaySeconds": 901}),
        ("send_message", {"MessageBody": "job", "DelaySeconds": -1}),
    ],
    ids=str,
)
def test_a_number_out_of_range_is_refused(queue, action, parameters):
    queue.send()
    with refused("InvalidParameterValue"):
        queue.call(action, **parameters)
    queue.await_counts(1)
