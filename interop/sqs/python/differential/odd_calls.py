"""Calls that are invalid, or valid and rare. Each has a name for the table of differences."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from client import ACCOUNT, MIB, binary, text, unique_name

_ARN = f"arn:aws:sqs:us-east-1:{ACCOUNT}:"
_TRACE = {"AWSTraceHeader": text("Root=1-5759e988-bd862e3fe1be46a994272793;Sampled=1")}
_GROUP = {"MessageGroupId": "g", "MessageDeduplicationId": "d"}


@dataclass
class OddCall:
    case: str
    make: Callable
    """Takes the comparison, the case and a queue's name."""
    fifo: bool = False
    invalid: bool = False

    def fits(self, queue, pair):
        """Whether it should leave this queue alone on both servers."""
        same_kind = self.fifo == queue.endswith(".fifo")
        return self.invalid and same_kind and not pair.may_part(self.case)

    def run(self, pair, queue):
        self.make(pair, self.case, queue)

    def run_alone(self, pair):
        pair.forget()
        queue = unique_name() + (".fifo" if self.fifo else "")
        kind = {"FifoQueue": "true"} if self.fifo else {}
        pair.call("create_queue", QueueName=queue, Attributes={"VisibilityTimeout": "600", **kind})
        self.run(pair, queue)


def on_queue(action, **parameters):
    return lambda pair, case, queue: pair.call(action, case, QueueUrl=queue, **parameters)


def plain(action, **parameters):
    return lambda pair, case, _: pair.call(action, case, **parameters)


def send(**parameters):
    return on_queue("send_message", **{"MessageBody": "job"} | parameters)


def send_attributes(attributes):
    return send(MessageAttributes=attributes)


def send_batch(*entries):
    batch = [{"Id": str(n), "MessageBody": "job"} | entry for n, entry in enumerate(entries)]
    return on_queue("send_message_batch", Entries=batch)


def create(end="", **attributes):
    return lambda pair, case, _: pair.call(
        "create_queue", case, QueueName=unique_name() + end, Attributes=attributes
    )


def create_again(**attributes):
    return lambda pair, case, queue: pair.call(
        "create_queue", case, QueueName=queue, Attributes=attributes
    )


def configure(**attributes):
    return on_queue("set_queue_attributes", Attributes=attributes)


def policy(queue, count=1):
    return json.dumps({"deadLetterTargetArn": _ARN + queue, "maxReceiveCount": count})


def round_trip(sent, *more, **asked):
    def make(pair, case, queue):
        for message in sent, *more:
            pair.call("send_message", case, QueueUrl=queue, **{"MessageBody": "job"} | message)
        pair.receive_all(queue, case, **asked)

    return make


def with_handle(state, action, **parameters):
    """Uses the handle of a delivery that is held, released, superseded, deleted or purged."""

    def make(pair, case, queue):
        group = _GROUP if queue.endswith(".fifo") else {}
        pair.call("send_message", QueueUrl=queue, MessageBody="job", **group)
        [message] = pair.receive_all(queue)
        handle = {"QueueUrl": queue, "ReceiptHandle": message["ReceiptHandle"]}
        if state in ("released", "superseded"):
            pair.call("change_message_visibility", VisibilityTimeout=0, **handle)
        if state == "superseded":
            pair.receive_all(queue)
        if state == "deleted":
            pair.call("delete_message", **handle)
        if state == "purged":
            pair.call("purge_queue", QueueUrl=queue)
        pair.call(action, case, **handle, **parameters)
        if not pair.may_part(case):
            pair.counts(queue)

    return make


def settle_batch(action, **more):
    def make(pair, case, queue):
        pair.call("send_message", QueueUrl=queue, MessageBody="job")
        [message] = pair.receive_all(queue)
        entry = {"Id": "a", "ReceiptHandle": message["ReceiptHandle"], **more}
        pair.call(action, case, QueueUrl=queue, Entries=[entry])

    return make


def dead_letter(pair, case, dead):
    source = unique_name()
    pair.call("create_queue", QueueName=source, Attributes={"RedrivePolicy": policy(dead)})
    pair.call("send_message", QueueUrl=source, MessageBody="job")
    [message] = pair.receive_all(source)
    release = {"ReceiptHandle": message["ReceiptHandle"], "VisibilityTimeout": 0}
    pair.call("change_message_visibility", QueueUrl=source, **release)
    pair.receive_all(source)
    pair.counts(dead)
    pair.receive_all(dead, case, AttributeNames=["All"])


def pages(pair, case, queue):
    pair.call("create_queue", QueueName=queue + "-2")
    pair.call("list_queues", case, QueueNamePrefix=queue, MaxResults=1)


_NO_HANDLE = {"ReceiptHandle": "forged"}
_INVALID = {
    "create with a space in the name": create(" a"),
    "create with a name of 200 characters": create("x" * 167),
    "create FIFO without the suffix": create(FifoQueue="true"),
    "create the suffix without FIFO": create(".fifo"),
    "create with an unknown attribute": create(Colour="red"),
    "create with a timeout of 43201": create(VisibilityTimeout="43201"),
    "create with a word for a timeout": create(VisibilityTimeout="soon"),
    "create with a delay of 901": create(DelaySeconds="901"),
    "create with a wait of 21": create(ReceiveMessageWaitTimeSeconds="21"),
    "create with a retention of 59": create(MessageRetentionPeriod="59"),
    "create with a size limit of 1023": create(MaximumMessageSize="1023"),
    "create again with another timeout": create_again(VisibilityTimeout="7"),
    "set an unknown attribute": configure(Colour="red"),
    "set a timeout of 43201": configure(VisibilityTimeout="43201"),
    "set a redrive policy that is not JSON": configure(RedrivePolicy="{"),
    "set a redrive policy to a missing queue": configure(RedrivePolicy=policy("missing")),
    "get an unknown attribute": on_queue("get_queue_attributes", AttributeNames=["Colour"]),
    "get the URL of a missing queue": plain("get_queue_url", QueueName="missing"),
    "receive from a missing queue": plain("receive_message", QueueUrl="missing"),
    "purge a missing queue": plain("purge_queue", QueueUrl="missing"),
    "delete a missing queue": plain("delete_queue", QueueUrl="missing"),
    "tag a missing queue": plain("tag_queue", QueueUrl="missing", Tags={"a": "b"}),
    "list the sources of a missing queue": plain(
        "list_dead_letter_source_queues", QueueUrl="missing"
    ),
    "list pages of 1001": plain("list_queues", QueueNamePrefix="missing", MaxResults=1001),
    "add 51 tags": on_queue("tag_queue", Tags={str(n): "v" for n in range(51)}),
    "send no body": on_queue("send_message"),
    "send an empty body": send(MessageBody=""),
    "send a NUL": send(MessageBody="a\x00"),
    "send more than 1 MiB": send(MessageBody="x" * (MIB + 1)),
    "send with a delay of 901": send(DelaySeconds=901),
    "send with a delay of -1": send(DelaySeconds=-1),
    "send with a deduplication id": send(MessageDeduplicationId="d"),
    "send 11 attributes": send_attributes({f"n{n}": text("v") for n in range(11)}),
    "send a reserved attribute name": send_attributes({"AWS.a": text("v")}),
    "send an attribute name with a space": send_attributes({"a b": text("v")}),
    "send an unknown attribute type": send_attributes({"a": text("v", "Colour")}),
    "send an empty attribute": send_attributes({"a": text("")}),
    "send a word for a number": send_attributes({"a": text("seven", "Number")}),
    "send an empty batch": send_batch(),
    "send a batch of 11": send_batch(*[{}] * 11),
    "send a batch with one id twice": send_batch({"Id": "a"}, {"Id": "a"}),
    "send a batch with a dot in an id": send_batch({"Id": "a.b"}),
    "send a batch of more than 1 MiB": send_batch(*[{"MessageBody": "x" * (MIB // 2 + 1)}] * 2),
    "send a batch with a NUL": send_batch({"MessageBody": "\x00"}),
    "send a batch with a delay of 901": send_batch({"DelaySeconds": 901}),
    "receive 0 messages": on_queue("receive_message", MaxNumberOfMessages=0),
    "receive 11 messages": on_queue("receive_message", MaxNumberOfMessages=11),
    "receive with a wait of 21": on_queue("receive_message", WaitTimeSeconds=21),
    "receive with a timeout of 43201": on_queue("receive_message", VisibilityTimeout=43201),
    "delete with a forged handle": on_queue("delete_message", **_NO_HANDLE),
    "change with a forged handle": on_queue(
        "change_message_visibility", VisibilityTimeout=1, **_NO_HANDLE
    ),
    "delete a batch with a forged handle": on_queue(
        "delete_message_batch", Entries=[{"Id": "a", **_NO_HANDLE}]
    ),
    "delete an empty batch": on_queue("delete_message_batch", Entries=[]),
    "move from a missing queue": plain("start_message_move_task", SourceArn=_ARN + "missing"),
    "list the moves of a missing queue": plain(
        "list_message_move_tasks", SourceArn=_ARN + "missing"
    ),
    "cancel an unknown move": plain("cancel_message_move_task", TaskHandle="unknown"),
}
_INVALID_ON_FIFO = {
    "FIFO: send without a group": send(MessageDeduplicationId="d"),
    "FIFO: send with a delay": send(DelaySeconds=1, **_GROUP),
    "FIFO: send with a long group": send(**_GROUP | {"MessageGroupId": "g" * 129}),
    "FIFO: send with a space in the id": send(**_GROUP | {"MessageDeduplicationId": "a b"}),
    "FIFO: send a batch without a group": send_batch({"MessageDeduplicationId": "d"}),
}
_STATES = ["released", "superseded", "deleted", "purged"]
_RARE = {
    "create with a dot in the name": create(".a"),
    "create with a name of 81 characters": create("x" * 48),
    "create again with no attributes": create_again(),
    "create with a policy": create(Policy='{"Version": "2012-10-17", "Statement": []}'),
    "create with a KMS key": create(KmsMasterKeyId="alias/aws/sqs"),
    "add a permission": on_queue(
        "add_permission", Label="l", AWSAccountIds=[ACCOUNT], Actions=["SendMessage"]
    ),
    "set an empty redrive policy": configure(RedrivePolicy=""),
    "get all attributes": on_queue("get_queue_attributes", AttributeNames=["All"]),
    "get no attributes": on_queue("get_queue_attributes"),
    "list no queues": plain("list_queues", QueueNamePrefix="missing"),
    "list a page": pages,
    "list no tags": on_queue("list_queue_tags"),
    "list no sources": on_queue("list_dead_letter_source_queues"),
    "receive nothing": on_queue("receive_message"),
    "send 1 MiB": send(MessageBody="x" * MIB),
    "send 64 KiB of attributes": send_attributes({"a": text("x" * 65536)}),
    "send a batch": send_batch({}, {"MessageAttributes": {"b": binary(b"\x00")}}),
    "carry a trace header": round_trip({"MessageSystemAttributes": _TRACE}, AttributeNames=["All"]),
    "carry a group": round_trip({"MessageGroupId": "g"}, AttributeNames=["All"]),
    "ask for attributes by prefix": round_trip(
        {"MessageAttributes": {"app.a": text("v"), "other": text("v")}},
        MessageAttributeNames=["app.*"],
    ),
    "read a dead letter": dead_letter,
    "delete a batch": settle_batch("delete_message_batch"),
    "change a batch": settle_batch("change_message_visibility_batch", VisibilityTimeout=60),
    "change to 43201": with_handle("held", "change_message_visibility", VisibilityTimeout=43201),
    **{f"delete a {state} message": with_handle(state, "delete_message") for state in _STATES},
    **{
        f"change a {state} message": with_handle(
            state, "change_message_visibility", VisibilityTimeout=60
        )
        for state in _STATES
    },
}
_RARE_ON_FIFO = {
    "FIFO: get all attributes": on_queue("get_queue_attributes", AttributeNames=["All"]),
    "FIFO: send without an id": send(MessageGroupId="g"),
    "FIFO: send with a delay of 0": send(DelaySeconds=0, **_GROUP),
    "FIFO: send a batch": send_batch(_GROUP),
    "FIFO: send an id twice": round_trip(
        _GROUP, _GROUP | {"MessageBody": "other"}, AttributeNames=["All"]
    ),
    **{
        f"FIFO: delete a {state} message": with_handle(state, "delete_message") for state in _STATES
    },
}


ODD_CALLS = [
    *(OddCall(*named, invalid=True) for named in _INVALID.items()),
    *(OddCall(*named, invalid=True, fifo=True) for named in _INVALID_ON_FIFO.items()),
    *(OddCall(*named) for named in _RARE.items()),
    *(OddCall(*named, fifo=True) for named in _RARE_ON_FIFO.items()),
]
