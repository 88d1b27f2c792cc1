// JSON as text. `JSON.parse` rounds big numbers and reorders keys, so payloads never go through it.

const PUNCTUATION = "{}[]:,";
const WHITESPACE = " \t\r\n";
/** Deeper levels are indented no further, so that layout cannot multiply a payload's size. */
const MAX_INDENT = 16;

/**
 * The start and end of each token. The text may be cut short.
 * @param {string} text
 * @returns {Generator<[number, number]>}
 */
function* tokens(text) {
  const ends = PUNCTUATION + WHITESPACE;
  for (let at = 0; at < text.length;) {
    const start = at;
    const first = text.charAt(at++);
    if (WHITESPACE.includes(first)) continue;
    if (first === '"') {
      while (at < text.length && text[at] !== '"') at += text[at] === "\\" ? 2 : 1;
      at++;
    } else if (!PUNCTUATION.includes(first)) {
      while (at < text.length && !ends.includes(text.charAt(at))) at++;
    }
    yield [start, at];
  }
}

/**
 * Parses an answer, leaving each message's `payload` as its JSON text.
 * @param {string} text
 * @param {number} level How deep the messages lie: 1 for one alone, 3 in `{"messages": […]}`.
 * @returns {any}
 */
export function parseKeepingPayloads(text, level) {
  let [quoted, copied, depth, payloadStart, previous] = ["", 0, 0, 0, 0];
  for (const [start, end] of tokens(text)) {
    const token = text.charAt(start);
    if (depth === level && token === ":" && text.startsWith('"payload"', previous)) {
      payloadStart = end;
    } else if (depth === level && payloadStart && ",}".includes(token)) {
      quoted += text.slice(copied, payloadStart);
      quoted += JSON.stringify(text.slice(payloadStart, start).trim());
      [copied, payloadStart] = [start, 0];
    }
    if ("{[".includes(token)) depth++;
    if ("}]".includes(token)) depth--;
    previous = start;
  }
  return JSON.parse(quoted + text.slice(copied));
}

/** @param {string} text */
export function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/**
 * The same tokens, indented, each with the kind that colours it.
 * @param {string} text
 * @returns {Generator<["key" | "string" | "literal" | "plain", string]>}
 */
export function* layOut(text) {
  const all = [...tokens(text)].map(([start, end]) => text.slice(start, end));
  let depth = 0;
  const newLine = () => "\n" + "  ".repeat(Math.min(depth, MAX_INDENT));
  for (const [index, token] of all.entries()) {
    const [before, after] = [all[index - 1], all[index + 1]];
    if (token === "{" || token === "[") {
      depth++;
      yield ["plain", after === "}" || after === "]" ? token : token + newLine()];
    } else if (token === "}" || token === "]") {
      depth--;
      yield ["plain", before === "{" || before === "[" ? token : newLine() + token];
    } else if (token === "," || token === ":") {
      yield ["plain", token + (token === "," ? newLine() : " ")];
    } else if (token.startsWith('"')) {
      yield [after === ":" ? "key" : "string", token];
    } else {
      yield ["literal", token];
    }
  }
}

/**
 * A request's body, with a payload's JSON text as it is.
 * @param {object} fields
 * @param {string} payload
 */
export function withPayload(fields, payload) {
  const rest = JSON.stringify(fields).slice(1);
  return `{"payload":${payload}${rest === "}" ? "" : ","}${rest}`;
}
