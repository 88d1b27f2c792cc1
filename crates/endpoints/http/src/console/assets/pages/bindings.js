import { may } from "../access.js";
import { bindingForm, unbind } from "../forms/binding.js";
import { listTopics } from "../stats.js";
import { bindingProblem, DIRECTIONS } from "../ui/binding.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { button, empty, heading, link, muted, stateBadge } from "../ui/parts.js";
import { listing } from "../ui/table.js";

/** @import { BoundTopic } from "../forms/binding.js" */
/** @import { Column } from "../ui/table.js" */

/** @type {Column<BoundTopic>[]} */
const COLUMNS = [
  { label: "Topic", order: ({ name }) => name, cell: ({ name }) => link(["topics", name]) },
  {
    label: "State",
    order: ({ binding }) => binding.state,
    cell: ({ binding }) => stateBadge(binding.state),
  },
  {
    label: "Backend",
    order: ({ binding }) => binding.backend,
    cell: ({ binding }) => [binding.backend, h("small", {}, DIRECTIONS[binding.direction])],
  },
  {
    label: "Outside name",
    kind: "wide",
    cell: ({ binding }) => h("code", {}, binding.outsideName),
  },
  {
    label: "Problem",
    kind: "wide",
    cell: ({ binding }) => [
      bindingProblem(binding) ?? muted("–"),
      binding.warning && h("small", {}, binding.warning),
    ],
  },
  {
    label: "Actions",
    kind: "controls",
    cell: (row) =>
      may("admin") && [
        button("Edit", () => bindingForm(row), "quiet"),
        button("Unbind", () => unbind(row), "quiet danger"),
      ],
  },
];

/** @param {AbortSignal} signal */
export function bindingsPage(signal) {
  const list = listing("bindings", COLUMNS, {
    text: ({ name, binding }) =>
      `${name} ${binding.backend} ${binding.outsideName} ${binding.state}`,
  });
  return h(
    "div",
    { class: "stack" },
    heading(
      "Bindings",
      "Topics that are connected to an outside broker.",
      may("admin") && button("New binding", () => bindingForm(), "primary"),
    ),
    live(
      signal,
      () => listTopics(signal),
      (topics) => {
        const items = topics.items.flatMap(({ name, binding }) =>
          binding ? [{ name, binding }] : [],
        );
        return items.length
          ? list({ items, total: items.length })
          : empty(
              "No bindings yet",
              "A bound topic exchanges messages with a broker that your operator has set up, such as RabbitMQ or Kafka.",
              may("admin") && button("Bind a topic", () => bindingForm()),
            );
      },
    ),
  );
}
