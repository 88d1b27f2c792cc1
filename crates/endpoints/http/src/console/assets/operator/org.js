// One org: what it holds, what is failing, its quotas and its suspension.

import { count, size } from "../format.js";
import { openForm } from "../ui/dialog.js";
import { h, render } from "../ui/dom.js";
import { button, card, caution, heading, muted, none, tiles, toast, trail } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { changeOrg, getOrg } from "./api.js";
import { slowLive, stateBadges } from "./parts.js";
import { quotasCard } from "./quotas.js";

/** @import { OrgDetails } from "./api.js" */

const INTERVAL_MS = 15_000;

/**
 * @param {AbortSignal} signal
 * @param {string} name
 */
export function orgPage(signal, name) {
  const state = h("span", { class: "badges" });
  const suspension = h("div", { class: "actions" });

  /** @param {OrgDetails} org */
  function draw(org) {
    render(state, stateBadges(org));
    render(suspension, suspensionButton(org));
    return [cautions(org), figures(org), failuresCard(org), quotasCard(org), largestCard(org)];
  }

  const { controls, content } = slowLive(signal, INTERVAL_MS, () => getOrg(name, signal), draw);
  return h(
    "div",
    { class: "stack" },
    heading(trail("orgs", "Orgs", name), state, controls, suspension),
    content,
  );
}

/** An org cannot be resumed during an import. @param {OrgDetails} org */
function suspensionButton({ org, suspended, importing }) {
  async function resume() {
    await changeOrg(org, { suspended: false });
    toast(`Resumed ${org}`);
  }
  if (importing) return null;
  return suspended
    ? button("Resume", resume, "primary")
    : button("Suspend", () => confirmSuspension(org), "danger");
}

/** @param {string} org */
function confirmSuspension(org) {
  openForm({
    title: `Suspend ${org}?`,
    intro: [
      "Within two seconds its tokens are refused on every endpoint, its NATS and Kafka connections end, and its triggers, schedules and bindings rest.",
      "Its data stays, but time goes on: retention, leases and key lifetimes still run out. You can resume it at any time.",
    ].map((text) => h("p", {}, text)),
    submit: "Suspend",
    danger: true,
    async action() {
      await changeOrg(org, { suspended: true });
      toast(`Suspended ${org}`);
    },
  });
}

/** @param {OrgDetails} org */
function cautions({ usage, quotas, suspended, importing, partial }) {
  const isUnknown =
    !suspended && !partial && !Object.keys(quotas).length && !Object.values(usage).some(Boolean);
  const texts = [
    importing &&
      "An import into this org has not ended, so its tokens are refused. If the import was interrupted, run it again, or delete the org.",
    suspended &&
      !importing &&
      "This org is suspended. Its tokens are refused, and its triggers, schedules and bindings rest.",
    partial &&
      "Some of this org could not be read, as when a cluster node is down, so its figures are too low.",
    isUnknown &&
      "This org holds nothing and has nothing set. Check the name, or set its quotas before its first use.",
  ];
  return texts.map((text) => text && caution(text));
}

/** @param {OrgDetails} org */
function figures({ usage, limits, backlog, deadLetters, failing }) {
  const disk = limits.disk_bytes ?? null;
  return tiles(
    {
      label: "Disk",
      value: size(usage.disk_bytes ?? 0),
      note: disk === null ? "with no limit" : `of ${size(disk)}`,
    },
    { label: "Backlog", value: count(backlog), note: "yet to be delivered" },
    {
      label: "Dead letters",
      value: count(deadLetters),
      note: "waiting",
      tone: deadLetters ? "warn" : "plain",
    },
    {
      label: "Failing",
      value: count(failing),
      note: "triggers, bindings and schedules",
      tone: failing ? "bad" : "plain",
    },
  );
}

/**
 * Rows keyed by kind too, since a topic and a stream may share a name.
 * @template {{ kind: string, name: string }} T
 * @param {T[]} things
 */
const rowsOf = (things) =>
  things.map((thing) => ({ ...thing, name: `${thing.kind}/${thing.name}`, shown: thing.name }));

/** @param {OrgDetails} org */
function failuresCard({ failing, failures }) {
  const more = failing - failures.length;
  return (
    failures.length > 0 &&
    card(
      "What is failing",
      more > 0 && muted(`and ${count(more)} more`),
      table(
        [
          { label: "Name", kind: "wide", cell: ({ shown }) => shown },
          { label: "Kind", cell: ({ kind }) => kind },
        ],
        rowsOf(failures),
      ),
    )
  );
}

/** @param {OrgDetails} org */
function largestCard({ largest, partial }) {
  const rows = table(
    [
      { label: "Name", kind: "wide", cell: ({ shown }) => shown },
      { label: "Kind", kind: "time", cell: ({ kind }) => kind },
      { label: "Messages", kind: "number", cell: ({ messages }) => count(messages) },
      { label: "Size", kind: "number", cell: ({ bytes }) => size(bytes) },
    ],
    rowsOf(largest),
  );
  return card(
    "Largest topics, streams and buckets",
    largest.length > 0 && muted("Up to ten of each kind"),
    largest.length ? rows : none(partial ? "None could be read." : "It has none."),
  );
}
