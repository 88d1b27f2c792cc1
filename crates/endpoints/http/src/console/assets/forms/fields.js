// Fields that several forms have.

import { headerLines, parseFilter, parseHeaders } from "../format.js";

/** @import { Filter } from "../types.js" */
/** @import { Field } from "../ui/dialog.js" */

/** @type {Field} */
export const HEADERS_FIELD = {
  name: "headers",
  label: "Headers",
  rows: 2,
  placeholder: "Name: value",
  parse: parseHeaders,
};

/** @type {Field} */
export const STORAGE_FIELD = {
  name: "storage",
  label: "Storage",
  half: true,
  choices: { file: "On disk", memory: "In memory" },
};

/** @type {Field} */
export const START_FIELD = {
  name: "startAt",
  label: "Start at",
  half: true,
  choices: { beginning: "The oldest message", new: "New messages" },
};

/** @type {Field} */
export const KEY_FIELD = {
  name: "partitionKey",
  label: "Partition key",
  half: true,
  placeholder: "None",
};

/**
 * @param {Filter} [filter]
 * @returns {Field}
 */
export const filterField = (filter) => ({
  name: "filter",
  label: "Only messages with the headers",
  rows: 2,
  value: filter && headerLines(filter.headers),
  placeholder: "type: order.*",
  hint: "Blank for all. Repeat a name to allow several values. A value may end in *.",
  cleared: null,
  parse: parseFilter,
});

/**
 * The fields `payload` and `encoding`, whose values go to `payloadJson`.
 * @param {{ payload: string, encoding?: string }} [message] Its payload is JSON text.
 * @returns {Field[]}
 */
export function payloadFields({ payload, encoding } = { payload: '{"hello": "world"}' }) {
  return [
    {
      name: "payload",
      label: "Payload",
      rows: 5,
      required: true,
      value: encoding ? JSON.parse(payload) : payload,
      hint: "It is sent exactly as written.",
    },
    {
      name: "encoding",
      label: "Written as",
      half: true,
      value: encoding,
      choices: { "": "JSON", text: "Plain text", base64: "Base64" },
    },
  ];
}

/**
 * @param {string} text
 * @param {string} [encoding]
 */
export function payloadJson(text, encoding) {
  if (encoding) return JSON.stringify(encoding === "base64" ? text.replace(/\s/g, "") : text);
  try {
    JSON.parse(text);
    return text.trim();
  } catch (cause) {
    const place = String(cause).match(/line \d+ column \d+/);
    const where = place ? ` at ${place[0]}` : "";
    throw new Error(`Payload: this is not JSON${where}. Correct it, or send it as plain text`, {
      cause,
    });
  }
}
