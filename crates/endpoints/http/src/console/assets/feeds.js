// Topics and streams as one kind of thing: a log that can be read from any place, and followed.
// Nothing here takes a lease or moves a group or consumer.

import { get, getKeepingPayloads, path, send } from "./api.js";
import { isJson, parseKeepingPayloads } from "./json.js";
import { pause } from "./pause.js";

/** @import { DeadLetter, QueueMessage, Stream, StreamMessage, Topic } from "./types.js" */

const PAGE = 25;
const PAGE_BYTES = 8 * 2 ** 20;
/** An idle event stream sends a comment every 15 seconds, so a longer silence is a dead connection. */
const MAX_SILENCE_MS = 40_000;

/**
 * @typedef {object} Item
 * @property {bigint} place Its offset or sequence. Places rise, with gaps.
 * @property {string} time
 * @property {string} body
 * @property {boolean} isJson
 * @property {[string, string][]} headers
 * @property {[string, string | undefined][]} facts
 * @property {string} [subject]
 * @property {{ topic: string, messageId: string }} [id] Of a topic's message.
 * @property {string} [deliverAt]
 * @property {DeadLetter} [deadLetter]
 */

/**
 * @typedef {object} Feed
 * @property {(signal: AbortSignal) => Promise<{ last: bigint, page: number }>} measure
 *   The last place that was written, and how many messages make a page of a reasonable size.
 * @property {(after: bigint, limit: number, signal: AbortSignal) => Promise<Item[]>} read
 *   Oldest first. Only an empty answer means the end.
 * @property {(after: bigint, signal: AbortSignal) => AsyncGenerator<Item[]>} follow
 *   It yields at once, perhaps nothing, to say that it is connected.
 */

/** @param {{ messages: number, bytes: number }} held */
function pageSize({ messages, bytes }) {
  return Math.max(1, Math.min(PAGE, Math.floor((PAGE_BYTES * messages) / bytes) || PAGE));
}

/**
 * @param {QueueMessage} message
 * @returns {Item}
 */
export function queueItem(message) {
  const { deadLetter } = message;
  return {
    place: BigInt(message.offset),
    time: deadLetter?.at ?? message.publishedAt,
    body: message.payload,
    isJson: true,
    headers: Object.entries(message.headers),
    facts: [
      ["Offset", message.offset],
      ["Published", message.publishedAt],
      ["Due", message.deliverAt],
      ["Partition key", message.partitionKey],
      ["Encoding", message.encoding],
    ],
    id: { topic: message.topic, messageId: message.messageId },
    deliverAt: message.deliverAt,
    deadLetter,
  };
}

/**
 * @param {string} name
 * @returns {Feed}
 */
export function topicFeed(name) {
  return {
    async measure(signal) {
      /** @type {Topic} */
      const topic = await get(path`queue/topic/${name}`, signal);
      return { last: BigInt(topic.lastOffset ?? 0), page: pageSize(topic) };
    },
    async read(after, limit, signal) {
      const route = path`queue/topic/${name}/message?after=${after}&limit=${limit}`;
      return (await getKeepingPayloads(route, 3, signal)).messages.map(queueItem);
    },
    async *follow(after, signal) {
      // EventSource cannot send a token.
      const headers = { "last-event-id": String(after) };
      const route = path`queue/topic/${name}/stream`;
      const { body } = await send("GET", route, { signal, headers, isEndless: true });
      const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
      const read = () => {
        const timer = setTimeout(() => reader?.cancel().catch(() => {}), MAX_SILENCE_MS);
        return reader?.read().finally(() => clearTimeout(timer));
      };
      let unfinished = "";
      for (let chunk; (chunk = await read()) && !chunk.done;) {
        const events = (unfinished + chunk.value).split("\n\n");
        unfinished = events.pop() ?? "";
        const texts = events.map(eventData).filter(Boolean);
        yield texts.map((text) => queueItem(parseKeepingPayloads(text, 1)));
      }
    },
  };
}

/** @param {string} event */
function eventData(event) {
  const lines = event.split("\n").filter((line) => line.startsWith("data: "));
  return lines.map((line) => line.slice("data: ".length)).join("\n");
}

/**
 * @param {StreamMessage} message
 * @returns {Item}
 */
function streamItem({ subject, data, headers = {}, sequence, timestamp }) {
  return {
    place: BigInt(sequence),
    time: timestamp,
    body: data,
    isJson: isJson(data),
    headers: Object.entries(headers).map(([name, values]) => [name, values.join("\n")]),
    facts: [
      ["Subject", subject],
      ["Sequence", String(sequence)],
      ["Stored", timestamp],
    ],
    subject,
  };
}

/**
 * @param {string} name
 * @returns {Feed}
 */
export function streamFeed(name) {
  return {
    async measure(signal) {
      /** @type {Stream} */
      const { state } = await get(path`mq/stream/${name}`, signal);
      return { last: BigInt(state.last_seq), page: pageSize(state) };
    },
    async read(after, limit, signal) {
      const route = path`mq/stream/${name}/message?next_by_subject=%3E&seq=${after + 1n}&limit=${limit}`;
      return (await get(route, signal)).messages.map(streamItem);
    },
    // A stream has no event route.
    async *follow(after, signal) {
      while (!signal.aborted) {
        const items = await this.read(after, 500, signal);
        after = items.at(-1)?.place ?? after;
        yield items;
        await pause(items.length ? 200 : 1000, signal);
      }
    },
  };
}

/**
 * A page of the messages just before a place, newest first; empty if there are none.
 * The API reads only forwards, so this reads a window, and bisects to cross a gap.
 * @param {Feed} feed
 * @param {{ after: bigint, before: bigint, page: number }} range
 * @param {AbortSignal} signal
 * @returns {Promise<Item[]>}
 */
export async function readBackwards(feed, { after, before, page }, signal) {
  const start = before - 1n - BigInt(page);
  const found = [];
  for (let from = start > after ? start : after; from + 1n < before;) {
    const items = await feed.read(from, Number(before - 1n - from), signal);
    found.push(...items.filter((item) => item.place < before));
    from = items.at(-1)?.place ?? before;
  }
  if (found.length || start <= after) return found.reverse();

  /** @param {bigint} from */
  const next = async (from) => (await feed.read(from, 1, signal))[0]?.place ?? before;
  let [low, high] = [await next(after), start + 1n];
  if (low >= high) return [];
  while (low + 1n < high) {
    const middle = (low + high) / 2n;
    const place = await next(middle - 1n);
    if (place < high) low = place;
    else high = middle;
  }
  return readBackwards(feed, { after, before: low + 1n, page }, signal);
}

/**
 * Those of these places at which the feed no longer holds a message.
 * @param {Feed} feed
 * @param {bigint[]} places In rising order.
 * @param {number} page
 * @param {AbortSignal} signal
 */
export async function findRemoved(feed, places, page, signal) {
  const removed = new Set(places);
  for (let next = places[0]; next !== undefined;) {
    const items = await feed.read(next - 1n, page, signal);
    for (const { place } of items) removed.delete(place);
    const last = items.at(-1)?.place;
    next = last === undefined ? last : places.find((place) => place > last);
  }
  return removed;
}

/** @typedef {{ state?: "waiting" | "delayed", contains?: string, from?: string }} Conditions */

/**
 * One step of a search of a topic, oldest first. It may find nothing and not be done.
 * @param {string} name
 * @param {Conditions} conditions At least one.
 * @param {{ after: bigint, limit: number }} range
 * @param {AbortSignal} signal
 * @returns {Promise<{ items: Item[], next: bigint, done: boolean }>}
 */
export async function searchTopic(name, conditions, { after, limit }, signal) {
  const query = new URLSearchParams(Object.entries(conditions).filter(([, value]) => value));
  const route = path`queue/topic/${name}/message?after=${after}&limit=${limit}&` + query;
  const { messages, next, done } = await getKeepingPayloads(route, 3, signal);
  /** @type {Item[]} */
  const all = messages.map(queueItem);
  // To the API, an ordinary job in a dead-letter topic is waiting too.
  const items = all.filter(({ deadLetter }) => deadLetter || conditions.state !== "waiting");
  return { items, next: BigInt(next), done };
}
