// Every request passes through here. It has a deadline, ends in a typed error, and is sent again
// only if that cannot repeat its effect.

import {
  ApiError,
  ConnectionError,
  foreignRefusal,
  isFinal,
  isOverRate,
  isTransient,
  type Problem,
  refusal,
} from "./errors.js";
import { InputError, known, refuseNearMisses, toJson } from "./input.js";
import { after, backoff, onAbort, pause, ServerClock, wholeNumber } from "./time.js";
import { checkToken, type Token, tokenSource, variable } from "./token.js";
import { type TraceContext, traceHeaders } from "./trace.js";

export interface ClientOptions {
  /** Where the API is served. Default: `BUSLANE_URL`, or else `http://127.0.0.1:8000`. */
  url?: string | undefined;
  /**
   * A token, or `env:NAME`; or `file:PATH` or a function, which are read before every request.
   * Default: `BUSLANE_TOKEN`.
   */
  token?: string | (() => string | Promise<string>);
  /** How long one attempt may take, on top of any wait it asks for. Default 15000. */
  timeoutMs?: number | undefined;
  /**
   * No retry starts later than this after a call began; 0 turns retries off. Default 30000.
   * Keep it below the `dedupWindowMs` of the topics you publish to.
   */
  retryMs?: number | undefined;
  /** Replaces the global `fetch`. */
  fetch?: typeof fetch | undefined;
}

export interface CallOptions {
  /** Ends the call, which rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
}

export interface Page extends CallOptions {
  /** 1 to 1000. Default 100. */
  limit?: number | undefined;
  offset?: number | undefined;
}

export interface Call extends CallOptions {
  query?: Record<string, string | number | boolean | undefined>;
  body?: object;
  /** In place of that of the delivery being handled. */
  trace?: TraceContext;
  /** Sending it twice does no more than sending it once. True of every GET. */
  repeatable?: boolean;
  /** A member of buslane's answer, without which a proxy's 200 could pass for it. */
  expects?: string;
  /** How long the server was asked to hold the request. */
  waitMs?: number | undefined;
  timeoutMs?: number | undefined;
  retryMs?: number;
}

type Method = "GET" | "POST" | "PUT" | "DELETE";

const CLIENT_OPTIONS = ["url", "token", "timeoutMs", "retryMs", "fetch"];
const LONGEST_RETRY_AFTER_MS = 60_000;

/** By answer, since a batch's 200 can hold refusals. */
const requestIds = new WeakMap<object, string | undefined>();

/** A path template whose values each stay one segment. */
export function path(fixed: TemplateStringsArray, ...names: (string | number)[]): string {
  const segments = names.map((name: unknown) => {
    // URL parsing drops these, which would turn "delete this group" into "delete its topic".
    const vanishes = name === "" || name === "." || name === "..";
    if (vanishes || (typeof name !== "string" && typeof name !== "number")) {
      throw new InputError(`${JSON.stringify(name)} is not a valid name`);
    }
    return encodeURIComponent(name);
  });
  return String.raw(fixed, ...segments);
}

/** The call for one page of a list. */
export function paged(page: Page): Call {
  const { signal, ...query } = known(page, ["limit", "offset", "signal"]);
  return { query, signal };
}

/** The error for a failed entry in this answer to a batch. */
export function entryRefusal(problem: Problem, answer: object): ApiError {
  return refusal(problem, undefined, requestIds.get(answer));
}

/** The wait before trying again after the nth failure in a row. */
export function retryDelay(failures: number, error: unknown): number {
  const asked = error instanceof ApiError ? error.retryAfterMs : undefined;
  return backoff(failures, 250, 5000) + Math.min(asked ?? 0, LONGEST_RETRY_AFTER_MS);
}

export class Transport {
  readonly clock = new ServerClock();
  readonly timeoutMs: number;
  readonly retryMs: number;
  readonly #base: string;
  readonly #token: Token;
  readonly #fetch: typeof fetch | undefined;

  constructor(options: ClientOptions) {
    refuseNearMisses(options, CLIENT_OPTIONS);
    this.#base = baseUrl(options.url ?? variable("BUSLANE_URL") ?? "http://127.0.0.1:8000");
    // A tenant whose token was looked up in vain must not act with the environment's.
    this.#token = tokenSource("token" in options ? options.token : variable("BUSLANE_TOKEN"));
    this.#fetch = options.fetch;
    this.timeoutMs = wholeNumber("timeoutMs", options.timeoutMs ?? 15_000, 1);
    this.retryMs = wholeNumber("retryMs", options.retryMs ?? 30_000, 0);
  }

  isFinal(error: unknown): boolean {
    return isFinal(error, typeof this.#token === "function");
  }

  async call<T>(method: Method, route: string, call: Call = {}): Promise<T> {
    const url = this.#url(route, call.query);
    const body = call.body === undefined ? null : toJson(call.body);
    const mayRetry = (call.repeatable ?? method === "GET") ? isTransient : hadNoEffect;
    const deadline = performance.now() + (call.retryMs ?? this.retryMs);
    for (let failures = 1; ; failures++) {
      try {
        return (await this.#attempt(method, url, body, call)) as T;
      } catch (error) {
        // The reason for an abort may itself look transient, as that of a lost lease does.
        call.signal?.throwIfAborted();
        const delayMs = retryDelay(failures, error);
        if (!mayRetry(error) || performance.now() + delayMs > deadline) throw error;
        await pause(delayMs, call.signal);
      }
    }
  }

  /** One attempt at a GET whose body the caller reads; `attempt` ends it. */
  async open(
    route: string,
    query: Call["query"],
    headers: Record<string, string>,
    attempt: AbortController,
  ): Promise<Response> {
    const cancelTimeout = abortAfter(this.timeoutMs, attempt);
    try {
      const init = { headers: { ...traceHeaders(), ...headers }, signal: attempt.signal };
      return await this.#send(this.#url(route, query), init);
    } finally {
      cancelTimeout();
    }
  }

  async #attempt(method: Method, url: string, body: string | null, call: Call): Promise<unknown> {
    call.signal?.throwIfAborted();
    const attempt = new AbortController();
    const allowedMs =
      Math.min(call.timeoutMs ?? Infinity, this.timeoutMs) + Math.max(call.waitMs ?? 0, 0);
    const cancelTimeout = abortAfter(allowedMs, attempt);
    const stopListening = onAbort(call.signal, () => {
      attempt.abort(call.signal?.reason);
    });
    try {
      const headers = traceHeaders(call.trace);
      if (body !== null) headers["content-type"] = "application/json";
      const sentAt = Date.now();
      const response = await this.#send(url, { method, body, headers, signal: attempt.signal });
      const receivedAt = Date.now();
      if (method === "DELETE" && response.status === 204) return undefined;
      const answer = await overNetwork(response.json(), attempt.signal);
      if (method === "DELETE" || !isAnswer(answer, call.expects)) {
        throw new ConnectionError("the answer did not come from buslane's API");
      }
      this.clock.observe(response.headers.get("date"), sentAt, receivedAt);
      if ("results" in answer) requestIds.set(answer, requestIdOf(response));
      return answer;
    } finally {
      cancelTimeout();
      stopListening();
    }
  }

  async #send(url: string, init: Sending): Promise<Response> {
    const token =
      typeof this.#token === "string"
        ? this.#token
        : checkToken(await unlessAborted(this.#token(), init.signal));
    const headers = { ...init.headers, authorization: `Bearer ${token}` };
    // Following a redirect would turn a publish into a GET.
    const sending = (this.#fetch ?? fetch)(url, { ...init, headers, redirect: "manual" });
    const response = await overNetwork(sending, init.signal);
    if (!response.ok) throw await readRefusal(response);
    return response;
  }

  #url(route: string, query: Call["query"] = {}): string {
    const url = new URL(this.#base + route);
    for (const [name, value] of Object.entries(query)) {
      if (value !== undefined) url.searchParams.set(name, String(value));
    }
    return url.href;
  }
}

interface Sending extends RequestInit {
  headers: Record<string, string>;
  signal: AbortSignal;
}

export function abortAfter(ms: number, attempt: AbortController): () => void {
  return after(ms, () => {
    attempt.abort(new ConnectionError(`no answer from buslane in ${Math.round(ms)} ms`));
  });
}

/** Turns the failure of a network step into a `ConnectionError`, or into the abort's reason. */
async function overNetwork<T>(step: Promise<T>, signal: AbortSignal): Promise<T> {
  try {
    return await step;
  } catch (error) {
    signal.throwIfAborted();
    const root = error instanceof Error && error.cause instanceof Error ? error.cause : error;
    throw new ConnectionError(`no usable answer from buslane: ${String(root)}`, { cause: root });
  }
}

async function unlessAborted<T>(value: T | Promise<T>, signal: AbortSignal): Promise<T> {
  const aborted = new Promise<never>((_, reject) => {
    onAbort(signal, () => {
      reject(signal.reason as Error);
    });
  });
  return Promise.race([value, aborted]);
}

/** True when the server certainly did nothing, so that any request may be sent again. */
function hadNoEffect(error: unknown): boolean {
  if (!(error instanceof ConnectionError)) return isOverRate(error);
  return (error.cause as { code?: unknown } | undefined)?.code === "ECONNREFUSED";
}

function isAnswer(answer: unknown, member: string | undefined): answer is object {
  if (typeof answer !== "object" || answer === null || Array.isArray(answer)) return false;
  return member === undefined || Boolean((answer as Record<string, unknown>)[member]);
}

function requestIdOf(response: Response): string | undefined {
  return response.headers.get("x-request-id") ?? undefined;
}

async function readRefusal(response: Response): Promise<ApiError> {
  const body: unknown = await response.json().catch(() => null);
  const { type, status, code, detail } = (body ?? {}) as Record<string, unknown>;
  const retryAfter = response.headers.get("retry-after") ?? "";
  const retryAfterMs = /^\d+$/.test(retryAfter) ? Number(retryAfter) * 1000 : undefined;
  const isLabelled = response.headers.get("content-type")?.startsWith("application/problem+json");
  const isProblem = (type === "about:blank" || isLabelled) && status === response.status;
  return isProblem && typeof code === "string" && typeof detail === "string"
    ? refusal({ status, code, detail }, retryAfterMs, requestIdOf(response))
    : foreignRefusal(response.status, retryAfterMs, requestIdOf(response));
}

function baseUrl(text: string): string {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password || url.search) {
    throw new TypeError("url must be an http or https address without credentials or a query");
  }
  return url.origin + url.pathname.replace(/\/+$/, "");
}
