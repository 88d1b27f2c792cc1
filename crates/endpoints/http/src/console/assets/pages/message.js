// One message, and its state in each group.

import { may } from "../access.js";
import { get, getKeepingPayloads, path } from "../api.js";
import { queueItem } from "../feeds.js";
import { clock, count, fromNow } from "../format.js";
import { deleteMessage } from "../forms/topic.js";
import { h } from "../ui/dom.js";
import { nextAttempt, retryButton } from "../ui/failing.js";
import { live } from "../ui/live.js";
import { messageDetail } from "../ui/message.js";
import { badge, button, card, go, heading, link, muted, none, trail } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @import { MessageInfo, Topic } from "../types.js" */
/** @import { Tone } from "../ui/parts.js" */

/** @type {Record<string, [Tone, meaning: string]>} */
const STATES = {
  delayed: ["plain", "Not due yet"],
  waiting: ["plain", "Not tried yet"],
  delivered: ["plain", "Held by a worker, or just acked"],
  retrying: ["warn", "Failed, and will be tried again"],
  dead: ["bad", "Given up"],
  settled: ["good", "Acked, or passed over"],
};

/**
 * @param {AbortSignal} signal
 * @param {string} name
 * @param {string} id
 */
export function messagePage(signal, name, id) {
  /** @returns {Promise<[MessageInfo, Topic]>} */
  const load = () =>
    Promise.all([
      getKeepingPayloads(path`queue/topic/${name}/message/${id}`, 1, signal),
      get(path`queue/topic/${name}`, signal),
    ]);
  return live(signal, load, ([message, topic]) => {
    const { deliverAt, publishedAt } = message;
    const remove = () => deleteMessage(message, Boolean(deliverAt), () => go("topics", name));
    return [
      heading(
        trail("topics", "Topics", link(["topics", name]), id),
        [
          `Published at ${clock(publishedAt)}.`,
          deliverAt && ` Due at ${clock(deliverAt)}, ${fromNow(deliverAt)}.`,
        ],
        may("admin") && button(deliverAt ? "Cancel delivery" : "Delete", remove, "danger"),
      ),
      card("State in each group", null, states(message, topic)),
      card("Content", null, h("div", { class: "padded" }, messageDetail(queueItem(message)))),
    ];
  });
}

/**
 * @param {MessageInfo} message
 * @param {Topic} topic
 */
function states({ groups, messageId, deadLetter }, topic) {
  const rows = Object.entries(groups).map(([name, status]) => ({ name, ...status }));
  if (!rows.length) return none("No group reads this topic yet.");
  /** @param {string} name */
  function deadLetters(name) {
    const target = topic.groups.find((group) => group.name === name)?.deadLetterTopic;
    return target && [": see ", link(["dead-letters", target])];
  }
  return table(
    [
      { label: "Group", cell: ({ name }) => h("b", {}, name) },
      {
        label: "State",
        kind: "wide",
        cell: ({ name, state }) => [
          badge(state, STATES[state]?.[0]),
          h(
            "small",
            {},
            deadLetter && name === "default" && state === "waiting"
              ? "To be redriven or discarded"
              : STATES[state]?.[1],
            state === "dead" && deadLetters(name),
          ),
        ],
      },
      { label: "Last error", kind: "wide", cell: ({ lastError }) => lastError ?? muted("–") },
      {
        label: "Attempts",
        kind: "number",
        cell: ({ deliveryCount }) => (deliveryCount ? count(deliveryCount) : muted("–")),
      },
      {
        label: "Next attempt",
        kind: "time",
        cell: ({ nextAttemptAt }) => (nextAttemptAt ? nextAttempt(nextAttemptAt) : muted("–")),
      },
      {
        label: "Actions",
        kind: "controls",
        cell: ({ name, state }) => state === "retrying" && retryButton(topic.name, name, messageId),
      },
    ],
    rows,
  );
}
