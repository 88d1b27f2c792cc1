// This page looks a key up and remembers what it found.

import { get, isRefusal, path, write } from "../api.js";
import { clock, parseCount, parseDuration, parseSize, size } from "../format.js";
import { isJson } from "../json.js";
import { confirmLoss, openForm, openNote } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { payload } from "../ui/message.js";
import { badge, button, card, empty, go, heading, link, muted, toast } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @import { Entry } from "../types.js" */

const RECENT = "buslane.recent-keys";
const MAX_RECENT = 12;
const PREVIEW = 200;

/** @returns {[bucket: string, key: string][]} */
const recent = () => JSON.parse(sessionStorage.getItem(RECENT) ?? "[]");

/**
 * @param {string} bucket
 * @param {string} key
 */
function remember(bucket, key) {
  const others = recent().filter((pair) => pair[0] !== bucket || pair[1] !== key);
  sessionStorage.setItem(RECENT, JSON.stringify([[bucket, key], ...others].slice(0, MAX_RECENT)));
}

/** @param {AbortSignal} signal */
export function keyValuePage(signal, bucket = "", key = "") {
  /** @returns {Promise<Entry[]>} */
  async function history() {
    try {
      return (await get(path`kv/${bucket}/${key}/history`, signal)).data;
    } catch (error) {
      if (isRefusal(error, 404)) return [];
      throw error;
    }
  }
  return h(
    "div",
    { class: "stack" },
    heading(
      "Key-value",
      "Small values with their history, in buckets.",
      bucket && button("Delete bucket", () => deleteBucket(bucket), "danger"),
      button("New bucket", bucketForm, "primary"),
    ),
    lookup(bucket, key),
    key ? live(signal, history, (entries) => revisions(bucket, key, entries)) : start(bucket),
  );
}

/**
 * @param {string} bucket
 * @param {string} key
 */
function lookup(bucket, key) {
  const common = { required: true, spellcheck: "false", autocapitalize: "off" };
  const bucketInput = h("input", {
    ...common,
    id: "bucket",
    value: bucket,
    placeholder: "settings",
  });
  const keyInput = h("input", { ...common, id: "key", value: key, placeholder: "theme" });
  /** @param {SubmitEvent} event */
  function onsubmit(event) {
    event.preventDefault();
    go("kv", bucketInput.value.trim(), keyInput.value.trim());
  }
  return h(
    "form",
    { class: "card lookup", onsubmit },
    h("div", { class: "field" }, h("label", { for: "bucket" }, "Bucket"), bucketInput),
    h("div", { class: "field" }, h("label", { for: "key" }, "Key"), keyInput),
    h("button", {}, "Get"),
  );
}

/** @param {string} bucket */
function start(bucket) {
  if (bucket || !recent().length) {
    const advice = bucket
      ? `Type a key of ${bucket} to read it or to give it a value.`
      : "Type a bucket and a key to see its value and history.";
    return empty("Look up a key", advice, !bucket && button("Create a bucket", bucketForm));
  }
  const rows = recent().map(([bucket, key]) => ({ name: `${bucket} ${key}`, bucket, key }));
  return card(
    "Recently viewed",
    null,
    table(
      [
        { label: "Key", cell: ({ bucket, key }) => link(["kv", bucket, key]) },
        { label: "Bucket", cell: ({ bucket }) => bucket },
      ],
      rows,
    ),
  );
}

/**
 * @param {string} bucket
 * @param {string} key
 * @param {Entry[]} entries Oldest first.
 */
function revisions(bucket, key, entries) {
  const newest = entries.at(-1);
  const put = button("Put a value", () => putForm(bucket, key));
  if (!newest)
    return empty(
      "No value",
      `The key ${key} is unwritten or has expired, or there is no bucket ${bucket}.`,
      put,
    );
  remember(bucket, key);

  const rows = entries.toReversed().map((entry) => ({ ...entry, name: String(entry.revision) }));
  const edit = button("Edit", () => putForm(bucket, key, newest.value));
  return [
    newest.operation === "put"
      ? card(
          "Value",
          [
            muted(size(new Blob([newest.value]).size)),
            button("Delete", () => deleteKey(bucket, key), "danger"),
            edit,
          ],
          h("div", { class: "padded" }, payload(newest.value, isJson(newest.value))),
        )
      : empty("Deleted", `The key ${key} was deleted at ${clock(newest.created)}.`, put),
    card(
      "History",
      null,
      table(
        [
          { label: "Revision", cell: ({ name }) => h("b", {}, name) },
          { label: "Written", cell: ({ created }) => clock(created) },
          {
            label: "Value",
            kind: "wide",
            cell: ({ operation, value }) =>
              operation === "put" ? h("code", {}, value.slice(0, PREVIEW)) : badge("deleted"),
          },
          {
            label: "Actions",
            kind: "controls",
            cell: ({ operation, value, revision }) =>
              operation === "put" && [
                revision !== newest.revision &&
                  button("Restore", () => restore(bucket, key, revision, value), "quiet"),
                button(
                  "View",
                  () => openNote(`Revision ${revision}`, payload(value, isJson(value))),
                  "quiet",
                ),
              ],
          },
        ],
        rows,
      ),
    ),
  ];
}

/**
 * @param {string} bucket
 * @param {string} key
 * @param {string} value
 */
async function store(bucket, key, value) {
  const { revision } = await write("PUT", path`kv/${bucket}/${key}`, { value });
  toast(`Stored as revision ${revision}`);
}

/**
 * @param {string} bucket
 * @param {string} key
 * @param {string} [value]
 */
function putForm(bucket, key, value) {
  openForm({
    title: `Put ${key}`,
    submit: "Put",
    fields: [{ name: "value", label: "Value", rows: 10, value, hint: "Any text." }],
    action: ({ value = "" }) => store(bucket, key, value),
  });
}

/**
 * @param {string} bucket
 * @param {string} key
 * @param {number} revision
 * @param {string} value
 */
function restore(bucket, key, revision, value) {
  openForm({
    title: `Restore revision ${revision}?`,
    intro: "Its value is written again, as a new revision.",
    submit: "Restore",
    action: () => store(bucket, key, value),
  });
}

/**
 * @param {string} bucket
 * @param {string} key
 */
function deleteKey(bucket, key) {
  openForm({
    title: `Delete ${key}?`,
    intro: "Earlier revisions stay only as far as the bucket's history reaches.",
    submit: "Delete",
    danger: true,
    action: () => write("DELETE", path`kv/${bucket}/${key}`),
  });
}

function bucketForm() {
  openForm({
    title: "New bucket",
    submit: "Create",
    fields: [
      { name: "name", label: "Name", required: true, half: true, hint: "Letters, digits, _ and -" },
      {
        name: "history",
        label: "Revisions per key",
        half: true,
        value: "10",
        hint: "Up to 64.",
        parse: parseCount,
      },
      {
        name: "ttl",
        label: "Values expire after",
        half: true,
        placeholder: "Never",
        parse: (text) => Math.ceil(parseDuration(text) / 1000),
      },
      {
        name: "maxValue",
        label: "Largest value",
        half: true,
        placeholder: "The server's limit",
        parse: parseSize,
      },
    ],
    async action({ name, ...settings }) {
      await write("POST", path`kv/${name}`, settings);
      toast(`Created ${name}`);
      go("kv", name);
    },
  });
}

/** @param {string} bucket */
function deleteBucket(bucket) {
  confirmLoss(
    "Delete",
    `the bucket ${bucket}`,
    "All its keys and their history go with it.",
    async () => {
      await write("DELETE", path`kv/${bucket}`);
      sessionStorage.setItem(RECENT, JSON.stringify(recent().filter(([name]) => name !== bucket)));
      toast(`Deleted ${bucket}`);
      go("kv");
    },
  );
}
