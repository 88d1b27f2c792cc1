// sqs-consumer, which renews visibility with the handle that it first received.
import assert from "node:assert/strict";
import { on } from "node:events";
import { describe, test } from "node:test";

import { Consumer } from "sqs-consumer";

import { assertNothingComes, createQueue, receive, sideBySide, sqs } from "./support.js";

const EXPECTED = "this job fails on purpose";

/** Runs a consumer until it has deleted `count` messages, and gives those. Any other error rejects. */
async function consume(queueUrl, count, options) {
  const consumer = Consumer.create({
    sqs,
    queueUrl,
    messageSystemAttributeNames: ["ApproximateReceiveCount"],
    ...options,
  });
  consumer.on("processing_error", (error) => {
    if (!error.message.includes(EXPECTED)) consumer.emit("error", error);
  });
  const processed = on(consumer, "message_processed");
  const messages = [];
  consumer.start();
  try {
    for await (const [message] of processed) {
      if (messages.push(message) === count) return messages;
    }
  } finally {
    consumer.on("error", () => {});
    consumer.stop({ abort: true });
  }
}

const deliveries = (messages) =>
  messages.map(({ Body, Attributes }) => `${Body}:${Attributes.ApproximateReceiveCount}`).sort();

async function queueWith(bodies, attributes) {
  const QueueUrl = await createQueue(attributes);
  await sqs.sendMessageBatch({ QueueUrl, Entries: bodies.map((body) => ({ Id: body, MessageBody: body })) });
  return QueueUrl;
}

describe("sqs-consumer", sideBySide, () => {
  const heartbeat = { visibilityTimeout: 3, heartbeatInterval: 0.7 };

  // The consumer's timeout is in turn the queue's own, shorter than that, and longer.
  for (const VisibilityTimeout of ["3", "60", "1"]) {
    test(`a heartbeat holds a job past three timeouts on a queue of ${VisibilityTimeout} s`, async () => {
      const url = await queueWith(["slow"], { VisibilityTimeout });
      // The job is to be a rival receiver for ten seconds.
      const handleMessage = (message) => assertNothingComes(url, 10).then(() => message);
      assert.deepEqual(deliveries(await consume(url, 1, { ...heartbeat, handleMessage })), ["slow:1"]);
      await assertNothingComes(url, 4);
    });
  }

  test("a heartbeat holds a whole batch", async () => {
    const url = await queueWith(["a", "b", "c"]);
    const handleMessageBatch = (messages) => assertNothingComes(url, 10).then(() => messages);
    const messages = await consume(url, 3, { ...heartbeat, batchSize: 10, handleMessageBatch });
    assert.deepEqual(deliveries(messages), ["a:1", "b:1", "c:1"]);
    await assertNothingComes(url, 4);
  });

  test("a failed job comes back at once", async () => {
    const url = await queueWith(["flaky"], { VisibilityTimeout: "600" });
    let attempts = 0;
    const handleMessage = async (message) => {
      if (++attempts < 3) throw new Error(EXPECTED);
      return message;
    };
    const messages = await consume(url, 1, { terminateVisibilityTimeout: true, handleMessage });
    assert.deepEqual(deliveries(messages), ["flaky:3"]);
  });

  test("a job that always fails ends in the dead-letter queue", async () => {
    const dead = await createQueue();
    const { Attributes } = await sqs.getQueueAttributes({ QueueUrl: dead, AttributeNames: ["QueueArn"] });
    const RedrivePolicy = JSON.stringify({ deadLetterTargetArn: Attributes.QueueArn, maxReceiveCount: 2 });
    const url = await queueWith(["poison"], { VisibilityTimeout: "600", RedrivePolicy });
    let failures = 0;
    const handleMessage = async (message) => {
      if (message.Body !== "poison") return message;
      failures++;
      throw new Error(EXPECTED);
    };
    const thenStop = async () => {
      const [message] = await receive(dead, 1).finally(() => sqs.sendMessage({ QueueUrl: url, MessageBody: "last" }));
      return message.Body;
    };
    const options = { terminateVisibilityTimeout: true, waitTimeSeconds: 1, handleMessage };
    const [body] = await Promise.all([thenStop(), consume(url, 1, options)]);
    assert.deepEqual([body, failures], ["poison", 2]);
  });
});
