// The part of an OpenWOP host that concerns buslane: one `ctx.queueBus` per tenant, and a trigger
// for each workflow that starts with `core.messaging.consume`. A few lines stand in for the host's
// engine. README.md says how to run it.

import {
  Buslane,
  type ConsumeTriggerData,
  createQueueBus,
  groupName,
  type QueueBus,
} from "buslane";

const WORKFLOW_ID = "vendor.acme.orders";

interface NodeContext {
  queueBus: QueueBus;
  triggerData: ConsumeTriggerData;
}

/** consume "orders", then publish to "invoices" and ack, or dead-letter an order with no total. */
async function invoiceWorkflow({ queueBus, triggerData }: NodeContext): Promise<void> {
  const { payload, messageId } = triggerData;
  const total = (payload as { total?: unknown } | null)?.total;
  if (typeof total !== "number") {
    await queueBus.deadLetter({ messageId, reason: "no total" });
    return;
  }
  // If the host dies before the ack, the order comes back, and this keeps it to one invoice.
  await queueBus.publish({ topic: "invoices", payload: { total }, dedupId: messageId });
  await queueBus.ack({ messageId });
}

// The token alone decides whose messages a queueBus reaches, so each tenant gets its own.
const tokens = JSON.parse(process.env.TENANT_TOKENS ?? "{}") as Record<string, string>;
if (Object.keys(tokens).length === 0) throw new Error('set TENANT_TOKENS to {"tenant": "token"}');

const triggers = Object.entries(tokens).map(([tenant, token]) => {
  const client = new Buslane({ token });
  const trigger = createQueueBus(client, { protocolVersion: 2 }).consumeTrigger(
    { topic: "orders", consumerGroup: groupName(WORKFLOW_ID), concurrency: 8 },
    async (triggerData, { queueBus }) => {
      await invoiceWorkflow({ queueBus, triggerData });
      console.log(`${tenant}: ran for ${triggerData.messageId}`);
    },
  );
  // One tenant's refused token must not end the host.
  trigger.done.catch((error: unknown) => {
    console.error(`${tenant}: the trigger stopped:`, error);
  });
  return trigger;
});

for (const signal of ["SIGINT", "SIGTERM"]) {
  process.once(signal, () => {
    for (const trigger of triggers) void trigger.stop();
  });
}
