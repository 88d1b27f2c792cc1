// Making and deleting buckets, and writing keys without overwriting what the user has not seen.

import { get, isRefusal, path, unless, write } from "../api.js";
import { countFrom, parseDuration, parseSize } from "../format.js";
import { confirmLoss, openForm } from "../ui/dialog.js";
import { go, toast } from "../ui/parts.js";

/** @import { Entry } from "../types.js" */

const PREVIEW = 200;

/**
 * What writes a key only while it is at the revision that the user last saw. A conflict shows the
 * newer value, which then counts as seen.
 * @param {string} bucket
 * @param {string} key
 * @param {number} revision 0 if it had no value.
 */
function writer(bucket, key, revision) {
  const route = path`kv/${bucket}/${key}`;
  /** @param {string | null} value Null deletes the key. */
  return async (value) => {
    try {
      if (value === null) await write("DELETE", `${route}?revision=${revision}`);
      const answer = value !== null && (await write("PUT", route, { value, revision }));
      toast(answer ? `Stored as revision ${answer.revision}` : `Deleted ${key}`);
    } catch (cause) {
      if (!isRefusal(cause, 412)) throw cause;
      /** @type {Entry | null} */
      const newer = await unless(get(route), 404);
      revision = newer?.revision ?? 0;
      const change = newer
        ? `is now at revision ${revision}, with “${newer.value.slice(0, PREVIEW)}”`
        : "has been deleted or has expired";
      throw new Error(`Nothing was changed: the key ${change}. Press again to go on all the same`, {
        cause,
      });
    }
  };
}

/**
 * @param {string} bucket
 * @param {string} key
 * @param {Entry} [current] Absent if it has no value.
 */
export function putForm(bucket, key, current) {
  const put = writer(bucket, key, current?.revision ?? 0);
  openForm({
    title: `Put ${key}`,
    submit: "Put",
    fields: [{ name: "value", label: "Value", rows: 10, value: current?.value, hint: "Any text." }],
    action: ({ value = "" }) => put(value),
  });
}

/** @param {string} bucket */
export function keyForm(bucket) {
  openForm({
    title: `New key in ${bucket}`,
    submit: "Put",
    fields: [
      { name: "key", label: "Key", required: true, hint: "Letters, digits, _ - / = and dots." },
      { name: "value", label: "Value", rows: 8, hint: "Any text." },
    ],
    async action({ key, value = "" }) {
      try {
        await write("PUT", path`kv/${bucket}/${key}`, { value, revision: 0 });
      } catch (cause) {
        throw isRefusal(cause, 412)
          ? new Error(`The key ${key} has a value already`, { cause })
          : cause;
      }
      toast(`Stored ${key}`);
      go("kv", bucket, key);
    },
  });
}

/**
 * @param {string} bucket
 * @param {Entry} old
 * @param {Entry} [current]
 */
export function restoreForm(bucket, old, current) {
  const put = writer(bucket, old.key, current?.revision ?? 0);
  openForm({
    title: `Restore revision ${old.revision}?`,
    intro: "Its value is written again, as a new revision.",
    submit: "Restore",
    action: () => put(old.value),
  });
}

/**
 * @param {string} bucket
 * @param {Entry} current
 */
export function deleteKey(bucket, { key, revision }) {
  const put = writer(bucket, key, revision);
  openForm({
    title: `Delete ${key}?`,
    intro: "Earlier revisions stay only as far as the bucket's history reaches.",
    submit: "Delete",
    danger: true,
    action: () => put(null),
  });
}

export function bucketForm() {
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
        fallback: "1",
        hint: "Up to 64.",
        parse: countFrom(1, 64),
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
export function deleteBucket(bucket) {
  const loss = "All its keys and their history go with it.";
  confirmLoss("Delete", `the bucket ${bucket}`, loss, async () => {
    await write("DELETE", path`kv/${bucket}`);
    toast(`Deleted ${bucket}`);
    go("kv");
  });
}
