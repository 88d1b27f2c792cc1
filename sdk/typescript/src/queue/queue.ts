import { refusal } from "../errors.js";
import { asOptions, known, reasonText, signalOf } from "../input.js";
import { type CallOptions, type Page, paged, path, type Transport } from "../transport.js";
import { PROOFS } from "./lease.js";
import { publish, publishBatch, type WireResult } from "./publish.js";
import { type SubscribeOptions, type Subscription, TopicSubscription } from "./subscription.js";
import type * as wire from "./types.js";
import {
  type Handler,
  PollingWorker,
  WORK_OPTIONS,
  type Worker,
  type WorkOptions,
} from "./worker.js";

/** `/v1/queue`: durable topics, leases, dead letters, stream reads and triggers. */
export class Queue {
  /** @internal */
  readonly transport: Transport;

  /** @internal */
  constructor(transport: Transport) {
    this.transport = transport;
  }

  /** Stores any JSON value, once however often the request has to be sent. */
  async publish(
    topic: string,
    payload: unknown,
    options: wire.MessageOptions & CallOptions = {},
  ): Promise<wire.Published> {
    const { signal, ...fields } = asOptions(options);
    return publish(this.transport, topic, { ...fields, payload }, { signal });
  }

  /** Up to 1000 messages. Each has its own result, in order. One that had to be sent again is stored after the others. */
  async publishBatch(
    topic: string,
    messages: readonly wire.OutgoingMessage[],
    options: CallOptions = {},
  ): Promise<wire.BatchResult<wire.Published>[]> {
    return publishBatch(this.transport, topic, messages, { signal: signalOf(options) });
  }

  /** Runs `handler` for each message until stopped. A number is the concurrency. */
  work<T = unknown>(
    topic: string,
    handler: Handler<T>,
    options: number | WorkOptions = {},
  ): Worker {
    const resolved = typeof options === "number" ? { concurrency: options } : options;
    return new PollingWorker(this.transport, topic, handler, known(resolved, WORK_OPTIONS));
  }

  /** Leases messages, which the caller must settle before `leaseExpiresAt`. */
  async consume<T = unknown>(
    topic: string,
    options: wire.ConsumeOptions = {},
  ): Promise<wire.Delivery<T>[]> {
    const { signal, ...fields } = asOptions(options);
    const body = { ...fields, topic };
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
    const { results } = await this.#settle<{ results: WireResult<{ ok: true }>[] }>(
      "ack-batch",
      { deliveryTokens },
      signal,
    );
    return results.map((result) => (result.error ? { error: refusal(result.error) } : result));
  }

  async nack(deliveryToken: string, options: wire.NackOptions & CallOptions = {}): Promise<void> {
    const { signal, ...fields } = asOptions(options);
    await this.#settle("nack", { ...fields, deliveryToken }, signal);
  }

  /** Starts a whole new lease. Settle it with the token that this returns. */
  async extend(deliveryToken: string, options: CallOptions = {}): Promise<wire.Extension> {
    const signal = signalOf(options);
    return this.#settle("extend", { deliveryToken }, signal);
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
    options: { maxMessages?: number } & CallOptions = {},
  ): Promise<{ moved: number; remaining: number }> {
    const { signal, ...fields } = asOptions(options);
    const call = { body: { ...fields, topic }, signal };
    return this.transport.call("POST", "/v1/queue/redrive", call);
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
      known(options, ["fromBeginning", "after", "signal"]),
    );
  }

  async listTopics(page: Page = {}): Promise<{
    topics: wire.Topic[];
    total: number;
  }> {
    return this.transport.call("GET", "/v1/queue/topic", paged(page));
  }

  async getTopic(topic: string, options: CallOptions = {}): Promise<wire.Topic> {
    return this.transport.call("GET", path`/v1/queue/topic/${topic}`, {
      signal: signalOf(options),
    });
  }

  /** Creates or updates; absent settings stay as they are. So do `putGroup` and `putTrigger`. */
  async putTopic(
    topic: string,
    options: wire.TopicSettings & CallOptions = {},
  ): Promise<wire.Topic> {
    const { signal, ...body } = asOptions(options);
    const call = { body, repeatable: true, signal };
    return this.transport.call("PUT", path`/v1/queue/topic/${topic}`, call);
  }

  async deleteTopic(topic: string, options: CallOptions = {}): Promise<void> {
    await this.transport.call("DELETE", path`/v1/queue/topic/${topic}`, {
      signal: signalOf(options),
    });
  }

  async getGroup(topic: string, group: string, options: CallOptions = {}): Promise<wire.Group> {
    return this.transport.call("GET", groupRoute(topic, group), { signal: signalOf(options) });
  }

  async putGroup(
    topic: string,
    group: string,
    options: wire.GroupSettings & CallOptions = {},
  ): Promise<wire.Group> {
    const { signal, ...body } = asOptions(options);
    return this.transport.call("PUT", groupRoute(topic, group), { body, repeatable: true, signal });
  }

  async deleteGroup(topic: string, group: string, options: CallOptions = {}): Promise<void> {
    await this.transport.call("DELETE", groupRoute(topic, group), { signal: signalOf(options) });
  }

  /** Moves a group to `"beginning"`, `"end"`, an offset or a time, and voids its leases. */
  async seek(
    topic: string,
    group: string,
    to: string | Date,
    options: CallOptions = {},
  ): Promise<wire.Group> {
    const signal = signalOf(options);
    return this.transport.call("POST", `${groupRoute(topic, group)}/seek`, {
      body: { to },
      signal,
    });
  }

  async listTriggers(page: Page = {}): Promise<{
    triggers: wire.Trigger[];
    total: number;
  }> {
    return this.transport.call("GET", "/v1/queue/trigger", paged(page));
  }

  async getTrigger(name: string, options: CallOptions = {}): Promise<wire.Trigger> {
    return this.transport.call("GET", path`/v1/queue/trigger/${name}`, {
      signal: signalOf(options),
    });
  }

  /** Not sent again after a lost answer, since only the first answer holds a webhook's secret. */
  async putTrigger(
    name: string,
    options: wire.TriggerSettings & CallOptions,
  ): Promise<wire.Trigger> {
    const { signal, ...body } = asOptions(options);
    return this.transport.call("PUT", path`/v1/queue/trigger/${name}`, { body, signal });
  }

  async deleteTrigger(name: string, options: CallOptions = {}): Promise<void> {
    await this.transport.call("DELETE", path`/v1/queue/trigger/${name}`, {
      signal: signalOf(options),
    });
  }

  #settle<T>(verb: keyof typeof PROOFS, body: object, signal: AbortSignal | undefined): Promise<T> {
    const call = { body, repeatable: true, expects: PROOFS[verb], signal };
    return this.transport.call("POST", `/v1/queue/${verb}`, call);
  }
}

function groupRoute(topic: string, group: string): string {
  return path`/v1/queue/topic/${topic}/group/${group}`;
}
