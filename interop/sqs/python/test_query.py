"""What only a boto3 of the query protocol can send."""

import urllib.request
from xml.etree import ElementTree

import pytest
from botocore.awsrequest import AWSRequest

_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def text_of(answer, element):
    return ElementTree.parse(answer).findtext(f".//{{*}}{element}")


def test_a_presigned_url_sends_a_message(sqs, queue):
    parameters = {"QueueUrl": queue.url, "MessageBody": "a b+c/\u00e9~*"}
    url = sqs.generate_presigned_url("send_message", parameters, HttpMethod="GET")
    with _OPENER.open(url) as answer:
        sent = text_of(answer, "MessageId")
    message = queue.take_one()
    assert (message["MessageId"], message["Body"]) == (sent, parameters["MessageBody"])


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_older_kombu_calls_the_queues_url_without_a_version(sqs, queue, method):
    queue.send("job")
    parameters = {"Action": "ReceiveMessage", "WaitTimeSeconds": 10}
    if method == "GET":
        request, signing = AWSRequest(method, queue.url, params=parameters), "presign-url"
    else:
        form = {"Content-Type": "application/x-www-form-urlencoded; charset=utf-8"}
        request, signing = AWSRequest(method, queue.url, form, data=parameters), "standard"
    sqs._request_signer.sign("ReceiveMessage", request, signing_type=signing)
    signed = request.prepare()
    body = signed.body.encode() if signed.body else None
    with _OPENER.open(urllib.request.Request(signed.url, body, dict(signed.headers))) as answer:
        assert text_of(answer, "Body") == "job"
