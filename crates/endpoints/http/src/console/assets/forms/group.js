// Making, changing, moving and deleting a group.

import { get, path, refuseIfPresent, write } from "../api.js";
import { clock, countFrom, duration, parseDuration, parseTime, plural } from "../format.js";
import { confirmLoss, openForm } from "../ui/dialog.js";
import { toast } from "../ui/parts.js";
import { filterField, START_FIELD } from "./fields.js";

/** @import { Group, Topic } from "../types.js" */

/**
 * @param {Topic} topic
 * @param {Group} [group] Absent for a new one.
 */
export function groupForm({ name: topic, takesDeadLetters }, group) {
  openForm({
    title: group ? `Settings of ${group.name}` : `New group on ${topic}`,
    submit: group ? "Save" : "Create",
    changesOnly: true,
    fields: [
      !group && { name: "name", label: "Name", required: true, half: true, value: "default" },
      !group && START_FIELD,
      {
        name: "leaseMs",
        label: "Lease",
        half: true,
        value: group && duration(group.leaseMs),
        fallback: "30s",
        hint: "How long a worker holds a message.",
        parse: parseDuration,
      },
      {
        name: "maxDeliveries",
        label: "Deliveries",
        half: true,
        value: group && String(group.maxDeliveries),
        fallback: takesDeadLetters ? "0" : "10",
        hint: "Before it is a dead letter; 0 is no cap.",
        parse: countFrom(0, 2 ** 32 - 1),
      },
      {
        name: "deadLetterTopic",
        label: "Dead-letter topic",
        value: group?.deadLetterTopic,
        fallback: `${topic}.dlq`,
      },
      filterField(group?.filter),
    ],
    async action({ name = group?.name, ...settings }) {
      const route = path`queue/topic/${topic}/group/${name}`;
      if (!group) await refuseIfPresent(route, name);
      await write("PUT", route, settings);
      toast(`${group ? "Saved" : "Created"} ${name}`);
    },
  });
}

/**
 * The API takes any number for an offset, and one that is too low replays everything.
 * An offset has 16 digits, so a time in seconds or milliseconds is never one.
 * @param {string} text
 */
function parsePlace(text) {
  if (/^\d{16}$/.test(text)) return text;
  if (/^\d+$/.test(text) && text.length !== 10 && text.length !== 13) {
    throw new Error("an offset has 16 digits, and a time since 1970 has 10 or 13");
  }
  const time = parseTime(text);
  if (Date.parse(time) > Date.now()) throw new Error(`${clock(time)} is in the future`);
  return time;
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
          place: "An offset or a time",
          beginning: "The oldest message: replay everything",
          end: "The end: skip the backlog",
        },
      },
      {
        name: "place",
        label: "Offset or time",
        when: ["to", "place"],
        required: true,
        placeholder: clock(Date.now()),
        hint: "A time as the console shows it, in ISO 8601, or in milliseconds since 1970.",
        parse: parsePlace,
      },
    ],
    focus: "place",
    async action({ to, place = to }) {
      if (/^\d+$/.test(place)) {
        const { lastOffset = 0 } = await get(path`queue/topic/${topic}`);
        if (BigInt(place) > BigInt(lastOffset) + 1n)
          throw new Error("That offset is beyond the topic's end");
      }
      const route = path`queue/topic/${topic}/group/${name}/seek`;
      const { backlog } = await write("POST", route, { to: place });
      toast(`Moved ${name}, which now has ${plural(backlog, "message")} to deliver`);
    },
  });
}

/**
 * @param {Topic} topic
 * @param {Group} group
 */
export function deleteGroup(topic, { name }) {
  const letters =
    topic.takesDeadLetters && name === "default"
      ? " Dead letters that were redriven or discarded, and are still stored, will wait again."
      : "";
  const loss = `Its place in the topic and its settings are lost.${letters}`;
  confirmLoss("Delete", `the group ${name}`, loss, async () => {
    await write("DELETE", path`queue/topic/${topic.name}/group/${name}`);
    toast(`Deleted ${name}`);
  });
}
