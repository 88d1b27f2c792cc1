import { asOptions, known, reasonText, signalOf } from "../input.js";
import type { TraceContext } from "../trace.js";
import { type CallOptions, entryRefusal, path } from "../transport.js";
import type * as failures from "./failure-types.js";
import { PROOFS } from "./lease.js";
import { groupRoute, QueueManagement } from "./management.js";
import { publish, publishBatch, type WireResult } from "./publish.js";
import { type SubscribeOptions, type Subscription, TopicSubscription } from "./subscription.js";
import type * as wire from "./types.js";
import {
  type Handler,
  PollingWorker,
  topicFields,
  WORK_OPTIONS,
  type Worker,
  type WorkOptions,
} from "./worker.js";

/** `/v1/queue`: durable topics, leases, dead letters, stream reads, triggers and schedules. */
export class Queue extends QueueManagement {
  /** Stores any JSON value or binary data, once however often the request has to be sent. */
  async publish(
    topic: string,
    payload: unknown,
    options: wire.MessageOptions & TraceContext & CallOptions = {},
  ): Promise<wire.Published> {
    const { signal, traceparent, tracestate, ...fields } = asOptions(options);
    const call = { signal, traceparent, tracestate };
    return publish(this.transport, topic, { ...fields, payload }, call);
  }

  /**
   * Up to 1000 messages. Each has its own result, in order. One that had to be sent again is stored
   * after the others, though on an ordered topic not after those with its key.
   */
  async publishBatch(
    topic: string,
    messages: readonly wire.OutgoingMessage[],
    options: TraceContext & CallOptions = {},
  ): Promise<wire.BatchResult<wire.Published>[]> {
    const call = known(options, ["traceparent", "tracestate", "signal"]);
    return publishBatch(this.transport, topic, messages, call);
  }

  /** Runs `handler` for each message until stopped. A number is the concurrency. */
  work<T = unknown>(
    topic: wire.Topics,
    handler: Handler<T>,
    options: number | WorkOptions = {},
  ): Worker {
    const resolved = typeof options === "number" ? { concurrency: options } : options;
    return new PollingWorker(this.transport, topic, handler, known(resolved, WORK_OPTIONS));
  }

  /** Leases messages, which the caller must settle before `leaseExpiresAt`. */
  async consume<T = unknown>(
    topic: wire.Topics,
    options: wire.ConsumeOptions = {},
  ): Promise<wire.Delivery<T>[]> {
    const { signal, ...fields } = asOptions(options);
    const body = { ...fields, ...topicFields(topic) };
    const call = { body, waitMs: fields.waitMs, repeatable: true, expects: "messages", signal };
    const route = "/v1/queue/consume";
    const answer = this.transport.call<{ messages: wire.Delivery<T>[] }>("POST", route, call);
    return (await answer).messages;
  }

  async ack(deliveryToken: string, options: CallOptions = {}): Promise<void> {
    const signal = signalOf(options);
    await this.#settle("ack", { deliveryToken }, signal);
  }

  async ackBatch(
    deliveryTokens: readonly string[],
    options: CallOptions = {},
  ): Promise<wire.BatchResult<{ ok: true }>[]> {
    const signal = signalOf(options);
    const answer = await this.#settle<{ results: WireResult<{ ok: true }>[] }>(
      "ack-batch",
      { deliveryTokens },
      signal,
    );
    return answer.results.map((result) =>
      result.error ? { error: entryRefusal(result.error, answer) } : result,
    );
  }

  async nack(deliveryToken: string, options: wire.NackOptions & CallOptions = {}): Promise<void> {
    const { signal, ...fields } = asOptions(options);
    await this.#settle(
      "nack",
      { ...fields, reason: reasonText(fields.reason), deliveryToken },
      signal,
    );
  }

  /** Starts a whole new lease, of `leaseMs` if given. Settle it with the token that this returns. */
  async extend(
    deliveryToken: string,
    options: { leaseMs?: number | undefined } & CallOptions = {},
  ): Promise<wire.Extension> {
    const { signal, leaseMs } = known(options, ["leaseMs", "signal"]);
    return this.#settle("extend", { deliveryToken, leaseMs }, signal);
  }

  /** Resolves with the topic that the message went to. A reason is cut to 4 KiB. */
  async deadLetter(
    deliveryToken: string,
    options: { reason?: string | undefined } & CallOptions = {},
  ): Promise<{ topic: string }> {
    const { signal, ...fields } = asOptions(options);
    const body = { ...fields, reason: reasonText(fields.reason), deliveryToken };
    const { topic } = await this.#settle<{ topic: string }>("dead-letter", body, signal);
    return { topic };
  }

  /** Sends the messages of a dead-letter topic back to the groups they came from. */
  async redrive(
    topic: string,
    options: { maxMessages?: number } & failures.DeadLetterChoice & CallOptions = {},
  ): Promise<{ moved: number; remaining: number }> {
    const { signal, ...fields } = asOptions(options);
    const call = { body: { ...fields, topic }, signal };
    return this.transport.call("POST", "/v1/queue/redrive", call);
  }

  /** Settles the messages of a dead-letter topic without sending them back. */
  async discard(
    topic: string,
    options: failures.DeadLetterChoice & CallOptions = {},
  ): Promise<{ discarded: number; remaining: number }> {
    const { signal, ...fields } = asOptions(options);
    return this.transport.call("POST", "/v1/queue/discard", { body: { ...fields, topic }, signal });
  }

  /** What waits in a dead-letter topic, by reason. */
  async countDeadLetters(
    topic: string,
    options: CallOptions = {},
  ): Promise<failures.DeadLetterSummary> {
    const call = { expects: "reasons", signal: signalOf(options) };
    return this.transport.call("GET", path`/v1/queue/topic/${topic}/dead-letters`, call);
  }

  /** A group's messages that have failed and are not settled. The last page has no `next`. */
  async listFailing<T = unknown>(
    topic: string,
    group: string,
    options: failures.CursorOptions = {},
  ): Promise<{ messages: failures.FailingMessage<T>[]; next?: string }> {
    const { signal, ...query } = known(options, ["after", "limit", "signal"]);
    const call = { query, expects: "messages", signal };
    return this.transport.call("GET", `${groupRoute(topic, group)}/failing`, call);
  }

  /** Ends the backoff of these failing messages, or of all. */
  async retry(
    topic: string,
    group: string,
    options: { messageIds?: readonly string[] } & CallOptions = {},
  ): Promise<{ retried: number }> {
    const { signal, ...body } = asOptions(options);
    return this.transport.call("POST", `${groupRoute(topic, group)}/retry`, { body, signal });
  }

  /** The message, with its state in each group. Rejects with `NotFoundError` once it is gone. */
  async getMessage<T = unknown>(
    topic: string,
    messageId: string,
    options: CallOptions = {},
  ): Promise<failures.MessageInfo<T>> {
    const call = { expects: "messageId", signal: signalOf(options) };
    return this.transport.call("GET", messageRoute(topic, messageId), call);
  }

  /** No group or reader gets the message afterwards, delayed or not. */
  async deleteMessage(topic: string, messageId: string, options: CallOptions = {}): Promise<void> {
    const call = { signal: signalOf(options) };
    await this.transport.call("DELETE", messageRoute(topic, messageId), call);
  }

  /** One page of the messages that meet every condition. */
  async search<T = unknown>(
    topic: string,
    options: failures.SearchOptions = {},
  ): Promise<failures.SearchPage<T>> {
    const { signal, ...given } = known(options, [
      "contains",
      "state",
      "from",
      "after",
      "limit",
      "signal",
    ]);
    // With no condition it would be a plain read, whose answer has no `done`.
    const from = given.from ?? (given.contains || given.state ? undefined : new Date(0));
    const query = { ...given, from: from instanceof Date ? from.toISOString() : from };
    const call = { query, expects: "messages", signal };
    return this.transport.call("GET", path`/v1/queue/topic/${topic}/message`, call);
  }

  /** One page of a topic. It takes no lease and moves no group. */
  async read<T = unknown>(
    topic: string,
    options: wire.ReadOptions = {},
  ): Promise<{ messages: wire.Message<T>[]; next: string }> {
    const { signal, ...query } = known(options, ["after", "limit", "waitMs", "signal"]);
    const call = { query, waitMs: query.waitMs, expects: "messages", signal };
    return this.transport.call("GET", path`/v1/queue/topic/${topic}/message`, call);
  }

  /** Follows a topic live, resuming after any outage. It takes no lease and moves no group. */
  subscribe<T = unknown>(
    topic: string,
    options: SubscribeOptions = {},
  ): Subscription<wire.Message<T>> {
    return new TopicSubscription(
      this.transport,
      topic,
      known(options, ["fromBeginning", "after", "wait", "signal"]),
    );
  }

  #settle<T>(verb: keyof typeof PROOFS, body: object, signal: AbortSignal | undefined): Promise<T> {
    const call = { body, repeatable: true, expects: PROOFS[verb], signal };
    return this.transport.call("POST", `/v1/queue/${verb}`, call);
  }
}

function messageRoute(topic: string, messageId: string): string {
  return path`/v1/queue/topic/${topic}/message/${messageId}`;
}
