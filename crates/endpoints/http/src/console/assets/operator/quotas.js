// An org's quotas, and the form that stores them.

import { count, exactSize, plural } from "../format.js";
import { measure } from "../pages/usage.js";
import { openForm } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { badge, button, card, muted, toast } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { changeOrg } from "./api.js";
import { meter } from "./parts.js";

/** @import { Field } from "../ui/dialog.js" */
/** @import { Org } from "./api.js" */

const RATE = "requests_per_second";

/** The rate has a limit, but its use is not measured. @param {Org} org */
function quotasOf(org) {
  const limit = org.limits[RATE] ?? null;
  const rate = { key: RATE, label: "Requests a second", format: count, used: 0, share: 0, limit };
  return [...measure(org), rate].map((quota) => ({
    ...quota,
    name: quota.key,
    stored: org.quotas[quota.key],
    inForce: quota.limit === null ? "unlimited" : quota.format(quota.limit),
  }));
}

/** @param {Org} org */
export function quotasCard(org) {
  const rows = table(
    [
      { label: "Quota", cell: ({ label }) => label },
      {
        label: "Used",
        kind: "number",
        cell: ({ key, used, format }) =>
          key === RATE ? muted("not measured") : used ? format(used) : muted(format(0)),
      },
      { label: "Limit", kind: "number", cell: ({ inForce }) => inForce },
      {
        label: "Share",
        kind: "number",
        cell: (quota) =>
          quota.limit !== null &&
          quota.used > 0 &&
          h(
            "div",
            { class: "share" },
            meter(quota),
            quota.share >= 1 ? "Full" : `${Math.floor(quota.share * 100)}%`,
          ),
      },
      {
        label: "Source",
        kind: "number",
        cell: ({ stored }) => (stored === undefined ? muted("configured") : badge("stored")),
      },
    ],
    quotasOf(org),
  );
  const element = card(
    "Quotas",
    button("Edit quotas", () => quotasForm(org)),
    rows,
    h(
      "footer",
      { class: "muted" },
      "A stored limit overrides the server's configuration. Waiting requests, NATS connections and the rate are limited per instance; their use here is this instance's.",
    ),
  );
  element.classList.add("limits");
  return element;
}

/**
 * The server parses a limit. This only accepts a count as the page shows it, and any case.
 * @param {string} text
 */
function normalize(text) {
  if (/^\d{1,3}(,\d{3})+$/.test(text)) return text.replaceAll(",", "");
  return /^unlimited$/i.test(text) ? "unlimited" : text;
}

/**
 * @param {ReturnType<typeof quotasOf>[number]} quota
 * @returns {Field}
 */
function field({ key, label, stored, inForce }) {
  const isSize = key.endsWith("_bytes") && typeof stored === "number" && stored > 0;
  return {
    name: key,
    label,
    value: isSize ? exactSize(stored) : String(stored ?? ""),
    // The server does not say which limit a stored one overrides.
    placeholder: stored === undefined ? `${inForce}, as configured` : "As configured",
    cleared: null,
    half: true,
    parse: normalize,
  };
}

/** @param {Org} org */
function quotasForm(org) {
  openForm({
    title: `Quotas of ${org.org}`,
    intro:
      'Write a number, a size such as 50GiB, or "unlimited". Clear a field to remove its stored limit. A limit below what is in use deletes nothing, but refuses more.',
    fields: quotasOf(org).map(field),
    changesOnly: true,
    submit: "Save",
    async action(quotas) {
      const changed = Object.keys(quotas).length;
      if (!changed) return toast("Nothing was changed", "plain");
      await changeOrg(org.org, { quotas });
      toast(`Changed ${plural(changed, "quota")} of ${org.org}`);
    },
  });
}
