const VALID = /^[\w-]{1,64}$/;
const READABLE_LENGTH = 47;

/**
 * A consumer group for a workflow id, which may hold characters that a group's name may not. An id
 * that is a valid name stays as it is. Any other ends in a hash, so that two ids share no group.
 * Groups are stored under these names, so the mapping must never change.
 */
export function groupName(workflowId: string): string {
  if (VALID.test(workflowId)) return workflowId;
  const readable = workflowId.replace(/[^\w-]/g, "_").slice(0, READABLE_LENGTH);
  return `${readable}-${fnv1a(workflowId).toString(16).padStart(16, "0")}`;
}

function fnv1a(text: string): bigint {
  let hash = 0xcbf29ce484222325n;
  for (const byte of new TextEncoder().encode(text)) {
    hash = BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n);
  }
  return hash;
}
