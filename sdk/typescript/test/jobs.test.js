// Order, raw bytes, leases, filters, single messages and schedules, and the same on ctx.queueBus.

import assert from "node:assert/strict";
import { test } from "node:test";

import {
  BadRequestError,
  createQueueBus,
  ForbiddenError,
  groupName,
  NotFoundError,
  payloadBytes,
  RevisionMismatchError,
} from "buslane";

import { drained, network, payloads, range, Server, stopping, take, until } from "./harness.js";

const server = await new Server().start();

const EVERY_BYTE = Uint8Array.from(range(256));
const HOUR_MS = 3_600_000;
const hoursLeft = ({ leaseExpiresAt }) =>
  Math.round((Date.parse(leaseExpiresAt) - Date.now()) / HOUR_MS);
const inHours = (hours) => new Date(Date.now() + hours * HOUR_MS);

async function found(queue, topic, conditions) {
  const seen = [];
  for (let page = {}; !page.done; seen.push(...payloads(page.messages))) {
    page = await queue.search(topic, { ...conditions, after: page.next, limit: 1 });
  }
  return seen;
}

test("an ordered topic holds a key across a retry", async (t) => {
  const { queue } = server.tenant();
  assert.equal((await queue.putTopic("t", { ordered: true })).ordered, true);
  await queue.publishBatch(
    "t",
    range(3).map((payload) => ({ payload, partitionKey: "k" })),
  );
  const runs = [];
  const handler = ({ payload, deliveryCount }) => {
    runs.push(payload);
    if (payload === 1 && deliveryCount === 1) throw new Error("not yet");
  };
  stopping(t, queue.work("t", handler, { concurrency: 3, backoffMs: 100, onError() {} }));
  await drained(queue, "t");
  assert.deepEqual(runs, [0, 1, 1, 2]);
});

test("a batch's entry is sent again with those that failed for its sake", async () => {
  // The server refuses the first entry, and the client hears that the bus was away.
  const { fetch, bodies } = network("/publish-batch", async ({ send, body, earlier }) => {
    if (earlier > 0) return send();
    const [first, ...rest] = body.messages;
    const answer = await send({ ...body, messages: [{ ...first, dedupId: "" }, ...rest] });
    const { results } = await answer.json();
    results[0] = { error: { status: 503, code: "queue_backend_unavailable", detail: "away" } };
    return Response.json({ results });
  });
  const { queue } = server.tenant().connect({ fetch });
  await queue.putTopic("t", { ordered: true });
  const batch = [..."abacca"].map((partitionKey, payload) => ({ payload, partitionKey }));
  batch[3].dedupId = "";
  const results = await queue.publishBatch("t", batch);
  assert.deepEqual(
    results.map(({ error }) => error?.status ?? 200),
    [200, 200, 200, 400, 409, 200],
  );
  assert.deepEqual(payloads(bodies[1].messages), [0, 2, 5]);
  assert.deepEqual(payloads((await queue.read("t")).messages), [1, 0, 2, 5]);
});

test("binary data of every kind comes back as the same bytes", async () => {
  const { queue } = server.tenant();
  const padded = Uint8Array.of(9, ...EVERY_BYTE, 9);
  const kinds = [EVERY_BYTE, EVERY_BYTE.buffer, Buffer.from(EVERY_BYTE), new Blob([EVERY_BYTE])];
  kinds.push(padded.subarray(1, -1), new DataView(padded.buffer, 1, 256));
  for (const payload of kinds) await queue.publish("t", payload);
  await queue.publishBatch(
    "t",
    kinds.map((payload) => ({ payload })),
  );
  const { messages } = await queue.read("t");
  assert.deepEqual(messages.map(payloadBytes), Array(kinds.length * 2).fill(EVERY_BYTE));

  const large = new Uint8Array(300_001).map((_, index) => index % 251);
  await queue.publishBatch("u", [{ payload: large }, { payload: new Uint8Array() }]);
  await queue.publish("u", "é", { encoding: "text" });
  const expected = [large, new Uint8Array(), Uint8Array.of(0xc3, 0xa9)];
  assert.deepEqual((await take(queue, "u", 3)).map(payloadBytes), expected);
});

test("a topic for Kafka clients has partitions, and messages without a value", async () => {
  const { queue } = server.tenant();
  assert.equal((await queue.putTopic("t", { partitions: 3 })).partitions, 3);
  await queue.publish("t", null, { encoding: "none" });
  const [message] = await take(queue, "t");
  assert.deepEqual([message.payload, message.encoding], [null, "none"]);
  assert.deepEqual(payloadBytes(message), new Uint8Array());
});

test("bytes and JSON are not taken for each other", async () => {
  const { queue } = server.tenant();
  await assert.rejects(queue.publish("t", EVERY_BYTE, { encoding: "text" }), TypeError);
  await assert.rejects(queue.publish("t", "?", { encoding: "base64" }), BadRequestError);
  await queue.publish("t", "AAAA");
  const [message] = await take(queue, "t");
  assert.throws(() => payloadBytes(message), { name: "TypeError", message: /JSON/ });
});

test("a payload may be changed as soon as publish has been called", async () => {
  const { queue } = server.tenant();
  const [object, bytes] = [{ n: 1 }, Uint8Array.of(1)];
  const sending = [queue.publish("t", object), queue.publishBatch("u", [{ payload: bytes }])];
  object.n = bytes[0] = 2;
  await Promise.all(sending);
  assert.deepEqual(payloads(await take(queue, ["t", "u"], 2)), [{ n: 1 }, "AQ=="]);
});

test("a delayed message is found and cancelled", async () => {
  const { queue } = server.tenant();
  const deliverAt = inHours(1);
  await queue.putGroup("t", "a.b");
  const { messageId } = await queue.publish("t", "later", { deliverAt });
  const info = await queue.getMessage("t", messageId);
  assert.deepEqual([new Date(info.deliverAt), info.groups["a.b"].state], [deliverAt, "delayed"]);
  assert.deepEqual(await found(queue, "t", { state: "delayed" }), ["later"]);
  await queue.deleteMessage("t", messageId);
  await assert.rejects(queue.getMessage("t", messageId), { code: "queue_message_not_found" });
});

test("a search meets every condition", async () => {
  const { queue } = server.tenant();
  const texts = ["a+b & c", "other", "a+b & d"];
  for (const text of texts) await queue.publish("t", text);
  const matches = await found(queue, "t", { contains: "a+b &", from: inHours(-1) });
  assert.deepEqual(matches, [texts[0], texts[2]]);
  assert.deepEqual(await found(queue, "t", { from: inHours(1).toISOString() }), []);
  assert.deepEqual(await found(queue, "t", { contains: "" }), texts);
});

test("the most urgent topic is taken from, under a lease of the delivery's own", async () => {
  const { queue } = server.tenant();
  for (const topic of ["bulk", "urgent"]) await queue.publish(topic, 1);
  const [delivery] = await take(queue, ["urgent", "bulk"], 1, { leaseMs: 2 * HOUR_MS });
  assert.deepEqual([delivery.topic, hoursLeft(delivery)], ["urgent", 2]);
  assert.equal(hoursLeft(await queue.extend(delivery.deliveryToken, { leaseMs: 4 * HOUR_MS })), 4);
});

test("a group's filter is set and removed", async () => {
  const { queue } = server.tenant();
  const filter = { headers: { type: ["order.*"] } };
  assert.deepEqual((await queue.putGroup("t", "default", { filter })).filter, filter);
  for (const type of ["refund", "order.paid"])
    await queue.publish("t", type, { headers: { type } });
  assert.deepEqual(payloads(await take(queue, "t")), ["order.paid"]);
  assert.equal((await queue.putGroup("t", "default", { filter: null })).filter, undefined);
});

test("failing messages are listed and retried", async () => {
  const { queue } = server.tenant();
  for (const reason of ["no ink", new Error("no paper")]) {
    await queue.publish("t", 1);
    await queue.nack((await take(queue, "t"))[0].deliveryToken, { delayMs: HOUR_MS, reason });
  }
  const page = await queue.listFailing("t", "default", { limit: 1 });
  const [second] = (await queue.listFailing("t", "default", { after: page.next })).messages;
  assert.deepEqual([page.messages[0].lastError, second.lastError], ["no ink", "Error: no paper"]);
  const messageIds = [second.messageId];
  assert.deepEqual(await queue.retry("t", "default", { messageIds }), { retried: 1 });
  assert.equal((await take(queue, "t", 1, { leaseMs: HOUR_MS }))[0].messageId, second.messageId);
  assert.deepEqual(await queue.retry("t", "default"), { retried: 1 });
});

test("dead letters are counted and chosen", async () => {
  const { queue } = server.tenant();
  const ids = [];
  for (const [number, reason] of [..."aabc"].entries()) {
    ids.push((await queue.publish("t", number)).messageId);
    await queue.deadLetter((await take(queue, "t"))[0].deliveryToken, { reason });
  }
  const { total, reasons } = await queue.countDeadLetters("t.dlq");
  assert.equal(total, 4);
  assert.deepEqual(reasons[0], { reason: "a", topic: "t", consumerGroup: "default", count: 2 });
  await assert.rejects(queue.discard("t.dlq", { messageIds: [] }), BadRequestError);
  await assert.rejects(queue.discard("t.dlq", { messageId: ids[0] }), BadRequestError);
  assert.deepEqual(await queue.discard("t.dlq", { reason: "a" }), { discarded: 2, remaining: 2 });
  const redriven = await queue.redrive("t.dlq", { messageIds: [ids[3]] });
  assert.deepEqual(redriven, { moved: 1, remaining: 1 });
  assert.deepEqual(await found(queue, "t.dlq", { state: "waiting" }), [2]);
});

test("a worker's nack says why", async () => {
  const declined = () => Promise.reject(new Error("card declined"));
  const cases = [
    [declined, "Error: card declined"],
    [(_message, { nack }) => declined().catch(nack), "Error: card declined"],
    [(_message, { nack }) => nack({ reason: "mine" }), "mine"],
    [() => new Promise(() => undefined), "Error: the worker stopped before the handler finished"],
  ];
  for (const [handler, lastError] of cases) {
    const { queue } = server.tenant();
    await queue.putGroup("t", "default", { maxDeliveries: 1 });
    await queue.publish("t", 1);
    let hasEnded = false;
    const noting = (...args) => {
      setImmediate(() => (hasEnded = true));
      return handler(...args);
    };
    const worker = queue.work("t", noting, { graceMs: 0, onError() {} });
    await until("the handler has run", () => hasEnded);
    await worker.stop();
    assert.equal((await take(queue, "t.dlq"))[0].deadLetter.lastError, lastError);
  }
});

test("a schedule is made, run, changed and deleted", async () => {
  const { queue } = server.tenant();
  const settings = { cron: "0 6 * * *", timezone: "Asia/Tokyo", topic: "t", paused: true };
  const made = await queue.putSchedule("a.b", { ...settings, payload: new Blob([EVERY_BYTE]) });
  assert.deepEqual([payloadBytes(made), made.nextRunAt], [EVERY_BYTE, undefined]);
  assert.deepEqual(await queue.listSchedules(), { schedules: [made], total: 1 });
  const { messageId } = await queue.runSchedule("a.b");
  const [run] = await take(queue, "t", 1, { leaseMs: HOUR_MS });
  assert.deepEqual([run.messageId, payloadBytes(run)], [messageId, EVERY_BYTE]);

  await queue.putSchedule("a.b", { cron: "@every 1s", payload: null, paused: false });
  const [tick] = await take(queue, "t");
  assert.deepEqual([tick.payload, tick.headers["buslane-schedule"]], [null, "a.b"]);
  assert.equal((await queue.getSchedule("a.b")).timezone, "Asia/Tokyo");
  await queue.deleteSchedule("a.b");
  await assert.rejects(queue.getSchedule("a.b"), NotFoundError);
});

test("a read token describes itself, and waits for a topic", async (t) => {
  const { client, connect, queue, org } = server.tenant();
  const { token, expiresAt } = await client.org.mintToken({ scopes: ["read"], prefix: "t" });
  const viewer = connect({ token });
  const info = await viewer.org.describeToken();
  assert.deepEqual(info, { org, scopes: ["read"], prefix: "t", expiresAt });

  const bus = createQueueBus(viewer);
  const subscriptions = [
    viewer.queue.subscribe("t", { wait: true }),
    bus.streamSubscribe({ stream: "t", wait: true }),
  ];
  for (const { close } of subscriptions) t.after(close);
  await Promise.all(subscriptions.map(({ ready }) => ready));
  const records = [];
  stopping(t, await bus.streamTrigger({ stream: "t", wait: true }, (one) => records.push(one)));
  await queue.publish("t", { n: 1 });
  for (const subscription of subscriptions) {
    assert.deepEqual((await subscription[Symbol.asyncIterator]().next()).value.payload, { n: 1 });
  }
  await until("the trigger has run", () => records.length > 0);
  await assert.rejects(viewer.queue.consume("t"), ForbiddenError);
});

test("a key is written only at its revision", async () => {
  const { kv } = server.tenant().client;
  await kv.createBucket("a-b");
  const first = await kv.put("a-b", "k", "1", { revision: 0 });
  for (const revision of [0, first.revision + 1]) {
    await assert.rejects(kv.put("a-b", "k", "2", { revision }), RevisionMismatchError);
    await assert.rejects(kv.delete("a-b", "k", { revision }), RevisionMismatchError);
  }
  await kv.delete("a-b", "k", await kv.put("a-b", "k", "3", first));
  assert.deepEqual(await kv.listKeys("a-b"), { keys: [] });
});

test("buckets and keys are listed", async () => {
  const { kv } = server.tenant().client;
  await kv.createBucket("health", { maxValue: 9 });
  for (const key of ["b/2", "a", "b/1", "c"]) await kv.put("health", key, "");
  const { buckets, total } = await kv.listBuckets();
  assert.deepEqual([total, buckets[0].values, buckets[0].maxValue], [1, 4, 9]);
  assert.deepEqual(await kv.listKeys("health"), { keys: ["a", "b/1", "b/2", "c"] });
  const { keys, next } = await kv.listKeys("health", { prefix: "b/", limit: 1 });
  assert.deepEqual(keys, ["b/1"]);
  assert.deepEqual(await kv.listKeys("health", { prefix: "b/", after: next }), { keys: ["b/2"] });
});

test("ctx.queueBus takes bytes, times, topics, leases and reasons", async (t) => {
  const { client, queue } = server.tenant();
  const bus = createQueueBus(client);
  const later = await bus.publish({
    topic: "u",
    payload: "é",
    encoding: "text",
    deliverAt: inHours(1),
  });
  const delayed = await queue.getMessage("u", later.messageId);
  assert.ok(delayed.deliverAt && delayed.encoding === "text");

  const { messageId } = await bus.publish({ topic: "t", payload: EVERY_BYTE, partitionKey: "k" });
  const source = { topic: ["u", "t"], consumerGroup: "vendor.acme", leaseMs: 2 * HOUR_MS };
  const [first] = (await bus.consume({ ...source, waitMs: 30_000 })).messages;
  assert.deepEqual([payloadBytes(first), hoursLeft(first)], [EVERY_BYTE, 2]);
  await bus.nack({ messageId, reason: "no ink" });
  assert.equal((await queue.getMessage("t", messageId)).groups["vendor.acme"].lastError, "no ink");

  await queue.putGroup("t", "vendor.acme", { maxDeliveries: 2 });
  let seen;
  const run = (data, { message }) => {
    seen = [Object.keys(data), payloadBytes(message), message.partitionKey, hoursLeft(message)];
    throw new Error("the run failed");
  };
  stopping(t, bus.consumeTrigger({ ...source, onError() {} }, run));
  assert.equal((await take(queue, "t.dlq"))[0].deadLetter.lastError, "Error: the run failed");
  assert.deepEqual(seen, [["payload", "messageId", "headers"], EVERY_BYTE, "k", 2]);
});

test("a workflow's group is its id, unless it has a hashed one already", async () => {
  const { client, queue } = server.tenant();
  const { groupFor } = createQueueBus(client);
  const id = "vendor.acme.orders";
  await queue.putGroup("old", groupName(id));
  assert.equal(await groupFor("old", id), groupName(id));
  assert.equal(await groupFor("new", id), id);
  for (const other of ["plain", "a..b", ".a", "a.", "a/b.c", "a.b\n", `${"a".repeat(63)}.b`]) {
    assert.equal(await groupFor("new", other), groupName(other));
  }
  await assert.rejects(groupFor("a..b", id), { code: "validation_error" });
});
