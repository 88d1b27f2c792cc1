// The console as a whole: a message's round trip, the keyboard, sessions, tokens and small screens.

import assert from "node:assert/strict";

import { until } from "./harness.js";
import { deadLetterAll, markup, range, setUp } from "./scenario.js";

const { server, scenario, together } = await setUp();

const buttonsOf = (page) => page.locator("main button:visible").allTextContents();
const ADMIN_ONLY =
  /^(New (?!key)|Create|Delete|Settings|Seek|Purge|Redrive|Discard|Run now|Pause|Bind|Retry )/;

together("the console", () => {
  scenario(
    "a message is published, tailed, dead-lettered and redriven, and markup stays text",
    async (user) => {
      const { page, tenant, dialog, press, see, submit, seeMessages } = user;
      await see("Send your first message");
      await see(tenant.org, page.locator("aside"));
      assert.equal(page.url(), `${server.url}/console/#/`);

      const payload = `{"html": "${markup("payload")}", "id": 12345678901234567890, "2": 1.0}`;
      await press("Publish");
      await submit("Publish", {
        Topic: "jobs",
        Payload: payload,
        Headers: `payload: ${markup("header")}`,
      });
      await seeMessages([payload]);

      await page.mouse.move(0, 0);
      await page.locator(".tail.on").waitFor();
      const tailed = `{\n"tailed": "${markup("tail")}", "id": 98765432109876543210}`;
      await tenant.post("queue/publish", `{"topic": "jobs", "payload": ${tailed}}`);
      await seeMessages([tailed, payload]);

      await press("New group");
      await submit("Create", { Lease: "1h" });
      await press("Take one");
      await submit("Take");
      await see(markup("payload"), dialog);
      await submit("Settle", { Outcome: { choose: "dead-letter" }, Reason: markup("reason") });
      await see("Sent to dead letters");

      await page.getByRole("link", { name: "Overview" }).click();
      await user.follow("jobs.dlq", user.card("Needs attention"));
      await seeMessages([payload]);
      await page.locator("summary").click();
      const detail = page.locator(".detail");
      for (const place of ["payload", "header", "reason"]) await see(markup(place), detail);
      await see('"id": 12345678901234567890, "2": 1.0', detail);
      assert.equal(await page.locator("main :is(script, img)").count(), 0);

      await press("Redrive all 1");
      await submit("Redrive");
      await see("No dead letters are waiting");
      const back = (await tenant.consume("jobs")).find((message) => message.headers.payload);
      assert.deepEqual([back.payload.html, back.deliveryCount], [markup("payload"), 1]);
    },
  );

  scenario("everything can be reached by keyboard, and a refresh keeps the focus", async (user) => {
    const { page, tenant, dialog, see } = user;
    await Promise.all(range(60).map((number) => tenant.put(`queue/topic/t${100 + number}`, {})));
    await page.keyboard.type("gt");
    await see("1–50 of 60");
    await page.keyboard.type("/t15");
    await see("10 shown");
    await page.keyboard.press("ArrowDown");
    await page.keyboard.type("jjk");
    await tenant.put("queue/topic/a.t15", {});
    await see("11 shown");
    await page.keyboard.press("Enter");
    await see("t151", page.locator("h1"));

    await page.keyboard.press("Control+k");
    await page.keyboard.type("t107");
    await see("t107", dialog);
    await page.keyboard.press("Enter");
    await see("t107", page.locator("h1"));
    await page.keyboard.type("?");
    await see("Keyboard shortcuts", dialog);
    await page.keyboard.press("Escape");
    await dialog.waitFor({ state: "detached" });
  });

  scenario("signing out forgets the org, and only a good token signs in", async (user) => {
    const { page, tenant, press, visit, see } = user;
    await tenant.publish("private", [1]);
    await page.reload();
    await see("private");
    await press("Sign out");
    assert.equal(await page.evaluate(() => sessionStorage.length), 0);

    const other = server.tenant();
    for (const [token, outcome] of [
      ["hello", "That is not a token"],
      [`${other.token}AA`, /signature/i],
      [` ${other.token}\n`, "Send your first message"],
    ]) {
      await page.getByLabel("Token").fill(token);
      await press("Sign in");
      await see(outcome);
    }
    await see(other.org, page.locator("aside"));
    await visit("topics/private");
    await see("Not found");

    await page.goto(`${other.link}AA`);
    await see("You were signed out");
    assert(!page.url().includes("token"));
  });

  scenario(
    "every page fits a phone, and the theme follows the system until it is switched",
    async (user) => {
      const { page, tenant, press, visit } = user;
      const name = "n".repeat(128);
      await tenant.publish(name, ["x".repeat(500)]);
      const [{ deliveryToken, messageId }] = await tenant.consume(name);
      await tenant.post("queue/dead-letter", { deliveryToken, reason: "r".repeat(500) });
      const bucket = name.slice(64);
      await tenant.post(`kv/${bucket}`);
      await tenant.put(`kv/${bucket}/${name}`, { value: name });
      await tenant.put(`queue/schedule/${name}`, { cron: "@yearly", topic: name, payload: 1 });
      const target = { kind: "webhook", url: `http://127.0.0.1:1/${name}` };
      await tenant.put(`queue/trigger/${bucket}`, { topic: name, paused: true, target });
      const sections = await page
        .locator("nav a")
        .evaluateAll((links) => links.map((link) => link.hash.slice(2)));
      for (const route of [
        ...sections,
        `topics/${name}`,
        `dead-letters/${name}.dlq`,
        `topics/${name}/message/${messageId}`,
        `topics/${name}/failing/default`,
        `kv/${bucket}`,
        `kv/${bucket}/${name}`,
        `triggers/${bucket}`,
      ]) {
        await visit(route);
        await page.waitForFunction(
          () => document.querySelector("h1") && !document.querySelector(".loading"),
        );
        assert(
          await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth),
          route,
        );
      }

      const brightness = () =>
        page.evaluate(() => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)));
      assert((await brightness()) < 50);
      await press("Switch theme");
      await page.reload();
      assert((await brightness()) > 200);
    },
    { viewport: { width: 360, height: 700 }, colorScheme: "dark" },
  );

  scenario("the reference shows every operation, without a token", async (user) => {
    const { page, press, see } = user;
    await press("Sign out");
    await page.getByRole("link", { name: "API reference" }).click();
    await see("/v1/queue/publish");
    const { paths } = await (await fetch(`${server.url}/openapi.json`)).json();
    const operations = Object.values(paths).flatMap(Object.values).length;
    await page
      .locator("details")
      .evaluateAll((all) => all.forEach((details) => (details.open = true)));
    await until(
      "all to open",
      async () => (await page.locator(".operation .detail").count()) === operations,
    );

    await page.goto(`${server.url}/console/#/api/queue_consume`);
    await page.reload();
    await see("deliveryToken", page.locator("details[open]"));
    await page.getByLabel("Filter operations").fill("post /v1/queue/redrive");
    assert.equal(await page.locator("details:visible").count(), 1);
  });

  scenario("a narrowed token sees its own part, and is told of the rest", async (user) => {
    const { page, tenant, press, visit, see, dialog } = user;
    await tenant.publish("mine.jobs", [1]);
    await tenant.publish("theirs", [2]);
    await user.narrow("--scope", "consume", "--prefix", "mine.", "--ttl", "10m");
    await see("mine.jobs");
    assert.equal(await page.getByText("theirs").count(), 0);
    for (const route of ["usage", "triggers", "topics/theirs"]) {
      await visit(route);
      await see("This token may not see that");
    }
    const sections = await page.locator("nav a").allTextContents();
    assert(
      sections.includes("Topics") && !sections.includes("Usage") && !sections.includes("Triggers"),
    );

    await see("consume on mine.*", page.locator("aside"));
    await page.getByTitle("Your token").click();
    const [org, scopes, prefix, expiry] = await dialog.locator("dd").allTextContents();
    assert.deepEqual([org, scopes, prefix], [tenant.org, "consume", "mine."]);
    const left = await page.evaluate(
      async (text) => Date.parse((await import("./format.js")).parseTime(text)) - Date.now(),
      expiry,
    );
    assert(left > 0 && left <= 600_000, expiry);
    await press("Done");
  });

  scenario("a token is offered only what its scopes allow", async (user) => {
    const { page, tenant, visit, see, press, complete, seeToast } = user;
    await tenant.publish("jobs", [1]);
    await deadLetterAll(tenant, "jobs");
    await tenant.post("kv/settings");
    await tenant.put("kv/settings/theme", { value: "dark" });
    await tenant.post("mq/stream", { name: "EVENTS" });
    await tenant.post("mq/stream/EVENTS/consumer", { durable_name: "billing" });
    await tenant.put("queue/schedule/report", { cron: "@yearly", topic: "jobs", payload: 1 });
    const pages = [
      ["topics", "jobs.dlq"],
      ["topics/jobs", "default"],
      ["dead-letters", "jobs.dlq"],
      ["dead-letters/jobs.dlq", "1 message shown"],
      ["schedules", "@yearly"],
      ["bindings", "No bindings yet"],
      ["streams/EVENTS", "billing"],
      ["kv/settings", "theme"],
      ["kv/settings/theme", "dark"],
      ["usage", "What holds the space"],
    ];
    async function offered(...flags) {
      await user.narrow(...flags);
      const labels = [];
      for (const [route, text] of pages) {
        await visit(route);
        await see(text, page.locator("main"));
        labels.push(...(await buttonsOf(page)));
      }
      const writes = labels.filter(
        (label) => /^(Publish|Take one|Edit|New key)/.test(label) || ADMIN_ONLY.test(label),
      );
      return [...new Set(writes)].sort();
    }
    assert.deepEqual(await offered("--scope", "read"), []);
    assert.deepEqual(await offered("--scope", "publish,consume"), [
      "Edit",
      "New key",
      "Publish",
      "Take one",
    ]);

    await user.narrow("--scope", "publish");
    await see("This token may not read");
    await press("Publish");
    await complete("Publish", { Topic: "jobs" });
    await seeToast("Published");
    await see("This token may not read");
  });
});
