// The examples of the API reference. A schema cannot say which fields a new object needs or what
// must exist first, so that is written here. `tests/browser/reference.test.js` runs every one.

/**
 * @typedef {object} Example
 * @property {unknown} [body] Without it, the smallest body that the schema allows.
 * @property {Record<string, string>} [parameters] In the path, in place of the usual ones.
 * @property {string} [query]
 * @property {string[]} [after] The operations whose examples must run first, in order.
 * @property {string} [note]
 */

/** Every object has this name, so that a copied delete or purge hits nothing of value. */
const NAME = "demo";

/** Words that stand for a field of the answer to the last example in `after`. */
export const PLACEHOLDERS = new Map([
  ["DELIVERY_TOKEN", "deliveryToken"],
  ["MESSAGE_ID", "messageId"],
]);

/** @type {Record<string, string>} The path parameters that are not a name. */
const PARAMETERS = { key: "theme", seq: "1", messageId: "MESSAGE_ID" };

const topic = NAME;
const payload = { resize: 7 };
const deliveryToken = "DELIVERY_TOKEN";
const subjects = [`${NAME}.>`];

const published = ["queue_publish"];
const leased = [...published, "queue_consume"];
const deadLettered = [...leased, "queue_dead_letter"];
const stored = ["create_stream", "publish"];
const withConsumer = ["create_stream", "create_consumer"];
const withKey = ["create_bucket", "put_key"];

/** @type {Record<string, Example>} By operation id. */
const EXAMPLES = {
  queue_publish: { body: { topic, payload } },
  queue_publish_batch: { body: { topic, messages: [{ payload }, { payload: { resize: 8 } }] } },
  queue_consume: { body: { topic, waitMs: 5000 }, after: published },
  queue_ack: { body: { deliveryToken }, after: leased },
  queue_ack_batch: { body: { deliveryTokens: [deliveryToken] }, after: leased },
  queue_nack: { body: { deliveryToken, delayMs: 5000, reason: "timed out" }, after: leased },
  queue_extend: { body: { deliveryToken, leaseMs: 60000 }, after: leased },
  queue_dead_letter: { body: { deliveryToken, reason: "no such image" }, after: leased },
  queue_redrive: { body: { topic: `${topic}.dlq` }, after: deadLettered },
  queue_discard: { body: { topic: `${topic}.dlq`, reason: "no such image" }, after: deadLettered },
  count_dead_letters: { parameters: { topic: `${topic}.dlq` }, after: deadLettered },

  put_topic: { body: { retentionMs: 86400000 } },
  get_topic: { after: published },
  delete_topic: { after: published },
  read_topic: { query: "limit=10", after: published },
  stream_topic: { query: "fromBeginning=true", after: published, note: "It runs until stopped." },
  get_queue_message: { after: published },
  delete_queue_message: { after: published },

  put_group: { body: { leaseMs: 60000, maxDeliveries: 5 } },
  get_group: { after: ["put_group"] },
  delete_group: { after: ["put_group"] },
  seek_group: { body: { to: "beginning" }, after: ["put_group"] },
  list_failing: { after: ["put_group"] },
  retry_failing: { after: ["put_group"] },

  put_schedule: { body: { cron: "0 6 * * *", timezone: "Europe/Berlin", topic, payload } },
  get_schedule: { after: ["put_schedule"] },
  run_schedule: { after: ["put_schedule"] },
  delete_schedule: { after: ["put_schedule"] },

  put_trigger: {
    body: { topic, target: { kind: "webhook", url: "https://example.com/hook" }, paused: true },
    note: "To have it call you, give your own `url` and set `paused` to `false`.",
  },
  get_trigger: { after: ["put_trigger"] },
  list_trigger_attempts: { after: ["put_trigger"] },
  rotate_trigger_secret: { after: ["put_trigger"] },
  delete_trigger: { after: ["put_trigger"] },

  publish: { body: { subject: `${NAME}.created`, data: "hello" } },
  request: {
    body: { subject: "prices.quote", data: "apples" },
    note: "A NATS client of your org must answer on that subject.",
  },

  create_stream: { body: { name: NAME, subjects } },
  get_stream: { after: ["create_stream"] },
  update_stream: { body: { name: NAME, subjects, max_age: "7d" }, after: ["create_stream"] },
  purge_stream: { body: { filter: `${NAME}.created` }, after: stored },
  delete_stream: { after: ["create_stream"] },
  read_messages: { query: "seq=1", after: stored },
  delete_message: { after: stored },

  create_consumer: { body: { durable_name: NAME }, after: ["create_stream"] },
  list_consumers: { after: withConsumer },
  get_consumer: { after: withConsumer },
  delete_consumer: { after: withConsumer },
  pull: { body: { batch: 10 }, after: [...withConsumer, "publish"] },

  create_bucket: { body: { history: 5 } },
  delete_bucket: { after: ["create_bucket"] },
  put_key: { body: { value: "dark" }, after: ["create_bucket"] },
  list_keys: { after: withKey },
  get_key: { after: withKey },
  get_key_history: { after: withKey },
  delete_key: { after: withKey },

  mint_token: { body: { scopes: ["publish"], prefix: NAME, ttl: "15m" } },
};

/**
 * @param {string} id
 * @param {string} route As in the description, such as `/v1/kv/{bucket}`.
 * @returns {Example & { path: string }}
 */
export function exampleOf(id, route) {
  const example = EXAMPLES[id] ?? {};
  const values = { ...PARAMETERS, ...example.parameters };
  const path = route.slice(1).replace(/\{(\w+)\}/g, (_, name) => values[name] ?? NAME);
  return { ...example, path: example.query ? `${path}?${example.query}` : path };
}
