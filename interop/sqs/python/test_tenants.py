"""What boto3 sees of buslane's own: key pairs, orgs, scopes, and the same topics on HTTP."""

import json
import os
import urllib.request

import pytest

from client import Queue, bodies, connect, refused, text, unique_name
from server import mint

_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def post(path, **body):
    headers = {"Authorization": f"Bearer {os.environ['BUSLANE_TOKEN']}"}
    url = f"{os.environ['BUSLANE_API_URL']}/v1/{path}"
    with _OPENER.open(urllib.request.Request(url, json.dumps(body).encode(), headers)) as answer:
        return json.load(answer)


def client_of(pair):
    return connect(key_id=pair["accessKeyId"], secret=pair["secretAccessKey"])


def seen_by(queue, **limits):
    """The queue through a narrower pair, minted on HTTP."""
    return Queue(client_of(post("token", format="aws", **limits)), queue.url)


@pytest.mark.parametrize(
    ("error", "wrong"),
    [("InvalidClientTokenId", {"key_id": "unknown"}), ("SignatureDoesNotMatch", {"secret": "no"})],
)
def test_a_wrong_pair_is_refused(queue, error, wrong):
    with refused(error, 403):
        Queue(connect(**wrong), queue.url).send()
    assert queue.counts() == (0, 0, 0)


def test_two_orgs_have_their_own_queues_of_one_name(queue):
    other = client_of(mint(os.environ["SQS_SIGNING_KEY"], unique_name()))
    with refused("QueueDoesNotExist"):
        Queue(other, queue.url).receive()
    theirs = Queue.create(other, queue.name)
    assert other.list_queues()["QueueUrls"] == [queue.url]
    queue.send("ours")
    theirs.send("theirs")
    assert bodies(theirs.receive(MaxNumberOfMessages=10, WaitTimeSeconds=10)) == ["theirs"]
    ours = queue.take_one()
    assert ours["Body"] == "ours"
    with refused("ReceiptHandleIsInvalid", 404):
        theirs.delete(ours)


def test_a_producer_and_a_consumer_can_do_only_their_part(queue):
    producer, consumer = seen_by(queue, scopes=["publish"]), seen_by(queue, scopes=["consume"])
    assert Queue.create(producer.sqs, queue.name, VisibilityTimeout=1800).url == queue.url
    producer.send()
    consumer.await_counts(1)
    assert producer.counts() == (0, 0, 0)
    assert "QueueUrls" not in producer.sqs.list_queues()
    for forbidden in [
        producer.receive,
        consumer.send,
        lambda: consumer.call("purge_queue"),
        lambda: consumer.set(VisibilityTimeout=1),
    ]:
        with refused("AccessDenied", 403):
            forbidden()
    consumer.delete(consumer.take_one())
    assert queue.attributes("VisibilityTimeout") == {"VisibilityTimeout": "30"}


def test_a_prefix_hides_whether_other_queues_exist(queue, make_queue):
    outside = make_queue()
    narrow = seen_by(queue, prefix=queue.name).sqs
    assert narrow.list_queues()["QueueUrls"] == [queue.url]
    for name in outside.name, unique_name():
        with refused("AccessDenied", 403):
            narrow.get_queue_url(QueueName=name)


def test_http_consumes_what_boto3_sends(queue):
    queue.send('{"resize": 7}', MessageAttributes={"kind": text("image")})
    queue.send("not JSON")
    first, second = (
        post("queue/consume", topic=queue.name, waitMs=10_000)["messages"][0] for _ in range(2)
    )
    assert (first["payload"], first["headers"]) == ({"resize": 7}, {"kind": "image"})
    assert (second["payload"], second["encoding"]) == ("not JSON", "text")


def test_boto3_receives_what_http_publishes(queue):
    post("queue/publish", topic=queue.name, payload={"resize": 7}, headers={"kind": "image"})
    post("queue/publish", topic=queue.name, payload="quoted")
    post("queue/publish", topic=queue.name, payload="bare", encoding="text")
    messages = queue.take(3)
    assert bodies(messages) == ['{"resize": 7}', '"quoted"', "bare"]
    assert messages[0]["MessageAttributes"] == {"kind": text("image")}
