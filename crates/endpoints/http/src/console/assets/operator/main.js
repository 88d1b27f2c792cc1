// The entry point of the operator's page, which only the ops port serves.

import { signInPage } from "../pages/sign-in.js";
import { sessionEvents, signInFromLink, token } from "../session.js";
import { closeDialogs } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { empty, link, toastArea } from "../ui/parts.js";
import { isOrgName, verify } from "./api.js";
import { orgPage } from "./org.js";
import { orgsPage } from "./orgs.js";
import { frame, listenForShortcuts } from "./shell.js";

const SIGN_IN = {
  title: "Sign in as the operator",
  hint: "It can limit and suspend every org, and stays in this tab.",
  advice: "No token? On the server, this prints one:",
  command: "buslane token --operator",
  hasReference: false,
  verify,
};

const root = document.body.appendChild(h("div"));
const toasts = toastArea();
let current = new AbortController();

function show() {
  if (signInFromLink()) return;
  current.abort();
  current = new AbortController();
  closeDialogs();

  const [title, page] = token() ? route(current.signal) : ["Sign in", null];
  root.replaceChildren(page ? frame(page) : signInPage(SIGN_IN));
  document.title = `${title} · buslane operator`;
  scrollTo(0, 0);
  document.getElementById(page ? "main" : "token")?.focus({ preventScroll: true });
}

/**
 * @param {AbortSignal} signal
 * @returns {[title: string, page: HTMLElement]}
 */
function route(signal) {
  const [path = "", query] = location.hash.replace(/^#\/?/, "").split("?");
  const [, name] = path.match(/^orgs\/([^/]+)\/?$/) ?? [];
  if (name && isOrgName(name)) return [name, orgPage(signal, name)];
  if (/^(orgs\/?)?$/.test(path)) return ["Orgs", orgsPage(signal, new URLSearchParams(query))];
  return ["No such page", empty("No such page", ["Go back to the ", link([], "orgs"), "."])];
}

addEventListener("hashchange", show);
sessionEvents.addEventListener("change", () => {
  toasts.replaceChildren();
  show();
});
listenForShortcuts();
show();
