// The console's entry point: it takes a token from the link, and shows the page that the address names.
//
// A page is a function from its address to an element. It lives until its signal is aborted.

import { access, loadAccess } from "./access.js";
import { bindingsPage } from "./pages/bindings.js";
import { bucketPage, bucketsPage } from "./pages/buckets.js";
import { connectPage } from "./pages/connect.js";
import { deadLetterTopicPage } from "./pages/dead-letter-topic.js";
import { deadLettersPage } from "./pages/dead-letters.js";
import { failingPage } from "./pages/failing.js";
import { keyPage } from "./pages/key.js";
import { messagePage } from "./pages/message.js";
import { overviewPage } from "./pages/overview.js";
import { referencePage } from "./pages/reference.js";
import { schedulesPage } from "./pages/schedules.js";
import { signInPage } from "./pages/sign-in.js";
import { streamPage, streamsPage } from "./pages/streams.js";
import { topicPage } from "./pages/topic.js";
import { topicsPage } from "./pages/topics.js";
import { triggerPage } from "./pages/trigger.js";
import { triggersPage } from "./pages/triggers.js";
import { usagePage } from "./pages/usage.js";
import { sessionEvents, signInFromLink, token } from "./session.js";
import { closeDialogs } from "./ui/dialog.js";
import { h } from "./ui/dom.js";
import { listenForShortcuts } from "./ui/keyboard.js";
import { live } from "./ui/live.js";
import { empty, link, toastArea } from "./ui/parts.js";
import { SECTIONS } from "./ui/sections.js";
import { frame } from "./ui/shell.js";

/** @typedef {(signal: AbortSignal, ...names: string[]) => HTMLElement} Page */

/** Pages by their address, in which `*` is a name. @type {Map<string, Page>} */
const PAGES = new Map([
  ["", overviewPage],
  ["topics", topicsPage],
  ["topics/*", topicPage],
  ["topics/*/message/*", messagePage],
  ["topics/*/failing/*", failingPage],
  ["dead-letters", deadLettersPage],
  ["dead-letters/*", deadLetterTopicPage],
  ["triggers", triggersPage],
  ["triggers/*", triggerPage],
  ["schedules", schedulesPage],
  ["bindings", bindingsPage],
  ["streams", streamsPage],
  ["streams/*", streamPage],
  ["kv", bucketsPage],
  ["kv/*", bucketPage],
  ["kv/*/*", keyPage],
  ["usage", usagePage],
  ["connect", connectPage],
  ["api", referencePage],
  ["api/*", referencePage],
]);

const root = document.body.appendChild(h("div"));
const toasts = toastArea();
let current = new AbortController();

function show() {
  if (signInFromLink()) return;
  current.abort();
  current = new AbortController();
  closeDialogs();

  const segments = location.hash
    .replace(/^#\/?|\/$/g, "")
    .split("/")
    .map(decode);
  const [section = ""] = segments;
  const [page, names] = token() && !access() ? [accessPage, []] : route(segments);
  const isOpen = token() !== null || section === "api";
  root.replaceChildren(isOpen ? frame(section, page(current.signal, ...names)) : signInPage());
  const label = isOpen ? SECTIONS.find(({ path }) => path === section)?.label : "Sign in";
  document.title = [isOpen && names[0], label, "buslane"].filter(Boolean).join(" · ");
  scrollTo(0, 0);
  document.getElementById(isOpen ? "main" : "token")?.focus({ preventScroll: true });
}

/**
 * @param {string[]} segments
 * @returns {[Page, string[]]}
 */
function route(segments) {
  for (const [address, page] of PAGES) {
    const parts = address.split("/");
    const fits = parts.every((part, index) => part === "*" || part === segments[index]);
    if (fits && parts.length === segments.length) {
      return [page, segments.filter((_, index) => parts[index] === "*")];
    }
  }
  return [unknownPage, []];
}

/** A page offers only what the token may do, so that is asked first. @type {Page} */
const accessPage = (signal) =>
  live(
    signal,
    () => loadAccess(signal),
    () => void queueMicrotask(show),
  );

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
sessionEvents.addEventListener("change", () => {
  toasts.replaceChildren();
  show();
});
listenForShortcuts();
show();
