//! `/v1/pubsub`: publish and request, on one subject beneath the org's root.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use buslane_bus::{Org, Outgoing, StreamName, Subject, qualify};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::Api;
use crate::http::headers::{self, MAX_HEADER_BYTES, Sent, Shown};
use crate::http::{Body, Problem, ServiceHealth, Tenant, need, text};
use crate::quota::Charge;

const DEFAULT_TIMEOUT_MILLISECONDS: u64 = 5_000;
const MAX_TIMEOUT_MILLISECONDS: u64 = 30_000;
/// How long a request that is under way may still take once the server begins to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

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
    headers: Option<Sent>,
}

#[derive(Deserialize, ToSchema)]
struct Request {
    /// One literal subject.
    #[schema(value_type = String, required, example = "prices.quote")]
    subject: Option<String>,
    /// Sent as its UTF-8 bytes: text, not base64.
    data: Option<String>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    headers: Option<Sent>,
    /// How long to wait for the reply: 5000 by default, 30000 at most.
    #[serde(rename = "timeoutMs")]
    timeout_milliseconds: Option<i64>,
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
    #[serde(skip_serializing_if = "Shown::is_empty")]
    #[schema(value_type = BTreeMap<String, Vec<String>>)]
    headers: Shown,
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
    State(api): State<Api>,
    tenant: Tenant<need::Publish>,
    Body(body): Body<Publish>,
) -> Result<Json<Receipt>, Problem> {
    let (message, _admitted) = admit(&api, &tenant, body).await?;
    let stored = api.bus.store(message).await?;
    // A platform stream may capture a tenant's subject, and is none of the tenant's business.
    let own = stored.and_then(|ack| Some((StreamName::local(tenant.org(), &ack.stream)?, ack)));
    Ok(Json(Receipt {
        ok: true,
        seq: own.as_ref().map(|(_, ack)| ack.seq),
        duplicate: own.as_ref().is_some_and(|(_, ack)| ack.duplicate),
        stream: own.map(|(stream, _)| stream),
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
    State(api): State<Api>,
    tenant: Tenant<need::Publish>,
    Body(body): Body<Request>,
) -> Result<Response, Problem> {
    let wait = reply_timeout(body.timeout_milliseconds);
    let asked = body
        .subject
        .as_deref()
        .unwrap_or_default()
        .trim()
        .to_owned();
    let fields = Publish {
        subject: body.subject,
        data: body.data,
        headers: body.headers,
    };
    let (message, _admitted) = admit(&api, &tenant, fields).await?;
    let stopping = async {
        api.shutdown.cancelled().await;
        tokio::time::sleep(SHUTDOWN_GRACE).await;
    };
    let reply = tokio::select! {
        reply = tenant.park(&api, wait, api.bus.request(message, wait)) => reply?,
        () = stopping => return Err(Problem::shutting_down()),
    };
    Ok(tenant.answer(&Reply {
        subject: asked,
        data: text(&reply.payload),
        headers: headers::outbound(&reply.headers),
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

fn reply_timeout(milliseconds: Option<i64>) -> Duration {
    Duration::from_millis(match milliseconds {
        Some(positive @ 1..) => positive.unsigned_abs().min(MAX_TIMEOUT_MILLISECONDS),
        _ => DEFAULT_TIMEOUT_MILLISECONDS,
    })
}

/// Checks a message against the token, the rules and the org's quotas, in that order.
async fn admit<'a>(
    api: &Api,
    tenant: &'a Tenant<need::Publish>,
    body: Publish,
) -> Result<(Outgoing, Option<Charge<'a>>), Problem> {
    let name = body.subject.as_deref().map(str::trim);
    let name = name.ok_or_else(|| Problem::field("subject", "required"))?;
    tenant.reach(name)?;
    let subject: Subject =
        qualify(tenant.org(), name).map_err(|rule| Problem::field("subject", rule))?;
    let data = body.data.unwrap_or_default();
    let message = prepare(api, tenant.org(), subject.clone(), data, body.headers).await?;
    if message.size() > api.bus.max_payload() {
        // The bus's 413 is the better answer.
        return Ok((message, None));
    }
    let (account, bytes) = (&tenant.account, subject.as_str().len() + message.size());
    let admitted = account
        .store(1, bytes, || account.quota_of(&subject))
        .await?;
    Ok((message, admitted))
}

async fn prepare(
    api: &Api,
    org: &Org,
    subject: Subject,
    data: String,
    sent: Option<Sent>,
) -> Result<Outgoing, Problem> {
    let Some(sent) = sent else {
        return Ok(Outgoing::new(subject, data));
    };
    let mut headers = headers::inbound(org, sent)?;
    // Above the payload ceiling, the bus's 413 is the better answer.
    let fits = headers.block.len() + data.len() <= api.bus.max_payload();
    if fits && headers.steers {
        // Ids and expectations act on a whole stream, so the stream must be the org's own.
        let captor = api.bus.capturing_stream(&subject).await?;
        match captor.map(|stream| StreamName::local(org, &stream)) {
            Some(Some(name)) if headers.expects => {
                let stream = qualify(org, &name)?;
                let safe = api.jetstream.defuse_expectations(&stream, headers.block);
                headers.block = safe.await?;
            }
            Some(Some(_)) | None if !headers.expects => {}
            _ => {
                let detail = "headers: Nats-* needs a stream of this org on the subject";
                return Err(Problem::new(
                    StatusCode::BAD_REQUEST,
                    "expectation_failed",
                    detail,
                ));
            }
        }
    }
    if fits && headers.block.len() > MAX_HEADER_BYTES {
        return Err(Problem::field("headers", "together they are above 64 KiB"));
    }
    Ok(Outgoing::new(subject, data).with_headers(headers.block))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_has_a_default_and_a_cap() {
        let asked = [
            None,
            Some(0),
            Some(-1),
            Some(1),
            Some(30_001),
            Some(i64::MAX),
        ];
        let waits = asked.map(|asked| reply_timeout(asked).as_millis());
        assert_eq!(waits, [5000, 5000, 5000, 1, 30_000, 30_000]);
    }
}
