// All of a group's failing messages, page by page.

import { get, path } from "../api.js";
import { plural } from "../format.js";
import { failingCard, loadFailing } from "../ui/failing.js";
import { live, refresh } from "../ui/live.js";
import { button, heading, link, trail } from "../ui/parts.js";

/** @import { FailingPage, Group } from "../types.js" */

const PAGE = 50;

/**
 * @param {AbortSignal} signal
 * @param {string} topic
 * @param {string} name
 */
export function failingPage(signal, topic, name) {
  /** @type {string | undefined} */
  let after;
  /** @param {string} [wanted] */
  function turnTo(wanted) {
    after = wanted;
    refresh();
  }
  /** @returns {Promise<[Group, FailingPage]>} */
  const load = () =>
    Promise.all([
      get(path`queue/topic/${topic}/group/${name}`, signal),
      loadFailing(topic, name, { after, limit: PAGE }, signal),
    ]);
  return live(signal, load, ([group, page]) => [
    heading(trail("topics", "Topics", link(["topics", topic]), name), [
      `This group is retrying ${plural(group.failing ?? 0, "message")}. `,
      group.maxDeliveries > 0 && [
        "One that fails its last attempt goes to ",
        link(["dead-letters", group.deadLetterTopic]),
        ".",
      ],
    ]),
    failingCard(topic, group, page, [
      after && button("First page", () => turnTo()),
      page.next && button("Next", () => turnTo(page.next), "repeats"),
    ]),
  ]);
}
