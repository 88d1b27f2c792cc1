// One key: its value and its history.

import { may } from "../access.js";
import { get, path, unless } from "../api.js";
import { clock, size } from "../format.js";
import { deleteKey, putForm, restoreForm } from "../forms/key-value.js";
import { isJson } from "../json.js";
import { openNote } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { payload, preview } from "../ui/message.js";
import { badge, button, card, empty, heading, link, muted, trail } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @import { Entry } from "../types.js" */

/**
 * @param {AbortSignal} signal
 * @param {string} bucket
 * @param {string} key
 */
export function keyPage(signal, bucket, key) {
  /** @returns {Promise<Entry[]>} Newest first. */
  async function load() {
    const history = await unless(get(path`kv/${bucket}/${key}/history`, signal), 404);
    // A missing bucket gives the same 404 as a missing key.
    if (!history) await get(path`kv/${bucket}?limit=1`, signal);
    return history?.data.toReversed() ?? [];
  }
  return live(signal, load, (entries) => {
    const [newest] = entries;
    const current = newest?.operation === "put" ? newest : undefined;
    const put = may("publish") && button("Put a value", () => putForm(bucket, key));
    return [
      heading(
        trail("kv", "Key-value", link(["kv", bucket]), key),
        current && `Revision ${current.revision}, written at ${clock(current.created)}.`,
        current && [
          may("admin") && button("Delete", () => deleteKey(bucket, current), "danger"),
          may("publish") && button("Edit", () => putForm(bucket, key, current), "primary"),
        ],
      ),
      current
        ? card(
            "Value",
            muted(size(new Blob([current.value]).size)),
            h("div", { class: "padded" }, payload(current.value, isJson(current.value))),
          )
        : newest
          ? empty("Deleted", `The key ${key} was deleted at ${clock(newest.created)}.`, put)
          : empty("No value", `The key ${key} is unwritten or has expired.`, put),
      newest && history(bucket, entries, current),
    ];
  });
}

/**
 * @param {string} bucket
 * @param {Entry[]} entries
 * @param {Entry} [current]
 */
function history(bucket, entries, current) {
  /** @param {Entry} entry */
  const view = ({ revision, value }) =>
    openNote(`Revision ${revision}`, payload(value, isJson(value)));
  return card(
    "History",
    null,
    table(
      [
        { label: "Revision", cell: ({ name }) => h("b", {}, name) },
        { label: "Written", cell: ({ created }) => clock(created) },
        {
          label: "Value",
          kind: "wide",
          cell: ({ operation, value }) => (operation === "put" ? preview(value) : badge("deleted")),
        },
        {
          label: "Actions",
          kind: "controls",
          cell: (entry) =>
            entry.operation === "put" && [
              may("publish") &&
                entry.revision !== current?.revision &&
                button("Restore", () => restoreForm(bucket, entry, current), "quiet"),
              button("View", () => view(entry), "quiet"),
            ],
        },
      ],
      entries.map((entry) => ({ ...entry, name: String(entry.revision) })),
    ),
  );
}
