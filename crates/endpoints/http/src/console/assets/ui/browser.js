// The message browser: pages of a feed from either end, and its live tail.

import { readBackwards } from "../feeds.js";
import { clock, plural, sentence, size } from "../format.js";
import { pause, untilVisible } from "../pause.js";
import { h, render } from "./dom.js";
import { messageDetail } from "./message.js";
import { badge, button, filterBox } from "./parts.js";

/** @import { Feed, Item } from "../feeds.js" */
/** @import { Child } from "./dom.js" */

/** What a tail keeps. Beyond it the oldest rows go, and "Load more" brings them back. */
const [MAX_ROWS, MAX_CHARACTERS] = [200, 32_000_000];
const PREVIEW = 300;
const DRAW_EVERY_MS = 200;

/** @typedef {{ item: Item, element: HTMLDetailsElement }} Row */

/**
 * @param {Item} item
 * @returns {Row}
 */
function row(item) {
  const ontoggle = () => element.children.length > 1 || element.append(messageDetail(item));
  const element = h(
    "details",
    { class: "message", ontoggle },
    h(
      "summary",
      {},
      h("time", { datetime: item.time }, clock(item.time)),
      item.subject && badge(item.subject),
      item.deadLetter && badge(item.deadLetter.reason.slice(0, PREVIEW), "bad"),
      h("code", {}, item.body.slice(0, PREVIEW)),
      h("span", { class: "muted" }, size(new Blob([item.body]).size)),
    ),
  );
  return { item, element };
}

/** @param {Item} item */
function searchable({ body, headers, facts, deadLetter }) {
  return [body, deadLetter?.reason, ...headers.flat(), ...facts.map(([, value]) => value)]
    .join("\n")
    .toLowerCase();
}

/**
 * @param {AbortSignal} pageSignal
 * @param {Feed} feed
 * @param {string} title
 * @param {() => Child} whenEmpty
 */
export function messageBrowser(pageSignal, feed, title, whenEmpty) {
  /** @type {Row[]} */
  let rows = [];
  /** What the tail has brought and the list does not show yet, oldest first. @type {Item[]} */
  let arrivals = [];
  /** Only messages after this place are shown. */
  let floor = 0n;
  /** The place of the newest message that was seen, and the size of a page. */
  let [last, page] = [0n, 1];
  let [isNewestFirst, isTailing, isConnected] = [true, true, false];
  let [isLoading, isComplete, hasSkipped, filter, problem] = [true, false, false, "", ""];
  let [reading, tail] = [new AbortController(), new AbortController()];
  pageSignal.addEventListener("abort", () => [reading, tail].forEach((work) => work.abort()));

  const controls = h("div", { class: "actions" });
  const list = h("div", { class: "messages" });
  const foot = h("footer");
  const search = filterBox("Filter loaded messages", (text) => {
    filter = text;
    draw();
  });
  const element = h(
    "section",
    { class: "card browser", "aria-label": title },
    h("header", {}, h("h2", {}, title), search, controls),
    list,
    foot,
  );
  list.addEventListener("toggle", draw, { capture: true });

  /** Rows must not move while one is being read. */
  const isHeld = () => rows.some((row) => row.element.open);

  function admitArrivals() {
    if (!arrivals.length || isHeld()) return;
    const older = hasSkipped ? [] : rows;
    rows = [...arrivals.reverse().map(row), ...older];
    const fitting = howManyFit(
      rows.map(({ item }) => item),
      Math.max(MAX_ROWS, older.length),
    );
    if (hasSkipped || fitting < rows.length) isComplete = false;
    [rows, arrivals, hasSkipped] = [rows.slice(0, fitting), [], false];
  }

  function draw() {
    admitArrivals();
    rows = rows.filter(({ item }) => item.place > floor);
    const shown = rows.filter(({ item }) => !filter || searchable(item).includes(filter));
    const wanted = new Set(shown.map((row) => row.element));
    for (const child of list.querySelectorAll("details")) if (!wanted.has(child)) child.remove();
    shown.forEach(({ element }, index) => {
      if (list.children[index] !== element)
        list.insertBefore(element, list.children[index] ?? null);
    });

    const state = !isTailing ? "off" : !isConnected ? "connecting" : isHeld() ? "held" : "on";
    const backlog = arrivals.length ? ` · ${arrivals.length}${hasSkipped ? "+" : ""} new` : "";
    render(
      controls,
      button(isNewestFirst ? "Newest first" : "Oldest first", () => {
        isTailing = isNewestFirst = !isNewestFirst;
        restart();
      }),
      h(
        "button",
        {
          type: "button",
          class: `tail ${state}`,
          "aria-pressed": String(isTailing),
          onclick: toggleTail,
        },
        `Live tail${backlog}`,
      ),
    );
    if (problem) render(foot, h("p", { class: "notice" }, problem), button("Try again", restart));
    else if (!rows.length)
      render(foot, isLoading ? h("p", { class: "loading" }, "Loading…") : whenEmpty());
    else {
      const matching = filter ? `${shown.length} of ` : "";
      render(
        foot,
        h(
          "span",
          { class: "muted" },
          `${matching}${plural(rows.length, "message")}${isComplete ? "" : " loaded"}`,
        ),
        !isComplete && button("Load more", () => isLoading || load(readMore)),
      );
    }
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
    const edge = rows.at(-1)?.item.place;
    const items = isNewestFirst
      ? await readBackwards(feed, { after: floor, before: edge ?? last + 1n, page }, signal)
      : await feed.read(edge ?? floor, page, signal);
    const [first] = isNewestFirst ? await feed.read(floor, 1, signal) : [];
    signal.throwIfAborted();
    // The tail has dropped rows meanwhile, so these would leave a gap.
    if (rows.at(-1)?.item.place !== edge) return;
    rows.push(...items.map(row));
    isComplete = !items.length || first?.place === items.at(-1)?.place;
  }

  function restart() {
    [reading, tail].forEach((work) => work.abort());
    reading = new AbortController();
    [rows, arrivals, hasSkipped, isConnected] = [[], [], false, false];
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
    const all = arrivals.concat(items);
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
      if (pageSignal.aborted || (hasStarted && after === floor)) return;
      const isWider = !hasStarted || after < floor;
      [floor, hasStarted] = [after, true];
      if (isWider || rows.every(({ item }) => item.place <= floor)) restart();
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
