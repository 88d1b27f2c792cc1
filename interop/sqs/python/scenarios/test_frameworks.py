"""The calls of programs that are not installed here, replayed through boto3."""

import json
import os
import time
from urllib.parse import urlsplit

from client import ACCOUNT, COUNTS, Queue, bodies, entries, ids, text


def test_laravel_builds_its_url_and_releases_a_job(sqs, queue):
    own = Queue(sqs, f"{os.environ['SQS_ENDPOINT']}/{ACCOUNT}/{queue.name}")
    job = json.dumps({"job": "Illuminate\\Queue\\CallQueuedHandler@call", "data": 'O:3:"Job":0:{}'})
    own.send(job)
    own.send(job, DelaySeconds=600)
    own.await_counts(1, 0, 1)

    pop = {"AttributeNames": ["ApproximateReceiveCount"]}
    [first] = own.receive(**pop)
    assert (first["Body"], first["Attributes"]) == (job, {"ApproximateReceiveCount": "1"})
    own.hide(first, 0)
    [second] = own.receive(**pop)
    assert second["Attributes"] == {"ApproximateReceiveCount": "2"}
    own.delete(second)
    own.await_counts(0, 0, 1)
    own.call("purge_queue")
    own.await_counts(0)


def test_shoryuken_reads_all_attributes_before_it_sends(sqs, queue, fifo):
    attributes = {"shoryuken_class": text("HardWorker")}
    for made, is_fifo in (queue, False), (fifo, True):
        own = Queue(sqs, sqs.get_queue_url(QueueName=made.name)["QueueUrl"])
        found = own.attributes("All")
        assert (found.get("FifoQueue") == "true") == is_fifo
        order = {"MessageGroupId": "ShoryukenMessage", "MessageDeduplicationId": "d"}
        own.send(MessageAttributes=attributes, **(order if is_fifo else {}))
        message = own.take_one()
        assert message["MessageAttributes"] == attributes
        own.hide(message, int(found["VisibilityTimeout"]))
        assert ids(own.call("delete_message_batch", Entries=entries([message]))["Successful"])
        own.await_counts(0)


def test_benthos_renews_with_one_handle_and_releases_on_failure(make_queue):
    queue = make_queue(VisibilityTimeout=2)
    queue.send_all(["a", "b"])
    held = queue.take(2)
    for _ in range(4):
        renewal = entries(held, VisibilityTimeout=3)
        answer = queue.call("change_message_visibility_batch", Entries=renewal)
        assert ids(answer["Successful"]) == ["0", "1"]
        assert queue.receive(WaitTimeSeconds=1) == []

    queue.call("delete_message_batch", Entries=entries(held[:1]))
    queue.call("change_message_visibility_batch", Entries=entries(held[1:], VisibilityTimeout=0))
    again = queue.take_one()
    assert again["MessageId"] == held[1]["MessageId"]
    assert again["Attributes"]["ApproximateReceiveCount"] == "2"
    queue.delete(again)
    queue.await_counts(0)


def test_vector_sets_a_timeout_on_each_receive_and_reads_the_time(queue):
    lines = [f"line {n:02}" for n in range(25)]
    queue.send_all(lines)
    seen = []
    while len(seen) < len(lines):
        batch = queue.receive(
            MaxNumberOfMessages=10,
            WaitTimeSeconds=15,
            VisibilityTimeout=300,
            AttributeNames=["SentTimestamp"],
        )
        for message in batch:
            assert abs(int(message["Attributes"]["SentTimestamp"]) / 1000 - time.time()) < 60
        answer = queue.call("delete_message_batch", Entries=entries(batch))
        assert len(answer["Successful"]) == len(batch)
        seen += bodies(batch)
    assert sorted(seen) == lines
    queue.await_counts(0)


def test_keda_sees_the_work_of_a_dead_worker_without_a_receive(make_queue):
    queue = make_queue(VisibilityTimeout=1)
    assert urlsplit(queue.url).path.split("/") == ["", ACCOUNT, queue.name]
    assert queue.attributes(*COUNTS) == dict.fromkeys(COUNTS, "0")
    queue.send_all(["a", "b", "c"])
    queue.send(DelaySeconds=900)
    queue.take_one(VisibilityTimeout=600)
    queue.take_one()
    queue.await_counts(2, 1, 1)
