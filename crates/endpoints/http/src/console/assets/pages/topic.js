import { backlog, inFlight, measureTopic, oldestAge } from "../stats.js";
import { topicFeed } from "../feeds.js";
import { age, count, duration, plural, size } from "../format.js";
import { deleteGroup, groupForm, seekForm, takeOne } from "../forms/group.js";
import { deleteTopic, publishForm, topicForm } from "../forms/topic.js";
import { messageBrowser } from "../ui/browser.js";
import { charts } from "../ui/chart.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import {
  button,
  card,
  empty,
  facts,
  figure,
  heading,
  link,
  muted,
  stateBadge,
  tiles,
  trail,
} from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @import { Binding, Topic } from "../types.js" */

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export function topicPage(signal, name) {
  const browser = messageBrowser(signal, topicFeed(name), "Messages", () =>
    empty(
      "No messages",
      "What is published appears here as it arrives.",
      button("Publish a message", () => publishForm(name)),
    ),
  );
  const state = live(
    signal,
    () => measureTopic(name, signal),
    ({ topic, history }) => {
      browser.showAfter(0n);
      return [
        heading(
          trail("topics", "Topics", name),
          summary(topic),
          button("Delete", () => deleteTopic(topic), "danger"),
          button("Settings", () => topicForm(topic)),
          button("Publish", () => publishForm(name), "primary"),
        ),
        figures(topic),
        charts(history),
        topic.binding && binding(topic.binding),
        groups(topic),
      ];
    },
  );
  return h("div", { class: "stack" }, state, browser.element);
}

/** @param {Topic} topic */
function summary({ name, storage, retentionMs }) {
  const kept = retentionMs
    ? `for at least ${duration(retentionMs)}`
    : "until every group has settled them";
  return [
    `Keeps messages ${storage === "memory" ? "in memory" : "on disk"} ${kept}. `,
    name.endsWith(".dlq") && link(["dead-letters", name], "Review and redrive"),
  ];
}

/** @param {Topic} topic */
function figures(topic) {
  const { messages, delayed, bytes, maxBytes } = topic;
  const oldest = oldestAge(topic);
  return tiles(
    {
      label: "Backlog",
      value: count(backlog(topic)),
      note: oldest ? `Oldest ${age(oldest)}` : "Nothing waits",
    },
    {
      label: "In flight",
      value: count(inFlight(topic)),
      note: `In ${plural(topic.groups.length, "group")}`,
    },
    { label: "Stored", value: count(messages), note: `${count(delayed)} delayed` },
    {
      label: "Size",
      value: size(bytes),
      note: maxBytes ? `Of ${size(maxBytes)}` : "No limit",
      tone: maxBytes && bytes > maxBytes * 0.9 ? "bad" : "plain",
    },
  );
}

/** @param {Binding} binding */
function binding({ backend, direction, name, state, lastError, warning }) {
  return card(
    "Binding",
    link(["bindings"], "All bindings"),
    facts([
      ["State", stateBadge(state)],
      ["Backend", backend],
      ["Direction", direction],
      ["Outside name", name],
      ["Last error", lastError],
      ["Warning", warning],
    ]),
  );
}

/** @param {Topic} topic */
function groups({ name, groups }) {
  const rows = table(
    [
      { label: "Group", cell: (group) => h("b", {}, group.name) },
      { label: "Backlog", kind: "number", cell: (group) => figure(group.backlog) },
      { label: "In flight", kind: "number", cell: (group) => figure(group.inFlight) },
      { label: "Oldest", kind: "number", cell: (group) => figure(group.oldestAgeMs, age) },
      { label: "Lease", kind: "number", cell: (group) => duration(group.leaseMs) },
      {
        label: "Dead letters",
        cell: ({ deadLetterTopic, maxDeliveries }) => [
          link(["dead-letters", deadLetterTopic]),
          maxDeliveries > 0 && muted(` after ${maxDeliveries}`),
        ],
      },
      {
        label: "Actions",
        kind: "controls",
        cell: (group) => [
          button("Take one", () => takeOne(name, group), "quiet"),
          button("Seek", () => seekForm(name, group), "quiet"),
          button("Edit", () => groupForm(name, group), "quiet"),
          button("Delete", () => deleteGroup(name, group), "quiet danger"),
        ],
      },
    ],
    groups,
  );
  return card(
    "Groups",
    button("New group", () => groupForm(name)),
    groups.length
      ? rows
      : h(
          "p",
          { class: "none" },
          "No group reads this topic yet. A worker's first consume makes one, or make it here.",
        ),
  );
}
