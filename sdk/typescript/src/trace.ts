// W3C trace context. A worker sets it for each delivery, and the transport sends it.

import type * as hooks from "node:async_hooks";

export interface TraceContext {
  /** A W3C `traceparent`. A malformed one is ignored. */
  traceparent?: string | undefined;
  /** Counts only beside a `traceparent`. */
  tracestate?: string | undefined;
}

/** In a constant, so that a bundler for a runtime without it does not look for it. */
const HOOKS_MODULE = "node:async_hooks";
const TRACEPARENT = /^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]*)?$/;
const TRACESTATE = /^[\t -~]+$/;

let storage: hooks.AsyncLocalStorage<TraceContext> | undefined;

/** Makes `withTrace` work, if the runtime has `AsyncLocalStorage`. A browser has none. */
export async function loadTraceStorage(): Promise<void> {
  if (storage || typeof process === "undefined") return;
  const loaded = (await import(HOOKS_MODULE).catch(() => undefined)) as typeof hooks | undefined;
  if (loaded) storage ??= new loaded.AsyncLocalStorage();
}

/** Runs `work` so that the calls which it makes, at once or later, carry this context. */
export function withTrace<T>({ traceparent, tracestate }: TraceContext, work: () => T): T {
  // Once used, the storage slows every promise of the process, so untraced work leaves it alone.
  if (!storage || (!traceparent && !storage.getStore())) return work();
  return storage.run({ traceparent, tracestate }, work);
}

/** The headers for the given context, or else for that of the delivery being handled. */
export function traceHeaders(given: TraceContext = {}): Record<string, string> {
  return headersOf(given) ?? headersOf(storage?.getStore() ?? {}) ?? {};
}

/** Leaves out what is malformed, as the standard asks, so that tracing never fails a call. */
function headersOf({ traceparent, tracestate }: TraceContext): Record<string, string> | undefined {
  if (!traceparent || !TRACEPARENT.test(traceparent)) return undefined;
  return tracestate && TRACESTATE.test(tracestate) ? { traceparent, tracestate } : { traceparent };
}
