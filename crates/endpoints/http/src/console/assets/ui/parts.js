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
 */
export const link = (segments, label = segments.at(-1)) =>
  h("a", { href: address(segments) }, label);

/**
 * A button whose action, if it fails, says why.
 * @param {string} label
 * @param {() => unknown} action
 * @param {string} [style] Any of `primary`, `danger` and `quiet`.
 */
export function button(label, action, style = "") {
  const onclick = async () => {
    try {
      await action();
    } catch (error) {
      toast(sentence(error), "bad");
    }
  };
  return h("button", { type: "button", class: style, onclick }, label);
}

/**
 * @param {string} text
 * @param {Tone} [tone]
 */
export function toast(text, tone = "good") {
  const element = h(
    "div",
    { class: `toast ${tone}` },
    icon(tone === "bad" ? "warning" : "check"),
    text,
  );
  // A task later, so that it is still there if its action went to another page.
  setTimeout(() => document.getElementById("toasts")?.append(element));
  setTimeout(() => element.remove(), tone === "bad" ? 10_000 : 4000);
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
 * @param {string} name
 */
export const trail = (section, label, name) => [
  link([section], label),
  h("span", { class: "slash" }, " / "),
  name,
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
 * @param {(text: string) => void} onChange Gets the text in lower case.
 */
export function filterBox(label, onChange) {
  /** @param {{ target: HTMLInputElement }} event */
  const oninput = (event) => onChange(event.target.value.trim().toLowerCase());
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
