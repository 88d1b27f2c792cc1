// Making, changing and deleting a topic, and finding and deleting one of its messages.

import { get, path, refuseIfPresent, write } from "../api.js";
import { countFrom, duration, exactSize, parseDuration, parseSize, plural } from "../format.js";
import { confirmLoss, openForm } from "../ui/dialog.js";
import { go, toast } from "../ui/parts.js";
import { STORAGE_FIELD } from "./fields.js";

/** @import { Topic } from "../types.js" */

const MAX_PARTITIONS = 64;

/** @param {Topic} [topic] Absent for a new one. */
export function topicForm(topic) {
  openForm({
    title: topic ? `Settings of ${topic.name}` : "New topic",
    submit: topic ? "Save" : "Create",
    changesOnly: true,
    fields: [
      !topic && {
        name: "name",
        label: "Name",
        required: true,
        hint: "Letters, digits, _ - and dots.",
      },
      {
        name: "retentionMs",
        label: "Retention",
        half: true,
        value: topic && duration(topic.retentionMs),
        fallback: "7d",
        hint: "With 0, settled messages go at once.",
        parse: parseDuration,
      },
      {
        name: "maxBytes",
        label: "Size limit",
        half: true,
        value: topic?.maxBytes ? exactSize(topic.maxBytes) : "",
        placeholder: "None",
        cleared: 0,
        hint: "A full topic refuses publishes.",
        parse: parseSize,
      },
      {
        name: "ordered",
        label: "Order",
        half: true,
        value: String(topic?.ordered),
        choices: { false: "None", true: "By partition key" },
        hint: "By key, a worker gets a key's next message only when the last is settled.",
        parse: (text) => text === "true",
      },
      {
        name: "partitions",
        label: "Kafka partitions",
        half: true,
        value: topic && String(topic.partitions),
        required: Boolean(topic),
        placeholder: "1",
        hint: "What Kafka clients see. It only grows.",
        parse: countFrom(topic?.partitions ?? 1, MAX_PARTITIONS),
      },
      {
        name: "dedupWindowMs",
        label: "Deduplication window",
        half: true,
        value: topic && duration(topic.dedupWindowMs),
        fallback: "2m",
        parse: parseDuration,
      },
      !topic && STORAGE_FIELD,
    ],
    async action({ name = topic?.name, ...settings }) {
      const route = path`queue/topic/${name}`;
      if (!topic) await refuseIfPresent(route, name);
      await write("PUT", route, settings);
      toast(`${topic ? "Saved" : "Created"} ${name}`);
      if (!topic) go("topics", name);
    },
  });
}

/** @param {Topic} topic */
export function deleteTopic({ name, messages, groups }) {
  const loss = `Its ${plural(messages, "message")} and ${plural(groups.length, "group")} go with it.`;
  confirmLoss("Delete", name, loss, async () => {
    await write("DELETE", path`queue/topic/${name}`);
    toast(`Deleted ${name}`);
    go("topics");
  });
}

/** @param {string} topic */
export function findForm(topic) {
  openForm({
    title: `Find a message in ${topic}`,
    submit: "Find",
    fields: [
      { name: "id", label: "Message id", required: true, hint: "The id that its publish gave." },
    ],
    async action({ id }) {
      await get(path`queue/topic/${topic}/message/${id}`);
      go("topics", topic, "message", id);
    },
  });
}

/**
 * @param {{ topic: string, messageId: string }} message
 * @param {boolean} isDelayed
 * @param {() => void} [then]
 */
export function deleteMessage({ topic, messageId }, isDelayed, then) {
  const held = isDelayed ? "" : " A worker that holds it is not stopped.";
  openForm({
    title: `${isDelayed ? "Cancel" : "Delete"} ${messageId}?`,
    intro: `No group or reader gets it afterwards.${held} This cannot be undone.`,
    submit: isDelayed ? "Cancel delivery" : "Delete",
    dismiss: "Keep it",
    danger: true,
    async action() {
      const route = path`queue/topic/${topic}/message/${messageId}`;
      const isLate = isDelayed && !(await get(route)).deliverAt;
      await write("DELETE", route);
      if (isLate)
        toast(`Deleted ${messageId}, but it had come due, so a worker may have had it`, "warn");
      else toast(`${isDelayed ? "Cancelled" : "Deleted"} ${messageId}`);
      return then;
    },
  });
}
