// examples/web in Chromium: nats.js on the tenant port's WebSocket, from another origin.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { after, test } from "node:test";

import { launch, openTab, Server, until } from "./harness.js";

const MARKUP = `<img src=x onerror="alert(1)"><b>bold</b>`;

const built = (name) => readFileSync(new URL(`../../examples/web/dist/${name}`, import.meta.url));
const files = new Map([
  ["/", ["text/html", built("index.html")]],
  ["/page.js", ["text/javascript", built("page.js")]],
]);
const site = createServer((request, response) => {
  const [type, content] = files.get(request.url) ?? [];
  if (content) response.setHeader("content-type", type).end(content);
  else response.writeHead(404).end();
});
await once(site.listen(0, "127.0.0.1"), "listening");
const address = `http://127.0.0.1:${site.address().port}/`;

const [server, browser] = await Promise.all([Server.start("nats_websocket = true"), launch()]);
after(() => Promise.all([browser.close(), server.stop(), site.close().closeAllConnections()]));

let visits = 0;

/** Opens the page for a new org. When the test ends, nothing may have shown the org or a token. */
async function visit(context) {
  const tenant = server.tenant(`unspokenorg${++visits}`);
  await tenant.post("kv/site-settings", {});
  const { page, faults } = await openTab(browser, address);
  const [sockets, frames] = [new Set(), []];
  page.on("websocket", (socket) => {
    sockets.add(socket.url());
    socket.on("framereceived", ({ payload }) => frames.push(Buffer.from(payload)));
  });
  context.after(async () => {
    assert.deepEqual([page.url(), ...sockets], [address, `${server.websocket}/`]);
    const received = Buffer.concat(frames).toString();
    assert.match(received, /^INFO /);
    assert(!received.includes(tenant.org), received);
    assert.deepEqual(faults, []);
    await page.context().close();
  });
  await page.getByLabel("Server").fill(server.websocket);
  return {
    page,
    tenant,
    mint: async (grant) => (await tenant.post("token", { scopes: ["consume"], ...grant })).token,
    setBanner: (value) => tenant.put("kv/site-settings/banner", { value }),
    async connect(token) {
      await page.getByLabel("Token").fill(token);
      await page.getByRole("button", { name: "Connect" }).click();
    },
    async shows(selector, ...texts) {
      const shown = async () => String(await page.locator(selector).allTextContents());
      await until(`${selector} to show ${texts}`, async () => (await shown()) === String(texts));
    },
  };
}

test("the page follows a subject and a key, and shows markup as text", async (context) => {
  const { page, tenant, mint, setBanner, connect, shows } = await visit(context);
  await setBanner("Open");
  await connect(await mint());
  await shows("#status", "Connected");
  await shows("#value", "Open");

  await tenant.post("pubsub/publish", { subject: "news.first", data: "Grüße" });
  await tenant.post("pubsub/publish", { subject: "other", data: "unheard" });
  await server.tenant().post("pubsub/publish", { subject: "news.foreign", data: "unheard" });
  await tenant.post("pubsub/publish", { subject: "news.&amp;", data: MARKUP });
  await shows("#messages li", `news.&amp;: ${MARKUP}`, "news.first: Grüße");
  await setBanner(MARKUP);
  await shows("#value", MARKUP);
  assert.equal(await page.locator("img, b").count(), 0);

  await tenant.delete("kv/site-settings/banner");
  await shows("#value", "");
});

test("the page logs in again with a new token when its own is revoked", async (context) => {
  const { page, mint, setBanner, connect, shows } = await visit(context);
  const first = await mint();
  await connect(first);
  await shows("#status", "Connected");
  await page.getByLabel("Token").fill(await mint());
  const reconnecting = page.waitForEvent("websocket");
  server.run("token", "revoke", first);
  await reconnecting;
  await setBanner("Still open");
  await shows("#value", "Still open");
  await shows("#status", "Connected");
});

test("the page says why it was refused, and can try again", async (context) => {
  const { page, mint, connect, shows } = await visit(context);
  const refusal = (text) => page.getByRole("status").filter({ hasText: text }).waitFor();
  await connect("not-a-token");
  await refusal(/^Not connected: .*Authorization Violation/);

  const narrow = await mint({ prefix: "site-" });
  await connect(narrow);
  await refusal(/^Not connected: .*Permissions Violation for Subscription to "news\.>"/);

  await page.getByLabel("Subject").fill("site-news");
  await connect(narrow);
  await shows("#status", "Connected");
});
