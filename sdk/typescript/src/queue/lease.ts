// One delivery, from consume to settlement. It is settled at most one way, with its newest token,
// and never while an extension is on its way, which could undo a nack's delay.

import { BadRequestError, LeaseExpiredError, NotFoundError } from "../errors.js";
import { asOptions, InputError, reasonText } from "../input.js";
import { onAbort, pause } from "../time.js";
import type { TraceContext } from "../trace.js";
import { retryDelay, type Transport } from "../transport.js";
import type { Extension, NackOptions } from "./types.js";

/** A handler's hold on its message. The first settlement decides; later ones share its outcome. */
export interface Lease {
  /** Aborts when the lease is lost or a stop has run out of grace. Another worker gets the message. */
  readonly signal: AbortSignal;
  readonly ack: () => Promise<void>;
  readonly nack: (options?: NackOptions) => Promise<void>;
  /** A reason is cut to the 4 KiB that the server takes. */
  readonly deadLetter: (reason?: string) => Promise<void>;
}

export type Verb = "ack" | "nack" | "dead-letter";

/** The member that shows an answer to be buslane's. */
export const PROOFS = {
  ack: "ok",
  "ack-batch": "results",
  nack: "ok",
  "dead-letter": "topic",
  extend: "deliveryToken",
};

interface Decision {
  verb: Verb;
  fields: object;
}

const SHORTEST_PAUSE_MS = 20;
/** The bounds of the time for which an attempt is the only one. */
const SHORTEST_SHARE_MS = 100;
const LONGEST_SHARE_MS = 5000;
/** Even when the lease looks over, an attempt gets this long: only the server's clock counts. */
const LAST_ATTEMPT_MS = 2000;

export class HeldLease implements Lease {
  readonly #transport: Transport;
  readonly #trace: TraceContext;
  readonly #lost = new AbortController();
  readonly #released = new AbortController();
  readonly #cut = new AbortController();
  #token = "";
  #expiresAt = 0;
  #renewing: Promise<void> | undefined;
  #decision: Decision | undefined;
  #outcome: Promise<void> | undefined;

  constructor(transport: Transport, delivery: Extension & TraceContext) {
    this.#transport = transport;
    this.#trace = { traceparent: delivery.traceparent, tracestate: delivery.tracestate };
    this.#adopt(delivery);
  }

  get signal(): AbortSignal {
    return this.#lost.signal;
  }

  get remainingMs(): number {
    return this.#expiresAt - performance.now();
  }

  get settledBy(): Verb | undefined {
    return this.#decision?.verb;
  }

  /** Extends the lease at each third of what remains, until it is settled or lost. */
  keepAlive(): void {
    this.#renewing = this.#renew();
  }

  abort(reason: unknown): void {
    this.#lost.abort(reason);
  }

  /** Fails the calls that are still trying to reach the server, and all later ones. */
  cutOff(reason: unknown): void {
    this.#cut.abort(reason);
  }

  // Arrow functions, so that a handler can destructure its lease.
  readonly ack = (): Promise<void> => this.settle("ack", {});
  // It throws at once: a handler need not await it, and would go on to return and be acked.
  readonly nack = (options: NackOptions = {}): Promise<void> => {
    // The error of `.catch(lease.nack)` is not meant as options.
    const fields = options instanceof Error ? { reason: options } : asOptions(options);
    return this.settle("nack", { ...fields, reason: reasonText(fields.reason) });
  };
  readonly deadLetter = (reason?: string): Promise<void> =>
    this.settle("dead-letter", { reason: reasonText(reason) });

  /**
   * A settlement that failed may have taken effect, so the next call tries it again rather than
   * another kind. Only one that was refused as malformed is forgotten.
   */
  settle(verb: Verb, fields: object): Promise<void> {
    this.#decision ??= { verb, fields };
    this.#outcome ??= this.#send(this.#decision).catch((error: unknown) => {
      this.#outcome = undefined;
      if (error instanceof BadRequestError || error instanceof InputError)
        this.#decision = undefined;
      throw error;
    });
    // A handler need not await it: the worker settles again, and reports what fails then.
    this.#outcome.catch(() => undefined);
    return this.#outcome;
  }

  async #send({ verb, fields }: Decision): Promise<void> {
    this.#released.abort();
    await this.#renewing;
    // A worker can wait for as long as the lease lasts. Any other caller waits as for any call.
    await this.#callInTime(verb, fields, this.#renewing ? Infinity : this.#transport.retryMs);
  }

  async #renew(): Promise<void> {
    for (;;) {
      await pause(Math.max(this.remainingMs / 3, SHORTEST_PAUSE_MS), this.#released.signal);
      if (this.#released.signal.aborted) return;
      try {
        this.#adopt(await this.#callInTime<Extension>("extend", {}, Infinity));
      } catch (error) {
        const isGone = error instanceof LeaseExpiredError || error instanceof NotFoundError;
        if (isGone || this.remainingMs <= 0) {
          this.abort(error);
          return;
        }
      }
    }
  }

  /**
   * Tries until the lease or `retryMs` runs out. Each of these calls is safe to repeat.
   *
   * The first attempt may only be slow, so others join it once it has had its share of the time.
   * Those are cut off after theirs: `fetch` cannot be asked for a new connection, but it replaces
   * one that was cut off, and uses that before the rest of its pool, which may all be dead.
   */
  async #callInTime<T>(verb: Verb | "extend", fields: object, retryMs: number): Promise<T> {
    const body = { ...fields, deliveryToken: this.#token };
    const deadline = Math.min(this.#expiresAt, performance.now() + retryMs);
    const shareMs = Math.min(Math.max(this.remainingMs / 5, SHORTEST_SHARE_MS), LONGEST_SHARE_MS);
    const ended = new AbortController();
    const call = {
      body,
      trace: this.#trace,
      expects: PROOFS[verb],
      retryMs: 0,
      signal: ended.signal,
    };
    const stopListening = onAbort(this.#cut.signal, () => {
      ended.abort(this.#cut.signal.reason);
    });
    const pending = new Set<Promise<{ answer: T } | { error: unknown }>>();
    try {
      for (let attempts = 1; ; attempts++) {
        const begun = performance.now();
        const isLast = begun >= deadline;
        const allowedMs = isLast ? Math.max(this.remainingMs, LAST_ATTEMPT_MS) : shareMs;
        const outlastsShare = attempts === 1 && !isLast;
        const timeoutMs = outlastsShare ? undefined : allowedMs;
        const attempt = this.#transport
          .call<T>("POST", `/v1/queue/${verb}`, { ...call, timeoutMs })
          .then(
            (answer) => ({ answer }),
            (error: unknown) => {
              pending.delete(attempt);
              return { error };
            },
          );
        pending.add(attempt);
        const overdue = outlastsShare ? [pause(allowedMs, ended.signal)] : [];
        const outcome = await Promise.race([...pending, ...overdue]);
        ended.signal.throwIfAborted();
        if (!outcome) continue;
        if ("answer" in outcome) return outcome.answer;
        const { error } = outcome;
        if (isLast || error instanceof InputError || this.#transport.isFinal(error)) throw error;
        const delayMs = Math.min(retryDelay(attempts, error), this.remainingMs / 4);
        await pause(Math.max(begun + delayMs - performance.now(), SHORTEST_PAUSE_MS), ended.signal);
      }
    } finally {
      ended.abort();
      stopListening();
    }
  }

  #adopt({ deliveryToken, leaseExpiresAt }: Extension): void {
    this.#token = deliveryToken;
    this.#expiresAt = performance.now() + this.#transport.clock.msUntil(leaseExpiresAt);
  }
}
