"""The commands of Kafka's bin directory."""

import json
import re
import subprocess

import pytest
import rd
from jvm import LOGIN, java, write_properties

from server import BOOTSTRAP, unique

CLASSES = {
    "topics": "TopicCommand",
    "configs": "ConfigCommand",
    "consumer-groups": "consumer.group.ConsumerGroupCommand",
    "get-offsets": "GetOffsetShell",
    "console-producer": "ConsoleProducer",
    "console-consumer": "consumer.ConsoleConsumer",
    "verifiable-producer": "VerifiableProducer",
    "verifiable-consumer": "VerifiableConsumer",
}


@pytest.fixture
def tool(tmp_path):
    """Runs a command line, given without the `kafka-` and the login, and returns its output."""
    login = write_properties(tmp_path / "client.properties", LOGIN)

    def run(line, text=""):
        name, *arguments = line.split()
        arguments += ["--bootstrap-server", BOOTSTRAP, "--command-config", login]
        command = java(f"org.apache.kafka.tools.{CLASSES[name]}", *arguments)
        return subprocess.check_output(command, input=text, text=True, timeout=90)

    return run


def table(printed):
    names, *rows = [line.split() for line in printed.splitlines() if line.strip()]
    return [dict(zip(names, row, strict=True)) for row in rows]


def events(printed, name):
    return [each for each in map(json.loads, printed.splitlines()) if each["name"] == name]


def test_topics(tool):
    topic = unique("topic")
    tool(f"topics --create --topic {topic} --partitions 2 --config retention.ms=3600000")
    assert topic in tool("topics --list").split()
    tool(f"topics --alter --topic {topic} --partitions 3")
    described = tool(f"topics --describe --topic {topic}")
    assert re.search(r"PartitionCount: 3\s+ReplicationFactor: 1\s.*retention.ms=3600000", described)
    assert re.findall(r"Partition: (\d)\s+Leader: 1\s+Replicas: 1\s+Isr: 1", described) == [*"012"]
    tool(f"topics --delete --topic {topic}")
    assert topic not in rd.partition_counts()


def test_configs(tool):
    configs = f"configs --topic {rd.create_topic()}"
    tool(f"{configs} --alter --add-config retention.ms=3600000")
    assert re.findall(r"^  (\S+)", tool(f"{configs} --describe"), re.MULTILINE) == [
        "retention.ms=3600000"
    ]
    tool(f"{configs} --alter --delete-config retention.ms")
    everything = tool(f"{configs} --describe --all").split()
    assert {"retention.ms=604800000", "cleanup.policy=delete"} <= set(everything)


def test_consumer_groups(tool):
    topic, group = rd.create_topic(), unique("group")
    groups = f"consumer-groups --group {group}"
    rd.send_values(topic, rd.numbered(0, 5))
    with rd.consumer(group, {"client.id": "reader"}) as client:
        client.subscribe([topic])
        client.commit(rd.take(client, 5)[2], asynchronous=False)
        (row,) = table(tool(f"{groups} --describe"))
    expected = {"CURRENT-OFFSET": "3", "LOG-END-OFFSET": "5", "LAG": "2", "CLIENT-ID": "reader"}
    assert row.items() >= expected.items()
    assert group in tool("consumer-groups --list").split()

    tool(f"{groups} --reset-offsets --topic {topic} --shift-by -2 --execute")
    assert rd.commits(group) == {(topic, 0): 1}
    assert "was successful" in tool(f"{groups} --delete")
    assert rd.commits(group) == {}


def test_console_producer_and_consumer(tool):
    topic, text = unique("topic"), "k\tone\nl\ttwo\n"
    tool(f"console-producer --topic {topic} --reader-property parse.key=true", text)
    reading = "--from-beginning --max-messages 2 --formatter-property print.key=true"
    assert tool(f"console-consumer --topic {topic} {reading}") == text
    assert tool(f"get-offsets --topic {topic}") == f"{topic}:0:2\n"


def test_verifiable_producer_and_consumer(tool):
    topic, group = rd.create_topic(3), unique("group")
    both = f"--topic {topic} --max-messages 3000"
    produced = tool(f"verifiable-producer {both} --acks -1 --repeating-keys 30")
    consumed = tool(f"verifiable-consumer {both} --group-id {group} --verbose")

    def places(records):
        return sorted((each["partition"], each["offset"], each["value"]) for each in records)

    sent = places(events(produced, "producer_send_success"))
    assert len(sent) == 3000
    assert places(events(consumed, "record_data")) == sent
    assert rd.commits(group) == {(topic, partition): offset + 1 for partition, offset, _ in sent}
