//! `/v1/pubsub`: publish and request, on one subject beneath the org's root.

use std::time::Duration;

use axum::Json;
use axum::response::Response;
use buslane_gateway::{ReceivedHeaders, SentHeaders};
use buslane_queue::trace::{TRACEPARENT, TRACESTATE};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::{
    Api, Extensible, ExtensibleBody, Problem, ServiceHealth, Tenant, need, observe, text,
};

pub(crate) fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(publish))
        .routes(routes!(request))
        .routes(routes!(health))
}

#[derive(Deserialize, ToSchema)]
struct Publish {
    /// One literal subject.
    #[schema(value_type = String, required, example = "orders.created")]
    subject: Option<String>,
    /// Sent as its UTF-8 bytes: text, not base64.
    data: Option<String>,
    /// Of the `Nats-*` names only `Nats-Msg-Id` and four `Nats-Expected-*` are accepted.
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    headers: Option<SentHeaders>,
}

impl Extensible for Publish {
    fn missing_field(&self) -> Option<&'static str> {
        self.data.is_none().then_some("data")
    }
}

#[derive(Deserialize, ToSchema)]
struct Request {
    /// One literal subject.
    #[schema(value_type = String, required, example = "prices.quote")]
    subject: Option<String>,
    /// Sent as its UTF-8 bytes: text, not base64.
    data: Option<String>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    headers: Option<SentHeaders>,
    /// How long to wait for the reply: 5000 by default, 30000 at most.
    #[serde(rename = "timeoutMs")]
    timeout_milliseconds: Option<i64>,
}

impl Extensible for Request {
    fn missing_field(&self) -> Option<&'static str> {
        self.data.is_none().then_some("data")
    }
}

#[derive(Serialize, ToSchema)]
struct Receipt {
    ok: bool,
    /// The stream that stored the message. Absent if none captures the subject.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    stream: Option<String>,
    /// The message's sequence in that stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    seq: Option<u64>,
    /// Present if the `Nats-Msg-Id` is a repeat, so that nothing was stored.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    duplicate: bool,
}

#[derive(Serialize, ToSchema)]
struct Reply {
    /// The subject that was asked.
    subject: String,
    data: String,
    #[serde(skip_serializing_if = "ReceivedHeaders::is_empty")]
    #[schema(value_type = BTreeMap<String, Vec<String>>)]
    headers: ReceivedHeaders,
}

/// Publish a message.
///
/// If a stream captures the subject, the answer comes only once the message is stored.
#[utoipa::path(
    post, path = "/v1/pubsub/publish", tag = "pubsub", request_body = Publish,
    responses(
        (status = 200, body = Receipt, description = "Handed to subscribers, and stored if captured."),
        (status = 413, description = "The body or the payload is above its ceiling."),
    ),
)]
async fn publish(
    tenant: Tenant<need::Publish>,
    ExtensibleBody(body): ExtensibleBody<Publish>,
) -> Result<Json<Receipt>, Problem> {
    let (subject, data) = (
        subject(body.subject.as_deref())?,
        body.data.unwrap_or_default(),
    );
    let stored = tenant
        .publish(subject, data.into(), traced(body.headers))
        .await?;
    Ok(Json(Receipt {
        ok: true,
        seq: stored.as_ref().map(|receipt| receipt.sequence),
        duplicate: stored.as_ref().is_some_and(|receipt| receipt.duplicate),
        stream: stored.map(|receipt| receipt.stream),
    }))
}

/// Send a request and wait for one reply.
///
/// A stream that captures the subject stores the request, but is no responder.
#[utoipa::path(
    post, path = "/v1/pubsub/request", tag = "pubsub", request_body = Request,
    responses(
        (status = 200, body = Reply, description = "The first reply."),
        (status = 404, description = "Nobody subscribes to the subject."),
        (status = 408, description = "No reply came in time."),
        (status = 413, description = "The body or the payload is above its ceiling."),
    ),
)]
async fn request(
    tenant: Tenant<need::Publish>,
    ExtensibleBody(body): ExtensibleBody<Request>,
) -> Result<Response, Problem> {
    let (subject, data) = (
        subject(body.subject.as_deref())?,
        body.data.unwrap_or_default(),
    );
    let milliseconds = body.timeout_milliseconds.unwrap_or(0).max(0);
    let timeout = Duration::from_millis(milliseconds.unsigned_abs());
    let reply = tenant
        .request(subject, data.into(), traced(body.headers), timeout)
        .await?;
    Ok(tenant.answer(&Reply {
        subject: subject.to_owned(),
        data: text(&reply.payload),
        headers: reply.headers,
    }))
}

/// Say that the surface is mounted.
#[utoipa::path(
    get, path = "/v1/pubsub/health", tag = "pubsub", operation_id = "pubsub_health", security(()),
    responses((status = 200, body = ServiceHealth, description = "It is.")),
)]
async fn health() -> Json<ServiceHealth> {
    Json(ServiceHealth::of("pubsub"))
}

fn subject(given: Option<&str>) -> Result<&str, Problem> {
    (given.map(str::trim)).ok_or_else(|| Problem::field("subject", "required"))
}

/// Adds the request's trace, unless the message names its own.
fn traced(headers: Option<SentHeaders>) -> Option<SentHeaders> {
    let is_trace = |name: &String| name.eq_ignore_ascii_case(TRACEPARENT);
    let has_own = |_: &_| headers.iter().flat_map(SentHeaders::keys).any(is_trace);
    let Some(trace) = observe::trace().filter(|trace| !has_own(trace)) else {
        return headers;
    };
    let mut headers = headers.unwrap_or_default();
    headers.insert(TRACEPARENT.into(), trace.parent());
    headers.extend(trace.state().map(|state| (TRACESTATE.into(), state.into())));
    Some(headers)
}
