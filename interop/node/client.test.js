// What nats.js users rely on, against the server at NATS_URL. Every test passes on nats-server too.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { Kvm } from "@nats-io/kv";
import { Objm } from "@nats-io/obj";
import { Svcm } from "@nats-io/services";
import { connect, headers, nanos } from "@nats-io/transport-node";

const patience = { timeout: 30_000 };

/** Gives a test a connection, and a name for its stream, bucket and subjects. */
function scenario(title, body) {
  test(title, { timeout: 90_000 }, async (context) => {
    const nc = await connect({ servers: process.env.NATS_URL, token: process.env.TENANT_TOKEN, reconnect: false });
    context.after(() => nc.close());
    const [js, jsm] = [jetstream(nc, patience), await jetstreamManager(nc, patience)];
    const name = `j${randomBytes(8).toString("hex")}`;
    await jsm.streams.add({ name, subjects: [`${name}.stored.>`], allow_direct: true });
    const store = async (rest, ...bodies) => {
      for (const text of bodies) await js.publish(`${name}.stored.${rest}`, text);
    };
    await body({ nc, js, jsm, name, store });
  });
}

async function collect(items, pick = (item) => item, limit = Infinity) {
  const picked = [];
  for await (const item of await items) {
    if (picked.push(pick(item)) === limit) break;
  }
  return picked;
}

const text = (message) => message.string();

scenario("core messages keep order and headers", async ({ nc, name }) => {
  const subscription = nc.subscribe(`${name}.*`, { max: 3 });
  const tags = headers();
  tags.append("Tag", "a");
  tags.append("Tag", "b");
  for (const body of ["1", "2", "3", "4"]) nc.publish(`${name}.x`, body, { headers: tags });
  const heard = await collect(subscription, (message) => text(message) + message.headers.values("Tag"));
  assert.deepEqual(heard, ["1a,b", "2a,b", "3a,b"]);
});

scenario("a request is answered or fails at once", async ({ nc, name }) => {
  nc.subscribe(name, { max: 1, callback: (_, request) => request.respond(text(request).toUpperCase()) });
  assert.equal(text(await nc.request(name, "hi", patience)), "HI");
  await assert.rejects(nc.request(name, "", patience), (error) => error.isNoResponders());
});

scenario("streams are managed and read", async ({ js, jsm, name, store }) => {
  await store("a", "1", "2");
  await store("b", "3");
  await assert.rejects(js.publish(`${name}.stored.a`, "", { expect: { lastSequence: 1 } }), { code: 10071 });
  assert.equal(text(await jsm.streams.getMessage(name, { last_by_subj: `${name}.stored.a` })), "2");
  assert.equal(await jsm.streams.getMessage(name, { seq: 9 }), null);
  assert.deepEqual(await collect(jsm.direct.getBatch(name, { seq: 2, batch: 5 }), text), ["2", "3"]);
  const latest = jsm.direct.getLastMessagesFor(name, { multi_last: [`${name}.stored.*`] });
  assert.deepEqual(await collect(latest, text), ["2", "3"]);
  assert.equal((await jsm.streams.update(name, { max_msgs: 2 })).state.first_seq, 2);
  assert.equal((await jsm.streams.purge(name, { keep: 1 })).purged, 1);
  await jsm.streams.delete(name);
  await assert.rejects(jsm.streams.info(name), { name: "StreamNotFoundError" });
});

scenario("pulled messages return until they are acknowledged", async ({ js, jsm, name, store }) => {
  await jsm.consumers.add(name, { durable_name: "worker", ack_policy: "explicit" });
  const consumer = await js.consumers.get(name, "worker");
  assert.equal(await consumer.next({ expires: 1000 }), null);
  await store("x", "good", "bad");
  const [good, bad] = await collect(consumer.fetch({ max_messages: 2 }));
  assert.equal(await good.ackAck(patience), true);
  bad.nak();
  const again = await consumer.next();
  assert.deepEqual([text(again), again.info.deliveryCount], ["bad", 2]);
  await again.ackAck(patience);
  assert.equal((await consumer.info()).ack_floor.stream_seq, 2);
});

scenario("an ordered consumer refills by bytes", async ({ js, name, store }) => {
  const bodies = Array.from({ length: 200 }, (_, index) => String(index).padEnd(300));
  await store("x", ...bodies);
  const ordered = await js.consumers.get(name);
  assert.deepEqual(await collect(ordered.consume({ max_bytes: 4000 }), text, 200), bodies);
});

scenario("a push consumer passes flow control and hears heartbeats", async ({ js, jsm, name, store }) => {
  await store("x", ...Array.from({ length: 150 }, (_, index) => String(index).padEnd(100_000)));
  await jsm.consumers.add(name, {
    durable_name: "push",
    deliver_subject: `${name}.push`,
    ack_policy: "none",
    flow_control: true,
    idle_heartbeat: nanos(500),
  });
  const [indexes, events] = [[], new Set()];
  const consumer = await js.consumers.getPushConsumer(name, "push");
  const messages = await consumer.consume({ callback: (message) => void indexes.push(Number(text(message))) });
  for await (const event of messages.status()) {
    events.add(event.type);
    if (event.type === "heartbeat" && indexes.length === 150) break;
  }
  messages.stop();
  assert.deepEqual(indexes, [...Array(150).keys()]);
  assert.ok(events.has("flow_control"));
});

scenario("keys have history, compare-and-set and watchers", async ({ js, name }) => {
  const bucket = await new Kvm(js).create(name, { history: 3 });
  const revision = await bucket.create("colour", "red");
  const watcher = await bucket.watch();
  await bucket.update("colour", "green", revision);
  await assert.rejects(bucket.update("colour", "stale", revision), { code: 10071 });
  await bucket.put("size", "large");
  await bucket.delete("colour");
  const changes = await collect(watcher, (entry) => `${entry.operation} ${entry.key}`, 4);
  assert.deepEqual(changes.slice(-2), ["PUT size", "DEL colour"]);
  assert.deepEqual(await collect(bucket.history({ key: "colour" }), text), ["red", "green", ""]);
  assert.deepEqual(await collect(bucket.keys()), ["size"]);
});

scenario("keys expire", async ({ js, name }) => {
  const bucket = await new Kvm(js).create(name, { ttl: 300 });
  await bucket.put("brief", "value");
  while ((await bucket.get("brief")) !== null) await sleep(20);
  assert.equal((await bucket.status()).values, 0);
});

scenario("objects come back whole", async ({ js, name }) => {
  const [store, content] = [await new Objm(js).create(name), randomBytes(3 << 20)];
  assert.equal((await store.putBlob({ name: "blob" }, content)).size, content.length);
  assert.ok(content.equals(await store.getBlob("blob")));
  assert.equal((await store.list()).length, 1);
  await store.delete("blob");
  assert.equal(await store.getBlob("blob"), null);
});

scenario("a service is called and discovered", async ({ nc, name }) => {
  const service = await new Svcm(nc).add({ name, version: "1.0.0" });
  service.addGroup(name).addEndpoint("twice", (_, request) => request.respond(text(request).repeat(2)));
  assert.equal(text(await nc.request(`${name}.twice`, "ab", patience)), "abab");
  assert.equal((await nc.request(`$SRV.PING.${name}`, "", patience)).json().id, service.info().id);
  await service.stop();
});
