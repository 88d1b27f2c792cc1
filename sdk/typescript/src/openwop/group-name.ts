import { NotFoundError } from "../errors.js";
import type { Queue } from "../queue/queue.js";

const PLAIN = /^[\w-]{1,64}$/;
const DOTTED = /^(?=.{1,64}$)[\w-]+(\.[\w-]+)+$/;
const READABLE_LENGTH = 47;

/**
 * A consumer group for a workflow id, which may hold characters that a group's name may not. An id
 * that is a valid name with no dot stays as it is. Any other ends in a hash, so that two ids share
 * no group. Groups are stored under these names, so the mapping must never change.
 */
export function groupName(workflowId: string): string {
  if (PLAIN.test(workflowId)) return workflowId;
  const readable = workflowId.replace(/[^\w-]/g, "_").slice(0, READABLE_LENGTH);
  return `${readable}-${fnv1a(workflowId).toString(16).padStart(16, "0")}`;
}

/** A second group for one workflow would run all that the topic still holds again. */
export async function groupFor(queue: Queue, topic: string, workflowId: string): Promise<string> {
  const hashed = groupName(workflowId);
  if (!DOTTED.test(workflowId)) return hashed;
  try {
    await queue.getGroup(topic, hashed);
    return hashed;
  } catch (error) {
    if (error instanceof NotFoundError) return workflowId;
    throw error;
  }
}

function fnv1a(text: string): bigint {
  let hash = 0xcbf29ce484222325n;
  for (const byte of new TextEncoder().encode(text)) {
    hash = BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n);
  }
  return hash;
}
