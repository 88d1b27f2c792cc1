// Finding messages: the browser and its tail, searches, delayed messages and one message's state.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import { until } from "./harness.js";
import { deadLetterAll, markup, range, setUp } from "./scenario.js";

const { scenario, together } = await setUp();

/** Runs `body` while about 200 messages a second are published, 30 s of them at most. */
async function duringTraffic(tenant, body) {
  let [sent, isOver] = [0, false];
  const traffic = (async () => {
    for (; !isOver && sent < 6000; sent += 20) {
      await tenant.publish(
        "jobs",
        range(20).map((index) => `job ${sent + index}`),
      );
      await sleep(100);
    }
  })();
  try {
    await body(() => sent);
  } finally {
    isOver = true;
    await traffic;
  }
}

together("messages", () => {
  scenario(
    "the browser pages from both ends, across a gap, and holds still while one is read",
    async (user) => {
      const { page, tenant, press, visit, see, seeMessages } = user;
      await tenant.publish("jobs", range(30));
      await tenant.publish("jobs", range(300), { delayMs: 3_600_000 });
      await visit("topics/jobs");
      await seeMessages(range(30).slice(5).reverse());
      await press("Load more");
      await seeMessages(range(30).reverse());

      await page.locator("summary").first().click();
      await page.locator(".tail.held").waitFor();
      await tenant.publish("jobs", [30]);
      await see("1 new");
      await seeMessages(range(30).reverse());
      await page.locator("summary").first().click();
      await page.mouse.move(0, 0);
      await seeMessages(range(31).reverse());

      await press("Newest first");
      await seeMessages(range(25));
      await press("Load more");
      await seeMessages(range(31));
    },
  );

  scenario("a burst and a large payload leave the page small", async (user) => {
    const { page, tenant, visit, see } = user;
    await tenant.put("queue/topic/jobs", {});
    await visit("topics/jobs");
    await page.locator(".tail.on").waitFor();
    await tenant.publish("jobs", range(1000));
    await tenant.publish("jobs", ["x".repeat(2_000_000)]);
    await page.locator("summary", { hasText: "xxx" }).click();
    await see("The first 20,000 of 2,000,002 characters");
    assert((await page.locator(".message").count()) <= 200);
    const [download] = await Promise.all([
      page.waitForEvent("download"),
      user.press("Download all"),
    ]);
    assert.equal(download.suggestedFilename(), "payload.json");
  });

  scenario(
    "a busy tail holds still under the pointer, so a click opens the row aimed at",
    async (user) => {
      const { page, tenant, visit } = user;
      await tenant.publish("jobs", range(20));
      await visit("topics/jobs");
      const rows = page.locator(".message summary");
      await rows.nth(5).scrollIntoViewIfNeeded();
      await page.locator(".tail.on").waitFor();
      // Measured while nothing arrives, since one draw can push a row off the screen.
      const { x, y } = await rows.nth(3).boundingBox();
      const quiet = await rows.first().textContent();
      await duringTraffic(tenant, async () => {
        await until("the tail to move", async () => (await rows.first().textContent()) !== quiet);
        await page.mouse.move(x + 200, y + 15, { steps: 2 });
        await page.locator(".tail.held").waitFor();
        const aimedAt = await page.locator("summary:hover code").textContent();
        await page.mouse.down();
        await until("many to arrive", async () =>
          /\d{2}\+? new/.test(await page.locator(".tail").textContent()),
        );
        await page.mouse.up();
        assert.equal(await page.locator("details[open] summary code").textContent(), aimedAt);

        await page.mouse.down();
        await page.mouse.up();
        const first = await rows.first().textContent();
        await page.mouse.move(0, 0);
        await until("the tail to go on", async () => (await rows.first().textContent()) !== first);
      });
    },
  );

  scenario("the tail's filter keeps its matches however much else arrives", async (user) => {
    const { page, tenant, visit, see, seeMessages } = user;
    await tenant.publish("jobs", ["Needle 1", ...range(400)]);
    await visit("topics/jobs");
    await page.getByLabel("Filter the latest messages").fill("needle");
    await seeMessages(['"Needle 1"']);
    await page.locator(".tail.on").waitFor();
    await tenant.publish("jobs", [...range(499), "needle 2", ...range(500)]);
    await tenant.publish("jobs", range(1000));
    await see("2 shown of 2,401 messages read");
    await seeMessages(['"needle 2"', '"Needle 1"']);
  });

  scenario("a search covers the whole topic, by text and by time", async (user) => {
    const { page, tenant, visit, press, see, seeMessages } = user;
    await tenant.publish("jobs", ["needle 1"]);
    for (const _ of range(2)) await tenant.publish("jobs", range(1000).fill(_));
    await visit("topics/jobs");
    await page.getByLabel("Filter the latest messages").fill("needle");
    await see("0 shown of 1,000 messages read");
    await press("Search the whole topic");
    await see("1 match in the whole topic");
    await seeMessages(['"needle 1"']);

    const since = page.getByLabel("Since").first();
    const later = Date.now();
    await tenant.publish("jobs", ["needle 2"]);
    await since.fill("yesterday");
    await see("Write a time such as");
    await since.fill(String(later));
    await seeMessages(['"needle 2"']);
  });

  scenario(
    "jobs with no group are counted as waiting",
    async ({ tenant, visit, seeTile, seeTexts, row }) => {
      await tenant.publish("jobs", range(400));
      await seeTile("Backlog", "400", "400 with no group yet");
      await seeTexts(row("jobs").locator('[data-label="Backlog"]'), ["400"]);
      await visit("topics/jobs");
      await row("jobs").waitFor({ state: "detached" });
      await seeTile("Backlog", "400", "400 with no group yet");
    },
  );

  scenario("a delayed message is shown, and can be cancelled", async (user) => {
    const { page, tenant, visit, press, see, complete, seeTile, seeMessages, seeToast } = user;
    await press("Publish");
    await complete("Publish", { Topic: "jobs", Payload: '"first"', Delay: "1h" });
    await seeToast("due in 1h");
    await see("1 delayed message, and no others");
    await seeTile("Backlog", "0", "1 delayed");
    await press("See what is delayed");
    await seeMessages(['"first"']);
    const { messageId } = await tenant.post("queue/publish", {
      topic: "jobs",
      payload: "second",
      delayMs: 7_200_000,
    });
    await seeMessages(['"first"', '"second"']);

    await press("Cancel", page.locator(".row", { hasText: "first" }));
    await complete("Cancel delivery");
    await seeMessages(['"second"']);
    await visit(`topics/jobs/message/${messageId}`);
    await see(/Due at .*, in (2h|1h 59m)/);
    await press("Cancel delivery");
    await complete("Cancel delivery");
    await see("No messages");
    assert.equal((await tenant.get("queue/topic/jobs")).delayed, 0);
  });

  scenario("a message's id leads to its state in each group", async (user) => {
    const { tenant, visit, press, see, submit, complete, row, seeProblem, seeToast, follow, card } =
      user;
    const { messageId } = await tenant.post(
      "queue/publish",
      '{"topic": "jobs", "payload": 12345678901234567890}',
    );
    const take = async (consumerGroup) =>
      (await tenant.consume("jobs", { consumerGroup }))[0].deliveryToken;
    await tenant.put("queue/topic/jobs/group/archive", {});
    await tenant.post("queue/ack", { deliveryToken: await take("billing") });
    await tenant.post("queue/nack", {
      deliveryToken: await take("mail"),
      delayMs: 3_600_000,
      reason: markup("error"),
    });
    await deadLetterAll(tenant, "jobs", () => "no stock", { consumerGroup: "shipping" });

    await visit("topics/jobs");
    await press("Find by id");
    await submit("Find", { "Message id": "0123456789abcdef-9" });
    await seeProblem("0123456789abcdef-9");
    await complete("Find", { "Message id": messageId });
    await see("12345678901234567890", card("Content"));
    const states = { archive: "waiting", billing: "settled", mail: "retrying", shipping: "dead" };
    for (const [group, state] of Object.entries(states))
      await see(state, row(group).locator(".badge"));
    await see(markup("error"), row("mail"));

    await follow("jobs");
    await follow("1 ›");
    await see(markup("error"), card("Retrying"));
    await see("1 of 10", card("Retrying"));
    await press("Retry all now");
    await seeToast("Ended the wait of 1 message");
    const [again] = await tenant.consume("jobs", { consumerGroup: "mail", waitMs: 30_000 });
    assert.equal(again.deliveryCount, 2);

    await follow(messageId);
    await press("Delete");
    await complete("Delete");
    await see("No messages");
  });

  scenario("a stream is made, filled, given a consumer and purged", async (user) => {
    const { page, press, visit, see, submit, seeMessages } = user;
    await visit("streams");
    await press("Create a stream");
    await submit("Create", { Name: "ORDERS", Subjects: "orders.> refunds", "Age limit": "7d" });
    await press("Publish");
    await submit("Publish", { Subject: "orders.new", Data: markup("data") });
    await seeMessages([markup("data")]);
    await press("New consumer");
    await submit("Create", { Name: "billing" });
    await see(/^1$/, page.locator('td[data-label="Pending"]'));
    await press("Purge");
    await submit("Purge");
    await see("No messages");
  });

  scenario("a purge by subject takes its rows away, whoever makes it", async (user) => {
    const { tenant, visit, press, complete, seeMessages } = user;
    await visit("streams");
    await press("New stream");
    await complete("Create", { Name: "A", Subjects: "a.created,a.paid, a.sent" });
    assert.deepEqual((await tenant.get("mq/stream/A")).config.subjects, [
      "a.created",
      "a.paid",
      "a.sent",
    ]);
    const events = ["created", "paid", "sent", "created", "paid"];
    for (const data of events) await tenant.post("pubsub/publish", { subject: `a.${data}`, data });
    await seeMessages(events.toReversed());

    await press("Purge");
    await complete("Purge", { "Only the subject": "a.paid" });
    await seeMessages(["created", "sent", "created"]);
    await tenant.post("mq/stream/A/purge", { filter: "a.created" });
    await seeMessages(["sent"]);
  });
});
