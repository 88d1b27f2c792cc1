// What a caller passes is sent as it was meant, or refused before anything is sent.

/** Of a reason, as JSON writes it. */
const MAX_REASON_BYTES = 4096;
/** The objects that `JSON.stringify` writes in full. */
const JSON_KINDS = new Set(["Object", "Array", "String", "Number", "Boolean"]);
const NESTED_BINARY = "binary data; send it as base64 text, or as the whole payload of a queue";

/** The caller's mistake, as against a `TypeError` from its token function or its `fetch`. */
export class InputError extends TypeError {}

/** `JSON.stringify`, but it refuses what that would turn into `{}`, `null` or nothing. */
export function toJson(value: unknown): string {
  try {
    return JSON.stringify(value, checkMember);
  } catch (error) {
    // A cycle.
    if (!(error instanceof TypeError) || error instanceof InputError) throw error;
    throw new InputError(error.message, { cause: error });
  }
}

/** `value` is what `toJSON` has made of the member, if it has that method. */
function checkMember(this: Record<string, unknown>, key: string, value: unknown): unknown {
  if (typeof value === "string" || typeof value === "boolean") return value;
  const flaw = value === undefined && Array.isArray(this) ? "undefined" : flawOf(this[key], value);
  if (flaw === undefined) return value;
  throw new InputError(`${key || "the value"} cannot be sent as JSON: it is ${flaw}`);
}

function flawOf(given: unknown, value: unknown): string | undefined {
  if (value === undefined) return undefined;
  if (typeof value === "number") return Number.isFinite(value) ? undefined : String(value);
  if (typeof value !== "object") return `a ${typeof value}; send it as text`;
  if (value === null) return given instanceof Date ? "an invalid Date" : undefined;
  if (ArrayBuffer.isView(given)) return NESTED_BINARY;
  const kind = Object.prototype.toString.call(value).slice("[object ".length, -1);
  if (JSON_KINDS.has(kind)) return undefined;
  if (kind.endsWith("ArrayBuffer")) return NESTED_BINARY;
  // A class may name itself with `Symbol.toStringTag`, and still be plain data.
  const isOpaque = value instanceof Error || value instanceof Promise || Symbol.iterator in value;
  const isData = !isOpaque && Object.keys(value).length > 0;
  return isData ? undefined : `of the type ${kind}; send a plain object, an array or text`;
}

/** Returns `options` if it is an object: spreading a number or a `Map` would give no option. */
export function asOptions<T extends object>(options: T): T {
  const kind = Object.prototype.toString.call(options);
  if (kind !== "[object Object]") throw new InputError(`options must be an object, not ${kind}`);
  return options;
}

/** Returns `options` unless it has a key that would be ignored. */
export function known<T extends object>(options: T, keys: readonly string[]): T {
  for (const [key, value] of Object.entries(asOptions(options))) {
    if (value !== undefined && !keys.includes(key)) {
      throw new InputError(`${key} is not an option here; there are: ${keys.join(", ")}`);
    }
  }
  return options;
}

/** For settings that may be part of a program's larger ones: refuses `baseUrl` and `timeout`. */
export function refuseNearMisses(options: object, keys: readonly string[]): void {
  const plain = (key: string): string => key.toLowerCase().replace(/[_-]|^base|ms$/g, "");
  const near = Object.entries(options).filter(([given]) => keys.map(plain).includes(plain(given)));
  known(typeof options === "object" ? Object.fromEntries(near) : options, keys);
}

/** For a call whose only option is `signal`. */
export function signalOf(options: { signal?: AbortSignal | undefined }): AbortSignal | undefined {
  return known(options, ["signal"]).signal;
}

/** Spreading a `Map` or a `Headers` would give no header at all. */
export function plainHeaders<T>(headers: Record<string, T> | undefined): Record<string, T> {
  if (Symbol.iterator in Object(headers)) throw new InputError("headers must be a plain object");
  return { ...headers };
}

/** Any value as a reason that the server takes, so that none can prevent a settlement. */
export function reasonText(reason: unknown): string | undefined {
  if (reason === undefined || reason === null) return undefined;
  const encoder = new TextEncoder();
  // The way through UTF-8 replaces half a surrogate pair.
  const whole = new TextDecoder().decode(
    encoder.encode(describe(reason).slice(0, MAX_REASON_BYTES)),
  );
  let [text, bytes] = ["", 0];
  for (const character of whole) {
    bytes += encoder.encode(JSON.stringify(character)).length - '""'.length;
    if (bytes > MAX_REASON_BYTES) break;
    text += character;
  }
  return text || undefined;
}

function describe(reason: unknown): string {
  try {
    const isData = typeof reason === "object" && !(reason instanceof Error);
    const text: unknown = isData ? JSON.stringify(reason) : reason;
    return String(text);
  } catch {
    return "";
  }
}
