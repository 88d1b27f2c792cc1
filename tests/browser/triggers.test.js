// What runs by itself: triggers and schedules.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { after } from "node:test";

import { until } from "./harness.js";
import { range, setUp } from "./scenario.js";

const { scenario, together } = await setUp();

const hooks = [];
after(() => hooks.forEach((hook) => hook.close()));

/** Serves a webhook, and gives its URL. `statusOf` gets each message and its request. */
async function webhook(statusOf) {
  const hook = createServer(async (request, response) =>
    response.writeHead(statusOf(await json(request), request)).end(),
  );
  hooks.push(hook);
  await once(hook.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${hook.address().port}/`;
}

together("triggers and schedules", () => {
  scenario("a trigger shows its secret once, then its state and last error", async (user) => {
    const { page, tenant, dialog, press, visit, see, submit } = user;
    const url = await webhook(() => 503);
    await visit("triggers");
    await press("Create a trigger");
    await submit("Create", {
      Name: "resize",
      Topic: "jobs",
      URL: url,
    });
    await see("whsec_", dialog);
    await press("Done");
    await tenant.publish("jobs", [1]);
    await see("failing");
    await see((await tenant.get("queue/trigger/resize")).lastError, page.locator("td"));
    await press("Pause");
    await see("paused", page.locator("td"));
    await press("Edit");
    await submit("Save", { "Runs at once": "3" });
    await see("Saved resize");
    assert.equal((await tenant.get("queue/trigger/resize")).concurrency, 3);
    await press("Delete");
    await submit("Delete");
    await see("No triggers yet");
  });

  scenario(
    "a webhook that fails for 2 of 7 shows which, from the overview on, and they can be retried",
    async (user) => {
      const { page, tenant, visit, press, see, follow, card, seeTile, seeTexts } = user;
      let refused = [2, 4];
      const url = await webhook(({ payload }) => (refused.includes(payload) ? 500 : 200));
      await tenant.put("queue/trigger/resize", {
        topic: "jobs",
        concurrency: 1,
        backoffMs: 600_000,
        target: { kind: "webhook", url },
      });
      await tenant.publish("jobs", range(7));
      await until("the last call to succeed", async () => {
        const { successes, state } = await tenant.get("queue/trigger/resize");
        return successes === 5 && state === "active";
      });

      await visit("dead-letters");
      await see("2 messages that failed and will be tried again");
      await visit("triggers");
      await seeTexts(page.locator('td[data-label="State"]'), ["2 retrying"]);
      await visit("");
      await seeTile("Retrying", "2");
      await follow("resize", card("Needs attention"));
      const failing = card("Retrying");
      await seeTexts(failing.locator("code"), [2, 4]);
      await seeTexts(failing.locator('[data-label="Attempts"]'), ["1 of 30", "1 of 30"]);
      await see("500", failing.locator('[data-label="Last error"]'));
      await see(/^in \d+m/, failing.locator('[data-label="Next attempt"]'));
      await seeTexts(card("Latest calls").locator(".badge"), [200, 200, 500, 200, 500, 200, 200]);

      refused = [];
      await press("Retry now");
      await seeTexts(failing.locator("code"), [4]);
      await press("Retry all now");
      await seeTile("Calls that succeeded", "7");
      await seeTexts(page.locator(".heading .badge"), ["active"]);
    },
  );

  scenario("a second Enter leaves the secret on the screen, also a new one", async (user) => {
    const { page, dialog, visit, press, fill, see, follow } = user;
    async function secretAfterTwoEnters() {
      await page.keyboard.press("Enter");
      await see("whsec_", dialog);
      await page.keyboard.press("Enter");
      assert.equal(await dialog.count(), 1);
      const secret = await dialog.locator("pre").textContent();
      await press("Done");
      return secret;
    }
    await visit("triggers");
    await press("New trigger");
    await fill({ Name: "resize", Topic: "jobs", URL: await webhook(() => 200) });
    const first = await secretAfterTwoEnters();
    await follow("resize");
    await press("New secret");
    assert.notEqual(await secretAfterTwoEnters(), first);
  });

  scenario("a double click on Pause pauses", async ({ page, tenant, visit, button, press }) => {
    await tenant.put("queue/trigger/resize", {
      topic: "jobs",
      target: { kind: "webhook", url: await webhook(() => 200) },
    });
    await visit("triggers");
    const writes = [];
    page.on(
      "request",
      (request) => request.method() === "PUT" && writes.push(request.postDataJSON()),
    );
    await press("Pause");
    // The second half lands on the button that the first has made of it.
    await button("Resume").hover();
    await page.mouse.down({ clickCount: 2 });
    await page.mouse.up({ clickCount: 2 });
    await press("Edit");
    assert.deepEqual(writes, [{ paused: true }]);
    assert.equal((await tenant.get("queue/trigger/resize")).paused, true);
  });

  scenario("a trigger's stored headers are dropped only by choice", async (user) => {
    const { page, tenant, visit, press, see, submit, complete, seeProblem } = user;
    const received = [];
    const [url, moved] = [
      await webhook(() => 200),
      await webhook((_, { headers }) => (received.push(headers.authorization), 200)),
    ];
    await tenant.put("queue/trigger/resize", {
      topic: "jobs",
      target: { kind: "webhook", url, headers: { authorization: "old" } },
    });
    const target = async () => (await tenant.get("queue/trigger/resize")).target;
    await visit("triggers");
    await press("Edit");
    await complete("Save", { URL: `${url}v2` });
    assert.deepEqual((await target()).headerNames, ["authorization"]);

    await see(`${url}v2`);
    await press("Edit");
    await submit("Save", { URL: moved });
    await seeProblem(
      "Stored headers (authorization) are never sent to another scheme, host or port",
    );
    assert.equal((await target()).url, `${url}v2`);
    await complete("Save", {
      "Stored headers": { choose: "replace" },
      Headers: "Authorization: new",
    });
    await tenant.publish("jobs", [1]);
    await until("the call", () => received.length);
    assert.deepEqual(received, ["new"]);

    await see(moved, page.locator("td"));
    await press("Edit");
    await complete("Save", { "Stored headers": { choose: "remove" } });
    assert.deepEqual((await target()).headerNames ?? [], []);
  });

  scenario("a schedule is made, run, changed, paused and deleted", async (user) => {
    const {
      page,
      tenant,
      dialog,
      visit,
      press,
      see,
      submit,
      complete,
      row,
      seeProblem,
      seeToast,
      seeMessages,
    } = user;
    const payload = '{"id": 12345678901234567890}';
    await visit("schedules");
    await press("Create a schedule");
    await submit("Create", {
      Name: "report",
      Topic: "jobs",
      "Cron line": "0 0 30 2 *",
      Payload: payload,
      "Time zone": "Asia/Tokyo",
      Headers: "kind: daily",
      "Partition key": "a",
    });
    await seeProblem(/^Cron line: .*never/);
    await complete("Create", { "Cron line": "0 6 29 2 *" });
    await see("Asia/Tokyo", row("report"));
    await see(/^in \d+/, row("report"));
    await press("Run now");
    await complete("Run");
    await seeToast("to jobs");

    await press("Edit");
    assert.equal(await dialog.getByLabel("Payload").inputValue(), payload);
    await complete("Save", { "Time zone": "", Headers: "", "Partition key": "" });
    const { timezone, headers, partitionKey } = await tenant.get("queue/schedule/report");
    assert.deepEqual([timezone, headers, partitionKey], ["UTC", {}, undefined]);
    for (const [choose, expected] of [
      ["text", ['"a"', "text"]],
      ["", ["a", undefined]],
    ]) {
      await press("Edit");
      await complete("Save", { Payload: '"a"', "Written as": { choose } });
      const saved = await tenant.get("queue/schedule/report");
      assert.deepEqual([saved.payload, saved.encoding], expected);
    }
    await press("Pause");
    await see("paused", page.locator("td"));
    await press("Delete");
    await complete("Delete");
    await see("No schedules yet");
    await visit("topics/jobs");
    await seeMessages([payload]);
  });

  scenario("a schedule whose tick is refused says why, also on the overview", async (user) => {
    const { tenant, see, card, follow, row } = user;
    await tenant.put("queue/topic/jobs", { maxBytes: 100 });
    await tenant.put("queue/schedule/report", {
      cron: "@every 1s",
      topic: "jobs",
      payload: "x".repeat(500),
    });
    await see("schedule failing", card("Needs attention"));
    await follow("report");
    await see((await tenant.get("queue/schedule/report")).lastError, row("report"));
    await tenant.delete("queue/schedule/report");
  });
});
