import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { BadRequestError, createQueueBus, NotFoundError, payloadBytes } from "buslane";
import { Webhook } from "standardwebhooks";

import { drained, Server, take, until } from "./harness.js";

const server = await new Server(["--allow-target", "127.0.0.1/32"]).start();

/** A target on loopback. `answer` gives the status and JSON for each request. */
async function listen(t, answer) {
  const target = createServer(async (request, response) => {
    const [status, json = {}] = answer(request, await text(request).catch(() => ""));
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(json));
  });
  await once(target.listen(0, "127.0.0.1"), "listening");
  t.after(() => target.close().closeAllConnections());
  return `http://127.0.0.1:${target.address().port}`;
}

/** The trigger "hook" on the topic "t". It must not outlive its target on a shared bus. */
async function trigger(t, queue, url, settings) {
  t.after(() => queue.deleteTrigger("hook").catch(() => undefined));
  return queue.putTrigger("hook", { topic: "t", target: { kind: "webhook", url }, ...settings });
}

test("a trigger is made, read, listed, changed and deleted", async (t) => {
  const { queue } = server.tenant();
  const url = `${await listen(t, () => [200])}/hook`;
  const target = { kind: "webhook", url, headers: { "X-Key": "hidden" } };
  const { secret, ...made } = await trigger(t, queue, url, { target, paused: true });
  assert.match(secret, /^whsec_/);
  assert.deepEqual(made, {
    name: "hook",
    topic: "t",
    consumerGroup: "hook",
    target: { kind: "webhook", url, headerNames: ["X-Key"] },
    concurrency: 8,
    timeoutMs: 30_000,
    backoffMs: 1000,
    settle: "auto",
    paused: true,
    startAt: "beginning",
    state: "paused",
    successes: 0,
    failures: 0,
  });
  assert.deepEqual(await queue.getTrigger("hook"), made);
  assert.deepEqual(await queue.listTriggers(), { triggers: [made], total: 1 });
  assert.deepEqual(await queue.putTrigger("hook", { concurrency: 2 }), { ...made, concurrency: 2 });
  await assert.rejects(queue.putTrigger("hook", { settle: "never" }), BadRequestError);
  await queue.deleteTrigger("hook");
  await assert.rejects(queue.getTrigger("hook"), NotFoundError);
});

test("the secret verifies a webhook, and a failure shows on the trigger", async (t) => {
  const { queue } = server.tenant();
  const calls = [];
  let status = 500;
  const url = await listen(t, ({ headers }, body) => {
    calls.push({ headers, body });
    return [status];
  });
  const { secret } = await trigger(t, queue, url, { backoffMs: 100 });
  const { messageId } = await queue.publish("t", { n: 1 });
  const failing = await until("the failure shows", async () => {
    const now = await queue.getTrigger("hook");
    return now.state === "failing" && now;
  });
  assert.match(failing.lastError, /500/);
  assert.ok(Date.parse(failing.lastErrorAt) > 0);

  status = 200;
  await drained(queue, "t", "hook");
  assert.ok(calls.length > 1);
  for (const { headers, body } of calls) {
    const message = new Webhook(secret).verify(body, headers);
    assert.deepEqual([message.messageId, message.payload], [messageId, { n: 1 }]);
  }
});

test("a manual webhook run extends and acks with the token in its body", async (t) => {
  const { queue } = server.tenant();
  let run;
  const url = await listen(t, (_, body) => {
    run = JSON.parse(body);
    return [202];
  });
  await trigger(t, queue, url, { settle: "manual" });
  await queue.publish("t", 1);
  await until("the run starts", () => run);
  const { deliveryToken } = await queue.extend(run.deliveryToken);
  assert.equal((await queue.getGroup("t", "hook")).inFlight, 1);
  await queue.ack(deliveryToken);
  await drained(queue, "t", "hook");
});

test("a run that the server starts on a host settles through the pack's nodes", async (t) => {
  const { client, queue } = server.tenant();
  const runs = new Map();
  // A stand-in for a version 1 host, which starts one run per idempotency key.
  const url = await listen(t, ({ method, headers }, body) => {
    if (method === "GET") return [200, { protocolVersion: "1.0" }];
    const key = headers["idempotency-key"];
    if (!runs.has(key)) runs.set(key, JSON.parse(body).inputs);
    return [201, { runId: key, status: "running" }];
  });
  const target = { kind: "openwop", url, apiKey: "key", workflowId: "flow" };
  const made = await trigger(t, queue, url, { target, settle: "manual", backoffMs: 100 });
  assert.deepEqual(made.target, { kind: "openwop", url: made.target.url, workflowId: "flow" });
  const run = async (index) => {
    const { messageId } = await until(`run ${index} starts`, () => [...runs.values()][index]);
    return { messageId };
  };

  const bus = createQueueBus(client);
  await bus.publish({ topic: "t", payload: "first" });
  assert.deepEqual(await bus.nack(await run(0)), { nacked: true });
  assert.deepEqual(await bus.ack(await run(1)), { acked: true });
  await bus.publish({ topic: "t", payload: "second" });
  assert.deepEqual(await bus.deadLetter({ ...(await run(2)), reason: "odd" }), { routed: true });
  await drained(queue, "t", "hook");
  const [letter] = await take(queue, "t.dlq");
  assert.deepEqual([letter.payload, letter.deadLetter.reason, runs.size], ["second", "odd", 3]);
});

test("a trigger skips the backlog, filters, and lists its attempts", async (t) => {
  const { queue } = server.tenant();
  const statuses = [500];
  const url = await listen(t, () => [statuses.pop() ?? 200]);
  const [headers, filter] = [{ type: "wanted" }, { headers: { type: ["wanted"] } }];
  await queue.publish("t", "old", { headers });
  const made = await trigger(t, queue, url, { startAt: "new", filter, backoffMs: 1 });
  assert.deepEqual([made.startAt, made.filter], ["new", filter]);
  await queue.publish("t", "unwanted");
  const { messageId } = await queue.publish("t", "new", { headers });
  await until("a call has succeeded", async () => (await queue.getTrigger("hook")).successes);
  assert.deepEqual(
    (await queue.listAttempts("hook")).map((each) => `${each.messageId} ${each.status}`),
    [`${messageId} 200`, `${messageId} 500`],
  );
  assert.equal((await queue.putTrigger("hook", { filter: null })).filter, undefined);
});

test("a replaced secret signs for the overlap", async (t) => {
  const { queue } = server.tenant();
  const calls = [];
  const url = await listen(t, ({ headers }, body) => {
    calls.push(({ secret }) => new Webhook(secret).verify(body, headers));
    return [200];
  });
  const first = await trigger(t, queue, url);
  const second = await queue.rotateSecret("hook");
  await queue.publish("t", Uint8Array.of(255));
  const verify = await until("the first call", () => calls[0]);
  assert.notEqual(first.secret, second.secret);
  for (const key of [first, second]) assert.deepEqual([...payloadBytes(verify(key))], [255]);

  const third = await queue.rotateSecret("hook", { overlapMs: 0 });
  await queue.publish("t", 2);
  const verifyLater = await until("the second call", () => calls[1]);
  assert.equal(verifyLater(third).payload, 2);
  assert.throws(() => verifyLater(second), /signature/);
});
