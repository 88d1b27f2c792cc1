import { may } from "../access.js";
import { get, getAll, path } from "../api.js";
import { streamFeed } from "../feeds.js";
import { clock, count, duration, parseDuration, size } from "../format.js";
import { subjectForm } from "../forms/publish.js";
import {
  consumerForm,
  deleteConsumer,
  deleteStream,
  purgeForm,
  streamForm,
} from "../forms/stream.js";
import { messageBrowser } from "../ui/browser.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import {
  badge,
  button,
  card,
  empty,
  figure,
  heading,
  link,
  muted,
  none,
  tiles,
  trail,
} from "../ui/parts.js";
import { listing, table } from "../ui/table.js";

/** @import { Listed } from "../api.js" */
/** @import { Consumer, Stream } from "../types.js" */
/** @import { Column } from "../ui/table.js" */

const SUBJECTS_SHOWN = 4;

/** @param {Stream} stream */
function subjects({ config: { subjects } }) {
  const more = subjects.length - SUBJECTS_SHOWN;
  return [
    h("code", {}, subjects.slice(0, SUBJECTS_SHOWN).join("  ")),
    more > 0 && muted(` and ${more} more`),
  ];
}

/** @type {Column<Stream>[]} */
const COLUMNS = [
  {
    label: "Stream",
    order: ({ name }) => name,
    cell: ({ name, config }) => [
      link(["streams", name]),
      config.storage === "memory" && badge("memory"),
    ],
  },
  { label: "Subjects", kind: "wide", cell: subjects },
  { label: "Retention", cell: ({ config }) => config.retention },
  {
    label: "Consumers",
    kind: "number",
    order: ({ state }) => state.consumer_count,
    cell: ({ state }) => figure(state.consumer_count),
  },
  {
    label: "Stored",
    kind: "number",
    order: ({ state }) => state.messages,
    cell: ({ state }) => figure(state.messages),
  },
  {
    label: "Size",
    kind: "number",
    order: ({ state }) => state.bytes,
    cell: ({ state }) => figure(state.bytes, size),
  },
];

/** @param {AbortSignal} signal */
export function streamsPage(signal) {
  const list = listing("streams", COLUMNS, {
    text: ({ name, config }) => [name, ...config.subjects].join(" "),
  });
  return h(
    "div",
    { class: "stack" },
    heading(
      "Streams",
      "They store what is published on their subjects, for consumers to pull.",
      may("admin") && button("New stream", streamForm, "primary"),
    ),
    live(
      signal,
      () => getAll("mq/stream", "streams", signal),
      (streams) =>
        streams.total
          ? list(streams)
          : empty(
              "No streams yet",
              "Without a stream, a message on a subject reaches only those who are listening at that moment.",
              may("admin") && button("Create a stream", streamForm),
            ),
    ),
  );
}

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export function streamPage(signal, name) {
  const browser = messageBrowser(signal, streamFeed(name), () =>
    empty("No messages", "What is published on the stream's subjects appears here as it arrives."),
  );
  let removed = 0;
  async function load() {
    /** @type {[Stream, Listed<Consumer>]} */
    const [stream, consumers] = await Promise.all([
      get(path`mq/stream/${name}`, signal),
      getAll(path`mq/stream/${name}/consumer`, "consumers", signal),
    ]);
    const { first_seq, last_seq, messages } = stream.state;
    // What goes from the front moves `first_seq`. Only what leaves a gap must be looked for.
    const hasGaps = messages > 0 && messages <= last_seq - first_seq;
    if (hasGaps && removed !== last_seq - messages) await browser.dropRemoved();
    removed = last_seq - messages;
    return { stream, consumers };
  }
  const state = live(signal, load, ({ stream, consumers }) => {
    browser.showAfter(BigInt(Math.max(0, stream.state.first_seq - 1)));
    return [
      heading(
        trail("streams", "Streams", name),
        subjects(stream),
        may("admin") && [
          button("Delete", () => deleteStream(stream), "danger"),
          button("Purge", () => purgeForm(stream)),
        ],
        may("publish") && button("Publish", () => subjectForm(stream), "primary"),
      ),
      figures(stream),
      card(
        "Consumers",
        may("admin") && button("New consumer", () => consumerForm(name)),
        consumers.total
          ? consumerTable(name, consumers.items)
          : none("No consumers yet. A worker pulls from one."),
      ),
    ];
  });
  return h("div", { class: "stack" }, state, card("Messages", null, browser.element));
}

/** @param {Stream} stream */
function figures({ config, state }) {
  return tiles(
    {
      label: "Stored",
      value: count(state.messages),
      note: config.max_msgs > 0 ? `Of ${count(config.max_msgs)}` : "No limit",
    },
    {
      label: "Size",
      value: size(state.bytes),
      note: config.max_bytes > 0 ? `Of ${size(config.max_bytes)}` : "No limit",
    },
    {
      label: "Last sequence",
      value: count(state.last_seq),
      note: state.messages ? `At ${clock(state.last_ts)}` : "Nothing stored",
    },
    {
      label: "Retention",
      value: config.retention,
      note:
        config.max_age === "0"
          ? "No age limit"
          : `For up to ${duration(parseDuration(config.max_age))}`,
    },
  );
}

/**
 * @param {string} stream
 * @param {Consumer[]} consumers
 */
function consumerTable(stream, consumers) {
  return table(
    [
      { label: "Consumer", cell: ({ name }) => h("b", {}, name) },
      {
        label: "Subject",
        cell: ({ config }) =>
          config.filter_subject ? h("code", {}, config.filter_subject) : muted("All"),
      },
      { label: "Pending", kind: "number", cell: (consumer) => figure(consumer.num_pending) },
      { label: "Unacked", kind: "number", cell: (consumer) => figure(consumer.num_ack_pending) },
      {
        label: "Redelivered",
        kind: "number",
        cell: (consumer) => figure(consumer.num_redelivered),
      },
      { label: "Waiting pulls", kind: "number", cell: (consumer) => figure(consumer.num_waiting) },
      {
        label: "At sequence",
        kind: "number",
        cell: (consumer) => figure(consumer.delivered.stream_seq),
      },
      {
        label: "Actions",
        kind: "controls",
        cell: ({ name }) =>
          may("admin") && button("Delete", () => deleteConsumer(stream, name), "quiet danger"),
      },
    ],
    consumers,
  );
}
