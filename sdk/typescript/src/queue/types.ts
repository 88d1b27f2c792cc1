// The shapes of /v1/queue. Times are RFC 3339. A payload's type is the caller's claim: nothing
// checks it.

import type { ApiError } from "../errors.js";
import type { CallOptions } from "../transport.js";

/**
 * How a string stands for raw bytes: as their UTF-8, or as their base64. `none` goes with a `null`
 * payload, and is a Kafka record without a value.
 */
export type Encoding = "text" | "base64" | "none";

/** One topic, or up to 16 with the most urgent first. */
export type Topics = string | readonly string[];

export interface Message<T = unknown> {
  /** The same on every delivery, and in the dead-letter topic. */
  messageId: string;
  topic: string;
  payload: T;
  headers: Record<string, string>;
  partitionKey?: string;
  offset: string;
  publishedAt: string;
  /** The W3C trace context of its publish. */
  traceparent?: string;
  tracestate?: string;
  /** Set while it is delayed. */
  deliverAt?: string;
  /** Set when `payload` is a string that stands for raw bytes, which `payloadBytes` gives. */
  encoding?: Encoding;
  /** A Kafka record's own time, in milliseconds since 1970. */
  timestamp?: number;
  /** Set when a Kafka record's key is not UTF-8. */
  partitionKeyEncoding?: "base64";
  /** A Kafka record's headers, with values in base64, when `headers` cannot show them all. */
  rawHeaders?: { name: string; value: string | null }[];
  /** Set in a dead-letter topic. */
  deadLetter?: {
    reason: string;
    topic: string;
    consumerGroup: string;
    deliveryCount: number;
    at: string;
    /** The reason of its last nack that had one. */
    lastError?: string;
  };
}

export interface Extension {
  deliveryToken: string;
  leaseExpiresAt: string;
}

export interface Delivery<T = unknown> extends Message<T>, Extension {
  /** From 1. */
  deliveryCount: number;
}

export interface MessageOptions {
  headers?: Record<string, string> | undefined;
  partitionKey?: string | undefined;
  /** A repeat within the topic's `dedupWindowMs` stores nothing. Default: a random one per call. */
  dedupId?: string | undefined;
  delayMs?: number | undefined;
  /** In place of `delayMs`. */
  deliverAt?: Date | string | undefined;
  /** Makes `payload` a string that stands for raw bytes. Binary data needs none. */
  encoding?: Encoding | undefined;
}

export interface OutgoingMessage extends MessageOptions {
  payload: unknown;
}

export interface Published {
  messageId: string;
  /** The `dedupId` that you gave had been seen, and `messageId` is the first message's. */
  duplicate?: true;
}

/** One entry of a batch's answer: check `error` first. */
export type BatchResult<T> = (T & { error?: undefined }) | { error: ApiError };

export interface ConsumeOptions extends CallOptions {
  /** Default `default`. */
  consumerGroup?: string | undefined;
  /** 1 to 1000. Default 1. */
  maxMessages?: number | undefined;
  /** How long to wait for the first message, up to 30000. Default 0. */
  waitMs?: number | undefined;
  /** The lease of these deliveries. Default: the group's. */
  leaseMs?: number | undefined;
}

export interface NackOptions {
  /** False dead-letters the message. Default true. */
  requeue?: boolean | undefined;
  delayMs?: number | undefined;
  /** Becomes the message's `lastError`. */
  reason?: string | undefined;
}

export interface ReadOptions extends CallOptions {
  /** An offset, or the `next` of the read before. Default: from the oldest message. */
  after?: string | undefined;
  limit?: number | undefined;
  waitMs?: number | undefined;
}

/** Ties a topic to a queue or topic on an outside broker. */
export interface Binding {
  /** One that the operator has configured for your org. */
  backend: string;
  /** Default: `both`. With `out`, a publish goes to the backend only. */
  direction?: "both" | "in" | "out";
  /** The outside name, on a backend dedicated to your org. Default: derived from the topic's. */
  name?: string;
}

export interface BindingInfo extends Binding {
  direction: "both" | "in" | "out";
  state: "connecting" | "active" | "paused" | "failing";
  /** The name on the backend, given or derived. */
  outsideName?: string;
  pausedBy?: "backlog" | "maxBytes" | "quota";
  lastError?: string;
  /** When the backend drops, without notice, messages that wait for the binding. */
  warning?: string;
}

export interface TopicSettings {
  retentionMs?: number;
  /** 0 is no limit. */
  maxBytes?: number;
  /** 0 turns deduplication off, so that a retried publish may be stored twice. */
  dedupWindowMs?: number;
  /** Fixed at creation. */
  storage?: "file" | "memory";
  /** Leases the messages of one `partitionKey` one at a time, in publish order. */
  ordered?: boolean;
  /** How many partitions Kafka clients see, up to 64. It only grows. */
  partitions?: number;
  /** `null` unbinds the topic. */
  binding?: Binding | null;
}

export interface Topic {
  name: string;
  messages: number;
  /** How many of them wait out a `delayMs`. */
  delayed: number;
  bytes: number;
  /** Every later write has a higher offset. */
  lastOffset?: string;
  groups: Group[];
  retentionMs: number;
  maxBytes?: number;
  dedupWindowMs: number;
  storage: "file" | "memory";
  ordered: boolean;
  partitions?: number;
  /** The Kafka groups that have committed in it. */
  kafkaGroups?: { name: string; backlog: number }[];
  binding?: BindingInfo;
}

/** Passes a message that has each header with one of its values. A value may end in `*`. */
export interface Filter {
  headers: Record<string, readonly string[]>;
}

export interface GroupSettings {
  leaseMs?: number;
  /** 0 is no cap. */
  maxDeliveries?: number;
  deadLetterTopic?: string;
  /** Counts at creation only. */
  startAt?: "beginning" | "new";
  /** `null` removes it. */
  filter?: Filter | null;
}

export interface Group extends Required<Omit<GroupSettings, "filter">> {
  name: string;
  filter?: Filter;
  backlog: number;
  inFlight: number;
  oldestAgeMs: number;
  /** Of its oldest unsettled message. */
  oldestOffset?: string;
  /** A counter that a seek restarts. */
  deliveries?: number;
}

export interface WebhookTarget {
  kind: "webhook";
  url: string;
  headers?: Record<string, string>;
}

export interface OpenWopTarget {
  kind: "openwop";
  url: string;
  apiKey: string;
  workflowId: string;
}

export interface TriggerSettings {
  /** Needed to create a trigger, as is `target`. */
  topic?: string;
  target?: WebhookTarget | OpenWopTarget;
  consumerGroup?: string;
  concurrency?: number;
  timeoutMs?: number;
  backoffMs?: number;
  settle?: "auto" | "manual";
  paused?: boolean;
  /** Where its group begins, if the trigger makes that. */
  startAt?: "beginning" | "new";
  /** `null` removes it. */
  filter?: Filter | null;
}

export interface Trigger extends Required<Omit<TriggerSettings, "target" | "filter">> {
  name: string;
  /** Without its credentials. */
  target:
    (Omit<WebhookTarget, "headers"> & { headerNames?: string[] }) | Omit<OpenWopTarget, "apiKey">;
  filter?: Filter;
  /** How many of its calls have started a run, and how many have not. */
  successes: number;
  failures: number;
  state: "active" | "paused" | "failing" | "blocked";
  lastError?: string;
  lastErrorAt?: string;
  /** A webhook's signing secret, only in the answer that created it. */
  secret?: string;
}

/** One call of a trigger. */
export interface Attempt {
  at: string;
  messageId: string;
  /** Set if the target answered. */
  status?: number;
  error?: string;
  durationMs: number;
}
