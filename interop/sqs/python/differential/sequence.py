"""A seeded run of calls on a few queues. No timer runs out during one, so it is repeatable."""

import json
import random

from client import ACCOUNT, binary, text, unique_name

from .odd_calls import ODD_CALLS

_WORDS = ["job", '{"a": [1, 2.0]}', '"s"', "<&>", "a\r\nb", " ", "\u00fc\u65e5\U0001f68c", "%2B+="]
_ATTRIBUTES = {
    "kind": text("order"),
    "Kind": text("Z\u00fcrich \U0001f68c"),
    "app.id": text("7", "Number.java.lang.Long"),
    "app.doc": text("{}", "String.json"),
    "price": text("-12.5", "Number"),
    "blob": binary(b"\x00\xff\n"),
    "icon": binary(b"\x89PNG", "Binary.png"),
}
_SYSTEM = ["ApproximateReceiveCount", "SentTimestamp", "ApproximateFirstReceiveTimestamp"]
_SETTINGS = {"VisibilityTimeout": ["600", "3600"], "DelaySeconds": ["0", "0", "0", "900"]}
_TAGS = ["team", "tier", "cost centre"]


class Sequence:
    def __init__(self, pair, seed):
        self.pair, self.random = pair, random.Random(seed)
        self.prefix = unique_name()
        self.plain, self.source, self.dead, self.fifo = self.queues = [
            self.prefix + end for end in ("-plain", "-source", "-dead", "-ordered.fifo")
        ]
        self.held = {queue: [] for queue in self.queues}
        self.sent = 0

    def run(self, steps):
        self.pair.forget()
        for queue in self.dead, self.source, self.plain, self.fifo:
            self.create(queue)
        weights = {
            self.send: 10,
            self.send_batch: 4,
            self.receive: 12,
            self.settle: 10,
            self.settle_batch: 6,
            self.pair.counts: 4,
            self.configure: 2,
            self.tag: 2,
            self.find: 2,
            self.purge: 1,
            self.make_anew: 1,
            self.odd_call: 8,
        }
        for step in self.random.choices(list(weights), list(weights.values()), k=steps):
            step(self.random.choices(self.queues, [3, 4, 1, 4])[0])
        for queue in self.source, self.dead, self.plain, self.fifo:
            self.receive(queue)
            self.pair.counts(queue)

    def some(self, choices, least=0):
        return self.random.sample(list(choices), self.random.randint(least, len(choices)))

    def create(self, queue):
        attributes = {"VisibilityTimeout": "600"}
        if queue == self.fifo:
            attributes |= {"FifoQueue": "true", "ContentBasedDeduplication": "true"}
        if queue == self.source:
            arn = f"arn:aws:sqs:us-east-1:{ACCOUNT}:{self.dead}"
            policy = {"deadLetterTargetArn": arn, "maxReceiveCount": self.random.choice([1, "2"])}
            attributes["RedrivePolicy"] = json.dumps(policy)
        self.pair.call("create_queue", QueueName=queue, Attributes=attributes)

    def message(self, queue):
        self.sent += 1
        message = {"MessageBody": self.random.choice(_WORDS) * self.random.randint(1, 2)}
        if self.random.random() < 0.5:
            message["MessageAttributes"] = {n: _ATTRIBUTES[n] for n in self.some(_ATTRIBUTES, 1)}
        if queue == self.fifo:
            message["MessageGroupId"] = self.random.choice("abc")
            message["MessageDeduplicationId"] = str(self.sent)
        elif self.random.random() < 0.2:
            message["DelaySeconds"] = self.random.choice([0, 900])
        return message

    def send(self, queue):
        self.pair.call("send_message", QueueUrl=queue, **self.message(queue))

    def send_batch(self, queue):
        entries = [{"Id": str(n), **self.message(queue)} for n in range(self.random.randint(1, 10))]
        self.pair.call("send_message_batch", QueueUrl=queue, Entries=entries)

    def receive(self, queue):
        asked = {
            self.random.choice(["AttributeNames", "MessageSystemAttributeNames"]): (
                self.random.choice([["All"], self.some(_SYSTEM, 1)])
            ),
            "MessageAttributeNames": self.random.choice([["All"], [".*"], self.some(_ATTRIBUTES)]),
        }
        if self.random.random() < 0.4:
            asked["VisibilityTimeout"] = 1200
        self.held[queue] += [m["ReceiptHandle"] for m in self.pair.receive_all(queue, **asked)]
        if queue == self.source:
            self.pair.counts(self.dead)

    def settlement(self, queue, count):
        """Picks an action for some held messages, and its parameters for each."""
        action = self.random.choice(["delete_message", *["change_message_visibility"] * 2])
        picked = []
        for receipt in self.random.sample(self.held[queue], min(count, len(self.held[queue]))):
            picked.append({"ReceiptHandle": receipt})
            if action != "delete_message":
                picked[-1]["VisibilityTimeout"] = self.random.choice([0, 0, 0, 900])
            if not picked[-1].get("VisibilityTimeout"):
                self.held[queue].remove(receipt)
        return action, picked

    def settle(self, queue):
        action, picked = self.settlement(queue, 1)
        for parameters in picked:
            self.pair.call(action, QueueUrl=queue, **parameters)

    def settle_batch(self, queue):
        action, picked = self.settlement(queue, self.random.randint(1, 10))
        if picked:
            entries = [{"Id": str(n), **parameters} for n, parameters in enumerate(picked)]
            self.pair.call(f"{action}_batch", QueueUrl=queue, Entries=entries)

    def configure(self, queue):
        # A new delay also applies to what a FIFO queue already holds, at Amazon.
        names = self.some(_SETTINGS, 1) if queue == self.plain else ["VisibilityTimeout"]
        attributes = {name: self.random.choice(_SETTINGS[name]) for name in names}
        self.pair.call("set_queue_attributes", QueueUrl=queue, Attributes=attributes)
        self.pair.counts(queue)
        self.pair.call("get_queue_attributes", QueueUrl=queue, AttributeNames=["All"])

    def tag(self, queue):
        self.pair.call("untag_queue", QueueUrl=queue, TagKeys=self.some(_TAGS, 1))
        tags = {key: self.random.choice("ab") for key in self.some(_TAGS, 1)}
        self.pair.call("tag_queue", QueueUrl=queue, Tags=tags)
        self.pair.call("list_queue_tags", QueueUrl=queue)

    def find(self, queue):
        self.pair.call("get_queue_url", QueueName=queue)
        self.pair.call("list_queues", QueueNamePrefix=self.random.choice([self.prefix, queue]))
        self.pair.call("list_dead_letter_source_queues", QueueUrl=queue)

    def purge(self, queue):
        self.pair.call("purge_queue", QueueUrl=queue)
        self.held[queue].clear()

    def make_anew(self, queue):
        if queue != self.dead:
            self.pair.call("delete_queue", QueueUrl=queue)
            self.pair.call("send_message", QueueUrl=queue, **self.message(queue))
            self.held[queue].clear()
            self.create(queue)

    def odd_call(self, queue):
        """A call that both refuse goes to a queue in use, where it must change nothing."""
        call = self.random.choice([c for c in ODD_CALLS if c.fits(queue, self.pair)])
        call.run(self.pair, queue)
        self.pair.counts(queue)
