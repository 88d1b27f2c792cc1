//! What every request passes through: its span, its metrics and the answer to other origins.
//!
//! It is one layer with no boxed future, since each would cost a small request several per cent.

use std::cell::OnceCell;
use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request};
use axum::http::Method;
use axum::response::Response;
use axum::routing::Route;
use buslane_bus::Org;
use futures_util::future::Either;
use futures_util::{FutureExt as _, TryFutureExt as _};
use tower::layer::layer_fn;
use tower::{Service as _, service_fn};
use tracing::{Instrument as _, Level, Span};

use crate::{Cors, Metrics};

const TARGET: &str = "buslane_api::http";

/// What a log line says of its request. The path is left out, because it is tenant data.
struct Context {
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
    let context = Context {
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
        response
    };
    CONTEXT.scope(context, answering.map_ok(finish).instrument(span))
}

fn name(matched: &Option<MatchedPath>) -> &str {
    matched.as_ref().map_or("unknown", MatchedPath::as_str)
}
