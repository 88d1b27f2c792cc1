"""Triggers, with the official Standard Webhooks library as the judge of signatures."""

import json
import random
import threading
from collections import defaultdict
from types import SimpleNamespace

import buslane
import pytest
import standardwebhooks
from buslane import Filter, OpenWop, Outgoing, Target, Webhook
from harness import http_server, settled, until

MESSAGES = 1000


@pytest.fixture
def flags():
    return ["--allow-target", "127.0.0.1/32"]


@pytest.fixture
async def receiver(async_bus):
    """Notes each call with the status that `respond` gave it."""
    receiver = SimpleNamespace(calls=[], respond=lambda: 204)
    one_at_a_time = threading.Lock()

    def answer(request):
        with one_at_a_time:
            status = receiver.respond()
            call = SimpleNamespace(headers=request.headers, body=request.body, status=status)
            receiver.calls.append(call)
        return status, {}, b""

    with http_server(answer) as url:
        receiver.url = url + "/in"
        yield receiver
        # On an outside bus, a trigger would outlive its test and its target.
        for trigger in (await async_bus.queue.list_triggers()).triggers:
            await async_bus.queue.delete_trigger(trigger.name)


def verified(secret, call):
    return standardwebhooks.Webhook(secret).verify(call.body, dict(call.headers))


async def send_numbers(bus, receiver, **group):
    """Returns the secret. The payloads hold text that a second encoding would change."""
    await bus.queue.put_group("t", "hook", max_deliveries=30, **group)
    batch = [Outgoing({"number": number, "text": "é\u2028😀"}) for number in range(MESSAGES)]
    await bus.queue.publish_batch("t", batch)
    target = Webhook(receiver.url)
    return (await bus.queue.put_trigger("hook", topic="t", target=target, backoff_ms=100)).secret


async def test_each_message_is_exactly_one_run(async_bus, receiver):
    secret = await send_numbers(async_bus, receiver)
    await settled(async_bus, "t", "hook")
    numbers = [verified(secret, call)["payload"]["number"] for call in receiver.calls]
    assert sorted(numbers) == list(range(MESSAGES))


async def test_failures_and_a_crash_lose_no_message_and_change_no_id(async_bus, receiver, server):
    chance, crashed = random.Random(5), threading.Event()

    def respond():
        # The server dies while it waits for this answer, so the call must come again.
        if len(receiver.calls) == MESSAGES // 2:
            server.kill()
            crashed.set()
            return 204
        return 500 if chance.random() < 0.2 else 204

    receiver.respond = respond
    secret = await send_numbers(async_bus, receiver, lease_ms=5000)
    await until(crashed.is_set)
    server.start()
    await settled(async_bus, "t", "hook")

    ids, statuses = defaultdict(set), defaultdict(list)
    for call in receiver.calls:
        number = verified(secret, call)["payload"]["number"]
        ids[number].add(call.headers["webhook-id"])
        statuses[number].append(call.status)
    failures = sum(call.status == 500 for call in receiver.calls)
    repeats = sum(seen.count(204) - 1 for seen in statuses.values())
    print(f"{len(receiver.calls)} calls, {failures} failed, {repeats} repeated after a success")

    assert {number for number, seen in statuses.items() if 204 in seen} == set(range(MESSAGES))
    assert {len(seen) for seen in ids.values()} == {1}
    assert len(set.union(*ids.values())) == MESSAGES
    assert 0.15 < failures / len(receiver.calls) < 0.25
    assert repeats >= 1


async def test_a_signature_covers_the_body(async_bus, receiver):
    trigger = await async_bus.queue.put_trigger("hook", topic="t", target=Webhook(receiver.url))
    await async_bus.queue.publish("t", "pay Ada")
    (call,) = await until(lambda: receiver.calls)
    assert verified(trigger.secret, call)["payload"] == "pay Ada"
    call.body = call.body.replace(b"pay Ada", b"pay Eve")
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        verified(trigger.secret, call)


async def test_a_trigger_is_made_resumed_listed_and_deleted(bus, receiver):
    target = Webhook(receiver.url, headers={"X-Key": "hush"})
    made = await bus.queue.put_trigger(
        "hook", topic="t", target=target, group="g", concurrency=2, timeout_ms=60_000, paused=True
    )
    shown = Target(kind="webhook", url=receiver.url, header_names=["X-Key"])
    assert (made.state, made.target) == ("paused", shown)
    assert made.secret.startswith("whsec_")
    assert made.secret not in repr(made)
    assert "hush" not in repr(target)

    await bus.queue.publish("t", 1)
    resumed = await bus.queue.put_trigger("hook", paused=False)
    assert (resumed.consumer_group, resumed.concurrency, resumed.timeout_ms) == ("g", 2, 60_000)
    assert (resumed.paused, resumed.secret) == (False, None)
    (call,) = await until(lambda: receiver.calls)
    assert (verified(made.secret, call)["payload"], call.headers["X-Key"]) == (1, "hush")

    page = await bus.queue.list_triggers()
    assert ([trigger.name for trigger in page.triggers], page.total) == (["hook"], 1)
    await bus.queue.delete_trigger("hook")
    with pytest.raises(buslane.NotFoundError):
        await bus.queue.get_trigger("hook")


async def test_a_failing_trigger_says_why(bus, receiver):
    async def failing():
        trigger = await bus.queue.get_trigger("hook")
        return trigger.state == "failing" and trigger

    receiver.respond = lambda: 500
    await bus.queue.put_trigger("hook", topic="t", target=Webhook(receiver.url), backoff_ms=100)
    await bus.queue.publish("t", 1)
    trigger = await until(failing)
    assert "500" in trigger.last_error
    assert trigger.last_error_at.tzinfo


async def test_a_run_settles_its_own_message(bus, receiver):
    await bus.queue.put_trigger("hook", topic="t", target=Webhook(receiver.url), settle="manual")
    await bus.queue.publish("t", 1)
    (call,) = await until(lambda: receiver.calls)
    lease = await bus.queue.extend(json.loads(call.body)["deliveryToken"])
    assert await bus.queue.dead_letter(lease, "by the run") == "t.dlq"
    (dead,) = (await bus.queue.read("t.dlq")).messages
    assert dead.dead_letter.reason == "by the run"


async def test_an_openwop_target_is_shown_without_its_key(bus, receiver):
    target = OpenWop(receiver.url, api_key="hush", workflow_id="w")
    trigger = await bus.queue.put_trigger("flow", topic="t", target=target, paused=True)
    assert trigger.target == Target(kind="openwop", url=receiver.url, workflow_id="w")
    assert "hush" not in repr(target)


@pytest.mark.parametrize("flags", [[]])
async def test_a_target_that_is_not_allowed_is_a_bad_request(bus, receiver):
    with pytest.raises(buslane.BadRequestError):
        await bus.queue.put_trigger("hook", topic="t", target=Webhook(receiver.url))


async def test_a_trigger_skips_the_backlog_filters_and_lists_its_attempts(bus, receiver):
    statuses = iter([500])
    receiver.respond = lambda: next(statuses, 204)
    wanted = Filter({"type": ["wanted"]})
    await bus.queue.publish("t", "old", headers={"type": "wanted"})
    made = await bus.queue.put_trigger(
        "hook", topic="t", target=Webhook(receiver.url), start_at="new", filter=wanted, backoff_ms=1
    )
    assert (made.start_at, made.filter) == ("new", wanted)
    await bus.queue.publish("t", "unwanted")
    sent = await bus.queue.publish("t", "new", headers={"type": "wanted"})

    async def has_succeeded():
        return (await bus.queue.get_trigger("hook")).successes

    await until(has_succeeded)
    attempts = await bus.queue.list_attempts("hook")
    assert [(one.message_id, one.status) for one in attempts] == [
        (sent.message_id, 204),
        (sent.message_id, 500),
    ]
    changed = await bus.queue.put_trigger("hook", filter=Filter({}))
    assert (changed.filter, changed.successes, changed.failures) == (None, 1, 1)


async def test_a_replaced_secret_signs_for_the_overlap(bus, receiver):
    first = (await bus.queue.put_trigger("hook", topic="t", target=Webhook(receiver.url))).secret
    second = await bus.queue.rotate_secret("hook")
    await bus.queue.publish("t", 1)
    (call,) = await until(lambda: receiver.calls)
    assert first != second
    assert verified(first, call) == verified(second, call)

    third = await bus.queue.rotate_secret("hook", overlap_ms=0)
    await bus.queue.publish("t", 2)
    (call,) = await until(lambda: receiver.calls[1:])
    assert verified(third, call)["payload"] == 2
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        verified(second, call)
