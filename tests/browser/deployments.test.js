// The console as it is deployed: behind TLS or a proxy, with an outside issuer, and on a cluster.
// CLUSTER_URL names three nats-server nodes.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { generateKeyPairSync, sign } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer, request } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { after, test } from "node:test";

import { launch, openTab, Server } from "./harness.js";

const { CLUSTER_URL } = process.env;
assert(CLUSTER_URL, "run this through tests/browser/check");

const browser = await launch();
const directory = await mkdtemp(join(tmpdir(), "buslane-deployments-"));
after(() => Promise.all([browser.close(), rm(directory, { recursive: true })]));

async function startServer(context, config) {
  const server = await Server.start(config);
  context.after(() => server.stop());
  return server;
}

/** Runs `body` with a function that opens a tab. Any fault in such a tab fails the test. */
async function withTabs(body, options) {
  const tabs = [];
  try {
    await body(async (address) => {
      tabs.push(await openTab(browser, address, options));
      return tabs.at(-1).page;
    });
  } finally {
    await Promise.all(tabs.map(({ page }) => page.context().close()));
  }
  assert.deepEqual(
    tabs.flatMap(({ faults }) => faults),
    [],
  );
}

const press = (within, name) => within.getByRole("button", { name, exact: true }).first().click();

async function submit(page, button, values) {
  const dialog = page.locator("dialog[open]");
  for (const [label, value] of Object.entries(values)) {
    await dialog.getByLabel(label, { exact: true }).fill(value);
  }
  await press(dialog, button);
  await dialog.waitFor({ state: "hidden" });
}

/** One tab makes a topic and watches it. Only its live tail can tell it what the other publishes. */
async function publishAndTail(watcher, publisher, org) {
  await watcher.locator("aside").getByText(org).first().waitFor();
  await watcher.locator("aside").getByRole("link", { name: "Topics" }).click();
  await press(watcher, "New topic");
  await submit(watcher, "Create", { Name: "jobs" });
  await watcher.locator(".tail.on").waitFor();

  await press(publisher, "Publish");
  await submit(publisher, "Publish", { Topic: "jobs", Payload: '"from the other tab"' });
  await watcher.locator(".message").getByText("from the other tab").first().waitFor();
}

test("behind TLS", async (context) => {
  const [certificate, key] = ["cert.pem", "key.pem"].map((name) => join(directory, name));
  const flags = "req -x509 -nodes -newkey rsa:2048 -subj /CN=console-test".split(" ");
  execFileSync("openssl", [...flags, "-out", certificate, "-keyout", key], { stdio: "pipe" });
  const server = await startServer(context, `tls_cert = "${certificate}"\ntls_key = "${key}"`);
  const { link, org } = server.tenant();
  assert.match(link, /^https:/);

  await withTabs(
    async (open) => {
      const watcher = await open(link);
      const { subjectName } = await (await watcher.reload()).securityDetails();
      assert.equal(subjectName, "console-test");
      await publishAndTail(watcher, await open(link), org);
    },
    { ignoreHTTPSErrors: true },
  );
});

/** Serves `upstream` under `prefix`. `strays` collects the requests for any other path. */
async function startProxy(context, prefix, upstream) {
  const strays = [];
  const proxy = createServer((incoming, outgoing) => {
    const { url, method, headers } = incoming;
    if (!url.startsWith(`${prefix}/`)) {
      strays.push(url);
      return outgoing.writeHead(404).end();
    }
    const forwarded = request(
      upstream + url.slice(prefix.length),
      { method, headers },
      (answer) => {
        outgoing.writeHead(answer.statusCode, answer.headers).flushHeaders();
        pipeline(answer, outgoing, () => {});
      },
    );
    forwarded.on("error", () => outgoing.destroy());
    incoming.pipe(forwarded);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  context.after(() => proxy.close().closeAllConnections());
  return { url: `http://127.0.0.1:${proxy.address().port}${prefix}`, strays };
}

test("under a proxy's path prefix", async (context) => {
  const server = await startServer(context);
  const { url, strays } = await startProxy(context, "/tools/bus", server.url);
  const link = server.run("console", "--org", "acme", "--url", url);

  await withTabs(async (open) => {
    const watcher = await open(link);
    // Without its last slash the address is redirected, and must keep the prefix.
    const publisher = await open(`${url}/console${new URL(link).hash}`);
    await publishAndTail(watcher, publisher, "acme");

    await watcher.goto(`${url}/console/#/api/queue_publish`);
    await watcher.locator(".example").getByText(`${url}/v1/queue/publish`).waitFor();
  });
  assert.deepEqual(strays, []);
});

/** An issuer's configuration, and a signer of its tokens. */
async function outsideIssuer() {
  const issuer = "https://login.example.com/";
  const { publicKey, privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const keys = join(directory, "jwks.json");
  await writeFile(
    keys,
    JSON.stringify({ keys: [{ ...publicKey.export({ format: "jwk" }), kid: "1" }] }),
  );
  const encode = (part) => Buffer.from(JSON.stringify(part)).toString("base64url");
  return {
    config: `
      [[issuers]]
      issuer = "${issuer}"
      jwks_file = "${keys}"
      audiences = ["buslane"]
      orgs = ["*"]
      org_claim = "/org_id"`,
    token(claims) {
      const exp = Math.floor(Date.now() / 1000) + 3600;
      const body = { iss: issuer, aud: "buslane", sub: "ada", exp, ...claims };
      const signed = `${encode({ alg: "RS256", kid: "1" })}.${encode(body)}`;
      return `${signed}.${sign("sha256", Buffer.from(signed), privateKey).toString("base64url")}`;
    },
  };
}

test("with an outside issuer's token", async (context) => {
  const issuer = await outsideIssuer();
  const server = await startServer(context, issuer.config);

  await withTabs(async (open) => {
    const watcher = await open(`${server.url}/console/`);
    async function signIn(claims) {
      await watcher.getByLabel("Token", { exact: true }).fill(issuer.token(claims));
      await press(watcher, "Sign in");
    }
    await signIn({ org_id: "globex", aud: "another-service" });
    await watcher.getByRole("alert").getByText("audience").waitFor();

    await signIn({ org_id: "globex" });
    await publishAndTail(watcher, await open(server.tenant("globex").link), "globex");
  });
});

test("on a cluster, across two instances", async (context) => {
  const config = `
    bus_url = "${CLUSTER_URL}"
    replicas = 3
    signing_key = "${join(directory, "signing-key.json")}"`;
  const first = await startServer(context, config);
  const second = await startServer(context, config);
  assert.equal(first.bus.split(",").length, 3);

  await withTabs(async (open) => {
    const link = (server) =>
      server.run("console", "--org", "acme", "--config", "buslane.toml", "--url", server.url);
    await publishAndTail(await open(link(first)), await open(link(second)), "acme");
  });
});
