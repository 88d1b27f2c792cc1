"""One server's answers, with what is particular to that server taken out."""

import json
import time
from dataclasses import dataclass

from botocore.exceptions import ClientError

from client import ACCOUNT

_SECONDS = {"CreatedTimestamp", "LastModifiedTimestamp"}
_MILLISECONDS = {"SentTimestamp", "ApproximateFirstReceiveTimestamp", "StartedTimestamp"}


@dataclass(frozen=True)
class Receipt:
    """Stands for each server's own handle of one delivery."""

    message: str
    delivery: int


@dataclass
class Answer:
    outcome: str
    """Either "ok", an error's name with any status but 400, or the errors of a batch's entries."""
    fields: dict


class Side:
    def __init__(self, sqs):
        self.sqs = sqs
        self._root = f"{sqs.meta.endpoint_url}/{ACCOUNT}/"
        self._labels = {}
        self._handles = {}

    def forget(self):
        """Starts numbering messages afresh, so that one mismatch does not cause others."""
        self._labels.clear()
        self._handles.clear()

    def call(self, action, parameters):
        """A QueueUrl is given as the queue's name, and a handle as a Receipt."""
        try:
            fields = getattr(self.sqs, action)(**self._resolve(parameters))
        except ClientError as refusal:
            error = refusal.response["Error"]
            status = refusal.response["ResponseMetadata"]["HTTPStatusCode"]
            name = error.get("QueryErrorCode", error["Code"])
            return Answer(name if status == 400 else f"{name} ({status})", {})
        del fields["ResponseMetadata"]
        fields = self._normalise(fields)
        codes = sorted({entry["Code"] for entry in fields.get("Failed", [])})
        return Answer(f"entry: {', '.join(codes)}" if codes else "ok", fields)

    def _resolve(self, value, key=None):
        match value:
            case dict():
                return {name: self._resolve(inner, name) for name, inner in value.items()}
            case list():
                return [self._resolve(inner) for inner in value]
            case Receipt():
                return self._handles[value]
        return self._root + value if key == "QueueUrl" else value

    def _label(self, message_id):
        return self._labels.setdefault(message_id, f"message {len(self._labels)}")

    def _receipt(self, message_id, handle):
        label = self._label(message_id)
        receipt = Receipt(label, sum(known.message == label for known in self._handles))
        self._handles[receipt] = handle
        return receipt

    def _normalise(self, value, key=None):
        match value:
            case {"ReceiptHandle": str(handle), "MessageId": message_id}:
                receipt = self._receipt(message_id, handle)
                return self._normalise(value | {"ReceiptHandle": receipt})
            case dict():
                return {name: self._normalise(inner, name) for name, inner in value.items()}
            case [{"Id": _}, *_]:
                return [self._normalise(entry) for entry in sorted(value, key=lambda e: e["Id"])]
            case [str(), *_]:
                return sorted(url.removeprefix(self._root) for url in value)
            case list():
                return [self._normalise(inner) for inner in value]
        if key in _SECONDS | _MILLISECONDS:
            age = time.time() - int(value) / (1 if key in _SECONDS else 1000)
            return "recent" if abs(age) < 600 else value
        match key:
            case "QueueUrl":
                return value.removeprefix(self._root)
            case "MessageId":
                return self._label(value)
            case "RedrivePolicy":
                return json.loads(value)
            case "SequenceNumber":
                return "a number" if value.isdigit() else value
            case "Message" | "NextToken" | "TaskHandle":
                return "some text" if value else value
        return value
