import { InputError, known, signalOf } from "./input.js";
import { type CallOptions, type Page, paged, path, type Transport } from "./transport.js";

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

export interface ListedBucket extends Bucket {
  /** 0 is no limit. */
  maxValue: number;
  bytes: number;
}

export interface ListKeysOptions extends CallOptions {
  prefix?: string | undefined;
  /** The `next` of the page before. */
  after?: string | undefined;
  /** 1 to 1000. Default 100. */
  limit?: number | undefined;
}

export interface WriteOptions extends CallOptions {
  /** Rejects with `RevisionMismatchError` unless the key is at this one. 0: it has no value. */
  revision?: number | undefined;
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

  async listBuckets(page: Page = {}): Promise<{ buckets: ListedBucket[]; total: number }> {
    return this.#transport.call("GET", "/v1/kv", { ...paged(page), expects: "buckets" });
  }

  /** The keys that have a value, sorted. A page may be short: only one with no `next` is the last. */
  async listKeys(
    bucket: string,
    options: ListKeysOptions = {},
  ): Promise<{ keys: string[]; next?: string }> {
    // With no query at all, the bucket "health" would be the server's probe.
    const {
      signal,
      limit = 100,
      ...query
    } = known(options, ["prefix", "after", "limit", "signal"]);
    const call = { query: { ...query, limit }, expects: "keys", signal };
    return this.#transport.call("GET", path`/v1/kv/${bucket}`, call);
  }

  async put(
    bucket: string,
    key: string,
    value: string,
    options: WriteOptions = {},
  ): Promise<{ revision: number }> {
    const { signal, revision } = known(options, ["revision", "signal"]);
    // The server would read null or undefined as no value, and store an empty one.
    if (typeof value !== "string") throw new InputError("a value must be a string");
    const call = { body: { value, revision }, expects: "revision", signal };
    return this.#transport.call("PUT", path`/v1/kv/${bucket}/${key}`, call);
  }

  /** Rejects with `NotFoundError` if the key has no value. */
  async get(bucket: string, key: string, options: CallOptions = {}): Promise<Entry> {
    const call = { expects: "revision", signal: signalOf(options) };
    return this.#transport.call("GET", path`/v1/kv/${bucket}/${key}`, call);
  }

  async delete(bucket: string, key: string, options: WriteOptions = {}): Promise<void> {
    const { signal, ...query } = known(options, ["revision", "signal"]);
    await this.#transport.call("DELETE", path`/v1/kv/${bucket}/${key}`, { query, signal });
  }

  /** The retained revisions, oldest first, deletions included. */
  async history(bucket: string, key: string, options: CallOptions = {}): Promise<Entry[]> {
    const signal = signalOf(options);
    const route = path`/v1/kv/${bucket}/${key}/history`;
    return (await this.#transport.call<{ data: Entry[] }>("GET", route, { signal })).data;
  }
}
