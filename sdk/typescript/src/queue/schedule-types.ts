import type { Encoding } from "./types.js";

export interface ScheduleSettings {
  /**
   * Five fields, six with seconds first, `@hourly` and its kin, or `@every 90s`. Needed to create a
   * schedule, as are `topic` and `payload`.
   */
  cron?: string;
  /** An IANA name. Default `UTC`. */
  timezone?: string;
  topic?: string;
  /** Any JSON value or binary data, of up to 64 KiB. */
  payload?: unknown;
  /** Makes `payload` a string that stands for raw bytes. */
  encoding?: Encoding;
  /** They replace the earlier ones. */
  headers?: Record<string, string>;
  /** An empty one removes the key. */
  partitionKey?: string;
  paused?: boolean;
}

export interface Schedule extends Required<Omit<ScheduleSettings, "encoding" | "partitionKey">> {
  name: string;
  encoding?: Encoding;
  partitionKey?: string;
  /** Absent while it is paused. */
  nextRunAt?: string;
  lastRunAt?: string;
  /** Why the last tick was refused. */
  lastError?: string;
}
