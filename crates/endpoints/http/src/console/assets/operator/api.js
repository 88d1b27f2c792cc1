// Calls to `/v1/operator`, and the shapes of their answers.

import { get, isRefusal, path, send, write } from "../api.js";
import { signOut, token } from "../session.js";

/**
 * @typedef {object} Org
 * @property {string} org
 * @property {Record<string, number>} usage
 * @property {Record<string, number | null>} limits Those in force. Null is unlimited.
 * @property {Record<string, number | "unlimited">} quotas The limits that are stored on the bus.
 * @property {number} backlog
 * @property {number} deadLetters
 * @property {number} failing
 * @property {boolean} suspended Also true during an import.
 * @property {boolean} [importing]
 * @property {boolean} [partial]
 */

/** @typedef {{ kind: string, name: string, bytes: number, messages: number }} Holder */
/** @typedef {Org & { largest: Holder[], failures: { kind: string, name: string }[] }} OrgDetails */

const NOT_THE_OPERATORS =
  "That is not the operator's token. A tenant's token works in the console on the API's port.";

/** @param {string} text */
export const isOrgName = (text) => /^[\w-]{1,64}$/.test(text);

/** Tries a token on a single org, which need not exist, since a listing is costly. @param {string} given */
export async function verify(given) {
  try {
    await send("GET", "operator/orgs/-", { as: given });
  } catch (cause) {
    throw isRefusal(cause, 403) ? new Error(NOT_THE_OPERATORS, { cause }) : cause;
  }
}

/**
 * A token from a link has not been verified, so a tenant's is first refused here.
 * @param {string} route
 * @param {AbortSignal} signal
 */
async function read(route, signal) {
  const asked = token();
  try {
    return await get(route, signal);
  } catch (error) {
    if (isRefusal(error, 403) && token() === asked) signOut(NOT_THE_OPERATORS);
    throw error;
  }
}

/**
 * @param {{ sort: string, offset: number, limit: number }} range
 * @param {AbortSignal} signal
 * @returns {Promise<{ orgs: Org[], total: number }>}
 */
export const listOrgs = ({ sort, offset, limit }, signal) =>
  read(path`operator/orgs?sort=${sort}&offset=${offset}&limit=${limit}`, signal);

/**
 * @param {string} name
 * @param {AbortSignal} signal
 * @returns {Promise<OrgDetails>}
 */
export const getOrg = (name, signal) => read(path`operator/orgs/${name}`, signal);

/**
 * @param {string} name
 * @param {{ quotas?: Record<string, string | null>, suspended?: boolean }} change
 * @returns {Promise<OrgDetails>}
 */
export const changeOrg = (name, change) => write("PUT", path`operator/orgs/${name}`, change);
