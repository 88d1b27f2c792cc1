// Makes a narrower credential, and shows the lines with which a client uses it.

import { access, covers, may, scopeNames } from "../access.js";
import { get, ROOT, write } from "../api.js";
import { CLIENTS, exportLines } from "../clients.js";
import { clock, parseDuration } from "../format.js";
import { openForm } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { live, refresh } from "../ui/live.js";
import { button, caution, facts, heading, muted, none, snippet, tabs } from "../ui/parts.js";

/** @import { Credential, Endpoints, Scope } from "../types.js" */
/** @import { Child } from "../ui/dom.js" */

/** @type {[Scope[], string][]} */
const USES = [
  [["publish", "consume"], "Publish and consume"],
  [["publish"], "Only publish"],
  [["consume"], "Only consume and read"],
  [["read"], "Only read"],
  [["admin"], "Everything, also change and delete"],
];

const offeredUses = () => USES.filter(([scopes]) => scopes.every(may));

/** @param {AbortSignal} signal */
export function connectPage(signal) {
  let client = "curl";
  /** By format. They are stored nowhere, and are gone with the page. @type {Map<string, Credential>} */
  const made = new Map();
  /** @type {Endpoints | undefined} */
  let known;
  const load = async () => (known ??= await get("endpoints", signal));

  /** @param {Endpoints} endpoints */
  function steps(endpoints) {
    const format = client === "SQS" ? "aws" : "jwt";
    const credential = made.get(format);
    const scopes = credential?.scopes ?? offeredUses()[0]?.[0] ?? [];
    const recipe = CLIENTS[client]?.({
      root: ROOT,
      endpoints,
      credential: credential ?? {},
      topic: `${(credential ?? access())?.prefix ?? ""}hello`,
      publishes: covers(scopes, "publish"),
      consumes: covers(scopes, "consume"),
      reads: covers(scopes, "read"),
    });
    if (!recipe?.lines) return none(recipe?.unavailable);
    const mint = () => credentialForm(format, (credential) => made.set(format, credential));
    return h(
      "ol",
      { class: "steps" },
      step(
        "Make a credential",
        "It can do no more than your token, and ends no later.",
        credential && describe(credential),
        scopes.length > 0 &&
          button(
            credential ? "Make another" : "Make a credential",
            mint,
            credential ? "" : "primary",
          ),
      ),
      step(
        "Set these variables",
        credential
          ? "Copy them now: they are gone when you leave this page."
          : "The credential will be filled in.",
        snippet(exportLines(recipe.variables), "command"),
      ),
      step("Run this", recipe.about, snippet(recipe.lines.filter(Boolean).join("\n"), "command")),
    );
  }

  /** @param {string} chosen */
  function choose(chosen) {
    client = chosen;
    refresh();
  }
  const labels = Object.fromEntries(Object.keys(CLIENTS).map((name) => [name, name]));
  return h(
    "div",
    { class: "stack" },
    heading("Connect", "A credential for one program, and the lines that use it."),
    live(signal, load, (endpoints) =>
      h(
        "section",
        { class: "card connect" },
        h("header", {}, tabs(labels, client, choose)),
        steps(endpoints),
      ),
    ),
  );
}

/**
 * @param {string} title
 * @param {string} note
 * @param {...Child} content
 */
const step = (title, note, ...content) =>
  h(
    "li",
    {},
    h("div", {}, h("b", {}, title), muted(note)),
    h("div", { class: "content" }, content),
  );

/** @param {Credential} credential */
const describe = ({ id, scopes, prefix, expiresAt, warnings = [] }) => [
  facts([
    ["Scopes", scopeNames(scopes)],
    ["Prefix", prefix ?? "None: every name"],
    ["Expires", clock(expiresAt)],
    ["To revoke it", h("code", {}, `buslane token revoke -- ${id}`)],
  ]),
  warnings.map((warning) => caution(warning)),
];

/**
 * @param {string} format
 * @param {(credential: Credential) => void} keep
 */
function credentialForm(format, keep) {
  const own = access();
  openForm({
    title: format === "aws" ? "New key pair" : "New token",
    submit: "Make",
    fields: [
      {
        name: "scopes",
        label: "It may",
        choices: Object.fromEntries(offeredUses().map(([scopes, label]) => [scopes.join(), label])),
        parse: (text) => text.split(","),
      },
      {
        name: "prefix",
        label: "Only names that start with",
        half: true,
        value: own?.prefix,
        required: Boolean(own?.prefix),
        placeholder: "Every name",
        hint: "End it with _ or -, such as billing_.",
      },
      {
        name: "ttl",
        label: "Lifetime",
        half: true,
        required: true,
        value: "1h",
        hint: own
          ? `It ends with your token, at ${clock(own.expiresAt)}, at the latest.`
          : undefined,
        parse: (text) => `${parseDuration(text)}ms`,
      },
    ],
    async action(wanted) {
      keep(await write("POST", "token", { ...wanted, format }));
      refresh();
    },
  });
}
