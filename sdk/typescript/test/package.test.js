// `check` packs the SDK, installs it in a directory outside the checkout, and compiles the examples
// and runs every test there.

import assert from "node:assert/strict";
import { readdirSync, readFileSync, realpathSync } from "node:fs";
import { resolve } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

import { groupName } from "buslane";

import { drained, payloads, Program, Server, take } from "./harness.js";

const server = await new Server().start();

function example(name, env) {
  return new Program(process.execPath, [`dist/${name}.js`], { BUSLANE_URL: server.url, ...env });
}

test("the package under test is the installed tarball, and depends on nothing", () => {
  const installed = resolve("node_modules/buslane");
  const loaded = realpathSync(fileURLToPath(import.meta.resolve("buslane")));
  assert.equal(loaded, resolve(installed, "dist/index.js"));
  assert.deepEqual(readdirSync(installed), ["LICENSE", "README.md", "dist", "package.json"]);
  const manifest = JSON.parse(readFileSync(resolve(installed, "package.json"), "utf8"));
  const lists = Object.keys(manifest).filter((key) => /dependencies$/i.test(key));
  assert.deepEqual(lists, ["devDependencies"]);
});

test("the worker example works its topic and ends cleanly on SIGTERM", async () => {
  const { queue, token } = server.tenant();
  await queue.publish("emails", { to: "ada@example.com" });
  await queue.publish("emails", null);
  const worker = example("worker", { BUSLANE_TOKEN: token });
  await worker.prints(/sent to/);
  await drained(queue, "emails");
  assert.equal((await take(queue, "emails.dlq"))[0].deadLetter.reason, "no recipient");
  assert.equal(await worker.end("SIGTERM"), 0);
  assert.deepEqual([worker.stdout, worker.stderr], ["sent to ada@example.com\n", ""]);
});

test("the worker example fails on a refused token", async () => {
  const worker = example("worker", { BUSLANE_TOKEN: "not.a.token" });
  assert.equal(await worker.exited, 1);
  assert.match(worker.stderr, /UnauthenticatedError/);
});

test("the host example keeps tenants apart, and outlives one whose token is refused", async () => {
  const [acme, globex] = [server.tenant(), server.tenant()];
  const tokens = { acme: acme.token, globex: globex.token, gone: "not.a.token" };
  const host = example("openwop-host", { TENANT_TOKENS: JSON.stringify(tokens) });
  await acme.queue.publish("orders", { total: 5 });
  await acme.queue.publish("orders", {});
  await globex.queue.publish("orders", { total: 7 });
  for (const [{ queue }, total] of [
    [acme, 5],
    [globex, 7],
  ]) {
    await drained(queue, "orders", groupName("vendor.acme.orders"));
    assert.deepEqual(payloads((await queue.read("invoices")).messages), [{ total }]);
  }
  assert.equal((await take(acme.queue, "orders.dlq"))[0].deadLetter.reason, "no total");
  assert.equal(await host.end("SIGTERM"), 0);
  assert.equal(host.stdout.match(/: ran for /g).length, 3);
  assert.match(host.stderr, /^gone: the trigger stopped/);
});
