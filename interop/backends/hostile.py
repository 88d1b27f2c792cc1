"""For each broker, messages that it accepts and that a client library may not read.

Each sender sends the bodies 1, 2, … in order, and gives the headers with which each must arrive.
"""

import base64
import os
import socket
import struct
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

from outside import HOST, KIND, PASSWORD, PATIENCE, USER, Native, until

Headers = dict[str, str]
LATIN = b"M\xe1laga"


def encoded(raw: bytes) -> str:
    return "base64:" + base64.b64encode(raw).decode()


def connect() -> socket.socket:
    return socket.create_connection((HOST, int(os.environ["BACKEND_PORT"])), PATIENCE)


def nats(outside: Any, name: str) -> list[Headers]:
    cases: list[tuple[bytes, Headers]] = [
        (b"NATS/1.0\r\nCity: Oslo\r\n\r\n", {"City": "Oslo"}),
        (b"NATS/1.0\r\nCity: " + LATIN + b"\r\n\r\n", {"City": encoded(LATIN)}),
        (b"NATS/1.0\r\n" + LATIN + b": 1\r\n\r\n", {encoded(LATIN): "1"}),
        (b"NATS/1.0\r\nno colon\r\na b: 1\r\na b: 2\r\n\r\n", {"a b": "1, 2"}),
        (b"NATS/1.0\r\nA: x\ry\r\n\r\n", {"A": "x\ry"}),
        (b"NATS/1.0 409 Consumer Deleted\r\nA: 1\r\n\r\n", {"A": "1"}),
        (b"HTTP/1.1 OK\r\nA: 1\r\n\r\n", {"A": "1"}),
        (b"NATS/1.0\r\n\r\n", {}),
    ]
    login = f'CONNECT {{"user":"{USER}","pass":"{PASSWORD}","headers":true,"verbose":false}}\r\n'
    with connect() as raw:
        raw.sendall(login.encode())
        for number, (block, _) in enumerate(cases, 1):
            line = f"HPUB {name} {len(block)} {len(block) + 1}\r\n"
            raw.sendall(line.encode() + block + b"%d\r\n" % number)
        raw.sendall(b"PING\r\n")
        with raw.makefile("rb") as answers:
            until(lambda: answers.readline() == b"PONG\r\n")
    return [headers for _, headers in cases]


def redis(outside: Any, name: str) -> list[Headers]:
    outside.client.xadd(name, {"payload": 1, "City": LATIN})
    outside.client.xadd(name, {"payload": 2, LATIN: "", "": "\r\n"})
    outside.client.xadd(name, {"payload": 3}, id="18446744073709551615-1")
    return [{"City": encoded(LATIN)}, {encoded(LATIN): "", "": "\r\n"}, {}]


def mqtt(outside: Any, name: str) -> list[Headers]:
    from paho.mqtt.packettypes import PacketTypes
    from paho.mqtt.properties import Properties

    # The broker itself refuses a string that is not UTF-8.
    cases: list[tuple[dict[str, Any], Headers]] = [
        ({"CorrelationData": LATIN, "PayloadFormatIndicator": 1}, {}),
        ({"UserProperty": [("", ""), ("a", "1"), ("a", "2")]}, {"": "", "a": "1, 2"}),
        (
            {"ResponseTopic": "a/#", "ContentType": ""},
            {"response-topic": "a/#", "content-type": ""},
        ),
        ({}, {}),
    ]
    for number, (fields, _) in enumerate(cases, 1):
        properties = Properties(PacketTypes.PUBLISH)
        for field, value in fields.items():
            setattr(properties, field, value)
        outside.client.publish(name, number, qos=1, properties=properties).wait_for_publish(
            PATIENCE
        )
    return [headers for _, headers in cases]


def rabbitmq(outside: Any, name: str) -> list[Headers]:
    import pika

    deep: Any = 1
    for _ in range(200):
        deep = [deep]
    # Arrays below the 32nd are given as their bytes.
    inner = b"I" + struct.pack(">i", 1)
    for _ in range(167):
        inner = b"A" + struct.pack(">I", len(inner)) + inner
    cases: list[tuple[dict[str, Any], Headers]] = [
        ({"correlation_id": LATIN}, {"correlation-id": encoded(LATIN)}),
        ({"message_id": LATIN, "app_id": LATIN, "type": LATIN}, {"type": encoded(LATIN)}),
        ({"headers": {LATIN: LATIN}}, {encoded(LATIN): encoded(LATIN)}),
        ({"headers": {"a": {LATIN: [True, None]}}}, {"a": f'{{"{encoded(LATIN)}":[true,null]}}'}),
        ({"headers": {"a": deep}}, {"a": "[" * 32 + f'"{encoded(inner)}"' + "]" * 32}),
        ({}, {}),
    ]
    outside.channel.exchange_declare(name, "fanout")
    outside.channel.queue_bind(name, name)
    for number, (fields, _) in enumerate(cases, 1):
        routing_key = LATIN if number in (1, len(cases)) else ""
        with mock.patch("pika.data._MAX_FIELD_NESTING_DEPTH", 1000):
            outside.channel.basic_publish(
                name, routing_key, str(number), pika.BasicProperties(**fields)
            )
    outside.channel.tx_commit()
    return [headers for _, headers in cases]


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def produce(topic: str, body: bytes, headers: list[tuple[bytes, bytes | None]]) -> None:
    """Sends one record of under 64 bytes. The Python client would turn a header's name into text."""

    def sized(value: bytes | None) -> bytes:
        return b"\x01" if value is None else bytes([2 * len(value)]) + value

    record = b"\0\0\0" + sized(LATIN) + sized(body) + bytes([2 * len(headers)])
    record += b"".join(sized(name) + sized(value) for name, value in headers)
    now = int(time.time() * 1000)
    checked = struct.pack(">hiqqqhii", 0, 0, now, now, -1, -1, -1, 1) + sized(record)
    batch = struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, crc32c(checked)) + checked
    # Produce version 3, with acks=all, for one topic and its first partition.
    request = struct.pack(">hhihhhiih", 0, 3, 1, -1, -1, -1, PATIENCE * 1000, 1, len(topic))
    request += topic.encode() + struct.pack(">iii", 1, 0, len(batch)) + batch

    def is_taken() -> bool:
        with connect() as raw, raw.makefile("rb") as answer:
            raw.sendall(struct.pack(">i", len(request)) + request)
            # The error code is 0 once the new partition has its leader.
            return answer.read(24 + len(topic))[-2:] == b"\0\0"

    until(is_taken)


def kafka(outside: Any, name: str) -> list[Headers]:
    cases: list[tuple[list[tuple[bytes, bytes | None]], Headers]] = [
        ([(b"City", LATIN)], {"City": encoded(LATIN)}),
        ([(LATIN, b"1"), (b"kept", b"2")], {"kept": "2", "buslane-unreadable": "1"}),
        ([(b"", None), (b"a", b"1"), (b"a", b"2")], {"": "", "a": "1, 2"}),
    ]
    for number, (headers, _) in enumerate(cases, 1):
        produce(name, b"%d" % number, headers)
    return [headers for _, headers in cases]


def aws(outside: Any, name: str) -> list[Headers]:
    def string(value: str) -> dict[str, str]:
        return {"DataType": "String", "StringValue": value}

    forged = {"buslane-encoding": "base64", "buslane-headers": "W10="}
    cases: list[tuple[dict[str, Any], Headers]] = [
        ({name: string(value) for name, value in forged.items()}, forged),
        ({"n": {"DataType": "Number", "StringValue": "7"}}, {"n": "7"}),
    ]
    # moto fails on a binary attribute that has passed through SNS.
    if KIND == "sqs":
        binary = {"DataType": "Binary", "BinaryValue": LATIN}
        cases.insert(1, ({"City": binary}, {"City": encoded(LATIN)}))
    for number, (attributes, _) in enumerate(cases, 1):
        if KIND == "sns":
            arn = outside.sns.create_topic(Name=name)["TopicArn"]
            outside.sns.publish(TopicArn=arn, Message=str(number), MessageAttributes=attributes)
        else:
            url = outside.sqs.get_queue_url(QueueName=name)["QueueUrl"]
            body = str(number)
            outside.sqs.send_message(QueueUrl=url, MessageBody=body, MessageAttributes=attributes)
    return [headers for _, headers in cases]


def pubsub(outside: Any, name: str) -> list[Headers]:
    # The server itself refuses a string that is not UTF-8.
    cases = [{"": "", "a\r\nb": "\0"}, {"Nats-Msg-Id": "\uffff"}, {}]
    outside.send(name, [Native(b"%d" % number, one) for number, one in enumerate(cases, 1)])
    return cases


SENDERS: dict[str, Callable[[Any, str], list[Headers]]] = {
    "nats": nats,
    "redis-streams": redis,
    "mqtt": mqtt,
    "rabbitmq": rabbitmq,
    "kafka": kafka,
    "sqs": aws,
    "sns": aws,
    "pubsub": pubsub,
}
