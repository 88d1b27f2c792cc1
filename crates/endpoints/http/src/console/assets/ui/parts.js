// The small pieces that pages are made of.

import { ROOT } from "../api.js";
import { count, sentence } from "../format.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";

/** @import { Child, Children } from "./dom.js" */
/** @typedef {"good" | "warn" | "bad" | "plain"} Tone */

/** @param {string[]} segments */
export const address = (segments) => `#/${segments.map(encodeURIComponent).join("/")}`;

/** @param {...string} segments */
export function go(...segments) {
  location.hash = address(segments);
}

/**
 * @param {string[]} segments
 * @param {Child} [label] By default, the last segment.
 * @returns {HTMLElement}
 */
export const link = (segments, label = segments.at(-1)) =>
  h("a", { href: address(segments) }, label);

/** The buttons whose action is under way. */
const busy = new WeakSet();

/**
 * A button whose action, if it fails, says why. It ignores the second half of a double click, by
 * which time it may have become another button.
 * @param {string} label
 * @param {() => unknown} action
 * @param {string} [style] Any of `primary`, `danger` and `quiet`, and `repeats` to take every click.
 */
export function button(label, action, style = "") {
  /** @param {MouseEvent & { currentTarget: Element }} event */
  const onclick = async ({ detail, currentTarget }) => {
    if (busy.has(currentTarget) || (detail > 1 && !style.includes("repeats"))) return;
    busy.add(currentTarget);
    try {
      await action();
    } catch (error) {
      toast(sentence(error), "bad");
    }
    busy.delete(currentTarget);
  };
  return h("button", { type: "button", class: style, onclick }, label);
}

/** Where toasts show. It lies outside the page, so that one outlasts a change of page. */
export function toastArea() {
  const area = document.getElementById("toasts");
  return area ?? document.body.appendChild(h("div", { id: "toasts", role: "status" }));
}

/**
 * @param {string} text
 * @param {Tone} [tone]
 */
export function toast(text, tone = "good") {
  const isGood = tone === "good" || tone === "plain";
  const element = h("div", { class: `toast ${tone}` }, icon(isGood ? "check" : "warning"), text);
  toastArea().append(element);
  setTimeout(() => element.remove(), isGood ? 5000 : 12_000);
}

/**
 * @param {Child} title
 * @param {Child} summary
 * @param {Children} actions
 */
export function heading(title, summary, ...actions) {
  return h(
    "header",
    { class: "heading" },
    h("div", {}, h("h1", {}, title), h("p", {}, summary)),
    h("div", { class: "actions" }, actions),
  );
}

/**
 * The title of one thing within a section.
 * @param {string} section
 * @param {string} label
 * @param {Children} names
 */
export const trail = (section, label, ...names) => [
  link([section], label),
  names.map((name) => [h("span", { class: "slash" }, " / "), name]),
];

/**
 * @param {string} title
 * @param {Child} actions
 * @param {Children} content
 */
export function card(title, actions, ...content) {
  return h(
    "section",
    { class: "card", "data-key": title },
    h("header", {}, h("h2", {}, title), h("div", { class: "actions" }, actions)),
    content,
  );
}

/** @param {...{ label: string, value: string, note?: Child, tone?: Tone }} figures */
export function tiles(...figures) {
  return h(
    "dl",
    { class: "tiles" },
    figures.map(({ label, value, note, tone = "plain" }) =>
      h(
        "div",
        { class: tone },
        h("dt", {}, label),
        h("dd", { class: "figure" }, value),
        h("dd", {}, note),
      ),
    ),
  );
}

/**
 * What stands where there is nothing yet, and says what to do next.
 * @param {string} title
 * @param {Child} advice
 * @param {Children} more
 */
export function empty(title, advice, ...more) {
  return h(
    "div",
    { class: "empty", "data-key": "empty" },
    h("h2", {}, title),
    h("p", {}, advice),
    more,
  );
}

/**
 * @param {string} text
 * @param {Tone} [tone]
 */
export const badge = (text, tone = "plain") => h("span", { class: `badge ${tone}` }, text);

/** The state of a trigger or binding. @param {string} state */
export function stateBadge(state) {
  return badge(state, isTroubled(state) ? "bad" : state === "active" ? "good" : "plain");
}

/** @param {string} state */
export const isTroubled = (state) => state === "failing" || state === "blocked";

/**
 * What must be read before going on.
 * @param {Children} content
 */
export const caution = (...content) => h("p", { class: "caution" }, content);

/** What a card says in place of its rows. @param {Children} content */
export const none = (...content) => h("p", { class: "none" }, content);

/**
 * Buttons of which one is pressed.
 * @param {Record<string, string>} labels By value.
 * @param {string} chosen
 * @param {(value: string) => void} choose
 */
export function tabs(labels, chosen, choose) {
  const tab = (/** @type {[string, string]} */ [value, label]) =>
    h(
      "button",
      { type: "button", "aria-pressed": String(value === chosen), onclick: () => choose(value) },
      label,
    );
  return h("div", { class: "tabs", role: "group" }, Object.entries(labels).map(tab));
}

/** @param {Child} text */
export const muted = (text) => h("span", { class: "muted" }, text);

/**
 * A number in a table, where zeros recede.
 * @param {number} value
 * @param {(value: number) => string} [format]
 */
export const figure = (value, format = count) =>
  value ? format(value) : muted(format === count ? "0" : "–");

/** @param {[string, Child][]} pairs Those without a value are left out. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value !== undefined);
  return h(
    "dl",
    { class: "facts" },
    given.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/** @param {string} text */
export function copyButton(text) {
  const copy = async () => {
    await navigator.clipboard.writeText(text);
    toast("Copied");
  };
  // Browsers keep the clipboard from pages that came over plain HTTP from another machine.
  return isSecureContext && button("Copy", copy, "quiet");
}

/**
 * @param {string} text
 * @param {string} [style] `command` keeps its lines whole.
 */
export function snippet(text, style = "") {
  return h("div", { class: `snippet ${style}` }, h("pre", { tabindex: 0 }, text), copyButton(text));
}

/**
 * A command that calls this server.
 * @param {string} method
 * @param {string} route
 * @param {{ body?: unknown, needsToken?: boolean }} [options]
 */
export function curl(method, route, { body, needsToken = true } = {}) {
  /** @param {string} text */
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const lines = [
    `curl -X ${method}`,
    quoted(ROOT.href + route),
    needsToken && '-H "Authorization: Bearer $TOKEN"',
    body !== undefined && `-d ${quoted(JSON.stringify(body))}`,
  ];
  return snippet(lines.filter(Boolean).join(" \\\n  "), "command");
}

/**
 * The box that `/` puts the cursor in.
 * @param {string} label
 * @param {(text: string, typed: string) => void} onChange Gets the text in lower case, and as typed.
 */
export function filterBox(label, onChange) {
  /** @param {{ target: HTMLInputElement }} event */
  const oninput = ({ target }) => onChange(target.value.trim().toLowerCase(), target.value.trim());
  return h(
    "label",
    { class: "filter" },
    icon("search"),
    h("input", {
      type: "search",
      placeholder: label,
      "aria-label": label,
      spellcheck: "false",
      oninput,
    }),
  );
}
