"""What passes through a bound topic, and who can see it."""

import base64
import json
import os

import pytest
from outside import Native, collect

from server import Refusal, Tenant


def refusal(call, *arguments, **more):
    with pytest.raises(Refusal) as caught:
        call(*arguments, **more)
    return caught.value


def test_the_rfc_scenarios_hold_on_a_bound_topic(server, acme, outside, name):
    acme.bind(name, "shared")
    first = acme.publish(name, {"n": 1}, headers={"trace": "a b"}, partitionKey="k")
    outside.send(f"buslane-acme-{name}", [Native(b'{"n": 2}')])

    # Publish and consume.
    own, foreign = collect(lambda: acme.lease(name), 2)
    assert (own["messageId"], own["payload"]) == (first, {"n": 1})
    assert (own["headers"], own["partitionKey"]) == ({"trace": "a b"}, "k")
    assert foreign["payload"] == {"n": 2}

    # Another tenant sees nothing, and can settle nothing.
    globex = server.tenant("globex")
    assert globex.lease(name) == []
    assert refusal(globex.post, "ack", deliveryToken=own["deliveryToken"]).status == 404

    # Ack, nack and dead-letter.
    acme.post("ack", deliveryToken=foreign["deliveryToken"])
    acme.post("nack", deliveryToken=own["deliveryToken"])
    [again] = collect(lambda: acme.lease(name), 1)
    assert (again["messageId"], again["deliveryCount"]) == (first, 2)
    acme.post("dead-letter", deliveryToken=again["deliveryToken"], reason="bad")
    [dead] = acme.take_at_least(f"{name}.dlq", 1)
    assert (dead["messageId"], dead["deadLetter"]["reason"]) == (first, "bad")

    # A stream from the beginning, and then live. The first message's echo is not in it.
    with acme.open("GET", f"/v1/queue/topic/{name}/stream?fromBeginning=true") as events:
        messages = (json.loads(line[5:]) for line in events if line.startswith(b"data:"))
        assert [next(messages)["payload"] for _ in range(2)] == [{"n": 1}, {"n": 2}]
        outside.send(f"buslane-acme-{name}", [Native(b'{"n": 3}')])
        assert next(messages)["payload"] == {"n": 3}
    assert acme.describe(name)["messages"] == 3


def test_what_an_outside_producer_sends_arrives_intact(acme, outside, name):
    acme.bind("inbox", "own", name=name, direction="in")
    expected = {"json": (b'{"a": [1, null]}', {"a": [1, None]}, None)}
    expected["text"] = ("<é> & text".encode(), "<é> & text", "text")
    if outside.carries_any_bytes:
        binary = bytes(range(256))
        expected["binary"] = (binary, base64.b64encode(binary).decode(), "base64")
        expected["empty"] = (b"", "", "text")
    # On the bus these would drop all but the first message, or refuse every one.
    hostile = {"Nats-Msg-Id": "same", "Nats-Expected-Stream": "other", "Buslane-Queue": "x"}
    sent = [Native(body, hostile | {"form": form}, "k") for form, (body, *_) in expected.items()]
    outside.send(name, sent)

    messages = acme.take_at_least("inbox", len(expected))
    found = {one["headers"]["form"]: (one["payload"], one.get("encoding")) for one in messages}
    assert found == {form: tuple(shown) for form, (_, *shown) in expected.items()}
    assert {one.get("partitionKey") for one in messages} == {"k" if outside.has_keys else None}

    acme.publish("inbox", "local", dedupId="once")
    assert [one["payload"] for one in acme.take_at_least("inbox", 1)] == ["local"]


def test_an_outside_consumer_sees_a_plain_body_and_native_headers(acme, outside, name):
    acme.bind("outbox", "own", name=name, direction="out")
    poll = outside.listen(name)
    entries = [
        {"payload": {"n": n}, "headers": {"trace": f"t{n}"}, "partitionKey": f"k{n % 2}"}
        for n in range(25)
    ]
    results = acme.post("publish-batch", topic="outbox", messages=entries)["results"]

    received = sorted(collect(poll, 25), key=lambda one: json.loads(one.body)["n"])
    assert received == [
        Native(
            json.dumps({"n": n}).encode(),
            {"trace": f"t{n}", "buslane-id": result["messageId"]},
            f"k{n % 2}" if outside.has_keys else None,
        )
        for n, result in enumerate(results)
    ]
    assert acme.describe("outbox")["messages"] == 0


def test_a_message_survives_the_way_out_and_back_into_another_topic(acme, name):
    acme.bind("inbox", "own", name=name, direction="in")
    acme.bind("outbox", "own", name=name, direction="out")
    headers = {f"h{n}": f"é{n}" for n in range(12)} | {"AWS.odd+name": "v", "blank": ""}
    acme.publish("outbox", "x" * 100_000, headers=headers)
    [message] = acme.take_at_least("inbox", 1)
    assert (message["payload"], message["headers"]) == ("x" * 100_000, headers)


def test_orgs_with_one_topic_name_stay_apart_on_a_shared_backend(server, outside, name):
    # Joined by a plain dash, the last two would be one name.
    lanes = [
        ("acme", name, f"buslane-acme-{name}"),
        ("globex", name, f"buslane-globex-{name}"),
        ("a", f"b-{name}", f"buslane-a-b-{name}"),
        ("a-b", name, f"buslane-a_hb-{name}"),
    ]
    tenants = {org: server.tenant(org) for org, *_ in lanes}
    for org, topic, _ in lanes:
        tenants[org].bind(topic, "shared")
    for org, topic, derived in lanes:
        tenants[org].publish(topic, f"by {org}")
        outside.send(derived, [Native(f'"for {org}"'.encode())])
    for org, topic, _ in lanes:
        payloads = [one["payload"] for one in tenants[org].take_at_least(topic, 2)]
        assert payloads == [f"by {org}", f"for {org}"]
    assert [tenants[org].describe(topic)["messages"] for org, topic, _ in lanes] == [2] * 4


def test_a_binding_that_is_not_allowed_is_refused(server, acme, name):
    def refused(tenant, **binding):
        answer = refusal(tenant.call, "PUT", f"topic/{name}", {"binding": binding})
        assert answer.status == 400
        return answer.detail

    globex = server.tenant("globex")
    assert refused(globex, backend="own") == refused(globex, backend="absent")
    assert "dedicated" in refused(acme, backend="shared", name=name)
    assert "reserved" in refused(acme, backend="own", name=f"buslane-globex-{name}")
    assert "binding.name" in refused(acme, backend="own", name="")
    assert "binding.name" in refused(acme, backend="own", name="x" * 2000)
    assert "url" in refused(acme, backend="own", url="redis://127.0.0.1:1")
    with acme.open("POST", "/v1/token", {"prefix": "t"}) as answer:
        narrow = Tenant(server, json.load(answer)["token"])
    named = {"binding": {"backend": "own", "name": f"beyond-{name}"}}
    assert refusal(narrow.call, "PUT", f"topic/{name}", named).status == 403
    assert refusal(acme.describe, name).status == 404


def test_a_publish_that_cannot_be_sent_says_why(acme, outside, name):
    acme.bind(name, "narrow", name=name, direction="out")
    poll = outside.listen(name)
    too_large = refusal(acme.publish, name, "x" * 2000)
    assert (too_large.status, "2000 bytes" in too_large.detail) == (413, True)
    entries = [
        {"payload": 0, "delayMs": 5},
        {"payload": 1, "dedupId": "d"},
        {"payload": 2, "headers": {"Buslane-Id": "forged"}},
        {"payload": 3},
    ]
    results = acme.post("publish-batch", topic=name, messages=entries)["results"]
    assert [result.get("error", {}).get("status") for result in results] == [400, 400, 400, None]
    assert [one.body for one in collect(poll, 1)] == [b"3"]


def test_the_largest_message_is_the_brokers_own_or_the_buss(acme, name):
    limits = {"nats": 1048576, "kafka": 1000000, "sqs": 1048576, "sns": 262144}
    limit = limits.get(os.environ["BACKEND_KIND"])
    acme.bind(name, "own", direction="out")
    assert acme.publish(name, "x" * (limit - 200 if limit else 2_000_000))
    too_large = refusal(acme.publish, name, "x" * (limit or 8 * 1024 * 1024 - 2000))
    assert too_large.status == 413
    assert str(limit or "ceiling") in too_large.detail


def test_discovery_lists_the_kind_that_is_configured(acme):
    with acme.open("GET", "/.well-known/openwop") as answer:
        listed = json.load(answer)["queueBus"]["backends"]
    assert sorted(listed) == sorted({"nats", "in-memory", os.environ["BACKEND_KIND"]})
