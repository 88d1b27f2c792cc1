// Figures over time, and what the console says while the server is away.

import assert from "node:assert/strict";

import { until } from "./harness.js";
import { range, setUp } from "./scenario.js";

const { server, scenario } = await setUp();

const RATES = /^(Published|Delivered)[\d.]*[1-9][\d.]*\/s$/;

/** How many pieces the chart's line of waiting messages has. */
const pieces = (page) => page.locator(".chart").first().locator("g.series-0 .area").count();

async function raiseRates(page, tenant) {
  await until("both rates to rise", async () => {
    await tenant.publish("jobs", [0]);
    await tenant.consume("jobs");
    return (await page.getByText(RATES).count()) === 2;
  });
}

scenario(
  "charts follow the backlog and the rates, and show none while the server is frozen",
  async (user) => {
    const { page, tenant, visit, see } = user;
    await tenant.publish("jobs", range(5));
    await tenant.consume("jobs", { maxMessages: 2 });
    await visit("topics/jobs");
    await see(/^Waiting3$/);
    await see(/^In flight2$/);
    await raiseRates(page, tenant);
    await page.locator(".tail.on").waitFor();
    const before = await pieces(page);

    await server.frozen(async () => {
      await see(/^The server is not answering\. This is what was last seen, at \d\d:\d\d:\d\d/);
      assert.equal(await page.locator(".tail").textContent(), "Connecting…");
      assert.deepEqual(await page.locator(".legend b").allTextContents(), Array(4).fill("–"));
      assert.equal(await page.getByText("now", { exact: true }).count(), 0);
    });
    await page.locator(".tail.on").waitFor();
    await raiseRates(page, tenant);
    assert((await pieces(page)) > before);
  },
);

scenario(
  "the page and its tail outlast a restart of the server, which the chart leaves out",
  async (user) => {
    const { page, tenant, visit, see, seeMessages } = user;
    await tenant.publish("jobs", [0]);
    await visit("topics/jobs");
    await page.locator(".tail.on").waitFor();
    const before = await pieces(page);
    await server.pause();
    await see("This is what was last seen");
    assert.equal(await page.locator(".tail.on").count(), 0);
    await server.resume();
    await tenant.publish("jobs", [1]);
    await seeMessages([1, 0]);
    await page.getByText("last seen").waitFor({ state: "detached" });
    assert((await pieces(page)) > before);
  },
);
