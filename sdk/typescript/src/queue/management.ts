import { asOptions, signalOf } from "../input.js";
import { type CallOptions, type Page, paged, path, type Transport } from "../transport.js";
import { encoded, encodedBlob, hasBlob } from "./payload.js";
import type { Schedule, ScheduleSettings } from "./schedule-types.js";
import type * as wire from "./types.js";

/** The calls of `Queue` on topics, groups, triggers and schedules. */
export class QueueManagement {
  /** @internal */
  readonly transport: Transport;

  /** @internal */
  constructor(transport: Transport) {
    this.transport = transport;
  }

  async listTopics(page: Page = {}): Promise<{
    topics: wire.Topic[];
    total: number;
  }> {
    return this.transport.call("GET", "/v1/queue/topic", paged(page));
  }

  async getTopic(topic: string, options: CallOptions = {}): Promise<wire.Topic> {
    return this.transport.call("GET", path`/v1/queue/topic/${topic}`, {
      signal: signalOf(options),
    });
  }

  /** Creates or updates; absent settings stay as they are. So does every other `put`. */
  async putTopic(
    topic: string,
    options: wire.TopicSettings & CallOptions = {},
  ): Promise<wire.Topic> {
    const { signal, ...body } = asOptions(options);
    const call = { body, repeatable: true, signal };
    return this.transport.call("PUT", path`/v1/queue/topic/${topic}`, call);
  }

  async deleteTopic(topic: string, options: CallOptions = {}): Promise<void> {
    await this.transport.call("DELETE", path`/v1/queue/topic/${topic}`, {
      signal: signalOf(options),
    });
  }

  async getGroup(topic: string, group: string, options: CallOptions = {}): Promise<wire.Group> {
    return this.transport.call("GET", groupRoute(topic, group), { signal: signalOf(options) });
  }

  async putGroup(
    topic: string,
    group: string,
    options: wire.GroupSettings & CallOptions = {},
  ): Promise<wire.Group> {
    const { signal, ...body } = asOptions(options);
    return this.transport.call("PUT", groupRoute(topic, group), { body, repeatable: true, signal });
  }

  async deleteGroup(topic: string, group: string, options: CallOptions = {}): Promise<void> {
    await this.transport.call("DELETE", groupRoute(topic, group), { signal: signalOf(options) });
  }

  /** Moves a group to `"beginning"`, `"end"`, an offset or a time, and voids its leases. */
  async seek(
    topic: string,
    group: string,
    to: string | Date,
    options: CallOptions = {},
  ): Promise<wire.Group> {
    const signal = signalOf(options);
    return this.transport.call("POST", `${groupRoute(topic, group)}/seek`, {
      body: { to },
      signal,
    });
  }

  async listTriggers(page: Page = {}): Promise<{
    triggers: wire.Trigger[];
    total: number;
  }> {
    return this.transport.call("GET", "/v1/queue/trigger", paged(page));
  }

  async getTrigger(name: string, options: CallOptions = {}): Promise<wire.Trigger> {
    return this.transport.call("GET", path`/v1/queue/trigger/${name}`, {
      signal: signalOf(options),
    });
  }

  /** Not sent again after a lost answer, since only the first answer holds a webhook's secret. */
  async putTrigger(
    name: string,
    options: wire.TriggerSettings & CallOptions,
  ): Promise<wire.Trigger> {
    const { signal, ...body } = asOptions(options);
    return this.transport.call("PUT", path`/v1/queue/trigger/${name}`, { body, signal });
  }

  async deleteTrigger(name: string, options: CallOptions = {}): Promise<void> {
    await this.transport.call("DELETE", path`/v1/queue/trigger/${name}`, {
      signal: signalOf(options),
    });
  }

  /** A trigger's latest calls, newest first. */
  async listAttempts(name: string, options: CallOptions = {}): Promise<wire.Attempt[]> {
    const call = { expects: "attempts", signal: signalOf(options) };
    const route = path`/v1/queue/trigger/${name}/attempts`;
    return (await this.transport.call<{ attempts: wire.Attempt[] }>("GET", route, call)).attempts;
  }

  /**
   * Gives a webhook a new secret. The old one signs too for `overlapMs`, by default a day. Not sent
   * again after a lost answer, since that would retire the secret that the receiver still uses.
   */
  async rotateSecret(
    name: string,
    options: { overlapMs?: number } & CallOptions = {},
  ): Promise<{ secret: string }> {
    const { signal, ...body } = asOptions(options);
    const call = { body, expects: "secret", signal };
    return this.transport.call("POST", path`/v1/queue/trigger/${name}/rotate-secret`, call);
  }

  async listSchedules(page: Page = {}): Promise<{ schedules: Schedule[]; total: number }> {
    return this.transport.call("GET", "/v1/queue/schedule", paged(page));
  }

  async getSchedule(name: string, options: CallOptions = {}): Promise<Schedule> {
    return this.transport.call("GET", scheduleRoute(name), { signal: signalOf(options) });
  }

  async putSchedule(name: string, options: ScheduleSettings & CallOptions): Promise<Schedule> {
    const { signal, ...given } = asOptions(options);
    const body = hasBlob(given) ? await encodedBlob(given) : encoded(given);
    const call = { body, repeatable: true, expects: "cron", signal };
    return this.transport.call("PUT", scheduleRoute(name), call);
  }

  async deleteSchedule(name: string, options: CallOptions = {}): Promise<void> {
    await this.transport.call("DELETE", scheduleRoute(name), { signal: signalOf(options) });
  }

  /** Publishes a schedule's message now, even while it is paused. */
  async runSchedule(name: string, options: CallOptions = {}): Promise<wire.Published> {
    const call = { body: {}, expects: "messageId", signal: signalOf(options) };
    return this.transport.call("POST", `${scheduleRoute(name)}/run`, call);
  }
}

export function groupRoute(topic: string, group: string): string {
  return path`/v1/queue/topic/${topic}/group/${group}`;
}

function scheduleRoute(name: string): string {
  return path`/v1/queue/schedule/${name}`;
}
