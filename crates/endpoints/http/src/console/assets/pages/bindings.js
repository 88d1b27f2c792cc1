import { path, write } from "../api.js";
import { loadStats } from "../stats.js";
import { openForm } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { button, empty, heading, link, muted, stateBadge, toast } from "../ui/parts.js";
import { listing } from "../ui/table.js";

/** @import { Binding } from "../types.js" */
/** @import { Column } from "../ui/table.js" */
/** @typedef {{ name: string, binding: Binding }} Row */

/** @type {Record<string, string>} */
const DIRECTIONS = { both: "In and out", in: "In only", out: "Out only" };

/** @type {Column<Row>[]} */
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
    cell: ({ binding }) => [binding.backend, binding.name && h("small", {}, binding.name)],
  },
  { label: "Direction", cell: ({ binding }) => DIRECTIONS[binding.direction] },
  { label: "Last error", kind: "wide", cell: ({ binding }) => binding.lastError ?? muted("–") },
  {
    label: "Actions",
    kind: "controls",
    cell: (row) => [
      button("Edit", () => bindingForm(row), "quiet"),
      button("Unbind", () => unbind(row), "quiet danger"),
    ],
  },
];

/** @param {AbortSignal} signal */
export function bindingsPage(signal) {
  const list = listing("bindings", COLUMNS, {
    text: ({ name, binding }) => `${name} ${binding.backend} ${binding.state}`,
  });
  return h(
    "div",
    { class: "stack" },
    heading(
      "Bindings",
      "Topics that are connected to an outside broker.",
      button("New binding", () => bindingForm(), "primary"),
    ),
    live(
      signal,
      () => loadStats(signal),
      ({ topics }) => {
        const items = topics.items.flatMap(({ name, binding }) =>
          binding ? [{ name, binding }] : [],
        );
        return items.length
          ? list({ items, total: items.length })
          : empty(
              "No bindings yet",
              "Ask your operator for the name of a backend in the server's configuration, and bind a topic to it.",
              button("Bind a topic", () => bindingForm()),
            );
      },
    ),
  );
}

/** @param {Row} [row] Absent for a new one. */
function bindingForm(row) {
  openForm({
    title: row ? `Binding of ${row.name}` : "New binding",
    submit: row ? "Save" : "Bind",
    fields: [
      !row && { name: "topic", label: "Topic", required: true, hint: "It is made if need be." },
      {
        name: "backend",
        label: "Backend",
        required: true,
        half: true,
        value: row?.binding.backend,
      },
      {
        name: "direction",
        label: "Direction",
        half: true,
        value: row?.binding.direction,
        choices: DIRECTIONS,
      },
      {
        name: "name",
        label: "Outside name",
        value: row?.binding.name,
        placeholder: "Derived from the org and the topic",
        hint: "An existing queue or topic, on a backend that only this org uses.",
      },
    ],
    async action({ topic = row?.name, ...binding }) {
      await write("PUT", path`queue/topic/${topic}`, { binding });
      toast(`Bound ${topic} to ${binding.backend}`);
    },
  });
}

/** @param {Row} row */
function unbind({ name, binding }) {
  openForm({
    title: `Unbind ${name}?`,
    intro: `The topic and its messages stay. Nothing more passes between it and ${binding.backend}.`,
    submit: "Unbind",
    danger: true,
    async action() {
      await write("PUT", path`queue/topic/${name}`, { binding: null });
      toast(`Unbound ${name}`);
    },
  });
}
