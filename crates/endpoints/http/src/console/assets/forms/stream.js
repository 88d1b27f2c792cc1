// Making, emptying and deleting streams and their consumers.

import { path, write } from "../api.js";
import { parseCount, parseDuration, parseSize, plural } from "../format.js";
import { confirmLoss, openForm } from "../ui/dialog.js";
import { go, toast } from "../ui/parts.js";
import { STORAGE_FIELD } from "./fields.js";

/** @import { Stream } from "../types.js" */

export function streamForm() {
  openForm({
    title: "New stream",
    submit: "Create",
    fields: [
      { name: "name", label: "Name", required: true, placeholder: "ORDERS" },
      {
        name: "subjects",
        label: "Subjects",
        placeholder: "orders.>",
        hint: "Separated by spaces or commas. * is any one token, and a last > any rest. By default, the name.",
        parse: (text) => text.split(/[,\s]+/).filter(Boolean),
      },
      {
        name: "retention",
        label: "Keep messages",
        half: true,
        choices: {
          limits: "Up to the limits",
          interest: "Until all consumers ack",
          workqueue: "Until one consumer acks",
        },
      },
      STORAGE_FIELD,
      {
        name: "max_age",
        label: "Age limit",
        half: true,
        placeholder: "None",
        parse: (text) => `${parseDuration(text)}ms`,
      },
      { name: "max_bytes", label: "Size limit", half: true, placeholder: "None", parse: parseSize },
      {
        name: "max_msgs",
        label: "Message limit",
        half: true,
        placeholder: "None",
        parse: parseCount,
      },
    ],
    async action(config) {
      await write("POST", "mq/stream", config);
      toast(`Created ${config.name}`);
      go("streams", config.name);
    },
  });
}

/** @param {Stream} stream */
export function purgeForm({ name }) {
  openForm({
    title: `Purge ${name}?`,
    intro: "This removes messages, and cannot be undone.",
    submit: "Purge",
    danger: true,
    fields: [
      { name: "filter", label: "Only the subject", half: true, placeholder: "All" },
      { name: "keep", label: "Keep the newest", half: true, placeholder: "0", parse: parseCount },
    ],
    async action(which) {
      const { purged } = await write("POST", path`mq/stream/${name}/purge`, which);
      toast(`Purged ${plural(purged, "message")}`);
    },
  });
}

/** @param {Stream} stream */
export function deleteStream({ name, state }) {
  const loss = `Its ${plural(state.messages, "message")} and ${plural(state.consumer_count, "consumer")} go with it.`;
  confirmLoss("Delete", name, loss, async () => {
    await write("DELETE", path`mq/stream/${name}`);
    toast(`Deleted ${name}`);
    go("streams");
  });
}

/** @param {string} stream */
export function consumerForm(stream) {
  openForm({
    title: `New consumer on ${stream}`,
    submit: "Create",
    fields: [
      { name: "durable_name", label: "Name", required: true },
      { name: "filter_subject", label: "Only the subject", half: true, placeholder: "All" },
      {
        name: "deliver_policy",
        label: "Start at",
        half: true,
        choices: { all: "The oldest message", last: "The newest message", new: "New messages" },
      },
    ],
    async action(config) {
      await write("POST", path`mq/stream/${stream}/consumer`, config);
      toast(`Created ${config.durable_name}`);
    },
  });
}

/**
 * @param {string} stream
 * @param {string} name
 */
export function deleteConsumer(stream, name) {
  confirmLoss("Delete", `the consumer ${name}`, "Its place in the stream is lost.", async () => {
    await write("DELETE", path`mq/stream/${stream}/consumer/${name}`);
    toast(`Deleted ${name}`);
  });
}
