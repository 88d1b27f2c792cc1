// What an org stores: buckets and keys, and its use against the quotas.

import assert from "node:assert/strict";

import { markup, range, setUp } from "./scenario.js";

const { scenario, together } = await setUp(`
[quotas]
buckets = 2
streams = "unlimited"

[quotas.orgs.crowded]
disk_bytes = "1MiB"
`);

together("keys and usage", () => {
  scenario("a new tab lists the buckets and their keys", async (user) => {
    const { page, tenant, visit, press, see, follow, seeTexts } = user;
    await tenant.post("kv/health");
    await tenant.post("kv/settings");
    const keys = range(60).map((number) => `user.${100 + number}`);
    await Promise.all(
      [...keys, "gone"].map((key) => tenant.put(`kv/settings/${key}`, { value: `of ${key}` })),
    );
    await tenant.delete("kv/settings/gone");
    const names = page.locator("tbody a");
    await visit("kv");
    await seeTexts(names, ["health", "settings"]);
    await follow("settings");
    await seeTexts(names, keys.slice(0, 50));
    await press("Next");
    await seeTexts(names, keys.slice(50));

    const prefix = page.getByLabel("Keys that start with");
    await prefix.fill("gone");
    await see("See the history of gone");
    await prefix.fill("no such *");
    await see("No key that has a value starts with that");
    await prefix.fill("user.12");
    await seeTexts(names, keys.slice(20, 30));
    await follow("user.123");
    await see("of user.123", page.locator("pre"));

    await visit("kv/health");
    await see("No key has a value");
    await visit("kv/missing/key");
    await see("Not found");
  });

  scenario("a key is put, read with its history, restored and deleted", async (user) => {
    const { page, tenant, press, visit, see, complete } = user;
    await visit("kv");
    await press("Create a bucket");
    await complete("Create", { Name: "settings" });
    await press("New key");
    await complete("Put", { Key: "ui/theme", Value: ` ${markup("value")}\n` });
    await press("Edit");
    await complete("Put", { Value: "dark" });
    await see("dark", page.locator("pre"));
    await see(markup("value"), page.locator("td"));
    await press("Restore");
    await complete("Restore");
    await see("Revision 3, written");
    assert.equal((await tenant.get("kv/settings/ui%2Ftheme")).value, ` ${markup("value")}\n`);
    await press("Delete");
    await complete("Delete");
    await see("was deleted at");
    await press("Put a value");
    await complete("Put", { Value: "back" });
    await see("back", page.locator("pre"));
  });

  scenario(
    "a value that another client has put meanwhile is shown, and not overwritten",
    async (user) => {
      const { page, tenant, dialog, press, visit, see, submit, complete, seeProblem } = user;
      const put = (value) => tenant.put("kv/settings/theme", { value });
      const stored = async () => (await tenant.get("kv/settings/theme")).value;
      await tenant.post("kv/settings");
      await put("first");
      await visit("kv/settings/theme");
      await press("Edit");
      await put("theirs");
      await submit("Put", { Value: "mine" });
      await seeProblem("Nothing was changed: the key is now at revision 2, with “theirs”");
      assert.equal(await stored(), "theirs");
      await complete("Put");
      assert.equal(await stored(), "mine");

      await see("mine", page.locator("pre"));
      await press("Delete");
      await put("newer");
      await submit("Delete");
      await seeProblem("“newer”");
      await press("Cancel", dialog);
      await visit("kv/settings");
      await press("New key");
      await submit("Put", { Key: "theme" });
      await seeProblem("has a value already");
      assert.equal(await stored(), "newer");
    },
  );

  scenario("usage is shown against the quotas", async ({ page, tenant, visit, see }) => {
    await tenant.post("kv/one");
    await tenant.post("kv/two");
    await visit("usage");
    const buckets = page.locator(".quota", { hasText: "Buckets" });
    await see("2 of 2", buckets);
    await see("Full", buckets);
    await see("0 with no limit", page.locator(".quota", { hasText: "Streams" }));
  });

  scenario(
    "near a quota, usage says what holds the space and what to do",
    async (user) => {
      const { page, tenant, press, see, follow, card, row, complete, seeTexts } = user;
      const kilobytes = (count) => range(count).map(() => "x".repeat(1000));
      await tenant.put("queue/topic/jobs/group/forgotten", {});
      await tenant.publish("jobs", kilobytes(400));
      await tenant.publish("done", kilobytes(200));
      const deliveryTokens = (await tenant.consume("done")).map(
        ({ deliveryToken }) => deliveryToken,
      );
      await tenant.post("queue/ack-batch", { deliveryTokens });
      await tenant.post("mq/stream", { name: "EVENTS" });
      await tenant.post("pubsub/publish", { subject: "EVENTS", data: kilobytes(150).join("") });
      await tenant.post("kv/settings");
      await tenant.put("kv/settings/big", { value: kilobytes(50).join("") });

      await see("near quota", card("Needs attention"));
      await follow("Disk");
      await see(/^Disk: .* of 1 MiB\. Free some of what is listed below/);
      await seeTexts(page.locator("td:first-child a"), ["jobs", "done", "EVENTS", "settings"]);
      await see("The group forgotten has not settled 400 messages", row("jobs"));
      await see("Messages stay for 7d, even when settled. Lower the retention", row("done"));
      await press("Purge", row("EVENTS"));
      await complete("Purge");
      await page.locator(".caution").waitFor({ state: "detached" });
    },
    { org: "crowded" },
  );
});
