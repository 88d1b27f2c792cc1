import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { once } from "node:events";
import { test } from "node:test";

import { BadRequestError, ConnectionError, LeaseExpiredError, UnauthenticatedError } from "buslane";

import {
  ascending,
  drained,
  fill,
  gate,
  losingAnswers,
  network,
  range,
  Server,
  stopping,
  take,
  until,
} from "./harness.js";

const server = await new Server().start();

/** A worker on the topic "t", with the failures that it reports. */
function work(t, queue, handler, options = {}) {
  const errors = [];
  const onError = (error) => errors.push(error);
  return { errors, worker: stopping(t, queue.work("t", handler, { onError, ...options })) };
}

async function assertNoDeadLetters(queue) {
  const { topics } = await queue.listTopics();
  assert.equal(topics.find(({ name }) => name === "t.dlq")?.messages ?? 0, 0);
}

test("two workers run each message once", async (t) => {
  const { queue } = server.tenant();
  await fill(queue, "t", 300);
  const seen = [];
  for (const concurrency of [3, 16]) {
    stopping(
      t,
      queue.work("t", ({ payload }) => seen.push(payload), concurrency),
    );
  }
  await drained(queue, "t");
  assert.deepEqual(ascending(seen), range(300));
});

test("a worker leases only what it runs, and a stop lets that finish", async (t) => {
  const { queue } = server.tenant();
  await fill(queue, "t", 50);
  const finish = gate();
  let started = 0;
  const handler = async () => {
    started++;
    await finish.opened;
  };
  const { worker, errors } = work(t, queue, handler, { concurrency: 4, consumerGroup: "g" });
  await until("four run", () => started === 4);
  let hasStopped = false;
  const stopped = worker.stop().then(() => (hasStopped = true));
  const busy = await queue.getGroup("t", "g");
  assert.deepEqual([busy.inFlight, busy.backlog, hasStopped], [4, 46, false]);

  finish.open();
  await stopped;
  assert.deepEqual([started, errors], [4, []]);
  const rest = await take(queue, "t", 46, { consumerGroup: "g" });
  assert.deepEqual(
    rest.map(({ payload, deliveryCount }) => [payload, deliveryCount]),
    range(46).map((index) => [index + 4, 1]),
  );
  assert.equal((await queue.getGroup("t", "g")).inFlight, 46);
});

test("a message that arrives as the worker stops is run, not dropped", async (t) => {
  const stop = new AbortController();
  const { fetch } = network("/consume", async ({ send }) => {
    const response = await send();
    if ((await response.clone().json()).messages.length > 0) stop.abort();
    return response;
  });
  const { queue } = server.tenant().connect({ fetch });
  await queue.publish("t", "late");
  const seen = [];
  await work(t, queue, ({ payload }) => seen.push(payload), { signal: stop.signal }).worker.done;
  assert.deepEqual(seen, ["late"]);
  assert.equal((await queue.getGroup("t", "default")).inFlight, 0);
});

test("a handler that outlasts the grace is aborted, and its message comes back", async (t) => {
  const { queue } = server.tenant();
  await queue.putGroup("t", "default", { leaseMs: 3_600_000 });
  await queue.publish("t", "slow");
  let held;
  const handler = (_, lease) => once((held = lease).signal, "abort");
  const { worker } = work(t, queue, handler, { graceMs: 10 });
  await until("it runs", () => held);
  await worker.stop();
  assert.ok(held.signal.aborted);
  assert.equal((await take(queue, "t"))[0].payload, "slow");
});

test("a stop ends soon after its grace even if the server never answers", async (t) => {
  const { fetch, bodies } = network("/ack", async ({ send, signal }) => {
    await once(signal, "abort");
    return send();
  });
  const { queue } = server.tenant().connect({ fetch, timeoutMs: 3_600_000 });
  await queue.publish("t", 1);
  const { worker, errors } = work(t, queue, () => undefined, { graceMs: 10 });
  await until("the ack hangs", () => bodies.length > 0);
  await worker.stop();
  assert.match(errors[0].message, /stopped before the message was settled/);
});

test("a failing message backs off further each time, and ends as a dead letter", async (t) => {
  const { fetch, bodies } = network("/nack", ({ send }) => send());
  const { queue } = server.tenant().connect({ fetch });
  await queue.putGroup("t", "default", { maxDeliveries: 4 });
  await queue.publish("t", "poison");
  const handler = ({ deliveryCount }) => {
    throw new Error(`try ${deliveryCount}`);
  };
  const { errors } = work(t, queue, handler, { backoffMs: 40, maxBackoffMs: 160 });
  const [dead] = await take(queue, "t.dlq");
  assert.equal(dead.deadLetter.reason, "max_deliveries");
  assert.deepEqual(
    errors.map(({ message }) => message),
    ["try 1", "try 2", "try 3", "try 4"],
  );
  for (const [index, most] of [40, 80, 160, 160].entries()) {
    const { delayMs } = bodies[index];
    assert.ok(delayMs >= most / 2 && delayMs <= most, `nack ${index} waited ${delayMs}`);
  }
});

test("a handler's own settlement stands, however the handler ends", async (t) => {
  const { queue } = server.tenant();
  for (const payload of ["ack", "nack", "dead"]) await queue.publish("t", payload);
  const runs = [];
  const handler = async ({ payload, deliveryCount }, { ack, nack, deadLetter }) => {
    runs.push(`${payload} ${deliveryCount}`);
    if (payload === "dead") await deadLetter("by hand");
    if (payload === "nack" && deliveryCount === 1) await nack();
    if (payload === "ack") await ack().then(() => Promise.reject(new Error("after the ack")));
  };
  work(t, queue, handler, { backoffMs: 0 });
  await drained(queue, "t");
  assert.deepEqual(runs.sort(), ["ack 1", "dead 1", "nack 1", "nack 2"]);
  assert.equal((await take(queue, "t.dlq"))[0].deadLetter.reason, "by hand");
});

test("a malformed settlement does not keep the worker from nacking", async (t) => {
  const { queue } = server.tenant();
  await queue.putGroup("t", "default", { leaseMs: 3_600_000 });
  await queue.publish("t", 1);
  const handler = ({ deliveryCount }, lease) =>
    deliveryCount > 1 || lease.nack({ delayMs: "soon" });
  const { errors } = work(t, queue, handler, { backoffMs: 0 });
  await drained(queue, "t");
  assert.deepEqual(
    errors.map((error) => error.constructor),
    [BadRequestError],
  );
});

for (const [clock, aheadMs] of [
  ["right", 0],
  ["an hour fast", 3.6e6],
  ["an hour slow", -3.6e6],
]) {
  test(`a handler keeps its message past the lease, with a clock that is ${clock}`, async (t) => {
    const { fetch, bodies } = losingAnswers("/extend");
    const { queue } = server.tenant().connect({ fetch });
    const now = Date.now;
    t.mock.method(Date, "now", () => now() + aheadMs);
    await queue.putGroup("t", "default", { leaseMs: 5000 });
    await queue.publish("t", 1);
    const counts = [];
    const handler = async ({ deliveryCount, leaseExpiresAt }) => {
      counts.push(deliveryCount);
      await until("the first lease is over", () => now() > Date.parse(leaseExpiresAt) + 500);
    };
    const { errors } = work(t, queue, handler, { concurrency: 2 });
    await drained(queue, "t");
    assert.deepEqual([counts, errors], [[1], []]);
    assert.ok(bodies.length < 30, `${bodies.length} extensions`);
  });
}

test("a lost lease aborts its handler, whose return is then no ack", async (t) => {
  const { fetch, bodies } = network("/ack", ({ send }) => send());
  const { queue } = server.tenant().connect({ fetch });
  await queue.putGroup("t", "default", { leaseMs: 1000 });
  await queue.publish("t", 1);
  const handler = async (_, { signal }) => {
    await Promise.all([once(signal, "abort"), queue.seek("t", "default", "end")]);
  };
  const { errors } = work(t, queue, handler);
  await until("the loss is reported", () => errors.length > 0);
  assert.ok(errors[0] instanceof LeaseExpiredError);
  assert.deepEqual(bodies, []);
});

for (const signal of ["SIGTERM", "SIGKILL"]) {
  test(`a worker carries on after the server gets ${signal} under load`, async (t) => {
    const { queue } = server.tenant().connect({ retryMs: 120_000 });
    // After a crash, messages whose answer was cut off wait for their lease.
    await queue.putGroup("t", "default", { leaseMs: signal === "SIGKILL" ? 10_000 : 120_000 });
    await fill(queue, "t", 200);
    const seen = [];
    const serverIsAway = gate();
    const handler = async ({ payload }) => {
      if (seen.push(payload) === 50) await server.stop(signal).then(serverIsAway.open);
      if (seen.length > 150) await serverIsAway.opened;
    };
    work(t, queue, handler, { concurrency: 8 });
    await serverIsAway.opened;
    const late = queue.publish("t", 200);
    await server.start();
    await late;
    await drained(queue, "t");
    assert.deepEqual(ascending(signal === "SIGKILL" ? new Set(seen) : seen), range(201));
    await assertNoDeadLetters(queue);
  });
}

test("an idle worker reports an outage and outlives it", async (t) => {
  const { queue } = server.tenant();
  const seen = [];
  const { errors } = work(t, queue, ({ payload }) => seen.push(payload));
  await server.stop("SIGKILL");
  await until("the outage is reported", () => errors.some((e) => e instanceof ConnectionError));
  await server.start();
  await queue.publish("t", "after");
  await drained(queue, "t");
  assert.deepEqual(seen, ["after"]);
});

test("a refused token ends a worker, unless a function may supply a better one", async (t) => {
  const { connect, queue, token } = server.tenant();
  await queue.publish("t", 1);
  const refused = work(t, connect({ token: "not.a.token" }).queue, assert.fail);
  await assert.rejects(refused.worker.done, UnauthenticatedError);

  const tokens = ["not.a.token"];
  const renewing = connect({ token: () => tokens.shift() ?? token });
  const { errors } = work(t, renewing.queue, () => undefined);
  await drained(queue, "t");
  assert.deepEqual(
    errors.map((error) => error.constructor),
    [UnauthenticatedError],
  );
});

test("a worker that cannot work says so", async () => {
  const { queue } = server.tenant();
  assert.throws(() => queue.work("t", undefined), TypeError);
  assert.throws(() => queue.work("t", assert.fail, 0), /concurrency/);
  await assert.rejects(queue.work("a..b", assert.fail).done, BadRequestError);
});

test("what one handler puts in its async context reaches no other", async (t) => {
  const { queue } = server.tenant();
  await fill(queue, "t", 4);
  const context = new AsyncLocalStorage();
  const seen = [];
  const handler = ({ payload }) => {
    seen.push(context.getStore());
    context.enterWith(payload);
  };
  context.run("the program's", () => work(t, queue, handler, { concurrency: 2 }));
  await drained(queue, "t");
  assert.deepEqual(seen, Array(4).fill("the program's"));
});

test("a settlement or an onError that nobody awaits cannot end the process", async (t) => {
  let hasFailed = false;
  const { fetch } = network("/ack", ({ send }) => send().finally(() => (hasFailed = true)));
  const { queue } = server.tenant().connect({ fetch });
  await fill(queue, "t", 1);
  const logged = t.mock.method(console, "error", () => undefined);
  const handler = async (_, lease) => {
    await queue.seek("t", "default", "end");
    void lease.ack();
    await until("the ack has failed", () => hasFailed);
  };
  work(t, queue, handler, { onError: (error) => Promise.reject(error) });
  await until("the failure is logged", () => logged.mock.callCount() > 0);
  assert.ok(logged.mock.calls[0].arguments[1] instanceof LeaseExpiredError);
});
