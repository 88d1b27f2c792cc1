//! What every request passes through: its span, its metrics and the answer to other origins.
//!
//! It is one layer with no boxed future, since each would cost a small request several per cent.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request};
use axum::response::Response;
use axum::routing::Route;
use futures_util::future::Either;
use futures_util::{FutureExt as _, TryFutureExt as _};
use tower::layer::layer_fn;
use tower::{Service as _, service_fn};
use tracing::Instrument as _;
use tracing::field::Empty;

use crate::{Cors, Metrics};

const TARGET: &str = "buslane_api::http";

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

/// The span and the metrics name the route and not the path, which is tenant data. A span costs a
/// small request a tenth of its time, so it exists only while requests are logged.
fn observe(
    route: &mut Route,
    request: Request,
    shared: Arc<(Metrics, Cors)>,
) -> impl Future<Output = Result<Response, Infallible>> + use<> {
    let (began, method) = (Instant::now(), request.method().clone());
    let matched = request.extensions().get::<MatchedPath>().cloned();
    let span = tracing::debug_span!(target: TARGET, "request", method = method.as_str(), route = name(&matched), org = Empty);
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
    answering.map_ok(finish).instrument(span)
}

fn name(matched: &Option<MatchedPath>) -> &str {
    matched.as_ref().map_or("unknown", MatchedPath::as_str)
}
