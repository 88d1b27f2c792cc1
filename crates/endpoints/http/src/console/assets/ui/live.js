// A part of a page that keeps itself up to date.

import { apiEvents, isRefusal } from "../api.js";
import { sentence } from "../format.js";
import { pause, untilVisible } from "../pause.js";
import { h, render } from "./dom.js";
import { empty, link } from "./parts.js";

/** @import { Child } from "./dom.js" */

const INTERVAL_MS = 2000;
/** After a slow answer the next call waits this many times as long, to spare a busy server. */
const REST = 4;

/**
 * Loads and draws until the page is left: every two seconds, and at once after any write.
 * @template T
 * @param {AbortSignal} signal
 * @param {() => Promise<T>} load
 * @param {(data: T) => Child} draw
 */
export function live(signal, load, draw) {
  const notice = h("div", { class: "notice", role: "alert" });
  const content = h("div", { class: "stack" }, h("p", { class: "loading" }, "Loading…"));
  const element = h("div", { class: "live", "data-state": "loading" }, notice, content);

  let written = new AbortController();
  apiEvents.addEventListener("write", () => written.abort(), { signal });
  (async () => {
    while (!signal.aborted) {
      written = new AbortController();
      const started = performance.now();
      try {
        render(content, draw(await load()));
        render(notice);
        element.dataset.state = "ready";
      } catch (error) {
        if (signal.aborted) return;
        explain(error);
      }
      const rest = Math.max(INTERVAL_MS, REST * (performance.now() - started));
      await pause(Math.min(rest, 30_000), AbortSignal.any([signal, written.signal]));
      await untilVisible(signal);
    }
  })();

  /** @param {unknown} error */
  function explain(error) {
    if (isRefusal(error, 400, 403, 404)) {
      const title = isRefusal(error, 403) ? "This token may not see that" : "Not found";
      render(notice);
      render(content, empty(title, sentence(error), link([], "Go to the overview")));
      element.dataset.state = "refused";
    } else {
      const isStale = element.dataset.state === "ready";
      render(notice, sentence(error), isStale && " This is what was last seen.", " Trying again…");
    }
  }
  return element;
}
