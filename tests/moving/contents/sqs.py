"""SQS queues: a standard one with a redrive policy, and a FIFO one."""

import json

from tenant import HOUR_MS
from waiting import until

ATTRIBUTES = {
    "size": {"DataType": "Number", "StringValue": "7"},
    "blob": {"DataType": "Binary", "BinaryValue": b"\0\xff"},
}
QUEUES = ("tasks", "tasks-dead", "steps.fifo")


def url(tenant, name):
    return f"{tenant.urls['api']}/123456789012/{name}"


def receive(sqs, queue, count):
    held = []

    def has_all():
        options = {"AttributeNames": ["All"], "MessageAttributeNames": ["All"]}
        answer = sqs.receive_message(
            QueueUrl=queue, MaxNumberOfMessages=count - len(held), **options
        )
        held.extend(answer.get("Messages", []))
        return len(held) == count

    until(f"{count} messages of {queue}", has_all)
    return held


def release(sqs, queue, message):
    handle = message["ReceiptHandle"]
    sqs.change_message_visibility(QueueUrl=queue, ReceiptHandle=handle, VisibilityTimeout=0)


def fill(tenant, random, outside):
    sqs = tenant.sqs()
    tasks, dead, steps = (url(tenant, name) for name in QUEUES)
    sqs.create_queue(QueueName="tasks-dead")
    arn = sqs.get_queue_attributes(QueueUrl=dead, AttributeNames=["QueueArn"])["Attributes"]
    policy = json.dumps({"deadLetterTargetArn": arn["QueueArn"], "maxReceiveCount": 2})
    attributes = {
        "VisibilityTimeout": "3600",
        "MaximumMessageSize": "2048",
        "ReceiveMessageWaitTimeSeconds": "1",
        "RedrivePolicy": policy,
    }
    sqs.create_queue(QueueName="tasks", Attributes=attributes, tags={"owner": tenant.org})
    for body in ("deleted", "failing", "fresh"):
        sqs.send_message(QueueUrl=tasks, MessageBody=body, MessageAttributes=ATTRIBUTES)
    deleted, failing = receive(sqs, tasks, 2)
    sqs.delete_message(QueueUrl=tasks, ReceiptHandle=deleted["ReceiptHandle"])
    release(sqs, tasks, failing)

    fifo = {"FifoQueue": "true", "ContentBasedDeduplication": "true", "VisibilityTimeout": "3600"}
    sqs.create_queue(QueueName="steps.fifo", Attributes=fifo)
    tenant.put("queue/topic/steps.fifo", dedupWindowMs=24 * HOUR_MS)
    sent = [sqs.send_message(QueueUrl=steps, MessageBody=it, MessageGroupId="g") for it in "123"]
    until("the deleted message to go", lambda: len(tenant.read("tasks")) == 2)
    return {"failing": failing["MessageId"], "steps": sent}


def snapshot(tenant):
    sqs = tenant.sqs()
    return {
        name: sqs.get_queue_attributes(QueueUrl=url(tenant, name), AttributeNames=["All"])[
            "Attributes"
        ]
        | sqs.list_queue_tags(QueueUrl=url(tenant, name)).get("Tags", {})
        for name in QUEUES
    }


def use(tenant, facts, move):
    sqs = tenant.sqs()
    tasks, dead, steps = (url(tenant, name) for name in QUEUES)
    held = {message["Body"]: message for message in receive(sqs, tasks, 2)}
    counts = {body: it["Attributes"]["ApproximateReceiveCount"] for body, it in held.items()}
    assert counts == {"failing": "2", "fresh": "1"}
    assert held["fresh"]["MessageAttributes"] == ATTRIBUTES
    release(sqs, tasks, held["failing"])
    assert "Messages" not in sqs.receive_message(QueueUrl=tasks)
    assert receive(sqs, dead, 1)[0]["MessageId"] == facts["failing"]

    repeat = sqs.send_message(QueueUrl=steps, MessageBody="2", MessageGroupId="g")
    assert repeat["MessageId"] == facts["steps"][1]["MessageId"]
    new = sqs.send_message(QueueUrl=steps, MessageBody="4", MessageGroupId="g")
    assert int(new["SequenceNumber"]) > int(facts["steps"][-1]["SequenceNumber"])
    for body in "1234":
        [message] = receive(sqs, steps, 1)
        assert message["Body"] == body
        sqs.delete_message(QueueUrl=steps, ReceiptHandle=message["ReceiptHandle"])
