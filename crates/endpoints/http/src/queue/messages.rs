//! Publishing, consuming and settling.

use std::time::Duration;

use axum::Json;
use axum::response::Response;
use buslane_gateway::{BadEntry, Refusal, SentHeaders};
use buslane_queue::{
    ConsumeOptions, Delivery, Encoding, GroupName, Lease, NewMessage, Payload, Published, TopicName,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::deliveries;
use super::input::{Entries, Object, Outcome, milliseconds, reason_text};
use crate::http::need::{Consume, Publish, Settle};
use crate::http::{Api, BatchBody, Body, Problem, Tenant, parse};

pub(super) const REJECTED: &str = "rejected";

pub(super) fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(queue_publish))
        .routes(routes!(queue_publish_batch))
        .routes(routes!(queue_consume))
        .routes(routes!(queue_ack))
        .routes(routes!(queue_ack_batch))
        .routes(routes!(queue_nack))
        .routes(routes!(queue_extend))
        .routes(routes!(queue_dead_letter))
}

/// Declares a body that holds a message. `flatten` cannot keep a payload's bytes.
macro_rules! message_body {
    ($name:ident { $($more:tt)* }) => {
        #[derive(Deserialize, ToSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        struct $name {
            $($more)*
            /// Any JSON value. It is returned byte for byte.
            #[schema(value_type = Value)]
            payload: Box<RawValue>,
            /// Makes `payload` a string that stands for raw bytes.
            encoding: Option<Encoding>,
            /// Names and values. No name starts with `Nats-`.
            #[schema(value_type = Option<HashMap<String, String>>)]
            headers: Option<SentHeaders>,
            /// On an ordered topic, messages with one key are leased one at a time, in order.
            partition_key: Option<String>,
            /// A repeat within the topic's `dedupWindowMs` stores nothing.
            dedup_id: Option<String>,
            /// How long the message stays unseen: up to 30 days.
            delay_ms: Option<u64>,
            /// In place of `delayMs`: the time until which it does.
            #[schema(format = DateTime)]
            deliver_at: Option<String>,
        }

        impl $name {
            fn into_message(self) -> Result<NewMessage, Refusal> {
                let mut message = NewMessage::default();
                message.payload = Payload::from_json(self.payload, self.encoding)?;
                message.headers = self.headers.unwrap_or_default();
                message.deliver_at = (self.deliver_at.map(|time| time.parse()).transpose())
                    .map_err(|rule| Refusal::field("deliverAt", rule))?;
                message.partition_key = self.partition_key;
                message.dedup_id = self.dedup_id;
                message.delay = milliseconds(self.delay_ms);
                message.trace = crate::http::observe::trace();
                Ok(message)
            }
        }
    };
}

message_body!(QueueEntry {});
message_body!(QueuePublish {
    #[schema(value_type = String)]
    topic: TopicName,
});

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct QueuePublishBatch {
    #[schema(value_type = String)]
    topic: TopicName,
    /// 1 to 1000 messages.
    #[schema(value_type = Vec<QueueEntry>)]
    messages: Entries,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WholePublishBatch {
    topic: TopicName,
    messages: Entries<Object<QueueEntry>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct QueueConsume {
    #[schema(value_type = Option<String>)]
    topic: Option<TopicName>,
    /// In place of `topic`: up to 16, most urgent first.
    #[schema(value_type = Option<Vec<String>>)]
    topics: Option<Vec<TopicName>>,
    /// The lease of these deliveries, in place of the group's. From 100 to 12 hours.
    lease_ms: Option<u64>,
    /// By default, `default`.
    #[schema(value_type = Option<String>)]
    consumer_group: Option<GroupName>,
    /// 1 (the default) to 1000.
    max_messages: Option<usize>,
    /// How long to wait for the first message: 0 (the default) to 30000.
    wait_ms: Option<u64>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct QueueToken {
    delivery_token: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct QueueExtend {
    delivery_token: String,
    /// This delivery's lease from now on. From 100 to 12 hours.
    lease_ms: Option<u64>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct QueueAckBatch {
    /// 1 to 1000 tokens, of any topics and groups.
    #[schema(value_type = Vec<String>)]
    delivery_tokens: Entries,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WholeAckBatch {
    delivery_tokens: Entries<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct QueueNack {
    delivery_token: String,
    /// False dead-letters the message with the reason `rejected`.
    requeue: Option<bool>,
    /// How long until it is delivered again: up to 30 days.
    delay_ms: Option<u64>,
    /// Why it failed. The first KiB is kept as the message's `lastError`.
    #[schema(value_type = Option<String>)]
    reason: Option<Box<RawValue>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct QueueGiveUp {
    delivery_token: String,
    /// By default, `rejected`.
    reason: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct QueuePublishResults {
    /// One for each message, in order.
    results: Vec<Outcome<Published>>,
}

#[derive(Serialize, ToSchema)]
struct QueueAckResults {
    /// One for each token, in order.
    results: Vec<Outcome<QueueDone>>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes what `deliveries` writes")]
struct QueueDeliveries {
    messages: Vec<Delivery>,
}

#[derive(Serialize, ToSchema)]
struct QueueDone {
    ok: bool,
}

const DONE: QueueDone = QueueDone { ok: true };

#[derive(Serialize, ToSchema)]
struct QueueDeadLettered {
    ok: bool,
    /// The topic that the message went to.
    #[schema(value_type = String)]
    topic: TopicName,
}

/// Publish a message, making its topic if need be.
#[utoipa::path(
    post, path = "/v1/queue/publish", tag = "queue", request_body = QueuePublish,
    responses(
        (status = 200, body = Published, description = "The message is durable."),
        (status = 413, description = "The message is above the ceiling."),
        (status = 429, description = "The topic is full."),
    ),
)]
async fn queue_publish(
    tenant: Tenant<Publish>,
    Body(body): Body<QueuePublish>,
) -> Result<Json<Published>, Problem> {
    let topic = body.topic.clone();
    tenant.check_prefix(topic.as_str())?;
    Ok(Json(tenant.enqueue(&topic, body.into_message()?).await?))
}

/// Publish messages in order. A bad one fails alone.
#[utoipa::path(
    post, path = "/v1/queue/publish-batch", tag = "queue", request_body = QueuePublishBatch,
    responses((status = 200, body = QueuePublishResults, description = "Each is durable or refused.")),
)]
async fn queue_publish_batch(
    tenant: Tenant<Publish>,
    body: BatchBody<WholePublishBatch, QueuePublishBatch>,
) -> Result<Json<QueuePublishResults>, Problem> {
    let (topic, entries) = match body {
        BatchBody::Whole(body) => {
            let entries = body.messages.0.into_iter();
            (
                body.topic,
                entries.map(|Object(entry)| check_entry(entry)).collect(),
            )
        }
        BatchBody::Apart(body) => {
            let entries = body.messages.0.into_iter();
            (
                body.topic,
                entries.map(|entry| read_entry(&entry)).collect(),
            )
        }
    };
    let outcomes = tenant.enqueue_batch(&topic, entries).await?;
    let results = outcomes.into_iter().map(Outcome::from).collect();
    Ok(Json(QueuePublishResults { results }))
}

fn read_entry(entry: &RawValue) -> Result<NewMessage, BadEntry> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Keyed {
        partition_key: String,
    }

    let parsed = parse(entry.get().as_bytes()).map_err(|problem| BadEntry {
        refusal: Refusal::Invalid(problem.detail.into_owned()),
        partition_key: (serde_json::from_str::<Keyed>(entry.get()).ok())
            .map(|keyed| keyed.partition_key),
    });
    check_entry(parsed?)
}

fn check_entry(mut entry: QueueEntry) -> Result<NewMessage, BadEntry> {
    let partition_key = entry.partition_key.take();
    match entry.into_message() {
        Ok(mut message) => {
            message.partition_key = partition_key;
            Ok(message)
        }
        Err(refusal) => Err(BadEntry {
            refusal,
            partition_key,
        }),
    }
}

/// Lease messages, making the topic and the group if need be.
#[utoipa::path(
    post, path = "/v1/queue/consume", tag = "queue", request_body = QueueConsume,
    responses((status = 200, body = QueueDeliveries, description = "None, if none came in time.")),
)]
async fn queue_consume(
    tenant: Tenant<Consume>,
    Body(body): Body<QueueConsume>,
) -> Result<Response, Problem> {
    let group = body.consumer_group.unwrap_or_default();
    let topics = match (body.topic, body.topics) {
        (Some(topic), None) => vec![topic],
        (None, Some(topics)) => topics,
        (None, None) => return Err(Problem::bad_request("missing field `topic`, or `topics`")),
        (Some(_), Some(_)) => return Err(Problem::bad_request("give topic or topics, not both")),
    };
    let mut options =
        ConsumeOptions::new(body.max_messages.unwrap_or(1), milliseconds(body.wait_ms));
    options.lease = body.lease_ms.map(Duration::from_millis);
    let messages = tenant.consume(&topics, &group, options).await?;
    Ok(tenant.answer_with(deliveries::to_json(&messages)))
}

/// End a message for its group.
#[utoipa::path(
    post, path = "/v1/queue/ack", tag = "queue", request_body = QueueToken,
    responses(
        (status = 200, body = QueueDone, description = "The ack is durable."),
        (status = 404, description = "The token is not one of this org's."),
        (status = 410, description = "The token no longer holds its message."),
    ),
)]
async fn queue_ack(
    tenant: Tenant<Settle>,
    Body(body): Body<QueueToken>,
) -> Result<Json<QueueDone>, Problem> {
    tenant.ack(&body.delivery_token).await?;
    Ok(Json(DONE))
}

/// Ack many deliveries. A bad token fails alone.
#[utoipa::path(
    post, path = "/v1/queue/ack-batch", tag = "queue", request_body = QueueAckBatch,
    responses((status = 200, body = QueueAckResults, description = "Each is durable or refused.")),
)]
async fn queue_ack_batch(
    tenant: Tenant<Settle>,
    body: BatchBody<WholeAckBatch, QueueAckBatch>,
) -> Result<Json<QueueAckResults>, Problem> {
    let read = |entry: Box<RawValue>| {
        let token = serde_json::from_str::<String>(entry.get());
        token.map_err(|_| Refusal::field("deliveryTokens", "a token is a string"))
    };
    let entries = match body {
        BatchBody::Whole(body) => body.delivery_tokens.0.into_iter().map(Ok).collect(),
        BatchBody::Apart(body) => body.delivery_tokens.0.into_iter().map(read).collect(),
    };
    let outcomes = tenant.ack_batch(entries).await?.into_iter();
    let results = outcomes.map(|acked| acked.map(|()| DONE).into()).collect();
    Ok(Json(QueueAckResults { results }))
}

/// Give a message back as failed.
#[utoipa::path(
    post, path = "/v1/queue/nack", tag = "queue", request_body = QueueNack,
    responses(
        (status = 200, body = QueueDone, description = "It will return, or is dead-lettered."),
        (status = 404, description = "The token is not one of this org's."),
        (status = 410, description = "The token no longer holds its message."),
    ),
)]
async fn queue_nack(
    tenant: Tenant<Settle>,
    Body(body): Body<QueueNack>,
) -> Result<Json<QueueDone>, Problem> {
    let (token, delay) = (&body.delivery_token, milliseconds(body.delay_ms));
    let reason = reason_text(body.reason.as_deref());
    if body.requeue.unwrap_or(true) {
        tenant.nack(token, delay, &reason).await?;
    } else if delay.is_zero() {
        tenant.dead_letter(token, REJECTED, &reason).await?;
    } else {
        tenant.check_delivery_prefix(token)?;
        let rule = "a message that is not requeued cannot be delayed";
        return Err(Problem::field("delayMs", rule));
    }
    Ok(Json(DONE))
}

/// Start a whole new lease from now.
#[utoipa::path(
    post, path = "/v1/queue/extend", tag = "queue", request_body = QueueExtend,
    responses(
        (status = 200, body = Lease, description = "The token to use from now on."),
        (status = 404, description = "The token is not one of this org's."),
        (status = 410, description = "The token no longer holds its message."),
    ),
)]
async fn queue_extend(
    tenant: Tenant<Settle>,
    Body(body): Body<QueueExtend>,
) -> Result<Json<Lease>, Problem> {
    let lease = body.lease_ms.map(Duration::from_millis);
    Ok(Json(tenant.extend(&body.delivery_token, lease).await?))
}

/// Move a message to its group's dead-letter topic.
#[utoipa::path(
    post, path = "/v1/queue/dead-letter", tag = "queue", request_body = QueueGiveUp,
    responses(
        (status = 200, body = QueueDeadLettered, description = "The copy is durable."),
        (status = 404, description = "The token is not one of this org's."),
        (status = 410, description = "The token no longer holds its message."),
    ),
)]
async fn queue_dead_letter(
    tenant: Tenant<Settle>,
    Body(body): Body<QueueGiveUp>,
) -> Result<Json<QueueDeadLettered>, Problem> {
    let reason = body.reason.as_deref().unwrap_or(REJECTED);
    let topic = tenant.dead_letter(&body.delivery_token, reason, "").await?;
    Ok(Json(QueueDeadLettered { ok: true, topic }))
}
