//! OpenWOP's conformance seam, mounted only by `--conformance-seam`.
//!
//! The scenarios use one key and name the tenant in the body, which no other route allows. Here
//! that name picks a scratch namespace beneath the caller's own org, so it reaches no real org, the
//! caller's included. Every operation runs on the real engine.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use buslane_bus::Org;
use buslane_queue::{Error, GroupName, MAX_BATCH, MAX_WAIT, Message, Offset, Queue, TopicName};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use utoipa_axum::router::OpenApiRouter;

use super::input::{message, milliseconds};
use super::messages::REJECTED;
use crate::Api;
use crate::http::{Body, Problem, Tenant, headers};

pub(super) fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().route("/v1/host/sample/test/surface", post(surface))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Call {
    tenant_id: String,
    surface: String,
    op: String,
    args: Option<Arguments>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Arguments {
    subject: Option<TopicName>,
    topic: Option<TopicName>,
    stream: Option<TopicName>,
    payload: Option<Box<RawValue>>,
    record: Option<Box<RawValue>>,
    headers: Option<headers::Sent>,
    consumer_group: Option<GroupName>,
    timeout_ms: Option<u64>,
    delivery_token: Option<String>,
    requeue: Option<bool>,
    reason: Option<String>,
    from_beginning: Option<bool>,
}

impl Arguments {
    fn topic(&self) -> Result<&TopicName, Problem> {
        let name = self
            .subject
            .as_ref()
            .or(self.topic.as_ref())
            .or(self.stream.as_ref());
        name.ok_or_else(|| Problem::field("args", "subject, topic or stream is required"))
    }

    fn token(&self) -> Result<&str, Problem> {
        let token = self.delivery_token.as_deref();
        token.ok_or_else(|| Problem::field("args", "deliveryToken is required"))
    }
}

async fn surface(
    State(api): State<Api>,
    tenant: Tenant,
    call: Result<Body<Call>, Problem>,
) -> Response {
    let outcome = async {
        tenant.reach_all()?;
        run(&api.queue, tenant.org(), call?.0).await
    };
    match outcome.await {
        Ok(result) => Json(result).into_response(),
        Err(problem) if problem.status == StatusCode::BAD_REQUEST => {
            let body = json!({"error": "invalid_argument", "message": problem.detail});
            (StatusCode::BAD_REQUEST, Json(body)).into_response()
        }
        Err(problem) => problem.into_response(),
    }
}

async fn run(queue: &Queue, caller: &Org, call: Call) -> Result<Value, Problem> {
    let rule = |_| Problem::field("tenantId", "expected 1 to 64 of A-Z a-z 0-9 _ -");
    let org = &caller.scratch(&call.tenant_id).map_err(rule)?;
    if call.surface != "queueBus" {
        return Err(Problem::field("surface", "only queueBus is served"));
    }
    let arguments = call.args.unwrap_or_default();
    match call.op.as_str() {
        "publish" | "streamPublish" => publish(queue, org, arguments).await,
        "consume" => consume(queue, org, &arguments).await,
        "ack" => {
            let acked = if_held(queue.ack(org, arguments.token()?).await)?.is_some();
            Ok(json!({"acked": acked}))
        }
        "nack" => {
            let (token, requeue) = (arguments.token()?, arguments.requeue.unwrap_or(true));
            let outcome = match requeue {
                true => queue.nack(org, token, Duration::ZERO).await,
                false => queue.dead_letter(org, token, REJECTED).await.map(drop),
            };
            let nacked = if_held(outcome)?.is_some();
            Ok(json!({"nacked": nacked, "requeued": nacked && requeue}))
        }
        "deadLetter" => {
            let reason = arguments.reason.as_deref().unwrap_or(REJECTED);
            Ok(
                match if_held(queue.dead_letter(org, arguments.token()?, reason).await)? {
                    Some(topic) => json!({"deadLettered": true, "dlqSubject": topic}),
                    None => json!({"deadLettered": false}),
                },
            )
        }
        "streamSubscribe" => snapshot(queue, org, &arguments).await,
        _ => Err(Problem::field("op", "no such operation on queueBus")),
    }
}

/// A scenario takes a 404 to mean that there is no seam, and skips.
fn if_held<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::UnknownToken | Error::LeaseOver(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

async fn publish(queue: &Queue, org: &Org, arguments: Arguments) -> Result<Value, Problem> {
    let topic = arguments.topic()?.clone();
    let payload = arguments.payload.or(arguments.record).unwrap_or_default();
    let published = queue
        .publish(org, &topic, message(payload, arguments.headers)?)
        .await?;
    Ok(json!({"id": published.message_id, "published": true}))
}

async fn consume(queue: &Queue, org: &Org, arguments: &Arguments) -> Result<Value, Problem> {
    let (topic, group) = (
        arguments.topic()?,
        arguments.consumer_group.clone().unwrap_or_default(),
    );
    let wait = milliseconds(arguments.timeout_ms).min(MAX_WAIT);
    let Some(delivery) = queue.consume(org, topic, &group, 1, wait).await?.pop() else {
        return Ok(json!({"found": false}));
    };
    let mut payload = payload(&delivery.message)?;
    if let Some(letter) = &delivery.message.dead_letter {
        payload = json!({"original": payload, "deadLetterReason": letter.reason});
    }
    Ok(json!({
        "found": true,
        "id": delivery.message.message_id,
        "subject": topic,
        "payload": payload,
        "deliveryToken": delivery.delivery_token,
        "deliveryCount": delivery.delivery_count,
    }))
}

/// The first page of a stream's history. A call that ends cannot show anything live.
async fn snapshot(queue: &Queue, org: &Org, arguments: &Arguments) -> Result<Value, Problem> {
    let (topic, from_beginning) = (
        arguments.topic()?,
        arguments.from_beginning.unwrap_or(false),
    );
    let read = async {
        let after = if from_beginning {
            Offset::default()
        } else {
            queue.end(org, topic).await?
        };
        queue
            .read(org, topic, after, MAX_BATCH, Duration::ZERO)
            .await
    };
    let messages = match read.await {
        Err(Error::TopicNotFound) => Vec::new(),
        page => page?.messages,
    };
    let record =
        |message: &Message| Ok(json!({"id": message.message_id, "payload": payload(message)?}));
    let records = messages
        .iter()
        .map(record)
        .collect::<Result<Vec<_>, Problem>>()?;
    Ok(json!({"count": records.len(), "records": records, "fromBeginningSnapshot": from_beginning}))
}

fn payload(message: &Message) -> Result<Value, Problem> {
    let parsed = serde_json::from_slice(message.payload.as_bytes());
    parsed.map_err(|error| Problem::field("payload", error))
}
