// One message, shown in full.

import { count, plural } from "../format.js";
import { layOut } from "../json.js";
import { h } from "./dom.js";
import { button, copyButton, facts, link } from "./parts.js";

/** @import { Item } from "../feeds.js" */

/** Laying out more would freeze the tab. The rest can be copied or downloaded. */
const MAX_SHOWN = 20_000;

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

/** @param {Item} item */
export function messageDetail(item) {
  const { deadLetter, headers } = item;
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
          ["Topic", link(["topics", deadLetter.topic])],
          ["Group", deadLetter.consumerGroup],
          ["After", plural(deadLetter.deliveryCount, "attempt")],
        ]),
      ],
      headers.length > 0 && [h("h3", {}, "Headers"), facts(headers)],
      h("h3", {}, "Message"),
      facts(item.facts),
    ),
  );
}
