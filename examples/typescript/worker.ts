// Works the topic "emails" until SIGINT or SIGTERM. README.md says how to run it.

import { Buslane } from "buslane";

interface Email {
  to?: string;
}

// It reads BUSLANE_URL and BUSLANE_TOKEN.
const bus = new Buslane();

const worker = bus.queue.work<Email | null>(
  "emails",
  async ({ payload }, lease) => {
    // Throwing would retry the message, and no retry can mend this one.
    if (!payload?.to) return lease.deadLetter("no recipient");
    console.log(`sent to ${payload.to}`);
  },
  8,
);

for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => void worker.stop());
await worker.done;
