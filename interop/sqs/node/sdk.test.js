// @aws-sdk/client-sqs. It checks the checksum of every body sent or received, but not of attributes.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { describe, test } from "node:test";

import * as aws from "@aws-sdk/client-sqs";

import {
  assertNothingComes,
  connect,
  createQueue,
  endpoint,
  freshName,
  onBuslane,
  receive,
  sideBySide,
  sqs,
} from "./support.js";

const BODIES = ["plain", " é 日本語 🚌 ", "a\r\nb\tc\r", "<a b=\"c\">&amp;'</a>", '{ "n": 1.0 }', '"quoted"', "null"];

const entries = (bodies) => bodies.map((MessageBody, index) => ({ Id: `e${index}`, MessageBody }));

/** `Code` is the older name of the error, which the SDK takes from the x-amzn-query-error header. */
function refused(call, errorClass, Code, status = 400) {
  return assert.rejects(call, (error) => {
    assert.ok(error instanceof errorClass, `${error.name}: ${error.message}`);
    assert.ok(error.message);
    if (onBuslane) {
      assert.deepEqual([error.Code, error.Type, error.$metadata.httpStatusCode], [Code, "Sender", status]);
      assert.ok(error.$metadata.requestId);
    }
    return true;
  });
}

describe("messages", sideBySide, () => {
  test("each body comes back exactly, and a delete is final", async () => {
    const QueueUrl = await createQueue({ VisibilityTimeout: "3" });
    for (const MessageBody of [...BODIES, "é".repeat(100_000)]) {
      const { MessageId } = await sqs.sendMessage({ QueueUrl, MessageBody });
      const [message] = await receive(QueueUrl, 1);
      assert.deepEqual([message.MessageId, message.Body], [MessageId, MessageBody]);
      await sqs.deleteMessage({ QueueUrl, ReceiptHandle: message.ReceiptHandle });
    }
    await assertNothingComes(QueueUrl, 4);
  });

  test("a batch is sent, released and deleted", async () => {
    const QueueUrl = await createQueue();
    const sent = await sqs.sendMessageBatch({ QueueUrl, Entries: entries(BODIES) });
    const bodiesById = new Map(sent.Successful.map(({ Id, MessageId }) => [MessageId, BODIES[Id.slice(1)]]));
    assert.equal(bodiesById.size, BODIES.length);

    const settle = async (action, extra) => {
      const messages = await receive(QueueUrl, BODIES.length);
      assert.deepEqual(new Map(messages.map((message) => [message.MessageId, message.Body])), bodiesById);
      const Entries = messages.map(({ MessageId, ReceiptHandle }) => ({ Id: MessageId, ReceiptHandle, ...extra }));
      const { Successful, Failed } = await sqs[action]({ QueueUrl, Entries });
      assert.deepEqual(new Set(Successful.map(({ Id }) => Id)), new Set(bodiesById.keys()));
      // ElasticMQ leaves an empty list of failures out.
      assert.deepEqual(onBuslane ? Failed : (Failed ?? []), []);
    };
    await settle("changeMessageVisibilityBatch", { VisibilityTimeout: 0 });
    await settle("deleteMessageBatch");
  });

  test("a bad entry fails alone", async () => {
    const QueueUrl = await createQueue();
    const { Successful, Failed } = await sqs.sendMessageBatch({ QueueUrl, Entries: entries(["good", "bad\0"]) });
    assert.deepEqual(Successful.map(({ Id }) => Id), ["e0"]);
    assert.deepEqual(Failed.map(({ Id, SenderFault }) => [Id, SenderFault]), [["e1", true]]);
    assert.equal((await receive(QueueUrl, 1))[0].Body, "good");
    await assertNothingComes(QueueUrl, 0);
  });

  test("attributes keep their types, and only those asked for come back", async () => {
    const QueueUrl = await createQueue();
    const asked = {
      "job.name": { DataType: "String", StringValue: "größe" },
      "job.size": { DataType: "Number.int", StringValue: "42" },
      Image: { DataType: "Binary.png", BinaryValue: Uint8Array.of(0, 255, 13, 10) },
    };
    const MessageAttributes = { ...asked, other: { DataType: "String", StringValue: "x" } };
    await sqs.sendMessage({ QueueUrl, MessageBody: "x", MessageAttributes });
    // ElasticMQ does not match a prefix.
    const MessageAttributeNames = onBuslane ? ["job.*", "Image"] : Object.keys(asked);
    const [message] = await receive(QueueUrl, 1, { MessageAttributeNames });
    assert.deepEqual(message.MessageAttributes, asked);
  });

  test("an empty answer has no list, except from ElasticMQ", async () => {
    const QueueUrl = await createQueue();
    assert.deepEqual((await sqs.receiveMessage({ QueueUrl })).Messages, onBuslane ? undefined : []);
  });

  test("an abandoned long poll loses no message", async () => {
    const QueueUrl = await createQueue({ VisibilityTimeout: "2" });
    const poll = sqs.receiveMessage({ QueueUrl, WaitTimeSeconds: 20 }, { abortSignal: AbortSignal.timeout(1000) });
    await assert.rejects(poll, { name: "AbortError" });
    await sqs.sendMessage({ QueueUrl, MessageBody: "kept" });
    assert.equal((await receive(QueueUrl, 1))[0].Body, "kept");
  });
});

describe("errors arrive as the SDK's classes", sideBySide, () => {
  test("of queues", async () => {
    const QueueName = freshName();
    const missing = [aws.QueueDoesNotExist, "AWS.SimpleQueueService.NonExistentQueue"];
    await refused(sqs.getQueueUrl({ QueueName }), ...missing);

    const { QueueUrl } = await sqs.createQueue({ QueueName, Attributes: { VisibilityTimeout: "5" } });
    const differing = sqs.createQueue({ QueueName, Attributes: { VisibilityTimeout: "6" } });
    await refused(differing, aws.QueueNameExists, "QueueAlreadyExists");
    const unknown = sqs.setQueueAttributes({ QueueUrl, Attributes: { Colour: "red" } });
    await refused(unknown, aws.InvalidAttributeName, "InvalidAttributeName");

    await sqs.deleteQueue({ QueueUrl });
    await refused(sqs.sendMessage({ QueueUrl, MessageBody: "x" }), ...missing);
    await refused(sqs.receiveMessage({ QueueUrl }), ...missing);
  });

  test("of batches", async () => {
    const QueueUrl = await createQueue();
    const cases = {
      TooManyEntriesInBatchRequest: entries([..."abcdefghijk"]),
      BatchEntryIdsNotDistinct: [...entries(["a"]), ...entries(["b"])],
      // ElasticMQ does not make all of these checks.
      ...(onBuslane && {
        EmptyBatchRequest: [],
        InvalidBatchEntryId: [{ Id: "no spaces", MessageBody: "a" }],
        BatchRequestTooLong: entries(["a".repeat(600_000), "b".repeat(600_000)]),
      }),
    };
    for (const [name, Entries] of Object.entries(cases)) {
      await refused(sqs.sendMessageBatch({ QueueUrl, Entries }), aws[name], `AWS.SimpleQueueService.${name}`);
    }
    await assertNothingComes(QueueUrl, 0);
  });

  test("of messages", async () => {
    const QueueUrl = await createQueue();
    const unprintable = sqs.sendMessage({ QueueUrl, MessageBody: "\0" });
    const errorClass = onBuslane ? aws.InvalidMessageContents : aws.InvalidAttributeValue;
    await refused(unprintable, errorClass, "InvalidMessageContents");
    const forged = sqs.deleteMessage({ QueueUrl, ReceiptHandle: "forged" });
    await refused(forged, aws.ReceiptHandleIsInvalid, "ReceiptHandleIsInvalid", 404);
  });
});

test("without an endpoint in code, the client connects to the queue URL's host", sideBySide, async (context) => {
  // The environment's endpoint is a decoy, so only the queue URL can lead to the server.
  const decoy = createServer((_, response) => response.writeHead(500).end()).listen(0, "127.0.0.1");
  context.after(() => decoy.close());
  await once(decoy, "listening");
  process.env.AWS_ENDPOINT_URL_SQS = `http://127.0.0.1:${decoy.address().port}`;
  context.after(() => delete process.env.AWS_ENDPOINT_URL_SQS);
  context.mock.method(console, "warn", () => {});

  const byName = `http://localhost:${endpoint.port}`;
  const [creator, follower] = [connect({ endpoint: byName }), connect()];
  context.after(() => [creator, follower].forEach((client) => client.destroy()));
  const QueueName = freshName();
  const { QueueUrl } = await creator.createQueue({ QueueName });
  // buslane echoes the request's host; ElasticMQ names the one in its configuration.
  assert.equal(QueueUrl, `${onBuslane ? byName : endpoint.origin}/123456789012/${QueueName}`);

  await follower.sendMessage({ QueueUrl, MessageBody: "followed" });
  const { Messages } = await follower.receiveMessage({ QueueUrl, WaitTimeSeconds: 15 });
  assert.equal(Messages[0].Body, "followed");
});
