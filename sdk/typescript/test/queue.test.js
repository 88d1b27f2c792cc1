import assert from "node:assert/strict";
import { test } from "node:test";

import { BadRequestError, LeaseExpiredError, LimitError, NotFoundError } from "buslane";

import { drained, expiry, fill, payloads, Server, take } from "./harness.js";

const server = await new Server().start();

test("any JSON value comes back with its headers and key", async () => {
  const { queue } = server.tenant();
  const values = [null, false, 0, "", 'a\n"b" ✓', [1, [2]], { payload: { deep: true } }];
  const options = { headers: { Trace: "7" }, partitionKey: "k" };
  const ids = [];
  for (const value of values) ids.push((await queue.publish("t", value, options)).messageId);
  const deliveries = await take(queue, "t", values.length);
  assert.deepEqual(payloads(deliveries), values);
  for (const [index, { messageId, headers, partitionKey }] of deliveries.entries()) {
    assert.deepEqual({ messageId, headers, partitionKey }, { messageId: ids[index], ...options });
  }
});

test("only the caller's own dedupId makes a duplicate", async () => {
  const { queue } = server.tenant();
  const first = await queue.publish("t", 1, { dedupId: "a" });
  assert.deepEqual(await queue.publish("t", 1, { dedupId: "a" }), { ...first, duplicate: true });
  await queue.publish("t", 1);
  await queue.publish("t", 1);
  await queue.publish("t", 1, { delayMs: 3_600_000 });
  const { messages, delayed } = await queue.getTopic("t");
  assert.deepEqual({ messages, delayed }, { messages: 4, delayed: 1 });
});

test("a bad entry of a batch fails alone, with a typed error", async () => {
  const { queue } = server.tenant();
  const batch = [{ payload: 1 }, { payload: 2, delayMS: 5 }, { payload: 3 }];
  const published = await queue.publishBatch("t", batch);
  assert.ok(published[1].error instanceof BadRequestError);
  assert.match(published[1].error.detail, /delayMS/);
  const [one, three] = await take(queue, "t", 2);
  assert.deepEqual(
    [one.messageId, three.messageId],
    [published[0].messageId, published[2].messageId],
  );

  const acked = await queue.ackBatch([one.deliveryToken, "forged", three.deliveryToken]);
  assert.deepEqual([acked[0], acked[2]], [{ ok: true }, { ok: true }]);
  assert.ok(acked[1].error instanceof NotFoundError);
  await drained(queue, "t");
});

test("a message is nacked, extended, dead-lettered, redriven and acked", async () => {
  const { queue } = server.tenant();
  await queue.publish("t", "job");
  const [first] = await take(queue, "t");
  await queue.nack(first.deliveryToken);
  const [second] = await take(queue, "t");
  assert.equal(second.deliveryCount, 2);
  const { deliveryToken } = await queue.extend(second.deliveryToken);
  assert.deepEqual(await queue.deadLetter(deliveryToken, { reason: "odd" }), { topic: "t.dlq" });
  assert.equal((await queue.read("t.dlq")).messages[0].deadLetter.reason, "odd");
  assert.deepEqual(await queue.redrive("t.dlq"), { moved: 1, remaining: 0 });
  const [third] = await take(queue, "t");
  assert.deepEqual([third.messageId, third.deliveryCount], [first.messageId, 1]);
  await queue.ack(third.deliveryToken);
  await drained(queue, "t");
});

test("a stale token and another org's token are told apart", async () => {
  const { queue } = server.tenant();
  await queue.putGroup("t", "default", { leaseMs: 100 });
  await queue.publish("t", 1);
  const [delivery] = await take(queue, "t");
  await expiry(delivery);
  await assert.rejects(queue.ack(delivery.deliveryToken), LeaseExpiredError);
  await assert.rejects(server.tenant().queue.ack(delivery.deliveryToken), NotFoundError);
});

test("topics and groups are set, listed, moved and deleted", async () => {
  const { queue } = server.tenant();
  const kept = { retentionMs: 3_600_000, storage: "memory" };
  const { lastOffset, ...topic } = await queue.putTopic("a.b", kept);
  assert.deepEqual(topic, {
    ...{ name: "a.b", messages: 0, delayed: 0, bytes: 0, groups: [] },
    ...{ retentionMs: 3_600_000, dedupWindowMs: 120_000, storage: "memory", ordered: false },
    partitions: 1,
  });
  await fill(queue, "a.b", 3);
  assert.equal(BigInt((await queue.getTopic("a.b")).lastOffset), BigInt(lastOffset) + 3n);
  const settings = { leaseMs: 60_000, maxDeliveries: 0, deadLetterTopic: "bad", startAt: "new" };
  const idle = { name: "g", backlog: 0, inFlight: 0, oldestAgeMs: 0 };
  assert.deepEqual(await queue.putGroup("a.b", "g", settings), { ...idle, ...settings });
  assert.equal((await queue.seek("a.b", "g", new Date(0))).backlog, 3);
  assert.equal((await queue.seek("a.b", "g", "end")).backlog, 0);
  assert.deepEqual(await queue.getGroup("a.b", "g"), { ...idle, ...settings });
  assert.equal((await queue.listTopics({ limit: 1 })).topics[0].name, "a.b");
  await queue.deleteGroup("a.b", "g");
  await assert.rejects(queue.getGroup("a.b", "g"), NotFoundError);
  await queue.deleteTopic("a.b");
  await assert.rejects(queue.getTopic("a.b"), { code: "queue_topic_not_found" });
});

test("a topic is read in pages", async () => {
  const { queue } = server.tenant();
  await fill(queue, "t", 3);
  const first = await queue.read("t", { limit: 2 });
  const second = await queue.read("t", { after: first.next });
  assert.deepEqual([payloads(first.messages), payloads(second.messages)], [[0, 1], [2]]);
});

test("a full topic is a LimitError with no time to retry after", async () => {
  const { queue } = server.tenant();
  await queue.putTopic("t", { maxBytes: 65_536 });
  await queue.publish("t", "x".repeat(40_000));
  const overfill = async () => {
    for (let count = 0; count < 10; count++) await queue.publish("t", "x".repeat(40_000));
  };
  await assert.rejects(overfill, (error) => {
    assert.ok(error instanceof LimitError);
    assert.equal(error.retryAfterMs, undefined);
    return true;
  });
});
