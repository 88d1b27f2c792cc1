import { known, plainHeaders } from "./input.js";
import type { CallOptions, Transport } from "./transport.js";

export interface SubjectOptions extends CallOptions {
  headers?: Record<string, string> | undefined;
}

export interface SubjectPublishOptions extends SubjectOptions {
  /** Sent as `Nats-Msg-Id`, so that a stream stores the message once. It turns retries on. */
  dedupId?: string | undefined;
}

export interface RequestOptions extends SubjectOptions {
  /** How long the server waits for the reply. Default 5000, at most 30000. */
  timeoutMs?: number | undefined;
}

/** `stream` and `seq` are present when a stream stored the message. */
export interface Receipt {
  ok: true;
  stream?: string;
  seq?: number;
  duplicate?: true;
}

export interface Reply {
  subject: string;
  data: string;
  headers?: Record<string, string[]>;
}

const LONGEST_REQUEST_MS = 30_000;

/** `/v1/pubsub`: publish and request on subjects. */
export class Pubsub {
  readonly #transport: Transport;

  /** @internal */
  constructor(transport: Transport) {
    this.#transport = transport;
  }

  /** Without a `dedupId`, a publish whose answer is lost is not sent again. */
  async publish(subject: string, data = "", options: SubjectPublishOptions = {}): Promise<Receipt> {
    const { dedupId, signal } = known(options, ["headers", "dedupId", "signal"]);
    const headers = {
      ...plainHeaders(options.headers),
      ...(dedupId ? { "Nats-Msg-Id": dedupId } : {}),
    };
    const body = { subject, data, headers };
    const repeatable = Boolean(headers["Nats-Msg-Id"]);
    const call = { body, repeatable, expects: "ok", signal };
    return this.#transport.call("POST", "/v1/pubsub/publish", call);
  }

  /** Rejects with `NotFoundError` if nobody subscribes, and `WaitTimeoutError` if nobody replies. */
  async request(subject: string, data = "", options: RequestOptions = {}): Promise<Reply> {
    const { signal, ...rest } = known(options, ["headers", "timeoutMs", "signal"]);
    const call = { body: { ...rest, subject, data }, waitMs: LONGEST_REQUEST_MS, signal };
    return this.#transport.call("POST", "/v1/pubsub/request", call);
  }
}
