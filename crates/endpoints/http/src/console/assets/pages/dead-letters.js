// The topics that take dead letters.

import { may } from "../access.js";
import { redriveGroup, unsettled } from "../dead-letters.js";
import { age, count, plural } from "../format.js";
import { redriveForm } from "../forms/dead-letters.js";
import { failing, loadStats, sum } from "../stats.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { badge, button, caution, empty, figure, heading, link, muted } from "../ui/parts.js";
import { listing } from "../ui/table.js";

/** @import { Topic } from "../types.js" */
/** @import { Column } from "../ui/table.js" */

const SOURCES_SHOWN = 3;
export const EXPLANATION =
  "A message comes here when its last delivery fails, or when a worker gives it up.";

/** @typedef {Topic & { waiting: number, sources: string[] }} Row */

/** Unknown where the oldest unsettled message may be an ordinary job. @param {Row} row */
const oldest = (row) => (row.waiting === unsettled(row) && redriveGroup(row)?.oldestAgeMs) || 0;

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
      !sources.length && muted("No group any more"),
      sources
        .slice(0, SOURCES_SHOWN)
        .map((name, index) => [index > 0 && ", ", link(["topics", name])]),
      sources.length > SOURCES_SHOWN && muted(` and ${count(sources.length - SOURCES_SHOWN)} more`),
    ],
  },
  {
    label: "Waiting",
    kind: "number",
    order: ({ waiting }) => waiting,
    cell: ({ waiting }) => (waiting ? badge(count(waiting), "bad") : figure(0)),
  },
  { label: "Oldest", kind: "number", order: oldest, cell: (row) => figure(oldest(row), age) },
  {
    label: "Actions",
    kind: "controls",
    cell: ({ name, waiting, lastOffset }) =>
      may("admin") &&
      waiting > 0 &&
      button(
        "Redrive",
        () => redriveForm({ topic: name, total: waiting, upTo: lastOffset }),
        "quiet",
      ),
  },
];

/** The topics that send to each dead-letter topic. @param {Topic[]} topics */
function sourcesOf(topics) {
  /** @type {Map<string, Set<string>>} */
  const sources = new Map();
  for (const { name, groups } of topics) {
    for (const { deadLetterTopic } of groups) {
      sources.set(deadLetterTopic, (sources.get(deadLetterTopic) ?? new Set()).add(name));
    }
  }
  return sources;
}

/** @param {AbortSignal} signal */
export function deadLettersPage(signal) {
  const list = listing("dead-letter topics", COLUMNS, {
    sortBy: "Waiting",
    text: ({ name, sources }) => [name, ...sources].join(" "),
  });
  return h(
    "div",
    { class: "stack" },
    heading(
      "Dead letters",
      "Messages that failed for good, kept until you redrive or discard them.",
    ),
    live(
      signal,
      () => loadStats(signal),
      ({ topics, deadLetters }) => {
        const sources = sourcesOf(topics.items);
        const items = deadLetters.map((topic) => ({
          ...topic,
          sources: [...(sources.get(topic.name) ?? [])],
        }));
        const retrying = sum(topics.items, failing);
        return [
          retrying > 0 &&
            caution(
              `Not here yet: ${plural(retrying, "message")} that failed and will be tried again. `,
              link([], "See the overview"),
            ),
          items.length
            ? list({ items, total: items.length })
            : empty(
                "No dead letters",
                `${EXPLANATION} Each group sets how many deliveries it allows.`,
                link(["topics"], "See the topics"),
              ),
        ];
      },
    ),
  );
}
