// Line charts of the last minutes.

import { clock, count, duration, rate, short } from "../format.js";
import { h, render, svg } from "./dom.js";

/** @import { Sample } from "../stats.js" */
/** @typedef {[label: string, field: Exclude<keyof Sample, "time">]} Line */

const SPANS_MS = [30_000, 60_000, 120_000, 300_000, 600_000];
/** A line is broken at a sample without a value, and where the tab did not watch for this long. */
const BREAK_MS = 40_000;

/** How far along each chart the pointer is, from 0 to 1. @type {Map<string, number>} */
const pointers = new Map();

/** @param {Sample[]} history */
export function charts(history) {
  return h(
    "div",
    { class: "charts" },
    chart(
      "Backlog",
      history,
      [
        ["Waiting", "backlog"],
        ["In flight", "inFlight"],
      ],
      count,
    ),
    chart(
      "Rate",
      history,
      [
        ["Published", "published"],
        ["Delivered", "delivered"],
      ],
      rate,
    ),
  );
}

/** Rounds up to a round number whose half is an integer. @param {number} value */
function ceiling(value) {
  const scale = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  const steps = scale > 1 ? [1, 1.2, 1.6, 2, 3, 4, 6, 8] : [2, 4, 6, 8];
  return scale * (steps.find((step) => step * scale >= value) ?? 10);
}

/**
 * @param {string} title
 * @param {Sample[]} history
 * @param {Line[]} lines
 * @param {(value: number) => string} format
 */
function chart(title, history, lines, format) {
  const end = history.at(-1)?.time ?? 0;
  const span = SPANS_MS.find((span) => span >= end - (history[0]?.time ?? 0)) ?? 600_000;
  const top = ceiling(
    Math.max(...history.flatMap((sample) => lines.map(([, field]) => sample[field] ?? 0))),
  );
  /** @param {Sample} sample */
  const x = (sample) => 100 - (100 * (end - sample.time)) / span;

  /** @param {Line[1]} field */
  function paths(field) {
    /** @type {[number, number][][]} */
    const runs = [];
    let last = 0;
    for (const sample of history) {
      const value = sample[field];
      if (value !== undefined) {
        if (sample.time - last > BREAK_MS) runs.push([]);
        runs.at(-1)?.push([x(sample), 100 - (100 * value) / top]);
      }
      last = value === undefined ? 0 : sample.time;
    }
    return runs.map((points) => [
      svg("path", { class: "area", d: `M${points[0]?.[0]},100L${points.join(" ")}V100z` }),
      svg("path", { class: "line", d: `M${points.join(" ")}` }),
      svg("path", { class: "line dot", d: `M${points.at(-1)}h0` }),
    ]);
  }

  /** @param {PointerEvent & { currentTarget: Element }} event */
  function point({ type, clientX, currentTarget }) {
    const { left, width } = currentTarget.getBoundingClientRect();
    if (type === "pointerleave") pointers.delete(title);
    else pointers.set(title, (clientX - left) / width);
    const figure = currentTarget.closest("figure");
    if (figure) render(figure, content());
  }

  /** @returns {Element[]} */
  function content() {
    const pointer = pointers.get(title);
    /** @param {Sample} sample */
    const distance = (sample) => Math.abs(x(sample) - 100 * (pointer ?? 1));
    const read = history.reduce((best, sample) =>
      distance(sample) <= distance(best) ? sample : best,
    );
    const plot = {
      viewBox: "0 0 100 100",
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title} over the last ${duration(span)}`,
    };
    return [
      h(
        "figcaption",
        {},
        h("h2", {}, title),
        lines.map(([label, field], index) => {
          const value = read[field];
          return h(
            "span",
            { class: `legend series-${index}` },
            label,
            h("b", {}, value === undefined ? "–" : format(value)),
          );
        }),
      ),
      h(
        "div",
        { class: "scale" },
        [top, top / 2, 0].map((value) => h("span", {}, short(value))),
      ),
      svg(
        "svg",
        { ...plot, onpointermove: point, onpointerleave: point },
        svg("path", { class: "grid", d: "M0,0H100M0,50H100M0,100H100" }),
        lines.map(([, field], index) => svg("g", { class: `series-${index}` }, paths(field))),
        pointer !== undefined && svg("path", { class: "cursor", d: `M${x(read)},0V100` }),
      ),
      h(
        "div",
        { class: "times" },
        h("span", {}, `${duration(span)} ago`),
        history.length < 4 && h("span", {}, "Drawn while you watch"),
        h(
          "span",
          {},
          pointer === undefined && read.backlog !== undefined ? "now" : clock(read.time),
        ),
      ),
    ];
  }
  return h("figure", { class: "card chart" }, content());
}

addEventListener("hashchange", () => pointers.clear());
