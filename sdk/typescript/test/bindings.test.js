// Bound topics. A second buslane's broker port is the outside NATS server.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { test } from "node:test";

import { BadRequestError } from "buslane";

import { payloads, Server } from "./harness.js";

const outside = await new Server().start();
const config = `[backends.old]\nkind = "nats"\nurl = "${outside.busUrl}"\norgs = ["*"]`;
writeFileSync("backends.toml", config);
const server = await new Server(["--config", "backends.toml"]).start();

test("a topic that sends out is published to without a dedupId", async () => {
  const { queue, org } = server.tenant();
  const { binding } = await queue.putTopic("t", { binding: { backend: "old" } });
  const outsideName = `buslane-${org.replaceAll("-", "_h")}-t`;
  assert.deepEqual(binding, { backend: "old", direction: "both", outsideName, state: "active" });

  const first = await queue.publish("t", 1);
  const batch = [{ payload: 2 }, { payload: "refused", dedupId: "mine" }, { payload: 3 }];
  const [second, refused, third] = await queue.publishBatch("t", batch);
  assert.ok(refused.error instanceof BadRequestError);
  await assert.rejects(queue.publish("t", "refused", { dedupId: "mine" }), BadRequestError);

  const { messages } = await queue.read("t");
  const ids = (list) => list.map(({ messageId }) => messageId);
  assert.deepEqual(payloads(messages), [1, 2, 3]);
  assert.deepEqual(ids(messages), ids([first, second, third]));
  assert.equal((await queue.putTopic("t", { binding: null })).binding, undefined);
});
