// A group's messages that have failed and will be tried again.

import { may } from "../access.js";
import { getKeepingPayloads, path, write } from "../api.js";
import { clock, count, fromNow, plural } from "../format.js";
import { h } from "./dom.js";
import { messageLink, preview } from "./message.js";
import { button, card, muted, none, toast } from "./parts.js";
import { table } from "./table.js";

/** @import { FailingPage, Group } from "../types.js" */
/** @import { Child } from "./dom.js" */

/**
 * @param {string} topic
 * @param {string} group
 * @param {{ after?: string, limit: number }} range
 * @param {AbortSignal} signal
 * @returns {Promise<FailingPage>}
 */
export function loadFailing(topic, group, { after = "0", limit }, signal) {
  const route = path`queue/topic/${topic}/group/${group}/failing?after=${after}&limit=${limit}`;
  return getKeepingPayloads(route, 3, signal);
}

/**
 * @param {string} topic
 * @param {string} group
 * @param {string} [messageId] Absent for all.
 */
export function retryButton(topic, group, messageId) {
  async function retry() {
    const route = path`queue/topic/${topic}/group/${group}/retry`;
    const { retried } = await write("POST", route, { messageIds: messageId && [messageId] });
    if (retried) toast(`Ended the wait of ${plural(retried, "message")}`);
    else toast("Nothing was waiting out a delay. What is due goes to the next free worker", "warn");
  }
  return (
    may("admin") &&
    (messageId ? button("Retry now", retry, "quiet") : button("Retry all now", retry))
  );
}

/** @param {string} time */
export const nextAttempt = (time) => [fromNow(time), h("small", {}, clock(time))];

/**
 * @param {string} topic
 * @param {Group} group
 * @param {FailingPage} page
 * @param {Child} more The way to other pages.
 */
export function failingCard(topic, { name, maxDeliveries }, { messages }, more) {
  const rows = table(
    [
      {
        label: "Message",
        kind: "wide",
        cell: ({ messageId, payload }) => [
          messageLink(topic, messageId),
          h("div", { class: "clamp" }, preview(payload)),
        ],
      },
      {
        label: "Last error",
        kind: "wide",
        cell: ({ lastError }) => lastError ?? muted("None was given"),
      },
      {
        label: "Attempts",
        kind: "number",
        cell: ({ deliveryCount = 0 }) => [
          count(deliveryCount),
          maxDeliveries > 0 && muted(` of ${count(maxDeliveries)}`),
        ],
      },
      {
        label: "Next attempt",
        kind: "time",
        cell: ({ nextAttemptAt }) => (nextAttemptAt ? nextAttempt(nextAttemptAt) : "running"),
      },
      {
        label: "Actions",
        kind: "controls",
        cell: ({ messageId, nextAttemptAt }) =>
          nextAttemptAt && retryButton(topic, name, messageId),
      },
    ],
    messages.map((message) => ({ ...message, name: message.offset })),
  );
  return card(
    "Retrying",
    [more, messages.length > 0 && retryButton(topic, name)],
    messages.length ? rows : none("No message is waiting for another attempt."),
  );
}
