//! What every request passes through: its id, its trace, its span, its metrics and the answer to other origins.
//!
//! It is one layer with no boxed future, since each would cost a small request several per cent.

use std::cell::OnceCell;
use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method};
use axum::response::Response;
use axum::routing::Route;
use buslane_bus::Org;
use buslane_queue::TraceContext;
use buslane_queue::trace::{self, SpanKind, TRACEPARENT, TRACESTATE};
use futures_util::future::Either;
use futures_util::{FutureExt as _, TryFutureExt as _};
use tower::layer::layer_fn;
use tower::{Service as _, service_fn};
use tracing::{Instrument as _, Level, Span};

use crate::{Cors, Metrics};

const TARGET: &str = "buslane_api::http";
pub(super) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const MAX_ID_BYTES: usize = 64;

/// What a log line says of its request. The path is left out, because it is tenant data.
struct Context {
    id: HeaderValue,
    trace: Option<Box<TraceContext>>,
    method: Method,
    matched: Option<MatchedPath>,
    org: OnceCell<Org>,
}

tokio::task_local! {
    static CONTEXT: Context;
}

macro_rules! request_span {
    ($level:expr, $context:expr) => {
        tracing::span!(
            target: TARGET,
            $level,
            "request",
            id = $context.id.to_str().ok(),
            method = $context.method.as_str(),
            route = name(&$context.matched),
            org = $context.org.get().map(Org::as_str),
        )
    };
}

pub(crate) fn record_org(org: &Org) {
    Span::current().record("org", org.as_str());
    CONTEXT
        .try_with(|context| context.org.set(org.clone()))
        .ok();
}

/// Where the current request stands in its trace.
pub(crate) fn trace() -> Option<TraceContext> {
    let trace = CONTEXT.try_with(|context| context.trace.as_deref().cloned());
    trace.ok().flatten()
}

/// The id that a proxy or the caller has given, if it is one plain word, or else a new one.
pub(super) fn request_id(headers: &HeaderMap) -> HeaderValue {
    let is_plain = |id: &&HeaderValue| {
        let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
        (1..=MAX_ID_BYTES).contains(&id.len()) && id.as_bytes().iter().all(is_allowed)
    };
    // Copied, or it would keep the connection's whole buffer.
    let mut random = [0; 20];
    let id = match headers.get(REQUEST_ID).filter(is_plain) {
        Some(given) => given.as_bytes(),
        None => {
            let bits = fastrand::u128(..);
            for (index, digit) in random.iter_mut().enumerate() {
                *digit = b"0123456789abcdef"[(bits >> (4 * index)) as usize % 16];
            }
            &random
        }
    };
    HeaderValue::from_bytes(id).expect("it is plain text")
}

fn trace_of(headers: &HeaderMap) -> Option<TraceContext> {
    const PARENT: HeaderName = HeaderName::from_static(TRACEPARENT);
    let parent = headers.get(PARENT)?.to_str().ok()?;
    let states = headers.get_all(TRACESTATE).into_iter();
    let state = Vec::from_iter(states.filter_map(|state| state.to_str().ok())).join(",");
    TraceContext::parse(parent, Some(&state))
}

/// The current request's span, made now if requests are not being logged.
pub(crate) fn span() -> Span {
    if tracing::span_enabled!(target: TARGET, Level::DEBUG) {
        return Span::current();
    }
    let made = CONTEXT.try_with(|context| request_span!(Level::WARN, context));
    made.unwrap_or_else(|_| Span::none())
}

pub(crate) fn apply<S>(router: Router<S>, metrics: Metrics, cors: Cors) -> Router<S>
where
    S: Clone + Send + Sync + 'static,
{
    let shared = Arc::new((metrics, cors));
    router.layer(layer_fn(move |mut route: Route| {
        let shared = Arc::clone(&shared);
        service_fn(move |request| observe(&mut route, request, Arc::clone(&shared)))
    }))
}

/// A span costs a small request a tenth of its time, so it is entered only while requests are logged.
fn observe(
    route: &mut Route,
    request: Request,
    shared: Arc<(Metrics, Cors)>,
) -> impl Future<Output = Result<Response, Infallible>> + use<> {
    let (began, method) = (Instant::now(), request.method().clone());
    let matched = request.extensions().get::<MatchedPath>().cloned();
    let (id, mut trace) = (request_id(request.headers()), trace_of(request.headers()));
    let title = || format!("{method} {}", name(&matched)).into();
    let exported = trace::Span::start(title, SpanKind::Server, &mut trace);
    let context = Context {
        id: id.clone(),
        trace: trace.map(Box::new),
        method: method.clone(),
        matched: matched.clone(),
        org: OnceCell::new(),
    };
    let span = request_span!(Level::DEBUG, context);
    let (origin, preflight) = shared.1.inspect(&request);
    let answering = match preflight {
        Some(response) => Either::Left(ready(response).map(Ok)),
        // A route is always ready.
        None => Either::Right(route.call(request)),
    };
    let finish = move |mut response: Response| {
        let (metrics, cors) = &*shared;
        cors.add_headers(origin, &mut response);
        let (status, took) = (response.status(), began.elapsed());
        metrics.record(&method, name(&matched), status, took);
        let microseconds = took.as_micros() as u64;
        tracing::debug!(target: TARGET, status = status.as_u16(), microseconds, "answered");
        if let Some(mut span) = exported {
            describe(&mut span, &response);
        }
        response.headers_mut().insert(REQUEST_ID, id);
        response
    };
    CONTEXT.scope(context, answering.map_ok(finish).instrument(span))
}

fn describe(span: &mut trace::Span, response: &Response) {
    let status = response.status();
    span.set("http.response.status_code", i64::from(status.as_u16()));
    if status.is_server_error() {
        span.fail();
    }
    CONTEXT.with(|context| {
        span.set("http.request.method", context.method.to_string());
        span.set("http.route", name(&context.matched).to_owned());
        span.set("buslane.request_id", super::text(context.id.as_bytes()));
        if let Some(org) = context.org.get() {
            span.set("buslane.org", org.to_string());
        }
    });
}

fn name(matched: &Option<MatchedPath>) -> &str {
    matched.as_ref().map_or("unknown", MatchedPath::as_str)
}
