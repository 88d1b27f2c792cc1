// A part of a page that keeps itself up to date, and says so when it cannot.

import { apiEvents, isRefusal } from "../api.js";
import { clock, sentence } from "../format.js";
import { pause, untilVisible } from "../pause.js";
import { setStale } from "../staleness.js";
import { h, render } from "./dom.js";
import { empty, link } from "./parts.js";

/** @import { Child } from "./dom.js" */

const INTERVAL_MS = 2000;
/** After slow answers the next call waits this many times as long, to spare a busy server. */
const REST = 4;
/** A server that is frozen or cut off refuses nothing, so only the wait shows it. */
const OVERDUE_MS = 4000;

const requests = new EventTarget();

/** Has every live part load again now. */
export const refresh = () => void requests.dispatchEvent(new Event("refresh"));
apiEvents.addEventListener("write", refresh);

/**
 * Loads and draws until the page is left: every two seconds, and at once after any write.
 * @template T
 * @param {AbortSignal} signal
 * @param {() => Promise<T>} load
 * @param {(data: T) => Child} draw
 * @param {{ intervalMs?: number, overdueMs?: number }} [pace] For what is costly to load.
 */
export function live(
  signal,
  load,
  draw,
  { intervalMs = INTERVAL_MS, overdueMs = OVERDUE_MS } = {},
) {
  const notice = h("div", { class: "notice", role: "alert" });
  const content = h("div", { class: "stack" }, h("p", { class: "loading" }, "Loading…"));
  const element = h("div", { class: "live", "data-state": "loading" }, notice, content);
  /** @type {{ data: T, time: number } | undefined} */
  let shown;

  let requested = new AbortController();
  requests.addEventListener("refresh", () => requested.abort(), { signal });
  signal.addEventListener("abort", () => setStale(element, false));
  (async () => {
    let [lastMs, usualMs] = [0, 0];
    while (!signal.aborted) {
      requested = new AbortController();
      const started = performance.now();
      const overdue = setTimeout(
        () => signal.aborted || showStale("The server is not answering."),
        Math.max(overdueMs, 2 * usualMs),
      );
      try {
        const data = await load();
        if (!signal.aborted) showFresh(data);
      } catch (error) {
        if (!signal.aborted) explain(error);
      }
      clearTimeout(overdue);
      // One slow answer may be the end of an outage; two are a slow server.
      const tookMs = performance.now() - started;
      [lastMs, usualMs] = [tookMs, Math.min(lastMs, tookMs)];
      const rest = Math.max(intervalMs, Math.min(REST * usualMs, 30_000));
      await pause(rest, AbortSignal.any([signal, requested.signal]));
      await untilVisible(signal);
    }
  })();

  /** @param {boolean} stale */
  function mark(stale) {
    setStale(element, stale);
    element.classList.toggle("stale", stale);
    render(notice);
  }

  /** @param {T} data */
  function showFresh(data) {
    mark(false);
    render(content, draw(data));
    shown = { data, time: Date.now() };
    element.dataset.state = "ready";
  }

  /** @param {string} cause */
  function showStale(cause) {
    setStale(element, true);
    element.classList.add("stale");
    // Drawn again, since rates and charts now have a gap to show.
    if (shown) render(content, draw(shown.data));
    const since = shown && ` This is what was last seen, at ${clock(shown.time)}.`;
    render(notice, cause, since, " Trying again…");
  }

  /** @param {unknown} error */
  function explain(error) {
    if (!isRefusal(error, 400, 403, 404)) return showStale(sentence(error));
    const title = isRefusal(error, 403) ? "This token may not see that" : "Not found";
    mark(false);
    render(content, empty(title, sentence(error), link([], "Go to the overview")));
    shown = undefined;
    element.dataset.state = "refused";
  }
  return element;
}
