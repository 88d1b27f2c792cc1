// Follows a subject and a key with nats.js over WebSocket. README.md says how to run it.
// Whatever comes from the bus is set as textContent, so it can never become markup.

import { Kvm } from "@nats-io/kv";
import { tokenAuthenticator, wsconnect } from "@nats-io/nats-core";

const MESSAGES_KEPT = 100;

const element = (id) => document.getElementById(id);
const field = (id) => element(id).value.trim();
const show = (id, text) => (element(id).textContent = text);

async function showMessages(subscription) {
  const list = element("messages");
  for await (const message of subscription) {
    const item = document.createElement("li");
    item.textContent = `${message.subject}: ${message.string()}`;
    list.prepend(item);
    list.children[MESSAGES_KEPT]?.remove();
  }
}

async function showValue(watch) {
  for await (const entry of watch) show("value", entry.operation === "PUT" ? entry.string() : "");
}

async function showStatus(connection) {
  for await (const { type } of connection.status()) {
    if (type === "disconnect") show("status", "Reconnecting");
    if (type === "reconnect") show("status", "Connected");
  }
}

/** Runs until the connection ends for good, or something is refused. */
async function follow() {
  const connection = await wsconnect({
    servers: field("server"),
    // This is asked at every login. A real page would keep a fresh token from its backend here.
    authenticator: tokenAuthenticator(() => field("token")),
  });
  try {
    const bucket = await new Kvm(connection).open(field("bucket"));
    const watch = await bucket.watch({ key: field("key") });
    const subscription = connection.subscribe(field("subject"));
    await Promise.all([
      showMessages(subscription),
      showValue(watch),
      showStatus(connection),
      connection.flush().then(() => show("status", "Connected")),
      connection.closed().then((error) => Promise.reject(error ?? new Error("closed"))),
    ]);
  } finally {
    await connection.close();
  }
}

document.querySelector("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const button = document.querySelector("button");
  button.disabled = true;
  show("status", "Connecting");
  await follow().catch((error) => show("status", `Not connected: ${error.message}`));
  button.disabled = false;
});
