// Calls to the tenant API, which is the console's only source of data.

import { parseKeepingPayloads } from "./json.js";
import { signOut, token } from "./session.js";

/** The server's root, including any prefix that a proxy has added. */
export const ROOT = new URL("..", import.meta.url);

const PAGE = 1000;
/** The most things of one kind that the console lists. */
const MAX_LISTED = 10_000;
/** Longer than the server works on any call. */
const TIMEOUT_MS = 60_000;

/** Fires `write` after each call that may have changed something. */
export const apiEvents = new EventTarget();

/** An answer that is not a success. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** A write that got no answer, or none that says whether it was done. */
export class Unanswered extends Error {}

/**
 * @param {unknown} error
 * @param {...number} statuses
 */
export function isRefusal(error, ...statuses) {
  return error instanceof Refusal && statuses.includes(error.status);
}

/**
 * What a call gives, or null if it is refused with one of these statuses.
 * @template T
 * @param {Promise<T>} call
 * @param {...number} statuses
 */
export const unless = (call, ...statuses) =>
  call.catch((error) => (isRefusal(error, ...statuses) ? null : Promise.reject(error)));

/**
 * A template tag for a path under `/v1/`, in which each value stays within its own segment.
 * @param {TemplateStringsArray} parts
 * @param {...(string | number | bigint)} values
 */
export function path(parts, ...values) {
  const segments = values.map((value) => {
    // A browser resolves these two however they are encoded, which would name another route.
    if (value === "." || value === "..") throw new Refusal(400, `"${value}" is not a valid name`);
    return encodeURIComponent(String(value));
  });
  return String.raw(parts, ...segments);
}

/**
 * @param {string} method
 * @param {string} route
 * @param {object} options
 * @param {string} [options.body]
 * @param {AbortSignal} [options.signal]
 * @param {Record<string, string>} [options.headers]
 * @param {string} [options.as] A token to use instead of the session's.
 * @param {boolean} [options.isEndless] Lifts the time limit, for an event stream.
 */
export async function send(method, route, { body, signal, headers, as, isEndless } = {}) {
  const bearer = as ?? token();
  const limits = [signal ?? [], isEndless ? [] : AbortSignal.timeout(TIMEOUT_MS)].flat();
  let response;
  try {
    response = await fetch(new URL(`v1/${route}`, ROOT), {
      method,
      body,
      signal: AbortSignal.any(limits),
      cache: "no-store",
      headers: { ...headers, authorization: `Bearer ${bearer}` },
    });
  } catch (cause) {
    signal?.throwIfAborted();
    throw noAnswer(method, cause);
  } finally {
    if (method !== "GET") apiEvents.dispatchEvent(new Event("write"));
  }
  if (response.ok) return response;
  const problem = await response.json().catch(() => null);
  const detail = problem?.detail ?? `the server answered ${response.status}`;
  if (response.status === 401 && bearer === token()) signOut(`You were signed out: ${detail}`);
  // A proxy's 502 or 504 and the server's 503 can each follow a write that was stored.
  if (method !== "GET" && response.status >= 500) {
    throw new Unanswered(`${detail}, so this may or may not have been done`);
  }
  throw new Refusal(response.status, detail);
}

/**
 * @param {string} method
 * @param {unknown} cause
 */
const noAnswer = (method, cause) =>
  method === "GET"
    ? new Error("The server cannot be reached", { cause })
    : new Unanswered("No answer came, so this may or may not have been done", { cause });

/**
 * The text of an answer, which can also be lost after its head has come.
 * @param {string} method
 * @param {string} route
 * @param {{ body?: string, signal?: AbortSignal }} options
 */
export async function fetchText(method, route, options) {
  const response = await send(method, route, options);
  return response.text().catch((cause) => Promise.reject(noAnswer(method, cause)));
}

/**
 * @param {string} route
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function get(route, signal) {
  return JSON.parse(await fetchText("GET", route, { signal }));
}

/**
 * A `GET` of messages, whose payloads stay JSON text.
 * @param {string} route
 * @param {number} level As for `parseKeepingPayloads`.
 * @param {AbortSignal} [signal]
 */
export async function getKeepingPayloads(route, level, signal) {
  return parseKeepingPayloads(await fetchText("GET", route, { signal }), level);
}

/**
 * @param {"POST" | "PUT" | "DELETE"} method
 * @param {string} route
 * @param {object | string} [body] A string is JSON already.
 * @returns {Promise<any>}
 */
export async function write(method, route, body) {
  const text = typeof body === "string" ? body : JSON.stringify(body);
  return JSON.parse((await fetchText(method, route, { body: text })) || "null");
}

/**
 * @template T
 * @typedef {{ items: T[], total: number }} Listed
 */

/**
 * Every page of a list, up to `MAX_LISTED` items.
 * @param {string} route
 * @param {string} field
 * @param {AbortSignal} [signal]
 * @returns {Promise<Listed<any>>}
 */
export async function getAll(route, field, signal) {
  // By name, since a creation between two pages would otherwise show an item twice.
  const items = new Map();
  let total = 1;
  for (let offset = 0; offset < Math.min(total, MAX_LISTED);) {
    const page = await get(`${route}?limit=${PAGE}&offset=${offset}`, signal);
    for (const item of page[field]) items.set(item.name ?? item.bucket, item);
    total = page.total;
    // A page of large items stops short.
    offset += page[field].length || PAGE;
  }
  return { items: [...items.values()], total };
}

/**
 * A `PUT` both makes and changes, so a form for something new checks that its name is free.
 * @param {string} route
 * @param {string} name
 */
export async function refuseIfPresent(route, name) {
  if (await unless(get(route), 404)) throw new Error(`The name ${name} is taken`);
}
