// Making, changing, moving and deleting a group, and standing in for one of its workers.

import { path, refuseIfPresent, send, write } from "../api.js";
import { queueItem } from "../feeds.js";
import { clock, duration, parseCount, parseDuration } from "../format.js";
import { parseKeepingPayloads } from "../json.js";
import { confirmLoss, openForm } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { messageDetail } from "../ui/message.js";
import { toast } from "../ui/parts.js";

/** @import { Delivery, Group } from "../types.js" */

/**
 * @param {string} topic
 * @param {Group} [group] Absent for a new one.
 */
export function groupForm(topic, group) {
  openForm({
    title: group ? `Settings of ${group.name}` : `New group on ${topic}`,
    submit: group ? "Save" : "Create",
    fields: [
      !group && { name: "name", label: "Name", required: true, half: true, value: "default" },
      !group && {
        name: "startAt",
        label: "Start at",
        half: true,
        choices: { beginning: "The oldest message", new: "New messages" },
      },
      {
        name: "leaseMs",
        label: "Lease",
        half: true,
        value: group && duration(group.leaseMs),
        placeholder: "30s",
        hint: "How long a worker holds a message.",
        parse: parseDuration,
      },
      {
        name: "maxDeliveries",
        label: "Deliveries",
        half: true,
        value: group && String(group.maxDeliveries),
        placeholder: "10",
        hint: "Before it is a dead letter; 0 is no cap.",
        parse: parseCount,
      },
      {
        name: "deadLetterTopic",
        label: "Dead-letter topic",
        value: group?.deadLetterTopic,
        placeholder: `${topic}.dlq`,
      },
    ],
    async action({ name = group?.name, ...settings }) {
      const route = path`queue/topic/${topic}/group/${name}`;
      if (!group) await refuseIfPresent(route, name);
      await write("PUT", route, settings);
      toast(`Saved ${name}`);
    },
  });
}

/**
 * @param {string} topic
 * @param {Group} group
 */
export function seekForm(topic, { name }) {
  openForm({
    title: `Move ${name}`,
    intro:
      "Going back delivers messages again. Going forward skips them. Leases that are running become void.",
    submit: "Seek",
    danger: true,
    fields: [
      {
        name: "to",
        label: "To",
        choices: {
          beginning: "The oldest message: replay everything",
          end: "The end: skip the backlog",
          place: "An offset or a time",
        },
      },
      {
        name: "place",
        label: "Offset or time",
        when: ["to", "place"],
        required: true,
        placeholder: new Date().toISOString(),
      },
    ],
    async action({ to, place = to }) {
      await write("POST", path`queue/topic/${topic}/group/${name}/seek`, { to: place });
      toast(`Moved ${name}`);
    },
  });
}

/**
 * @param {string} topic
 * @param {Group} group
 */
export function deleteGroup(topic, { name }) {
  confirmLoss(
    "Delete",
    `the group ${name}`,
    "Its place in the topic and its settings are lost.",
    async () => {
      await write("DELETE", path`queue/topic/${topic}/group/${name}`);
      toast(`Deleted ${name}`);
    },
  );
}

/**
 * @param {string} topic
 * @param {Group} group
 */
export function takeOne(topic, { name, leaseMs }) {
  openForm({
    title: `Take a message from ${name}`,
    intro: `You hold it for ${duration(leaseMs)}, as a worker would, and it counts as a delivery. To only look, open it under Messages.`,
    submit: "Take",
    async action() {
      const body = JSON.stringify({ topic, consumerGroup: name });
      const answer = await send("POST", "queue/consume", { body });
      const [delivery] = parseKeepingPayloads(await answer.text(), 3).messages;
      if (!delivery) throw new Error("No message is ready in this group");
      return () => settleForm(delivery);
    },
  });
}

/** @param {Delivery} delivery */
function settleForm(delivery) {
  const { deliveryToken, deliveryCount, leaseExpiresAt } = delivery;
  /** @type {Record<string, string>} */
  const reports = {
    nack: "Given back",
    ack: "Acknowledged",
    "dead-letter": "Sent to dead letters",
  };
  openForm({
    title: `Delivery ${deliveryCount}, yours until ${clock(leaseExpiresAt)}`,
    intro: h("div", { class: "inset" }, messageDetail(queueItem(delivery))),
    submit: "Settle",
    fields: [
      {
        name: "outcome",
        label: "Outcome",
        choices: {
          nack: "Nack: give it back",
          ack: "Ack: it is done",
          "dead-letter": "Dead-letter it",
        },
      },
      {
        name: "reason",
        label: "Reason",
        when: ["outcome", "dead-letter"],
        placeholder: "rejected",
      },
    ],
    async action({ outcome, reason }) {
      await write("POST", `queue/${outcome}`, { deliveryToken, reason });
      toast(reports[outcome] ?? "Settled");
    },
    // If this fails, the lease runs out and the message returns all the same.
    onCancel: () => write("POST", "queue/nack", { deliveryToken }).catch(() => {}),
  });
}
