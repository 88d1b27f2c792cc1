import {
  ApiError,
  BuslaneError,
  ConnectionError,
  isTransient,
  UnavailableError,
} from "../errors.js";
import { InputError } from "../input.js";
import { invalid } from "./leases.js";

export type ProtocolVersion = 1 | 2;

/** A failure of `ctx.queueBus`, under the code that the host's protocol version gives it. */
export class QueueBusError extends BuslaneError {
  readonly code: string;
  readonly status: number;
  readonly retriable: boolean;
  readonly requestId: string | undefined;
  readonly details = { service: "queueBus" } as const;

  /** @internal */
  constructor(cause: ApiError | ConnectionError, version: ProtocolVersion) {
    super(cause.message, { cause });
    const failure = classify(cause);
    [this.status, this.code] = version === 1 ? failure.v1 : failure.v2;
    this.retriable = this.status >= 500 || isTransient(cause);
    this.requestId = cause instanceof ApiError ? cause.requestId : undefined;
  }
}

type Failure = Record<"v1" | "v2", readonly [status: number, code: string]>;

function classify(cause: ApiError | ConnectionError): Failure {
  if (!(cause instanceof ApiError) || cause instanceof UnavailableError || cause.status >= 500) {
    return { v1: [503, "queue_backend_unavailable"], v2: [502, "upstream_unavailable"] };
  }
  const own = [cause.status, cause.code] as const;
  if (cause.status === 404 || cause.status === 410) return { v1: own, v2: [404, "not_found"] };
  if (cause.status === 400) {
    return { v1: [400, "validation_error"], v2: [400, "validation_error"] };
  }
  return { v1: own, v2: own };
}

export function translate(error: unknown, version: ProtocolVersion): unknown {
  if (error instanceof InputError) return new QueueBusError(invalid(error.message), version);
  const isOurs = error instanceof ApiError || error instanceof ConnectionError;
  return isOurs ? new QueueBusError(error, version) : error;
}
