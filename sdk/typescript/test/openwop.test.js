import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";

import { createQueueBus, groupName } from "buslane";

import {
  ascending,
  drained,
  expiry,
  fill,
  gate,
  range,
  Server,
  stopping,
  take,
  until,
} from "./harness.js";

const server = await new Server().start();

function host(options) {
  const { client, queue } = server.tenant();
  return { queue, bus: createQueueBus(client, options) };
}

async function consumeOne(bus, args = {}) {
  const { messages } = await bus.consume({ topic: "t", waitMs: 30_000, ...args });
  return messages[0];
}

/** The outputs of the pack's stream-subscribe node, which wraps data unless it has a payload. */
const streamOutputs = (data) => ("payload" in data ? data : { record: data });

test("the specification's vocabulary settles by token and answers ok", async () => {
  const { bus, queue } = host();
  const published = await bus.publish({ topic: "t", payload: null, headers: { a: "b" } });
  const first = await consumeOne(bus);
  assert.deepEqual(published, { messageId: first.messageId });
  assert.deepEqual([first.payload, first.headers], [null, { a: "b" }]);
  const { deliveryToken } = first;
  assert.deepEqual(await bus.nack({ deliveryToken, requeue: true }), { ok: true });
  await assert.rejects(bus.ack({ deliveryToken }), { code: "queue_delivery_token_expired" });

  const second = await consumeOne(bus);
  const dead = await bus.deadLetter({ deliveryToken: second.deliveryToken, reason: "odd" });
  const letter = await consumeOne(bus, { topic: "t.dlq" });
  assert.deepEqual([dead, letter.deadLetter.reason], [{ ok: true }, "odd"]);
  assert.deepEqual(await bus.ack({ deliveryToken: letter.deliveryToken }), { ok: true });
  await drained(queue, "t");
  await drained(queue, "t.dlq");
});

test("the pack's nodes settle by messageId and get only their own outputs", async () => {
  const { bus, queue } = host();
  // A node passes its whole config along with its inputs.
  const config = { topic: "t", label: "a key for the editor" };
  const headers = { count: 2, tags: ["a"], plain: "text" };
  const { messageId } = await bus.publish({ ...config, payload: 1, partitionKey: "k", headers });
  const first = await consumeOne(bus);
  assert.deepEqual(first.headers, { count: "2", tags: '["a"]', plain: "text" });
  assert.equal(first.partitionKey, "k");
  assert.deepEqual(await bus.nack({ ...config, messageId }), { nacked: true });
  assert.deepEqual(await bus.ack({ ...config, messageId }), { acked: false });

  assert.equal((await consumeOne(bus)).deliveryCount, 2);
  assert.deepEqual(await bus.deadLetter({ ...config, messageId }), { routed: true });
  await consumeOne(bus, { topic: "t.dlq" });
  assert.deepEqual(await bus.ack({ messageId }), { acked: true });
  assert.deepEqual(await bus.ack({ messageId }), { acked: true });
  await drained(queue, "t");
  await drained(queue, "t.dlq");
});

test("a nack that does not requeue dead-letters", async () => {
  const { bus, queue } = host();
  const { messageId } = await bus.publish({ topic: "t", payload: 1 });
  await consumeOne(bus);
  assert.deepEqual(await bus.nack({ messageId, requeue: false }), { nacked: true });
  assert.equal((await take(queue, "t.dlq"))[0].deadLetter.reason, "rejected");
});

test("an id that two groups hold settles neither", async () => {
  const { bus, queue } = host();
  const { messageId } = await bus.publish({ topic: "t", payload: 1 });
  const { deliveryToken } = await consumeOne(bus, { consumerGroup: "a" });
  await consumeOne(bus, { consumerGroup: "b" });
  await assert.rejects(bus.ack({ messageId }), { code: "validation_error" });
  await bus.ack({ deliveryToken });
  assert.equal((await queue.getGroup("t", "b")).inFlight, 1);
  await bus.ack({ messageId });
  await drained(queue, "t", "b");
});

test("a token settles from another process, but nothing does from another tenant", async () => {
  const { client, queue } = server.tenant();
  const [mine, restarted, theirs] = [createQueueBus(client), createQueueBus(client), host().bus];
  await mine.publish({ topic: "t", payload: "secret" });
  assert.deepEqual(await theirs.consume({ topic: "t" }), { messages: [] });
  const { messageId, deliveryToken } = await consumeOne(mine);
  await assert.rejects(theirs.ack({ messageId }), { code: "not_found" });
  await assert.rejects(theirs.ack({ deliveryToken }), { code: "not_found" });
  assert.equal((await queue.getGroup("t", "default")).inFlight, 1);
  await restarted.ack({ deliveryToken });
  await drained(queue, "t");
});

for (const [protocolVersion, unknownTopic, staleToken, unreachable] of [
  [1, "queue_topic_not_found", "queue_delivery_token_expired", [503, "queue_backend_unavailable"]],
  [2, "not_found", "not_found", [502, "upstream_unavailable"]],
]) {
  test(`failures have the codes of protocol version ${protocolVersion}`, async () => {
    const { connect, queue } = server.tenant();
    const bus = createQueueBus(connect({ retryMs: 0 }), { protocolVersion });
    const failure = (code) => ({ name: "QueueBusError", code, details: { service: "queueBus" } });

    const missing = bus.streamSubscribe({ topic: "missing" });
    await assert.rejects(missing.ready, failure(unknownTopic));
    await assert.rejects(missing[Symbol.asyncIterator]().next(), failure(unknownTopic));
    await assert.rejects(bus.ack({}), failure("validation_error"));

    await queue.putGroup("t", "default", { leaseMs: 100 });
    await bus.publish({ topic: "t", payload: 1 });
    const delivery = await consumeOne(bus);
    await expiry(delivery);
    for (const key of ["messageId", "deliveryToken"]) {
      const stale = { ...failure(staleToken), retriable: false };
      await assert.rejects(bus.ack({ [key]: delivery[key] }), stale);
    }
    assert.equal((await consumeOne(bus)).deliveryCount, 2);

    await server.stop();
    const refusal = await bus.publish({ topic: "t", payload: 1 }).catch((error) => error);
    await server.start();
    assert.deepEqual([refusal.status, refusal.code, refusal.retriable], [...unreachable, true]);
  });
}

test("streamSubscribe is an async iterable of history, then live records", async () => {
  const { bus } = host();
  assert.deepEqual(await bus.streamPublish({ stream: "s", record: { n: 0 } }), {});
  const seen = [];
  for await (const { messageId, payload } of bus.streamSubscribe({
    topic: "s",
    fromBeginning: true,
  })) {
    assert.equal(typeof messageId, "string");
    if (seen.push(payload.n) === 3) break;
    await bus.streamPublish({ stream: "s", record: { n: seen.length } });
  }
  assert.deepEqual(seen, [0, 1, 2]);

  const live = bus.streamSubscribe({ stream: "s" });
  await live.ready;
  await bus.streamPublish({ stream: "s", record: { n: 3 } });
  assert.deepEqual((await live[Symbol.asyncIterator]().next()).value.payload, { n: 3 });
  live.close();
});

test("the consume trigger starts one run per message, with the node's outputs", async (t) => {
  const { bus, queue } = host();
  await fill(queue, "t", 200);
  const runs = [];
  stopping(
    t,
    bus.consumeTrigger({ topic: "t", concurrency: 8 }, (data) => runs.push(data)),
  );
  await drained(queue, "t");
  const { messages } = await queue.read("t", { limit: 1000 });
  assert.deepEqual(
    runs.sort((a, b) => a.payload - b.payload),
    messages.map(({ payload, messageId }) => ({ payload, messageId, headers: {} })),
  );
});

test("a run settles its message, or else its ending does", async (t) => {
  const { bus, queue } = host();
  const runs = [];
  const nodes = {
    ack: (args) => bus.ack(args),
    nack: (args) => bus.nack(args),
    dead: (args) => bus.deadLetter({ ...args, reason: "by the run" }),
    fail: () => Promise.reject(new Error("the run failed")),
  };
  for (const payload of Object.keys(nodes)) await bus.publish({ topic: "t", payload });
  const run = async ({ payload, messageId }) => {
    const isRetry = runs.includes(payload);
    runs.push(payload);
    if (!isRetry) await nodes[payload]({ messageId });
  };
  const errors = [];
  const onError = ({ message }) => errors.push(message);
  stopping(t, bus.consumeTrigger({ topic: "t", backoffMs: 1, onError }, run));
  await drained(queue, "t");
  assert.deepEqual(runs.sort(), ["ack", "dead", "fail", "fail", "nack", "nack"]);
  assert.deepEqual(errors, ["the run failed"]);
  assert.equal((await take(queue, "t.dlq"))[0].deadLetter.reason, "by the run");
});

test("two workflows on one topic each settle their own delivery", async (t) => {
  const { bus, queue } = host();
  await bus.publish({ topic: "t", payload: 1 });
  const bothRun = gate();
  let running = 0;
  for (const verb of ["ack", "deadLetter"]) {
    const run = async ({ messageId }, { queueBus }) => {
      if (++running === 2) bothRun.open();
      await bothRun.opened;
      await queueBus[verb]({ messageId });
    };
    stopping(t, bus.consumeTrigger({ topic: "t", consumerGroup: verb }, run));
  }
  await drained(queue, "t", "ack");
  await drained(queue, "t", "deadLetter");
  const { messages } = await queue.read("t.dlq");
  assert.deepEqual(
    messages.map(({ deadLetter }) => deadLetter.consumerGroup),
    ["deadLetter"],
  );
  assert.equal(running, 2);
});

for (const consumerGroup of [undefined, "g"]) {
  const mode = consumerGroup ? "with a group" : "without a group";

  test(`the stream trigger ${mode} has its node output each record, wrapped once`, async (t) => {
    const { bus, queue } = host();
    const seen = [];
    const run = (data) => seen.push(streamOutputs(data).record);
    stopping(t, await bus.streamTrigger({ stream: "s", consumerGroup }, run));
    const records = [{ n: 1 }, { payload: null, n: 2 }, { record: 3 }];
    for (const record of records) await bus.streamPublish({ stream: "s", record });
    await queue.publish("s", "no object");
    await until("all have run", () => seen.length === 4);
    assert.deepEqual(seen, [...records, { value: "no object" }]);
  });

  test(`the stream trigger ${mode} gives history only if asked`, async (t) => {
    for (const [fromBeginning, expected] of [
      [true, [0, 1]],
      [false, [1]],
    ]) {
      const { bus } = host();
      await bus.streamPublish({ stream: "s", record: { n: 0 } });
      const seen = [];
      const config = { stream: "s", consumerGroup, fromBeginning };
      stopping(t, await bus.streamTrigger(config, ({ n }) => seen.push(n)));
      await bus.streamPublish({ stream: "s", record: { n: 1 } });
      await until("the live record has run", () => seen.includes(1));
      assert.deepEqual(seen, expected);
    }
  });

  test(`the stream trigger ${mode} aborts a run that outlasts the grace`, async () => {
    const { bus } = host();
    let signal;
    const config = { stream: "s", consumerGroup, graceMs: 10, onError: () => undefined };
    const trigger = await bus.streamTrigger(config, (_, run) =>
      once((signal = run.signal), "abort"),
    );
    await bus.streamPublish({ stream: "s", record: {} });
    await until("it runs", () => signal);
    await trigger.stop();
    assert.ok(signal.aborted);
  });
}

test("a stream trigger with a group resumes where it stopped", async (t) => {
  const { bus, queue } = host();
  const seen = [];
  const config = { stream: "s", consumerGroup: "g", concurrency: 4 };
  const start = async () =>
    stopping(t, await bus.streamTrigger(config, ({ value }) => seen.push(value)));
  await (await start()).stop();
  await fill(queue, "s", 20);
  await start();
  await drained(queue, "s", "g");
  assert.deepEqual(ascending(seen), range(20));
});

test("every workflow id gives a group of its own, for good", async () => {
  const { queue } = host();
  const ids = [
    "vendor.acme.orders",
    "vendor_acme_orders",
    "vendor/acme/orders",
    "é".repeat(200),
    "",
  ];
  for (const id of ids) await queue.putGroup("t", groupName(id));
  assert.equal((await queue.getTopic("t")).groups.length, ids.length);
  assert.deepEqual(["plain-id", "."].map(groupName), ["plain-id", "_-af63a34c86018bb1"]);
});

test("a trigger fails with a QueueBusError, and does not crash a host that ignores it", async () => {
  const { bus } = host();
  const invalid = { name: "QueueBusError", code: "validation_error" };
  await assert.rejects(bus.consumeTrigger({ topic: "a..b" }, assert.fail).done, invalid);
  await assert.rejects(bus.streamTrigger({ stream: "a..b" }, assert.fail), invalid);
  assert.throws(() => bus.consumeTrigger({ topic: "t", concurrency: 0 }, assert.fail), invalid);
  assert.throws(() => bus.consumeTrigger({ topic: "t", group: "g" }, assert.fail), invalid);
  await assert.rejects(bus.consume({ topic: "t", groupId: "g" }), invalid);
  await assert.rejects(bus.publish({ topic: "t", payload: new Map() }), invalid);

  const errors = [];
  const onError = (error) => errors.push(error.name);
  bus.consumeTrigger({ topic: "a..b", label: "a key for the editor", onError }, assert.fail);
  await until("the end is reported", () => errors.length > 0);
  assert.deepEqual(errors, ["QueueBusError"]);
});

test("a stream trigger whose topic is deleted ends with a QueueBusError", async () => {
  const { bus, queue } = host();
  const { done } = await bus.streamTrigger({ stream: "s" }, assert.fail);
  await queue.deleteTopic("s");
  await assert.rejects(done, { name: "QueueBusError", code: "queue_topic_not_found" });
});
