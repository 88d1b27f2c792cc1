// Line icons on a grid of 20.

import { svg } from "./dom.js";

const PATHS = {
  overview: "M2.5 10.5h3l2.5-6 4 11 2.5-5h3",
  topics: "M3 5h14M3 10h14M3 15h8",
  warning: "M10 3 2.5 16.5h15zM10 8.5v3.5M10 14.3v.1",
  trigger: "M11 2.5 4 11.5h5.5l-.5 6 7-9h-5.5z",
  binding: "M3 7h13l-3-3M17 13H4l3 3",
  stream: "M10 3 2.5 7 10 11l7.5-4zM2.5 12.5l7.5 4 7.5-4",
  key: "M9 11l7.5-7.5M14 6l2.5 2.5M10 13.5a3.5 3.5 0 1 1-7 0 3.5 3.5 0 0 1 7 0",
  usage: "M4 16.5v-5M10 16.5v-13M16 16.5v-9",
  code: "M6.5 6 2.5 10l4 4M13.5 6l4 4-4 4M11.2 4 8.8 16",
  clock: "M10 6v4.2l2.8 1.8M17.5 10a7.5 7.5 0 1 1-15 0 7.5 7.5 0 0 1 15 0",
  plug: "M7 2.5v4M13 2.5v4M4.5 6.5h11V9a5.5 5.5 0 0 1-11 0zM10 14.5v3",
  search: "M13 13l4 4M14.5 9a5.5 5.5 0 1 1-11 0 5.5 5.5 0 0 1 11 0",
  theme: "M16.5 11.5A7 7 0 1 1 8.5 3.5a5.5 5.5 0 0 0 8 8",
  help: "M7.5 7.5a2.5 2.5 0 1 1 3.7 2.2c-.8.5-1.2 1-1.2 2.1M10 15v.1",
  leave: "M8 3.5H4v13h4M8.5 10H17l-3-3M17 10l-3 3",
  check: "M4 10.5l4 4 8-9",
};

/** @typedef {keyof typeof PATHS} Icon */

/** @param {Icon} name */
export function icon(name) {
  const attributes = { class: "icon", viewBox: "0 0 20 20", "aria-hidden": "true" };
  return svg("svg", attributes, svg("path", { d: PATHS[name] }));
}
