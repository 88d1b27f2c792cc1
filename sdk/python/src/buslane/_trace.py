"""W3C trace context. A worker sets it for each delivery, and the transport sends it."""

import re
from collections.abc import Mapping
from contextvars import ContextVar

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]*)?")
_TRACESTATE = re.compile(r"[!-~]([\t -~]*[!-~])?")

current_trace: ContextVar[Mapping[str, str] | None] = ContextVar("buslane_trace", default=None)


def trace_headers(traceparent: str | None, tracestate: str | None) -> dict[str, str]:
    """Leaves out what is malformed, as the standard asks, so that tracing never fails a call."""
    if not (traceparent and _TRACEPARENT.fullmatch(traceparent)):
        return {}
    if not (tracestate and _TRACESTATE.fullmatch(tracestate)):
        return {"traceparent": traceparent}
    return {"traceparent": traceparent, "tracestate": tracestate}
