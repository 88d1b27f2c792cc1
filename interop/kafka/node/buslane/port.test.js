// What holds only on buslane.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { promisify } from "node:util";
import { connect, createTopic, numbered, readToEnd, unique, until, values } from "../support.js";

const { BUSLANE, BUSLANE_API_URL, KAFKA_PASSWORD, KAFKA_SIGNING_KEY } = process.env;

async function post(operation, body) {
  const headers = { authorization: `Bearer ${KAFKA_PASSWORD}`, "content-type": "application/json" };
  const answer = await fetch(`${BUSLANE_API_URL}/v1/queue/${operation}`, {
    method: "POST",
    headers,
    body: JSON.stringify(body),
  });
  assert.equal(answer.status, 200);
  return answer.json();
}

test("OAUTHBEARER outlives its first token", async (t) => {
  const topic = await createTopic(t);
  const expiries = [];
  async function oauthBearerProvider() {
    // KafkaJS logs in again 10 s before the end.
    const flags = ["token", "--org", "acme", "--ttl", "12s", "--signing-key", KAFKA_SIGNING_KEY];
    const { stdout } = await promisify(execFile)(BUSLANE, flags);
    expiries.push(Date.now() + 12_000);
    return { value: stdout.trim() };
  }
  // Without retries, a closed connection fails the test.
  const options = { retry: { retries: 0 } };
  const producer = await connect(t, "producer", options, { mechanism: "oauthbearer", oauthBearerProvider });
  let sent = 0;
  await until(async () => {
    await producer.send({ topic, messages: [{ value: `${sent++}` }] });
    return Date.now() > expiries[0] + 500;
  });
  assert.deepEqual(values(await readToEnd(t, topic)), numbered(0, sent));
});

test("a transaction is refused", async (t) => {
  const options = { transactionalId: unique("transaction") };
  const begin = async () => (await connect(t, "producer", options)).transaction();
  // KafkaJS hides the code of the refusal.
  await assert.rejects(begin, { name: "KafkaJSGroupCoordinatorNotFound", retriable: false });
});

test("a record is a job on HTTP, and a job is a record", async (t) => {
  const topic = await createTopic(t);
  const producer = await connect(t, "producer");
  await producer.send({ topic, messages: [{ key: "k", value: '{"from":"kafka"}', headers: { a: "1" } }] });
  const [job] = (await post("consume", { topic, waitMs: 10_000 })).messages;
  assert.deepEqual([job.partitionKey, job.payload, job.headers], ["k", { from: "kafka" }, { a: "1" }]);

  await post("publish", { topic, payload: { from: "http" } });
  assert.deepEqual(values(await readToEnd(t, topic)), ['{"from":"kafka"}', '{"from":"http"}']);
});
