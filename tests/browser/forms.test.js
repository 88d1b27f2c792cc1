// Forms: what they save, what they refuse, and what they say has happened.

import assert from "node:assert/strict";

import { until } from "./harness.js";
import { range, setUp } from "./scenario.js";

const { scenario, together } = await setUp();

const pick = (object, ...names) => names.map((name) => object[name]);

/** Lets the next call to a route reach the server, and drops its answer. */
const loseAnswer = (page, route) =>
  page.route(`**/v1/${route}`, (call) => call.fetch().then(() => call.abort("connectionreset")), {
    times: 1,
  });

together("forms", () => {
  scenario("a form says what is wrong and keeps what was typed", async (user) => {
    const { tenant, dialog, press, visit, see, submit } = user;
    await tenant.put("queue/topic/taken", {});
    await visit("topics");
    await press("New topic");
    await submit("Create", { Name: "a b", Retention: "soon" });
    await see("Retention: write a number and a unit", dialog);
    await submit("Create", { Retention: "1h 30m", "Size limit": "1.5 MiB" });
    await see(/topic name is 1 to 128/, dialog);
    await submit("Create", { Name: "taken" });
    await see("The name taken is taken", dialog);
    await submit("Create", { Name: "jobs" });

    await press("Settings");
    await submit("Save", { "Deduplication window": "5s" });
    await dialog.waitFor({ state: "detached" });
    const { retentionMs, maxBytes, dedupWindowMs } = await tenant.get("queue/topic/jobs");
    assert.deepEqual([retentionMs, maxBytes, dedupWindowMs], [5_400_000, 1_572_864, 5000]);

    await press("Publish");
    await submit("Publish", { Payload: '1, "topic": "taken"' });
    await see("Payload: this is not JSON", dialog);
    await press("Cancel");
    await press("Delete");
    await submit("Delete");
    await see("1 shown");
    await visit("topics/jobs");
    await see("Not found");
  });

  scenario(
    "a cleared field goes back to the server's default, and the others stay",
    async (user) => {
      const { tenant, visit, press, complete } = user;
      const topicNames = ["retentionMs", "maxBytes", "dedupWindowMs"];
      const groupNames = ["leaseMs", "maxDeliveries", "deadLetterTopic", "filter"];
      const triggerNames = ["concurrency", "timeoutMs", "backoffMs", "filter"];
      const filter = { headers: { type: ["a"] } };
      const trigger = { topic: "hooks", target: { kind: "webhook", url: "http://127.0.0.1:1/" } };
      const plainTopic = await tenant.put("queue/topic/jobs", {});
      const plainGroup = await tenant.put("queue/topic/jobs/group/mail", {});
      const plainTrigger = await tenant.put("queue/trigger/hook", trigger);
      await tenant.put("queue/topic/jobs", {
        retentionMs: 1000,
        maxBytes: 4096,
        dedupWindowMs: 500,
      });
      await tenant.put("queue/topic/jobs/group/mail", {
        leaseMs: 500,
        maxDeliveries: 3,
        deadLetterTopic: "other",
        filter,
      });
      await tenant.put("queue/trigger/hook", {
        concurrency: 2,
        timeoutMs: 500,
        backoffMs: 700,
        filter,
      });
      const FILTER = "Only messages with the headers";

      await visit("topics/jobs");
      await press("Settings");
      await tenant.put("queue/topic/jobs", { dedupWindowMs: 900 });
      await complete("Save", { Retention: "" });
      assert.deepEqual(pick(await tenant.get("queue/topic/jobs"), ...topicNames), [
        plainTopic.retentionMs,
        4096,
        900,
      ]);
      await press("Settings");
      await complete("Save", { "Size limit": "", "Deduplication window": "" });
      assert.deepEqual(
        pick(await tenant.get("queue/topic/jobs"), ...topicNames),
        pick(plainTopic, ...topicNames),
      );

      await press("Edit");
      await complete("Save", { Lease: "", Deliveries: "", "Dead-letter topic": "", [FILTER]: "" });
      assert.deepEqual(
        pick(await tenant.get("queue/topic/jobs/group/mail"), ...groupNames),
        pick(plainGroup, ...groupNames),
      );

      await visit("triggers/hook");
      await user.see("Latest calls");
      await press("Edit");
      await complete("Save", {
        "Runs at once": "",
        Timeout: "",
        "First retry after": "",
        [FILTER]: "",
      });
      assert.deepEqual(
        pick(await tenant.get("queue/trigger/hook"), ...triggerNames),
        pick(plainTrigger, ...triggerNames),
      );
    },
  );

  scenario("a toast outlasts the change of page that its action makes", async (user) => {
    const { page, tenant, visit, press, see, complete } = user;
    async function seeOnPage(title, toast) {
      await see(title, page.locator("h1"));
      assert.match(await page.locator(".toast").last().textContent(), toast);
    }
    await tenant.post("queue/publish", { topic: "jobs", payload: 1, dedupId: "once" });
    await press("Publish");
    await complete("Publish", { Topic: "jobs", "Deduplication id": "once" });
    await seeOnPage("jobs", /^Not stored: a duplicate of /);
    await visit("topics");
    await press("New topic");
    await complete("Create", { Name: "fresh" });
    await seeOnPage("fresh", /^Created fresh/);
    await press("Delete");
    await complete("Delete");
    await seeOnPage(/^Topics$/, /^Deleted fresh/);
  });

  scenario("a publish whose answer is lost is stored once when it is sent again", async (user) => {
    const { page, tenant, visit, press, submit, complete, seeProblem, seeToast } = user;
    await loseAnswer(page, "queue/publish");
    await press("Publish");
    await submit("Publish", { Topic: "jobs" });
    await seeProblem("may or may not have been done");
    await complete("Publish");
    const [stored, ...others] = await tenant.consume("jobs");
    assert.deepEqual(others, []);
    await seeToast(`Published ${stored.messageId}`);

    await user.see("jobs", page.locator("h1"));
    await press("Publish");
    await complete("Publish");
    assert.equal((await tenant.get("queue/topic/jobs")).messages, 2);

    await tenant.post("mq/stream", { name: "A" });
    await visit("streams/A");
    await user.see("Consumers");
    await loseAnswer(page, "pubsub/publish");
    await press("Publish");
    await submit("Publish", { Data: "once" });
    await seeProblem("may or may not have been done");
    await complete("Publish");
    assert.equal((await tenant.get("mq/stream/A")).state.messages, 1);
  });

  scenario("where a repeat cannot be dropped, the form warns before it sends one", async (user) => {
    const { page, tenant, press, submit, complete, seeProblem } = user;
    await tenant.put("queue/topic/jobs", { dedupWindowMs: 0 });
    await loseAnswer(page, "queue/publish");
    await press("Publish");
    await submit("Publish", {
      Topic: "jobs",
      Payload: "plain words",
      "Written as": { choose: "text" },
    });
    await seeProblem("may or may not have been done");
    await submit("Publish");
    await seeProblem("The last try may have been stored");
    assert.equal((await tenant.get("queue/topic/jobs")).messages, 1);
    await complete("Publish");
    const stored = (await tenant.consume("jobs")).map((message) =>
      pick(message, "payload", "encoding"),
    );
    assert.deepEqual(stored, Array(2).fill(["plain words", "text"]));
  });

  scenario(
    "seek takes a time as the console shows it or in milliseconds, and an offset",
    async (user) => {
      const { page, tenant, visit, press, submit, complete, seeProblem, seeMessages } = user;
      await tenant.put("queue/topic/jobs/group/default", {});
      await tenant.publish("jobs", [0, 1, 2]);
      const second = () => Math.floor(Date.now() / 1000);
      const first = second();
      await until("the next second", () => second() > first);
      const between = Date.now();
      await tenant.publish("jobs", [3]);
      await tenant.publish("jobs", [4]);
      const { messages } = await tenant.get("queue/topic/jobs/message");
      await visit("topics/jobs");
      await seeMessages(range(5).reverse());
      const shown = await page.locator("summary time").nth(1).textContent();

      for (const [place, backlog] of [
        [shown, 2],
        [messages[4].offset, 1],
        [String(between), 2],
      ]) {
        await press("Seek");
        await complete("Seek", { "Offset or time": place });
        assert.equal((await tenant.get("queue/topic/jobs/group/default")).backlog, backlog, place);
      }
      await press("Seek");
      for (const [place, problem] of [
        ["3", "an offset has 16 digits"],
        ["9".repeat(16), "beyond the topic's end"],
        [String(between + 86_400_000), "is in the future"],
      ]) {
        await submit("Seek", { "Offset or time": place });
        await seeProblem(problem);
      }
    },
    { timezoneId: "Asia/Kolkata" },
  );

  scenario("a refusal names the field and its bounds as the form does", async (user) => {
    const { tenant, visit, press, submit, seeProblem } = user;
    await tenant.put("queue/topic/jobs", {});
    await visit("topics/jobs");
    await press("New group");
    await submit("Create", { Deliveries: "99999999999" });
    await seeProblem(/^Deliveries: write a whole number from 0 to 4,294,967,295\.$/);
    await submit("Create", { Deliveries: "3", Lease: "2d" });
    await seeProblem(/^Lease: must be from 100ms to 12h\.$/);
  });

  scenario("a topic is made ordered, and a group gets a filter", async (user) => {
    const { tenant, visit, press, see, complete, row } = user;
    await visit("topics");
    await press("New topic");
    await complete("Create", { Name: "orders", Order: { choose: "true" } });
    await see("Ordered by partition key");
    await press("New group");
    await complete("Create", {
      "Only messages with the headers": "type: order.*\ntype: refund\nregion: eu",
    });
    await see("Only if region is eu, and type is order.* or refund", row("default"));

    for (const [Payload, type] of [
      ["1", "ping"],
      ["2", "refund"],
      ["3", "order.paid"],
    ]) {
      await press("Publish");
      await complete("Publish", {
        Payload,
        "Partition key": "a",
        Headers: `type: ${type}\nregion: eu`,
      });
    }
    const taken = await tenant.consume("orders", { waitMs: 30_000 });
    assert.deepEqual(
      taken.map(({ payload }) => payload),
      [2],
    );
    await press("Settings");
    await complete("Save", { Order: { choose: "false" } });
    assert.equal((await tenant.get("queue/topic/orders")).ordered, false);
  });
});
