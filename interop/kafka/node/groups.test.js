// Consumer groups.
import assert from "node:assert/strict";
import { test } from "node:test";
import { caughtUp, createTopic, join, numbered, send, unique, until, values } from "./support.js";

test("a group rebalances and resumes from its commits", async (t) => {
  const [topic, group] = [await createTopic(t, 4), unique("group")];

  async function work(start, ...members) {
    await until(() => members.every(({ partitions }) => partitions.length === 4 / members.length));
    await send(t, topic, numbered(start, start + 40), 4);
    await caughtUp(t, topic, group);
    const shares = members.map(({ messages }) => values(messages.splice(0)));
    shares.forEach((share) => assert.equal(share.length, 40 / members.length));
    assert.deepEqual(
      shares.flat().sort((a, b) => a - b),
      numbered(start, start + 40),
    );
  }

  const first = await join(t, topic, group);
  await work(0, first);
  const second = await join(t, topic, group);
  await work(40, first, second);
  await second.consumer.disconnect();
  await work(80, first);
  await first.consumer.disconnect();
  await work(120, await join(t, topic, group));
});

test("a member seeks back", async (t) => {
  const topic = await createTopic(t);
  await send(t, topic, numbered(0, 5));
  const { consumer, messages } = await join(t, topic);
  await until(() => messages.length >= 5);
  consumer.seek({ topic, partition: 0, offset: "3" });
  await until(() => messages.length >= 7);
  assert.deepEqual(values(messages), [...numbered(0, 5), "3", "4"]);
});
