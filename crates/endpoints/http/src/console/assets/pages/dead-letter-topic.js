// The dead letters that wait in one topic: their reasons, a search, and what can be done with them.

import { may } from "../access.js";
import { get, path, unless } from "../api.js";
import { summarize, version } from "../dead-letters.js";
import { count } from "../format.js";
import { discardForm, redriveForm } from "../forms/dead-letters.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { button, card, empty, heading, link, muted, trail } from "../ui/parts.js";
import { topicSearch } from "../ui/search.js";
import { table } from "../ui/table.js";
import { EXPLANATION } from "./dead-letters.js";

/** @import { Choice } from "../forms/dead-letters.js" */
/** @import { DeadLetterSummary, Reason, Topic } from "../types.js" */
/** @import { Item } from "../feeds.js" */
/** @import { Found } from "../ui/search.js" */

const REASONS_SHOWN = 8;

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export function deadLetterTopicPage(signal, name) {
  const nothing = () => empty("No dead letters are waiting", EXPLANATION);
  /** @type {Choice} */
  let all = { topic: name, total: 0 };

  /** One pair of buttons, whose labels say which letters they act on. @param {Found} found */
  function actions({ items, selected, isNarrowed, isSearching }) {
    if (!selected.length && !isNarrowed)
      return all.total > 0 && buttons(`all ${count(all.total)}`, all);
    const chosen = selected.length ? selected : isSearching ? [] : items;
    const kind = selected.length ? "selected" : "found";
    const offsets = chosen.map(({ place }) => place);
    const choice = { topic: name, total: offsets.length, offsets, then: search.repeat };
    return chosen.length > 0 && buttons(`${count(chosen.length)} ${kind}`, choice);
  }

  const search = topicSearch(signal, name, {
    label: "Search all dead letters",
    state: "waiting",
    whenEmpty: nothing,
    actions: may("admin") ? actions : undefined,
  });
  const list = h("section", { class: "card", "aria-label": "Waiting" }, search.element);

  async function load() {
    /** @type {Topic | null} It is made by its first dead letter. */
    const topic = await unless(get(path`queue/topic/${name}`, signal), 404);
    return topic?.takesDeadLetters ? { topic, summary: await summarize(topic, signal) } : null;
  }

  const state = live(signal, load, (loaded) => {
    const title = trail("dead-letters", "Dead letters", name);
    list.hidden = !loaded;
    if (!loaded) return [heading(title, "Nothing has been sent here."), nothing()];
    const { topic, summary } = loaded;
    all = { topic: name, total: summary.total, upTo: topic.lastOffset, then: search.repeat };
    search.update(version(topic));
    return [
      heading(title, [
        summary.total ? `${count(summary.total)} waiting. ` : "None waiting. ",
        link(["topics", name], "See all that the topic holds"),
      ]),
      summary.total > 0 && reasons(summary, all, search.find),
    ];
  });
  return h("div", { class: "stack" }, state, list);
}

/**
 * @param {string} which
 * @param {Choice} choice
 */
const buttons = (which, choice) => [
  button(`Discard ${which}`, () => discardForm(choice), "danger"),
  button(`Redrive ${which}`, () => redriveForm(choice), "primary"),
];

/**
 * The API counts a reason for each group, and acts on it for all groups at once.
 * @param {Reason[]} counts
 */
function byReason(counts) {
  /** @type {Map<string, { name: string, total: number, sources: Reason[] }>} */
  const rows = new Map();
  for (const source of counts) {
    const row = rows.get(source.reason) ?? { name: source.reason, total: 0, sources: [] };
    row.total += source.count;
    row.sources.push(source);
    rows.set(source.reason, row);
  }
  return [...rows.values()].sort((a, b) => b.total - a.total);
}

/**
 * @param {DeadLetterSummary} summary
 * @param {Choice} all
 * @param {(text: string, only: (item: Item) => boolean) => void} find
 */
function reasons({ reasons, partial }, all, find) {
  const rows = byReason(reasons);
  const more = rows.length - REASONS_SHOWN;
  return card(
    "Reasons",
    partial
      ? muted("Too many to count: these figures are lower bounds")
      : more > 0 && muted(`and ${count(more)} rarer ones`),
    table(
      [
        { label: "Reason", kind: "wide", cell: ({ name }) => h("b", {}, name.slice(0, 300)) },
        {
          label: "Given up by",
          cell: ({ sources }) =>
            sources.map(({ topic, consumerGroup }) =>
              h("div", {}, link(["topics", topic]), muted(` ${consumerGroup}`)),
            ),
        },
        { label: "Waiting", kind: "number", cell: ({ total }) => count(total) },
        {
          label: "Actions",
          kind: "controls",
          cell: ({ name: reason, total }) => [
            button(
              "Find",
              () => find(reason.slice(0, 200), (item) => item.deadLetter?.reason === reason),
              "quiet",
            ),
            // A discard by reason takes all that have it, so it is offered only with a true count.
            may("admin") && [
              button("Redrive", () => redriveForm({ ...all, reason, total }), "quiet"),
              !partial &&
                button("Discard", () => discardForm({ ...all, reason, total }), "quiet danger"),
            ],
          ],
        },
      ],
      rows.slice(0, REASONS_SHOWN),
    ),
  );
}
