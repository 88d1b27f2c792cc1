// Photographs every page: for an empty org, for things that are empty, and for a busy org with 1,000
// topics; light, dark and narrow.
// `readme.png` is the picture in the docs.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdir } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

import { backendOn, launch, openTab, Server } from "./harness.js";
import { range } from "./scenario.js";

const directory = process.argv[2];
const LOOKS = {
  light: { colorScheme: "light" },
  dark: { colorScheme: "dark" },
  narrow: { colorScheme: "light", viewport: { width: 390, height: 800 } },
};
const SECTIONS = [
  "",
  "topics",
  "dead-letters",
  "triggers",
  "schedules",
  "bindings",
  "streams",
  "kv",
  "usage",
  "connect",
];

/** A view is a page, and what is pressed or typed there. */
const EMPTY_VIEWS = [
  ["topics/jobs"],
  ["topics/jobs", "Search"],
  ["topics/jobs", "Delayed"],
  ["topics/jobs/failing/hook"],
  ["dead-letters/jobs.dlq"],
  ["triggers/hook"],
  ["streams/EVENTS"],
  ["kv/settings"],
  ["kv/settings/theme"],
  ["topics/missing"],
];
const BUSY_VIEWS = [
  ["topics/orders"],
  ["topics/orders", "Search", { "Search the whole topic": "4823" }],
  ["topics/emails", "Delayed (3)"],
  ["topics/invoices"],
  ["topics/orders/failing/fraud"],
  ["dead-letters/emails.dlq"],
  ["dead-letters/emails.dlq", { "Search all dead letters": "SMTP" }, "Select all shown"],
  ["triggers/thumbnails"],
  ["streams/EVENTS"],
  ["kv/settings"],
  ["kv/settings/checkout"],
  ["connect", "Kafka", "Make a credential", "Make"],
  ["connect", "SQS", "Make a credential", "Make"],
  ["api/queue_publish"],
];
const DIALOG_VIEWS = [
  ["topics/orders", "Publish"],
  ["topics/orders", "Settings"],
  ["topics/orders", "Edit"],
  ["topics/orders", "Seek"],
  ["topics/emails", "Take one", "Take"],
  ["triggers", "New trigger"],
  ["triggers/thumbnails", "New secret", "Replace"],
  ["schedules", "Edit"],
  ["bindings", "New binding"],
  ["dead-letters/emails.dlq", "Redrive"],
  ["connect", "Make a credential"],
  ["usage", "Go to…"],
  ["kv", "Keyboard shortcuts"],
];

const order = (number) => ({
  order: 48_200 + number,
  customer: `cus_${(number * 7919 + 50_000).toString(36)}`,
  total: (1999 + ((number * 3571) % 9000)) / 100,
  currency: "EUR",
  items: 1 + (number % 4),
});

async function furnish(tenant, hook) {
  await tenant.put("queue/topic/orders/group/billing", { leaseMs: 600_000 });
  await tenant.put("queue/topic/orders/group/shipping", { maxDeliveries: 5, leaseMs: 600_000 });
  await tenant.publish("orders", range(40).map(order), { headers: { source: "checkout" } });
  await tenant.put("queue/topic/emails/group/default", { maxDeliveries: 1 });
  await tenant.publish(
    "emails",
    range(30).map((number) => ({ to: `user${number}@example.com`, template: "receipt" })),
  );
  const reasons = [
    "SMTP 550: mailbox unavailable",
    "template variable `name` is missing",
    "TimeoutError: no answer from smtp.example.com",
  ];
  for (const [index, { deliveryToken }] of (
    await tenant.consume("emails", { maxMessages: 7 })
  ).entries()) {
    const operation = index % 3 === 2 ? "nack" : "dead-letter";
    await tenant.post(`queue/${operation}`, { deliveryToken, reason: reasons[index % 3] });
  }
  await tenant.publish(
    "emails",
    range(3).map((number) => ({ to: `user${number}@example.com`, template: "reminder" })),
    { delayMs: 86_400_000 },
  );
  for (const [name, topic, paused] of [
    ["thumbnails", "uploads", false],
    ["crm-sync", "signups", false],
    ["digest", "comments", true],
  ]) {
    await tenant.put(`queue/trigger/${name}`, {
      topic,
      paused,
      backoffMs: 600_000,
      target: { kind: "webhook", url: `${hook}/${name}` },
    });
    await tenant.publish(
      topic,
      range(7).map((id) => ({ id })),
    );
  }
  await tenant.put("queue/topic/full", { maxBytes: 10 });
  for (const [name, settings] of [
    ["daily-report", { cron: "0 6 * * mon-fri", timezone: "Europe/Berlin", topic: "reports" }],
    ["cleanup", { cron: "@hourly", topic: "maintenance", paused: true }],
    ["heartbeat", { cron: "@every 10s", topic: "full" }],
  ]) {
    await tenant.put(`queue/schedule/${name}`, { payload: { kind: name }, ...settings });
  }
  await tenant.post("mq/stream", { name: "EVENTS", subjects: ["events.>"], max_age: "7d" });
  await tenant.post("mq/stream", {
    name: "AUDIT",
    subjects: ["audit.*", "logins"],
    storage: "memory",
  });
  await tenant.post("mq/stream/EVENTS/consumer", { durable_name: "analytics" });
  for (const number of range(6)) {
    await tenant.post("pubsub/publish", {
      subject: `events.page.${number}`,
      data: number % 2 ? "plain text" : '{"path": "/pricing"}',
    });
  }
  await tenant.put("queue/topic/invoices", { binding: { backend: "legacy" } });
  await tenant.post("kv/settings", { history: 5 });
  for (const retries of [1, 2, 3]) {
    await tenant.put("kv/settings/checkout", {
      value: JSON.stringify({ retries, methods: ["card", "sepa"] }),
    });
  }
}

/** Gives the orders a Kafka group, and a group with failures, and returns the id of one. */
async function addReaders(tenant) {
  const filter = { headers: { source: ["checkout"] } };
  await tenant.put("queue/topic/orders", { ordered: true, partitions: 3 });
  await tenant.put("queue/topic/orders/group/fraud", { filter });
  const failed = await tenant.consume("orders", { consumerGroup: "fraud", maxMessages: 3 });
  for (const { deliveryToken } of failed) {
    await tenant.post("queue/nack", {
      deliveryToken,
      delayMs: 900_000,
      reason: "ConnectionError: risk.example.com refused the connection",
    });
  }
  const settings = `security.protocol=SASL_PLAINTEXT sasl.mechanism=PLAIN sasl.username=- sasl.password=${tenant.token} auto.offset.reset=earliest`;
  const flags = settings.split(" ").flatMap((setting) => ["-X", setting]);
  execFileSync("kcat", ["-b", server.kafka, ...flags, "-q", "-e", "-G", "warehouse", "orders"]);
  await tenant.publish("orders", range(4).map(order));
  return failed[0].messageId;
}

async function addEmptyThings(tenant, url) {
  await tenant.put("queue/trigger/hook", { topic: "jobs", target: { kind: "webhook", url } });
  await tenant.post("mq/stream", { name: "EVENTS" });
  await tenant.post("kv/settings");
}

/** A minute of orders, with workers that fall behind and catch up. */
async function trade(tenant) {
  let number = 40;
  const held = { billing: [], shipping: [] };
  for (const tick of range(68)) {
    const arrivals = Math.round(14 + 9 * Math.sin(tick / 6));
    await tenant.publish(
      "orders",
      range(arrivals).map(() => order(number++)),
    );
    for (const [consumerGroup, maxMessages] of [
      ["billing", 18],
      ["shipping", 13],
    ]) {
      const deliveryTokens = held[consumerGroup].map(({ deliveryToken }) => deliveryToken);
      if (deliveryTokens.length) await tenant.post("queue/ack-batch", { deliveryTokens });
      held[consumerGroup] = await tenant.consume("orders", { consumerGroup, maxMessages });
    }
    await sleep(800);
  }
}

async function addTopics(tenant) {
  const { total } = await tenant.get("queue/topic?limit=1");
  const names = range(1000 - total).map((number) => `customer-${number}.webhooks`);
  names[0] = "a-very-long-name.".repeat(7) + "end";
  const work = async () => {
    for (let name; (name = names.pop());) {
      await tenant.put(`queue/topic/${name}/group/default`, {});
      if (names.length % 3 === 0) await tenant.publish(name, range(1 + (names.length % 50)));
    }
  };
  await Promise.all(range(8).map(work));
}

async function tour(name, address, views) {
  for (const [look, options] of Object.entries(LOOKS)) {
    const { page, faults } = await openTab(browser, address, options);
    const loaded = () =>
      page.waitForFunction(
        () =>
          document.querySelector("h1, .empty") &&
          ![...document.querySelectorAll(".loading, .status progress")].some((part) =>
            part.checkVisibility(),
          ),
      );
    await loaded();
    for (const view of views) {
      const [route, ...steps] = [view].flat();
      // By way of another page, so that nothing is left of the view before.
      await page.evaluate(
        () =>
          new Promise((resolve) => {
            addEventListener("hashchange", resolve, { once: true });
            location.hash = "#/nowhere";
          }),
      );
      await page.goto(`${server.url}/console/#/${route}`);
      await loaded();
      for (const step of steps) {
        if (typeof step === "string")
          await page.getByRole("button", { name: step, exact: true }).first().click();
        else
          for (const [label, text] of Object.entries(step)) await page.getByLabel(label).fill(text);
        await page.waitForFunction(() => !document.querySelector("[aria-busy]"));
        await loaded();
      }
      if (name === "busy" && route.startsWith("dead-letters/") && !steps.length)
        await page.locator("summary").nth(2).click();
      await page.mouse.move(0, 0);
      const words = [route || "start", ...steps.filter((step) => typeof step === "string")];
      const file = `${name}-${words.join("-").replace(/\W+/g, "-")}-${look}.png`;
      const fullPage = name !== "dialog" && !route.startsWith("api");
      if (fullPage) await page.evaluate(() => scrollTo(0, 0));
      await page.screenshot({ path: join(directory, file), fullPage, animations: "disabled" });
      const isTooWide = () =>
        [...document.querySelectorAll("html, .table")].some(
          (box) => box.scrollWidth > box.clientWidth,
        );
      if (await page.evaluate(isTooWide)) faults.push(`${file} is too wide`);
    }
    faults.forEach((fault) => console.error(fault));
    await page.context().close();
  }
}

await mkdir(directory, { recursive: true });
const hook = createServer(async (request, response) => {
  const { id } = (await json(request)).payload;
  response.writeHead(request.url === "/crm-sync" ? 503 : id === 1 || id === 2 ? 500 : 200).end();
});
await once(hook.listen(0, "127.0.0.1"), "listening");
const broker = await Server.start();
const config = `nats_port = 0\nkafka_port = 0\n${backendOn(broker)}[quotas]\ntopics = 1200`;
const [server, browser] = await Promise.all([Server.start(config), launch()]);
try {
  const busy = server.tenant("acme");
  const hookUrl = `http://127.0.0.1:${hook.address().port}`;
  await furnish(busy, hookUrl);
  const { page } = await openTab(browser, busy.link, { viewport: { width: 1280, height: 900 } });
  await page.goto(`${server.url}/console/#/topics/orders`);
  await trade(busy);
  await page.screenshot({ path: join(directory, "readme.png") });
  await page.context().close();

  await tour("signed-out", `${server.url}/console`, ["", "api"]);
  await tour("empty", server.tenant("newcomer").link, SECTIONS);
  const sparse = server.tenant("sparse");
  await addEmptyThings(sparse, hookUrl);
  await tour("empty", sparse.link, EMPTY_VIEWS);
  const messageId = await addReaders(busy);
  await broker.pause();
  await tour("dialog", busy.link, DIALOG_VIEWS);
  await addTopics(busy);
  await tour("busy", busy.link, [...SECTIONS, ...BUSY_VIEWS, `topics/orders/message/${messageId}`]);
} finally {
  await Promise.all([browser.close(), server.stop(), broker.stop()]);
  hook.close();
}
