// Logging in, and administration of topics and groups.
import assert from "node:assert/strict";
import { test } from "node:test";
import kafkajs from "kafkajs";
import { caughtUp, connect, createTopic, join, numbered, plain, send, unique, until } from "./support.js";

test("a bad password is refused", async (t) => {
  await assert.rejects(connect(t, "admin", {}, plain("wrong")), { name: "KafkaJSSASLAuthenticationError" });
});

test("a topic is made, grown and deleted", async (t) => {
  const [admin, topic] = [await connect(t, "admin"), await createTopic(t, 2)];
  assert.equal(await admin.createTopics({ topics: [{ topic }] }), false);
  await admin.createPartitions({ topicPartitions: [{ topic, count: 3 }] });
  await until(async () => (await admin.fetchTopicMetadata({ topics: [topic] })).topics[0].partitions.length === 3);
  await admin.deleteTopics({ topics: [topic] });
  const other = await connect(t, "admin");
  await until(async () => !(await other.listTopics()).includes(topic));
});

test("settings are described and altered", async (t) => {
  const admin = await connect(t, "admin");
  const resource = { type: kafkajs.ConfigResourceTypes.TOPIC, name: await createTopic(t) };
  async function retention() {
    const { resources } = await admin.describeConfigs({ resources: [{ ...resource, configNames: ["retention.ms"] }] });
    assert.equal(resources[0].configEntries.length, 1);
    return resources[0].configEntries[0];
  }

  assert.equal((await retention()).isDefault, true);
  await admin.alterConfigs({ resources: [{ ...resource, configEntries: [{ name: "retention.ms", value: "3600000" }] }] });
  await until(async () => (await retention()).configValue === "3600000");
  assert.equal((await retention()).isDefault, false);
});

test("a group is described, reset and deleted", async (t) => {
  const [admin, topic, groupId] = [await connect(t, "admin"), await createTopic(t), unique("group")];
  const describe = async () => (await admin.describeGroups([groupId])).groups[0];
  const listed = async () => (await admin.listGroups()).groups.some((each) => each.groupId === groupId);
  await send(t, topic, numbered(0, 5));
  const { consumer } = await join(t, topic, groupId);
  await caughtUp(t, topic, groupId);
  const { state, protocolType, members } = await describe();
  assert.deepEqual([state, protocolType, members.length], ["Stable", "consumer", 1]);
  assert.deepEqual(kafkajs.AssignerProtocol.MemberAssignment.decode(members[0].memberAssignment).assignment, {
    [topic]: [0],
  });

  await consumer.disconnect();
  assert.equal((await describe()).state, "Empty");
  await admin.setOffsets({ groupId, topic, partitions: [{ partition: 0, offset: "2" }] });
  assert.equal((await admin.fetchOffsets({ groupId }))[0].partitions[0].offset, "2");

  assert.ok(await listed());
  await admin.deleteGroups([groupId]);
  assert.ok(!(await listed()));
  assert.equal((await describe()).state, "Dead");
});
