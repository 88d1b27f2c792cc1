// Publishing to a topic, and making, changing and deleting one.

import { path, refuseIfPresent, send, write } from "../api.js";
import { duration, exactSize, parseDuration, parseHeaders, parseSize, plural } from "../format.js";
import { confirmLoss, openForm } from "../ui/dialog.js";
import { go, toast } from "../ui/parts.js";

/** @import { Topic } from "../types.js" */
/** @import { Field } from "../ui/dialog.js" */

/** @type {Field} */
export const HEADERS_FIELD = {
  name: "headers",
  label: "Headers",
  rows: 2,
  placeholder: "Name: value",
  parse: parseHeaders,
};

/** @type {Field} */
export const STORAGE_FIELD = {
  name: "storage",
  label: "Storage",
  half: true,
  choices: { file: "On disk", memory: "In memory" },
};

/** @param {string} text */
function checkedJson(text) {
  try {
    JSON.parse(text);
    return text.trim();
  } catch (cause) {
    throw new Error(`this is not JSON, in which plain text needs double quotes (${cause})`, {
      cause,
    });
  }
}

/** @param {string} [name] */
export function publishForm(name) {
  openForm({
    title: "Publish a message",
    submit: "Publish",
    focus: name && "payload",
    fields: [
      { name: "topic", label: "Topic", value: name, required: true, placeholder: "jobs" },
      {
        name: "payload",
        label: "Payload",
        rows: 7,
        required: true,
        value: '{"hello": "world"}',
        hint: "Any JSON value. It is sent exactly as written.",
        parse: checkedJson,
      },
      HEADERS_FIELD,
      {
        name: "delayMs",
        label: "Delay",
        half: true,
        placeholder: "None, or such as 5m",
        parse: parseDuration,
      },
      { name: "dedupId", label: "Deduplication id", half: true, placeholder: "None" },
    ],
    async action({ payload, ...fields }) {
      const body = `{"payload":${payload},${JSON.stringify(fields).slice(1)}`;
      const { messageId, duplicate } = await (await send("POST", "queue/publish", { body })).json();
      toast(duplicate ? `Not stored: a duplicate of ${messageId}` : `Published ${messageId}`);
      go("topics", fields.topic);
    },
  });
}

/** @param {Topic} [topic] Absent for a new one. */
export function topicForm(topic) {
  openForm({
    title: topic ? `Settings of ${topic.name}` : "New topic",
    submit: topic ? "Save" : "Create",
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
        placeholder: "7d",
        hint: "With 0, settled messages go at once.",
        parse: parseDuration,
      },
      {
        name: "maxBytes",
        label: "Size limit",
        half: true,
        value: topic?.maxBytes ? exactSize(topic.maxBytes) : "",
        placeholder: "None",
        hint: "A full topic refuses publishes.",
        parse: parseSize,
      },
      {
        name: "dedupWindowMs",
        label: "Deduplication window",
        half: true,
        value: topic && duration(topic.dedupWindowMs),
        placeholder: "2m",
        parse: parseDuration,
      },
      !topic && STORAGE_FIELD,
    ],
    async action({ name = topic?.name, ...settings }) {
      const route = path`queue/topic/${name}`;
      if (!topic) await refuseIfPresent(route, name);
      await write("PUT", route, { maxBytes: 0, ...settings });
      toast(`Saved ${name}`);
      go("topics", name);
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
