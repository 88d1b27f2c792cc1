"""Making, finding, configuring, tagging, purging and deleting queues."""

import json
import os
import time

import pytest

from client import ACCOUNT, COUNTS, MIB, Queue, bodies, connect, refused

SETTINGS = {
    "DelaySeconds": "900",
    "MaximumMessageSize": "1024",
    "MessageRetentionPeriod": "1209600",
    "ReceiveMessageWaitTimeSeconds": "20",
    "VisibilityTimeout": "43200",
}


def test_a_queue_has_a_url_and_an_arn(sqs, name):
    url = sqs.create_queue(QueueName=name)["QueueUrl"]
    assert url == f"{os.environ['SQS_ENDPOINT']}/{ACCOUNT}/{name}"
    assert sqs.get_queue_url(QueueName=name)["QueueUrl"] == url
    arn = f"arn:aws:sqs:us-east-1:{ACCOUNT}:{name}"
    assert Queue(sqs, url).attributes("QueueArn") == {"QueueArn": arn}


def test_the_url_has_the_clients_host_and_the_arn_its_region(queue):
    endpoint = os.environ["SQS_ENDPOINT"].replace("127.0.0.1", "localhost")
    other = connect(endpoint, region="eu-north-1")
    url = other.get_queue_url(QueueName=queue.name)["QueueUrl"]
    assert url == f"{endpoint}/{ACCOUNT}/{queue.name}"
    arn = Queue(other, url).attributes("QueueArn")["QueueArn"]
    assert arn == f"arn:aws:sqs:eu-north-1:{ACCOUNT}:{queue.name}"


def test_a_new_queue_has_amazons_defaults(queue):
    found = queue.attributes()
    defaults = dict.fromkeys(COUNTS, "0") | {
        "DelaySeconds": "0",
        "MaximumMessageSize": str(MIB),
        "MessageRetentionPeriod": "345600",
        "ReceiveMessageWaitTimeSeconds": "0",
        "VisibilityTimeout": "30",
    }
    assert {key: found.get(key) for key in defaults} == defaults
    for stamp in "CreatedTimestamp", "LastModifiedTimestamp":
        assert int(found[stamp]) == pytest.approx(time.time(), abs=60)
    assert not {"FifoQueue", "RedrivePolicy", "Policy"} & set(found)


def test_settings_are_kept_from_a_create_and_from_a_set(make_queue, queue):
    assert make_queue(**SETTINGS).attributes(*SETTINGS) == SETTINGS
    queue.set(**SETTINGS)
    assert queue.attributes(*SETTINGS) == SETTINGS


def test_a_set_changes_only_what_it_names(make_queue):
    queue = make_queue(DelaySeconds=5, VisibilityTimeout=60)
    queue.set(VisibilityTimeout=0)
    expected = {"DelaySeconds": "5", "VisibilityTimeout": "0"}
    assert queue.attributes(*expected) == expected


def test_a_repeated_create_must_agree_with_the_queue(sqs, make_queue):
    queue = make_queue(VisibilityTimeout=60)
    queue.send()
    assert Queue.create(sqs, queue.name, VisibilityTimeout=60).url == queue.url
    assert Queue.create(sqs, queue.name).url == queue.url
    with refused("QueueNameExists"):
        Queue.create(sqs, queue.name, VisibilityTimeout=61)
    assert queue.attributes("VisibilityTimeout") == {"VisibilityTimeout": "60"}
    queue.await_counts(1)


@pytest.mark.parametrize("bad", ["a b", "a/b", "caf\u00e9", "a*", "x" * 200], ids=ascii)
def test_a_bad_name_is_refused(sqs, bad):
    with refused("InvalidParameterValue"):
        sqs.create_queue(QueueName=bad)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("DelaySeconds", "901"),
        ("MaximumMessageSize", "1023"),
        ("MaximumMessageSize", str(MIB + 1)),
        ("MessageRetentionPeriod", "59"),
        ("ReceiveMessageWaitTimeSeconds", "21"),
        ("VisibilityTimeout", "43201"),
        ("VisibilityTimeout", "-1"),
        ("VisibilityTimeout", "soon"),
        ("Policy", '{"Version": "2012-10-17", "Statement": []}'),
        ("KmsMasterKeyId", "alias/aws/sqs"),
        ("SqsManagedSseEnabled", "true"),
        ("RedriveAllowPolicy", json.dumps({"redrivePermission": "denyAll"})),
    ],
)
def test_a_bad_or_unsupported_setting_is_named_and_changes_nothing(
    sqs, name, queue, setting, value
):
    with refused("InvalidAttributeValue") as caught:
        Queue.create(sqs, name, **{setting: value})
    assert setting in caught.value.response["Error"]["Message"]
    with refused("QueueDoesNotExist"):
        sqs.get_queue_url(QueueName=name)

    before = queue.attributes()
    with refused("InvalidAttributeValue"):
        queue.set(**{"DelaySeconds": 7, setting: value})
    assert queue.attributes() == before


def test_settings_that_ask_for_no_protection_are_accepted(make_queue):
    allow_all = json.dumps({"redrivePermission": "allowAll"})
    queue = make_queue(SqsManagedSseEnabled="false", RedriveAllowPolicy=allow_all)
    assert queue.counts() == (0, 0, 0)


def test_an_unknown_attribute_is_refused(make_queue, queue):
    with refused("InvalidAttributeName"):
        make_queue(Colour="red")
    with refused("InvalidAttributeName"):
        queue.set(Colour="red")
    with refused("InvalidAttributeName"):
        queue.attributes("Colour")


def test_permissions_are_unsupported(queue):
    with refused("UnsupportedOperation"):
        queue.call("add_permission", Label="l", AWSAccountIds=[ACCOUNT], Actions=["SendMessage"])
    with refused("UnsupportedOperation"):
        queue.call("remove_permission", Label="l")


ON_A_QUEUE = {
    "delete_queue": {},
    "get_queue_attributes": {"AttributeNames": ["All"]},
    "list_dead_letter_source_queues": {},
    "list_queue_tags": {},
    "purge_queue": {},
    "receive_message": {},
    "send_message": {"MessageBody": "job"},
    "send_message_batch": {"Entries": [{"Id": "a", "MessageBody": "job"}]},
    "set_queue_attributes": {"Attributes": {"DelaySeconds": "1"}},
    "tag_queue": {"Tags": {"team": "a"}},
    "untag_queue": {"TagKeys": ["team"]},
}


@pytest.mark.parametrize("action", ON_A_QUEUE)
def test_only_a_create_makes_a_queue(sqs, name, action):
    missing = Queue(sqs, f"{os.environ['SQS_ENDPOINT']}/{ACCOUNT}/{name}")
    with refused("QueueDoesNotExist"):
        missing.call(action, **ON_A_QUEUE[action])
    with refused("QueueDoesNotExist"):
        sqs.get_queue_url(QueueName=name)


def test_queues_are_listed_by_prefix(sqs, name):
    urls = [Queue.create(sqs, name + end).url for end in ("-a1", "-a2", "-b")]
    assert sorted(sqs.list_queues(QueueNamePrefix=name + "-a")["QueueUrls"]) == urls[:2]
    assert set(urls) <= set(sqs.list_queues()["QueueUrls"])


def test_an_empty_list_is_left_out(sqs, name, queue):
    assert "QueueUrls" not in sqs.list_queues(QueueNamePrefix=name)
    assert "Tags" not in queue.call("list_queue_tags")
    assert "Messages" not in queue.call("receive_message")


def test_a_list_comes_in_pages(sqs, name):
    urls = [Queue.create(sqs, f"{name}-{n}").url for n in range(5)]
    paginator = sqs.get_paginator("list_queues")
    pages = paginator.paginate(QueueNamePrefix=name, PaginationConfig={"PageSize": 2})
    assert [page["QueueUrls"] for page in pages] == [urls[:2], urls[2:4], urls[4:]]
    assert "NextToken" not in sqs.list_queues(QueueNamePrefix=name, MaxResults=5)
    for size in 0, 1001:
        with refused("InvalidParameterValue"):
            sqs.list_queues(MaxResults=size)


def test_tags_are_added_replaced_and_removed(sqs, name):
    made = sqs.create_queue(QueueName=name, tags={"team": "a", "tier": "1"})
    queue = Queue(sqs, made["QueueUrl"])
    queue.call("tag_queue", Tags={"team": "b", "cost centre": "Z\u00fcrich"})
    queue.call("untag_queue", TagKeys=["tier", "absent"])
    assert queue.call("list_queue_tags")["Tags"] == {"team": "b", "cost centre": "Z\u00fcrich"}


def test_a_queue_has_at_most_fifty_tags(queue):
    tags = {f"key{n}": str(n) for n in range(50)}
    queue.call("tag_queue", Tags=tags)
    with refused("InvalidParameterValue"):
        queue.call("tag_queue", Tags={"one": "more"})
    assert queue.call("list_queue_tags")["Tags"] == tags


def test_a_purge_drops_visible_held_and_delayed_messages(queue):
    queue.send_all(["a", "b", "c"])
    queue.send("later", DelaySeconds=900)
    queue.take_one()
    queue.await_counts(2, 1, 1)
    queue.call("purge_queue")
    queue.await_counts(0)
    queue.send("after")
    assert bodies(queue.receive(MaxNumberOfMessages=10, WaitTimeSeconds=10)) == ["after"]


def test_a_queue_made_anew_keeps_nothing(sqs, make_queue):
    queue = make_queue(VisibilityTimeout=60)
    queue.send("old")
    queue.call("tag_queue", Tags={"team": "a"})
    queue.call("delete_queue")
    with refused("QueueDoesNotExist"):
        queue.send()
    assert not sqs.list_queues(QueueNamePrefix=queue.name).get("QueueUrls")

    Queue.create(sqs, queue.name)
    assert queue.attributes("VisibilityTimeout") == {"VisibilityTimeout": "30"}
    assert not queue.call("list_queue_tags").get("Tags")
    queue.send("new")
    assert bodies(queue.receive(MaxNumberOfMessages=10, WaitTimeSeconds=10)) == ["new"]
