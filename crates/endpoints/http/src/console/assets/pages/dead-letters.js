import { get, isRefusal, path, write } from "../api.js";
import { redriveGroup, loadStats, waiting } from "../stats.js";
import { topicFeed } from "../feeds.js";
import { age, count, parseCount, plural } from "../format.js";
import { messageBrowser } from "../ui/browser.js";
import { openForm } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { badge, button, empty, figure, heading, link, muted, toast, trail } from "../ui/parts.js";
import { listing } from "../ui/table.js";

/** @import { Topic } from "../types.js" */
/** @import { Column } from "../ui/table.js" */

/** The most that one call may redrive. */
const MAX_REDRIVEN = 100_000;
const SOURCES_SHOWN = 3;
const EXPLANATION =
  "A message comes here when its last delivery fails, or when a worker gives it up.";

/** @typedef {Topic & { sources: string[] }} Row */

/** @param {Topic} topic */
const oldest = (topic) => redriveGroup(topic)?.oldestAgeMs ?? 0;

/** @type {Column<Row>[]} */
const COLUMNS = [
  {
    label: "Dead-letter topic",
    order: ({ name }) => name,
    cell: ({ name }) => link(["dead-letters", name]),
  },
  {
    label: "From",
    cell: ({ sources }) => [
      sources
        .slice(0, SOURCES_SHOWN)
        .map((name, index) => [index > 0 && ", ", link(["topics", name])]),
      sources.length > SOURCES_SHOWN && muted(` and ${count(sources.length - SOURCES_SHOWN)} more`),
    ],
  },
  {
    label: "Waiting",
    kind: "number",
    order: waiting,
    cell: (row) => (waiting(row) ? badge(count(waiting(row)), "bad") : figure(0)),
  },
  { label: "Oldest", kind: "number", order: oldest, cell: (row) => figure(oldest(row), age) },
  {
    label: "Actions",
    kind: "controls",
    cell: (row) => waiting(row) > 0 && button("Redrive", () => redriveForm(row), "quiet"),
  },
];

/** @param {AbortSignal} signal */
export function deadLettersPage(signal) {
  const list = listing("dead-letter topics", COLUMNS, {
    sortBy: "Waiting",
    text: ({ name, sources }) => [name, ...sources].join(" "),
  });
  return h(
    "div",
    { class: "stack" },
    heading("Dead letters", "Messages that failed, kept until you redrive or discard them."),
    live(
      signal,
      () => loadStats(signal),
      ({ deadLetters }) => {
        const items = [...deadLetters.values()].map(({ topic, sources }) => ({
          ...topic,
          sources,
        }));
        return items.length
          ? list({ items, total: items.length })
          : empty(
              "Nothing has failed",
              `${EXPLANATION} Each group sets how many deliveries it allows.`,
              link(["topics"], "See the topics"),
            );
      },
    ),
  );
}

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export function deadLetterTopicPage(signal, name) {
  const nothing = () => empty("No dead letters are waiting", EXPLANATION);
  const browser = messageBrowser(signal, topicFeed(name), "Waiting", nothing);
  /** @returns {Promise<Topic | null>} It is made by its first dead letter. */
  const load = () =>
    get(path`queue/topic/${name}`, signal).catch((error) =>
      isRefusal(error, 404) ? null : Promise.reject(error),
    );
  const title = () => trail("dead-letters", "Dead letters", name);

  const state = live(signal, load, (topic) => {
    browser.element.hidden = !topic;
    if (!topic) return [heading(title(), "Nothing has been sent here."), nothing()];
    // The topic goes on storing what was redriven, so the list starts at the oldest that waits.
    const first = redriveGroup(topic)?.oldestOffset;
    browser.showAfter(first ? BigInt(first) - 1n : BigInt(topic.lastOffset ?? 0));
    const left = waiting(topic);
    return heading(
      title(),
      [
        left ? `${count(left)} waiting, the oldest for ${age(oldest(topic))}. ` : "None waiting. ",
        link(["topics", name], "See earlier ones too"),
      ],
      left > 0 && [
        button("Discard", () => discard(topic), "danger"),
        button("Redrive", () => redriveForm(topic), "primary"),
      ],
    );
  });
  return h("div", { class: "stack" }, state, browser.element);
}

/** @param {Topic} topic */
function redriveForm(topic) {
  openForm({
    title: `Redrive ${topic.name}`,
    intro:
      "Each message goes back to the one group that gave it up, with a fresh count of deliveries.",
    submit: "Redrive",
    fields: [
      {
        name: "maxMessages",
        label: "How many",
        required: true,
        value: String(Math.min(waiting(topic), MAX_REDRIVEN)),
        hint: "Oldest first. Try 1 to see whether the fault is fixed.",
        parse: parseCount,
      },
    ],
    async action({ maxMessages }) {
      const { moved, remaining } = await write("POST", "queue/redrive", {
        topic: topic.name,
        maxMessages,
      });
      if (!moved && remaining) {
        throw new Error(
          "None could be moved: a worker holds them, their group is gone, or they are not dead letters",
        );
      }
      toast(`Redrove ${plural(moved, "message")}; ${count(remaining)} left`);
    },
  });
}

/** @param {Topic} topic */
function discard(topic) {
  // Not "end", which would also discard what fails while the question is on the screen.
  const to = String(BigInt(topic.lastOffset ?? 0) + 1n);
  openForm({
    title: `Discard ${plural(waiting(topic), "dead letter")}?`,
    intro: "A redrive will leave them out, and retention will remove them.",
    submit: "Discard",
    danger: true,
    async action() {
      await write("POST", path`queue/topic/${topic.name}/group/default/seek`, { to });
      toast("Discarded");
    },
  });
}
