// Waiting that ends early when the page is left.

/**
 * @param {number} milliseconds
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
export function pause(milliseconds, signal) {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve();
    const timer = setTimeout(finish, milliseconds);
    signal.addEventListener("abort", finish);
    function finish() {
      clearTimeout(timer);
      signal.removeEventListener("abort", finish);
      resolve();
    }
  });
}

/**
 * A hidden tab asks nothing of the server.
 * @param {AbortSignal} signal
 */
export async function untilVisible(signal) {
  while (document.hidden && !signal.aborted) await pause(250, signal);
}
