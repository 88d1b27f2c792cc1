// Finding dead letters, and redriving or discarding exactly those that were meant.

import assert from "node:assert/strict";

import { deadLetterAll, PHONE, range, setUp } from "./scenario.js";

const { scenario, together } = await setUp();

const waiting = async (tenant, topic) =>
  (await tenant.get(`queue/topic/${topic}/dead-letters`)).total;
const payloads = (messages) => messages.map(({ payload }) => payload);

together("dead letters", () => {
  scenario(
    "one of 5,000 is found by a search, and only what was found is redriven or discarded",
    async (user) => {
      const { page, tenant, visit, press, see, complete, seeMessages, seeToast } = user;
      await tenant.put("queue/topic/orders/group/default", { maxDeliveries: 1, leaseMs: 600_000 });
      for (const thousand of range(5)) {
        await tenant.publish(
          "orders",
          range(1000).map((index) => `order-${10_000 + 1000 * thousand + index}`),
        );
      }
      await deadLetterAll(tenant, "orders");
      await visit("dead-letters/orders.dlq");
      await see("5,000 waiting");

      // A search of all takes several steps. The third is held back, so that the progress can be read.
      const { promise: released, resolve: release } = withResolvers();
      let steps = 0;
      await page.route(/contains=order-1&|contains=order-1$/, async (route) => {
        if (++steps === 3) await released;
        await route.continue();
      });
      const search = page.getByLabel("Search all dead letters");
      await search.fill("order-1");
      await see("Searching: 40%, 2,000 matches so far");
      assert.equal(await page.locator(".toolbar button").count(), 0);
      release();
      await see(/^5,000 matches/);

      await search.fill("order-14990");
      await see("1 match among the waiting");
      await seeMessages(['"order-14990"']);
      await press("Redrive 1 found");
      await complete("Redrive");
      await see("0 matches among the waiting");
      assert.deepEqual(payloads(await tenant.consume("orders")), ["order-14990"]);

      await search.fill("order-123");
      await press("Discard 100 found");
      await complete("Discard");
      await seeToast("Discarded 100 dead letters");
      await see("4,899 waiting");

      await search.fill("order-10");
      await press("Discard 1,000 found");
      await complete("Discard");
      await search.fill("");
      await press("Redrive all 3,899");
      await complete("Redrive");
      await see("No dead letters are waiting");
      assert.equal((await tenant.get("queue/topic/orders/group/default")).backlog, 3899);
    },
  );

  scenario("Find on a reason finds that reason alone", async (user) => {
    const { tenant, visit, press, row, seeMessages, page } = user;
    await tenant.publish("jobs", [1, 2, "late"]);
    const reasons = { 1: "late", 2: "too late to charge", late: "fraud" };
    await deadLetterAll(tenant, "jobs", ({ payload }) => reasons[payload]);
    await visit("dead-letters/jobs.dlq");
    await press("Find", row("late").filter({ hasNotText: "charge" }));
    await seeMessages([1]);
    await page.getByLabel("Search all dead letters").fill("lat");
    await seeMessages([1, 2, '"late"']);
  });

  scenario(
    "reasons are counted, the worker's error is shown, and a reason can be acted on",
    async (user) => {
      const { page, tenant, visit, press, see, complete, row, seeMessages, seeTexts } = user;
      await tenant.put("queue/topic/jobs/group/default", { maxDeliveries: 1 });
      await tenant.publish("jobs", [0]);
      const [{ deliveryToken }] = await tenant.consume("jobs");
      await tenant.post("queue/nack", { deliveryToken, reason: "KeyError: 'email'" });
      await tenant.publish("jobs", [1, 2, 3, 4, 5]);
      await deadLetterAll(tenant, "jobs", ({ payload }) =>
        payload % 2 ? "no stock" : "bad address",
      );
      await visit("dead-letters/jobs.dlq");
      await seeTexts(page.locator('td:is([data-label="Reason"], [data-label="Waiting"])'), [
        "no stock",
        3,
        "bad address",
        2,
        "max_deliveries",
        1,
      ]);
      await see("KeyError: 'email'", page.locator("summary"));

      await press("Discard", row("bad address"));
      await complete("Discard");
      await seeMessages([0, 1, 3, 5]);
      await press("Redrive", row("no stock"));
      await complete("Redrive");
      await seeMessages([0]);
      assert.deepEqual(payloads(await tenant.consume("jobs")).sort(), [1, 3, 5]);
    },
  );

  scenario(
    "a chosen row is the only one touched, though another group gave up the same message",
    async (user) => {
      const { page, tenant, visit, press, complete, seeMessages } = user;
      await tenant.publish("jobs", [0, 1]);
      for (const consumerGroup of ["billing", "mail"])
        await deadLetterAll(tenant, "jobs", () => consumerGroup, { consumerGroup });
      await visit("dead-letters/jobs.dlq");
      await seeMessages([0, 1, 0, 1]);
      await page.getByRole("checkbox").nth(3).check();
      await press("Redrive 1 selected");
      await complete("Redrive");
      await seeMessages([0, 1, 0]);
      assert.deepEqual(payloads(await tenant.consume("jobs", { consumerGroup: "mail" })), [1]);
      assert.deepEqual(await tenant.consume("jobs", { consumerGroup: "billing" }), []);

      await page.getByRole("checkbox").nth(0).check();
      await press("Discard 1 selected");
      await complete("Discard");
      await seeMessages([1, 0]);
    },
  );

  scenario(
    "only dead letters that still wait are listed, and a discard spares newer ones",
    async (user) => {
      const { tenant, press, visit, see, complete, seeMessages } = user;
      await visit("dead-letters/jobs.dlq");
      await see("Nothing has been sent here");
      await tenant.publish("jobs", [0, 1, 2, 3]);
      const deliveries = await tenant.consume("jobs", { leaseMs: 600_000 });
      const fail = ({ deliveryToken }) => tenant.post("queue/dead-letter", { deliveryToken });
      for (const delivery of deliveries.slice(0, 3)) await fail(delivery);
      await seeMessages([0, 1, 2]);

      await press("Redrive all 3");
      await complete("Redrive", { "How many": "1" });
      await seeMessages([1, 2]);
      await press("Discard all 2");
      await fail(deliveries[3]);
      await complete("Discard");
      await see("1 waiting");
      await seeMessages([3]);
    },
  );

  scenario(
    "ordinary jobs in a dead-letter topic are neither counted, listed nor discarded",
    async (user) => {
      const { tenant, visit, press, see, complete, row, seeTile, seeTexts, seeMessages } = user;
      await tenant.publish("work", range(40));
      await tenant.put("queue/topic/jobs/group/default", { deadLetterTopic: "work" });
      await seeTile("Backlog", "40");
      await seeTile("Dead letters", "0");
      await tenant.publish("jobs", ["failed"]);
      await deadLetterAll(tenant, "jobs");
      await seeTile("Dead letters", "1");
      await seeTile("Backlog", "40");
      await visit("dead-letters");
      await seeTexts(row("work").locator('[data-label="Waiting"]'), [1]);

      await visit("dead-letters/work");
      await seeMessages(['"failed"']);
      await press("Discard all 1");
      await complete("Discard");
      await see("No dead letters are waiting");
      assert.deepEqual(
        payloads(await tenant.consume("work")).sort((a, b) => a - b),
        range(40),
      );
    },
  );

  scenario(
    "dead letters stay in sight when their source or the default group is deleted",
    async (user) => {
      const {
        page,
        tenant,
        visit,
        press,
        submit,
        complete,
        row,
        see,
        seeTile,
        seeTexts,
        seeMessages,
        seeProblem,
      } = user;
      await tenant.put("queue/topic/gone/group/default", { deadLetterTopic: "failures" });
      for (const topic of ["gone", "jobs"]) {
        await tenant.publish(topic, [1, 2]);
        await deadLetterAll(tenant, topic);
      }
      await tenant.delete("queue/topic/gone");
      await tenant.delete("queue/topic/jobs.dlq/group/default");
      await page.reload();
      await seeTile("Dead letters", "4");
      await visit("dead-letters");
      for (const name of ["failures", "jobs.dlq"])
        await seeTexts(row(name).locator('[data-label="Waiting"]'), [2]);

      await visit("dead-letters/failures");
      await seeMessages([1, 2]);
      await press("Redrive all 2");
      await submit("Redrive");
      await seeProblem("their topic or group is gone");
      assert.equal(await waiting(tenant, "failures"), 2);

      await visit("dead-letters/jobs.dlq");
      await see("jobs.dlq", page.locator("h1"));
      await seeMessages([1, 2]);
      await press("Redrive all 2");
      await complete("Redrive");
      assert.deepEqual(payloads(await tenant.consume("jobs")), [1, 2]);
    },
  );

  scenario(
    "taking a message on its last delivery says that it becomes a dead letter",
    async (user) => {
      const { tenant, dialog, visit, press, see, complete, seeToast } = user;
      await tenant.put("queue/topic/jobs/group/default", { maxDeliveries: 2, leaseMs: 600_000 });
      await visit("topics/jobs");
      async function take(title) {
        await press("Take one");
        await see(
          "If that is number 2, its last, anything but an ack makes it a dead letter",
          dialog,
        );
        await complete("Take");
        await see(title, dialog);
      }
      for (const [index, giveBack] of [
        () => press("Cancel", dialog),
        () => complete("Settle"),
      ].entries()) {
        await tenant.publish("jobs", [index]);
        await take("Delivery 1 of 2");
        await giveBack();
        await seeToast("Given back");
        await user.page.reload();
        await take("Delivery 2 of 2");
        await see("This is its last delivery", dialog);
        await giveBack();
        await seeToast("That was its last delivery, so it went to jobs.dlq");
        assert.equal(await user.page.getByText("Given back").count(), 0);
        assert.equal(await waiting(tenant, "jobs.dlq"), index + 1);
      }
    },
  );

  scenario(
    "on a phone, a row shows its whole reason and payload",
    async ({ page, tenant, visit, seeMessages }) => {
      const payload = {
        order: 48_213,
        customer: "ada@example.com",
        template: "receipt",
        locale: "en-GB",
      };
      await tenant.publish("jobs", [payload]);
      await deadLetterAll(
        tenant,
        "jobs",
        () => "SMTP 550: the mailbox is unavailable, or has been closed by its owner",
      );
      await visit("dead-letters/jobs.dlq");
      await seeMessages([JSON.stringify(payload)]);
      const isWhole = (part) =>
        part.scrollWidth <= part.clientWidth &&
        part.scrollHeight <= part.clientHeight &&
        part.getBoundingClientRect().right <= innerWidth;
      for (const part of [".badge", "code"])
        assert(await page.locator(`summary > ${part}`).evaluate(isWhole), part);
    },
    PHONE,
  );
});

function withResolvers() {
  let resolve;
  return { promise: new Promise((given) => (resolve = given)), resolve };
}
