// A search of a whole topic, which the server does in steps: its progress, and what it has found.

import { searchTopic, topicFeed } from "../feeds.js";
import { clock, count, parseTime, plural, sentence } from "../format.js";
import { h, render } from "./dom.js";
import { messageRow, placeRows } from "./message.js";
import { button, filterBox, muted, none } from "./parts.js";

/** @import { Conditions, Item } from "../feeds.js" */
/** @import { Child } from "./dom.js" */

const [PAGE, MAX_STEP] = [50, 1000];
/** A search stops here until it is asked to go on. */
const [MAX_MATCHES, MAX_CHARACTERS] = [5000, 32_000_000];
const TYPING_MS = 300;

/**
 * @typedef {object} Found
 * @property {Item[]} items Oldest first.
 * @property {Item[]} selected
 * @property {boolean} isNarrowed Whether the user has given a text or a time.
 * @property {boolean} isSearching
 */

/**
 * @param {AbortSignal} pageSignal
 * @param {string} topic
 * @param {object} options
 * @param {string} options.label Of the box for the text.
 * @param {Conditions["state"]} [options.state] Lists all in this state until the user narrows it.
 * @param {() => Child} options.whenEmpty What shows if nothing is narrowed and nothing is listed.
 * @param {(found: Found) => Child} [options.actions] What can be done with the rows. It makes them selectable.
 * @param {(item: Item) => Child} [options.rowAction]
 */
export function topicSearch(pageSignal, topic, { label, state, whenEmpty, actions, rowAction }) {
  /** @type {Item[]} */
  let items = [];
  /** The rows that are drawn, which keep their state when the search is repeated. @type {Map<bigint, HTMLElement>} */
  let rows = new Map();
  /** @type {Set<bigint>} */
  const selected = new Set();
  let [contains, since, problem] = ["", "", ""];
  let [next, shown, share, endedAt, typing] = [0n, PAGE, 0, 0, 0];
  let [isSearching, isDone, isOutdated] = [false, false, false];
  /** What narrows the text's matches further, until the user types. @type {((item: Item) => boolean) | undefined} */
  let keep;
  let work = new AbortController();

  const isNarrowed = () => Boolean(contains || since);

  const box = filterBox(label, (_, typed) => {
    keep = undefined;
    narrow(typed, since);
  });
  const time = h("input", {
    class: "since",
    placeholder: "Since, such as 14:05",
    "aria-label": "Since",
    oninput: (/** @type {{ target: HTMLInputElement }} */ { target }) =>
      narrow(contains, target.value.trim()),
  });
  const controls = h("div", { class: "actions" });
  const status = h("div", { class: "status" });
  const list = h("div", { class: "messages" });
  const foot = h("footer");
  const element = h(
    "div",
    { class: "browser" },
    h("div", { class: "toolbar" }, h("div", { class: "actions" }, box, time), controls),
    status,
    list,
    foot,
  );

  /** @param {[string, string]} texts */
  function narrow(...texts) {
    // At once, so that no button acts on the matches of another text.
    work.abort();
    clearTimeout(typing);
    [contains, since] = texts;
    [items, shown, share, problem, isSearching] = [[], PAGE, 0, "", true];
    draw();
    typing = setTimeout(() => search([], 0n), TYPING_MS);
  }

  /**
   * @param {Item[]} found What lies before `after`.
   * @param {bigint} after
   * @param {boolean} [isRepeat] Leaves the last result on the screen until this one is whole.
   */
  async function search(found, after, isRepeat = false) {
    work.abort();
    work = new AbortController();
    const signal = AbortSignal.any([pageSignal, work.signal]);
    const wanted = isNarrowed() ? found.length + MAX_MATCHES : shown;
    [isSearching, isOutdated, problem] = [true, false, ""];
    if (isNarrowed()) draw();
    try {
      const conditions = { state, contains, from: since && parseTime(since) };
      const shareAt = isNarrowed() ? await progressMeter(topic, signal) : () => 0;
      let [done, isEmpty, characters] = [!state && !isNarrowed(), false, 0];
      while (!done && found.length < wanted && characters < MAX_CHARACTERS) {
        // After a step that found nothing, the next may pass over more.
        const limit = isEmpty ? MAX_STEP : Math.min(MAX_STEP, wanted - found.length);
        const step = await searchTopic(topic, conditions, { after, limit }, signal);
        signal.throwIfAborted();
        [found, after, done] = [
          found.concat(keep ? step.items.filter(keep) : step.items),
          step.next,
          step.done,
        ];
        characters += step.items.reduce((total, item) => total + item.body.length, 0);
        isEmpty = !step.items.length;
        share = shareAt(after);
        if (!isRepeat) items = found;
        draw();
      }
      [items, next, isDone, endedAt] = [found, after, done, Date.now()];
    } catch (error) {
      if (signal.aborted) return;
      problem = sentence(error);
    }
    isSearching = false;
    draw();
    if (isOutdated) repeat();
  }

  function repeat() {
    share = 0;
    search([], 0n, true);
  }

  function showMore() {
    shown += 2 * PAGE;
    if (items.length < shown && !isDone && !isSearching) search(items, next);
    else draw();
  }

  /** @param {Item} item */
  function newRow(item) {
    /** @param {{ target: HTMLInputElement }} event */
    const oninput = ({ target }) => select([item.place], target.checked);
    const name = `Select ${item.id?.messageId}`;
    const box = actions && h("input", { type: "checkbox", "aria-label": name, oninput });
    return h(
      "div",
      { class: "row" },
      box && h("label", {}, box),
      messageRow(item),
      rowAction?.(item),
    );
  }

  /**
   * @param {bigint[]} places
   * @param {boolean} isSelected
   */
  function select(places, isSelected) {
    for (const place of places) selected[isSelected ? "add" : "delete"](place);
    draw();
  }

  function draw() {
    const visible = items.slice(0, shown);
    rows = new Map(visible.map((item) => [item.place, rows.get(item.place) ?? newRow(item)]));
    for (const place of selected) if (!rows.has(place)) selected.delete(place);
    for (const [place, row] of rows) {
      const box = row.querySelector("input");
      if (box) box.checked = selected.has(place);
    }
    placeRows(list, [...rows.values()]);
    const chosen = visible.filter(({ place }) => selected.has(place));
    const found = { items, selected: chosen, isNarrowed: isNarrowed(), isSearching };
    render(controls, !problem && actions?.(found));
    render(status, isNarrowed() && !problem && progress());
    render(foot, footer());
  }

  function progress() {
    const matches = `${count(items.length)} ${items.length === 1 ? "match" : "matches"}`;
    const part = `${Math.floor(share * 100)}%`;
    if (isSearching) {
      const bar = h("progress", { value: share, max: 1, "aria-label": "Searched" });
      return [`Searching: ${part}, ${matches} so far`, bar];
    }
    return isDone
      ? [
          `${matches} ${state ? `among the ${state}` : "in the whole topic"}, at ${clock(endedAt)}`,
          button("Search again", repeat, "quiet"),
        ]
      : [
          `${matches} in the first ${part} of the topic`,
          button("Search on", () => void search(items, next), "quiet"),
        ];
  }

  function footer() {
    if (problem) return [h("p", { class: "notice" }, problem), button("Try again", repeat)];
    if (!items.length) {
      if (isNarrowed())
        return !isSearching && none("Nothing matches. Upper and lower case differ.");
      return endedAt ? whenEmpty() : h("p", { class: "loading" }, "Loading…");
    }
    const isAll = selected.size === rows.size;
    return [
      muted(`${plural(rows.size, "message")} shown, oldest first`),
      h(
        "div",
        { class: "actions" },
        actions &&
          button(isAll ? "Select none" : "Select all shown", () =>
            select([...rows.keys()], !isAll),
          ),
        (items.length > shown || !isDone) && button("Load more", showMore, "repeats"),
      ),
    ];
  }

  /** @type {string | undefined} */
  let known;
  return {
    element,
    repeat,
    /**
     * Keeps the plain list up to date. A search may read much, so only the user repeats it.
     * @param {string} version It differs whenever the list may.
     */
    update(version) {
      draw();
      if (isNarrowed() || (version === known && !problem)) return;
      known = version;
      if (isSearching) isOutdated = true;
      else repeat();
    },
    /**
     * @param {string} text
     * @param {(item: Item) => boolean} [only] Which of its matches to show.
     */
    find(text, only) {
      keep = only;
      const input = box.querySelector("input");
      if (input) input.value = text;
      narrow(text, since);
    },
  };
}

/**
 * What tells how much of a topic lies before an offset, from 0 to 1.
 * @param {string} topic
 * @param {AbortSignal} signal
 */
async function progressMeter(topic, signal) {
  const feed = topicFeed(topic);
  const [{ last }, [oldest]] = await Promise.all([feed.measure(signal), feed.read(0n, 1, signal)]);
  const first = (oldest?.place ?? last) - 1n;
  return (/** @type {bigint} */ offset) =>
    Math.max(0, Math.min(1, Number(offset - first) / Math.max(1, Number(last - first))));
}
