// The list of orgs. The server sorts and pages it, and the address keeps the order and the page.

import { count, plural } from "../format.js";
import { measure, nearQuotas } from "../pages/usage.js";
import { h } from "../ui/dom.js";
import { refresh } from "../ui/live.js";
import { badge, button, caution, empty, figure, heading, link, muted } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { listOrgs } from "./api.js";
import { meter, slowLive, stateBadges } from "./parts.js";

/** @import { Column } from "../ui/table.js" */
/** @import { Org } from "./api.js" */

const PAGE = 50;
/** A listing reads the size of every stream on the bus. */
const INTERVAL_MS = 60_000;

/**
 * `sort` is the route's name for a column's order.
 * @type {(Column<Org & { name: string }> & { sort?: string })[]}
 */
const COLUMNS = [
  { label: "Org", kind: "wide", cell: ({ org }) => link(["orgs", org]) },
  { label: "State", kind: "wide", cell: state },
  { label: "Disk", sort: "disk", kind: "number", cell: (org) => use(org, "disk_bytes") },
  { label: "Memory", sort: "memory", kind: "number", cell: (org) => use(org, "memory_bytes") },
  { label: "Backlog", sort: "backlog", kind: "number", cell: (org) => figure(org.backlog) },
  { label: "Dead letters", sort: "dead", kind: "number", cell: (org) => figure(org.deadLetters) },
  {
    label: "Failing",
    sort: "failing",
    kind: "number",
    cell: ({ failing }) => (failing ? badge(count(failing), "bad") : figure(0)),
  },
];

/** @param {Org} org */
function state(org) {
  const quotas = nearQuotas(org).map(({ label, isFull }) =>
    isFull ? badge(`${label} full`, "bad") : badge(`${label} nearly full`, "warn"),
  );
  return h("span", { class: "badges" }, stateBadges(org), quotas);
}

/**
 * @param {Org} org
 * @param {string} key
 */
function use(org, key) {
  const quota = measure(org).find((quota) => quota.key === key);
  return quota && [quota.shown, muted(quota.of), quota.limit !== null && meter(quota)];
}

/**
 * @param {AbortSignal} signal
 * @param {URLSearchParams} query
 */
export function orgsPage(signal, query) {
  const asked = query.get("page") ?? "";
  /** What was last asked for. What is drawn is what was last answered. */
  let wanted = {
    sort: COLUMNS.find(({ sort }) => sort === query.get("sort"))?.sort ?? "disk",
    page: /^[1-9]\d{0,6}$/.test(asked) ? Number(asked) : 1,
  };

  /**
   * Clicks during a listing lead to one more listing, and not to one each.
   * @param {string} sort
   * @param {number} page
   */
  function turnTo(sort, page) {
    wanted = { sort, page };
    history.replaceState(null, "", `#/?sort=${sort}&page=${page}`);
    refresh();
  }

  async function load() {
    let { sort, page } = wanted;
    for (;;) {
      const offset = (page - 1) * PAGE;
      const { orgs, total } = await listOrgs({ sort, offset, limit: PAGE }, signal);
      const pages = Math.max(1, Math.ceil(total / PAGE));
      if (page <= pages) return { orgs, total, sort, offset, pages };
      // The address is old, or orgs were deleted.
      if (wanted.page === page) wanted.page = pages;
      page = pages;
    }
  }

  /** @param {Awaited<ReturnType<typeof load>>} listed */
  function draw({ orgs, total, sort, offset, pages }) {
    if (!total) {
      return empty("No orgs yet", "An org is listed once it holds anything, or has anything set.");
    }
    /** @param {(typeof COLUMNS)[number]} column */
    const head = ({ label, kind, sort: order }) =>
      h(
        "th",
        { class: kind, scope: "col", "aria-sort": order === sort && "descending" },
        order ? button(label, () => turnTo(order, 1)) : label,
      );
    /** @param {1 | -1} direction */
    const turn = (direction) =>
      turnTo(wanted.sort, ((wanted.page - 1 + direction + pages) % pages) + 1);
    const rows = orgs.map((org) => ({ ...org, name: org.org }));
    return [
      orgs.some(({ partial }) => partial) &&
        caution("An org marked partial could not be read in full, so its figures are too low."),
      h(
        "section",
        { class: "card orgs", "data-key": "orgs" },
        h(
          "header",
          {},
          h(
            "span",
            { class: "muted", role: "status" },
            pages > 1 && `${count(offset + 1)}–${count(offset + orgs.length)} of `,
            plural(total, "org"),
          ),
          pages > 1 &&
            h(
              "div",
              { class: "actions" },
              button("Previous", () => turn(-1), "repeats"),
              button("Next", () => turn(1), "repeats"),
            ),
        ),
        table(COLUMNS, rows, head),
      ),
    ];
  }

  const { controls, content } = slowLive(signal, INTERVAL_MS, load, draw);
  return h(
    "div",
    { class: "stack" },
    heading("Orgs", "Each org that holds anything or has anything set, largest first.", controls),
    content,
  );
}
