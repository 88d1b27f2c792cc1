"""Crashes, cut lines, backlogs, second instances, and wrong credentials."""

import contextlib
import http.client
import json
import os
import ssl
import threading

import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from outside import Native, collect, until

from server import Refusal


def numbered(numbers):
    return [Native(str(number).encode()) for number in numbers]


def take_all(tenant, topic, wanted):
    """Takes messages until every wanted payload has come, and gives all of them."""
    seen = []
    until(lambda: seen.extend(m["payload"] for m in tenant.take(topic)) or set(wanted) <= set(seen))
    return seen


def test_nothing_is_lost_to_a_kill_in_mid_transfer(server, acme, outside, name):
    acme.bind("inbox", "own", name=name, direction="in")
    acme.bind("outbox", "own", name=f"{name}-out", direction="out")
    poll = outside.listen(f"{name}-out")
    sent, acknowledged, is_dead = [], set(), threading.Event()

    def produce():
        while not is_dead.is_set() and len(sent) < 20_000:
            batch = range(len(sent), len(sent) + 20)
            outside.send(name, numbered(batch))
            sent.extend(batch)

    def publish():
        with contextlib.suppress(OSError, http.client.HTTPException):
            for number in range(20_000):
                acme.publish("outbox", number)
                acknowledged.add(number)

    threads = [threading.Thread(target=work) for work in (produce, publish)]
    for thread in threads:
        thread.start()
    until(lambda: acme.describe("inbox")["messages"] >= 100 and len(acknowledged) >= 10)
    server.kill()
    is_dead.set()
    for thread in threads:
        thread.join()
    outside.send(name, numbered([-1]))
    server.start()

    seen = take_all(acme, "inbox", [*sent, -1])
    if os.environ["BACKEND_KIND"] not in ("rabbitmq", "mqtt"):
        assert len(seen) == len(set(seen)), "the broker gives ids, so nothing is repeated"
    outside_has = set()
    until(lambda: outside_has.update(int(m.body) for m in poll()) or acknowledged <= outside_has)


def test_a_cut_connection_shows_and_mends_itself(acme, outside, relay, name):
    acme.bind(name, "own", name=name)
    acme.publish(name, "before")
    with relay.cut():
        assert acme.await_state(name, "failing")["lastError"] == "the backend is unreachable"
        with pytest.raises(Refusal) as refused:
            acme.publish(name, "never")
        assert (refused.value.status, refused.value.code) == (503, "queue_backend_unavailable")
        acme.publish("unbound", "unharmed")
        outside.send(name, [Native(b'"meanwhile"')])
    assert "lastError" not in acme.await_state(name, "active")
    acme.publish(name, "after")
    wanted = ["after", "before", "meanwhile"]
    assert sorted(take_all(acme, name, wanted)) == wanted


def test_a_backlog_stays_outside_until_the_group_catches_up(acme, outside, name):
    acme.call("PUT", f"topic/{name}/group/default", {})
    acme.bind(name, "narrow", name=name, direction="in")
    outside.send(name, numbered(range(20)))
    acme.await_state(name, "paused")
    outside.send(name, numbered(range(20, 100)))
    assert acme.describe(name)["messages"] == 20
    assert sorted(take_all(acme, name, range(100))) == list(range(100))


def test_a_full_topic_takes_the_rest_when_it_has_room(acme, outside, name):
    acme.call("PUT", f"topic/{name}", {"maxBytes": 1000})
    acme.bind(name, "own", name=name, direction="in")
    outside.send(name, numbered(range(40)))
    acme.await_state(name, "paused")
    assert acme.describe(name)["bytes"] <= 1000
    acme.call("PUT", f"topic/{name}", {"maxBytes": 0})
    assert sorted(take_all(acme, name, range(40))) == list(range(40))


def test_a_second_instance_takes_over_from_the_owner(start, backends, outside, name):
    bus = start({}).bus
    first, second = (start(backends, f"--bus-url={bus}") for _ in range(2))
    first.tenant("acme").bind(name, "own", name=name)
    acme = second.tenant("acme")
    acme.publish(name, -1)
    outside.send(name, numbered(range(30)))
    assert sorted(take_all(acme, name, range(30))) == list(range(-1, 30))
    first.stop()
    acme.await_state(name, "active")
    outside.send(name, numbered(range(30, 60)))
    assert sorted(take_all(acme, name, range(30, 60))) == list(range(30, 60))


def test_a_binding_ends_when_it_is_removed_or_withdrawn(server, acme, backends, name):
    acme.bind("removed", "own", name=name)
    assert "binding" in acme.call("PUT", "topic/removed", {"retentionMs": 0})
    assert "binding" not in acme.call("PUT", "topic/removed", {"binding": None})
    acme.publish("removed", "local", dedupId="allowed again")

    acme.bind(name, "own")
    server.stop()
    server.configure({"own": backends["own"] | {"org": "globex"}})
    server.start()
    assert "configuration" in acme.await_state(name, "failing")["lastError"]
    with pytest.raises(Refusal) as refused:
        acme.publish(name, "never")
    assert refused.value.status == 503


def service_account():
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"client_email": "tester@interop.invalid", "private_key_id": "1"}
    return json.dumps(account | {"private_key": key.decode()})


def test_tls_and_credentials_are_checked(start, table, outside, relay, name, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    url = table["url"].replace(*outside.schemes, 1)
    good = table | {"org": "acme", "url": url, "ca": f"file:{tmp_path / 'ca.pem'}"}
    if table["kind"] == "pubsub":
        context.set_alpn_protocols(["h2"])
        good["credentials"] = service_account()
    bad = {"stranger": good | {"ca": trustme.CA().cert_pem.bytes().decode()}}
    if outside.has_passwords:
        authority.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
        identity = authority.issue_cert("tester")
        good["cert"] = identity.cert_chain_pems[0].bytes().decode()
        good["key"] = identity.private_key_pem.bytes().decode()
        bad["stranger"] |= {"cert": good["cert"], "key": good["key"]}
        bad["guesser"] = good | {"password": "wrong"}

    relay.tls = context
    try:
        acme = start({"good": good} | bad).tenant("acme")
        acme.bind(name, "good", name=name)
        acme.publish(name, "out")
        outside.send(name, [Native(b'"in"')])
        assert [one["payload"] for one in collect(lambda: acme.take(name), 2)] == ["out", "in"]
        for backend in bad:
            topic = acme.call("PUT", f"topic/{backend}", {"binding": {"backend": backend}})
            assert topic["binding"]["state"] != "active"
            assert "127.0.0.1" not in acme.await_state(backend, "failing")["lastError"]
    finally:
        relay.tls = None
