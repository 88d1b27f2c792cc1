"""Logging in, and what a token allows."""

import time

import pytest
import rd
from confluent_kafka import KafkaError, Producer

from server import BOOTSTRAP, PATIENCE, mint, unique, until


def login_error(settings):
    errors = []
    client = rd.producer(settings | {"error_cb": errors.append, "log_level": 0})
    client.produce("never", b"sent")

    def refusals():
        client.poll(0.02)
        return [error for error in errors if error.code() == KafkaError._AUTHENTICATION]

    error = until(refusals)[0]
    client.purge()
    return error.str()


def test_a_bad_password_is_refused():
    assert "SASL authentication error" in login_error({"sasl.password": "wrong"})


def test_scram_is_refused_with_the_mechanisms_that_work():
    error = login_error({"sasl.mechanism": "SCRAM-SHA-256"})
    assert "PLAIN" in error.partition("supported mechanisms")[2]


@pytest.mark.buslane
def test_oauthbearer_outlives_its_first_token():
    topic, expiries, errors = rd.create_topic(), [], []

    def fetch_token(_):
        token = mint("--ttl", "5s")
        expiries.append(time.time() + 5)
        # An early expiry has the next token at hand when the server asks for it.
        return token, time.time() + 2

    client = Producer(
        {
            "bootstrap.servers": BOOTSTRAP,
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "OAUTHBEARER",
            "oauth_cb": fetch_token,
            "error_cb": errors.append,
            "enable.idempotence": True,
        }
    )
    sent = []

    def outlived():
        sent.append(b"%d" % len(sent))
        (report,) = rd.deliver(client, topic, [{"value": sent[-1]}])
        assert report.error() is None
        return time.time() > expiries[0] + 1

    until(outlived)
    assert len(expiries) > 1
    assert KafkaError._AUTHENTICATION not in [error.code() for error in errors]
    assert rd.values(rd.read_to_end(topic)) == sent


@pytest.mark.buslane
@pytest.mark.parametrize("limit", [("--scope", "consume"), ("--prefix", "elsewhere")])
def test_a_narrow_token_cannot_produce(limit):
    topic = rd.create_topic()
    client = rd.producer({"sasl.password": mint(*limit)})
    (report,) = rd.deliver(client, topic, [{"value": b"v"}])
    assert report.error().code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
    assert rd.read_to_end(topic) == []


@pytest.mark.buslane
def test_the_narrowest_tokens_that_suffice():
    topic = unique("shop.orders")

    def limited(scope):
        return {"sasl.password": mint("--scope", scope, "--prefix", "shop")}

    rd.send(topic, [{"value": b"v"}], limited("publish") | {"enable.idempotence": True})
    with rd.consumer(unique("shop.readers"), limited("consume")) as client:
        client.subscribe([topic])
        assert rd.values(rd.take(client, 1)) == [b"v"]
        client.commit(asynchronous=False)
    with rd.consumer(unique("outside"), limited("consume")) as client:
        client.subscribe([topic])
        assert client.poll(PATIENCE).error().code() == KafkaError.GROUP_AUTHORIZATION_FAILED
