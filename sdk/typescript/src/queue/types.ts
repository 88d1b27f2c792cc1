// The shapes of /v1/queue. Times are RFC 3339. A payload's type is the caller's claim: nothing
// checks it.

import type { ApiError } from "../errors.js";
import type { CallOptions } from "../transport.js";

export interface Message<T = unknown> {
  /** The same on every delivery, and in the dead-letter topic. */
  messageId: string;
  topic: string;
  payload: T;
  headers: Record<string, string>;
  partitionKey?: string;
  offset: string;
  publishedAt: string;
  /** Set when bytes from an outside broker were not JSON; `payload` is then a string. */
  encoding?: "text" | "base64";
  /** Set in a dead-letter topic. */
  deadLetter?: {
    reason: string;
    topic: string;
    consumerGroup: string;
    deliveryCount: number;
    at: string;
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
}

export interface NackOptions {
  /** False dead-letters the message. Default true. */
  requeue?: boolean | undefined;
  delayMs?: number | undefined;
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
  binding?: BindingInfo;
}

export interface GroupSettings {
  leaseMs?: number;
  /** 0 is no cap. */
  maxDeliveries?: number;
  deadLetterTopic?: string;
  /** Counts at creation only. */
  startAt?: "beginning" | "new";
}

export interface Group extends Required<GroupSettings> {
  name: string;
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
}

export interface Trigger extends Required<Omit<TriggerSettings, "target">> {
  name: string;
  /** Without its credentials. */
  target: Omit<WebhookTarget, "headers"> | Omit<OpenWopTarget, "apiKey">;
  state: "active" | "paused" | "failing" | "blocked";
  lastError?: string;
  lastErrorAt?: string;
  /** A webhook's signing secret, only in the answer that created it. */
  secret?: string;
}
