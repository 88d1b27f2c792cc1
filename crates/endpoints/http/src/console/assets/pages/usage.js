// An org's use against its quotas: what holds the space, and how to free it.

import { may } from "../access.js";
import { get, getAll } from "../api.js";
import { age, count, duration, plural, size } from "../format.js";
import { purgeForm } from "../forms/stream.js";
import { topicForm } from "../forms/topic.js";
import { listTopics } from "../stats.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { badge, button, card, caution, heading, link, muted, none } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @import { Bucket, Stream, Topic, Usage } from "../types.js" */
/** @import { Child } from "../ui/dom.js" */

/** The share of a quota from which it is pointed out. */
export const NEAR = 0.8;
const HOLDERS_SHOWN = 10;

const FREE_SPACE = "Free some of what is listed below.";

/** @type {[key: string, label: string, format: (value: number) => string, advice: string][]} */
const QUOTAS = [
  ["disk_bytes", "Disk", size, FREE_SPACE],
  ["memory_bytes", "Memory", size, "Free some of what is listed below as in memory."],
  [
    "index_bytes",
    "Index",
    size,
    "It grows with distinct keys and subjects, deduplication ids and unsettled deliveries. Shorten deduplication windows, or delete buckets: a deleted key still counts.",
  ],
  ["topics", "Topics", count, "Delete unused topics. Dead-letter topics count too."],
  ["streams", "Streams", count, "Delete unused streams."],
  ["buckets", "Buckets", count, "Delete unused buckets. Object stores count too."],
  [
    "consumers",
    "Consumers and groups",
    count,
    "Delete unused groups and consumers. Kafka groups count too.",
  ],
  ["triggers", "Triggers", count, "Delete unused triggers."],
  ["schedules", "Schedules", count, "Delete unused schedules."],
  ["parked_requests", "Waiting requests", count, "Run fewer idle workers and live tails."],
  ["nats_connections", "NATS connections", count, "Let each process share one connection."],
];

/** @param {Usage} answer */
export function measure({ usage, limits }) {
  return QUOTAS.map(([key, label, format, advice]) => {
    const [used, limit] = [usage[key] ?? 0, limits[key] ?? null];
    const share = limit === null ? 0 : used >= limit ? 1 : used / limit;
    const of = limit === null ? " with no limit" : ` of ${format(limit)}`;
    return { key, label, format, advice, used, limit, share, of, shown: format(used) };
  });
}

/** A quota of 0 turns a feature off, which is no news. @param {Usage} answer */
export const nearQuotas = (answer) =>
  measure(answer)
    .filter(({ share, used }) => share >= NEAR && used > 0)
    .map(({ label, advice, share, shown, of }) => ({
      label,
      advice,
      isFull: share >= 1,
      text: shown + of,
    }));

/** @param {AbortSignal} signal */
export function usagePage(signal) {
  const load = () =>
    Promise.all([
      get("usage", signal),
      listTopics(signal),
      getAll("mq/stream", "streams", signal),
      getAll("kv", "buckets", signal),
    ]);
  return h(
    "div",
    { class: "stack" },
    heading("Usage", "What this org holds, against the quotas that the operator has set."),
    live(signal, load, ([usage, topics, streams, buckets]) => [
      nearQuotas(usage).map(({ label, text, advice }) =>
        caution(h("b", {}, `${label}: ${text}. `), advice, " Or ask your operator for more."),
      ),
      h("div", { class: "quotas", "data-key": "quotas" }, measure(usage).map(quota)),
      holders([
        ...topics.items.map(topicHolder),
        ...streams.items.map(streamHolder),
        ...buckets.items.map(bucketHolder),
      ]),
      h(
        "p",
        { class: "muted" },
        usage.limits.requests_per_second
          ? `This org may make ${count(usage.limits.requests_per_second)} requests a second. `
          : "The request rate is not limited. ",
        "At a quota, what would add to it is refused. Settling and deleting still work.",
      ),
    ]),
  );
}

/** @param {ReturnType<typeof measure>[number]} quota */
function quota({ label, limit, share, shown, of }) {
  const tone = share >= 1 ? "bad" : share >= NEAR ? "warn" : "plain";
  return h(
    "section",
    { class: `card quota ${tone}` },
    h(
      "h2",
      {},
      label,
      limit !== null && muted(share >= 1 ? "Full" : `${Math.floor(share * 100)}%`),
    ),
    h("p", {}, h("span", { class: "figure" }, shown), muted(of)),
    h("progress", { value: share, max: 1, "aria-label": label }),
  );
}

/**
 * @typedef {object} Holder
 * @property {[section: string, name: string]} page
 * @property {string} kind
 * @property {number} bytes
 * @property {string} [storage]
 * @property {Child} advice
 * @property {[label: string, action: () => void]} [remedy]
 */

/** Why a topic keeps what it does. @param {Topic} topic */
function topicAdvice({ name, groups, retentionMs, messages, delayed, takesDeadLetters }) {
  const [slowest] = groups
    .filter((group) => group.backlog + group.inFlight)
    .sort((a, b) => b.oldestAgeMs - a.oldestAgeMs);
  if (slowest && takesDeadLetters && slowest.name === "default") {
    return [
      "Dead letters stay until they are redriven or discarded. ",
      link(["dead-letters", name], "Review them"),
    ];
  }
  // A group that is only a little behind is not what keeps most of it.
  if (
    slowest &&
    (slowest.oldestAgeMs > retentionMs || 2 * (slowest.backlog + slowest.inFlight) > messages)
  ) {
    const unsettled = plural(slowest.backlog + slowest.inFlight, "message");
    const kept =
      retentionMs > slowest.oldestAgeMs
        ? ` Then lower the retention of ${duration(retentionMs)}.`
        : "";
    return `The group ${slowest.name} has not settled ${unsettled}, the oldest for ${age(slowest.oldestAgeMs)}. Run its workers, seek it to the end, or delete it.${kept}`;
  }
  if (2 * delayed > messages)
    return "Most of it is delayed messages, which stay until they are due or cancelled.";
  if (retentionMs)
    return `Messages stay for ${duration(retentionMs)}, even when settled. Lower the retention.`;
  return groups.length
    ? "All is settled, and is about to be removed."
    : "With no group and a retention of 0, nothing is ever removed. Set a retention.";
}

/** @type {(topic: Topic) => Holder} */
const topicHolder = (topic) => ({
  page: ["topics", topic.name],
  kind: "Topic",
  bytes: topic.bytes,
  storage: topic.storage,
  advice: topicAdvice(topic),
  remedy: ["Settings", () => topicForm(topic)],
});

/** @type {(stream: Stream) => Holder} */
const streamHolder = (stream) => ({
  page: ["streams", stream.name],
  kind: "Stream",
  bytes: stream.state.bytes,
  storage: stream.config.storage,
  advice: `It holds ${plural(stream.state.messages, "message")}. Purge those that are no longer needed.`,
  remedy: ["Purge", () => purgeForm(stream)],
});

/** @type {(bucket: Bucket) => Holder} */
const bucketHolder = ({ bucket, bytes, values, history }) => ({
  page: ["kv", bucket],
  kind: "Bucket",
  bytes,
  advice: `It holds ${plural(values, "revision")}. ${history > 1 ? "Deleted keys keep their history, so delete the bucket." : "Delete keys, or the bucket."}`,
});

/** @param {Holder[]} all */
function holders(all) {
  const sorted = all.filter(({ bytes }) => bytes).sort((a, b) => b.bytes - a.bytes);
  // Memory has a quota of its own, so its largest show however much is on disk.
  const inMemory = sorted.filter(({ storage }) => storage === "memory").slice(0, 3);
  const shown = sorted.filter(
    (holder, index) => index < HOLDERS_SHOWN || inMemory.includes(holder),
  );
  const rows = table(
    [
      {
        label: "Name",
        cell: ({ page, kind, storage }) => [
          link(page),
          storage === "memory" && badge("in memory"),
          h("small", {}, kind),
        ],
      },
      { label: "Size", kind: "number", cell: ({ bytes }) => size(bytes) },
      { label: "Why, and what to do", kind: "wide", cell: ({ advice }) => advice },
      {
        label: "Actions",
        kind: "controls",
        cell: ({ remedy }) => may("admin") && remedy && button(...remedy, "quiet"),
      },
    ],
    shown.map((holder) => ({ ...holder, name: holder.page.join("/") })),
  );
  const more = sorted.length - shown.length;
  return card(
    "What holds the space",
    more > 0 && muted(`and ${count(more)} smaller`),
    shown.length ? rows : none("Nothing is stored."),
  );
}
