// Trace context through a publish and a worker, and request ids on errors.

import assert from "node:assert/strict";
import { test } from "node:test";

import { createQueueBus } from "buslane";

import { drained, gate, Program, Server, stopping, take, until } from "./harness.js";

const server = await new Server().start();

const STATE = "vendor=1,other=2";
const NONE = { traceparent: undefined, tracestate: undefined };
const trace = (number, tracestate) => ({
  traceparent: `00-${String(number).padStart(32, "0")}-00f067aa0ba902b7-01`,
  tracestate,
});
const contextOf = ({ traceparent, tracestate }) => ({ traceparent, tracestate });

async function contexts(queue, topic) {
  const { messages } = await queue.read(topic);
  return Object.fromEntries(messages.map((message) => [message.payload, contextOf(message)]));
}

/** A client, and by the last word of each route the contexts that it has sent there. */
function recording(connect) {
  const sent = {};
  const { queue } = connect({
    fetch(url, init) {
      (sent[url.split("/").at(-1)] ??= []).push(contextOf(init.headers));
      return fetch(url, init);
    },
  });
  return { queue, sent };
}

test("a delivery has the context of its publish", async () => {
  const { queue } = server.tenant();
  await queue.publish("t", 1, trace(1, STATE));
  await queue.publishBatch("t", [{ payload: 2 }, { payload: 3 }], trace(2));
  await queue.publish("t", 4);
  const deliveries = await take(queue, "t", 4);
  assert.deepEqual(deliveries.map(contextOf), [trace(1, STATE), trace(2), trace(2), NONE]);
});

test("a malformed context does not fail a publish", async () => {
  const { queue } = server.tenant();
  await queue.publish("t", 1, { traceparent: "€\n", tracestate: STATE });
  await queue.publish("t", 2, trace(2, "€\n"));
  assert.deepEqual(await contexts(queue, "t"), { 1: NONE, 2: trace(2) });
});

test("concurrent handlers each continue their own trace", async (t) => {
  const { queue: plain, connect } = server.tenant();
  const jobs = { ack: trace(1, STATE), "dead-letter": trace(2), nack: NONE };
  await plain.putGroup("t", "default", { maxDeliveries: 1 });
  for (const [job, context] of Object.entries(jobs)) await plain.publish("t", job, context);

  const { queue, sent } = recording(connect);
  const together = gate();
  let started = 0;
  async function handle({ payload }, lease) {
    if (++started === 3) together.open();
    await together.opened;
    await queue.publish("inherited", payload);
    await queue.publish("given", payload, trace(9));
    if (payload === "dead-letter") await lease.deadLetter();
    if (payload === "nack") throw new Error("no");
  }
  const worker = stopping(t, queue.work("t", handle, { concurrency: 3, onError() {} }));
  await drained(plain, "t");
  await worker.stop();

  assert.deepEqual(await contexts(plain, "inherited"), jobs);
  assert.deepEqual(Object.values(await contexts(plain, "given")), Array(3).fill(trace(9)));
  for (const verb of Object.keys(jobs)) assert.deepEqual(sent[verb].at(-1), jobs[verb]);
  for (const context of sent.consume) assert.deepEqual(context, NONE);
});

test("a worker that a handler starts is no part of that handler's trace", async (t) => {
  const { queue } = server.tenant();
  await queue.publish("outer", 1, trace(1));
  await queue.publish("inner", 2);
  const forward = ({ payload }) => queue.publish("out", payload);
  stopping(
    t,
    queue.work("outer", () => void stopping(t, queue.work("inner", forward))),
  );
  assert.deepEqual((await take(queue, "out")).map(contextOf), [NONE]);
});

test("a worker runs where there is no `process`, as in a browser", async () => {
  const { queue, token } = server.tenant();
  await queue.publish("t", 1, trace(1));
  const script = `
    const [url, token] = process.argv.slice(1);
    await fetch(url); // Node's own fetch needs \`process\` while it loads.
    delete globalThis.process;
    const { Buslane } = await import("buslane");
    const { queue } = new Buslane({ url, token });
    queue.work("t", ({ traceparent }) => queue.publish("out", 1, { traceparent }));`;
  const program = new Program(process.execPath, [
    "--input-type=module",
    "-e",
    script,
    server.url,
    token,
  ]);
  await until("it has worked", async () => program.stderr || (await queue.getTopic("t")).groups[0]);
  assert.equal(program.stderr, "");
  await drained(queue, "t");
  assert.deepEqual(await contexts(queue, "out"), { 1: trace(1) });
  await program.end("SIGTERM");
});

test("an error has the request id of its answer", async () => {
  const ids = [];
  const client = server.tenant().connect({
    async fetch(url, init) {
      const response = await fetch(url, init);
      ids.push(response.headers.get("x-request-id"));
      return response;
    },
  });
  const errors = [
    await client.queue.getTopic("absent").catch((error) => error),
    (await client.queue.ackBatch(["forged"]))[0].error,
    (await client.queue.publishBatch("t", [{ payload: 1, headers: { "Nats-X": "1" } }]))[0].error,
    await createQueueBus(client)
      .ack({ deliveryToken: "forged" })
      .catch((error) => error),
  ];
  assert.ok(ids.every(Boolean));
  assert.deepEqual(
    errors.map(({ requestId }) => requestId),
    ids,
  );
});
