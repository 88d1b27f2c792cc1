"""Programs that know nothing of buslane, each on its broker's own client."""

import asyncio
import base64
import os
import queue
import threading
import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

HOST, USER, PASSWORD = "127.0.0.1", "tester", "secret"
KIND = os.environ["BACKEND_KIND"]
PATIENCE = 60


@dataclass
class Native:
    body: bytes
    headers: dict[str, str] = field(default_factory=dict)
    key: str | None = None


Poll = Callable[[], list[Native]]


class Outside:
    """`listen` must come before whatever it is to hear, since some brokers keep nothing before."""

    schemes: tuple[str, str]
    has_keys = False
    has_passwords = True
    carries_any_bytes = True

    def send(self, name: str, messages: Iterable[Native]) -> None:
        raise NotImplementedError

    def listen(self, name: str) -> Poll:
        raise NotImplementedError

    def close(self) -> None:
        pass


class Nats(Outside):
    schemes = ("nats", "tls")

    def __init__(self, port: int) -> None:
        import nats

        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()
        self.client = self.run(nats.connect(f"nats://{USER}:{PASSWORD}@{HOST}:{port}"))
        self.jetstream = self.client.jetstream(timeout=PATIENCE)

    def run(self, work: Any) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def send(self, name: str, messages: Iterable[Native]) -> None:
        for message in messages:
            # This broker would obey them itself.
            headers = {k: v for k, v in message.headers.items() if not k.startswith("Nats-")}
            self.run(self.jetstream.publish(name, message.body, headers=headers or None))

    def listen(self, name: str) -> Poll:
        subscription = self.run(self.jetstream.pull_subscribe(name, durable="own"))

        def poll() -> list[Native]:
            try:
                batch = self.run(subscription.fetch(500, timeout=0.3))
            except TimeoutError:
                return []
            return [Native(message.data, dict(message.headers or {})) for message in batch]

        return poll

    def close(self) -> None:
        self.run(self.client.close())
        self.loop.call_soon_threadsafe(self.loop.stop)


class Redis(Outside):
    schemes = ("redis", "rediss")

    def __init__(self, port: int) -> None:
        import redis

        self.client = redis.Redis.from_url(f"redis://{USER}:{PASSWORD}@{HOST}:{port}")

    def send(self, name: str, messages: Iterable[Native]) -> None:
        pipeline = self.client.pipeline(transaction=False)
        for message in messages:
            pipeline.xadd(name, {**message.headers, "payload": message.body})
        pipeline.execute()

    def listen(self, name: str) -> Poll:
        last = b"0-0"

        def poll() -> list[Native]:
            nonlocal last
            entries = self.client.xrange(name, min=b"(" + last)
            last = entries[-1][0] if entries else last
            return [
                Native(fields.pop(b"payload"), {k.decode(): v.decode() for k, v in fields.items()})
                for _, fields in entries
            ]

        return poll


class Mqtt(Outside):
    schemes = ("mqtt", "mqtts")

    def __init__(self, port: int) -> None:
        from paho.mqtt import client

        self.port = port
        self.client = client.Client(client.CallbackAPIVersion.VERSION2, protocol=client.MQTTv5)
        self.client.username_pw_set(USER, PASSWORD)
        self.client.connect(HOST, port)
        self.client.loop_start()

    def send(self, name: str, messages: Iterable[Native]) -> None:
        from paho.mqtt.packettypes import PacketTypes
        from paho.mqtt.properties import Properties

        for message in messages:
            properties = Properties(PacketTypes.PUBLISH)
            if message.headers:
                properties.UserProperty = list(message.headers.items())
            sent = self.client.publish(name, message.body, qos=1, properties=properties)
            sent.wait_for_publish(PATIENCE)

    def listen(self, name: str) -> Poll:
        arrived: queue.Queue[Any] = queue.Queue()
        subscribed = threading.Event()
        self.client.message_callback_add(name, lambda _, __, message: arrived.put(message))
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.subscribe(name, qos=1)
        assert subscribed.wait(PATIENCE)

        def poll() -> list[Native]:
            batch = [arrived.get() for _ in range(arrived.qsize())]
            return [Native(one.payload, dict(one.properties.UserProperty)) for one in batch]

        return poll

    def close(self) -> None:
        self.client.disconnect()
        self.client.loop_stop()


class RabbitMq(Outside):
    schemes = ("amqp", "amqps")

    def __init__(self, port: int) -> None:
        import pika

        url = f"amqp://{USER}:{PASSWORD}@{HOST}:{port}/%2f?heartbeat=0"
        self.connection = pika.BlockingConnection(pika.URLParameters(url))
        self.channel = self.connection.channel()
        self.channel.tx_select()

    def send(self, name: str, messages: Iterable[Native]) -> None:
        import pika

        for message in messages:
            properties = pika.BasicProperties(headers=message.headers, delivery_mode=2)
            self.channel.basic_publish("", name, message.body, properties)
        self.channel.tx_commit()

    def listen(self, name: str) -> Poll:
        def poll() -> list[Native]:
            batch = []
            while (got := self.channel.basic_get(name, auto_ack=True))[0]:
                batch.append(Native(got[2], got[1].headers))
            return batch

        return poll

    def close(self) -> None:
        self.connection.close()


class Kafka(Outside):
    schemes = ("kafka", "kafkas")
    has_keys = True

    def __init__(self, port: int) -> None:
        import confluent_kafka

        self.settings = {"bootstrap.servers": f"{HOST}:{port}"}
        self.producer = confluent_kafka.Producer(self.settings | {"compression.type": "zstd"})
        self.consumers: list[Any] = []
        self.producer.list_topics(timeout=PATIENCE)

    def send(self, name: str, messages: Iterable[Native]) -> None:
        for message in messages:
            self.producer.produce(name, message.body, key=message.key, headers=message.headers)
        assert self.producer.flush(PATIENCE) == 0

    def listen(self, name: str) -> Poll:
        from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

        own = {"group.id": uuid.uuid4().hex, "enable.auto.commit": False}
        consumer = Consumer(self.settings | own)
        partitions = consumer.list_topics(name, PATIENCE).topics[name].partitions
        consumer.assign([TopicPartition(name, number, OFFSET_BEGINNING) for number in partitions])
        self.consumers.append(consumer)

        def native(record: Any) -> Native:
            headers = {name: (value or b"").decode() for name, value in record.headers()}
            return Native(record.value(), headers, record.key() and record.key().decode())

        return lambda: [native(record) for record in consumer.consume(500, 0.2)]

    def close(self) -> None:
        for consumer in self.consumers:
            consumer.close()


def aws(service: str, port: int) -> Any:
    import boto3

    return boto3.client(
        service,
        endpoint_url=f"http://{HOST}:{port}",
        region_name="us-east-1",
        aws_access_key_id=USER,
        aws_secret_access_key=PASSWORD,
    )


def tens(messages: Iterable[Native], body: str) -> list[list[dict[str, Any]]]:
    entries = [
        {
            "Id": str(number),
            body: message.body.decode(),
            "MessageAttributes": {
                name: {"DataType": "String", "StringValue": value}
                for name, value in message.headers.items()
            },
        }
        for number, message in enumerate(messages)
    ]
    # A request to SNS holds 256 KiB.
    step = min(10, max(1, 250_000 // max(len(entry[body]) for entry in entries)))
    return [entries[start : start + step] for start in range(0, len(entries), step)]


class Sqs(Outside):
    schemes = ("http", "https")
    has_passwords = False
    carries_any_bytes = False

    def __init__(self, port: int) -> None:
        self.sqs = aws("sqs", port)

    def send(self, name: str, messages: Iterable[Native]) -> None:
        url = self.sqs.get_queue_url(QueueName=name)["QueueUrl"]
        for entries in tens(messages, "MessageBody"):
            assert not self.sqs.send_message_batch(QueueUrl=url, Entries=entries).get("Failed")

    def listen(self, name: str) -> Poll:
        url = self.sqs.get_queue_url(QueueName=name)["QueueUrl"]

        def native(message: dict[str, Any]) -> Native:
            headers = {k: v["StringValue"] for k, v in message["MessageAttributes"].items()}
            if headers.get("buslane-encoding") == "base64":
                return Native(base64.b64decode(message["Body"]), headers)
            return Native(message["Body"].encode(), headers)

        def poll() -> list[Native]:
            answer = self.sqs.receive_message(
                QueueUrl=url,
                MaxNumberOfMessages=10,
                MessageAttributeNames=["All"],
                VisibilityTimeout=600,
            )
            return [native(message) for message in answer.get("Messages", [])]

        return poll


class Sns(Sqs):
    def __init__(self, port: int) -> None:
        super().__init__(port)
        self.sns = aws("sns", port)

    def send(self, name: str, messages: Iterable[Native]) -> None:
        arn = self.sns.create_topic(Name=name)["TopicArn"]
        for entries in tens(messages, "Message"):
            answer = self.sns.publish_batch(TopicArn=arn, PublishBatchRequestEntries=entries)
            assert not answer.get("Failed")

    def listen(self, name: str) -> Poll:
        own = uuid.uuid4().hex
        url = self.sqs.create_queue(QueueName=own)["QueueUrl"]
        described = self.sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])
        self.sns.subscribe(
            TopicArn=self.sns.create_topic(Name=name)["TopicArn"],
            Protocol="sqs",
            Endpoint=described["Attributes"]["QueueArn"],
            Attributes={"RawMessageDelivery": "true"},
        )
        return super().listen(own)


class PubSub(Outside):
    schemes = ("http", "https")
    has_keys = True
    has_passwords = False

    def __init__(self, port: int) -> None:
        import grpc
        from google import pubsub_v1
        from google.pubsub_v1.services.publisher.transports import PublisherGrpcTransport
        from google.pubsub_v1.services.subscriber.transports import SubscriberGrpcTransport

        # A client that is given its channel looks for no credentials.
        self.channel = grpc.insecure_channel(f"{HOST}:{port}", [("grpc.enable_http_proxy", 0)])
        self.publisher = pubsub_v1.PublisherClient(
            transport=PublisherGrpcTransport(channel=self.channel)
        )
        self.subscriber = pubsub_v1.SubscriberClient(
            transport=SubscriberGrpcTransport(channel=self.channel)
        )

    def send(self, name: str, messages: Iterable[Native]) -> None:
        batch = [
            {"data": one.body, "attributes": one.headers, "ordering_key": one.key or ""}
            for one in messages
        ]
        # The server takes requests of up to 4 MiB.
        step = max(1, 3_000_000 // max(len(one["data"]) + 1000 for one in batch))
        for start in range(0, len(batch), step):
            part = batch[start : start + step]
            self.publisher.publish(topic=f"projects/interop/topics/{name}", messages=part)

    def listen(self, name: str) -> Poll:
        path = f"projects/interop/subscriptions/own-{uuid.uuid4().hex}"
        topic = f"projects/interop/topics/{name}"
        self.subscriber.create_subscription(name=path, topic=topic, ack_deadline_seconds=600)

        def poll() -> list[Native]:
            answer = self.subscriber.pull(subscription=path, max_messages=500)
            batch = [received.message for received in answer.received_messages]
            return [
                Native(one.data, dict(one.attributes), one.ordering_key or None) for one in batch
            ]

        return poll

    def close(self) -> None:
        self.channel.close()


def connect() -> Outside:
    kinds: dict[str, Callable[[int], Outside]] = {
        "nats": Nats,
        "redis-streams": Redis,
        "mqtt": Mqtt,
        "rabbitmq": RabbitMq,
        "kafka": Kafka,
        "sqs": Sqs,
        "sns": Sns,
        "pubsub": PubSub,
    }
    return kinds[KIND](int(os.environ["BACKEND_PORT"]))


def until(condition: Callable[[], Any], seconds: float = PATIENCE) -> Any:
    """Gives the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def collect(poll: Callable[[], list[Any]], count: int) -> list[Any]:
    """Polls until at least `count` things have come."""
    found: list[Any] = []
    until(lambda: found.extend(poll()) or len(found) >= count)
    return found
