// The pieces that the list and an org's view share.

import { clock } from "../format.js";
import { NEAR } from "../pages/usage.js";
import { h, render } from "../ui/dom.js";
import { live, refresh } from "../ui/live.js";
import { badge, button } from "../ui/parts.js";

/** @import { Child } from "../ui/dom.js" */
/** @import { Org } from "./api.js" */

/** Reading many orgs can take seconds on a server that is well. */
const OVERDUE_MS = 20_000;

/**
 * A live part that loads seldom, and controls that say when it last did and have it load now.
 * @template T
 * @param {AbortSignal} signal
 * @param {number} intervalMs
 * @param {() => Promise<T>} load
 * @param {(data: T) => Child} draw
 */
export function slowLive(signal, intervalMs, load, draw) {
  const status = h("span", { class: "muted read-at" });
  const again = button("Refresh", () => again.ariaBusy || refresh());
  let readAt = "";

  async function loadWithStatus() {
    again.ariaBusy = "true";
    render(status, "Reading…");
    try {
      const data = await load();
      readAt = `Read at ${clock(Date.now())}`;
      return data;
    } finally {
      again.ariaBusy = null;
      render(status, readAt);
    }
  }
  const content = live(signal, loadWithStatus, draw, { intervalMs, overdueMs: OVERDUE_MS });
  return { controls: [status, again], content };
}

/** @param {Org} org */
export const stateBadges = ({ suspended, importing, partial }) => [
  importing
    ? badge("importing", "warn")
    : suspended
      ? badge("suspended", "bad")
      : badge("active", "good"),
  partial && badge("partial", "warn"),
];

/** How much of a limit is used. @param {{ label: string, used: number, share: number }} quota */
export function meter({ label, used, share }) {
  const shown = used ? share : 0;
  const tone = shown >= 1 ? "bad" : shown >= NEAR ? "warn" : "plain";
  return h(
    "div",
    { class: `quota meter ${tone}` },
    h("progress", { value: shown, max: 1, "aria-label": label }),
  );
}
