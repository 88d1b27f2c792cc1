import { may } from "../access.js";
import { getAll } from "../api.js";
import { clock, count } from "../format.js";
import { deleteTrigger, pauseButton, triggerForm } from "../forms/trigger.js";
import { listTopics } from "../stats.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { badge, button, empty, heading, link, muted, stateBadge } from "../ui/parts.js";
import { listing } from "../ui/table.js";

/** @import { Listed } from "../api.js" */
/** @import { Trigger } from "../types.js" */
/** @import { Column } from "../ui/table.js" */

/**
 * @param {AbortSignal} signal
 * @returns {Promise<Listed<Trigger>>}
 */
export const listTriggers = (signal) => getAll("queue/trigger", "triggers", signal);

/**
 * The API's `active` tells only of the last call, so it is not shown while messages are failing.
 * @param {string} state
 * @param {number} failing
 */
export const triggerState = (state, failing) => [
  (state !== "active" || !failing) && stateBadge(state),
  failing > 0 && badge(`${count(failing)} retrying`, "warn"),
];

/** @type {Column<Trigger & { failing: number }>[]} */
const COLUMNS = [
  { label: "Trigger", order: ({ name }) => name, cell: ({ name }) => link(["triggers", name]) },
  {
    label: "State",
    order: ({ state, failing }) => (state === "active" && failing ? "retrying" : state),
    cell: ({ state, failing }) => h("div", { class: "badges" }, triggerState(state, failing)),
  },
  { label: "Topic", order: ({ topic }) => topic, cell: ({ topic }) => link(["topics", topic]) },
  {
    label: "Target",
    kind: "wide",
    cell: ({ target }) => [
      h("code", {}, target.url),
      target.workflowId && h("small", {}, `Workflow ${target.workflowId}`),
    ],
  },
  {
    label: "Last error",
    kind: "wide",
    cell: ({ lastError, lastErrorAt }) =>
      lastError ? [lastError, lastErrorAt && h("small", {}, clock(lastErrorAt))] : muted("–"),
  },
  {
    label: "Actions",
    kind: "controls",
    cell: (trigger) => [
      pauseButton("trigger", trigger, "quiet"),
      button("Edit", () => triggerForm(trigger), "quiet"),
      button("Delete", () => deleteTrigger(trigger), "quiet danger"),
    ],
  },
];

/** @param {AbortSignal} signal */
export function triggersPage(signal) {
  const list = listing("triggers", COLUMNS, {
    text: ({ name, topic, state, failing }) =>
      `${name} ${topic} ${state} ${failing ? "retrying" : ""}`,
  });
  async function load() {
    const [{ items, total }, topics] = await Promise.all([
      listTriggers(signal),
      listTopics(signal),
    ]);
    const groups = new Map(topics.items.map(({ name, groups }) => [name, groups]));
    /** @param {Trigger} trigger */
    const failing = ({ topic, consumerGroup }) =>
      groups.get(topic)?.find(({ name }) => name === consumerGroup)?.failing ?? 0;
    return { items: items.map((trigger) => ({ ...trigger, failing: failing(trigger) })), total };
  }
  return h(
    "div",
    { class: "stack" },
    heading(
      "Triggers",
      "The server calls a webhook or starts a workflow for each message.",
      may("admin") && button("New trigger", () => triggerForm(), "primary"),
    ),
    live(signal, load, (triggers) =>
      triggers.total
        ? list(triggers)
        : empty(
            "No triggers yet",
            "Give a topic and a URL, and each message is posted there, signed, and retried until it is accepted.",
            button("Create a trigger", () => triggerForm()),
          ),
    ),
  );
}
