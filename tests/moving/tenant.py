"""An org's clients for each endpoint of a server."""

import http.client
import json

import boto3
from botocore.config import Config
from servers import with_connection
from waiting import TIMEOUT, until

HOUR_MS = 3_600_000


class Tenant:
    def __init__(self, server, org, token, key_pair=None):
        self.urls, self.org, self.token, self.key_pair = server.urls, org, token, key_pair

    def request(self, method, path, body=None):
        address = self.urls["api"].removeprefix("http://")
        connection = http.client.HTTPConnection(address, timeout=TIMEOUT)
        try:
            headers = {"Authorization": f"Bearer {self.token}"}
            connection.request(method, f"/v1/{path}", json.dumps(body) if body else None, headers)
            answer = connection.getresponse()
            return answer.status, json.loads(answer.read() or "null")
        finally:
            connection.close()

    def call(self, method, path, body=None):
        status, answer = self.request(method, path, body)
        assert status < 300, f"{self.org}: {method} {path}: {answer}"
        return answer

    def status(self, path="queue/topic"):
        return self.request("GET", path)[0]

    def get(self, path):
        return self.call("GET", path)

    def put(self, path, **body):
        return self.call("PUT", path, body)

    def post(self, path, **body):
        return self.call("POST", path, body)

    def publish(self, topic, payload, **fields):
        return self.post("queue/publish", topic=topic, payload=payload, **fields)

    def publish_batch(self, topic, messages):
        results = self.post("queue/publish-batch", topic=topic, messages=messages)["results"]
        return [result["messageId"] for result in results]

    def consume(self, topic, group="default", count=1000, **fields):
        body = {"topic": topic, "consumerGroup": group, "maxMessages": count, **fields}
        return self.post("queue/consume", **body)["messages"]

    def lease(self, topic, group, count, **fields):
        """Waits for exactly this many deliveries."""
        held = []

        def has_all():
            if len(held) < count:
                held.extend(self.consume(topic, group, count - len(held), waitMs=500, **fields))
            return len(held) == count

        until(f"{count} messages of {self.org}/{topic}/{group}", has_all)
        return held

    def settle(self, operation, message, **fields):
        return self.post(f"queue/{operation}", deliveryToken=message["deliveryToken"], **fields)

    def ack(self, messages):
        if tokens := [message["deliveryToken"] for message in messages]:
            results = self.post("queue/ack-batch", deliveryTokens=tokens)["results"]
            assert results == [{"ok": True}] * len(tokens)

    def drain(self, topic, group, expected, leased=0):
        """Asserts that the group has just these (payload, delivery count) left, and acks them."""
        messages = self.lease(topic, group, len(expected), leaseMs=HOUR_MS)
        delivered = [(message["payload"], message["deliveryCount"]) for message in messages]
        assert sorted(delivered, key=str) == sorted(expected, key=str), (topic, group)
        self.ack(messages)

        def is_empty():
            assert self.consume(topic, group) == [], (topic, group)
            info = self.get(f"queue/topic/{topic}/group/{group}")
            return (info["backlog"], info["inFlight"]) == (0, leased)

        until(f"{self.org}/{topic}/{group} to be empty", is_empty)
        return messages

    def read(self, topic):
        messages, after = [], ""
        while (page := self.get(f"queue/topic/{topic}/message?limit=1000{after}"))["messages"]:
            messages += page["messages"]
            after = f"&after={page['next']}"
        return messages

    def nats(self, work):
        return with_connection(self.urls["nats"], work, self.token)

    def sqs(self):
        return boto3.Session().client(
            "sqs",
            endpoint_url=self.urls["api"],
            region_name="us-east-1",
            aws_access_key_id=self.key_pair["accessKeyId"],
            aws_secret_access_key=self.key_pair["secretAccessKey"],
            config=Config(proxies={}, retries={"total_max_attempts": 1}),
        )

    def kafka(self, **settings):
        return {
            "bootstrap.servers": self.urls["kafka"],
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": "-",
            "sasl.password": self.token,
        } | {name.replace("_", "."): value for name, value in settings.items()}
