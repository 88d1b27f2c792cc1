// The message browser: pages of a feed from either end, and its live tail.

import { apiEvents } from "../api.js";
import { findRemoved, readBackwards } from "../feeds.js";
import { count, plural, sentence } from "../format.js";
import { pause, untilVisible } from "../pause.js";
import { isStale, stalenessEvents } from "../staleness.js";
import { h, render } from "./dom.js";
import { messageRow, placeRows } from "./message.js";
import { button, filterBox, muted } from "./parts.js";

/** @import { Feed, Item } from "../feeds.js" */
/** @import { Child } from "./dom.js" */

/** What a tail keeps. Beyond it the oldest rows go, and "Load more" brings them back. */
const [MAX_ROWS, MAX_CHARACTERS] = [200, 32_000_000];
/** With a filter, a page is this many times as long, and one load reads up to that many of them. */
const [FILTERED_PAGE, FILTERED_READS] = [8, 5];
const [DRAW_EVERY_MS, TYPING_MS] = [200, 250];

/** @typedef {{ item: Item, element: HTMLDetailsElement }} Row */

/** @type {(item: Item) => Row} */
const row = (item) => ({ item, element: messageRow(item) });

/** @param {Item} item */
function searchable({ body, headers, facts, deadLetter, id }) {
  const values = facts.map(([, value]) => value);
  return [
    body,
    id?.messageId,
    deadLetter?.reason,
    deadLetter?.lastError,
    ...headers.flat(),
    ...values,
  ]
    .join("\n")
    .toLowerCase();
}

/**
 * @param {AbortSignal} pageSignal
 * @param {Feed} feed
 * @param {() => Child} whenEmpty
 * @param {(text: string) => void} [searchAll] Looks for the filter's text in all of the feed.
 */
export function messageBrowser(pageSignal, feed, whenEmpty, searchAll) {
  /** Only messages that pass the filter are kept, so a busy tail cannot push them out. @type {Row[]} */
  let rows = [];
  /** What the tail has brought and the list does not show yet, oldest first. @type {Item[]} */
  let arrivals = [];
  /** Only messages after this place are shown. */
  let floor = 0n;
  /** The place from which "Load more" goes on. @type {bigint | undefined} */
  let edge;
  /** The place of the newest message that was seen, the size of a page, and how many were read. */
  let [last, page, examined] = [0n, 1, 0];
  let [isNewestFirst, isTailing, isConnected, isPointedAt] = [true, true, false, false];
  let [isLoading, isComplete, hasSkipped] = [true, false, false];
  let [filter, typed, problem, typing] = ["", "", "", 0];
  let [reading, tail] = [new AbortController(), new AbortController()];
  pageSignal.addEventListener("abort", () => {
    clearTimeout(typing);
    [reading, tail].forEach((work) => work.abort());
  });

  const controls = h("div", { class: "actions" });
  const list = h("div", { class: "messages" });
  const foot = h("footer");
  const search = filterBox("Filter the latest messages", (...texts) => {
    clearTimeout(typing);
    typing = setTimeout(() => {
      [filter, typed] = texts;
      restart();
    }, TYPING_MS);
  });
  /** @param {boolean} pointed */
  function point(pointed) {
    if (pointed === isPointedAt) return;
    isPointedAt = pointed;
    draw();
  }
  const pointing = { onpointermove: () => point(true), onpointerleave: () => point(false) };
  const element = h(
    "div",
    { class: "browser" },
    h("div", { class: "toolbar" }, search, controls),
    h("div", pointing, list, foot),
  );
  list.addEventListener("toggle", draw, { capture: true });
  stalenessEvents.addEventListener("change", draw, { signal: pageSignal });
  // What the user has just published should show, wherever its form has left the pointer.
  apiEvents.addEventListener("write", () => point(false), { signal: pageSignal });

  /** Rows must not move while one is being read, or aimed at. */
  const isHeld = () => rows.some((row) => isPointedAt || row.element.open);

  /** @param {Item[]} items */
  function matching(items) {
    examined += items.length;
    return filter ? items.filter((item) => searchable(item).includes(filter)) : items;
  }

  function admitArrivals() {
    if (!arrivals.length || isHeld()) return;
    const older = hasSkipped ? [] : rows;
    const all = [...arrivals.reverse().map(row), ...older];
    const items = all.map(({ item }) => item);
    rows = all.slice(0, howManyFit(items, Math.max(MAX_ROWS, older.length)));
    if (hasSkipped || rows.length < all.length)
      [edge, isComplete] = [rows.at(-1)?.item.place, false];
    [arrivals, hasSkipped] = [[], false];
  }

  function draw() {
    admitArrivals();
    rows = rows.filter(({ item }) => item.place > floor);
    placeRows(
      list,
      rows.map((row) => row.element),
    );
    const order = button(isNewestFirst ? "Newest first" : "Oldest first", () => {
      isTailing = isNewestFirst = !isNewestFirst;
      restart();
    });
    render(controls, order, tailButton());
    render(foot, footer());
  }

  function tailButton() {
    const waiting = arrivals.length ? ` · ${arrivals.length}${hasSkipped ? "+" : ""} new` : "";
    const [state, label] = !isTailing
      ? ["off", "Live tail off"]
      : !isConnected || isStale()
        ? ["connecting", "Connecting…"]
        : isHeld()
          ? ["held", `Held${waiting}`]
          : ["on", "Live tail"];
    const attributes = {
      type: "button",
      class: `tail ${state}`,
      "aria-pressed": String(isTailing),
    };
    return h("button", { ...attributes, onclick: toggleTail }, label);
  }

  function footer() {
    if (problem) return [h("p", { class: "notice" }, problem), button("Try again", restart)];
    if (!rows.length && isLoading) return h("p", { class: "loading" }, "Loading…");
    if (!rows.length && !filter) return whenEmpty();
    const summary = filter
      ? `${count(rows.length)} shown of ${plural(examined, "message")} read`
      : `${plural(rows.length, "message")}${isComplete ? "" : " loaded"}`;
    return [
      muted(summary),
      !isComplete &&
        h(
          "div",
          { class: "actions" },
          filter && searchAll && button("Search the whole topic", () => searchAll(typed)),
          button("Load more", () => isLoading || load(readMore), "repeats"),
        ),
    ];
  }

  function toggleTail() {
    isTailing = !isTailing;
    if (isTailing) {
      isNewestFirst = true;
      restart();
    } else {
      tail.abort();
      draw();
    }
  }

  /** @param {(signal: AbortSignal) => Promise<void>} read */
  async function load(read) {
    const { signal } = reading;
    [isLoading, problem] = [true, ""];
    try {
      await read(signal);
    } catch (error) {
      if (!signal.aborted) problem = sentence(error);
    }
    if (signal.aborted) return;
    isLoading = false;
    draw();
  }

  /** @param {AbortSignal} signal */
  async function readMore(signal) {
    const [reads, size] = filter ? [FILTERED_READS, page * FILTERED_PAGE] : [1, page];
    const enough = rows.length + page;
    const [first] = isNewestFirst ? await feed.read(floor, 1, signal) : [];
    for (let read = 0; read < reads && rows.length < enough && !isComplete; read++) {
      const from = edge;
      const items = isNewestFirst
        ? await readBackwards(feed, { after: floor, before: from ?? last + 1n, page: size }, signal)
        : await feed.read(from ?? floor, size, signal);
      signal.throwIfAborted();
      // The tail has dropped rows meanwhile, so these would leave a gap.
      if (edge !== from) return;
      rows.push(...matching(items).map(row));
      edge = items.at(-1)?.place ?? edge;
      isComplete = !items.length || first?.place === edge;
    }
  }

  function restart() {
    [reading, tail].forEach((work) => work.abort());
    reading = new AbortController();
    [rows, arrivals, edge, examined] = [[], [], undefined, 0];
    hasSkipped = isConnected = isComplete = false;
    load(async (signal) => {
      ({ last, page } = await feed.measure(signal));
      await readMore(signal);
      tail = new AbortController();
      if (isTailing) follow(tail.signal);
    });
    draw();
  }

  /** @param {AbortSignal} signal */
  async function follow(signal) {
    while (!signal.aborted) {
      // A browser has six connections to a server, so a hidden tab closes its own.
      const hidden = new AbortController();
      document.addEventListener("visibilitychange", () => hidden.abort(), {
        signal: hidden.signal,
      });
      try {
        const newest = await feed.measure(signal);
        // After a long absence, or when the log was recreated, it skips ahead instead of catching up.
        if (newest.last < last || (last > 0n && newest.last > last + 10_000n)) return restart();
        for await (const items of feed.follow(last, AbortSignal.any([signal, hidden.signal])))
          receive(items);
      } catch {
        // The page's own notice says what is wrong with the server; the button shows the break.
      } finally {
        hidden.abort();
      }
      if (signal.aborted) return;
      isConnected = false;
      draw();
      await pause(1000, signal);
      await untilVisible(signal);
    }
  }

  let isDrawDue = false;
  /** @param {Item[]} items */
  function receive(items) {
    if (!isConnected) {
      isConnected = true;
      draw();
    }
    last = items.at(-1)?.place ?? last;
    const all = arrivals.concat(matching(items));
    arrivals = all.slice(all.length - howManyFit(all.toReversed(), MAX_ROWS));
    hasSkipped ||= arrivals.length < all.length;
    if (isDrawDue) return;
    isDrawDue = true;
    setTimeout(() => {
      isDrawDue = false;
      draw();
    }, DRAW_EVERY_MS);
  }

  let hasStarted = false;
  return {
    element,
    /**
     * Starts reading, or moves the place after which messages are shown.
     * @param {bigint} after
     */
    showAfter(after) {
      if (pageSignal.aborted) return;
      const hasEmptied = after > floor && !filter && rows.every(({ item }) => item.place <= after);
      const startsAnew = !hasStarted || after < floor || hasEmptied;
      [floor, hasStarted] = [after, true];
      if (startsAnew) restart();
      else draw();
    },
    /** Takes out the rows whose messages have been removed from the middle of the feed. */
    async dropRemoved() {
      const held = [...rows.map(({ item }) => item), ...arrivals].map(({ place }) => place);
      held.sort((a, b) => Number(a - b));
      const removed = await findRemoved(feed, held, page, pageSignal);
      rows = rows.filter(({ item }) => !removed.has(item.place));
      arrivals = arrivals.filter(({ place }) => !removed.has(place));
      if (removed.size && !rows.length && !isComplete) restart();
      else draw();
    },
  };
}

/**
 * @param {Item[]} items
 * @param {number} limit
 */
function howManyFit(items, limit) {
  let characters = 0;
  const beyond = items.findIndex(
    (item, index) => index >= limit || (characters += item.body.length) > MAX_CHARACTERS,
  );
  return beyond < 0 ? items.length : Math.max(1, beyond);
}
