"""What buslane lacks must fail for good, and not leave the client retrying."""

import pytest
import rd
from confluent_kafka import KafkaError, TopicPartition

from server import unique, until

pytestmark = pytest.mark.buslane


def test_transactions():
    client = rd.producer({"transactional.id": unique("transaction")})
    error = rd.refusal(lambda: client.init_transactions(10))
    assert error.code() == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
    assert error.fatal()


def test_the_consumer_protocol_of_kip_848():
    errors = []
    settings = {"group.id": unique("group"), "group.protocol": "consumer"}
    client = rd.Consumer(rd.LOGIN | settings | {"error_cb": errors.append})
    client.subscribe([rd.create_topic()])
    error = until(lambda: (message := client.poll(0.02)) is not None and message.error(), 10)
    client.close()
    assert error.code() == KafkaError._FATAL
    assert "not supported by broker" in error.str()


def test_deleting_records():
    topic = rd.create_topic()
    rd.send_values(topic, [b"kept"])
    error = rd.refusal(lambda: rd.result(rd.admin.delete_records([TopicPartition(topic, 0, 1)])))
    assert error.code() == KafkaError._UNSUPPORTED_FEATURE
    assert rd.values(rd.read_to_end(topic)) == [b"kept"]
