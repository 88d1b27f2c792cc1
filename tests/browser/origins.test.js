// A tenant's own page, on another origin than the API's, in Chromium.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, test } from "node:test";

import { launch, Server, until } from "./harness.js";

async function site() {
  const server = createServer((_, response) => {
    response.setHeader("content-type", "text/html").end("<!doctype html><title>Shop</title>");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

const [shop, stranger] = [await site(), await site()];
const [open, strict, browser] = await Promise.all([
  Server.start(),
  Server.start(`cors_origins = ["${shop}"]`),
  launch(),
]);
after(() => Promise.all([browser.close(), open.stop(), strict.stop()]));

/** A page on `origin`, with what a backend would hand it. */
async function visit(origin, server) {
  const tenant = server.tenant();
  const mint = async (scopes) => (await tenant.post("token", { scopes, ttl: "10m" })).token;
  const [reader, writer] = [await mint(["read"]), await mint(["read", "publish"])];
  const page = await browser.newPage();
  await page.goto(origin);
  const call = (method, route, body, headers) =>
    page.evaluate(
      async ([url, request]) => {
        const response = await fetch(url, request);
        const tag = response.headers.get("etag");
        return { status: response.status, tag, body: await response.json() };
      },
      [
        `${server.url}/v1/${route}`,
        {
          method,
          body: JSON.stringify(body),
          headers: {
            authorization: `Bearer ${writer}`,
            "content-type": "application/json",
            ...headers,
          },
        },
      ],
    );
  async function follow(topic) {
    const url = `${server.url}/v1/queue/topic/${topic}/stream?wait=true&access_token=${reader}`;
    const outcome = await page.evaluate((url) => {
      const source = new EventSource(url);
      globalThis.payloads = [];
      source.onmessage = ({ data }) => globalThis.payloads.push(JSON.parse(data).payload);
      return new Promise((resolve) => {
        source.onopen = source.onerror = ({ type }) => resolve(type);
      });
    }, url);
    assert.equal(outcome, "open");
  }
  async function sees(expected) {
    const payloads = () => page.evaluate(() => globalThis.payloads);
    await until("the events", async () => (await payloads()).length >= expected.length);
    assert.deepEqual(await payloads(), expected);
  }
  return { tenant, call, follow, sees };
}

test("a page publishes, and follows a topic from before it exists and across a restart", async () => {
  const { tenant, call, follow, sees } = await visit(shop, open);
  await follow("orders");
  for (const payload of ["created", { paid: true }]) {
    const { status } = await call("POST", "queue/publish", { topic: "orders", payload });
    assert.equal(status, 200);
  }
  await sees(["created", { paid: true }]);

  await open.pause();
  await open.resume();
  await tenant.publish("orders", ["shipped"]);
  await sees(["created", { paid: true }, "shipped"]);
});

test("a page reads an ETag, writes on that condition, and can read refusals", async () => {
  const { tenant, call } = await visit(shop, open);
  await tenant.post("kv/my-cart", {});
  await tenant.put("kv/my-cart/items", { value: "1" });
  const { tag } = await call("GET", "kv/my-cart/items");
  const put = () => call("PUT", "kv/my-cart/items", { value: "2" }, { "if-match": tag });
  assert.equal((await put()).status, 200);
  assert.equal((await put()).body.code, "revision_mismatch");
  assert.equal((await call("DELETE", "kv/my-cart")).body.code, "forbidden");
  assert.equal((await call("GET", "no-such-thing")).body.code, "not_found");
});

test("with cors_origins, only a page on a listed origin gets through", async () => {
  const message = { topic: "orders", payload: 1 };
  const listed = await visit(shop, strict);
  await listed.follow("orders");
  await listed.call("POST", "queue/publish", message);
  await listed.sees([1]);

  const other = await visit(stranger, strict);
  await assert.rejects(other.call("POST", "queue/publish", message), /Failed to fetch/);
  await assert.rejects(other.follow("orders"), { actual: "error" });
  assert.equal((await other.tenant.get("queue/topic")).total, 0);
});
