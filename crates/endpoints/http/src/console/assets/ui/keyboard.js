// Shortcuts, and the palette that goes to anything by name.

import { getAll } from "../api.js";
import { token } from "../session.js";
import { openDialog, openNote } from "./dialog.js";
import { h, render } from "./dom.js";
import { facts, go, muted } from "./parts.js";
import { offeredSections } from "./sections.js";

const MAX_MATCHES = 9;
/** How long after `g` the second key counts. */
const CHORD_MS = 2000;

export function listenForShortcuts() {
  let chordEnds = 0;
  addEventListener("keydown", (event) => {
    if (document.querySelector("dialog[open]") || !document.getElementById("main")) return;
    const { key, target, timeStamp } = event;
    const isCommand = event.ctrlKey || event.metaKey;
    const isTyping =
      target instanceof Element && target.matches("input:not([type=checkbox]), textarea, select");
    const section =
      timeStamp < chordEnds && offeredSections().find((section) => section.key === key);
    chordEnds = 0;

    if (isCommand && key === "k") openPalette();
    else if (isTyping && key === "ArrowDown" && target.closest(".filter")) step(1);
    else if (isCommand || event.altKey || isTyping) return;
    else if (section) go(section.path);
    else if (key === "g") chordEnds = timeStamp + CHORD_MS;
    else if (key === "j" || key === "k") step(key === "j" ? 1 : -1);
    else if (key === "/") focusable("main .filter input")[0]?.focus();
    else if (key === "?") openShortcuts();
    else return;
    event.preventDefault();
  });
}

/** @param {string} selector */
function focusable(selector) {
  return [...document.querySelectorAll(selector)]
    .filter((element) => element instanceof HTMLElement)
    .filter((element) => element.checkVisibility());
}

/** Moves the focus to the next or the previous row. @param {1 | -1} direction */
export function step(direction) {
  const stops = focusable("main tbody tr, main summary").flatMap(
    (row) => (row.localName === "summary" ? row : row.querySelector("a, button")) ?? [],
  );
  const at = stops.findIndex((stop) =>
    (stop.closest("tr") ?? stop).contains(document.activeElement),
  );
  const next = stops[at < 0 ? 0 : at + direction];
  if (next instanceof HTMLElement) next.focus();
}

export function openShortcuts() {
  /** @param {...string} names */
  const keys = (...names) => names.map((name) => h("kbd", {}, name));
  openNote(
    "Keyboard shortcuts",
    h(
      "div",
      { class: "shortcuts" },
      facts([
        ["Go to anything", keys("Ctrl", "K")],
        ["Filter", keys("/")],
        ["Next row", keys("j")],
        ["Previous row", keys("k")],
        ["Open the row", keys("Enter")],
        ["Send a form", keys("Ctrl", "Enter")],
        ["Close a dialog", keys("Esc")],
        ["This list", keys("?")],
      ]),
      facts(offeredSections().map(({ label, key }) => [label, keys("g", key)])),
    ),
  );
}

export function openPalette() {
  const places = offeredSections().map(({ path, label }) => ({
    label,
    kind: "Page",
    segments: [path],
  }));
  let [matches, chosen] = [places, 0];

  const list = h("ul", { id: "places", role: "listbox", "aria-label": "Matches" });
  const input = h("input", {
    role: "combobox",
    placeholder: "A page, topic, trigger, stream or bucket",
    spellcheck: "false",
    "aria-label": "Name",
    "aria-controls": "places",
    "aria-expanded": "true",
    oninput: () => draw(0),
    onkeydown: (/** @type {KeyboardEvent} */ event) => {
      if (event.key === "ArrowDown") draw(chosen + 1);
      else if (event.key === "ArrowUp") draw(chosen - 1);
      else if (event.key === "Enter") visit(chosen);
      else return;
      event.preventDefault();
    },
  });
  const dialog = openDialog("Go to", input, list);
  dialog.classList.add("palette");
  dialog.setAttribute("closedby", "any");

  /** @param {number} index */
  function visit(index) {
    const place = matches[index];
    if (!place) return;
    dialog.close();
    go(...place.segments);
  }

  /** @param {number} wanted */
  function draw(wanted) {
    const text = input.value.trim().toLowerCase();
    /** @param {{ label: string }} place */
    const position = ({ label }) => label.toLowerCase().indexOf(text);
    matches = places.filter((place) => position(place) >= 0);
    matches = matches.sort((a, b) => position(a) - position(b)).slice(0, MAX_MATCHES);
    chosen = (wanted + matches.length) % matches.length || 0;
    input.setAttribute("aria-activedescendant", `place-${chosen}`);
    const options = matches.map(({ label, kind }, index) =>
      h(
        "li",
        {
          id: `place-${index}`,
          role: "option",
          "aria-selected": String(index === chosen),
          onclick: () => visit(index),
        },
        h("span", {}, label),
        muted(kind),
      ),
    );
    render(list, options.length ? options : h("li", {}, muted("Nothing has that name.")));
  }

  const closed = new AbortController();
  dialog.addEventListener("close", () => closed.abort());
  /**
   * @param {string} route
   * @param {string} section
   * @param {string} kind
   */
  async function offer(route, section, kind, field = section) {
    // What cannot be listed is not offered; its own page says why.
    const listed = await getAll(route, field, closed.signal).catch(() => null);
    for (const { bucket, name = bucket } of listed?.items ?? [])
      places.push({ label: name, kind, segments: [section, name] });
    draw(chosen);
  }
  draw(0);
  if (token()) {
    offer("queue/topic", "topics", "Topic");
    offer("queue/trigger", "triggers", "Trigger");
    offer("mq/stream", "streams", "Stream");
    offer("kv", "kv", "Bucket", "buckets");
  }
}
