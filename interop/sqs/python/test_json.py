"""What only a boto3 of the JSON protocol can send or see."""

from client import entries, refused, text


def test_both_lists_of_system_attributes_count(queue):
    queue.send()
    message = queue.take_one(
        AttributeNames=["SentTimestamp"], MessageSystemAttributeNames=["ApproximateReceiveCount"]
    )
    assert set(message["Attributes"]) == {"SentTimestamp", "ApproximateReceiveCount"}


def test_kombu_asks_for_all_attributes_in_capitals(queue):
    queue.send(MessageAttributes={"kind": text("order")})
    message = queue.take_one(
        AttributeNames=[], MessageSystemAttributeNames=["ALL"], MessageAttributeNames=["ALL"]
    )
    assert message["Attributes"]["ApproximateReceiveCount"] == "1"
    assert message["MessageAttributes"] == {"kind": text("order")}


def test_only_a_send_leaves_out_an_empty_list_of_failures(queue):
    sent = queue.call("send_message_batch", Entries=[{"Id": "a", "MessageBody": "job"}])
    assert "Failed" not in sent
    held = queue.take(1)
    renewal = entries(held, VisibilityTimeout=60)
    assert queue.call("change_message_visibility_batch", Entries=renewal)["Failed"] == []
    assert queue.call("delete_message_batch", Entries=entries(held))["Failed"] == []


def test_answers_and_errors_have_amazons_headers(sqs, name):
    with refused("QueueDoesNotExist") as caught:
        sqs.get_queue_url(QueueName=name)
    error = caught.value.response["ResponseMetadata"]
    old_code = error["HTTPHeaders"]["x-amzn-query-error"]
    assert old_code == "AWS.SimpleQueueService.NonExistentQueue;Sender"
    answer = sqs.create_queue(QueueName=name)["ResponseMetadata"]
    assert answer["RequestId"] != error["RequestId"]
    for metadata in answer, error:
        assert metadata["HTTPHeaders"]["content-type"] == "application/x-amz-json-1.0"
        assert metadata["HTTPHeaders"]["date"].endswith(" GMT")
