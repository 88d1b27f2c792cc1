// Tables. On a narrow screen each row becomes a card, whose cells take their labels from the head.

import { count } from "../format.js";
import { h, render } from "./dom.js";
import { button, filterBox, muted } from "./parts.js";

/** @import { Listed } from "../api.js" */
/** @import { Child } from "./dom.js" */

const PAGE = 50;

/**
 * @template T
 * @typedef {object} Column
 * @property {string} label
 * @property {(row: T) => Child} cell
 * @property {"number" | "time" | "wide" | "controls"} [kind]
 * @property {(row: T) => number | string} [order] Makes a listing sortable by this column.
 */

/**
 * @template {{ name: string }} T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @param {(column: Column<T>) => HTMLElement} [head]
 */
export function table(columns, rows, head = plainHead) {
  /** @param {T} row */
  const cells = (row) =>
    columns.map(({ label, kind, cell }) =>
      h("td", { class: kind, "data-label": label }, cell(row)),
    );
  return h(
    "div",
    { class: "table", "data-key": "table" },
    h(
      "table",
      {},
      h("thead", {}, h("tr", {}, columns.map(head))),
      h(
        "tbody",
        {},
        rows.map((row) => h("tr", { "data-key": row.name }, cells(row))),
      ),
    ),
  );
}

/** @param {{ label: string, kind?: string }} column */
function plainHead({ label, kind }) {
  return h(
    "th",
    { class: kind, scope: "col" },
    h("span", { class: kind === "controls" && "unseen" }, label),
  );
}

/**
 * A table with a filter, sorting and pages. It returns what draws it, and keeps those three
 * between drawings.
 * @template {{ name: string }} T
 * @param {string} noun What the rows are, in the plural.
 * @param {Column<T>[]} columns
 * @param {{ sortBy?: string, text?: (row: T) => string }} [options] `text` is what the filter searches.
 */
export function listing(noun, columns, { sortBy, text = (row) => row.name } = {}) {
  const id = `list-of-${noun.replaceAll(" ", "-")}`;
  let sorted = columns.find(({ label }) => label === sortBy) ?? columns[0];
  let [filter, page, isDescending] = ["", 0, sorted?.kind === "number"];
  /** @type {Listed<T>} */
  let listed = { items: [], total: 0 };

  /** @param {number} wanted */
  function turnTo(wanted) {
    page = wanted;
    const element = document.getElementById(id);
    if (element) render(element, content());
  }

  /** @param {Column<T>} column */
  function head(column) {
    if (!column.order) return plainHead(column);
    const sort = () => {
      isDescending = column === sorted ? !isDescending : column.kind === "number";
      sorted = column;
      turnTo(0);
    };
    const direction = column === sorted && (isDescending ? "descending" : "ascending");
    return h(
      "th",
      { class: column.kind, scope: "col", "aria-sort": direction },
      button(column.label, sort),
    );
  }

  function content() {
    const rows = listed.items.filter((row) => text(row).toLowerCase().includes(filter));
    const order = sorted?.order;
    if (order) rows.sort((a, b) => compare(order(a), order(b)) * (isDescending ? -1 : 1));
    const pages = Math.ceil(rows.length / PAGE);
    page = Math.max(0, Math.min(page, pages - 1));
    const shown = rows.slice(page * PAGE, (page + 1) * PAGE);
    const range =
      pages > 1 ? `${count(page * PAGE + 1)}–${count(page * PAGE + shown.length)} of ` : "";
    const unlisted = listed.total - listed.items.length;
    return [
      h(
        "header",
        {},
        filterBox(`Filter ${noun}`, (typed) => {
          filter = typed;
          turnTo(0);
        }),
        h(
          "div",
          { class: "actions" },
          muted(range ? range + count(rows.length) : `${count(rows.length)} shown`),
          unlisted > 0 && muted(`(${count(unlisted)} more are not loaded)`),
          pages > 1 && [
            button("Previous", () => turnTo((page + pages - 1) % pages), "repeats"),
            button("Next", () => turnTo((page + 1) % pages), "repeats"),
          ],
        ),
      ),
      shown.length
        ? table(columns, shown, head)
        : h("p", { class: "none" }, `No ${noun} match the filter.`),
    ];
  }

  return (/** @type {Listed<T>} */ fresh) => {
    listed = fresh;
    return h("section", { class: "card", id, "data-key": id }, content());
  };
}

/**
 * @param {number | string} a
 * @param {number | string} b
 */
const compare = (a, b) => Number(a > b) - Number(a < b);
