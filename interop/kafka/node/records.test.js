// Producing and fetching.
import assert from "node:assert/strict";
import { test } from "node:test";
import kafkajs from "kafkajs";
import { connect, createTopic, numbered, readToEnd, send, unique, values } from "./support.js";

for (const codec of ["None", "GZIP"]) {
  test(`the codec ${codec}`, async (t) => {
    const topic = await createTopic(t);
    const texts = numbered(0, 300).map((text) => text.repeat(100));
    const producer = await connect(t, "producer");
    const compression = kafkajs.CompressionTypes[codec];
    await producer.send({ topic, compression, messages: texts.map((value) => ({ value })) });
    assert.deepEqual(values(await readToEnd(t, topic)), texts);
  });
}

test("an idempotent producer makes its topic and is told its offsets", async (t) => {
  const topic = unique("topic");
  const producer = await connect(t, "producer", { idempotent: true });
  for (let start = 0; start < 30; start += 3) {
    const [report] = await producer.send({ topic, messages: numbered(start, start + 3).map((value) => ({ value })) });
    assert.equal(report.baseOffset, `${start}`);
  }
  assert.deepEqual(values(await readToEnd(t, topic)), numbered(0, 30));
});

test("keys, nulls, headers and timestamps", async (t) => {
  const topic = await createTopic(t);
  const [binary, empty] = [Buffer.from([255, 0]), Buffer.alloc(0)];
  const messages = [
    { key: binary, value: binary, headers: { twice: [binary, empty], once: binary }, timestamp: `${Date.now()}` },
    { key: Buffer.from("tombstone"), value: null, headers: {}, timestamp: `${Date.now() - 60_000}` },
    { key: null, value: empty, headers: {}, timestamp: `${Date.now() + 60_000}` },
  ];
  await (await connect(t, "producer")).send({ topic, messages });
  const read = await readToEnd(t, topic);
  assert.deepEqual(
    read.map(({ key, value, headers, timestamp }) => ({ key, value, headers, timestamp })),
    messages,
  );
});

test("partitions keep their records, and a reader reaches every end", async (t) => {
  const topic = await createTopic(t, 4);
  await send(t, topic, numbered(0, 30), 3);
  await send(t, topic, numbered(30, 60), 3);
  const read = await readToEnd(t, topic);
  for (const partition of [0, 1, 2, 3]) {
    assert.deepEqual(
      values(read.filter((each) => each.partition === partition)),
      numbered(0, 60).filter((text) => text % 3 === partition),
    );
  }
});
