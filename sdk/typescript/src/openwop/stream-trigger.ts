import { NotFoundError } from "../errors.js";
import type { Queue } from "../queue/queue.js";
import type { Subscription } from "../queue/subscription.js";
import type { Message } from "../queue/types.js";
import { DEFAULT_GRACE_MS, report, type Worker } from "../queue/worker.js";
import { after, onAbort, wholeNumber } from "../time.js";
import type { StreamTriggerConfig } from "./types.js";

/**
 * What makes the `stream-subscribe` node output `{record}`. The node wraps its trigger data itself,
 * except when that has a `payload` key; such a record is wrapped here, and keeps a `payload` beside
 * it so as not to be wrapped twice. A record must be an object, so any other value goes in `value`.
 */
export function streamTriggerData(record: unknown): object {
  if (typeof record !== "object" || record === null || Array.isArray(record)) {
    return { value: record };
  }
  return "payload" in record ? { record, payload: record.payload } : record;
}

/** A group that exists keeps its position, whatever `fromBeginning` says. */
export async function ensureGroup(
  queue: Queue,
  { stream, fromBeginning }: StreamTriggerConfig,
  group: string,
): Promise<void> {
  try {
    await queue.getGroup(stream, group);
  } catch (error) {
    if (!(error instanceof NotFoundError)) throw error;
    await queue.putGroup(stream, group, { startAt: fromBeginning ? "beginning" : "new" });
  }
}

/** Runs each record in turn, with no position on the bus. A failed run is reported, not retried. */
export async function tail(
  queue: Queue,
  config: StreamTriggerConfig,
  run: (message: Message, signal: AbortSignal) => unknown,
): Promise<Worker> {
  const graceMs = wholeNumber("graceMs", config.graceMs ?? DEFAULT_GRACE_MS, 0);
  const subscription = await subscribe(queue, config);
  const stopping = new AbortController();
  const cleanups = [onAbort(config.signal, stopping.abort.bind(stopping))];
  let current = new AbortController();

  const runAll = async (): Promise<void> => {
    for await (const message of subscription) {
      current = new AbortController();
      try {
        await run(message, current.signal);
      } catch (error) {
        report(config, error, message);
      }
    }
  };
  const outOfGrace = new Promise<void>((resolve) => {
    onAbort(stopping.signal, () => {
      subscription.close();
      const giveUp = (): void => {
        current.abort(new Error("the trigger stopped before the run finished"));
        resolve();
      };
      cleanups.push(after(graceMs, giveUp));
    });
  });
  const done = Promise.race([runAll(), outOfGrace]).finally(() => {
    stopping.abort();
    for (const cleanup of cleanups) cleanup();
  });
  const stop = (): Promise<void> => {
    stopping.abort();
    return done;
  };
  return { done, stop };
}

/** A workflow is often deployed before its stream's first record, so the topic is made if need be. */
async function subscribe(
  queue: Queue,
  { stream, fromBeginning, wait }: StreamTriggerConfig,
): Promise<Subscription<Message>> {
  let subscription = queue.subscribe(stream, { fromBeginning, wait });
  try {
    await subscription.ready;
  } catch (error) {
    if (!(error instanceof NotFoundError)) throw error;
    await queue.putTopic(stream);
    subscription = queue.subscribe(stream, { fromBeginning: true });
    await subscription.ready;
  }
  return subscription;
}
