// The name of the session's org. It is only ever shown: the token alone decides what is reached.

import { get } from "./api.js";
import { token } from "./session.js";

const ORG = "buslane.org";

export function orgName() {
  return sessionStorage.getItem(ORG) ?? claimedOrg();
}

/** An outside issuer may keep the org in any claim, so only the server can say which it is. */
export async function askOrgName() {
  if (orgName()) return;
  const asked = token();
  // A narrowed token may not read its org's usage.
  const usage = await get("usage").catch(() => null);
  if (usage && token() === asked) sessionStorage.setItem(ORG, usage.org);
}

/** A token of the built-in issuer names its org as `owner`. */
function claimedOrg() {
  try {
    const encoded = token()?.split(".")[1] ?? "";
    const { iss, owner } = JSON.parse(atob(encoded.replaceAll("-", "+").replaceAll("_", "/")));
    // The name goes into a command that people copy, so a made-up link must not choose its text.
    return iss === "buslane" && /^[\w-]{1,64}$/.test(owner) ? String(owner) : null;
  } catch {
    return null;
  }
}
