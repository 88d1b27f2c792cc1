// One message: as a row of a list, and in full.

import { clock, count, plural, size } from "../format.js";
import { layOut } from "../json.js";
import { h } from "./dom.js";
import { badge, button, copyButton, facts, link } from "./parts.js";

/** @import { Item } from "../feeds.js" */

/** Laying out more would freeze the tab. The rest can be copied or downloaded. */
const MAX_SHOWN = 20_000;
const PREVIEW = 300;

/**
 * @param {string} text
 * @param {boolean} isJson
 */
export function payload(text, isJson) {
  const shown = text.slice(0, MAX_SHOWN);
  const pieces = isJson
    ? [...layOut(shown)].map(([kind, piece]) =>
        kind === "plain" ? piece : h("span", { class: kind }, piece),
      )
    : shown;
  return h(
    "div",
    { class: "snippet payload" },
    h("pre", { tabindex: 0 }, pieces),
    copyButton(text),
    text.length > MAX_SHOWN &&
      h(
        "p",
        {},
        `The first ${count(MAX_SHOWN)} of ${count(text.length)} characters.`,
        button(
          "Download all",
          () => download(text, isJson ? "payload.json" : "payload.txt"),
          "quiet",
        ),
      ),
  );
}

/**
 * @param {string} text
 * @param {string} name
 */
function download(text, name) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * @param {Item} item
 * @param {typeof link} [show] How the name of another page is shown.
 */
export function messageDetail(item, show = link) {
  const { deadLetter, headers, id } = item;
  return h(
    "div",
    { class: "detail" },
    payload(item.body, item.isJson),
    h(
      "div",
      {},
      deadLetter && [
        h("h3", {}, "Failure"),
        facts([
          ["Reason", deadLetter.reason],
          ["Last error", deadLetter.lastError],
          ["Topic", show(["topics", deadLetter.topic])],
          ["Group", deadLetter.consumerGroup],
          ["After", plural(deadLetter.deliveryCount, "attempt")],
        ]),
      ],
      headers.length > 0 && [h("h3", {}, "Headers"), facts(headers)],
      h("h3", {}, "Message"),
      facts([
        ["Message id", id && show(["topics", id.topic, "message", id.messageId])],
        ...item.facts,
      ]),
    ),
  );
}

/**
 * Leads to a message's state in each group.
 * @param {string} topic
 * @param {string} messageId
 */
export const messageLink = (topic, messageId) => link(["topics", topic, "message", messageId]);

/** The start of a payload. @param {string} text */
export const preview = (text) => h("code", {}, text.slice(0, PREVIEW));

/**
 * A row that opens to show the message.
 * @param {Item} item
 */
export function messageRow(item) {
  const { time, subject, deadLetter, deliverAt, body } = item;
  const ontoggle = () => element.children.length > 1 || element.append(messageDetail(item));
  const element = h(
    "details",
    { class: "message", ontoggle },
    h(
      "summary",
      {},
      h("time", { datetime: time }, clock(time)),
      subject && badge(subject),
      deliverAt && badge(`due ${clock(deliverAt)}`),
      deadLetter && badge(deadLetter.reason.slice(0, PREVIEW), "bad"),
      deadLetter?.lastError &&
        h("span", { class: "error" }, deadLetter.lastError.slice(0, PREVIEW)),
      preview(body),
      h("span", { class: "muted" }, size(new Blob([body]).size)),
    ),
  );
  return element;
}

/**
 * Makes a list hold these rows, and leaves alone each that is in its place.
 * @param {Element} list
 * @param {Element[]} rows
 */
export function placeRows(list, rows) {
  const wanted = new Set(rows);
  for (const child of [...list.children]) if (!wanted.has(child)) child.remove();
  rows.forEach((row, index) => {
    if (list.children[index] !== row) list.insertBefore(row, list.children[index] ?? null);
  });
}
