"""What buslane lacks must fail for good, and not leave the client retrying."""

from contextlib import closing

import pytest
import rd
from confluent_kafka import Consumer, KafkaError, TopicPartition

from server import unique

pytestmark = pytest.mark.buslane


def test_transactions():
    client = rd.producer({"transactional.id": unique("transaction")})
    error = rd.refusal(lambda: client.init_transactions(10))
    assert error.code() == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
    assert error.fatal()


def test_the_consumer_protocol_of_kip_848():
    settings = {"group.id": unique("group"), "group.protocol": "consumer"}
    with closing(Consumer(rd.LOGIN | settings)) as client:
        client.subscribe([rd.create_topic()])
        message = client.poll(10)
    assert message is not None, "the client was left waiting"
    error = message.error()
    assert error.code() == KafkaError._FATAL
    assert "API version not supported" in error.str()


def test_deleting_records():
    topic = rd.create_topic()
    rd.send_values(topic, [b"kept"])
    error = rd.refusal(lambda: rd.result(rd.admin.delete_records([TopicPartition(topic, 0, 1)])))
    assert error.code() == KafkaError._UNSUPPORTED_FEATURE
    assert rd.values(rd.read_to_end(topic)) == [b"kept"]
