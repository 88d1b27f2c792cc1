// What nats.js users rely on that only the tenant port has: its transports and its tokens.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";

import { Kvm } from "@nats-io/kv";
import { Objm } from "@nats-io/obj";
import { connect, tokenAuthenticator } from "@nats-io/transport-node";

const { env } = process;
const limit = { timeout: 90_000 };
const uniqueName = () => `j${randomBytes(8).toString("hex")}`;

async function dial(context, options) {
  const nc = await connect({ servers: env.NATS_URL, reconnect: false, ...options });
  context.after(() => nc.close());
  return nc;
}

async function mint(grant) {
  const response = await fetch(`${env.TENANT_API_URL}/v1/token`, {
    method: "POST",
    headers: { authorization: `Bearer ${env.TENANT_TOKEN}` },
    body: JSON.stringify(grant),
  });
  assert.ok(response.ok);
  return (await response.json()).token;
}

for (const [title, servers, handshakeFirst] of [
  ["TLS after INFO", env.TENANT_TLS_URL, false],
  ["TLS first", env.TENANT_TLS_FIRST_URL, true],
]) {
  test(`${title} carries a request`, limit, async (context) => {
    const tls = { caFile: env.TENANT_CERTIFICATE, handshakeFirst };
    const [nc, name] = [await dial(context, { servers, tls, token: env.TENANT_TOKEN }), uniqueName()];
    nc.subscribe(name, { callback: (_, request) => request.respond(request.string().toUpperCase()) });
    assert.equal((await nc.request(name, "hi", { timeout: 30_000 })).string(), "HI");
  });
}

test("a watch outlives its token", limit, async (context) => {
  const name = uniqueName();
  const bucket = await new Kvm(await dial(context, { token: env.TENANT_TOKEN })).create(name);
  await bucket.put("colour", "before");
  const tokens = [await mint({ scopes: ["consume"] }), await mint({ scopes: ["consume"], ttl: "4s" })];
  const authenticator = tokenAuthenticator(() => tokens.pop());
  const reader = await dial(context, { authenticator, reconnect: true, reconnectTimeWait: 200 });
  const events = reader.status();
  const changes = (await (await new Kvm(reader).open(name)).watch())[Symbol.asyncIterator]();
  assert.equal((await changes.next()).value.string(), "before");

  for await (const { type } of events) {
    assert.notEqual(type, "error");
    if (type === "reconnect") break;
  }
  await bucket.put("colour", "after");
  assert.equal((await changes.next()).value.string(), "after");
  assert.deepEqual(tokens, []);
});

test("a refused subscription ends alone", limit, async (context) => {
  const name = uniqueName();
  const nc = await dial(context, { token: await mint({ prefix: name }) });
  const [allowed, refused] = [nc.subscribe(name), nc.subscribe("elsewhere", { queue: "pool" })];
  assert.equal((await refused.closed).name, "PermissionViolationError");
  nc.publish(name, "still here");
  assert.equal((await allowed[Symbol.asyncIterator]().next()).value.string(), "still here");
});

test("a prefix lists its own buckets of both kinds, dashes and all", limit, async (context) => {
  const prefix = `${uniqueName()}-`;
  const nc = await dial(context, { token: await mint({ prefix }) });
  await new Kvm(nc).create(`${prefix}my-settings`);
  await new Objm(nc).create(`${prefix}my-files`);
  const buckets = async (manager) => (await manager.list().next()).map(({ bucket }) => bucket);
  assert.deepEqual(await buckets(new Kvm(nc)), [`${prefix}my-settings`]);
  assert.deepEqual(await buckets(new Objm(nc)), [`${prefix}my-files`]);
});
