// Publishing that can be retried: every message carries a dedupId, the caller's or a random one.

import { BadRequestError, ConnectionError, isTransient, type Problem, refusal } from "../errors.js";
import { pause } from "../time.js";
import { type CallOptions, retryDelay, type Transport } from "../transport.js";
import type { BatchResult, OutgoingMessage, Published } from "./types.js";

/** One entry of a batch's answer, as the server sends it. */
export type WireResult<T> = (T & { error?: undefined }) | { error: Problem };

export async function publish(
  transport: Transport,
  topic: string,
  message: OutgoingMessage,
  { signal }: CallOptions,
): Promise<Published> {
  const send = (sent: OutgoingMessage): Promise<Published> =>
    transport.call("POST", "/v1/queue/publish", {
      body: { ...sent, topic },
      repeatable: isRepeatable(sent),
      expects: "messageId",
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
  messages: readonly OutgoingMessage[],
  { signal }: CallOptions,
): Promise<BatchResult<Published>[]> {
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
    unsent = unsent.flatMap((entry, position) => {
      const { index, message, sent } = entry;
      const outcome = answer.results[position];
      if (!outcome) throw new ConnectionError("the answer has fewer results than the batch");
      if (!outcome.error) {
        results[index] = receipt(message, outcome);
        return [];
      }
      const error = refusal(outcome.error);
      results[index] = { error };
      if (sent !== message && refusesOurDedupId(message, error))
        return [{ ...entry, sent: message }];
      return hasTime && isRepeatable(sent) && isTransient(error) ? [entry] : [];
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
