// Bindings, with a second server's broker port as the outside broker.

import assert from "node:assert/strict";
import { after } from "node:test";

import { backendOn, Server, until } from "./harness.js";
import { range, setUp } from "./scenario.js";

const broker = await Server.start();
after(() => broker.stop());
const { scenario } = await setUp(`
${backendOn(broker)}
[backends.own]
kind = "nats"
url = "${broker.bus}"
org = "acme"
max_backlog = 5
`);

scenario(
  "the backends are offered, the outside name is shown, and a binding is not replaced",
  async (user) => {
    const {
      tenant,
      dialog,
      press,
      visit,
      see,
      submit,
      complete,
      row,
      seeTexts,
      seeProblem,
      seeToast,
    } = user;
    await visit("bindings");
    await press("Bind a topic");
    await seeTexts(dialog.getByLabel("Backend").locator("option"), ["legacy (nats)", "own (nats)"]);
    assert(await dialog.getByLabel("Outside name").isHidden());
    await complete("Bind", { Topic: "jobs" });
    await see("buslane-acme-jobs", row("jobs"));

    await press("New binding");
    await submit("Bind", { Topic: "jobs", Backend: { choose: "own" }, "Outside name": "invoices" });
    await seeProblem("The topic jobs is already bound to legacy");
    assert.equal((await tenant.get("queue/topic/jobs")).binding.backend, "legacy");
    await complete("Bind", { Topic: "billing" });
    await see("invoices", row("billing"));

    await visit("topics/jobs");
    await press("Publish");
    await complete("Publish");
    await seeToast("Published");
    assert.equal((await tenant.get("queue/topic/jobs")).messages, 1);

    await tenant.publish("billing", range(10));
    await tenant.put("queue/topic/billing", { binding: null });
    await tenant.put("queue/topic/billing", { binding: { backend: "own", direction: "in" } });
    await visit("");
    await see("binding paused");
    await visit("bindings");
    await see("The topic's backlog is at the backend's bound", row("billing"));
  },
  { org: "acme" },
);

scenario("a binding shows its state, and its error when the broker goes", async (user) => {
  const { page, tenant, press, visit, see, submit } = user;
  await visit("bindings");
  await press("Bind a topic");
  await submit("Bind", { Topic: "jobs" });
  await see("active");

  await broker.pause();
  await see("failing");
  await until("the error to show", async () => {
    const { lastError } = (await tenant.get("queue/topic/jobs")).binding;
    return (await page.locator('td[data-label="Problem"]').textContent()) === lastError;
  });
  await visit("");
  await see("binding failing");
  await visit("bindings");
  await press("Unbind");
  await submit("Unbind");
  await see("No bindings yet");
});
