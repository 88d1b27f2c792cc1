// The tiles that say what waits, for one topic or for many.

import { age, count } from "../format.js";
import { backlog, failing, hasNoGroup, oldestAge, sum } from "../stats.js";

/** @import { Topic } from "../types.js" */
/** @import { Tone } from "./parts.js" */

/** @param {Topic[]} topics */
export function backlogTile(topics) {
  const total = sum(topics, backlog);
  const oldest = Math.max(0, ...topics.map(oldestAge));
  const unread = sum(topics.filter(hasNoGroup), backlog);
  const delayed = sum(topics, (topic) => topic.delayed);
  const notes = [
    oldest > 0 && `Oldest ${age(oldest)}`,
    unread > 0 && `${count(unread)} with no group yet`,
    delayed > 0 && `${count(delayed)} delayed besides`,
  ];
  const note =
    notes.filter(Boolean).join(" · ") || (total ? "Yet to be delivered" : "Nothing waits");
  return { label: "Backlog", value: count(total), note };
}

/**
 * @param {Topic[]} topics
 * @returns {{ label: string, value: string, note: string, tone: Tone }}
 */
export function retryingTile(topics) {
  const total = sum(topics, failing);
  return {
    label: "Retrying",
    value: count(total),
    note: total ? "Failed, and will be tried again" : "None",
    tone: total ? "warn" : "plain",
  };
}
