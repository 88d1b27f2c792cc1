// Calls to the tenant API, which is the console's only source of data.

import { signOut, token } from "./session.js";

/** The server's root, including any prefix that a proxy has added. */
export const ROOT = new URL("..", import.meta.url);

const PAGE = 1000;
/** The most things of one kind that the console lists. */
const MAX_LISTED = 10_000;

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

/**
 * @param {unknown} error
 * @param {...number} statuses
 */
export function isRefusal(error, ...statuses) {
  return error instanceof Refusal && statuses.includes(error.status);
}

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
 * @param {{ body?: string, signal?: AbortSignal, headers?: Record<string, string>, as?: string }} options
 *   `as` is a token to use instead of the session's.
 */
export async function send(method, route, { body, signal, headers, as } = {}) {
  const bearer = as ?? token();
  let response;
  try {
    response = await fetch(new URL(`v1/${route}`, ROOT), {
      method,
      body,
      signal,
      cache: "no-store",
      headers: { ...headers, authorization: `Bearer ${bearer}` },
    });
  } catch (cause) {
    signal?.throwIfAborted();
    throw new Error("The server cannot be reached", { cause });
  } finally {
    if (method !== "GET") apiEvents.dispatchEvent(new Event("write"));
  }
  if (response.ok) return response;
  const problem = await response.json().catch(() => null);
  const detail = problem?.detail ?? `the server answered ${response.status}`;
  if (response.status === 401 && bearer === token()) signOut(`You were signed out: ${detail}`);
  throw new Refusal(response.status, detail);
}

/**
 * @param {string} route
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function get(route, signal) {
  return (await send("GET", route, { signal })).json();
}

/**
 * @param {"POST" | "PUT" | "DELETE"} method
 * @param {string} route
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function write(method, route, body) {
  const response = await send(method, route, { body: body && JSON.stringify(body) });
  return response.status === 204 ? null : response.json();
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
  for (let offset = 0; offset < Math.min(total, MAX_LISTED); offset += PAGE) {
    const page = await get(`${route}?limit=${PAGE}&offset=${offset}`, signal);
    for (const item of page[field]) items.set(item.name, item);
    total = page.total;
  }
  return { items: [...items.values()], total };
}

/**
 * A `PUT` both makes and changes, so a form for something new checks that its name is free.
 * @param {string} route
 * @param {string} name
 */
export async function refuseIfPresent(route, name) {
  try {
    await get(route);
  } catch (error) {
    if (isRefusal(error, 404)) return;
    throw error;
  }
  throw new Error(`The name ${name} is taken`);
}
