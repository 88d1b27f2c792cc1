"""What nats-py users rely on that only the tenant port has: its transports and its tokens."""

import asyncio
import os
import random
import ssl

import nats
import nats.errors
import nats.js.errors
import pytest
from tenant_api import mint, revoke

PATIENCE = 30


@pytest.fixture
async def dial():
    connections = []

    async def connect(variable="NATS_URL", **options):
        options = {"allow_reconnect": False, "connect_timeout": PATIENCE, **options}
        connections.append(await nats.connect(os.environ[variable], **options))
        return connections[-1]

    yield connect
    for connection in connections:
        await connection.close()


@pytest.mark.parametrize(
    ("variable", "secure", "options"),
    [
        ("TENANT_WEBSOCKET_URL", False, {}),
        ("TENANT_SECURE_WEBSOCKET_URL", True, {}),
        ("TENANT_TLS_URL", True, {}),
        ("TENANT_TLS_FIRST_URL", True, {"tls_handshake_first": True}),
    ],
)
async def test_transports_carry_requests_and_watches(dial, name, variable, secure, options):
    async def echo(request):
        await request.respond(request.data)

    trust = ssl.create_default_context(cafile=os.environ["TENANT_CERTIFICATE"]) if secure else None
    nc = await dial(variable, token=os.environ["TENANT_TOKEN"], tls=trust, **options)
    await nc.subscribe(name, cb=echo)
    for size in (0, 200, 70_000, 3 << 20):
        body = random.Random(size).randbytes(size)
        assert (await nc.request(name, body, PATIENCE)).data == body

    bucket = await nc.jetstream(timeout=PATIENCE).create_key_value(bucket=name)
    watcher = await bucket.watchall()
    assert await watcher.updates(PATIENCE) is None
    await bucket.put("colour", b"red")
    assert (await watcher.updates(PATIENCE)).value == b"red"


@pytest.mark.parametrize("variable", ["NATS_URL", "TENANT_WEBSOCKET_URL"])
async def test_login_takes_a_password_and_refuses_a_bad_token(dial, variable):
    nc = await dial(variable, user="anyone", password=os.environ["TENANT_TOKEN"])
    await nc.flush(PATIENCE)
    refused = nats.NATS()
    with pytest.raises(nats.errors.Error, match="Authorization Violation"):
        await refused.connect(os.environ[variable], token="not-a-token", allow_reconnect=False)
    await refused.close()


@pytest.mark.parametrize(
    ("variable", "ending"),
    [("NATS_URL", "revoked"), ("TENANT_WEBSOCKET_URL", "revoked"), ("NATS_URL", "expired")],
)
async def test_a_watch_outlives_its_token(dial, js, name, variable, ending):
    bucket = await js.create_key_value(bucket=name)
    await bucket.put("colour", b"before")
    fresh = mint(scopes=["consume"])
    doomed = mint(scopes=["consume"], ttl="4s" if ending == "expired" else "1h")
    tokens, complaints, disconnected = [doomed, fresh], [], asyncio.Event()

    async def complain(error):
        complaints.append(error)

    async def note_disconnect():
        disconnected.set()

    reader = await dial(
        variable,
        token=lambda: tokens.pop(0),
        allow_reconnect=True,
        reconnect_time_wait=0.2,
        error_cb=complain,
        disconnected_cb=note_disconnect,
    )
    watcher = await (await reader.jetstream(timeout=PATIENCE).key_value(name)).watch("colour")
    assert (await watcher.updates(PATIENCE)).value == b"before"
    assert await watcher.updates(PATIENCE) is None

    if ending == "revoked":
        await asyncio.to_thread(revoke, doomed)
    await asyncio.wait_for(disconnected.wait(), PATIENCE)
    await bucket.put("colour", b"after")
    assert (await watcher.updates(PATIENCE)).value == b"after"
    assert tokens == []
    assert [type(error) for error in complaints] == [nats.errors.UnexpectedEOF]


async def test_the_client_survives_permission_violations(dial, name):
    complaints = asyncio.Queue()
    nc = await dial(token=mint(prefix=name), error_cb=complaints.put)
    allowed = await nc.subscribe(name)

    await nc.publish("elsewhere")
    await nc.subscribe(">")
    await nc.subscribe("elsewhere", queue="pool")
    await nc.publish(name, b"still here")

    assert (await allowed.next_msg(PATIENCE)).data == b"still here"
    assert [str(await complaints.get()) for _ in range(3)] == [
        'nats: permissions violation for publish to "elsewhere"',
        'nats: permissions violation for subscription to ">"',
        'nats: permissions violation for subscription to "elsewhere" using queue "pool"',
    ]


async def test_keys_with_a_dashed_bucket_and_narrow_tokens(dial, js, name):
    async def open_with(scope):
        nc = await dial(token=mint(scopes=[scope], prefix=f"{name}-"))
        return await nc.jetstream(timeout=PATIENCE).key_value(f"{name}-my-settings")

    await js.create_key_value(bucket=f"{name}-my-settings")
    writable, readable = await open_with("publish"), await open_with("consume")
    watcher = await readable.watchall()
    assert await watcher.updates(PATIENCE) is None
    await writable.put("dark-mode", b"on")
    assert (await watcher.updates(PATIENCE)).value == b"on"

    for forbidden in (
        lambda: readable.put("dark-mode", b"mine"),
        lambda: writable.delete("dark-mode"),
        lambda: writable.get("dark-mode"),
        writable.watchall,
    ):
        with pytest.raises(nats.js.errors.APIError) as refusal:
            await forbidden()
        assert (refusal.value.code, refusal.value.err_code) == (403, 10003)
    assert (await readable.get("dark-mode")).value == b"on"
