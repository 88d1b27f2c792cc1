//! Publishing, consuming and settling.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use buslane_queue::{
    Delivery, GroupName, Lease, MAX_WAIT, NewMessage, Published, Redriven, TopicName,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::admission;
use super::input::{Entries, Outcome, each_alone, message, milliseconds};
use crate::Api;
use crate::http::need::{Consume, Publish, Settle};
use crate::http::{Body, Problem, Tenant, headers, parse};

pub(super) const REJECTED: &str = "rejected";
const DEFAULT_REDRIVEN: usize = 1000;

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
        .routes(routes!(queue_redrive))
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
            /// Names and values. No name starts with `Nats-`.
            #[schema(value_type = Option<HashMap<String, String>>)]
            headers: Option<headers::Sent>,
            /// Carried with the message. It orders nothing.
            partition_key: Option<String>,
            /// A repeat within the topic's `dedupWindowMs` stores nothing.
            dedup_id: Option<String>,
            /// How long the message stays unseen: up to 30 days.
            delay_ms: Option<u64>,
        }

        impl $name {
            fn into_message(self) -> Result<NewMessage, Problem> {
                let mut message = message(self.payload, self.headers)?;
                message.partition_key = self.partition_key;
                message.dedup_id = self.dedup_id;
                message.delay = milliseconds(self.delay_ms);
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

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct QueueConsume {
    #[schema(value_type = String)]
    topic: TopicName,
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
struct QueueAckBatch {
    /// 1 to 1000 tokens, of any topics and groups.
    #[schema(value_type = Vec<String>)]
    delivery_tokens: Entries,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct QueueNack {
    delivery_token: String,
    /// False dead-letters the message with the reason `rejected`.
    requeue: Option<bool>,
    /// How long until it is delivered again: up to 30 days.
    delay_ms: Option<u64>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct QueueGiveUp {
    delivery_token: String,
    /// By default, `rejected`.
    reason: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct QueueRedrive {
    /// A dead-letter topic.
    #[schema(value_type = String)]
    topic: TopicName,
    /// 1 to 100000; by default 1000.
    max_messages: Option<usize>,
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

#[derive(Serialize, ToSchema)]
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

/// Refuses a delivery from a topic outside the caller's prefix.
fn reach_delivery(api: &Api, tenant: &Tenant<Settle>, token: &str) -> Result<(), Problem> {
    if tenant.prefix().is_empty() {
        return Ok(());
    }
    tenant.reach(api.settler.topic(tenant.org(), token)?.as_str())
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
    State(api): State<Api>,
    tenant: Tenant<Publish>,
    Body(body): Body<QueuePublish>,
) -> Result<Json<Published>, Problem> {
    let topic = body.topic.clone();
    tenant.reach(topic.as_str())?;
    let message = body.into_message()?;
    let _admitted = admission::store(&api, &tenant, &topic, std::slice::from_ref(&message)).await?;
    Ok(Json(
        api.queue.publish(tenant.org(), &topic, message).await?,
    ))
}

/// Publish messages in order. A bad one fails alone.
#[utoipa::path(
    post, path = "/v1/queue/publish-batch", tag = "queue", request_body = QueuePublishBatch,
    responses((status = 200, body = QueuePublishResults, description = "Each is durable or refused.")),
)]
async fn queue_publish_batch(
    State(api): State<Api>,
    tenant: Tenant<Publish>,
    Body(body): Body<QueuePublishBatch>,
) -> Result<Json<QueuePublishResults>, Problem> {
    let (api, tenant, topic) = (&api, &tenant, &body.topic);
    tenant.reach(topic.as_str())?;
    let read = |entry: Box<RawValue>| parse::<QueueEntry>(entry.get().as_bytes())?.into_message();
    let publish = |messages: Vec<NewMessage>| async move {
        let _admitted = admission::store(api, tenant, topic, &messages).await?;
        Ok(api
            .queue
            .publish_batch(tenant.org(), topic, messages)
            .await?)
    };
    let results = each_alone(body.messages.0.into_iter().map(read), publish).await?;
    Ok(Json(QueuePublishResults { results }))
}

/// Lease messages, making the topic and the group if need be.
#[utoipa::path(
    post, path = "/v1/queue/consume", tag = "queue", request_body = QueueConsume,
    responses((status = 200, body = QueueDeliveries, description = "None, if none came in time.")),
)]
async fn queue_consume(
    State(api): State<Api>,
    tenant: Tenant<Consume>,
    Body(body): Body<QueueConsume>,
) -> Result<Response, Problem> {
    let group = body.consumer_group.unwrap_or_default();
    let (count, wait) = (body.max_messages.unwrap_or(1), milliseconds(body.wait_ms));
    let consume = |wait| {
        api.queue
            .consume(tenant.org(), &body.topic, &group, count, wait)
    };
    let mut messages = Vec::new();
    {
        // A new group is made without waiting, or it would count twice for as long as the wait.
        let admitted = admission::make(&api, &tenant, &body.topic, Some(&group)).await?;
        if admitted.iter().any(Option::is_some) && !wait.is_zero() && wait <= MAX_WAIT {
            messages = consume(Duration::ZERO).await?;
        }
    }
    if messages.is_empty() {
        messages = tenant.park(&api, wait, consume(wait)).await?;
    }
    Ok(tenant.answer(&QueueDeliveries { messages }))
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
    State(api): State<Api>,
    tenant: Tenant<Settle>,
    Body(body): Body<QueueToken>,
) -> Result<Json<QueueDone>, Problem> {
    reach_delivery(&api, &tenant, &body.delivery_token)?;
    api.settler.ack(tenant.org(), &body.delivery_token).await?;
    Ok(Json(DONE))
}

/// Ack many deliveries. A bad token fails alone.
#[utoipa::path(
    post, path = "/v1/queue/ack-batch", tag = "queue", request_body = QueueAckBatch,
    responses((status = 200, body = QueueAckResults, description = "Each is durable or refused.")),
)]
async fn queue_ack_batch(
    State(api): State<Api>,
    tenant: Tenant<Settle>,
    Body(body): Body<QueueAckBatch>,
) -> Result<Json<QueueAckResults>, Problem> {
    let (api, tenant) = (&api, &tenant);
    let read = |entry: Box<RawValue>| {
        let token = serde_json::from_str::<String>(entry.get());
        let token = token.map_err(|_| Problem::field("deliveryTokens", "a token is a string"))?;
        reach_delivery(api, tenant, &token).map(|()| token)
    };
    let ack = |tokens: Vec<String>| async move {
        let outcomes = api.settler.ack_batch(tenant.org(), &tokens).await?;
        Ok(outcomes
            .into_iter()
            .map(|outcome| outcome.map(|()| DONE))
            .collect())
    };
    let results = each_alone(body.delivery_tokens.0.into_iter().map(read), ack).await?;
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
    State(api): State<Api>,
    tenant: Tenant<Settle>,
    Body(body): Body<QueueNack>,
) -> Result<Json<QueueDone>, Problem> {
    reach_delivery(&api, &tenant, &body.delivery_token)?;
    let (org, token, delay) = (
        tenant.org(),
        &body.delivery_token,
        milliseconds(body.delay_ms),
    );
    if body.requeue.unwrap_or(true) {
        api.settler.nack(org, token, delay).await?;
    } else if delay.is_zero() {
        api.settler.dead_letter(org, token, REJECTED).await?;
    } else {
        return Err(Problem::field(
            "delayMs",
            "a message that is not requeued cannot be delayed",
        ));
    }
    Ok(Json(DONE))
}

/// Start a whole new lease from now.
#[utoipa::path(
    post, path = "/v1/queue/extend", tag = "queue", request_body = QueueToken,
    responses(
        (status = 200, body = Lease, description = "The token to use from now on."),
        (status = 404, description = "The token is not one of this org's."),
        (status = 410, description = "The token no longer holds its message."),
    ),
)]
async fn queue_extend(
    State(api): State<Api>,
    tenant: Tenant<Settle>,
    Body(body): Body<QueueToken>,
) -> Result<Json<Lease>, Problem> {
    reach_delivery(&api, &tenant, &body.delivery_token)?;
    Ok(Json(
        api.settler
            .extend(tenant.org(), &body.delivery_token)
            .await?,
    ))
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
    State(api): State<Api>,
    tenant: Tenant<Settle>,
    Body(body): Body<QueueGiveUp>,
) -> Result<Json<QueueDeadLettered>, Problem> {
    reach_delivery(&api, &tenant, &body.delivery_token)?;
    let reason = body.reason.as_deref().unwrap_or(REJECTED);
    let topic = api
        .settler
        .dead_letter(tenant.org(), &body.delivery_token, reason)
        .await?;
    Ok(Json(QueueDeadLettered { ok: true, topic }))
}

/// Send dead letters back, each to the one group that it came from.
#[utoipa::path(
    post, path = "/v1/queue/redrive", tag = "queue", request_body = QueueRedrive,
    responses(
        (status = 200, body = Redriven, description = "How many went back, and how many are left."),
        (status = 404, description = "No such topic."),
    ),
)]
async fn queue_redrive(
    State(api): State<Api>,
    tenant: Tenant,
    Body(body): Body<QueueRedrive>,
) -> Result<Json<Redriven>, Problem> {
    tenant.reach(body.topic.as_str())?;
    let count = body.max_messages.unwrap_or(DEFAULT_REDRIVEN);
    Ok(Json(
        api.queue.redrive(tenant.org(), &body.topic, count).await?,
    ))
}
