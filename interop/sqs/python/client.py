"""An unmodified boto3 client, and shorthand for the calls that most tests make."""

import contextlib
import os
import time
import uuid
from urllib.parse import urlsplit

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

ACCOUNT = "123456789012"
MIB = 1 << 20
COUNTS = [
    "ApproximateNumberOfMessages",
    "ApproximateNumberOfMessagesNotVisible",
    "ApproximateNumberOfMessagesDelayed",
]

# The query protocol's codes, which boto3 reports on both protocols.
_OLD_CODES = {
    "QueueDoesNotExist": "AWS.SimpleQueueService.NonExistentQueue",
    "QueueNameExists": "QueueAlreadyExists",
} | {
    name: f"AWS.SimpleQueueService.{name}"
    for name in [
        "BatchEntryIdsNotDistinct",
        "BatchRequestTooLong",
        "EmptyBatchRequest",
        "InvalidBatchEntryId",
        "MessageNotInflight",
        "TooManyEntriesInBatchRequest",
        "UnsupportedOperation",
    ]
}
_SESSION = boto3.Session()


def connect(endpoint=None, key_id=None, secret=None, region="us-east-1"):
    """A client that neither retries nor checks parameters, so that the server's answer shows."""
    endpoint = endpoint or os.environ["SQS_ENDPOINT"]
    assert urlsplit(endpoint).hostname in ("127.0.0.1", "localhost")
    return _SESSION.client(
        "sqs",
        endpoint_url=endpoint,
        region_name=region,
        aws_access_key_id=key_id or os.environ["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=secret or os.environ["AWS_SECRET_ACCESS_KEY"],
        config=Config(retries={"total_max_attempts": 1}, parameter_validation=False, proxies={}),
    )


def unique_name():
    return "q" + uuid.uuid4().hex


def until(condition, seconds=20):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return found


@contextlib.contextmanager
def refused(name, status=400):
    """Expects an error with this name's code, and its exception class if the SDK has one."""
    with pytest.raises(ClientError) as caught:
        yield caught
    answer = caught.value.response
    assert answer["Error"]["Code"] == _OLD_CODES.get(name, name), answer["Error"]
    assert answer["ResponseMetadata"]["HTTPStatusCode"] == status
    assert answer["Error"]["Type"] == "Sender"
    assert answer["Error"]["Message"]
    modelled = _SESSION._session.get_service_model("sqs").error_shapes
    if name in (shape.name for shape in modelled):
        assert type(caught.value).__name__ == name


def text(value, kind="String"):
    return {"DataType": kind, "StringValue": value}


def binary(value, kind="Binary"):
    return {"DataType": kind, "BinaryValue": value}


def bodies(messages):
    return [message["Body"] for message in messages]


def entries(messages, **more):
    """The entries of a batch that names these received messages."""
    return [
        {"Id": str(index), "ReceiptHandle": message["ReceiptHandle"], **more}
        for index, message in enumerate(messages)
    ]


def ids(results):
    return sorted(result["Id"] for result in results)


class Queue:
    def __init__(self, sqs, url):
        self.sqs, self.url, self.name = sqs, url, url.rsplit("/", 1)[1]
        self.arn = f"arn:aws:sqs:{sqs.meta.region_name}:{ACCOUNT}:{self.name}"

    @classmethod
    def create(cls, sqs, name, **attributes):
        attributes = {key: str(value) for key, value in attributes.items()}
        more = {"Attributes": attributes} if attributes else {}
        return cls(sqs, sqs.create_queue(QueueName=name, **more)["QueueUrl"])

    def call(self, action, **parameters):
        return getattr(self.sqs, action)(QueueUrl=self.url, **parameters)

    def send(self, body="job", **parameters):
        return self.call("send_message", MessageBody=body, **parameters)

    def send_all(self, texts):
        for start in range(0, len(texts), 10):
            batch = [{"Id": str(n), "MessageBody": b} for n, b in enumerate(texts[start:][:10])]
            assert not self.call("send_message_batch", Entries=batch).get("Failed")

    def receive(self, **parameters):
        return self.call("receive_message", **parameters).get("Messages", [])

    def take(self, count, **parameters):
        """Receives until it has this many, by default with every attribute."""
        asked = {"AttributeNames": ["All"], "MessageAttributeNames": ["All"]} | parameters
        taken = []
        while len(taken) < count:
            most = min(10, count - len(taken))
            batch = self.receive(MaxNumberOfMessages=most, WaitTimeSeconds=15, **asked)
            assert batch, f"only {len(taken)} of {count} messages came"
            taken += batch
        return taken

    def take_one(self, **parameters):
        return self.take(1, **parameters)[0]

    def delete(self, message):
        self.call("delete_message", ReceiptHandle=message["ReceiptHandle"])

    def hide(self, message, seconds):
        handle = message["ReceiptHandle"]
        self.call("change_message_visibility", ReceiptHandle=handle, VisibilityTimeout=seconds)

    def attributes(self, *names):
        answer = self.call("get_queue_attributes", AttributeNames=list(names or ["All"]))
        return answer.get("Attributes", {})

    def set(self, **attributes):
        self.call("set_queue_attributes", Attributes={k: str(v) for k, v in attributes.items()})

    def counts(self):
        found = self.attributes(*COUNTS)
        return tuple(int(found[name]) for name in COUNTS)

    def await_counts(self, visible, in_flight=0, delayed=0):
        deadline = time.monotonic() + 10
        while (found := self.counts()) != (visible, in_flight, delayed):
            assert time.monotonic() < deadline, f"visible, in flight and delayed are {found}"
            time.sleep(0.05)
