// Making, changing, pausing and deleting a trigger, and replacing its secret.

import { path, refuseIfPresent, write } from "../api.js";
import { countFrom, duration, parseDuration } from "../format.js";
import { confirmLoss, openForm, openSecret } from "../ui/dialog.js";
import { button, go, toast } from "../ui/parts.js";
import { filterField, HEADERS_FIELD, START_FIELD } from "./fields.js";

/** @import { Trigger } from "../types.js" */
/** @import { Field } from "../ui/dialog.js" */

/** @param {string} secret */
const showSecret = (secret) =>
  openSecret("Save the signing secret", "Your webhook verifies each call with it.", secret);

/** @param {string} url */
function origin(url) {
  try {
    return new URL(url).origin;
  } catch {
    return url;
  }
}

/**
 * The server never shows a header's value, so stored ones are kept, replaced or removed as a whole.
 * @param {string[]} stored
 * @returns {Field[]}
 */
function headerFields(stored) {
  if (!stored.length) return [{ ...HEADERS_FIELD, when: ["kind", "webhook"] }];
  return [
    {
      name: "stored",
      label: "Stored headers",
      when: ["kind", "webhook"],
      choices: {
        keep: `Keep ${stored.join(", ")}`,
        replace: "Replace them",
        remove: "Remove them",
      },
    },
    { ...HEADERS_FIELD, required: true, when: ["stored", "replace"] },
  ];
}

/** @param {Trigger} [trigger] Absent for a new one. */
export function triggerForm(trigger) {
  const headerNames = trigger?.target.headerNames ?? [];
  openForm({
    title: trigger ? `Settings of ${trigger.name}` : "New trigger",
    submit: trigger ? "Save" : "Create",
    changesOnly: true,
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
      ...headerFields(headerNames),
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
        hint: trigger && "Left blank, it is kept. Another host or port needs it again.",
      },
      {
        name: "concurrency",
        label: "Runs at once",
        half: true,
        value: trigger && String(trigger.concurrency),
        fallback: "8",
        parse: countFrom(1, 1000),
      },
      {
        name: "timeoutMs",
        label: "Timeout",
        half: true,
        value: trigger && duration(trigger.timeoutMs),
        fallback: "30s",
        parse: parseDuration,
      },
      {
        name: "backoffMs",
        label: "First retry after",
        half: true,
        value: trigger && duration(trigger.backoffMs),
        fallback: "1s",
        parse: parseDuration,
      },
      !trigger && START_FIELD,
      filterField(trigger?.filter),
    ],
    async action({
      name = trigger?.name,
      kind,
      url,
      stored,
      headers,
      workflowId,
      apiKey,
      ...settings
    }) {
      const route = path`queue/trigger/${name}`;
      if (!trigger) await refuseIfPresent(route, name);
      if (trigger && stored === "keep" && origin(url) !== origin(trigger.target.url)) {
        throw new Error(
          `Stored headers (${headerNames.join(", ")}) are never sent to another scheme, host or port. Replace or remove them`,
        );
      }
      const target = { kind, url, headers: stored === "remove" ? {} : headers, workflowId, apiKey };
      const { secret } = await write("PUT", route, { ...settings, target });
      toast(`${trigger ? "Saved" : "Created"} ${name}`);
      if (secret) return () => showSecret(secret);
    },
  });
}

/** @param {Trigger} trigger */
export function rotateForm({ name }) {
  openForm({
    title: `Replace the secret of ${name}?`,
    submit: "Replace",
    fields: [
      {
        name: "overlapMs",
        label: "The old one also signs for",
        required: true,
        value: "1d",
        hint: "Time for the webhook to change over. After a leak, use 0.",
        parse: parseDuration,
      },
    ],
    async action(settings) {
      const { secret } = await write("POST", path`queue/trigger/${name}/rotate-secret`, settings);
      return () => showSecret(secret);
    },
  });
}

/**
 * @param {"trigger" | "schedule"} kind
 * @param {{ name: string, paused: boolean }} thing
 * @param {string} [style]
 */
export function pauseButton(kind, { name, paused }, style) {
  async function toggle() {
    await write("PUT", path`queue/${kind}/${name}`, { paused: !paused });
    toast(`${paused ? "Resumed" : "Paused"} ${name}`);
  }
  return button(paused ? "Resume" : "Pause", toggle, style);
}

/** @param {Trigger} trigger */
export function deleteTrigger({ name }) {
  const loss = "Its secret is lost, and so is the place of a group that was made for it.";
  confirmLoss("Delete", `the trigger ${name}`, loss, async () => {
    await write("DELETE", path`queue/trigger/${name}`);
    toast(`Deleted ${name}`);
    go("triggers");
  });
}
