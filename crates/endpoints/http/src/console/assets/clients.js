// What each kind of client needs to reach this server: variables, and lines that use them.

import { shellWord } from "./format.js";

/** @import { Credential, Endpoints } from "./types.js" */

/**
 * @typedef {object} Setting
 * @property {URL} root The API, as this browser reaches it.
 * @property {Endpoints} endpoints
 * @property {Partial<Credential>} credential Empty until one is made.
 * @property {string} topic A name within the credential's prefix.
 * @property {boolean} publishes Whether the credential may, like the next two.
 * @property {boolean} consumes
 * @property {boolean} reads
 */

/**
 * @typedef {object} Recipe
 * @property {string} about
 * @property {string} [unavailable] Why this server cannot be reached so.
 * @property {Record<string, string | undefined>} [variables] One without a value is yet to be made.
 * @property {(string | false)[]} [lines]
 */

/** @param {Recipe["variables"]} variables */
export const exportLines = (variables = {}) =>
  Object.entries(variables)
    .map(([name, value]) => `export ${name}=${value ? shellWord(value) : "…"}`)
    .join("\n");

/** @param {URL} root */
const base = (root) => root.href.replace(/\/$/, "");

/** @param {Setting} setting */
const httpVariables = ({ root, credential }) => ({
  BUSLANE_URL: base(root),
  BUSLANE_TOKEN: credential.token,
});

/** @type {(setting: Setting) => Recipe} */
function curl(setting) {
  const { topic, publishes, consumes, reads } = setting;
  /** @param {object} body */
  const data = (body) => `-d ${shellWord(JSON.stringify(body))}`;
  return {
    about: "The HTTP API. The ack needs jq.",
    variables: httpVariables(setting),
    lines: [
      'api() {\n  curl -sS -H "Authorization: Bearer $BUSLANE_TOKEN" \\',
      '    "$BUSLANE_URL/v1/queue/$1" "${@:2}"\n}',
      publishes && `api publish ${data({ topic, payload: { hello: "world" } })}`,
      consumes && `JOB=$(api consume ${data({ topic, waitMs: 30000 })}); echo "$JOB"`,
      consumes && `api ack -d "$(jq '.messages[0] | {deliveryToken}' <<<"$JOB")"`,
      reads && !consumes && `api ${shellWord(`topic/${encodeURIComponent(topic)}/message`)}`,
    ],
  };
}

/** @type {(setting: Setting) => Recipe} */
function python(setting) {
  const { publishes, consumes, reads } = setting;
  const topic = JSON.stringify(setting.topic);
  return {
    about: "The Python SDK, in sdk/python of buslane's source.",
    variables: httpVariables(setting),
    lines: [
      "from buslane import Client\n\nwith Client() as bus:",
      publishes && `    bus.queue.publish(${topic}, {"hello": "world"})`,
      consumes && `    bus.queue.work(${topic}, lambda job: print(job.payload))  # until Ctrl+C`,
      reads && !consumes && `    print(bus.queue.read(${topic}).messages)`,
    ],
  };
}

/** @type {(setting: Setting) => Recipe} */
function typescript(setting) {
  const { publishes, consumes, reads } = setting;
  const topic = JSON.stringify(setting.topic);
  return {
    about: "The TypeScript SDK, in sdk/typescript of buslane's source.",
    variables: httpVariables(setting),
    lines: [
      'import { Buslane } from "buslane";\n\nconst bus = new Buslane();',
      publishes && `await bus.queue.publish(${topic}, { hello: "world" });`,
      consumes && `await bus.queue.work(${topic}, (job) => console.log(job.payload)).done;`,
      reads && !consumes && `console.log(JSON.stringify(await bus.queue.read(${topic})));`,
    ],
  };
}

/** @type {(setting: Setting) => Recipe} */
function nats({
  root,
  endpoints: { nats, natsWebsocket },
  credential,
  topic,
  publishes,
  reads,
  consumes,
}) {
  const about =
    "Any NATS client, here the nats command. It sees subjects, streams and buckets, and not queue topics.";
  if (!nats && !natsWebsocket) {
    return {
      about,
      unavailable:
        "This server takes no NATS clients. Your operator can turn on --nats-port or --nats-websocket.",
    };
  }
  const url = nats
    ? `${nats.tls ? "tls" : "nats"}://${root.hostname}:${nats.port}`
    : base(root).replace(/^http/, "ws");
  const command = `nats --token "$BUSLANE_TOKEN"${nats?.tlsFirst ? " --tlsfirst" : ""}`;
  return {
    about,
    variables: { NATS_URL: url, BUSLANE_TOKEN: credential.token },
    lines: [
      consumes && `${command} sub ${shellWord(topic)}${publishes ? " --count 1 &" : ""}`,
      publishes && consumes && "sleep 1  # a subject keeps nothing, so the subscriber goes first",
      publishes && `${command} pub ${shellWord(topic)} '{"hello": "world"}'`,
      reads && !consumes && `${command} stream ls`,
    ],
  };
}

/** @type {(setting: Setting) => Recipe} */
function sqs({ root, credential, topic, publishes, consumes, reads }) {
  const about =
    "Any Amazon SQS client, here the AWS command. A queue is the topic of the same name, and the credential is a key pair.";
  const prefix =
    root.pathname === "/"
      ? ""
      : " SQS requests sign their path, so the proxy must pass it on unchanged.";
  return {
    about: about + prefix,
    variables: {
      AWS_ENDPOINT_URL: base(root),
      AWS_DEFAULT_REGION: "us-east-1",
      AWS_ACCESS_KEY_ID: credential.accessKeyId,
      AWS_SECRET_ACCESS_KEY: credential.secretAccessKey,
    },
    lines: [
      'sqs() { aws --endpoint-url "$AWS_ENDPOINT_URL" sqs "$@"; }',
      (publishes || consumes) &&
        `QUEUE=$(sqs create-queue --queue-name ${shellWord(topic)} --output text)`,
      publishes && `sqs send-message --queue-url "$QUEUE" --message-body '{"hello": "world"}'`,
      consumes && 'sqs receive-message --queue-url "$QUEUE" --wait-time-seconds 20',
      reads && !consumes && "sqs list-queues",
    ],
  };
}

/** @type {(setting: Setting) => Recipe} */
function kafka({ root, endpoints: { kafka }, credential, topic, publishes, reads }) {
  const about =
    "Any Kafka client, here kcat. It logs in with SASL PLAIN, and the token is the password.";
  if (!kafka) {
    return {
      about,
      unavailable: "This server takes no Kafka clients. Your operator can turn on --kafka-port.",
    };
  }
  return {
    about,
    variables: {
      KAFKA_BROKER: `${kafka.host ?? root.hostname}:${kafka.port}`,
      BUSLANE_TOKEN: credential.token,
    },
    lines: [
      `kafka() {\n  kcat -b "$KAFKA_BROKER" -X security.protocol=${kafka.tls ? "SASL_SSL" : "SASL_PLAINTEXT"} \\`,
      "    -X sasl.mechanism=PLAIN -X sasl.username=- \\",
      '    -X sasl.password="$BUSLANE_TOKEN" "$@"\n}',
      publishes && `echo '{"hello": "world"}' | kafka -P -t ${shellWord(topic)}`,
      reads && `kafka -C -t ${shellWord(topic)} -e`,
    ],
  };
}

/** @type {Record<string, (setting: Setting) => Recipe>} */
export const CLIENTS = {
  curl,
  Python: python,
  TypeScript: typescript,
  NATS: nats,
  SQS: sqs,
  Kafka: kafka,
};
