// The shapes for finding one message, and for those that have failed.

import type { CallOptions } from "../transport.js";
import type { Message } from "./types.js";

/** Where a message stands in one group. */
export interface MessageStatus {
  /** `delivered` is held by a worker, or perhaps acked. */
  state: "waiting" | "delayed" | "delivered" | "retrying" | "dead" | "settled";
  deliveryCount?: number;
  lastError?: string;
  nextAttemptAt?: string;
}

export interface MessageInfo<T = unknown> extends Message<T> {
  groups: Record<string, MessageStatus>;
}

export interface CursorOptions extends CallOptions {
  /** The `next` of the page before. */
  after?: string | undefined;
  /** 1 to 1000. Default 100. */
  limit?: number | undefined;
}

/** A message must meet every condition that is given. */
export interface SearchOptions extends CursorOptions {
  /** Text in the payload, a header, the key, or a dead letter's reason or last error. */
  contains?: string | undefined;
  /** `waiting` finds the dead letters that are neither redriven nor discarded. */
  state?: "delayed" | "waiting" | undefined;
  /** It reached the topic at or after this time. */
  from?: Date | string | undefined;
}

/** A page may be empty before the end. Pass `next` as `after` until `done`. */
export interface SearchPage<T = unknown> {
  messages: Message<T>[];
  next: string;
  done: boolean;
}

export interface FailingMessage<T = unknown> extends Message<T> {
  deliveryCount: number;
  lastError?: string;
  /** Absent while a worker holds it. */
  nextAttemptAt?: string;
}

/** One of the two. With neither, every dead letter is chosen. */
export interface DeadLetterChoice {
  /** 1 to 1000. */
  messageIds?: readonly string[];
  /** The exact reason. */
  reason?: string;
}

export interface DeadLetterSummary {
  total: number;
  /** The most frequent first. */
  reasons: { reason: string; topic: string; consumerGroup: string; count: number }[];
  /** Some are left out. */
  partial: boolean;
}
