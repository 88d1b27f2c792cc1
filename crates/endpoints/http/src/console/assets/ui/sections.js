/** @import { Icon } from "./icons.js" */

/**
 * The console's sections. `g` and then `key` goes to one.
 * @type {{ path: string, label: string, picture: Icon, key: string }[]}
 */
export const SECTIONS = [
  { path: "", label: "Overview", picture: "overview", key: "o" },
  { path: "topics", label: "Topics", picture: "topics", key: "t" },
  { path: "dead-letters", label: "Dead letters", picture: "warning", key: "d" },
  { path: "triggers", label: "Triggers", picture: "trigger", key: "r" },
  { path: "bindings", label: "Bindings", picture: "binding", key: "b" },
  { path: "streams", label: "Streams", picture: "stream", key: "s" },
  { path: "kv", label: "Key-value", picture: "key", key: "k" },
  { path: "usage", label: "Usage", picture: "usage", key: "u" },
  { path: "api", label: "API reference", picture: "code", key: "a" },
];
