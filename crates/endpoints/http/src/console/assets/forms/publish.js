// Publishing, so that pressing the button again after a lost answer stores nothing twice.

import { may, withPrefix } from "../access.js";
import { get, isRefusal, path, Refusal, Unanswered, unless, write } from "../api.js";
import { duration, parseDuration } from "../format.js";
import { withPayload } from "../json.js";
import { openForm } from "../ui/dialog.js";
import { go, toast } from "../ui/parts.js";
import { HEADERS_FIELD, KEY_FIELD, payloadFields, payloadJson } from "./fields.js";

/** @import { Stream, Topic } from "../types.js" */

/** How long a stream remembers a message's id, unless it keeps messages for less. */
const STREAM_WINDOW_MS = 120_000;

function newId() {
  const bytes = crypto.getRandomValues(new Uint8Array(12));
  return `console-${Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}

/** What sends one form's message, under one deduplication id for as long as it is unchanged. */
function sender() {
  let [content, id, unansweredAt] = ["", "", 0];
  /**
   * @template T
   * @param {object} message
   * @param {() => Promise<number>} windowMs For how long a repeat would be dropped.
   * @param {(id: string) => Promise<T>} publish
   */
  return async (message, windowMs, publish) => {
    const wanted = JSON.stringify(message);
    if (wanted !== content) [content, id, unansweredAt] = [wanted, newId(), 0];
    if (unansweredAt && Date.now() - unansweredAt >= (await windowMs())) {
      unansweredAt = 0;
      throw new Error(
        "The last try may have been stored, and a repeat may not be dropped. Look among the messages, or publish again all the same",
      );
    }
    const sentAt = Date.now();
    try {
      return await publish(id);
    } catch (error) {
      if (error instanceof Unanswered) unansweredAt ||= sentAt;
      throw error;
    }
  };
}

/** @param {string} name */
async function topicWindow(name) {
  if (!may("read")) return 0;
  /** @type {Topic | null} */
  const topic = await unless(get(path`queue/topic/${name}`), 404);
  if (!topic) return Infinity;
  return topic.binding && topic.binding.direction !== "in" ? 0 : topic.dedupWindowMs;
}

/** @param {string} [name] */
export function publishForm(name) {
  const send = sender();
  openForm({
    title: "Publish a message",
    submit: "Publish",
    focus: name && "payload",
    fields: [
      {
        name: "topic",
        label: "Topic",
        value: name,
        required: true,
        placeholder: withPrefix("jobs"),
      },
      ...payloadFields(),
      KEY_FIELD,
      HEADERS_FIELD,
      {
        name: "delayMs",
        label: "Delay",
        half: true,
        placeholder: "None, or such as 5m",
        parse: parseDuration,
      },
      { name: "dedupId", label: "Deduplication id", half: true, placeholder: "Made for you" },
    ],
    async action(message) {
      const { payload, dedupId, ...fields } = message;
      const json = payloadJson(payload, fields.encoding);
      const publish = (/** @type {string | undefined} */ dedupId) =>
        write("POST", "queue/publish", withPayload({ ...fields, dedupId }, json));
      const { messageId, duplicate } = await send(
        message,
        () => topicWindow(fields.topic),
        // A topic that sends to an outside broker takes no id.
        (id) =>
          publish(dedupId ?? id).catch((error) =>
            !dedupId && refusesId(error) ? publish(undefined) : Promise.reject(error),
          ),
      );
      if (duplicate && dedupId) toast(`Not stored: a duplicate of ${messageId}`, "warn");
      else
        toast(
          `Published ${messageId}${fields.delayMs ? `, due in ${duration(fields.delayMs)}` : ""}`,
        );
      if (may("read")) go("topics", fields.topic);
    },
  });
}

/** @param {unknown} error */
const refusesId = (error) =>
  error instanceof Refusal && isRefusal(error, 400) && error.message.includes("dedupId");

/** @param {Stream} stream */
export function subjectForm({ config }) {
  const send = sender();
  const windowMs = async () =>
    Math.min(STREAM_WINDOW_MS, parseDuration(config.max_age) || Infinity);
  openForm({
    title: "Publish to a subject",
    submit: "Publish",
    fields: [
      {
        name: "subject",
        label: "Subject",
        required: true,
        value: config.subjects[0]?.replace(/[*>]/g, "test"),
        hint: `This stream stores ${config.subjects.join(", ")}`,
      },
      { name: "data", label: "Data", rows: 6, hint: "Any text." },
      { ...HEADERS_FIELD, hint: "A Nats-Msg-Id is added unless you give one." },
    ],
    async action(message) {
      const { stream, seq, duplicate } = await send(message, windowMs, (id) =>
        write("POST", "pubsub/publish", {
          ...message,
          headers: { "Nats-Msg-Id": id, ...message.headers },
        }),
      );
      if (!stream) toast("Published, but no stream stores that subject", "warn");
      else if (duplicate && message.headers?.["Nats-Msg-Id"])
        toast(`Not stored: a duplicate of message ${seq} of ${stream}`, "warn");
      else toast(`Stored as message ${seq} of ${stream}`);
    },
  });
}
