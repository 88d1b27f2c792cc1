// Standing in for one of a group's workers.

import { fetchText, get, path, write } from "../api.js";
import { queueItem } from "../feeds.js";
import { clock, duration, sentence } from "../format.js";
import { parseKeepingPayloads } from "../json.js";
import { openForm } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { messageDetail } from "../ui/message.js";
import { caution, toast } from "../ui/parts.js";

/** @import { Delivery, Group } from "../types.js" */

/**
 * @param {string} topic
 * @param {Group} group
 */
export function takeOne(topic, { name, leaseMs, maxDeliveries }) {
  const cap = maxDeliveries
    ? ` If that is number ${maxDeliveries}, its last, anything but an ack makes it a dead letter.`
    : "";
  openForm({
    title: `Take a message from ${name}`,
    intro: `You hold it for ${duration(leaseMs)}, as a worker would, and it counts as a delivery.${cap} To only look, open it under Messages.`,
    submit: "Take",
    async action() {
      const group = await get(path`queue/topic/${topic}/group/${name}`);
      const body = JSON.stringify({ topic, consumerGroup: name });
      const answer = await fetchText("POST", "queue/consume", { body });
      const [delivery] = parseKeepingPayloads(answer, 3).messages;
      if (!delivery) throw new Error("No message is ready in this group");
      return () => settleForm(delivery, group);
    },
  });
}

/**
 * @param {Delivery} delivery
 * @param {Group} group
 */
function settleForm(delivery, { maxDeliveries, deadLetterTopic }) {
  const { deliveryToken, deliveryCount, leaseExpiresAt } = delivery;
  const isLast = maxDeliveries > 0 && deliveryCount >= maxDeliveries;

  /**
   * @param {string} outcome
   * @param {string} [reason]
   */
  async function settle(outcome, reason) {
    await write("POST", `queue/${outcome}`, { deliveryToken, reason });
    if (outcome === "ack") toast("Acknowledged");
    else if (outcome === "dead-letter") toast(`Sent to dead letters, in ${deadLetterTopic}`);
    else if (isLast) toast(`That was its last delivery, so it went to ${deadLetterTopic}`, "warn");
    else toast("Given back");
  }

  openForm({
    title: `Delivery ${deliveryCount}${maxDeliveries ? ` of ${maxDeliveries}` : ""}, yours until ${clock(leaseExpiresAt)}`,
    intro: [
      isLast &&
        caution(
          `This is its last delivery. A nack, closing this or letting the lease run out sends it to ${deadLetterTopic}.`,
        ),
      // Without links, since leaving the page gives the message back.
      h(
        "div",
        { class: "inset" },
        messageDetail(queueItem(delivery), (page) => h("span", {}, page.at(-1))),
      ),
    ],
    submit: "Settle",
    fields: [
      {
        name: "outcome",
        label: "Outcome",
        choices: {
          nack: isLast ? "Nack: it becomes a dead letter" : "Nack: give it back",
          ack: "Ack: it is done",
          "dead-letter": "Dead-letter it",
        },
      },
      { name: "reason", label: "Reason", when: ["outcome", "nack", "dead-letter"] },
    ],
    action: ({ outcome, reason }) => settle(outcome, reason),
    onCancel: () => settle("nack").catch((error) => toast(sentence(error), "bad")),
  });
}
