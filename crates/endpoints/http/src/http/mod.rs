//! What the surfaces have in common: the caller, the input, the refusals and the span.

mod body;
pub(crate) mod cors;
mod depth;
pub(crate) mod duration;
mod extract;
mod fields;
pub(crate) mod openapi;
mod problem;
mod tenant;
mod unknown;

use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use serde::Serialize;
use tracing::Instrument;
use tracing::field::Empty;
use utoipa::ToSchema;

pub(crate) use self::body::{Body, ExtensibleBody, parse};
pub(crate) use self::extract::{PageQuery, Path, Query};
pub(crate) use self::problem::Problem;
pub(crate) use self::tenant::{Api, Endpoint, EventReader, Tenant, need};
pub(crate) use self::unknown::Extensible;
use crate::metrics::Metrics;

/// Runs a request in its span, and counts it. Both name the route and not the path, which is
/// tenant data.
pub(crate) async fn observe(
    State(metrics): State<Metrics>,
    request: Request,
    next: Next,
) -> Response {
    let (began, method) = (Instant::now(), request.method().clone());
    let matched = request.extensions().get::<MatchedPath>().cloned();
    let route = matched.as_ref().map_or("unknown", MatchedPath::as_str);
    let span = tracing::info_span!("request", method = method.as_str(), route, org = Empty);
    let response = next.run(request).instrument(span.clone()).await;
    let (status, took) = (response.status(), began.elapsed());
    metrics.record(&method, route, status, took);
    let microseconds = took.as_micros() as u64;
    tracing::debug!(parent: &span, status = status.as_u16(), microseconds, "answered");
    response
}

/// Bytes as the text that a JSON answer carries. What is not UTF-8 becomes U+FFFD.
pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Says that a surface is mounted.
#[derive(Serialize, ToSchema)]
pub(crate) struct ServiceHealth {
    service: &'static str,
    status: &'static str,
}

impl ServiceHealth {
    pub(crate) fn of(service: &'static str) -> Self {
        let status = "ok";
        Self { service, status }
    }
}
