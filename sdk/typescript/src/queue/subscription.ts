// A topic's messages in order, with no gap or repeat across reconnects. The socket is read only as
// fast as the caller iterates.

import { ConnectionError, isTransient } from "../errors.js";
import { onAbort, pause } from "../time.js";
import { abortAfter, type Call, path, retryDelay, type Transport } from "../transport.js";
import { EventParser, type ServerEvent } from "./events.js";
import type { Message } from "./types.js";

export interface SubscribeOptions {
  /** Starts with the oldest message, not the next new one. */
  fromBeginning?: boolean | undefined;
  /** Starts after this offset. */
  after?: string | undefined;
  /** Waits for a topic that does not exist, which is otherwise a `NotFoundError`. */
  wait?: boolean | undefined;
  /** Ends the iteration, as `close()` does. */
  signal?: AbortSignal | undefined;
}

/** Connects when it is made, and can be iterated once. Leaving the loop closes it. */
export interface Subscription<T> extends AsyncIterable<T> {
  /** Resolves once connected: whatever is published from then on is seen. */
  readonly ready: Promise<void>;
  readonly close: () => void;
}

/** Several missed keep-alives. */
const LONGEST_SILENCE_MS = 60_000;

type Connection = AsyncGenerator<ServerEvent, void>;

export class TopicSubscription<T> implements Subscription<Message<T>> {
  readonly ready: Promise<void>;
  readonly #transport: Transport;
  readonly #route: string;
  readonly #query: Call["query"];
  readonly #closed = new AbortController();
  readonly #messages: AsyncGenerator<Message<T>, void>;
  #position: string | undefined;
  #attempt = new AbortController();

  constructor(transport: Transport, topic: string, options: SubscribeOptions) {
    this.#transport = transport;
    this.#route = path`/v1/queue/topic/${topic}/stream`;
    this.#query = { fromBeginning: options.fromBeginning ?? false, wait: options.wait };
    this.#position = options.after;
    onAbort(this.#closed.signal, onAbort(options.signal, this.close));
    const first = this.#connect(true);
    this.ready = first.then(() => undefined);
    // Iterating reports the same failure, so nobody has to await `ready`.
    this.ready.catch(() => undefined);
    this.#messages = this.#follow(first);
  }

  readonly close = (): void => {
    this.#closed.abort();
    this.#attempt.abort();
  };

  [Symbol.asyncIterator](): AsyncIterator<Message<T>> {
    return {
      next: () => this.#messages.next(),
      // A generator would hear of this only after its next message, and not at all before its first.
      return: () => {
        this.close();
        return this.#messages.return();
      },
    };
  }

  async *#follow(first: Promise<Connection | undefined>): AsyncGenerator<Message<T>, void> {
    try {
      for (let connection = await first; connection; connection = await this.#connect(false)) {
        for await (const { type, id, data } of connection) {
          if (this.#closed.signal.aborted) return;
          this.#position = id ?? this.#position;
          if (type === "message" && data) yield JSON.parse(data) as Message<T>;
        }
        await pause(retryDelay(1, undefined), this.#closed.signal);
      }
    } finally {
      this.close();
    }
  }

  /** Resolves with nothing once closed. The first connection is retried only as any read is. */
  async #connect(isFirst: boolean): Promise<Connection | undefined> {
    const deadline = performance.now() + this.#transport.retryMs;
    for (let failures = 1; !this.#closed.signal.aborted; failures++) {
      try {
        return await this.#open();
      } catch (error) {
        if (this.#isClosed()) break;
        const delayMs = retryDelay(failures, error);
        const givesUp = isFirst
          ? !isTransient(error) || performance.now() + delayMs > deadline
          : this.#transport.isFinal(error);
        if (givesUp) {
          this.close();
          throw error;
        }
        await pause(delayMs, this.#closed.signal);
      }
    }
    return undefined;
  }

  #isClosed(): boolean {
    return this.#closed.signal.aborted;
  }

  async #open(): Promise<Connection> {
    const attempt = (this.#attempt = new AbortController());
    const headers: Record<string, string> = { accept: "text/event-stream" };
    if (this.#position !== undefined) headers["last-event-id"] = this.#position;
    const response = await this.#transport.open(this.#route, this.#query, headers, attempt);
    if (!response.body || !response.headers.get("content-type")?.startsWith("text/event-stream")) {
      attempt.abort();
      throw new ConnectionError("the answer is not an event stream");
    }
    const connection = events(response.body, attempt);
    // The first event says where the stream starts. A broken connection discards what is unread,
    // so it is taken now: without it, the next connection could leave a gap.
    const opening = await connection.next();
    if (opening.done) throw new ConnectionError("the event stream ended before it began");
    return (async function* () {
      yield opening.value;
      yield* connection;
    })();
  }
}

/** Ends when the connection does, for whatever reason: the next one finds out what is wrong. */
async function* events(body: ReadableStream<Uint8Array>, attempt: AbortController): Connection {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  const parser = new EventParser();
  for (;;) {
    const cancelTimeout = abortAfter(LONGEST_SILENCE_MS, attempt);
    const chunk = await reader.read().catch(() => undefined);
    cancelTimeout();
    if (chunk?.value === undefined) return;
    yield* parser.push(chunk.value);
  }
}
