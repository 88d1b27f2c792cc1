// What an org's topics hold, and how that has changed while this tab watched.
//
// The server keeps no history. Rates are the differences between two readings of its counters.

import { get, getAll, path } from "./api.js";
import { countDeadLetters, unsettled } from "./dead-letters.js";
import { sessionEvents } from "./session.js";
import { isStale, stalenessEvents } from "./staleness.js";

/** @import { Listed } from "./api.js" */
/** @import { Topic } from "./types.js" */

const HISTORY_MS = 10 * 60_000;
/** Readings closer than this give a jumpy rate, and those further apart a meaningless one. */
const [MIN_GAP_MS, MAX_GAP_MS] = [1000, 60_000];

/**
 * @typedef {object} Sample
 * @property {number} time
 * @property {number} [backlog] Absent, like all below, where the server did not answer.
 * @property {number} [inFlight]
 * @property {number} [published] Per second, like `delivered`. Absent after a gap.
 * @property {number} [delivered]
 */

/** @type {Map<string, { time: number, topic: Topic, published?: number, delivered?: number }>} */
const readings = new Map();
/** By topic, and under "" for the whole org. @type {Map<string, Sample[]>} */
const histories = new Map();

sessionEvents.addEventListener("change", () => {
  readings.clear();
  histories.clear();
});

// Nothing is known of an outage, so no rate or line may span it.
stalenessEvents.addEventListener("change", () => {
  if (!isStale()) return;
  readings.clear();
  for (const history of histories.values()) history.push({ time: Date.now() });
});

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number | undefined} of
 */
export const sum = (items, of) => items.reduce((total, item) => total + (of(item) ?? 0), 0);

/** @param {Topic} topic */
export const hasNoGroup = (topic) => !topic.groups.length && !topic.kafkaGroups?.length;

/** With no group, all that a topic holds waits for the first. @param {Topic} topic */
export function backlog(topic) {
  if (hasNoGroup(topic)) return topic.messages - topic.delayed;
  return sum([...topic.groups, ...(topic.kafkaGroups ?? [])], (group) => group.backlog);
}

/** @param {Topic} topic */
export const failing = (topic) => sum(topic.groups, (group) => group.failing);

/** @param {Topic} topic */
export const inFlight = (topic) => sum(topic.groups, (group) => group.inFlight);

/** @param {Topic} topic */
export const oldestAge = (topic) => Math.max(0, ...topic.groups.map((group) => group.oldestAgeMs));

/** @param {Topic} topic */
export const publishRate = (topic) => readings.get(topic.name)?.published ?? 0;

/** @param {Topic} topic */
function record(topic) {
  const time = Date.now();
  const last = readings.get(topic.name);
  const gap = time - (last?.time ?? 0);
  if (gap < MIN_GAP_MS) return;
  if (!last || gap > MAX_GAP_MS) return void readings.set(topic.name, { time, topic });

  const written = Number(BigInt(topic.lastOffset ?? 0) - BigInt(last.topic.lastOffset ?? 0));
  // Offsets jump when a topic gets its first message or is recreated; then its size is the count.
  const hasJumped = written > Math.max(topic.messages, gap * 100);
  const before = new Map(last.topic.groups.map((group) => [group.name, group.deliveries ?? 0]));
  const delivered = sum(topic.groups, ({ name, deliveries = 0 }) =>
    Math.max(0, deliveries - (before.get(name) ?? 0)),
  );
  readings.set(topic.name, {
    time,
    topic,
    published: (Math.max(0, hasJumped ? topic.messages : written) * 1000) / gap,
    delivered: (delivered * 1000) / gap,
  });
}

/**
 * @param {string} key
 * @param {Topic[]} topics
 */
function extend(key, topics) {
  const time = Date.now();
  const rates = topics.flatMap((topic) => readings.get(topic.name) ?? []);
  /** @type {Sample} */
  const sample = { time, backlog: sum(topics, backlog), inFlight: sum(topics, inFlight) };
  if (rates.some((reading) => reading.published !== undefined)) {
    sample.published = sum(rates, (reading) => reading.published);
    sample.delivered = sum(rates, (reading) => reading.delivered);
  }
  const recent = (histories.get(key) ?? []).filter((old) => time - old.time < HISTORY_MS);
  recent.push(sample);
  histories.set(key, recent);
  return recent;
}

/**
 * @param {AbortSignal} signal
 * @returns {Promise<Listed<Topic>>}
 */
export async function listTopics(signal) {
  const topics = await getAll("queue/topic", "topics", signal);
  topics.items.forEach(record);
  return topics;
}

/**
 * @typedef {object} Stats
 * @property {Listed<Topic>} topics All of them.
 * @property {Topic[]} working Those that are for jobs, with any dead letters left out of their backlog.
 * @property {(Topic & { waiting: number })[]} deadLetters Those that take dead letters.
 * @property {Sample[]} history Of the working topics together.
 */

/**
 * @param {AbortSignal} signal
 * @returns {Promise<Stats>}
 */
export async function loadStats(signal) {
  const topics = await listTopics(signal);
  const deadLetters = await countDeadLetters(topics.items, signal);
  const letters = new Map(deadLetters.map(({ name, waiting }) => [name, waiting]));
  const working = topics.items.flatMap((topic) => {
    const waiting = letters.get(topic.name);
    if (waiting === undefined) return [topic];
    if (topic.name.endsWith(".dlq") || unsettled(topic) <= waiting) return [];
    const groups = topic.groups.map((group) =>
      group.name === "default"
        ? { ...group, backlog: Math.max(0, group.backlog - waiting) }
        : group,
    );
    return [{ ...topic, groups }];
  });
  return { topics, working, deadLetters, history: extend("", working) };
}

/**
 * @param {string} name
 * @param {AbortSignal} signal
 */
export async function measureTopic(name, signal) {
  /** @type {Topic} */
  const topic = await get(path`queue/topic/${name}`, signal);
  record(topic);
  return { topic, history: extend(name, [topic]) };
}
