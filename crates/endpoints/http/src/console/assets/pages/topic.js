import { may } from "../access.js";
import { age, count, duration, filterText, plural, size } from "../format.js";
import { takeOne } from "../forms/delivery.js";
import { deleteGroup, groupForm, seekForm } from "../forms/group.js";
import { publishForm } from "../forms/publish.js";
import { deleteTopic, topicForm } from "../forms/topic.js";
import { inFlight, measureTopic } from "../stats.js";
import { backlogTile, retryingTile } from "../ui/backlog.js";
import { bindingProblem, DIRECTIONS } from "../ui/binding.js";
import { charts } from "../ui/chart.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import {
  badge,
  button,
  card,
  facts,
  figure,
  heading,
  link,
  muted,
  none,
  stateBadge,
  tiles,
  trail,
} from "../ui/parts.js";
import { table } from "../ui/table.js";
import { topicMessages } from "./topic-messages.js";

/** @import { Binding, Topic } from "../types.js" */

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export function topicPage(signal, name) {
  const messages = topicMessages(signal, name);
  const state = live(
    signal,
    () => measureTopic(name, signal),
    ({ topic, history }) => {
      messages.update(topic);
      return [
        heading(
          trail("topics", "Topics", name),
          summary(topic),
          may("admin") && [
            button("Delete", () => deleteTopic(topic), "danger"),
            button("Settings", () => topicForm(topic)),
          ],
          may("publish") && button("Publish", () => publishForm(name), "primary"),
        ),
        figures(topic),
        charts(history),
        topic.binding && binding(topic.binding),
        groups(topic),
        kafkaGroups(topic),
      ];
    },
  );
  return h("div", { class: "stack" }, state, messages.element);
}

/** @param {Topic} topic */
function summary({ name, storage, retentionMs, ordered, partitions, takesDeadLetters }) {
  const kept = retentionMs
    ? `for at least ${duration(retentionMs)}`
    : "until every group has settled them";
  return [
    `Keeps messages ${storage === "memory" ? "in memory" : "on disk"} ${kept}. `,
    ordered && "Ordered by partition key. ",
    partitions > 1 && `Kafka clients see ${partitions} partitions. `,
    takesDeadLetters && link(["dead-letters", name], "Review its dead letters"),
  ];
}

/** @param {Topic} topic */
function figures(topic) {
  const { messages, bytes, maxBytes } = topic;
  return tiles(
    backlogTile([topic]),
    {
      label: "In flight",
      value: count(inFlight(topic)),
      note: `In ${plural(topic.groups.length, "group")}`,
    },
    retryingTile([topic]),
    {
      label: "Stored",
      value: count(messages),
      note: maxBytes ? `${size(bytes)} of ${size(maxBytes)}` : size(bytes),
      tone: maxBytes && bytes > maxBytes * 0.9 ? "bad" : "plain",
    },
  );
}

/** @param {Binding} binding */
function binding(binding) {
  return card(
    "Binding",
    link(["bindings"], "All bindings"),
    facts([
      ["State", stateBadge(binding.state)],
      ["Problem", bindingProblem(binding)],
      ["Backend", binding.backend],
      ["Direction", DIRECTIONS[binding.direction]],
      ["Outside name", binding.outsideName],
      ["Warning", binding.warning],
    ]),
  );
}

/** @param {Topic} topic */
function groups(topic) {
  const { name, groups } = topic;
  const rows = table(
    [
      {
        label: "Group",
        cell: (group) => [
          h("b", {}, group.name),
          group.filter && h("small", {}, `Only if ${filterText(group.filter)}`),
        ],
      },
      { label: "Backlog", kind: "number", cell: (group) => figure(group.backlog) },
      { label: "In flight", kind: "number", cell: (group) => figure(group.inFlight) },
      {
        label: "Retrying",
        kind: "number",
        cell: (group) =>
          group.failing
            ? link(
                ["topics", name, "failing", group.name],
                badge(`${count(group.failing)} ›`, "warn"),
              )
            : figure(0),
      },
      { label: "Oldest", kind: "number", cell: (group) => figure(group.oldestAgeMs, age) },
      { label: "Lease", kind: "number", cell: (group) => duration(group.leaseMs) },
      {
        label: "Dead letters",
        cell: ({ deadLetterTopic, maxDeliveries }) => [
          link(["dead-letters", deadLetterTopic]),
          maxDeliveries > 0 && muted(` after\u00a0${maxDeliveries}`),
        ],
      },
      {
        label: "Actions",
        kind: "controls",
        cell: (group) => [
          may("consume") && button("Take one", () => takeOne(name, group), "quiet"),
          may("admin") && [
            button("Seek", () => seekForm(name, group), "quiet"),
            button("Edit", () => groupForm(topic, group), "quiet"),
            button("Delete", () => deleteGroup(topic, group), "quiet danger"),
          ],
        ],
      },
    ],
    groups,
  );
  return card(
    "Groups",
    may("admin") && button("New group", () => groupForm(topic)),
    groups.length
      ? rows
      : none("No group of workers reads this topic yet. A worker's first consume makes one."),
  );
}

/** @param {Topic} topic */
function kafkaGroups({ kafkaGroups = [], partitions }) {
  return (
    kafkaGroups.length > 0 &&
    card(
      "Kafka groups",
      muted(plural(partitions, "partition")),
      table(
        [
          { label: "Group", cell: ({ name }) => h("b", {}, name) },
          { label: "Backlog", kind: "number", cell: ({ backlog }) => figure(backlog) },
        ],
        kafkaGroups,
      ),
    )
  );
}
