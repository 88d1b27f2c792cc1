//! W3C trace context, and the spans that are exported once a tracer has been given.

use std::borrow::Cow;
use std::sync::OnceLock;

use opentelemetry::global::{BoxedSpan, BoxedTracer};
pub use opentelemetry::trace::SpanKind;
use opentelemetry::trace::{
    Span as _, SpanContext, SpanId, Status, TraceContextExt as _, TraceFlags, TraceId, Tracer as _,
};
use opentelemetry::{Context, KeyValue, Value};

/// The header that names a trace, and the caller's span in it.
pub const TRACEPARENT: &str = "traceparent";
/// The header with what tracing vendors add to that.
pub const TRACESTATE: &str = "tracestate";
/// The least that the standard asks everybody to pass on.
const MAX_STATE_BYTES: usize = 512;

static TRACER: OnceLock<BoxedTracer> = OnceLock::new();

/// A place in a trace, as the headers `traceparent` and `tracestate` give it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceContext {
    trace: TraceId,
    span: SpanId,
    flags: u8,
    state: Option<String>,
}

impl TraceContext {
    /// `None` if `parent` is malformed. A `state` that is too long or not plain text is dropped.
    pub fn parse(parent: &str, state: Option<&str>) -> Option<Self> {
        let mut parts = parent.split('-');
        let mut field = |digits: usize| {
            let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            let part = parts
                .next()
                .filter(|it| it.len() == digits && it.bytes().all(is_digit));
            u128::from_str_radix(part?, 16).ok()
        };
        let (version, trace, span, flags) = (field(2)?, field(32)?, field(16)?, field(2)?);
        // A later version may add fields.
        let is_whole = version != 0xff && (version > 0 || parts.next().is_none());
        let is_plain = |state: &&str| {
            (1..=MAX_STATE_BYTES).contains(&state.len())
                && state.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        };
        (is_whole && trace != 0 && span != 0).then(|| Self {
            trace: trace.into(),
            span: (span as u64).into(),
            flags: flags as u8,
            state: state.filter(is_plain).map(str::to_owned),
        })
    }

    /// The value of `traceparent`.
    pub fn parent(&self) -> String {
        format!("00-{}-{}-{:02x}", self.trace, self.span, self.flags)
    }

    /// The value of `tracestate`.
    pub fn state(&self) -> Option<&str> {
        self.state.as_deref()
    }
}

/// Has spans made from now on. Only the first call counts.
pub fn export_with(tracer: BoxedTracer) {
    drop(TRACER.set(tracer));
}

/// A span that ends, and is exported, when it is dropped.
pub struct Span(BoxedSpan);

impl Span {
    /// Begins a span beneath `context`, and moves that on to it. `None` unless spans are exported.
    #[inline]
    pub fn start(
        name: impl FnOnce() -> Cow<'static, str>,
        kind: SpanKind,
        context: &mut Option<TraceContext>,
    ) -> Option<Box<Self>> {
        let tracer = TRACER.get()?;
        let parent = context.as_ref().map_or_else(Context::new, |parent| {
            let flags = TraceFlags::new(parent.flags);
            let remote =
                SpanContext::new(parent.trace, parent.span, flags, true, Default::default());
            Context::new().with_remote_span_context(remote)
        });
        let span =
            (tracer.span_builder(name()).with_kind(kind)).start_with_context(tracer, &parent);
        if span.is_recording() {
            let own = span.span_context();
            *context = Some(TraceContext {
                trace: own.trace_id(),
                span: own.span_id(),
                flags: own.trace_flags().to_u8(),
                state: context.take().and_then(|parent| parent.state),
            });
        }
        span.is_recording().then(|| Box::new(Self(span)))
    }

    /// Never give it a token or a payload.
    pub fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        self.0.set_attribute(KeyValue::new(key, value));
    }

    /// Marks it as failed.
    pub fn fail(&mut self) {
        self.0.set_status(Status::error(""));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARENT: &str = "00-0000000000000000000000000000abcd-00000000000000ef-01";

    #[test]
    fn only_a_well_formed_context_is_kept() {
        let parse = |text: &str| TraceContext::parse(text, None).map(|it| it.parent());
        assert_eq!(parse(PARENT).as_deref(), Some(PARENT));
        assert_eq!(
            parse(&format!("01{}-x", &PARENT[2..])).as_deref(),
            Some(PARENT)
        );
        for (old, new) in [
            ("abcd", "0000"),
            ("ef", "00"),
            ("abcd", "ABCD"),
            ("-01", "-01-x"),
            ("-01", "-+1"),
            ("-01", ""),
        ] {
            assert_eq!(parse(&PARENT.replace(old, new)), None, "{new}");
        }
        for (state, is_kept) in [("a=b", true), ("a=\r\n", false), (&"a".repeat(513), false)] {
            let context = TraceContext::parse(PARENT, Some(state)).expect("valid");
            assert_eq!(context.state().is_some(), is_kept);
        }
    }
}
