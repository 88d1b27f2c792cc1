import { send } from "../api.js";
import { sentence } from "../format.js";
import { signIn, signOutReason } from "../session.js";
import { h, render } from "../ui/dom.js";
import { link, snippet } from "../ui/parts.js";
import { brand } from "../ui/shell.js";

/** What differs on the operator's page. */
const TENANT = {
  title: "Sign in",
  hint: "It decides which org you see, and stays in this tab.",
  advice: "No token? On the server, this prints a link that signs you in:",
  command: "buslane console --org demo",
  hasReference: true,
  /** @type {(given: string) => Promise<unknown>} */
  verify: (given) => send("GET", "token", { as: given }),
};

export function signInPage({ title, hint, advice, command, hasReference, verify } = TENANT) {
  const input = h("input", { id: "token", type: "password", required: true, autocomplete: "off" });
  const reason = signOutReason();
  const problem = h("p", { class: "notice", role: "alert" }, reason && sentence(reason));

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    // People paste the whole link or header too, and terminals wrap long lines.
    const given = input.value.replace(/^\s*Bearer\s|^.*#token=/i, "").replace(/\s/g, "");
    try {
      checkShape(given);
      await verify(given);
      signIn(given);
    } catch (error) {
      render(problem, sentence(error));
    }
  }

  return h(
    "main",
    { class: "sign-in" },
    brand(),
    h(
      "form",
      { class: "card", onsubmit },
      h("h1", {}, title),
      h(
        "div",
        { class: "field" },
        h("label", { for: "token" }, "Token"),
        input,
        h("small", {}, hint),
      ),
      problem,
      h("button", { class: "primary" }, "Sign in"),
      h("p", { class: "muted" }, advice),
      snippet(command),
    ),
    hasReference && link(["api"], "API reference"),
  );
}

/** @param {string} given */
function checkShape(given) {
  if (!/^[\w-]+\.[\w-]+\.[\w-]+$/.test(given)) {
    throw new Error("That is not a token, which has three parts joined by dots");
  }
}
