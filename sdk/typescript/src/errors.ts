/** The base of every failure that a call to buslane can end in. */
export class BuslaneError extends Error {
  override get name(): string {
    return this.constructor.name;
  }
}

/** No usable answer came. The request may or may not have taken effect. */
export class ConnectionError extends BuslaneError {}

/** The body of a refusal, and of a failed entry in a batch. */
export interface Problem {
  status: number;
  code: string;
  detail: string;
}

/** The server answered with a refusal. */
export class ApiError extends BuslaneError implements Problem {
  readonly status: number;
  /** A stable word for programs; `unknown` when something in between answered. */
  readonly code: string;
  readonly detail: string;
  /** The `Retry-After` header, when there was one. */
  readonly retryAfterMs: number | undefined;
  /** The `X-Request-Id` header, which finds the request in the server's log. */
  readonly requestId: string | undefined;

  constructor({ status, code, detail }: Problem, retryAfterMs?: number, requestId?: string) {
    super(`${detail} (${status} ${code})`);
    this.status = status;
    this.code = code;
    this.detail = detail;
    this.retryAfterMs = retryAfterMs;
    this.requestId = requestId;
  }
}

/** 400: bad input. */
export class BadRequestError extends ApiError {}
/** 401: the token is missing, invalid or expired. */
export class UnauthenticatedError extends ApiError {}
/** 403: the token may not do this. */
export class ForbiddenError extends ApiError {}
/** 404: no such thing in this org. */
export class NotFoundError extends ApiError {}
/** 408: no reply or message came within the wait. */
export class WaitTimeoutError extends ApiError {}
/** 409: the name is taken, or an earlier entry of the batch with this key failed. */
export class ConflictError extends ApiError {}
/** 410: the lease has run out or was voided. The message was left alone. */
export class LeaseExpiredError extends ApiError {}
/** 412: the key is not at the revision that was given, and nothing changed. */
export class RevisionMismatchError extends ApiError {}
/** 413: the body or payload is above the ceiling. */
export class TooLargeError extends ApiError {}
/** 429: over a rate (`retryAfterMs` is set) or a quota, or the topic is full. */
export class LimitError extends ApiError {}
/** 502, 503, 504, or a proxy's answer: the server, its bus or a bound backend is unreachable. */
export class UnavailableError extends ApiError {}

const FOREIGN = "unknown";

const BY_STATUS: Partial<Record<number, typeof ApiError>> = {
  400: BadRequestError,
  401: UnauthenticatedError,
  403: ForbiddenError,
  404: NotFoundError,
  408: WaitTimeoutError,
  409: ConflictError,
  410: LeaseExpiredError,
  412: RevisionMismatchError,
  413: TooLargeError,
  429: LimitError,
  502: UnavailableError,
  503: UnavailableError,
  504: UnavailableError,
};

export function refusal(problem: Problem, retryAfterMs?: number, requestId?: string): ApiError {
  return new (BY_STATUS[problem.status] ?? ApiError)(problem, retryAfterMs, requestId);
}

/** A proxy's 404 says nothing of keys or topics. Its limits on size and rate are real. */
export function foreignRefusal(
  status: number,
  retryAfterMs?: number,
  requestId?: string,
): ApiError {
  const problem = { status, code: FOREIGN, detail: "the answer did not come from buslane's API" };
  if (status === 413 || status === 429) return refusal(problem, retryAfterMs, requestId);
  return new UnavailableError(problem, retryAfterMs, requestId);
}

/** Whether a worker or a subscription should give up. Only buslane's own refusal can say so. */
export function isFinal(error: unknown, renewsToken: boolean): boolean {
  if (!(error instanceof ApiError) || error.code === FOREIGN) return false;
  if (error.status === 401) return !renewsToken;
  return error.status < 500 && error.status !== 408 && error.status !== 429;
}

/** Whether the same request may succeed a little later, with nobody stepping in. */
export function isTransient(error: unknown): boolean {
  return error instanceof ConnectionError || error instanceof UnavailableError || isOverRate(error);
}

export function isOverRate(error: unknown): boolean {
  return error instanceof LimitError && error.retryAfterMs !== undefined;
}
