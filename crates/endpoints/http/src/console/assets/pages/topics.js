import { backlog, inFlight, oldestAge, publishRate, loadStats } from "../stats.js";
import { age, rate, size } from "../format.js";
import { publishForm, topicForm } from "../forms/topic.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { badge, button, empty, figure, heading, link } from "../ui/parts.js";
import { listing } from "../ui/table.js";

/** @import { Topic } from "../types.js" */
/** @import { Column } from "../ui/table.js" */

/**
 * @param {string} label
 * @param {(topic: Topic) => number} value
 * @param {(value: number) => string} [format]
 * @returns {Column<Topic>}
 */
function measured(label, value, format) {
  return { label, kind: "number", order: value, cell: (topic) => figure(value(topic), format) };
}

/** @type {Column<Topic>[]} */
export const TOPIC_COLUMNS = [
  {
    label: "Topic",
    order: ({ name }) => name,
    cell: ({ name, storage, binding }) => [
      link(["topics", name]),
      storage === "memory" && badge("memory"),
      binding && badge(binding.backend),
    ],
  },
  measured("Backlog", backlog),
  measured("In flight", inFlight),
  measured("Oldest", oldestAge, age),
  measured("Rate", publishRate, rate),
  measured("Groups", (topic) => topic.groups.length),
  measured("Stored", (topic) => topic.messages),
  measured("Size", (topic) => topic.bytes, size),
];

/** @param {AbortSignal} signal */
export function topicsPage(signal) {
  const list = listing("topics", TOPIC_COLUMNS);
  return h(
    "div",
    { class: "stack" },
    heading(
      "Topics",
      "Durable logs. Each group of workers gets every message.",
      button("New topic", () => topicForm()),
      button("Publish", () => publishForm(), "primary"),
    ),
    live(
      signal,
      () => loadStats(signal),
      ({ topics }) =>
        topics.total
          ? list(topics)
          : empty(
              "No topics yet",
              "A topic is made by the first message that is published to it.",
              button("Publish a message", () => publishForm("jobs")),
            ),
    ),
  );
}
