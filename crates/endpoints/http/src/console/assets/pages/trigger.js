// One trigger: which messages fail, its latest calls, and its settings.

import { get, path, unless } from "../api.js";
import { clock, count, duration, filterText } from "../format.js";
import { deleteTrigger, pauseButton, rotateForm, triggerForm } from "../forms/trigger.js";
import { h } from "../ui/dom.js";
import { failingCard, loadFailing } from "../ui/failing.js";
import { live } from "../ui/live.js";
import { messageLink } from "../ui/message.js";
import {
  badge,
  button,
  card,
  caution,
  facts,
  heading,
  isTroubled,
  link,
  none,
  tiles,
  trail,
} from "../ui/parts.js";
import { table } from "../ui/table.js";
import { triggerState } from "./triggers.js";

/** @import { Call, Group, Trigger } from "../types.js" */

const FAILING_SHOWN = 10;

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export function triggerPage(signal, name) {
  async function load() {
    /** @type {Trigger} */
    const trigger = await get(path`queue/trigger/${name}`, signal);
    const { topic, consumerGroup } = trigger;
    // Its topic may have been deleted.
    const [{ attempts }, group, failing] = await Promise.all([
      get(path`queue/trigger/${name}/attempts`, signal),
      unless(get(path`queue/topic/${topic}/group/${consumerGroup}`, signal), 404),
      unless(loadFailing(topic, consumerGroup, { limit: FAILING_SHOWN }, signal), 404),
    ]);
    return { trigger, attempts, group, failing };
  }
  return live(signal, load, ({ trigger, attempts, group, failing }) => {
    const { topic, consumerGroup, state, lastError, target } = trigger;
    const all = link(["topics", topic, "failing", consumerGroup], "See all");
    return [
      heading(
        trail("triggers", "Triggers", name),
        h(
          "span",
          { class: "badges" },
          triggerState(state, group?.failing ?? 0),
          h("code", {}, target.url),
        ),
        button("Delete", () => deleteTrigger(trigger), "danger"),
        target.kind === "webhook" && button("New secret", () => rotateForm(trigger)),
        button("Edit", () => triggerForm(trigger)),
        pauseButton("trigger", trigger),
      ),
      isTroubled(state) && lastError && caution(lastError),
      figures(trigger, group),
      group && failing && failingCard(topic, group, failing, failing.next && all),
      settings(trigger, group),
      calls(topic, attempts),
    ];
  });
}

/**
 * @param {Trigger} trigger
 * @param {Group | null} group
 */
function figures({ successes, failures, concurrency, lastErrorAt }, group) {
  return tiles(
    {
      label: "Backlog",
      value: count(group?.backlog ?? 0),
      note: `${count(group?.failing ?? 0)} retrying`,
    },
    {
      label: "In flight",
      value: count(group?.inFlight ?? 0),
      note: `Of ${count(concurrency)} at once`,
    },
    { label: "Calls that succeeded", value: count(successes), note: "Since it was made" },
    {
      label: "Calls that failed",
      value: count(failures),
      note: lastErrorAt ? `Last at ${clock(lastErrorAt)}` : "Since it was made",
    },
  );
}

/**
 * @param {Trigger} trigger
 * @param {Group | null} group
 */
function settings({ topic, consumerGroup, target, filter, timeoutMs, backoffMs, settle }, group) {
  return card(
    "Settings",
    null,
    facts([
      ["Topic", [link(["topics", topic]), `, through the group ${consumerGroup}`]],
      ["Filter", filter && filterText(filter)],
      ["Workflow", target.workflowId],
      ["Stored headers", target.headerNames?.join(", ") || undefined],
      [
        "Timing",
        `Each call has ${duration(timeoutMs)}. The first retry is after ${duration(backoffMs)}, and the wait then doubles`,
      ],
      ["Settled by", settle === "manual" ? "The run itself" : "The answer's status"],
      ["Dead letters", group ? link(["dead-letters", group.deadLetterTopic]) : undefined],
    ]),
  );
}

/**
 * @param {string} topic
 * @param {Call[]} attempts
 */
function calls(topic, attempts) {
  /** @param {Call} call */
  const outcome = ({ status = 0, error }) => [
    status > 0 && badge(String(status), status >= 200 && status < 300 && !error ? "good" : "bad"),
    error && h("span", { class: "error" }, ` ${error}`),
  ];
  const rows = table(
    [
      { label: "Message", cell: ({ messageId }) => messageLink(topic, messageId) },
      { label: "At", cell: ({ at }) => clock(at) },
      { label: "Answer", cell: outcome },
      { label: "Took", kind: "number", cell: ({ durationMs }) => duration(durationMs || 1) },
    ],
    attempts.map((call) => ({ ...call, name: `${call.at} ${call.messageId}` })),
  );
  return card("Latest calls", null, attempts.length ? rows : none("No call has been made yet."));
}
