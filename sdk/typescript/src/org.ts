import { known, signalOf } from "./input.js";
import type { CallOptions, Transport } from "./transport.js";

export type Scope = "read" | "publish" | "consume" | "admin";

/** What is absent stays as it is in the client's own token. */
export interface TokenSettings {
  scopes?: Scope[];
  /** What the names of subjects, topics, streams and buckets must start with. */
  prefix?: string;
  /** Such as `15m` or `7d`. */
  ttl?: string;
}

export interface MintedToken {
  token: string;
  /** What `buslane token revoke` takes. */
  id: string;
  expiresAt: string;
  scopes: Scope[];
  prefix?: string;
}

export interface TokenInfo {
  org: string;
  /** As the token names them: `admin` includes all, and `consume` includes `read`. */
  scopes: Scope[];
  prefix?: string;
  expiresAt: string;
}

export type Quota =
  | "disk_bytes"
  | "memory_bytes"
  | "index_bytes"
  | "streams"
  | "topics"
  | "buckets"
  | "consumers"
  | "triggers"
  | "schedules"
  | "parked_requests"
  | "nats_connections";

export interface Usage {
  org: string;
  usage: Record<Quota, number>;
  /** `null` is unlimited. */
  limits: Record<Quota | "requests_per_second", number | null>;
}

/** `/v1/token` and `/v1/usage`. */
export class Org {
  readonly #transport: Transport;

  /** @internal */
  constructor(transport: Transport) {
    this.#transport = transport;
  }

  /** A token that is no wider and no longer-lived than the client's own. */
  async mintToken(options: TokenSettings & CallOptions = {}): Promise<MintedToken> {
    const { signal, ...body } = known(options, ["scopes", "scope", "prefix", "ttl", "signal"]);
    return this.#transport.call("POST", "/v1/token", { body, expects: "token", signal });
  }

  /** What the client's own token allows. */
  async describeToken(options: CallOptions = {}): Promise<TokenInfo> {
    return this.#transport.call("GET", "/v1/token", { expects: "org", signal: signalOf(options) });
  }

  /** What the org holds now, and its quotas. */
  async usage(options: CallOptions = {}): Promise<Usage> {
    return this.#transport.call("GET", "/v1/usage", { signal: signalOf(options) });
  }
}
