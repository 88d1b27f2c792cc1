// A topic's messages in three views: the latest, a search, and those that are delayed.

import { may } from "../access.js";
import { topicFeed } from "../feeds.js";
import { count, plural } from "../format.js";
import { publishForm } from "../forms/publish.js";
import { deleteMessage, findForm } from "../forms/topic.js";
import { messageBrowser } from "../ui/browser.js";
import { h, render } from "../ui/dom.js";
import { button, empty, none, tabs } from "../ui/parts.js";
import { topicSearch } from "../ui/search.js";

/** @import { Topic } from "../types.js" */

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export function topicMessages(signal, name) {
  let [view, delayedCount, version] = ["latest", 0, ""];

  const whenEmpty = () =>
    delayedCount
      ? empty(
          `${plural(delayedCount, "delayed message")}, and no others`,
          "A delayed message appears here when it is due.",
          button("See what is delayed", () => show("delayed")),
        )
      : empty(
          "No messages",
          "What is published appears here as it arrives.",
          may("publish") && button("Publish a message", () => publishForm(name)),
        );
  const latest = messageBrowser(signal, topicFeed(name), whenEmpty, (text) => {
    search.find(text);
    show("search");
  });
  const search = topicSearch(signal, name, {
    label: "Search the whole topic",
    whenEmpty: () => none("Type text from a payload, a header or a key, or a time to start from."),
  });
  const delayed = topicSearch(signal, name, {
    label: "Search delayed messages",
    state: "delayed",
    whenEmpty: () => none("No message is delayed."),
    rowAction: ({ id }) =>
      may("admin") &&
      id &&
      button("Cancel", () => deleteMessage(id, true, delayed.repeat), "quiet danger"),
  });
  const views = Object.entries({ latest, search, delayed });
  const head = h("header");

  /** @param {string} wanted */
  function show(wanted) {
    view = wanted;
    for (const [key, { element }] of views) element.hidden = key !== view;
    if (view === "search") search.update("");
    if (view === "delayed") delayed.update(version);
    const labels = {
      latest: "Latest",
      search: "Search",
      delayed: delayedCount ? `Delayed (${count(delayedCount)})` : "Delayed",
    };
    render(
      head,
      h("h2", {}, "Messages"),
      tabs(labels, view, show),
      button("Find by id", () => findForm(name)),
    );
  }

  return {
    element: h(
      "section",
      { class: "card tabbed", "aria-label": "Messages" },
      head,
      views.map(([, { element }]) => element),
    ),
    /** @param {Topic} topic */
    update(topic) {
      [delayedCount, version] = [topic.delayed, `${topic.delayed} ${topic.lastOffset}`];
      latest.showAfter(0n);
      show(view);
    },
  };
}
