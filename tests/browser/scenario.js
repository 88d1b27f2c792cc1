// A user of the console: a new org, signed in by its link in a new tab.

import assert from "node:assert/strict";
import { after, describe, test } from "node:test";

import { launch, openTab, Server, until } from "./harness.js";

export const markup = (place) => `<script>alert('${place}')</script><img src=x onerror=alert(1)>`;
export const range = (length) => Array.from({ length }, (_, index) => index);
export const PHONE = { viewport: { width: 360, height: 700 } };

/**
 * Starts the server and the browser that the tests of one file share. Most of a scenario is spent
 * waiting for the page's next refresh, so those of one `together` run side by side.
 */
export async function setUp(config) {
  const [server, browser] = await Promise.all([Server.start(config), launch()]);
  after(() => Promise.all([browser.close(), server.stop()]));

  /** Any fault in the tab fails it. `org` names the org, and other options are the tab's. */
  const scenario = (name, body, { org, ...options } = {}) =>
    test(name, async (context) => {
      const tenant = server.tenant(org);
      const { page, faults } = await openTab(browser, tenant.link, options);
      try {
        await page.locator("h1").waitFor();
        await body(userOf(page, tenant, server));
      } catch (error) {
        context.diagnostic(
          `The page said: ${await page.locator("body").innerText()}`.slice(0, 3000),
        );
        throw error;
      } finally {
        await page.context().close();
        assert.deepEqual(faults, []);
      }
    });
  const together = (name, scenarios) => describe(name, { concurrency: 3 }, scenarios);
  return { server, scenario, together };
}

function userOf(page, tenant, server) {
  const dialog = page.locator("dialog[open]");
  const button = (name, within = page) => within.getByRole("button", { name, exact: true }).first();
  const press = (name, within) => button(name, within).click();
  const see = (text, within = page) =>
    within.getByText(text).filter({ visible: true }).first().waitFor();

  /** Fills in the open form by its labels. */
  async function fill(values) {
    for (const [label, value] of Object.entries(values)) {
      const field = dialog.getByLabel(label, { exact: true });
      await (value.choose === undefined ? field.fill(value) : field.selectOption(value.choose));
    }
  }

  async function submit(name, values = {}) {
    await fill(values);
    await press(name, dialog);
  }

  /** Waits until a list of elements has exactly these texts. */
  async function seeTexts(locator, expected) {
    const shown = async () => (await locator.allTextContents()).join("\n");
    await until(`the texts ${expected}`, async () => (await shown()) === expected.join("\n"));
  }

  return {
    page,
    tenant,
    dialog,
    button,
    press,
    see,
    fill,
    submit,
    seeTexts,
    visit: (route) => page.goto(`${server.url}/console/#/${route}`),
    follow: (name, within = page.locator("main")) =>
      within.getByRole("link", { name, exact: true }).first().click(),
    row: (text) => page.locator("tbody tr", { hasText: text }),
    card: (title) => page.locator(`.card[data-key="${title}"]`),
    seeToast: (text) => see(text, page.locator("#toasts")),
    seeProblem: (text) => see(text, dialog.getByRole("alert")),
    seeMessages: (expected) => seeTexts(page.locator(".message summary code:visible"), expected),
    /** The figure of a tile, and the note under it. */
    async seeTile(label, value, note) {
      const tile = page.locator(".tiles > div", { has: page.getByText(label, { exact: true }) });
      await seeTexts(tile.locator(".figure"), [value]);
      if (note) await see(note, tile);
    },
    /** Sends the open form, and waits until that has succeeded. */
    async complete(name, values) {
      const form = await dialog.elementHandle();
      await submit(name, values);
      await form.waitForElementState("hidden");
    },
    /** Signs in anew, with a token that has these flags. */
    async narrow(...flags) {
      const token = server.run("token", "--org", tenant.org, ...flags);
      await page.goto("about:blank");
      await page.goto(`${server.url}/console#token=${token}`);
      await page.locator("h1").waitFor();
    },
  };
}

/** Has a group give up all that it has ready. `reasonOf` gets each delivery. */
export async function deadLetterAll(tenant, topic, reasonOf = () => "rejected", fields = {}) {
  for (let batch; (batch = await tenant.consume(topic, fields)).length;) {
    const work = async () => {
      for (let delivery; (delivery = batch.shift());) {
        const { deliveryToken } = delivery;
        await tenant.post("queue/dead-letter", { deliveryToken, reason: reasonOf(delivery) });
      }
    };
    // A few keep their order, which a test can then expect.
    await Promise.all(range(batch.length > 100 ? 32 : 1).map(work));
  }
}
