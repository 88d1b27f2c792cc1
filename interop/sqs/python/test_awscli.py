"""The AWS command line at AWS_CLI."""

import json
import os
import subprocess

from checksums import md5_of_attributes

from client import text


def run(*arguments):
    command = [os.environ["AWS_CLI"], "sqs", "--endpoint-url", os.environ["SQS_ENDPOINT"]]
    return subprocess.run([*command, *arguments], capture_output=True, text=True, check=False)


def aws(*arguments):
    done = run(*arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout or "{}")


def test_a_message_goes_through_a_queue(name):
    url = aws("create-queue", "--queue-name", name)["QueueUrl"]
    assert aws("list-queues", "--queue-name-prefix", name) == {"QueueUrls": [url]}
    queue = ["--queue-url", url]

    body, attributes = "<gr\u00fc\u00dfe>\r\n", {"n": text("7", "Number.int")}
    aws(
        "send-message",
        *queue,
        "--message-body",
        body,
        "--message-attributes",
        json.dumps(attributes),
    )
    asked = ["--message-attribute-names", "All", "--wait-time-seconds", "10"]
    [message] = aws("receive-message", *queue, *asked)["Messages"]
    assert (message["Body"], message["MessageAttributes"]) == (body, attributes)
    assert message["MD5OfMessageAttributes"] == md5_of_attributes(attributes)

    aws("delete-message", *queue, f"--receipt-handle={message['ReceiptHandle']}")
    aws("delete-queue", *queue)
    missing = run("get-queue-url", "--queue-name", name)
    assert missing.returncode != 0
    assert "AWS.SimpleQueueService.NonExistentQueue" in missing.stderr
