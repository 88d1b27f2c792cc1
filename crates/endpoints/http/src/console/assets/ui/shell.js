// What surrounds every page: the sections, the token, the theme and the way out.

import { access, scopeNames } from "../access.js";
import { clock } from "../format.js";
import { signOut, token } from "../session.js";
import { openNote } from "./dialog.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { openPalette, openShortcuts } from "./keyboard.js";
import { address, button, facts, link } from "./parts.js";
import { offeredSections } from "./sections.js";

/** @import { Icon } from "./icons.js" */

const THEME = "buslane.theme";
const root = document.documentElement;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

root.dataset.theme = localStorage.getItem(THEME) ?? "";

/** Switching back to what the system uses follows the system again. */
export function switchTheme() {
  const system = prefersDark.matches ? "dark" : "light";
  const wanted = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = wanted === system ? "" : wanted;
  localStorage.setItem(THEME, root.dataset.theme);
}

export function brand() {
  return h(
    "a",
    { class: "brand", href: address([]) },
    h("img", { src: "icon.svg", alt: "" }),
    "buslane",
  );
}

/**
 * @param {Icon} name
 * @param {string} label
 * @param {() => void} onclick
 */
export function tool(name, label, onclick) {
  return h(
    "button",
    { type: "button", class: "quiet tool", title: label, "aria-label": label, onclick },
    icon(name),
  );
}

/** The token's org, scopes and expiry. A narrow screen has room for the org alone. */
function identity() {
  const own = access();
  if (!own) return h("div", { class: "org" });
  const onclick = () =>
    openNote(
      "Your token",
      facts([
        ["Org", own.org],
        ["Scopes", scopeNames(own.scopes)],
        ["Prefix", own.prefix ?? "None: every name"],
        ["Expires", clock(own.expiresAt)],
      ]),
    );
  return h(
    "button",
    { type: "button", class: "org quiet", title: "Your token", onclick },
    h("b", {}, own.org),
    h("small", {}, scopeNames(own.scopes), own.prefix && ` on ${own.prefix}*`),
    h("small", {}, `until ${clock(own.expiresAt)}`),
  );
}

/**
 * @param {string} section
 * @param {HTMLElement} page
 */
export function frame(section, page) {
  const isSignedIn = token() !== null;
  const main = h("main", { id: "main", tabindex: -1 }, page);
  const sections = offeredSections().map(({ path, label, picture }) =>
    h(
      "a",
      { href: address([path]), "aria-current": path === section && "page" },
      icon(picture),
      label,
    ),
  );
  requestAnimationFrame(() =>
    sections
      .find((anchor) => anchor.ariaCurrent)
      ?.scrollIntoView({ block: "nearest", inline: "center" }),
  );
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
        { type: "button", class: "jump", "aria-label": "Go to…", onclick: openPalette },
        icon("search"),
        h("span", {}, "Go to…"),
        h("kbd", {}, navigator.userAgent.includes("Mac") ? "⌘K" : "Ctrl K"),
      ),
      h("nav", { "aria-label": "Sections" }, sections),
      h(
        "div",
        { class: "account" },
        isSignedIn ? identity() : h("div", { class: "org" }, link([], "Sign in")),
        tool("theme", "Switch theme", switchTheme),
        tool("help", "Keyboard shortcuts", openShortcuts),
        isSignedIn && tool("leave", "Sign out", () => signOut()),
      ),
    ),
    main,
  );
}
