import { send } from "../api.js";
import { sentence } from "../format.js";
import { signIn, signOutReason } from "../session.js";
import { h, render } from "../ui/dom.js";
import { link, snippet } from "../ui/parts.js";
import { brand } from "../ui/shell.js";

export function signInPage() {
  const input = h("input", { id: "token", type: "password", required: true, autocomplete: "off" });
  const reason = signOutReason();
  const problem = h("p", { class: "notice", role: "alert" }, reason && sentence(reason));

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    // People paste the whole link or header too, and terminals wrap long lines.
    const given = input.value.replace(/^\s*Bearer\s|^.*#token=/i, "").replace(/\s/g, "");
    try {
      await check(given);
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
      h("h1", {}, "Sign in"),
      h(
        "div",
        { class: "field" },
        h("label", { for: "token" }, "Token"),
        input,
        h("small", {}, "It decides which org you see, and stays in this tab."),
      ),
      problem,
      h("button", { class: "primary" }, "Sign in"),
      h("p", { class: "muted" }, "No token? On the server, this prints a link that signs you in:"),
      snippet("buslane console --org demo"),
    ),
    link(["api"], "API reference"),
  );
}

/** @param {string} given */
async function check(given) {
  if (!/^[\w-]+\.[\w-]+\.[\w-]+$/.test(given)) {
    throw new Error("That is not a token, which has three parts joined by dots");
  }
  await send("GET", "token", { as: given });
}
