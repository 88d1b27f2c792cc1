// A client of the server at SQS_ENDPOINT, and what the tests share.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { after } from "node:test";

import { SQS } from "@aws-sdk/client-sqs";

export const endpoint = new URL(process.env.SQS_ENDPOINT);
export const onBuslane = process.env.SQS_SERVER === "buslane";
export const sideBySide = { concurrency: true, timeout: 90_000 };

/** A client that refuses to send to anything but the server, and never hides a failure by retrying. */
export function connect(options) {
  const client = new SQS({
    region: process.env.AWS_REGION,
    credentials: {
      accessKeyId: process.env.AWS_ACCESS_KEY_ID,
      secretAccessKey: process.env.AWS_SECRET_ACCESS_KEY,
    },
    maxAttempts: 1,
    ...options,
  });
  const onlyLoopback = (next) => (args) => {
    assert.match(args.request.hostname, /^(127\.0\.0\.1|localhost)$/);
    assert.equal(String(args.request.port), endpoint.port);
    return next(args);
  };
  client.middlewareStack.add(onlyLoopback, { step: "deserialize", priority: "low" });
  return client;
}

export const sqs = connect({ endpoint: endpoint.origin });
after(() => sqs.destroy());

export const freshName = () => `js-${randomBytes(8).toString("hex")}`;

export async function createQueue(Attributes = {}) {
  const QueueName = freshName() + (Attributes.FifoQueue ? ".fifo" : "");
  return (await sqs.createQueue({ QueueName, Attributes })).QueueUrl;
}

/** Receives until it has `count` messages. */
export async function receive(QueueUrl, count, options = {}) {
  const messages = [];
  while (messages.length < count) {
    const MaxNumberOfMessages = Math.min(10, count - messages.length);
    const { Messages } = await sqs.receiveMessage({ QueueUrl, MaxNumberOfMessages, WaitTimeSeconds: 15, ...options });
    assert.ok(Messages, `only ${messages.length} of ${count} messages came`);
    messages.push(...Messages);
  }
  return messages;
}

export async function assertNothingComes(QueueUrl, WaitTimeSeconds) {
  const { Messages } = await sqs.receiveMessage({ QueueUrl, WaitTimeSeconds });
  assert.deepEqual(Messages ?? [], []);
}
