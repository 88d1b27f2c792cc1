// OpenWOP's specification and its `core.openwop.messaging` pack name things differently, and the
// pack's schemas forbid extra keys. A call is answered in the vocabulary that it was made in.

import type { SubscribeOptions, Subscription } from "../queue/subscription.js";
import type { Delivery, Encoding, Message, Topics } from "../queue/types.js";
import type { Worker, WorkOptions } from "../queue/worker.js";
import type { ProtocolVersion } from "./errors.js";

export interface QueueBusOptions {
  /** Whose failure codes to use. Default 1, which are RFC 0017's. */
  protocolVersion?: ProtocolVersion | undefined;
}

export interface PublishArgs {
  topic: string;
  /** Any JSON value, or binary data. */
  payload: unknown;
  /** Makes `payload` a string that stands for raw bytes. */
  encoding?: Encoding | undefined;
  /** A value that is not a string is sent as its JSON text. */
  headers?: Record<string, unknown> | undefined;
  partitionKey?: string | undefined;
  dedupId?: string | undefined;
  delayMs?: number | undefined;
  deliverAt?: Date | string | undefined;
}

export interface ConsumeArgs {
  topic: Topics;
  consumerGroup?: string | undefined;
  maxMessages?: number | undefined;
  waitMs?: number | undefined;
  leaseMs?: number | undefined;
}

export interface StreamPublishArgs {
  stream: string;
  record: object;
  partitionKey?: string | undefined;
}

export type StreamSubscribeArgs = ({ topic: string } | { stream: string }) & SubscribeOptions;

/** A settling method. The pack's `Flag` is false if the delivery was settled another way before. */
export interface Settle<Fields, Flag extends string> {
  (args: { deliveryToken: string } & Fields): Promise<{ ok: true }>;
  (args: { messageId: string } & Fields): Promise<Record<Flag, boolean>>;
}

/** The outputs of the `core.messaging.consume` node. */
export interface ConsumeTriggerData {
  /** Raw bytes are a string here. `payloadBytes(context.message)` gives them. */
  payload: unknown;
  messageId: string;
  headers: Record<string, string>;
}

export interface RunContext {
  /** The run's `ctx.queueBus`. On it, the run's `messageId` always means the run's own delivery. */
  queueBus: QueueBus;
  /** The whole message, for what `triggerData` has no room for. */
  message: Message;
  /** Aborts when the run should be given up. */
  signal: AbortSignal;
}

/** Runs a workflow to its end with this as `ctx.triggerData`, and rejects if it failed. */
export type Run<Data> = (triggerData: Data, context: RunContext) => unknown;

export interface ConsumeTriggerConfig extends WorkOptions {
  topic: Topics;
}

export interface StreamTriggerConfig extends WorkOptions {
  stream: string;
  fromBeginning?: boolean | undefined;
  /** With no `consumerGroup`: waits for a missing stream instead of making it, which needs `admin`. */
  wait?: boolean | undefined;
}

/** `ctx.queueBus`, bound to one org. Calls reject with `QueueBusError`. */
export interface QueueBus {
  publish: (args: PublishArgs) => Promise<{ messageId: string }>;
  consume: (args: ConsumeArgs) => Promise<{ messages: Delivery[] }>;
  ack: Settle<object, "acked">;
  nack: Settle<
    { requeue?: boolean | undefined; delayMs?: number | undefined; reason?: string | undefined },
    "nacked"
  >;
  deadLetter: Settle<{ reason?: string | undefined }, "routed">;
  /** Resolves with no `offset`: the server tells a publisher none. */
  streamPublish: (args: StreamPublishArgs) => Promise<Record<string, never>>;
  streamSubscribe: (args: StreamSubscribeArgs) => Subscription<Message>;
}

/** `ctx.queueBus`, and the two triggers that the host starts for workflows that begin with one. */
export interface HostQueueBus extends QueueBus {
  /** `core.messaging.consume`: one run per delivery, settled by the run or else by how it ends. */
  consumeTrigger: (config: ConsumeTriggerConfig, run: Run<ConsumeTriggerData>) => Worker;
  /**
   * `core.messaging.stream-subscribe`: one run per record. With a `consumerGroup` the position is
   * kept on the bus and failed runs are retried. Resolves once no new record can be missed.
   */
  streamTrigger: (config: StreamTriggerConfig, run: Run<object>) => Promise<Worker>;
  /**
   * A workflow's consumer group on a topic: its id, dots included. It is `groupName(workflowId)` if
   * the topic has that group already, or if the id is no valid name.
   */
  groupFor: (topic: string, workflowId: string) => Promise<string>;
}
