// `work TOPIC[,TOPIC...] CONCURRENCY [LEASE_MS]` or `read TOPIC`. See handler.sh.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { Buslane } from "buslane";

const cycle = {};
cycle.self = cycle;
const REASONS = { long: '"\0é'.repeat(100_000), broken: "\ud800", number: 404, odd: cycle };

async function handle({ payload, deliveryCount, topic, partitionKey = "none" }, lease) {
  const [name, action] = payload.split(" ");
  appendFileSync("started", `${name} ${deliveryCount} ${process.pid} ${topic} ${partitionKey}\n`);
  while (existsSync(`hold-${name}`)) await sleep(50);
  if (action === "fail") throw new Error("it failed");
  if (action === "fail-oddly") throw REASONS[name];
  if (action === "exit") throw undefined;
  if (action === "reject") await lease.deadLetter(REASONS[name] ?? name);
  if (action === "children") {
    const child = spawn("sleep", ["600"]);
    child.kill("SIGTERM");
    assert.deepEqual(await once(child, "exit"), [null, "SIGTERM"]);
  }
}

const [mode, topic, concurrency, lease] = process.argv.slice(2);
const { queue } = new Buslane();
if (mode === "work") {
  const options = { concurrency: Number(concurrency), leaseMs: lease && Number(lease) };
  const worker = queue.work(topic.includes(",") ? topic.split(",") : topic, handle, options);
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => void worker.stop());
  await worker.done;
} else {
  for await (const { payload } of queue.subscribe(topic, { fromBeginning: true })) {
    console.log(payload);
  }
}
