// Whether some part of the page shows figures that the server has stopped confirming.

/** Fires `change` when that begins and when it ends. */
export const stalenessEvents = new EventTarget();

const staleParts = new Set();

export const isStale = () => staleParts.size > 0;

/**
 * @param {object} part
 * @param {boolean} stale
 */
export function setStale(part, stale) {
  const before = isStale();
  if (stale) staleParts.add(part);
  else staleParts.delete(part);
  if (isStale() !== before) stalenessEvents.dispatchEvent(new Event("change"));
}
