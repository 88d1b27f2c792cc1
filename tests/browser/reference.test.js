// Every example of the API reference, read from the page and run in a shell as a reader would.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, test } from "node:test";

import { launch, openTab, Server, until } from "./harness.js";

const [server, browser] = await Promise.all([Server.start(), launch()]);
// Settings in a file let curl show each status while the commands stay as they are.
const curlHome = await mkdtemp(join(tmpdir(), "buslane-curl-"));
await writeFile(join(curlHome, ".curlrc"), "include\nsilent\nno-buffer\nmax-time = 60\n");
after(() => Promise.all([browser.close(), server.stop(), rm(curlHome, { recursive: true })]));

const { paths } = await (await fetch(`${server.url}/openapi.json`)).json();
const routes = Object.entries(paths).flatMap(([path, methods]) =>
  Object.keys(methods).map((method) => `${method.toUpperCase()} ${path}`),
);
const { page, faults } = await openTab(browser, `${server.url}/console/#/api`);

/** By route: the command, the routes to run before it, and the words to replace in it. */
async function readExamples() {
  const entries = page.locator("details.operation");
  await entries.first().waitFor();
  await entries.evaluateAll((all) => all.forEach((entry) => (entry.open = true)));
  await until(
    "all to open",
    async () => (await page.locator(".example").count()) === routes.length,
  );
  const examples = await entries.evaluateAll((all) =>
    all.map((entry) => {
      const texts = (selector) => [...entry.querySelectorAll(selector)].map((e) => e.textContent);
      const instructions = texts(".example p").join(" ");
      return [
        texts("summary > .badge, summary > code").join(" "),
        {
          command: texts(".example pre")[0],
          steps: texts(".example a"),
          replacements: [...instructions.matchAll(/Replace (\w+) with the (\w+)/g)].map((match) =>
            match.slice(1),
          ),
        },
      ];
    }),
  );
  return new Map(examples);
}
const examples = await readExamples();

/** The whole answer, or an event stream up to its first message. */
async function shell(command, token) {
  const env = { PATH: process.env.PATH, CURL_HOME: curlHome, TOKEN: token };
  const curl = spawn("sh", ["-c", `exec ${command}`], {
    env,
    stdio: ["ignore", "pipe", "inherit"],
  });
  let answer = "";
  for await (const text of curl.stdout) {
    answer += text;
    if (/^data:/m.test(answer)) curl.kill();
  }
  return answer;
}

async function run(route, token, lastAnswer) {
  let { command, replacements } = examples.get(route);
  for (const [word, field] of replacements) {
    command = command.replace(word, lastAnswer.match(`"${field}":"([^"]+)"`)[1]);
  }
  const answer = await shell(command, token);
  assert.match(answer, /^HTTP\S+ 2\d\d/, `${command}\n${answer}`);
  // A batch is a 200 even when its entries fail.
  assert.doesNotMatch(answer, /"error":/);
  return answer;
}

/** A NATS client on the broker port that answers every request of the org. */
async function startResponder(org) {
  const { hostname, port } = new URL(server.bus);
  const socket = connect(port, hostname);
  socket.write(`CONNECT {"verbose":false}\r\nSUB pub.${org}.> 1\r\nPING\r\n`);
  createInterface(socket).on("line", (line) => {
    const [verb, , , replyTo] = line.split(" ");
    if (verb === "PONG") socket.emit("subscribed");
    if (verb === "MSG") socket.write(`PUB ${replyTo} 2\r\n42\r\n`);
  });
  await once(socket, "subscribed");
  return socket;
}

for (const route of routes) {
  test(`the example of ${route} works in a new org`, async (context) => {
    const { org, token } = server.tenant();
    if (route === "POST /v1/pubsub/request") {
      const responder = await startResponder(org);
      context.after(() => responder.destroy());
    }
    let answer = "";
    for (const step of [...examples.get(route).steps, route])
      answer = await run(step, token, answer);
  });
}

test("the reference shows a command that prints a working token", async () => {
  const shown = await page.getByLabel("Getting a token").locator("pre").textContent();
  const [, command] = shown.match(/^export TOKEN=\$\(buslane (.+)\)$/);
  assert.match(await run("GET /v1/token", server.run(...command.split(" "))), /"org":"acme"/);
});

test("a link to an earlier step opens that operation", async () => {
  await page.goto(`${server.url}/console/#/api/queue_ack`);
  await page.reload();
  await page.getByRole("link", { name: "POST /v1/queue/consume" }).click();
  await page.locator("details[open] > summary").getByText("/v1/queue/consume").waitFor();
  assert.deepEqual(faults, []);
});
