import { getAll, path, refuseIfPresent, write } from "../api.js";
import { clock, duration, parseCount, parseDuration } from "../format.js";
import { HEADERS_FIELD } from "../forms/topic.js";
import { confirmLoss, openForm, openNote } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { button, empty, heading, link, muted, snippet, stateBadge, toast } from "../ui/parts.js";
import { listing } from "../ui/table.js";

/** @import { Listed } from "../api.js" */
/** @import { Trigger } from "../types.js" */
/** @import { Column } from "../ui/table.js" */

/**
 * @param {AbortSignal} signal
 * @returns {Promise<Listed<Trigger>>}
 */
export const listTriggers = (signal) => getAll("queue/trigger", "triggers", signal);

/** @type {Column<Trigger>[]} */
const COLUMNS = [
  { label: "Trigger", order: ({ name }) => name, cell: ({ name }) => h("b", {}, name) },
  { label: "State", order: ({ state }) => state, cell: ({ state }) => stateBadge(state) },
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
      button(
        trigger.paused ? "Resume" : "Pause",
        () => write("PUT", path`queue/trigger/${trigger.name}`, { paused: !trigger.paused }),
        "quiet",
      ),
      button("Edit", () => triggerForm(trigger), "quiet"),
      button("Delete", () => deleteTrigger(trigger), "quiet danger"),
    ],
  },
];

/** @param {AbortSignal} signal */
export function triggersPage(signal) {
  const list = listing("triggers", COLUMNS, {
    text: ({ name, topic, state }) => `${name} ${topic} ${state}`,
  });
  return h(
    "div",
    { class: "stack" },
    heading(
      "Triggers",
      "The server calls a webhook or starts a workflow for each message.",
      button("New trigger", () => triggerForm(), "primary"),
    ),
    live(
      signal,
      () => listTriggers(signal),
      (triggers) =>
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

/** @param {Trigger} [trigger] Absent for a new one. */
function triggerForm(trigger) {
  const kept = trigger && "Left blank, it is kept unless the host changes.";
  openForm({
    title: trigger ? `Settings of ${trigger.name}` : "New trigger",
    submit: trigger ? "Save" : "Create",
    fields: [
      !trigger && { name: "name", label: "Name", required: true, half: true },
      !trigger && { name: "topic", label: "Topic", required: true, half: true },
      {
        name: "kind",
        label: "Target",
        half: true,
        value: trigger?.target.kind,
        choices: { webhook: "Webhook", openwop: "OpenWOP host" },
      },
      {
        name: "settle",
        label: "Settled by",
        half: true,
        value: trigger?.settle,
        choices: { auto: "The answer's status", manual: "The run itself" },
      },
      {
        name: "url",
        label: "URL",
        required: true,
        value: trigger?.target.url,
        placeholder: "https://example.com/hook",
      },
      { ...HEADERS_FIELD, when: ["kind", "webhook"], hint: kept },
      {
        name: "workflowId",
        label: "Workflow id",
        required: true,
        half: true,
        when: ["kind", "openwop"],
        value: trigger?.target.workflowId,
      },
      {
        name: "apiKey",
        label: "API key",
        secret: true,
        half: true,
        when: ["kind", "openwop"],
        hint: kept,
      },
      {
        name: "concurrency",
        label: "Runs at once",
        half: true,
        value: trigger && String(trigger.concurrency),
        placeholder: "8",
        parse: parseCount,
      },
      {
        name: "timeoutMs",
        label: "Timeout",
        half: true,
        value: trigger && duration(trigger.timeoutMs),
        placeholder: "30s",
        parse: parseDuration,
      },
      {
        name: "backoffMs",
        label: "First retry after",
        half: true,
        value: trigger && duration(trigger.backoffMs),
        placeholder: "1s",
        parse: parseDuration,
      },
    ],
    async action({ name = trigger?.name, kind, url, headers, workflowId, apiKey, ...settings }) {
      const route = path`queue/trigger/${name}`;
      if (!trigger) await refuseIfPresent(route, name);
      const { secret } = await write("PUT", route, {
        ...settings,
        target: { kind, url, headers, workflowId, apiKey },
      });
      if (!secret) return toast(`Saved ${name}`);
      return () =>
        openNote(
          "Save the signing secret",
          h("p", {}, "Your webhook verifies each call with it. It is not shown again."),
          snippet(secret),
        );
    },
  });
}

/** @param {Trigger} trigger */
function deleteTrigger({ name }) {
  const loss = "Its secret is lost, and so is the place of a group that was made for it.";
  confirmLoss("Delete", `the trigger ${name}`, loss, async () => {
    await write("DELETE", path`queue/trigger/${name}`);
    toast(`Deleted ${name}`);
  });
}
