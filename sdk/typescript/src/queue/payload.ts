// Raw bytes travel in JSON as a string beside an `encoding`.

import { InputError } from "../input.js";
import type { Encoding } from "./types.js";

interface Carrier {
  payload?: unknown;
  encoding?: Encoding | undefined;
}

/** Well below the number of arguments that a call may have. */
const CHUNK_BYTES = 8192;

/**
 * The raw bytes that the payload of a message, a webhook's body or a schedule stands for. Throws a
 * `TypeError` if it has no `encoding`.
 */
export function payloadBytes({ payload, encoding }: Carrier): Uint8Array {
  if (encoding === "none") return new Uint8Array();
  if (typeof payload !== "string" || (encoding !== "text" && encoding !== "base64")) {
    throw new InputError("the payload is JSON, and not raw bytes");
  }
  if (encoding === "text") return new TextEncoder().encode(payload);
  const binary = atob(payload);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}

/**
 * Only a `Blob` has to be awaited. Any other payload is read before its call first yields, so the
 * caller may change it afterwards.
 */
export function hasBlob({ payload }: Carrier): boolean {
  return payload instanceof Blob;
}

/** `encoded`, for a payload that may be a `Blob`. */
export async function encodedBlob<T extends Carrier>(given: T): Promise<T> {
  const { payload } = given;
  return encoded(
    payload instanceof Blob ? { ...given, payload: await payload.arrayBuffer() } : given,
  );
}

/** With a binary payload as base64. */
export function encoded<T extends Carrier>(given: T): T {
  const bytes = bytesIn(given.payload);
  if (!bytes) return given;
  if ((given.encoding ?? "base64") !== "base64") {
    throw new InputError("that encoding is for a string; binary data needs none");
  }
  let binary = "";
  for (let start = 0; start < bytes.length; start += CHUNK_BYTES) {
    binary += String.fromCharCode(...bytes.subarray(start, start + CHUNK_BYTES));
  }
  return { ...given, payload: btoa(binary), encoding: "base64" };
}

function bytesIn(payload: unknown): Uint8Array | undefined {
  if (ArrayBuffer.isView(payload)) {
    return new Uint8Array(payload.buffer, payload.byteOffset, payload.byteLength);
  }
  // `instanceof` would miss one from another realm, such as a test runner's.
  const isBuffer = Object.prototype.toString.call(payload).endsWith("ArrayBuffer]");
  return isBuffer ? new Uint8Array(payload as ArrayBuffer) : undefined;
}
