// What a caller passes is sent as it was meant, or refused. So is what a proxy answers.

import assert from "node:assert/strict";
import { test } from "node:test";

import { Buslane, ConnectionError, createQueueBus, UnavailableError } from "buslane";

import { payloads, Server, take } from "./harness.js";

const server = await new Server().start();

test("a payload that JSON would empty or change is refused, at any depth", async () => {
  const { queue } = server.tenant();
  const cycle = {};
  cycle.self = cycle;
  const binary = [new ArrayBuffer(2), new Uint8Array(2), Buffer.from("x"), new Blob(["x"])];
  const opaque = [new Map([[1, 2]]), new Set([1]), new Error("x"), /x/, Promise.resolve(1)];
  const others = [NaN, Infinity, 1n, Symbol("x"), () => 1, new Date(NaN), [undefined], cycle];
  for (const value of [...binary, ...opaque, ...others]) {
    if (!binary.includes(value)) await assert.rejects(queue.publish("t", value), TypeError);
    await assert.rejects(queue.publish("t", [value]), TypeError);
    await assert.rejects(queue.publishBatch("t", [{ payload: { deep: [value] } }]), TypeError);
  }

  class Order {
    total = 5;
  }
  await queue.publish("t", [new Order(), new Date(0), { absent: undefined }, Object.create(null)]);
  assert.deepEqual(payloads((await queue.read("t")).messages), [
    [{ total: 5 }, "1970-01-01T00:00:00.000Z", {}, {}],
  ]);
});

test("an option that would be ignored is refused by name", async () => {
  const { client, connect } = server.tenant();
  const { queue, kv, mq, pubsub } = client;
  const cases = [
    ["group", (options) => queue.work("t", assert.fail, options)],
    ["group", (options) => queue.subscribe("t", options)],
    ["from", (options) => queue.read("t", options)],
    ["since", (options) => queue.search("t", options)],
    ["offset", (options) => kv.listKeys("b", options)],
    ["ifMatch", (options) => kv.delete("b", "k", options)],
    ["skip", (options) => queue.listTopics(options)],
    ["delayMs", (options) => queue.publishBatch("t", [{ payload: 1 }], options)],
    ["ttl", (options) => kv.put("b", "k", "v", options)],
    ["subject", (options) => mq.read("s", options)],
    ["subject", (options) => mq.purge("s", options)],
    ["maxAge", (options) => mq.createStream("s", options)],
    ["discard", (options) => mq.updateStream("s", options)],
    ["filter", (options) => mq.createConsumer("s", "c", options)],
    ["max", (options) => mq.pull("s", "c", options)],
    ["ttlMs", (options) => kv.createBucket("b", options)],
    ["expiresIn", (options) => client.org.mintToken(options)],
    ["msgId", (options) => pubsub.publish("s", "", options)],
    ["timeout", (options) => pubsub.request("s", "", options)],
    ["timeout", connect],
    ["baseUrl", connect],
  ];
  for (const [name, call] of cases) {
    const message = new RegExp(`^${name} is not an option`);
    await assert.rejects(async () => call({ [name]: "1" }), { name: "TypeError", message });
  }
  await assert.rejects(pubsub.publish("s", "", { headers: new Map([["a", "b"]]) }), /headers/);
  await assert.rejects(kv.put("b", "k", undefined), /string/);
  assert.throws(() => queue.work("t", assert.fail, "billing"), /options must be an object/);
  assert.throws(() => queue.work("t", async function* () {}), /generator/);
  assert.deepEqual((await queue.listTopics()).topics, []);
});

test("every call refuses what is not an object in place of its options", async () => {
  const client = server.tenant().connect({ fetch: assert.fail, retryMs: 0 });
  // What comes before the options, where that is not one name for each required parameter.
  const leading = {
    publishBatch: ["t", []],
    ackBatch: [[]],
    request: ["s", ""],
    work: ["t", assert.fail],
  };
  const required = ["mq.updateStream", "mq.read", "queue.putTrigger", "queue.putSchedule"];
  const methods = (prototype) =>
    prototype === Object.prototype
      ? []
      : [...Object.getOwnPropertyNames(prototype), ...methods(Object.getPrototypeOf(prototype))];
  for (const [surface, calls] of Object.entries(client)) {
    for (const name of methods(Object.getPrototypeOf(calls))) {
      if (name === "constructor") continue;
      const call = `${surface}.${name}`;
      const count = calls[name].length - (required.includes(call) ? 1 : 0);
      const before =
        surface === "pubsub" ? leading.request : (leading[name] ?? Array(count).fill("x"));
      for (const options of [5, "x", true, [1], new Map(), AbortSignal.abort()]) {
        if (name === "work" && options === 5) continue;
        const refusal = { name: "TypeError", message: /^options must be an object/ };
        await assert.rejects(async () => calls[name](...before, options), refusal, call);
      }
    }
  }
  assert.throws(() => createQueueBus(client, 2), /options must be an object/);
});

test("a stream or consumer is not taken for its config, which can be passed back", async () => {
  const { mq } = server.tenant().client;
  const stream = await mq.createStream("S", { subjects: ["s.>"], max_msgs: 5 });
  const consumer = await mq.createConsumer("S", "c", { max_deliver: 2 });
  const calls = [
    () => mq.updateStream(stream),
    () => mq.updateStream("S", stream),
    () => mq.updateStream("S", { ...stream, max_age: "1h" }),
    () => mq.createStream("T", stream),
    () => mq.createConsumer("S", "d", consumer),
  ];
  for (const call of calls) await assert.rejects(call, { name: "TypeError", message: /config/ });
  assert.deepEqual((await mq.getStream("S")).config, stream.config);

  for (const settings of [stream.config, { ...stream, ...stream.config }]) {
    assert.deepEqual((await mq.updateStream("S", settings)).config, stream.config);
  }
  assert.equal((await mq.createConsumer("S", "d", consumer.config)).config.max_deliver, 2);
});

test("a handler that returns a generator, or gives nack a number, has failed", async () => {
  const handlers = [
    [/generator/, () => (function* () {})()],
    [/generator/, async () => (async function* () {})()],
    [/options must be an object/, (_message, lease) => void lease.nack(5000)],
  ];
  for (const [cause, handler] of handlers) {
    const { queue } = server.tenant();
    await queue.putGroup("t", "default", { maxDeliveries: 1 });
    await queue.publish("t", 1);
    let worker;
    const error = await new Promise((onError) => (worker = queue.work("t", handler, { onError })));
    await worker.stop();
    assert.match(error.message, cause);
    assert.deepEqual(payloads((await queue.read("t.dlq")).messages), [1]);
  }
});

test("any reason dead-letters", async () => {
  const { queue } = server.tenant();
  const reasons = [new Error("no ink"), { code: 7 }, "\0".repeat(5000), "😀".repeat(5000), ""];
  for (const reason of reasons) {
    await queue.publish("t", 1);
    await queue.deadLetter((await take(queue, "t"))[0].deliveryToken, { reason });
  }
  assert.deepEqual(
    (await queue.read("t.dlq")).messages.map(({ deadLetter }) => deadLetter.reason),
    ["Error: no ink", '{"code":7}', "\0".repeat(682), "😀".repeat(1024), "rejected"],
  );
});

test("the environment gives what the options leave out", async (t) => {
  const { token, org } = server.tenant();
  const saved = process.env;
  t.after(() => (process.env = saved));
  process.env = { BUSLANE_URL: server.url, BUSLANE_TOKEN: "env:OTHER", OTHER: token };
  assert.equal((await new Buslane().org.usage()).org, org);
  assert.throws(() => new Buslane({ token: undefined }), /token is missing/);
  process.env = {};
  assert.throws(() => new Buslane(), /BUSLANE_TOKEN/);
});

test("a proxy's answer is neither a refusal nor a result", async () => {
  const answering = (body, status) =>
    server.tenant().connect({ retryMs: 0, fetch: async () => Response.json(body, { status }) });
  for (const status of [400, 401, 404, 410]) {
    const { kv } = answering({ code: "not_found", detail: "no route" }, status);
    await assert.rejects(kv.get("b", "k"), { name: UnavailableError.name, status });
  }
  const { queue, kv, pubsub } = answering({}, 200);
  const calls = [
    () => queue.publish("t", 1),
    () => queue.ack("token"),
    () => queue.deleteTopic("t"),
    () => kv.put("b", "k", "v"),
    () => kv.get("b", "k"),
    () => pubsub.publish("s"),
  ];
  for (const call of calls) await assert.rejects(call, ConnectionError);
});
