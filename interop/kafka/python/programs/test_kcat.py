"""Debian's kcat, whose older librdkafka infers features from the versions that a server lists."""

import json
import subprocess

import pytest
import rd

from server import PATIENCE, unique


def run(*arguments, text="", login=rd.LOGIN):
    settings = [f"-X{name}={value}" for name, value in login.items()]
    command = ["kcat", *settings, *arguments]
    return subprocess.run(
        command, input=text, capture_output=True, text=True, timeout=PATIENCE, check=False
    )


def kcat(*arguments, text=""):
    done = run(*arguments, text=text)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_listing():
    topic = rd.create_topic(3)
    listing = json.loads(kcat("-L", "-J"))
    assert [broker["id"] for broker in listing["brokers"]] == [1]
    (found,) = [each for each in listing["topics"] if each["topic"] == topic]
    assert [each["leader"] for each in found["partitions"]] == [1, 1, 1]


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_codec_with_idempotence(codec):
    topic, text = rd.create_topic(), "".join(f"{n} " * 100 + "\n" for n in range(300))
    settings = [f"-Xcompression.codec={codec}", "-Xenable.idempotence=true", "-dmsg"]
    done = run("-P", "-t", topic, *settings, text=text)
    assert done.returncode == 0, done.stderr
    # Where it doubts the server, librdkafka sends plain batches, and only its log tells.
    assert f", {codec})" in done.stderr
    assert kcat("-C", "-e", "-t", topic) == text


def test_keys_nulls_and_headers():
    topic = unique("topic")
    kcat("-P", "-t", topic, "-K:", "-Z", "-Ha=1", "-Ha=2", text="k:v\ngone:\n")
    printed = kcat("-C", "-e", "-t", topic, "-Z", "-f", "%o %k %s %h\n")
    assert printed == "0 k v a=1,a=2\n1 gone NULL a=1,a=2\n"


def test_reading_ends_on_busy_and_empty_partitions():
    topic = rd.create_topic(4)
    rd.send_values(topic, rd.numbered(0, 30), partitions=3)
    assert sorted(map(int, kcat("-C", "-e", "-t", topic).split())) == list(range(30))


def test_reading_the_last_few():
    topic = rd.create_topic()
    rd.send_values(topic, rd.numbered(0, 10))
    assert kcat("-C", "-e", "-t", topic, "-o", "-2") == "8\n9\n"
    assert kcat("-Q", "-t", f"{topic}:0:-1").split()[-1] == "10"


def test_a_group_resumes_from_its_commits():
    topic, group = rd.create_topic(2), unique("group")
    for values in [["a", "b"], ["c", "d"]]:
        rd.send_values(topic, values, partitions=2)
        printed = kcat("-Xauto.offset.reset=earliest", "-e", "-G", group, topic)
        assert sorted(printed.split()) == values


def test_a_bad_password_is_refused():
    done = run("-L", "-m", "3", login=rd.LOGIN | {"sasl.password": "wrong"})
    assert done.returncode != 0
    assert "SASL authentication error" in done.stderr
