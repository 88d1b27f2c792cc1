// Clients of the server that scripts/kafka-peers.sh describes, and the calls that tests repeat.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { setTimeout as delay } from "node:timers/promises";
import kafkajs from "kafkajs";

const { KAFKA_BOOTSTRAP, KAFKA_USER, KAFKA_PASSWORD } = process.env;

export const plain = (password) => ({ mechanism: "plain", username: KAFKA_USER, password });
export const unique = (prefix) => `${prefix}-${randomUUID()}`;
export const numbered = (start, stop) => Array.from({ length: stop - start }, (_, n) => `${start + n}`);
export const values = (messages) => messages.map(({ value }) => `${value}`);

/** Connects a "producer", "consumer" or "admin" until the test ends. */
export async function connect(t, role, options = {}, sasl = plain(KAFKA_PASSWORD)) {
  const kafka = new kafkajs.Kafka({ brokers: [KAFKA_BOOTSTRAP], sasl, logLevel: kafkajs.logLevel.NOTHING });
  const client = kafka[role](options);
  t.after(() => client.disconnect());
  await client.connect();
  return client;
}

export async function until(condition) {
  const deadline = Date.now() + 30_000;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, "the condition never held");
    await delay(20);
  }
}

export async function createTopic(t, numPartitions = 1) {
  const admin = await connect(t, "admin");
  const topic = unique("topic");
  assert.ok(await admin.createTopics({ topics: [{ topic, numPartitions }], waitForLeaders: false }));
  // Real Kafka answers before its broker knows the topic, and leads the partitions later still.
  await until(async () => (await admin.listTopics()).includes(topic));
  await until(() => admin.fetchTopicOffsets(topic).catch(() => false));
  return topic;
}

/** Deals the values out over the partitions. */
export async function send(t, topic, texts, partitions = 1) {
  const producer = await connect(t, "producer");
  await producer.send({ topic, messages: texts.map((value, n) => ({ value, partition: n % partitions })) });
}

/** Starts a member of a group. Its `messages` and `partitions` are kept up to date. */
export async function join(t, topic, groupId = unique("group")) {
  const consumer = await connect(t, "consumer", { groupId, heartbeatInterval: 100, maxWaitTimeInMs: 100 });
  const member = { consumer, messages: [], partitions: [] };
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    member.partitions = payload.memberAssignment[topic] ?? [];
  });
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ message, partition }) => void member.messages.push({ ...message, partition }),
  });
  return member;
}

/** Waits until the group has committed the end of every partition. */
export async function caughtUp(t, topic, groupId) {
  const admin = await connect(t, "admin");
  const ends = (await admin.fetchTopicOffsets(topic)).filter(({ high }) => high !== "0");
  await until(async () => {
    const [{ partitions }] = await admin.fetchOffsets({ groupId, topics: [topic] });
    return ends.every((end) => partitions.find((each) => each.partition === end.partition).offset === end.high);
  });
}

export async function readToEnd(t, topic) {
  const groupId = unique("group");
  const { messages } = await join(t, topic, groupId);
  await caughtUp(t, topic, groupId);
  return messages;
}
