import type { Buslane } from "../client.js";
import { asOptions, InputError, plainHeaders, reasonText, toJson } from "../input.js";
import { HeldLease, PROOFS, type Verb } from "../queue/lease.js";
import type { Queue } from "../queue/queue.js";
import type { Subscription } from "../queue/subscription.js";
import type { Message, Topics } from "../queue/types.js";
import { PollingWorker, report, type Worker, type WorkOptions } from "../queue/worker.js";
import { type ProtocolVersion, translate } from "./errors.js";
import { groupFor } from "./group-name.js";
import { alreadyEnded, invalid, LeaseIndex } from "./leases.js";
import { ensureGroup, streamTriggerData, tail } from "./stream-trigger.js";
import type { HostQueueBus, QueueBus, QueueBusOptions, RunContext, Settle } from "./types.js";

/** A complete `ctx.queueBus` for the client's org. Make one per tenant and keep it. */
export function createQueueBus(client: Buslane, options: QueueBusOptions = {}): HostQueueBus {
  const { queue } = client;
  const version = asOptions(options).protocolVersion ?? 1;
  const leases = new LeaseIndex();
  const shared = surface(queue, version, leases);

  const work = (
    topic: Topics,
    config: WorkOptions,
    run: (context: RunContext) => unknown,
  ): Worker =>
    new PollingWorker(
      queue.transport,
      topic,
      (message, lease) => {
        const queueBus = surface(queue, version, leases, { messageId: message.messageId, lease });
        const context = { queueBus, message, signal: lease.signal };
        return leases.duringRun(message.messageId, lease, () => run(context));
      },
      config,
    );

  return {
    ...shared,

    groupFor: (topic, workflowId) => translating(version, () => groupFor(queue, topic, workflowId)),

    consumeTrigger: (given, run) => {
      try {
        const config = triggerConfig(version, given);
        const worker = work(config.topic, config, (context) => {
          const { payload, messageId, headers } = context.message;
          return run({ payload, messageId, headers }, context);
        });
        return trigger(version, config, worker);
      } catch (error) {
        throw translate(asInputError(error), version);
      }
    },

    streamTrigger: async (given, run) => {
      try {
        const config = triggerConfig(version, given);
        const start = (context: RunContext): unknown =>
          run(streamTriggerData(context.message.payload), context);
        if (!config.consumerGroup) {
          const worker = await tail(queue, config, (message, signal) =>
            start({ queueBus: shared, message, signal }),
          );
          return trigger(version, config, worker);
        }
        await ensureGroup(queue, config, config.consumerGroup);
        return trigger(version, config, work(config.stream, config, start));
      } catch (error) {
        throw translate(asInputError(error), version);
      }
    },
  };
}

function asInputError(error: unknown): unknown {
  return error instanceof RangeError ? new InputError(error.message) : error;
}

/** A node's config has keys of its own, so only a misspelt group, which takes another's messages, is refused. */
function checkGroup(args: { consumerGroup?: string | undefined }): void {
  const misspelt = Object.keys(args).find((key) => /^(consumer.?)?group(.?id|.?name)?$/i.test(key));
  if (args.consumerGroup === undefined && misspelt && misspelt !== "consumerGroup") {
    throw new InputError(`${misspelt} is not an option here; the group is named by consumerGroup`);
  }
}

function triggerConfig<T extends WorkOptions>(version: ProtocolVersion, config: T): T {
  checkGroup(config);
  const onError: WorkOptions["onError"] = (error, message) => {
    report(config, translate(error, version), message);
  };
  return { ...config, onError };
}

/** A host serves many tenants, so a trigger's end that nobody watches is reported, not thrown. */
function trigger(version: ProtocolVersion, config: WorkOptions, worker: Worker): Worker {
  const done = translating(version, () => worker.done);
  let isWatched = false;
  done.catch((error: unknown) => {
    if (!isWatched) report(config, error);
  });
  return {
    get done() {
      isWatched = true;
      return done;
    },
    stop: () => {
      void worker.stop();
      return done;
    },
  };
}

interface SettleArgs {
  deliveryToken?: string | undefined;
  messageId?: string | undefined;
  requeue?: boolean | undefined;
  delayMs?: number | undefined;
  reason?: string | undefined;
}

// A node passes its config and inputs as one object, and the server refuses unknown fields, so each
// method picks what it knows.
function surface(
  queue: Queue,
  version: ProtocolVersion,
  leases: LeaseIndex,
  own?: { messageId: string; lease: HeldLease },
): QueueBus {
  const settler = <Flag extends string>(
    verb: Verb,
    flag: Flag,
    pick: (args: SettleArgs) => object,
  ): Settle<object, Flag> => {
    const settle = async (args: SettleArgs): Promise<object> => {
      const key = args.deliveryToken ?? args.messageId;
      if (!key) throw invalid("deliveryToken or messageId is required");
      const lease = key === own?.messageId ? own.lease : leases.find(key);
      if (lease) {
        await lease.settle(verb, pick(args));
      } else {
        // A token from another process, or the handle that a server-side trigger gives its run.
        const body = { ...pick(args), deliveryToken: key };
        await queue.transport.call("POST", `/v1/queue/${verb}`, {
          body,
          repeatable: true,
          expects: PROOFS[verb],
        });
      }
      const tookEffect = !lease || lease.settledBy === verb;
      if (!args.deliveryToken) return { [flag]: tookEffect };
      if (!tookEffect) throw alreadyEnded();
      return { ok: true };
    };
    return ((args: SettleArgs) => translating(version, () => settle(args))) as Settle<object, Flag>;
  };

  return {
    publish: ({ topic, payload, encoding, headers, partitionKey, dedupId, delayMs, deliverAt }) =>
      translating(version, async () => {
        const options = {
          encoding,
          headers: textHeaders(headers),
          partitionKey,
          dedupId,
          delayMs,
          deliverAt,
        };
        const { messageId } = await queue.publish(topic, payload, options);
        return { messageId };
      }),

    consume: (args) =>
      translating(version, async () => {
        checkGroup(args);
        const { topic, consumerGroup, maxMessages, waitMs, leaseMs } = args;
        const messages = await queue.consume(topic, {
          consumerGroup,
          maxMessages,
          waitMs,
          leaseMs,
        });
        for (const each of messages) leases.addConsumed(each, new HeldLease(queue.transport, each));
        return { messages };
      }),

    ack: settler("ack", "acked", () => ({})),
    nack: settler("nack", "nacked", ({ requeue, delayMs, reason }) => ({
      requeue,
      delayMs,
      reason: reasonText(reason),
    })),
    deadLetter: settler("dead-letter", "routed", ({ reason }) => ({ reason: reasonText(reason) })),

    streamPublish: ({ stream, record, partitionKey }) =>
      translating(version, async () => {
        await queue.publish(stream, record, { partitionKey });
        return {};
      }),

    streamSubscribe: (args) => {
      const { fromBeginning, after, wait, signal } = args;
      const topic = "topic" in args ? args.topic : args.stream;
      try {
        return translated(version, queue.subscribe(topic, { fromBeginning, after, wait, signal }));
      } catch (error) {
        throw translate(error, version);
      }
    },
  };
}

function textHeaders(headers: Record<string, unknown> | undefined): Record<string, string> {
  return Object.fromEntries(
    Object.entries(plainHeaders(headers)).map(([name, value]) => [
      name,
      typeof value === "string" ? value : toJson(value),
    ]),
  );
}

async function translating<T>(version: ProtocolVersion, call: () => Promise<T>): Promise<T> {
  try {
    return await call();
  } catch (error) {
    throw translate(error, version);
  }
}

function translated(version: ProtocolVersion, inner: Subscription<Message>): Subscription<Message> {
  return {
    get ready() {
      return translating(version, () => inner.ready);
    },
    close: inner.close,
    [Symbol.asyncIterator]: () => {
      const iterator = inner[Symbol.asyncIterator]();
      return { ...iterator, next: () => translating(version, () => iterator.next()) };
    },
  };
}
