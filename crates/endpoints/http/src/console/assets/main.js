// The console's entry point: it takes a token from the link, and shows the page that the address names.
//
// A page is a function from its address to an element. It lives until its signal is aborted.

import { bindingsPage } from "./pages/bindings.js";
import { deadLettersPage, deadLetterTopicPage } from "./pages/dead-letters.js";
import { keyValuePage } from "./pages/key-value.js";
import { overviewPage } from "./pages/overview.js";
import { referencePage } from "./pages/reference.js";
import { signInPage } from "./pages/sign-in.js";
import { streamPage, streamsPage } from "./pages/streams.js";
import { topicPage } from "./pages/topic.js";
import { topicsPage } from "./pages/topics.js";
import { triggersPage } from "./pages/triggers.js";
import { usagePage } from "./pages/usage.js";
import { sessionEvents, signIn, token } from "./session.js";
import { closeDialogs } from "./ui/dialog.js";
import { h } from "./ui/dom.js";
import { listenForShortcuts } from "./ui/keyboard.js";
import { empty, link } from "./ui/parts.js";
import { SECTIONS } from "./ui/sections.js";
import { frame } from "./ui/shell.js";

/** @typedef {(signal: AbortSignal, ...names: string[]) => HTMLElement} Page */

/** The page of each section, and that of one thing within it. @type {Map<string, [Page, Page?]>} */
const PAGES = new Map([
  ["", [overviewPage]],
  ["topics", [topicsPage, topicPage]],
  ["dead-letters", [deadLettersPage, deadLetterTopicPage]],
  ["triggers", [triggersPage]],
  ["bindings", [bindingsPage]],
  ["streams", [streamsPage, streamPage]],
  ["kv", [keyValuePage]],
  ["usage", [usagePage]],
  ["api", [referencePage]],
]);

let current = new AbortController();

function show() {
  if (location.hash.startsWith("#token=")) {
    const given = location.hash.slice("#token=".length);
    history.replaceState(null, "", "#/");
    return signIn(given);
  }
  current.abort();
  current = new AbortController();
  closeDialogs();

  const [section = "", ...names] = location.hash.replace(/^#\/?/, "").split("/").map(decode);
  const [list, detail] = PAGES.get(section) ?? [unknownPage];
  const page = names[0] ? (detail ?? list) : list;
  const isOpen = token() !== null || section === "api";
  document.body.replaceChildren(
    isOpen ? frame(section, page(current.signal, ...names)) : signInPage(),
  );
  const label = isOpen ? SECTIONS.find(({ path }) => path === section)?.label : "Sign in";
  document.title = [isOpen && names[0], label, "buslane"].filter(Boolean).join(" · ");
  scrollTo(0, 0);
  document.getElementById(isOpen ? "main" : "token")?.focus({ preventScroll: true });
}

/** @param {string} segment */
function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

function unknownPage() {
  return h("div", {}, empty("No such page", ["Go back to the ", link([], "overview"), "."]));
}

addEventListener("hashchange", show);
sessionEvents.addEventListener("change", show);
listenForShortcuts();
show();
