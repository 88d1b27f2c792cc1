// How many dead letters wait in a topic, which may hold ordinary jobs beside them.

import { get, path, unless } from "./api.js";
import { sessionEvents } from "./session.js";

/** @import { DeadLetterSummary, Topic } from "./types.js" */

const COUNTED_AT_ONCE = 4;

/** A count reads the topic, so it is kept until the topic changes. @type {Map<string, { version: string, summary: DeadLetterSummary }>} */
const summaries = new Map();

sessionEvents.addEventListener("change", () => summaries.clear());

/** The group through which a dead-letter topic is redriven. @param {Topic} topic */
export const redriveGroup = (topic) => topic.groups.find((group) => group.name === "default");

/** Dead letters and jobs together. Without its group, all that a topic holds waits again. @param {Topic} topic */
export function unsettled(topic) {
  const group = redriveGroup(topic);
  return group ? group.backlog + group.inFlight : topic.messages;
}

/** It differs whenever the waiting dead letters do. @param {Topic} topic */
export const version = (topic) =>
  [topic.lastOffset, unsettled(topic), redriveGroup(topic)?.oldestOffset].join();

/**
 * @param {Topic} topic
 * @param {AbortSignal} signal
 * @returns {Promise<DeadLetterSummary>}
 */
export async function summarize(topic, signal) {
  const nothing = { total: 0, reasons: [], partial: false };
  if (!topic.takesDeadLetters || !unsettled(topic)) return nothing;
  const known = summaries.get(topic.name);
  if (known?.version === version(topic)) return known.summary;
  const route = path`queue/topic/${topic.name}/dead-letters`;
  const summary = (await unless(get(route, signal), 404)) ?? nothing;
  summaries.set(topic.name, { version: version(topic), summary });
  return summary;
}

/**
 * Those of these topics that take dead letters, each with how many wait.
 * @param {Topic[]} topics
 * @param {AbortSignal} signal
 */
export async function countDeadLetters(topics, signal) {
  const counted = topics
    .filter((topic) => topic.takesDeadLetters)
    .map((topic) => ({ ...topic, waiting: unsettled(topic) }));
  // Reading every `.dlq` would be slow, and its group's count is right unless jobs are sent there.
  const unsure = counted.filter((topic) => !topic.name.endsWith(".dlq") || !redriveGroup(topic));
  const work = async () => {
    for (let topic; (topic = unsure.pop());) topic.waiting = (await summarize(topic, signal)).total;
  };
  await Promise.all(Array.from({ length: COUNTED_AT_ONCE }, work));
  return counted;
}
