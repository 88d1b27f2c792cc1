// What surrounds the operator's views, and the keys that work in them.

import { signOut } from "../session.js";
import { openForm } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { icon } from "../ui/icons.js";
import { step } from "../ui/keyboard.js";
import { address, button, go } from "../ui/parts.js";
import { brand, switchTheme, tool } from "../ui/shell.js";
import { isOrgName } from "./api.js";

/** @param {HTMLElement} page */
export function frame(page) {
  const main = h("main", { id: "main", tabindex: -1 }, page);
  return h(
    "div",
    { class: "frame" },
    button("Skip to the page", () => main.focus(), "skip"),
    h(
      "aside",
      {},
      brand(),
      h(
        "button",
        { type: "button", class: "jump", "aria-label": "Go to an org…", onclick: askForOrg },
        icon("search"),
        h("span", {}, "Go to an org…"),
        h("kbd", {}, "/"),
      ),
      h(
        "nav",
        { "aria-label": "Sections" },
        h("a", { href: address([]), "aria-current": "page" }, icon("usage"), "Orgs"),
      ),
      h(
        "div",
        { class: "account" },
        h("b", { class: "org" }, "Operator"),
        tool("theme", "Switch theme", switchTheme),
        tool("leave", "Sign out", () => signOut()),
      ),
    ),
    main,
  );
}

/** It offers no names, since that would take a listing of every org. */
function askForOrg() {
  /** @param {string} text */
  function parse(text) {
    if (!isOrgName(text)) throw new Error("write 1 to 64 of A-Z a-z 0-9 _ -");
    return text;
  }
  const hint = "Its whole name. Case counts.";
  openForm({
    title: "Go to an org",
    fields: [{ name: "org", label: "Org", hint, required: true, parse }],
    submit: "Go",
    action: async (values) => () => go("orgs", values.org),
  });
}

export function listenForShortcuts() {
  addEventListener("keydown", (event) => {
    // Once signed in, every field is in a dialog.
    if (document.querySelector("dialog[open]") || !document.getElementById("main")) return;
    const { key } = event;
    const isCommand = event.ctrlKey || event.metaKey;
    if (key === (isCommand ? "k" : "/")) askForOrg();
    else if (isCommand || event.altKey) return;
    else if (key === "j" || key === "k") step(key === "j" ? 1 : -1);
    else return;
    event.preventDefault();
  });
}
