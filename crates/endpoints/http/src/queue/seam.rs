//! OpenWOP's conformance seam, mounted only by `--conformance-seam`.
//!
//! The scenarios use one key and name the tenant in the body, which no other route allows. Here
//! that name picks a scratch namespace beneath the caller's own org, so it reaches no real org, the
//! caller's included. Every operation is the gateway's own, under the org's quotas.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use buslane_gateway::{Caller, ReadFrom, Refusal, SentHeaders};
use buslane_queue::{ConsumeOptions, Error, GroupName, MAX_BATCH, MAX_WAIT, Message, TopicName};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use utoipa_axum::router::OpenApiRouter;

use super::input::{message, milliseconds};
use super::messages::REJECTED;
use crate::http::need::Manage;
use crate::http::{Api, Body, Problem, Tenant};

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
    headers: Option<SentHeaders>,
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

async fn surface(tenant: Tenant<Manage>, call: Result<Body<Call>, Problem>) -> Response {
    let outcome = async {
        tenant.check_no_prefix()?;
        run(tenant.into_caller(), call?.0).await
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

async fn run(caller: Caller, call: Call) -> Result<Value, Problem> {
    let rule = || Problem::field("tenantId", "expected 1 to 64 of A-Z a-z 0-9 _ -");
    let caller = &caller.into_scratch(&call.tenant_id)?.ok_or_else(rule)?;
    if call.surface != "queueBus" {
        return Err(Problem::field("surface", "only queueBus is served"));
    }
    let arguments = call.args.unwrap_or_default();
    match call.op.as_str() {
        "publish" | "streamPublish" => publish(caller, arguments).await,
        "consume" => consume(caller, &arguments).await,
        "ack" => {
            let acked = if_held(caller.ack(arguments.token()?).await)?.is_some();
            Ok(json!({"acked": acked}))
        }
        "nack" => {
            let (token, requeue) = (arguments.token()?, arguments.requeue.unwrap_or(true));
            let outcome = match requeue {
                true => caller.nack(token, Duration::ZERO, "").await,
                false => caller.dead_letter(token, REJECTED, "").await.map(drop),
            };
            let nacked = if_held(outcome)?.is_some();
            Ok(json!({"nacked": nacked, "requeued": nacked && requeue}))
        }
        "deadLetter" => {
            let reason = arguments.reason.as_deref().unwrap_or(REJECTED);
            Ok(
                match if_held(caller.dead_letter(arguments.token()?, reason, "").await)? {
                    Some(topic) => json!({"deadLettered": true, "dlqSubject": topic}),
                    None => json!({"deadLettered": false}),
                },
            )
        }
        "streamSubscribe" => snapshot(caller, &arguments).await,
        _ => Err(Problem::field("op", "no such operation on queueBus")),
    }
}

/// A scenario takes a 404 to mean that there is no seam, and skips.
fn if_held<T>(outcome: Result<T, Refusal>) -> Result<Option<T>, Refusal> {
    match outcome {
        Err(Refusal::Queue(Error::UnknownToken | Error::LeaseOver(_))) => Ok(None),
        outcome => outcome.map(Some),
    }
}

async fn publish(caller: &Caller, arguments: Arguments) -> Result<Value, Problem> {
    let topic = arguments.topic()?.clone();
    let payload = arguments.payload.or(arguments.record).unwrap_or_default();
    let published = caller
        .enqueue(&topic, message(payload, arguments.headers))
        .await?;
    Ok(json!({"id": published.message_id, "published": true}))
}

async fn consume(caller: &Caller, arguments: &Arguments) -> Result<Value, Problem> {
    let (topic, group) = (
        arguments.topic()?,
        arguments.consumer_group.clone().unwrap_or_default(),
    );
    let wait = milliseconds(arguments.timeout_ms).min(MAX_WAIT);
    let (topics, options) = (std::slice::from_ref(topic), ConsumeOptions::new(1, wait));
    let Some(delivery) = caller.consume(topics, &group, options).await?.pop() else {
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
async fn snapshot(caller: &Caller, arguments: &Arguments) -> Result<Value, Problem> {
    let (topic, from_beginning) = (
        arguments.topic()?,
        arguments.from_beginning.unwrap_or(false),
    );
    let from = match from_beginning {
        true => ReadFrom::Beginning,
        false => ReadFrom::End,
    };
    let reading = caller.read_topic(topic, from, MAX_BATCH, Duration::ZERO);
    let messages = match reading.await {
        Err(Refusal::Queue(Error::TopicNotFound)) => Vec::new(),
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
