// The Connect page, whose lines are run as they are shown by the programs that they are for.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { dirname, join } from "node:path";
import { promisify } from "node:util";

import { Server, until } from "./harness.js";
import { range, setUp } from "./scenario.js";

const { AWS_CLI, NATS_CLI, SDK_PROJECT, SDK_PYTHON, PATH } = process.env;
const { server, scenario, together } = await setUp("nats_port = 0\nkafka_port = 0");

/** No settings of the user's, and no search for cloud credentials. */
const ENVIRONMENT = {
  PATH: [dirname(NATS_CLI), dirname(process.execPath), dirname(AWS_CLI), PATH].join(":"),
  HOME: SDK_PROJECT,
  PYTHONPATH: join(import.meta.dirname, "../../sdk/python/src"),
  PYTHONUNBUFFERED: "1",
  PYTHONDONTWRITEBYTECODE: "1",
  AWS_EC2_METADATA_DISABLED: "true",
  AWS_PAGER: "",
};
const INTERPRETERS = { Python: `${SDK_PYTHON} -c`, TypeScript: "node --input-type=module -e" };

/** Makes a credential for a client, and gives the page's variables and lines. */
async function recipe({ page, visit, press, complete, see }, client, values) {
  await visit("connect");
  await press(client);
  await page.locator('.tabs [aria-pressed="true"]', { hasText: client }).waitFor();
  await press("Make a credential");
  await complete("Make", { "Only names that start with": "app_", ...values });
  await see("Copy them now");
  const [variables, lines] = await page.locator("pre").allTextContents();
  return { variables, lines };
}

/** Runs the lines until they print `expected`, since a worker does not end by itself. */
async function run(client, { variables, lines }, expected) {
  const script = `${variables}\nexec ${INTERPRETERS[client] ?? "bash -ec"} "$0"`;
  const child = spawn("bash", ["-ec", script, lines], {
    cwd: SDK_PROJECT,
    env: ENVIRONMENT,
    stdio: ["ignore", "pipe", "pipe"],
  });
  let [printed, log, isOver] = ["", "", false];
  child.stdout.on("data", (text) => (printed += text));
  child.stderr.on("data", (text) => (log += text));
  const closed = once(child, "close").then(() => (isOver = true));
  try {
    await until(
      `${client} to finish`,
      () => isOver || (client in INTERPRETERS && expected.test(printed)),
    );
    assert.match(printed, expected, `${printed}\n${log}`);
    if (!(client in INTERPRETERS)) assert.equal(child.exitCode, 0, log);
  } finally {
    child.kill("SIGKILL");
    await closed;
  }
}

together("connecting", () => {
  for (const client of ["curl", "Python", "TypeScript", "NATS", "SQS", "Kafka"]) {
    scenario(`the lines for ${client} send and receive a message`, async (user) => {
      await run(
        client,
        await recipe(user, client),
        client === "curl" ? /world[^]*"ok":true/ : /hello.{1,8}world/,
      );

      const isNats = client === "NATS";
      if (isNats) await user.tenant.post("mq/stream", { name: "app_hello" });
      await user.page.reload();
      const reading = await recipe(user, client, { "It may": { choose: "read" } });
      await run(client, reading, isNats || client === "SQS" ? /app_hello/ : /hello.{1,8}world/);
    });
  }

  scenario(
    "a credential is as narrow as was asked, and no wider than the user's token",
    async (user) => {
      const { page, dialog, visit, press, seeTexts, see } = user;
      const { variables, lines } = await recipe(user, "curl", {
        "It may": { choose: "publish" },
        Lifetime: "5m",
      });
      assert(!lines.includes("consume"));
      const token = variables.match(/BUSLANE_TOKEN=(\S+)/)[1];
      const describe = () =>
        fetch(`${server.url}/v1/token`, { headers: { authorization: `Bearer ${token}` } });
      const { scopes, prefix, expiresAt } = await (await describe()).json();
      assert.deepEqual([scopes, prefix], [["publish"], "app_"]);
      assert(Date.parse(expiresAt) <= Date.now() + 300_000);
      assert(
        !(await page.evaluate(() => JSON.stringify([sessionStorage, localStorage]))).includes(
          token,
        ),
      );

      const revoke = await page.locator("dd code").textContent();
      server.run(...revoke.split(" ").slice(1));
      await until("the revocation", async () => (await describe()).status === 401);

      await user.narrow("--scope", "consume", "--prefix", "a'$(b)");
      await visit("connect");
      await see(`'{"topic":"a'\\''$(b)hello"`);
      await press("Make a credential");
      await seeTexts(dialog.locator("option"), ["Only consume and read", "Only read"]);
    },
  );

  scenario("an endpoint that is off says so", async ({ page, press, see }) => {
    const plain = await Server.start();
    try {
      // The tab may reach only one origin, so the other server's answer is brought to it.
      const endpoints = await plain.tenant().get("endpoints");
      await page.route("**/v1/endpoints", (route) => route.fulfill({ json: endpoints }));
      await page.getByRole("link", { name: "Connect" }).first().click();
      for (const client of ["NATS", "Kafka"]) {
        await press(client);
        await see(`This server takes no ${client} clients`);
      }
    } finally {
      await plain.stop();
    }
  });

  scenario("a topic shows its partitions and its Kafka groups", async (user) => {
    const { tenant, visit, press, see, submit, complete, card, seeTexts, seeTile, seeProblem } =
      user;
    await tenant.publish("orders", range(3));
    const settings = [
      "security.protocol=SASL_PLAINTEXT",
      "sasl.mechanism=PLAIN",
      "sasl.username=-",
      `sasl.password=${tenant.token}`,
      "auto.offset.reset=earliest",
    ];
    const flags = ["-b", server.kafka, ...settings.flatMap((setting) => ["-X", setting])];
    await promisify(execFile)("kcat", [...flags, "-e", "-G", "billing", "orders"], {
      timeout: 60_000,
    });
    await tenant.publish("orders", range(2));
    await visit("topics/orders");
    await seeTexts(card("Kafka groups").locator("td"), ["billing", 2]);
    await seeTile("Backlog", "2");

    await press("Settings");
    await complete("Save", { "Kafka partitions": "3" });
    await see("Kafka clients see 3 partitions");
    await press("Settings");
    await submit("Save", { "Kafka partitions": "2" });
    await seeProblem("from 3 to 64");
  });
});
