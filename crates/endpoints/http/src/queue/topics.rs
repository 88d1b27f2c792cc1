//! Topics and their groups.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use buslane_queue::{
    BackendInfo, Binding, GroupInfo, GroupSettings, MessageFilter, Position, StartAt, Storage,
    TopicInfo, TopicList, TopicName, TopicSettings,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::input::{given, names, topic_name};
use crate::http::need::{Manage, Read, Remove};
use crate::http::{Api, Body, PageQuery, Path, Problem, Query, Tenant};

pub(super) fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(list_topics))
        .routes(routes!(get_topic, put_topic, delete_topic))
        .routes(routes!(get_group, put_group, delete_group))
        .routes(routes!(seek_group))
        .routes(routes!(list_backends))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code, reason = "it only describes the path")]
pub(super) struct TopicPath {
    /// 1 to 128 of `A-Z a-z 0-9 _ - .`
    topic: String,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code, reason = "it only describes the path")]
pub(super) struct GroupPath {
    /// 1 to 64 of `A-Z a-z 0-9 _ - .`
    group: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct QueueTopicSettings {
    /// How long a message is kept at least: 7 days. 0 frees it once every group has settled it.
    retention_ms: Option<u64>,
    /// The size at which publishes are refused. 0, the default, is no limit.
    max_bytes: Option<u64>,
    /// How long a `dedupId` is remembered: 120000. From 100 to a day; 0 turns deduplication off.
    dedup_window_ms: Option<u64>,
    /// Fixed when the topic is made.
    storage: Option<Storage>,
    /// The outside broker to exchange messages with. `null` unbinds the topic.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<Binding>)]
    binding: Option<Option<Binding>>,
    /// Whether messages with one `partitionKey` are leased one at a time, in order: false.
    ordered: Option<bool>,
    /// How many partitions Kafka clients see: 1, up to 64. It only grows.
    partitions: Option<u32>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct QueueGroupSettings {
    /// How long a worker holds a message: 30000. From 100 to 12 hours.
    lease_ms: Option<u64>,
    /// The delivery whose failure dead-letters a message: 10. 0 is no cap.
    max_deliveries: Option<u32>,
    /// By default, `<topic>.dlq`.
    #[schema(value_type = Option<String>)]
    dead_letter_topic: Option<TopicName>,
    /// Fixed when the group is made.
    start_at: Option<StartAt>,
    /// The messages that it gets; it passes over the others. `null` removes it.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<MessageFilter>)]
    filter: Option<Option<MessageFilter>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct QueueSeek {
    /// `beginning`, `end`, an offset or an RFC 3339 time. The message there comes next.
    to: String,
}

fn position(to: &str) -> Option<Position> {
    match to {
        "beginning" => Some(Position::Beginning),
        "end" => Some(Position::End),
        _ => to
            .parse()
            .map(Position::Offset)
            .ok()
            .or_else(|| to.parse().map(Position::Time).ok()),
    }
}

/// List the org's topics by name.
#[utoipa::path(
    get, path = "/v1/queue/topic", tag = "queue", params(PageQuery),
    responses((status = 200, body = TopicList, description = "One page.")),
)]
async fn list_topics(tenant: Tenant<Read>, query: Query) -> Result<Json<TopicList>, Problem> {
    Ok(Json(tenant.list_topics(query.paging()?).await?))
}

/// Describe a topic and its groups.
#[utoipa::path(
    get, path = "/v1/queue/topic/{topic}", tag = "queue", params(TopicPath),
    responses(
        (status = 200, body = TopicInfo, description = "The topic."),
        (status = 404, description = "No such topic."),
    ),
)]
async fn get_topic(
    tenant: Tenant<Read>,
    Path(topic): Path<String>,
) -> Result<Json<TopicInfo>, Problem> {
    Ok(Json(tenant.get_topic(&topic_name(&tenant, &topic)?).await?))
}

/// Make a topic, or change the settings that are given.
#[utoipa::path(
    put, path = "/v1/queue/topic/{topic}", tag = "queue", params(TopicPath),
    request_body = QueueTopicSettings,
    responses((status = 200, body = TopicInfo, description = "The topic.")),
)]
async fn put_topic(
    tenant: Tenant<Manage>,
    Path(topic): Path<String>,
    Body(body): Body<QueueTopicSettings>,
) -> Result<Json<TopicInfo>, Problem> {
    let topic = topic_name(&tenant, &topic)?;
    let mut settings = TopicSettings::default();
    settings.retention = body.retention_ms.map(Duration::from_millis);
    settings.max_bytes = body.max_bytes;
    settings.dedup_window = body.dedup_window_ms.map(Duration::from_millis);
    settings.storage = body.storage;
    settings.partitions = body.partitions;
    settings.binding = body.binding;
    settings.ordered = body.ordered;
    Ok(Json(tenant.put_topic(&topic, settings).await?))
}

/// Delete a topic with its messages and groups.
#[utoipa::path(
    delete, path = "/v1/queue/topic/{topic}", tag = "queue", params(TopicPath),
    responses(
        (status = 204, description = "It is gone."),
        (status = 404, description = "No such topic."),
    ),
)]
async fn delete_topic(
    tenant: Tenant<Remove>,
    Path(topic): Path<String>,
) -> Result<StatusCode, Problem> {
    tenant.delete_topic(&topic_name(&tenant, &topic)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Describe a group.
#[utoipa::path(
    get, path = "/v1/queue/topic/{topic}/group/{group}", tag = "queue",
    params(TopicPath, GroupPath),
    responses(
        (status = 200, body = GroupInfo, description = "The group."),
        (status = 404, description = "No such topic or group."),
    ),
)]
async fn get_group(
    tenant: Tenant<Read>,
    Path(path): Path<(String, String)>,
) -> Result<Json<GroupInfo>, Problem> {
    let (topic, group) = names(&tenant, path)?;
    Ok(Json(tenant.get_group(&topic, &group).await?))
}

/// Make a group, and its topic if need be, or change the settings that are given.
#[utoipa::path(
    put, path = "/v1/queue/topic/{topic}/group/{group}", tag = "queue",
    params(TopicPath, GroupPath), request_body = QueueGroupSettings,
    responses((status = 200, body = GroupInfo, description = "The group.")),
)]
async fn put_group(
    tenant: Tenant<Manage>,
    Path(path): Path<(String, String)>,
    Body(body): Body<QueueGroupSettings>,
) -> Result<Json<GroupInfo>, Problem> {
    let (topic, group) = names(&tenant, path)?;
    let mut settings = GroupSettings::default();
    settings.lease = body.lease_ms.map(Duration::from_millis);
    settings.max_deliveries = body.max_deliveries;
    settings.dead_letter_topic = body.dead_letter_topic;
    settings.start_at = body.start_at;
    settings.filter = body.filter;
    Ok(Json(tenant.put_group(&topic, &group, settings).await?))
}

/// Delete a group.
#[utoipa::path(
    delete, path = "/v1/queue/topic/{topic}/group/{group}", tag = "queue",
    params(TopicPath, GroupPath),
    responses(
        (status = 204, description = "It is gone."),
        (status = 404, description = "No such topic or group."),
    ),
)]
async fn delete_group(
    tenant: Tenant<Remove>,
    Path(path): Path<(String, String)>,
) -> Result<StatusCode, Problem> {
    let (topic, group) = names(&tenant, path)?;
    tenant.delete_group(&topic, &group).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Move a group, to replay or skip a backlog.
#[utoipa::path(
    post, path = "/v1/queue/topic/{topic}/group/{group}/seek", tag = "queue",
    params(TopicPath, GroupPath), request_body = QueueSeek,
    responses(
        (status = 200, body = GroupInfo, description = "The group in its new place."),
        (status = 404, description = "No such topic or group."),
    ),
)]
async fn seek_group(
    tenant: Tenant<Manage>,
    Path(path): Path<(String, String)>,
    Body(body): Body<QueueSeek>,
) -> Result<Json<GroupInfo>, Problem> {
    let (topic, group) = names(&tenant, path)?;
    let rule = || {
        Problem::field(
            "to",
            "expected beginning, end, an offset or an RFC 3339 time",
        )
    };
    let to = position(&body.to).ok_or_else(rule)?;
    Ok(Json(tenant.seek_group(&topic, &group, to).await?))
}

#[derive(Serialize, ToSchema)]
struct QueueBackends {
    /// By name.
    backends: Vec<BackendInfo>,
}

/// List the outside brokers that the org may bind topics to.
#[utoipa::path(
    get, path = "/v1/queue/backend", tag = "queue",
    responses((status = 200, body = QueueBackends, description = "The backends.")),
)]
async fn list_backends(tenant: Tenant<Read>) -> Result<Json<QueueBackends>, Problem> {
    let backends = tenant.backends()?;
    Ok(Json(QueueBackends { backends }))
}
