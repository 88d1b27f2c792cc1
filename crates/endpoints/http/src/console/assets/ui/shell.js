// What surrounds every page: the sections, the org, the theme and the way out.

import { askOrgName, orgName } from "../org.js";
import { signOut, token } from "../session.js";
import { h, render } from "./dom.js";
import { icon } from "./icons.js";
import { openPalette, openShortcuts } from "./keyboard.js";
import { address, button, link } from "./parts.js";
import { SECTIONS } from "./sections.js";

/** @import { Icon } from "./icons.js" */

const THEME = "buslane.theme";
const root = document.documentElement;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

root.dataset.theme = localStorage.getItem(THEME) ?? "";

/** Switching back to what the system uses follows the system again. */
function switchTheme() {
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
function tool(name, label, onclick) {
  return h(
    "button",
    { type: "button", class: "quiet tool", title: label, "aria-label": label, onclick },
    icon(name),
  );
}

function orgLabel() {
  const element = h("b", {}, orgName());
  askOrgName().then(() => render(element, orgName() ?? "Unknown"));
  return element;
}

/**
 * @param {string} section
 * @param {HTMLElement} page
 */
export function frame(section, page) {
  const isSignedIn = token() !== null;
  const main = h("main", { id: "main", tabindex: -1 }, page);
  const sections = SECTIONS.map(({ path, label, picture }) =>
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
        h(
          "div",
          { class: "org" },
          isSignedIn ? [h("small", {}, "Org"), orgLabel()] : link([], "Sign in"),
        ),
        tool("theme", "Switch theme", switchTheme),
        tool("help", "Keyboard shortcuts", openShortcuts),
        isSignedIn && tool("leave", "Sign out", () => signOut()),
      ),
    ),
    main,
    h("div", { id: "toasts", role: "status" }),
  );
}
