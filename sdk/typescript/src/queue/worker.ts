// A worker leases only what it can start at once, so a backlog costs it no memory and no lease
// runs out in a local buffer.

import { ConnectionError } from "../errors.js";
import { InputError, reasonText } from "../input.js";
import { after, backoff, onAbort, pause, wholeNumber } from "../time.js";
import { loadTraceStorage, withTrace } from "../trace.js";
import { retryDelay, type Transport } from "../transport.js";
import { HeldLease, type Lease } from "./lease.js";
import type { Delivery, Message, Topics } from "./types.js";

/** Returning acks the message and throwing nacks it, unless the handler has settled it itself. */
export type Handler<T = unknown> = (message: Delivery<T>, lease: Lease) => unknown;

export interface WorkOptions {
  /** Handlers running at once. Default 1. */
  concurrency?: number | undefined;
  /** Default `default`. */
  consumerGroup?: string | undefined;
  /** The lease of each delivery, and of each extension. Default: the group's. */
  leaseMs?: number | undefined;
  /** The delay after a message's first failure; it doubles, with jitter. Default 1000. */
  backoffMs?: number | undefined;
  /** Default 3600000. */
  maxBackoffMs?: number | undefined;
  /** How long a stop waits for handlers before it nacks their messages. Default 25000. */
  graceMs?: number | undefined;
  /** Stops the worker, as `stop()` does. */
  signal?: AbortSignal | undefined;
  /** Told of each failure that the worker outlives. Default: `console.error`. */
  onError?: ((error: unknown, message?: Message) => void) | undefined;
}

export const WORK_OPTIONS: readonly (keyof WorkOptions)[] = [
  "concurrency",
  "consumerGroup",
  "leaseMs",
  "backoffMs",
  "maxBackoffMs",
  "graceMs",
  "signal",
  "onError",
];

export interface Worker {
  /** Resolves once stopped. Rejects if the server refuses the worker for good, as with a bad name. */
  readonly done: Promise<void>;
  /** Takes no more messages, lets running handlers finish, and returns `done`. */
  readonly stop: () => Promise<void>;
}

/**
 * A stop waits for the poll in flight: cutting it could drop an answer that is already on its way,
 * and cost those messages a delivery. So polls are short.
 */
const POLL_MS = 2000;
/** Once the grace is over, how long the server has to take a message back. */
const HAND_BACK_MS = 2000;
const MOST_PER_POLL = 1000;
/** The server refuses a nack with a longer one. */
const LONGEST_DELAY_MS = 30 * 24 * 3_600_000;
export const DEFAULT_GRACE_MS = 25_000;

/** What names the topics in the body of a consume. */
export function topicFields(topics: Topics): object {
  return Array.isArray(topics) ? { topics } : { topic: topics };
}

/** Passes a failure to `onError`, whose own failure must not take the worker down. */
export function report({ onError }: WorkOptions, error: unknown, message?: Message): void {
  const tell: (error: unknown, message?: Message) => unknown = onError ?? log;
  // The promise takes both a throw and the rejection of an async function.
  new Promise((resolve) => {
    resolve(tell(error, message));
  }).catch((failure: unknown) => {
    console.error("buslane: onError threw:", failure);
  });
}

function log(error: unknown, message?: Message): void {
  console.error(`buslane: ${message ? `message ${message.messageId}` : "worker"}:`, error);
}

export class PollingWorker<T> implements Worker {
  readonly done: Promise<void>;
  readonly #transport: Transport;
  readonly #topics: Topics;
  readonly #handler: (message: Delivery<T>, lease: HeldLease) => unknown;
  readonly #options: WorkOptions;
  readonly #limits: Record<"concurrency" | "backoffMs" | "maxBackoffMs" | "graceMs", number>;
  readonly #stopping = new AbortController();
  readonly #outOfGrace = new AbortController();
  /** For each running handler, the function that stops waiting for it. */
  readonly #running = new Set<() => void>();
  #wake: () => void = () => undefined;

  constructor(
    transport: Transport,
    topics: Topics,
    handler: (message: Delivery<T>, lease: HeldLease) => unknown,
    options: WorkOptions,
  ) {
    if (typeof handler !== "function") throw new InputError("the handler must be a function");
    if (Object.prototype.toString.call(handler).includes("Generator")) {
      throw new InputError("the handler must not be a generator, since calling one runs nothing");
    }
    this.#transport = transport;
    this.#topics = topics;
    this.#handler = handler;
    this.#options = options;
    this.#limits = {
      concurrency: wholeNumber("concurrency", options.concurrency ?? 1, 1),
      backoffMs: wholeNumber("backoffMs", options.backoffMs ?? 1000, 0),
      maxBackoffMs: wholeNumber("maxBackoffMs", options.maxBackoffMs ?? 3_600_000, 0),
      graceMs: wholeNumber("graceMs", options.graceMs ?? DEFAULT_GRACE_MS, 0),
    };
    // A worker that a handler has started is no part of that handler's trace.
    this.done = withTrace({}, () => this.#work());
  }

  readonly stop = (): Promise<void> => {
    this.#stopping.abort();
    return this.done;
  };

  async #work(): Promise<void> {
    const cleanups = [onAbort(this.#options.signal, this.#stopping.abort.bind(this.#stopping))];
    onAbort(this.#stopping.signal, () => {
      cleanups.push(after(this.#limits.graceMs, this.#abandon));
    });
    try {
      await loadTraceStorage();
      await this.#poll();
    } finally {
      this.#stopping.abort();
      while (this.#running.size > 0) await this.#handlerEnd();
      for (const cleanup of cleanups) cleanup();
    }
  }

  readonly #abandon = (): void => {
    this.#outOfGrace.abort(new Error("the worker stopped before the handler finished"));
    for (const abandon of this.#running) abandon();
  };

  #handlerEnd(): Promise<void> {
    return new Promise((resolve) => (this.#wake = resolve));
  }

  async #poll(): Promise<void> {
    let failures = 0;
    while (!this.#stopping.signal.aborted) {
      const free = this.#limits.concurrency - this.#running.size;
      if (free === 0) {
        await this.#handlerEnd();
        continue;
      }
      try {
        for (const delivery of await this.#consume(free)) void this.#run(delivery);
        failures = 0;
      } catch (error) {
        if (this.#outOfGrace.signal.aborted) return;
        if (error instanceof InputError || this.#transport.isFinal(error)) throw error;
        report(this.#options, error);
        await pause(retryDelay(++failures, error), this.#stopping.signal);
      }
    }
  }

  async #consume(free: number): Promise<Delivery<T>[]> {
    const body = {
      ...topicFields(this.#topics),
      leaseMs: this.#options.leaseMs,
      consumerGroup: this.#options.consumerGroup,
      maxMessages: Math.min(free, MOST_PER_POLL),
      waitMs: POLL_MS,
    };
    const call = {
      body,
      waitMs: POLL_MS,
      retryMs: 0,
      expects: "messages",
      signal: this.#outOfGrace.signal,
    };
    const route = "/v1/queue/consume";
    return (await this.#transport.call<{ messages: Delivery<T>[] }>("POST", route, call)).messages;
  }

  async #run(delivery: Delivery<T>): Promise<void> {
    const lease = new HeldLease(this.#transport, delivery);
    let abandon = (): void => undefined;
    let cancelCutOff = (): void => undefined;
    const abandoned = new Promise<"abandoned">((resolve) => {
      abandon = () => {
        lease.abort(this.#outOfGrace.signal.reason);
        cancelCutOff = after(HAND_BACK_MS, () => {
          lease.cutOff(new ConnectionError("the worker stopped before the message was settled"));
        });
        resolve("abandoned");
      };
    });
    this.#running.add(abandon);
    lease.keepAlive();
    try {
      const ending = await Promise.race([abandoned, this.#handle(delivery, lease)]);
      // A handler that returns after its signal aborted may have given up, so that is no ack.
      if (lease.signal.aborted) {
        report(this.#options, lease.signal.reason, delivery);
        if (ending === "abandoned") await lease.nack({ reason: reasonText(lease.signal.reason) });
      } else if (ending === "returned") {
        await lease.ack();
      } else if (ending !== "abandoned") {
        const { backoffMs, maxBackoffMs } = this.#limits;
        const longestMs = Math.min(maxBackoffMs, LONGEST_DELAY_MS);
        const delayMs = backoff(delivery.deliveryCount, backoffMs, longestMs);
        await lease.nack({ delayMs, reason: reasonText(ending.threw) });
      }
    } catch (error) {
      report(this.#options, error, delivery);
    } finally {
      cancelCutOff();
      this.#running.delete(abandon);
      this.#wake();
    }
  }

  async #handle(delivery: Delivery<T>, lease: HeldLease): Promise<"returned" | { threw: unknown }> {
    // Or what a handler puts in an AsyncLocalStorage would reach the poll, and every later handler.
    await Promise.resolve();
    try {
      const result: unknown = await withTrace(delivery, () => this.#handler(delivery, lease));
      if (Object.prototype.toString.call(result).endsWith("Generator]")) {
        throw new InputError("the handler returned a generator, whose work has not run");
      }
      return "returned";
    } catch (error) {
      if (!lease.signal.aborted) report(this.#options, error, delivery);
      return { threw: error };
    }
  }
}
