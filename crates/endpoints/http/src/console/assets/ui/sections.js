import { access, may } from "../access.js";

/** @import { Icon } from "./icons.js" */

const mayRead = () => may("read");

/**
 * The console's sections. `g` and then `key` goes to one.
 * @type {{ path: string, label: string, picture: Icon, key: string, isOpen?: () => boolean }[]}
 */
export const SECTIONS = [
  { path: "", label: "Overview", picture: "overview", key: "o" },
  { path: "topics", label: "Topics", picture: "topics", key: "t", isOpen: mayRead },
  { path: "dead-letters", label: "Dead letters", picture: "warning", key: "d", isOpen: mayRead },
  { path: "triggers", label: "Triggers", picture: "trigger", key: "r", isOpen: () => may("admin") },
  { path: "schedules", label: "Schedules", picture: "clock", key: "h", isOpen: mayRead },
  { path: "bindings", label: "Bindings", picture: "binding", key: "b", isOpen: mayRead },
  { path: "streams", label: "Streams", picture: "stream", key: "s", isOpen: mayRead },
  { path: "kv", label: "Key-value", picture: "key", key: "k", isOpen: mayRead },
  {
    path: "usage",
    label: "Usage",
    picture: "usage",
    key: "u",
    isOpen: () => mayRead() && !access()?.prefix,
  },
  { path: "connect", label: "Connect", picture: "plug", key: "c" },
  { path: "api", label: "API reference", picture: "code", key: "a" },
];

/** Those that the token may see, or all while that is unknown. */
export const offeredSections = () =>
  SECTIONS.filter(({ isOpen }) => !access() || (isOpen?.() ?? true));
