import { get } from "../api.js";
import { count, size } from "../format.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { heading, muted } from "../ui/parts.js";

/** @typedef {{ usage: Record<string, number>, limits: Record<string, number | null> }} Usage */

/** @type {[key: string, label: string, format: (value: number) => string][]} */
const QUOTAS = [
  ["disk_bytes", "Disk", size],
  ["memory_bytes", "Memory", size],
  ["index_bytes", "Index", size],
  ["topics", "Topics", count],
  ["streams", "Streams", count],
  ["buckets", "Buckets", count],
  ["consumers", "Consumers and groups", count],
  ["triggers", "Triggers", count],
  ["schedules", "Schedules", count],
  ["parked_requests", "Waiting requests", count],
  ["nats_connections", "NATS connections", count],
];

/** @param {AbortSignal} signal */
export function usagePage(signal) {
  return h(
    "div",
    { class: "stack" },
    heading("Usage", "What this org holds, against the quotas that the operator has set."),
    live(signal, () => get("usage", signal), quotas),
  );
}

/** @param {Usage} answer */
function quotas({ usage, limits }) {
  const perSecond = limits.requests_per_second;
  return [
    h(
      "div",
      { class: "quotas" },
      QUOTAS.map(([key, label, format]) =>
        quota(label, usage[key] ?? 0, limits[key] ?? null, format),
      ),
    ),
    h(
      "p",
      { class: "muted" },
      perSecond
        ? `This org may make ${count(perSecond)} requests a second. `
        : "The request rate is not limited. ",
      "At a quota, what would add to it is refused. Settling and deleting still work.",
    ),
  ];
}

/**
 * @param {string} label
 * @param {number} used
 * @param {number | null} limit
 * @param {(value: number) => string} format
 */
function quota(label, used, limit, format) {
  const share = limit === null ? 0 : used >= limit ? 1 : used / limit;
  const tone = share >= 1 ? "bad" : share >= 0.8 ? "warn" : "plain";
  return h(
    "section",
    { class: `card quota ${tone}` },
    h(
      "h2",
      {},
      label,
      limit !== null && muted(share >= 1 ? "Full" : `${Math.floor(share * 100)}%`),
    ),
    h(
      "p",
      {},
      h("span", { class: "figure" }, format(used)),
      muted(limit === null ? " with no limit" : ` of ${format(limit)}`),
    ),
    h("progress", { value: share, max: 1, "aria-label": label }),
  );
}
