// Field names are the wire's. Durations are text such as "30s" or "7d", and times are RFC 3339.

import { asOptions, InputError, known, signalOf } from "./input.js";
import { type CallOptions, type Page, paged, path, type Transport } from "./transport.js";

export interface StreamSettings {
  subjects?: string[];
  retention?: "limits" | "interest" | "workqueue";
  storage?: "file" | "memory";
  max_msgs?: number;
  max_bytes?: number;
  max_age?: string;
  max_msg_size?: number;
  num_replicas?: number;
}

export interface Stream {
  name: string;
  config: Required<StreamSettings> & { name: string };
  state: {
    messages: number;
    bytes: number;
    first_seq: number;
    first_ts: string;
    last_seq: number;
    last_ts: string;
    consumer_count: number;
    num_subjects: number;
    num_deleted: number;
  };
  created: string;
}

export interface ConsumerSettings {
  filter_subject?: string;
  ack_policy?: "explicit" | "all" | "none";
  deliver_policy?:
    "all" | "last" | "new" | "by_start_sequence" | "by_start_time" | "last_per_subject";
  opt_start_seq?: number;
  opt_start_time?: string | null;
  ack_wait?: string;
  max_deliver?: number;
  max_ack_pending?: number;
  replay_policy?: "instant" | "original";
  description?: string;
}

export interface Consumer {
  name: string;
  stream_name: string;
  config: Required<ConsumerSettings> & { durable_name: string };
  delivered: { consumer_seq: number; stream_seq: number };
  ack_floor: { consumer_seq: number; stream_seq: number };
  num_pending: number;
  num_ack_pending: number;
  num_redelivered: number;
  num_waiting: number;
  created: string;
}

export interface StoredMessage {
  subject: string;
  data: string;
  headers?: Record<string, string[]>;
  sequence: number;
  timestamp: string;
}

export interface PulledMessage extends StoredMessage {
  num_delivered: number;
  /** Omitted at 0. */
  num_pending?: number;
}

/** A walk over a subject, the newest message on one, or one message by its sequence. */
export type MessageSelector =
  | { next_by_subject: string; seq?: number; limit?: number }
  | { last_by_subject: string }
  | { seq: number };

export interface PurgeOptions extends CallOptions {
  filter?: string;
  keep?: number;
}

export interface PullOptions extends CallOptions {
  /** 1 to 1000. Default 1. */
  batch?: number;
  /** Default "30s", at most "60s". */
  expires?: string;
  no_wait?: boolean;
}

export interface Health {
  status: "ok" | "degraded";
  version: string;
  uptime: string;
}

export interface Info {
  server_id: string;
  server_name: string;
  version: string;
  jetstream: boolean;
  max_payload: number;
  streams: number;
}

const LONGEST_PULL_MS = 60_000;
const SELECTORS = ["next_by_subject", "last_by_subject", "seq", "limit", "signal"];
const ANSWER_FIELDS = [
  "name",
  "config",
  "state",
  "created",
  "stream_name",
  "delivered",
  "ack_floor",
  "num_pending",
  "num_ack_pending",
  "num_redelivered",
  "num_waiting",
];
// Each has the name too, so that a `config` can be passed back. The argument's name counts.
const STREAM_OPTIONS = [
  "name",
  "subjects",
  "retention",
  "storage",
  "max_msgs",
  "max_bytes",
  "max_age",
  "max_msg_size",
  "num_replicas",
  "signal",
];
const CONSUMER_OPTIONS = [
  "durable_name",
  "filter_subject",
  "ack_policy",
  "deliver_policy",
  "opt_start_seq",
  "opt_start_time",
  "ack_wait",
  "max_deliver",
  "max_ack_pending",
  "replay_policy",
  "description",
  "signal",
];

/** `/v1/mq`: streams that capture subjects, and their pull consumers. */
export class Mq {
  readonly #transport: Transport;

  /** @internal */
  constructor(transport: Transport) {
    this.#transport = transport;
  }

  async health(options: CallOptions = {}): Promise<Health> {
    const signal = signalOf(options);
    return this.#transport.call("GET", "/v1/mq/health", { signal, retryMs: 0 });
  }

  async info(options: CallOptions = {}): Promise<Info> {
    return this.#transport.call("GET", "/v1/mq/info", { signal: signalOf(options) });
  }

  async listStreams(page: Page = {}): Promise<{
    streams: Stream[];
    total: number;
  }> {
    return this.#transport.call("GET", "/v1/mq/stream", paged(page));
  }

  async createStream(name: string, options: StreamSettings & CallOptions = {}): Promise<Stream> {
    const { signal, ...settings } = knownSettings(options, STREAM_OPTIONS);
    const body = { ...settings, name };
    return this.#transport.call("POST", "/v1/mq/stream", { body, repeatable: true, signal });
  }

  async getStream(name: string, options: CallOptions = {}): Promise<Stream> {
    return this.#transport.call("GET", path`/v1/mq/stream/${name}`, { signal: signalOf(options) });
  }

  /** Replaces the whole configuration: an absent setting returns to its default. */
  async updateStream(name: string, options: StreamSettings & CallOptions): Promise<Stream> {
    if (typeof name === "object")
      throw new InputError("write updateStream(stream.name, stream.config)");
    const { signal, ...body } = knownSettings(options, STREAM_OPTIONS);
    const call = { body, repeatable: true, signal };
    return this.#transport.call("PUT", path`/v1/mq/stream/${name}`, call);
  }

  async deleteStream(name: string, options: CallOptions = {}): Promise<void> {
    await this.#transport.call("DELETE", path`/v1/mq/stream/${name}`, {
      signal: signalOf(options),
    });
  }

  async purge(stream: string, options: PurgeOptions = {}): Promise<{ purged: number }> {
    const { signal, ...body } = known(options, ["filter", "keep", "signal"]);
    return this.#transport.call("POST", path`/v1/mq/stream/${stream}/purge`, { body, signal });
  }

  /** Reads stored messages without moving any consumer. */
  async read(stream: string, options: MessageSelector & CallOptions): Promise<StoredMessage[]> {
    const { signal, ...query } = known(options, SELECTORS);
    const route = path`/v1/mq/stream/${stream}/message`;
    const answer = this.#transport.call<{ messages: StoredMessage[] }>("GET", route, {
      query,
      signal,
    });
    return (await answer).messages;
  }

  async deleteMessage(stream: string, seq: number, options: CallOptions = {}): Promise<void> {
    await this.#transport.call("DELETE", path`/v1/mq/stream/${stream}/message/${seq}`, {
      signal: signalOf(options),
    });
  }

  async listConsumers(
    stream: string,
    page: Page = {},
  ): Promise<{ consumers: Consumer[]; total: number }> {
    return this.#transport.call("GET", path`/v1/mq/stream/${stream}/consumer`, paged(page));
  }

  async createConsumer(
    stream: string,
    name: string,
    options: ConsumerSettings & CallOptions = {},
  ): Promise<Consumer> {
    const { signal, ...settings } = knownSettings(options, CONSUMER_OPTIONS);
    const call = { body: { ...settings, durable_name: name }, repeatable: true, signal };
    return this.#transport.call("POST", path`/v1/mq/stream/${stream}/consumer`, call);
  }

  async getConsumer(stream: string, name: string, options: CallOptions = {}): Promise<Consumer> {
    return this.#transport.call("GET", path`/v1/mq/stream/${stream}/consumer/${name}`, {
      signal: signalOf(options),
    });
  }

  async deleteConsumer(stream: string, name: string, options: CallOptions = {}): Promise<void> {
    const signal = signalOf(options);
    const route = path`/v1/mq/stream/${stream}/consumer/${name}`;
    await this.#transport.call("DELETE", route, { signal });
  }

  /**
   * Takes messages and acknowledges them at once; to acknowledge after processing, use a queue.
   * Rejects with `WaitTimeoutError` if none came, unless `no_wait` is set.
   */
  async pull(
    stream: string,
    consumer: string,
    options: PullOptions = {},
  ): Promise<PulledMessage[]> {
    const { signal, ...body } = known(options, ["batch", "expires", "no_wait", "signal"]);
    const route = path`/v1/mq/stream/${stream}/consumer/${consumer}/next`;
    const call = { body, waitMs: body.no_wait ? 0 : LONGEST_PULL_MS, signal };
    const answer = this.#transport.call<{ messages: PulledMessage[] }>("POST", route, call);
    return (await answer).messages;
  }
}

/** A whole `Stream` or `Consumer` holds its settings in `config`, where they would be ignored. */
function knownSettings<T extends object>(options: T, keys: readonly string[]): T {
  const { config } = asOptions<{ config?: unknown }>(options);
  if (typeof config !== "object" || config === null) return known(options, keys);
  if (Object.keys(config).some((key) => !(key in options))) {
    throw new InputError("config is not an option here; pass its contents, as in stream.config");
  }
  // As in `{ ...stream, ...stream.config }`, which loses nothing.
  return known(options, [...keys, ...ANSWER_FIELDS]);
}
