// What the session's token is and may do. This decides only what is offered: the server enforces it.

import { get } from "./api.js";
import { token } from "./session.js";

/** @import { Access, Scope } from "./types.js" */

const ACCESS = "buslane.access";

/** @returns {Access | null} Null until the server has described the token. */
export const access = () => JSON.parse(sessionStorage.getItem(ACCESS) ?? "null");

/** @param {AbortSignal} signal */
export async function loadAccess(signal) {
  const asked = token();
  const answer = await get("token", signal);
  if (token() === asked) sessionStorage.setItem(ACCESS, JSON.stringify(answer));
}

/**
 * @param {Scope[]} scopes
 * @param {Scope} wanted
 */
export const covers = (scopes, wanted) =>
  scopes.some(
    (scope) => scope === wanted || scope === "admin" || (scope === "consume" && wanted === "read"),
  );

/** @param {Scope} scope */
export const may = (scope) => covers(access()?.scopes ?? [], scope);

/** An example of a name that the token may use. @param {string} name */
export const withPrefix = (name) => (access()?.prefix ?? "") + name;

/** @param {Scope[]} scopes */
export const scopeNames = (scopes) =>
  scopes.includes("admin") ? "admin" : scopes.join(", ") || "no scope";
