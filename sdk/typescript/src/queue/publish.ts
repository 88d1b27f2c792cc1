// Publishing that can be retried: every message carries a dedupId, the caller's or a random one.

import { BadRequestError, ConnectionError, isTransient, type Problem } from "../errors.js";
import { pause } from "../time.js";
import type { TraceContext } from "../trace.js";
import { type CallOptions, entryRefusal, retryDelay, type Transport } from "../transport.js";
import { encoded, encodedBlob, hasBlob } from "./payload.js";
import type { BatchResult, OutgoingMessage, Published } from "./types.js";

/** One entry of a batch's answer, as the server sends it. */
export type WireResult<T> = (T & { error?: undefined }) | { error: Problem };

/** On an ordered topic, the refusal of an entry that follows a failed one with its key. */
const EARLIER_ENTRY_FAILED = "queue_earlier_entry_failed";

/** What follows an entry's failure. */
type Remedy = "resend" | "resend without our dedupId" | "none";

export async function publish(
  transport: Transport,
  topic: string,
  given: OutgoingMessage,
  { signal, ...trace }: CallOptions & TraceContext,
): Promise<Published> {
  const message = hasBlob(given) ? await encodedBlob(given) : encoded(given);
  const send = (sent: OutgoingMessage): Promise<Published> =>
    transport.call("POST", "/v1/queue/publish", {
      body: { ...sent, topic },
      repeatable: isRepeatable(sent),
      expects: "messageId",
      trace,
      signal,
    });
  try {
    return receipt(message, await send(withDedupId(message)));
  } catch (error) {
    if (refusesOurDedupId(message, error)) return send(message);
    throw error;
  }
}

export async function publishBatch(
  transport: Transport,
  topic: string,
  given: readonly OutgoingMessage[],
  { signal, ...trace }: CallOptions & TraceContext,
): Promise<BatchResult<Published>[]> {
  const messages = given.some(hasBlob)
    ? await Promise.all(given.map(encodedBlob))
    : given.map(encoded);
  const deadline = performance.now() + transport.retryMs;
  const results: BatchResult<Published>[] = [];
  let unsent = messages.map((message, index) => ({ index, message, sent: withDedupId(message) }));
  for (let failures = 1; ; failures++) {
    let answer: { results: WireResult<Published>[] };
    try {
      answer = await transport.call("POST", "/v1/queue/publish-batch", {
        body: { topic, messages: unsent.map(({ sent }) => sent) },
        repeatable: unsent.every(({ sent }) => isRepeatable(sent)),
        expects: "results",
        trace,
        retryMs: deadline - performance.now(),
        signal,
      });
    } catch (error) {
      // Rejecting would hide the receipts of an earlier round.
      if (signal?.aborted || results.every((result) => result.error)) throw error;
      return results;
    }
    // An entry can fail alone, and only this function knows the dedupId to send it again with.
    const delayMs = retryDelay(failures, undefined);
    const hasTime = performance.now() + delayMs <= deadline;
    // The entries that failed for the sake of an earlier one go with it, which keeps their order.
    const remedyOfKey = new Map<string | undefined, Remedy>();
    unsent = unsent.flatMap((entry, position) => {
      const { index, message, sent } = entry;
      const outcome = answer.results[position];
      if (!outcome) throw new ConnectionError("the answer has fewer results than the batch");
      if (!outcome.error) {
        results[index] = receipt(message, outcome);
        return [];
      }
      const error = entryRefusal(outcome.error, answer);
      results[index] = { error };
      let remedy: Remedy = "none";
      if (error.code === EARLIER_ENTRY_FAILED) {
        remedy = remedyOfKey.get(message.partitionKey) ?? "none";
      } else if (sent !== message && refusesOurDedupId(message, error)) {
        remedy = "resend without our dedupId";
      } else if (hasTime && isRepeatable(sent) && isTransient(error)) {
        remedy = "resend";
      }
      remedyOfKey.set(message.partitionKey, remedy);
      if (remedy === "none") return [];
      return [remedy === "resend" ? entry : { ...entry, sent: message }];
    });
    if (unsent.length === 0) return results;
    await pause(delayMs, signal);
  }
}

function isRepeatable(message: OutgoingMessage): boolean {
  return message.dedupId !== undefined;
}

function withDedupId(message: OutgoingMessage): OutgoingMessage {
  return { ...message, dedupId: message.dedupId ?? crypto.randomUUID() };
}

/** A duplicate of a random id is this call's own earlier attempt, which is no news to the caller. */
function receipt(message: OutgoingMessage, answer: Published): Published {
  return message.dedupId ? answer : { messageId: answer.messageId };
}

/** A topic that sends to an outside broker takes no dedupId, so it gets one plain attempt. */
function refusesOurDedupId(message: OutgoingMessage, error: unknown): boolean {
  if (message.dedupId !== undefined || !(error instanceof BadRequestError)) return false;
  // The refusal of an unknown field lists the known ones, dedupId among them.
  return error.detail.includes("dedupId") && !error.detail.includes("unknown field");
}
