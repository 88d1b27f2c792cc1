"""Errors and retries. A relay in front of the real server loses or replaces answers."""

import asyncio
import pickle
import threading
import time
from types import SimpleNamespace

import buslane
import httpx
import pytest
from buslane import Client, Outgoing
from harness import http_server, payloads, until

LOSE_ANSWER = "lose the answer"


@pytest.fixture
def relay(server):
    """Each request uses up one of `faults`, and passes untouched when there is none."""
    relay = SimpleNamespace(faults=[], arrivals=[])

    def answer(request):
        relay.arrivals.append(time.monotonic())
        fault = relay.faults.pop(0) if relay.faults else None
        if isinstance(fault, tuple):
            return fault
        headers = {"Authorization": request.headers["Authorization"]}
        real = upstream.request(
            request.command, request.path, headers=headers, content=request.body
        )
        return None if fault == LOSE_ANSWER else (real.status_code, {}, real.content)

    with httpx.Client(base_url=server.url, timeout=60) as upstream, http_server(answer) as url:
        relay.url = url
        yield relay


async def test_a_publish_whose_answer_is_lost_is_stored_once(connect, relay):
    bus = connect(relay.url)
    relay.faults += [LOSE_ANSWER, (503, {}, b"")]
    assert (await bus.queue.publish("t", 1)).duplicate
    relay.faults += [LOSE_ANSWER]
    await bus.queue.publish_batch("t", map(Outgoing, [2, 3]))
    assert len(relay.arrivals) == 5
    assert await payloads(bus, "t") == [1, 2, 3]


async def test_an_ack_whose_answer_is_lost_succeeds(connect, relay):
    bus = connect(relay.url)
    await bus.queue.publish("t", 1)
    (delivery,) = await bus.queue.consume("t", wait_ms=30_000)
    relay.faults += [LOSE_ANSWER]
    await bus.queue.ack(delivery)
    assert (await bus.queue.get_group("t")).in_flight == 0


async def test_a_call_that_could_take_effect_twice_is_not_repeated(connect, relay):
    bus = connect(relay.url)
    await bus.kv.create_bucket("b")
    relay.faults += [LOSE_ANSWER]
    with pytest.raises(buslane.NetworkError):
        await bus.kv.put("b", "k", "v")
    relay.faults += [LOSE_ANSWER]
    assert (await bus.kv.get("b", "k")).revision == 1


async def test_a_rate_limit_is_waited_out(connect, relay):
    relay.faults += [(429, {"Retry-After": "1"}, b"")]
    await connect(relay.url).kv.create_bucket("b")
    refused, accepted = relay.arrivals
    assert accepted - refused >= 1


async def test_a_full_topic_is_refused_at_once(connect, relay):
    bus = connect(relay.url)
    await bus.queue.put_topic("t", max_bytes=10_000)
    with pytest.raises(buslane.OverLimitError) as refused:
        for _ in range(100):
            relay.arrivals.clear()
            await bus.queue.publish("t", "x" * 4000)
    assert (refused.value.code, len(relay.arrivals)) == ("queue_topic_full", 1)


async def test_retries_end_with_the_last_error(connect, relay):
    relay.faults += [(502, {}, b"<html>")] * 5
    with pytest.raises(buslane.UnavailableError, match="502 unknown: Bad Gateway"):
        await connect(relay.url, retries=2).queue.publish("t", 1)
    assert len(relay.arrivals) == 3


async def test_an_unreadable_answer_is_a_protocol_error(connect, relay):
    bus = connect(relay.url)
    for body in (b"<html>", b"", b"[]", b"{}"):
        relay.faults += [(200, {}, body)]
        with pytest.raises(buslane.ProtocolError):
            await bus.queue.publish("t", 1)
    relay.faults += [(200, {}, b'{"messageId": "m", "fromALaterRelease": 1}')]
    assert (await bus.queue.publish("t", 1)).message_id == "m"


async def test_any_call_waits_for_a_server_that_is_away(connect, server, token):
    attempts = []
    server.stop()
    with pytest.raises(buslane.NetworkError):
        await connect(retries=0).mq.info()

    bus = connect(token=lambda: attempts.append(None) or token, retries=100)
    creating = asyncio.create_task(bus.kv.create_bucket("b"))
    await until(lambda: len(attempts) > 1)
    server.start()
    assert (await creating).bucket == "b"


async def test_refusals_are_typed_and_survive_pickling(connect, bus):
    with pytest.raises(buslane.TooLargeError):
        await bus.queue.publish("t", "x" * (9 << 20))
    with pytest.raises(buslane.UnauthenticatedError) as refused:
        await connect(token="junk").mq.info()
    copy = pickle.loads(pickle.dumps(refused.value))
    assert (type(copy), copy.code) == (buslane.UnauthenticatedError, "unauthenticated")


async def test_a_malformed_token_is_refused_without_being_shown(connect):
    with pytest.raises(ValueError, match="printable") as refused:
        await connect(token="secret\r\nX: y").mq.info()
    assert "secret" not in str(refused.value)


def test_missing_settings_are_named():
    with pytest.raises(ValueError, match="BUSLANE_TOKEN"):
        Client()
    with pytest.raises(ValueError, match="http://"):
        Client("buslane:8000", "token")


def test_a_borrowed_http_client_stays_open(server, token):
    with httpx.Client() as http:
        for _ in range(2):
            with Client(server.url + "/", token, http=http) as bus:
                assert bus.mq.info().streams == 0


@pytest.mark.parametrize("status", [400, 401, 404, 408, 410])
async def test_a_proxys_refusal_is_not_taken_for_buslanes(connect, relay, status):
    bus = connect(relay.url, retries=0)
    for call in (lambda: bus.kv.get("b", "k"), lambda: bus.mq.pull("s", "c")):
        relay.faults += [(status, {}, b'{"code": "not_found", "detail": "no route"}')]
        with pytest.raises(buslane.UnavailableError) as refused:
            await call()
        assert (refused.value.status, refused.value.code) == (status, "unknown")


async def test_a_proxys_200_confirms_nothing(connect, relay):
    bus = connect(relay.url)
    calls = [bus.queue.ack, bus.queue.nack, bus.pubsub.publish, bus.queue.delete_topic]
    for call in calls:
        for body in (b"", b"{}"):
            relay.faults += [(200, {}, body)]
            with pytest.raises(buslane.ProtocolError):
                await call("name")


async def test_a_token_function_that_fails_ends_a_call_but_not_a_worker(connect, token):
    outcomes = [KeyError("vault"), KeyError("vault"), "", "not.a.token"]

    def fetch():
        outcome = outcomes.pop(0) if outcomes else token
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    bus, stop = connect(token=fetch), threading.Event()
    with pytest.raises(KeyError, match="vault"):
        await bus.mq.info()

    async def handle(_delivery):
        stop.set()

    await connect().queue.publish("t", 1)
    await bus.queue.work("t", handle, stop=stop)
    assert (await bus.queue.get_group("t")).backlog == 0


async def test_input_is_sent_as_meant_or_refused(bus):
    await bus.kv.create_bucket("b")
    with pytest.raises(TypeError, match="str"):
        await bus.kv.put("b", "k", None)
    with pytest.raises(TypeError, match="bytes"):
        await bus.queue.publish("t", {"nested": b"binary"})

    await bus.queue.publish("t", 1)
    (delivery,) = await bus.queue.consume("t", wait_ms=30_000)
    await bus.queue.dead_letter(delivery, ValueError("\0" * 5000))
    (letter,) = (await bus.queue.read("t.dlq")).messages
    assert letter.dead_letter.reason == "\0" * (4096 // len(r"\u0000"))


def test_a_handler_that_would_run_nothing_is_refused():
    def generator(_delivery):
        yield

    for handler in (generator, None):
        with pytest.raises(TypeError, match="handler"):
            Client(token="unused").queue.work("t", handler)
