// Who is signed in. The token is kept in the tab's session storage, and is gone when the tab is.

const TOKEN = "buslane.token";

/** Fires `change` at each sign-in and sign-out. */
export const sessionEvents = new EventTarget();

let farewell = "";

export function token() {
  return sessionStorage.getItem(TOKEN);
}

/** @param {string} given */
export function signIn(given) {
  begin(given, "");
}

/** @param {string} [reason] Shown on the sign-in page. */
export function signOut(reason = "") {
  begin("", reason);
}

/**
 * Forgets all that the last session remembered, so that one org's names never show to the next.
 * @param {string} given
 * @param {string} reason
 */
function begin(given, reason) {
  sessionStorage.clear();
  if (given) sessionStorage.setItem(TOKEN, given);
  farewell = reason;
  sessionEvents.dispatchEvent(new Event("change"));
}

/** Why the last session ended, unless its user ended it. */
export function signOutReason() {
  return farewell;
}

/** Signs in with a link's `#token=`, and takes that out of the address. Returns whether there was one. */
export function signInFromLink() {
  if (!location.hash.startsWith("#token=")) return false;
  const given = location.hash.slice("#token=".length);
  history.replaceState(null, "", "#/");
  signIn(given);
  return true;
}
