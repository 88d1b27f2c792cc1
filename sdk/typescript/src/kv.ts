import { InputError, known, signalOf } from "./input.js";
import { type CallOptions, path, type Transport } from "./transport.js";

export interface BucketSettings {
  /** Revisions kept per key. Default 1, at most 64. */
  history?: number;
  /** Seconds that each revision lives. Default: for ever. */
  ttl?: number;
  /** Bytes per value. */
  maxValue?: number;
}

export interface Bucket {
  bucket: string;
  history: number;
  ttl: number;
  values: number;
}

export interface Entry {
  key: string;
  value: string;
  revision: number;
  created: string;
  operation: "put" | "del" | "purge";
}

/** `/v1/kv`: buckets of text values with revisions. */
export class Kv {
  readonly #transport: Transport;

  /** @internal */
  constructor(transport: Transport) {
    this.#transport = transport;
  }

  async createBucket(bucket: string, options: BucketSettings & CallOptions = {}): Promise<Bucket> {
    const { signal, ...body } = known(options, ["history", "ttl", "maxValue", "signal"]);
    return this.#transport.call("POST", path`/v1/kv/${bucket}`, { body, signal });
  }

  async deleteBucket(bucket: string, options: CallOptions = {}): Promise<void> {
    await this.#transport.call("DELETE", path`/v1/kv/${bucket}`, { signal: signalOf(options) });
  }

  async put(
    bucket: string,
    key: string,
    value: string,
    options: CallOptions = {},
  ): Promise<{ revision: number }> {
    const signal = signalOf(options);
    // The server would read null or undefined as no value, and store an empty one.
    if (typeof value !== "string") throw new InputError("a value must be a string");
    const call = { body: { value }, expects: "revision", signal };
    return this.#transport.call("PUT", path`/v1/kv/${bucket}/${key}`, call);
  }

  /** Rejects with `NotFoundError` if the key has no value. */
  async get(bucket: string, key: string, options: CallOptions = {}): Promise<Entry> {
    const call = { expects: "revision", signal: signalOf(options) };
    return this.#transport.call("GET", path`/v1/kv/${bucket}/${key}`, call);
  }

  async delete(bucket: string, key: string, options: CallOptions = {}): Promise<void> {
    await this.#transport.call("DELETE", path`/v1/kv/${bucket}/${key}`, {
      signal: signalOf(options),
    });
  }

  /** The retained revisions, oldest first, deletions included. */
  async history(bucket: string, key: string, options: CallOptions = {}): Promise<Entry[]> {
    const signal = signalOf(options);
    const route = path`/v1/kv/${bucket}/${key}/history`;
    return (await this.#transport.call<{ data: Entry[] }>("GET", route, { signal })).data;
  }
}
