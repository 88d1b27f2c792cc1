"""On every broker: no message, backlog, dead connection or crowd of publishers stops a binding."""

import base64
import os
import time
from concurrent.futures import ThreadPoolExecutor

import hostile
import pytest
from outside import KIND, Native, collect, until

MEBIBYTE = 1024 * 1024
IS_MOTO = KIND in ("sqs", "sns")


def test_a_message_that_a_client_library_cannot_read_arrives(acme, outside, name):
    acme.bind(name, "own", name=name, direction="in")
    expected = hostile.SENDERS[KIND](outside, name)
    messages = acme.take_at_least(name, len(expected))
    found = sorted((one["payload"], one.get("headers", {})) for one in messages)
    assert found == list(enumerate(expected, 1))
    binding = acme.describe(name)["binding"]
    assert (binding["state"], binding.get("lastError")) == ("active", None)


def test_a_message_that_the_topic_cannot_hold_is_shown_and_passed(server, acme, outside, name):
    acme.bind(name, "own", name=name, direction="in")
    too_large = Native(b"2", {"trace": "x" * 50_000}, "k")
    outside.send(name, [Native(b"1", key="k"), too_large, Native(b"3", key="k")])
    assert sorted(one["payload"] for one in acme.take_at_least(name, 2)) == [1, 3]
    assert "the headers are" in acme.await_state(name, "failing")["lastError"]
    outside.send(name, [Native(b"4")])
    assert [one["payload"] for one in acme.take_at_least(name, 1)] == [4]

    # It was not confirmed, and a restart does not hide it.
    server.stop()
    if KIND == "rabbitmq":
        assert too_large.headers in [one.headers for one in collect(outside.listen(name), 1)]
    server.start()
    until(lambda: "the headers are" in acme.describe(name)["binding"].get("lastError", ""))


def large(count):
    # Random, so that no broker compresses it, and within the limit of SNS.
    filler = base64.b64encode(os.urandom(255 * 768))
    return [Native(filler, {"n": str(number)}) for number in range(count)]


def test_a_large_backlog_comes_in_bounded_batches(server, acme, outside, name):
    small, count = (40, 40) if IS_MOTO else (600, 600)
    acme.call("PUT", f"topic/{name}", {"maxBytes": 1})
    acme.bind(name, "own", name=name, direction="in")
    # Small messages come first, so that a connector expects small ones.
    outside.send(name, [Native(b"0")] * small)
    acme.await_state(name, "paused")
    before = server.memory("VmRSS")
    outside.send(name, large(count))
    acme.call("PUT", f"topic/{name}", {"maxBytes": 0})
    until(lambda: acme.describe(name)["messages"] >= small + count)
    assert server.memory("VmHWM") - before < 128 * MEBIBYTE
    assert acme.describe(name)["messages"] == small + count


@pytest.mark.only("kafka", "redis-streams")
def test_batches_that_overlap_come_once_in_order_and_are_confirmed(server, acme, outside, name):
    # With no window for ids, whatever the broker sent twice would be stored twice.
    acme.call("PUT", f"topic/{name}", {"maxBytes": 1, "dedupWindowMs": 0})
    acme.bind(name, "own", name=name, direction="in")
    small = [Native(b"0", {"n": str(number)}, "k") for number in range(4500)]
    # On Redis these make an answer too large while the batch before it is being confirmed.
    sent = small + [Native(one.body, one.headers, "k") for one in large(120)]
    outside.send(name, sent)
    acme.await_state(name, "paused")
    acme.call("PUT", f"topic/{name}", {"maxBytes": 0})
    messages = acme.take_at_least(name, len(sent))
    assert [one["headers"]["n"] for one in messages] == [one.headers["n"] for one in sent]

    server.stop()
    server.start()
    outside.send(name, [Native(b"1", key="k")])
    assert [one["payload"] for one in acme.take_at_least(name, 1)] == [1]


@pytest.mark.parametrize("ending", ["hang_up", "forget"])
def test_a_dead_connection_is_replaced_unnoticed(acme, outside, relay, name, ending):
    acme.bind(name, "own", name=name, direction="out")
    poll = outside.listen(name)
    acme.publish(name, 0)
    for number in (1, 2):
        getattr(relay, ending)()
        acme.publish(name, number)
    assert acme.describe(name)["binding"]["state"] == "active"
    assert sorted(one.body for one in collect(poll, 3)) == [b"0", b"1", b"2"]


def test_concurrent_batches_all_succeed(acme, name):
    acme.bind(name, "own", name=name, direction="out")
    # Eight times 1,000 is more than the NATS client has in flight.
    count = 1000 if KIND == "nats" else 20 if IS_MOTO else 200
    entries = [{"payload": number} for number in range(count)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: acme.publish_batch(name, entries), range(8)))
    assert answers == [[None] * len(entries)] * 8


@pytest.mark.only("redis-streams")
def test_a_binding_that_connects_and_cannot_confirm_stays_failing(acme, outside, relay, name):
    acme.bind(name, "own", name=name, direction="in")
    relay.fatal = b"XACK"
    try:
        connections = relay.fatalities
        outside.send(name, [Native(b"1")])
        until(lambda: relay.fatalities >= connections + 4)
        acme.await_state(name, "failing")
        states = set()
        until(
            lambda: (
                states.add(acme.describe(name)["binding"]["state"])
                or relay.fatalities >= connections + 6
            )
        )
        assert states == {"failing"}
    finally:
        relay.fatal = None
    acme.await_state(name, "active")
    assert acme.describe(name)["messages"] == 1


@pytest.mark.long
@pytest.mark.only("mqtt", "rabbitmq", "nats")
def test_a_long_pause_before_a_large_backlog_repeats_nothing(acme, outside, name):
    acme.call("PUT", f"topic/{name}", {"maxBytes": MEBIBYTE})
    acme.bind(name, "own", name=name, direction="in")
    outside.send(name, large(200))
    acme.await_state(name, "paused")
    # Longer than any of the brokers' heartbeats and write timeouts.
    time.sleep(70)
    acme.call("PUT", f"topic/{name}", {"maxBytes": 0})
    seen = []
    until(lambda: seen.extend(m["headers"]["n"] for m in acme.take(name)) or len(set(seen)) == 200)
    assert len(seen) == 200
