"""Consumer groups."""

import pytest
import rd
from confluent_kafka import OFFSET_INVALID, KafkaError, TopicPartition

from server import PATIENCE, unique, until


def owned(client):
    return {each.partition for each in client.assignment()}


def settle(clients, counts):
    """Polls until the clients own that many partitions each. No record may arrive meanwhile."""

    def settled():
        assert [message for client in clients for message in rd.poll(client)] == []
        return [len(owned(client)) for client in clients] == counts

    until(settled)


@pytest.mark.parametrize("assignor", ["range", "cooperative-sticky"])
def test_a_group_rebalances_and_resumes_from_its_commits(assignor):
    topic, group = rd.create_topic(4), unique("group")
    settings = {"partition.assignment.strategy": assignor}

    def work(start, *clients):
        values, messages = rd.numbered(start, start + 40), []
        rd.send_values(topic, values, partitions=4)
        for client in clients:
            messages += rd.take(client, 40 // len(clients))
            client.commit(asynchronous=False)
        assert sorted(rd.values(messages), key=int) == values

    with rd.consumer(group, settings) as first:
        first.subscribe([topic])
        work(0, first)
        with rd.consumer(group, settings) as second:
            second.subscribe([topic])
            settle([first, second], [2, 2])
            assert owned(first) | owned(second) == {0, 1, 2, 3}
            work(40, first, second)
        settle([first], [4])
        work(80, first)
    with rd.consumer(group, settings) as later:
        later.subscribe([topic])
        work(120, later)


def test_automatic_commits_are_made_on_closing():
    topic, group = rd.create_topic(), unique("group")
    rd.send_values(topic, rd.numbered(0, 5))
    with rd.consumer(group, {"enable.auto.commit": True}) as client:
        client.subscribe([topic])
        rd.take(client, 5)
    assert rd.commits(group) == {(topic, 0): 5}


def test_commits_without_membership_return_unchanged():
    topic = rd.create_topic(2)
    with rd.consumer() as client:
        client.commit(offsets=[TopicPartition(topic, 0, 77, "a note")], asynchronous=False)
        found = client.committed([TopicPartition(topic, 0), TopicPartition(topic, 1)], PATIENCE)
    assert [(each.offset, each.error) for each in found] == [(77, None), (OFFSET_INVALID, None)]
    assert found[0].metadata == "a note"


def test_a_stranger_cannot_commit_for_a_live_group():
    topic, group = rd.create_topic(), unique("group")
    with rd.consumer(group) as member, rd.consumer(group) as stranger:
        member.subscribe([topic])
        settle([member], [1])
        offsets = [TopicPartition(topic, 0, 1)]
        error = rd.refusal(lambda: stranger.commit(offsets=offsets, asynchronous=False))
    assert error.code() == KafkaError.UNKNOWN_MEMBER_ID


def test_a_static_member_returns_without_a_rebalance():
    topic, group, revoked = rd.create_topic(2), unique("group"), []
    with rd.consumer(group, {"group.instance.id": "stays"}) as stays:
        stays.subscribe([topic], on_revoke=lambda _, partitions: revoked.append(partitions))
        with rd.consumer(group, {"group.instance.id": "restarts"}) as before:
            before.subscribe([topic])
            settle([stays, before], [1, 1])
            held = owned(before)
            revoked.clear()
        with rd.consumer(group, {"group.instance.id": "restarts"}) as after:
            after.subscribe([topic])
            settle([stays, after], [1, 1])
            assert (owned(after), revoked) == (held, [])


def test_a_pattern_subscribes_to_several_topics():
    topics = [rd.create_topic(), rd.create_topic()]
    for topic in topics:
        rd.send_values(topic, [topic.encode()])
    with rd.consumer() as client:
        client.subscribe([f"^({'|'.join(topics)})$"])
        assert {each.value().decode() for each in rd.take(client, 2)} == set(topics)
