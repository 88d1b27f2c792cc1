// The org's buckets, and the keys of one.

import { may } from "../access.js";
import { get, getAll, path } from "../api.js";
import { count, duration, size } from "../format.js";
import { bucketForm, deleteBucket, keyForm } from "../forms/key-value.js";
import { h } from "../ui/dom.js";
import { live, refresh } from "../ui/live.js";
import {
  button,
  empty,
  figure,
  filterBox,
  heading,
  link,
  muted,
  none,
  trail,
} from "../ui/parts.js";
import { listing, table } from "../ui/table.js";

/** @import { Bucket } from "../types.js" */
/** @import { Column } from "../ui/table.js" */

const PAGE = 50;

/** @type {Column<Bucket & { name: string }>[]} */
const COLUMNS = [
  { label: "Bucket", order: ({ name }) => name, cell: ({ name }) => link(["kv", name]) },
  { label: "History", kind: "number", cell: ({ history }) => count(history) },
  { label: "Expiry", kind: "number", cell: ({ ttl }) => figure(ttl * 1000, duration) },
  {
    label: "Revisions",
    kind: "number",
    order: ({ values }) => values,
    cell: ({ values }) => figure(values),
  },
  {
    label: "Size",
    kind: "number",
    order: ({ bytes }) => bytes,
    cell: ({ bytes }) => figure(bytes, size),
  },
];

/** @param {AbortSignal} signal */
export function bucketsPage(signal) {
  const list = listing("buckets", COLUMNS);
  return h(
    "div",
    { class: "stack" },
    heading(
      "Key-value",
      "Small values with their history, in buckets.",
      may("admin") && button("New bucket", bucketForm, "primary"),
    ),
    live(
      signal,
      () => getAll("kv", "buckets", signal),
      ({ items, total }) =>
        total
          ? list({ items: items.map((item) => ({ ...item, name: item.bucket })), total })
          : empty(
              "No buckets yet",
              "A bucket holds keys, and as many of each key's revisions as you choose.",
              may("admin") && button("Create a bucket", bucketForm),
            ),
    ),
  );
}

/**
 * @param {AbortSignal} signal
 * @param {string} bucket
 */
export function bucketPage(signal, bucket) {
  let prefix = "";
  /** The key after which each page starts, up to the one that is shown. */
  let starts = [""];

  /** @param {string[]} wanted */
  function turnTo(wanted) {
    starts = wanted;
    refresh();
  }

  /** The server's pages may be short or empty before the end. */
  async function load() {
    const [asked, pages] = [prefix, starts];
    /** @type {string[]} */
    const keys = [];
    let next = pages.at(-1);
    // Nothing else can start a key, and the server refuses to look for it.
    if (!/^[\w/=.-]*$/.test(asked)) next = undefined;
    while (next !== undefined && keys.length < PAGE) {
      const given = Object.entries({
        prefix: asked,
        after: next,
        limit: String(PAGE - keys.length),
      });
      const query = new URLSearchParams(given.filter(([, value]) => value));
      /** @type {{ keys: string[], next?: string }} */
      const page = await get(path`kv/${bucket}?` + query, signal);
      keys.push(...page.keys);
      next = page.next;
    }
    return { keys, next, asked, pages };
  }

  return live(signal, load, ({ keys, next, asked, pages }) => [
    heading(
      trail("kv", "Key-value", bucket),
      "The keys that have a value.",
      may("admin") && button("Delete bucket", () => deleteBucket(bucket), "danger"),
      may("publish") && button("New key", () => keyForm(bucket), "primary"),
    ),
    h(
      "section",
      { class: "card" },
      h(
        "header",
        {},
        filterBox("Keys that start with", (_, typed) => {
          prefix = typed;
          turnTo([""]);
        }),
        h(
          "div",
          { class: "actions" },
          muted(`${count(keys.length)} shown`),
          pages.length > 1 && button("Previous", () => turnTo(pages.slice(0, -1)), "repeats"),
          next !== undefined && button("Next", () => turnTo([...pages, next]), "repeats"),
        ),
      ),
      keys.length
        ? table(
            [{ label: "Key", cell: ({ name }) => link(["kv", bucket, name]) }],
            keys.map((name) => ({ name })),
          )
        : none(
            pages.length > 1
              ? "No more keys."
              : asked
                ? "No key that has a value starts with that."
                : "No key has a value.",
          ),
      asked &&
        !keys.includes(asked) &&
        h("footer", {}, link(["kv", bucket, asked], `See the history of ${asked}`)),
    ),
  ]);
}
