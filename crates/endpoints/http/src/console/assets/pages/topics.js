import { may, withPrefix } from "../access.js";
import { age, rate, size } from "../format.js";
import { publishForm } from "../forms/publish.js";
import { topicForm } from "../forms/topic.js";
import { backlog, failing, inFlight, listTopics, oldestAge, publishRate } from "../stats.js";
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
    cell: ({ name, storage, ordered, binding }) => [
      link(["topics", name]),
      storage === "memory" && badge("memory"),
      ordered && badge("ordered"),
      binding && badge(binding.backend),
    ],
  },
  measured("Backlog", backlog),
  measured("In flight", inFlight),
  measured("Retrying", failing),
  measured("Oldest", oldestAge, age),
  measured("Rate", publishRate, rate),
  measured("Groups", (topic) => topic.groups.length + (topic.kafkaGroups?.length ?? 0)),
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
      may("admin") && button("New topic", () => topicForm()),
      may("publish") && button("Publish", () => publishForm(), "primary"),
    ),
    live(
      signal,
      () => listTopics(signal),
      (topics) =>
        topics.total
          ? list(topics)
          : empty(
              "No topics yet",
              "A topic is made by the first message that is published to it.",
              may("publish") && button("Publish a message", () => publishForm(withPrefix("jobs"))),
            ),
    ),
  );
}
