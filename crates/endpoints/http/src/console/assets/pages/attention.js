// What is wrong in an org, each with the way to the page that says why.

import { count, plural } from "../format.js";
import { bindingProblem } from "../ui/binding.js";
import { h } from "../ui/dom.js";
import { badge, card, isTroubled, link, muted } from "../ui/parts.js";
import { scheduleState } from "./schedules.js";
import { nearQuotas } from "./usage.js";

/** @import { Stats } from "../stats.js" */
/** @import { Schedule, Topic, Trigger, Usage } from "../types.js" */
/** @import { Tone } from "../ui/parts.js" */

/** @typedef {{ kind: string, tone: Tone, page: string[], name: string, detail?: string }} Problem */
/** @typedef {{ stats: Stats, triggers: Trigger[], schedules: Schedule[], usage: Usage | null }} Org */

/** Of each kind, so that many of one cannot hide the others. */
const SHOWN = 4;

/**
 * @param {Topic[]} topics
 * @param {Trigger[]} triggers
 * @returns {Problem[]}
 */
function retrying(topics, triggers) {
  const owners = new Map(
    triggers.map((trigger) => [`${trigger.topic} ${trigger.consumerGroup}`, trigger]),
  );
  return topics
    .flatMap(({ name: topic, groups }) =>
      groups.map(({ name, failing = 0 }) => ({ topic, name, failing })),
    )
    .filter(({ failing }) => failing)
    .sort((a, b) => b.failing - a.failing)
    .flatMap(({ topic, name, failing }) => {
      const trigger = owners.get(`${topic} ${name}`);
      const messages = plural(failing, "message");
      // Such a trigger has a row of its own.
      if (trigger && isTroubled(trigger.state)) return [];
      const place = trigger
        ? {
            page: ["triggers", trigger.name],
            name: trigger.name,
            detail: [messages, trigger.lastError].filter(Boolean).join(": "),
          }
        : {
            page: ["topics", topic, "failing", name],
            name: topic,
            detail: `${messages} in the group ${name}`,
          };
      return { kind: "retrying", tone: "warn", ...place };
    });
}

/**
 * @param {Org} org
 * @returns {Problem[][]}
 */
function problemsByKind({ stats: { topics, deadLetters }, triggers, schedules, usage }) {
  return [
    (usage ? nearQuotas(usage) : []).map(({ label, isFull, text }) => ({
      kind: isFull ? "quota full" : "near quota",
      tone: isFull ? "bad" : "warn",
      page: ["usage"],
      name: label,
      detail: text,
    })),
    triggers
      .filter(({ state }) => isTroubled(state))
      .map(({ name, state, lastError }) => ({
        kind: `trigger ${state}`,
        tone: "bad",
        page: ["triggers", name],
        name,
        detail: lastError,
      })),
    topics.items.flatMap(({ name, binding }) =>
      binding && (isTroubled(binding.state) || binding.state === "paused")
        ? {
            kind: `binding ${binding.state}`,
            tone: binding.state === "paused" ? "warn" : "bad",
            page: ["bindings"],
            name,
            detail: bindingProblem(binding),
          }
        : [],
    ),
    schedules
      .filter((schedule) => isTroubled(scheduleState(schedule)))
      .map(({ name, lastError }) => ({
        kind: "schedule failing",
        tone: "bad",
        page: ["schedules"],
        name,
        detail: lastError,
      })),
    retrying(topics.items, triggers),
    deadLetters
      .filter(({ waiting }) => waiting)
      .sort((a, b) => b.waiting - a.waiting)
      .map(({ name, waiting }) => ({
        kind: "dead letters",
        tone: "warn",
        page: ["dead-letters", name],
        name,
        detail: `${count(waiting)} waiting`,
      })),
  ];
}

/** @param {Org} org */
export function attention(org) {
  const kinds = problemsByKind(org);
  const shown = kinds.flatMap((problems) => problems.slice(0, SHOWN));
  const more = kinds.flat().length - shown.length;
  const rows = shown.map(({ kind, tone, page, name, detail }) =>
    h("li", {}, badge(kind, tone), link(page, name), muted(detail)),
  );
  return (
    rows.length > 0 &&
    card(
      "Needs attention",
      more > 0 && muted(`and ${count(more)} more`),
      h("ul", { class: "troubles" }, rows),
    )
  );
}
