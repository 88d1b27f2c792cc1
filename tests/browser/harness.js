// A real server and a real Chromium. BUSLANE names the program, and CHROMIUM the browser.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

import { chromium } from "playwright-core";

const { BUSLANE, CHROMIUM } = process.env;
assert(BUSLANE && CHROMIUM, "run this through tests/browser/check");

/** Far longer than anything takes, so that a busy machine fails no test. */
const PATIENCE_MS = 60_000;

export async function until(what, condition) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await condition())) {
    assert(Date.now() < deadline, `waited in vain for ${what}`);
    await sleep(50);
  }
}

export class Server {
  #directory;
  #process;
  #orgs = 0;

  static async start(config = "") {
    const server = new Server();
    server.#directory = await mkdtemp(join(tmpdir(), "buslane-browser-"));
    await writeFile(join(server.#directory, "buslane.toml"), config);
    await server.resume();
    return server;
  }

  /** Starts the program, on the same port if it has run before. */
  async resume() {
    const port = this.url ? new URL(this.url).port : "0";
    const flags = `--port ${port} --ops-port 0 --bus-port 0 --allow-target 127.0.0.1 --log-level error`;
    this.#process = spawn(BUSLANE, ["serve", "--config", "buslane.toml", ...flags.split(" ")], {
      cwd: this.#directory,
    });
    let log = "";
    this.#process.stderr.on("data", (text) => (log += text));
    for await (const line of createInterface(this.#process.stdout)) {
      [, this.url, this.bus] = line.match(/^ready api=(\S+).* bus=(\S+)/);
      this.ops = line.match(/ ops=(\S+)/)?.[1];
      this.websocket = line.match(/ websocket=(\S+)/)?.[1];
      this.kafka = line.match(/ kafka=(\S+)/)?.[1];
      return;
    }
    assert.fail(`the server did not start: ${log}`);
  }

  async pause() {
    if (this.#process.kill()) await once(this.#process, "exit");
  }

  /** Runs `body` while the program holds its connections open and answers nothing. */
  async frozen(body) {
    this.#process.kill("SIGSTOP");
    try {
      await body();
    } finally {
      this.#process.kill("SIGCONT");
    }
  }

  async stop() {
    await this.pause();
    await rm(this.#directory, { recursive: true });
  }

  run(...args) {
    return execFileSync(BUSLANE, args, { cwd: this.#directory, encoding: "utf8" }).trim();
  }

  /** An org, with the link that `buslane console` prints for it and a caller of the API. */
  tenant(org = `org${++this.#orgs}`) {
    const link = this.run("console", "--org", org, "--url", this.url);
    const token = link.split("#token=")[1];
    const call = async (method, route, body) => {
      const response = await fetch(`${this.url}/v1/${route}`, {
        method,
        headers: { authorization: `Bearer ${token}` },
        body: typeof body === "string" ? body : JSON.stringify(body),
      });
      const text = await response.text();
      assert(response.ok, `${method} ${route}: ${text}`);
      return text && JSON.parse(text);
    };
    return {
      org,
      link,
      token,
      get: (route) => call("GET", route),
      put: (route, body) => call("PUT", route, body),
      post: (route, body) => call("POST", route, body),
      delete: (route) => call("DELETE", route),
      publish: (topic, payloads, fields) =>
        call("POST", "queue/publish-batch", {
          topic,
          messages: payloads.map((payload) => ({ payload, ...fields })),
        }),
      consume: async (topic, fields) =>
        (await call("POST", "queue/consume", { topic, maxMessages: 1000, ...fields })).messages,
    };
  }
}

/** The configuration that offers one server's broker port to every org, as the backend `legacy`. */
export const backendOn = ({ bus }) =>
  `[backends.legacy]\nkind = "nats"\nurl = "${bus}"\norgs = ["*"]\n`;

export function launch() {
  const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking"];
  return chromium.launch({ executablePath: CHROMIUM, args });
}

/**
 * Opens a tab. `faults` collects what must never happen in one: an uncaught error, a breach of the
 * content security policy, a script's alert, or a request to another server.
 */
export async function openTab(browser, address, options) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => {
    // Chromium logs each refusal of the API, and the console expects some.
    if (message.type() === "error" && !message.text().startsWith("Failed to load resource"))
      faults.push(message.text());
  });
  page.on("dialog", (dialog) => {
    faults.push(`a script opened a dialog: ${dialog.message()}`);
    dialog.dismiss();
  });
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== new URL(address).origin) faults.push(request.url());
  });
  await page.goto(address);
  return { page, faults };
}
