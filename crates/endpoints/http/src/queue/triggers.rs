//! Triggers: one run for each of a group's messages.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use buslane_queue::{
    Attempt, GroupName, MessageFilter, Settle, StartAt, Target, TopicName, TriggerInfo,
    TriggerList, TriggerName, TriggerSettings,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::input::given;
use crate::http::need::{Manage, Remove};
use crate::http::{Api, Body, PageQuery, Path, Problem, Query, Tenant};

const DEFAULT_OVERLAP_MS: u64 = 24 * 60 * 60 * 1000;

pub(super) fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(list_triggers))
        .routes(routes!(get_trigger, put_trigger, delete_trigger))
        .routes(routes!(list_trigger_attempts))
        .routes(routes!(rotate_trigger_secret))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code, reason = "it only describes the path")]
struct TriggerPath {
    /// 1 to 64 of `A-Z a-z 0-9 _ -`
    name: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct QueueTriggerSettings {
    /// Required for a new trigger.
    #[schema(value_type = Option<String>)]
    topic: Option<TopicName>,
    /// By default, the trigger's name.
    #[schema(value_type = Option<String>)]
    consumer_group: Option<GroupName>,
    /// Required for a new trigger.
    target: Option<Target>,
    /// How many runs it has at once: 8. From 1 to 1000.
    concurrency: Option<usize>,
    /// How long a call may take: 30000. Up to an hour.
    timeout_ms: Option<u64>,
    /// The wait before the first retry: 1000. It doubles, with jitter, up to an hour.
    backoff_ms: Option<u64>,
    /// By default, `auto`.
    settle: Option<Settle>,
    /// Whether it leaves new messages in the group.
    paused: Option<bool>,
    /// Where its group begins, if the trigger makes that. By default, `beginning`.
    start_at: Option<StartAt>,
    /// The messages that it runs for, as its group's filter. `null` removes it.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<MessageFilter>)]
    filter: Option<Option<MessageFilter>>,
}

#[derive(Serialize, ToSchema)]
struct QueueAttempts {
    /// Up to 50, newest first.
    attempts: Vec<Attempt>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct QueueRotation {
    /// How long calls also carry the old signature: a day. From 0 to 30 days.
    overlap_ms: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct QueueSecret {
    /// The key of the webhook's signatures. It is not shown again.
    secret: String,
}

/// List the org's triggers by name.
#[utoipa::path(
    get, path = "/v1/queue/trigger", tag = "queue", params(PageQuery),
    responses((status = 200, body = TriggerList, description = "One page.")),
)]
async fn list_triggers(tenant: Tenant<Manage>, query: Query) -> Result<Json<TriggerList>, Problem> {
    Ok(Json(tenant.list_triggers(query.paging()?).await?))
}

/// Describe a trigger, without its credentials.
#[utoipa::path(
    get, path = "/v1/queue/trigger/{name}", tag = "queue", params(TriggerPath),
    responses(
        (status = 200, body = TriggerInfo, description = "The trigger."),
        (status = 404, description = "No such trigger."),
    ),
)]
async fn get_trigger(
    tenant: Tenant<Manage>,
    Path(name): Path<String>,
) -> Result<Json<TriggerInfo>, Problem> {
    Ok(Json(tenant.get_trigger(&TriggerName::new(&name)?).await?))
}

/// Make a trigger, with its topic and group if need be, or change the settings that are given.
#[utoipa::path(
    put, path = "/v1/queue/trigger/{name}", tag = "queue", params(TriggerPath),
    request_body = QueueTriggerSettings,
    responses(
        (status = 200, body = TriggerInfo, description = "The trigger, with a new webhook's secret."),
        (status = 429, description = "The org has all the triggers that it may."),
    ),
)]
async fn put_trigger(
    tenant: Tenant<Manage>,
    Path(name): Path<String>,
    Body(body): Body<QueueTriggerSettings>,
) -> Result<Json<TriggerInfo>, Problem> {
    let name = TriggerName::new(&name)?;
    let mut settings = TriggerSettings::default();
    settings.topic = body.topic;
    settings.consumer_group = body.consumer_group;
    settings.target = body.target;
    settings.concurrency = body.concurrency;
    settings.timeout = body.timeout_ms.map(Duration::from_millis);
    settings.backoff = body.backoff_ms.map(Duration::from_millis);
    settings.settle = body.settle;
    settings.paused = body.paused;
    settings.start_at = body.start_at;
    settings.filter = body.filter;
    Ok(Json(tenant.put_trigger(&name, settings).await?))
}

/// Delete a trigger, and its group if the trigger made that.
#[utoipa::path(
    delete, path = "/v1/queue/trigger/{name}", tag = "queue", params(TriggerPath),
    responses(
        (status = 204, description = "It is gone."),
        (status = 404, description = "No such trigger."),
    ),
)]
async fn delete_trigger(
    tenant: Tenant<Remove>,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    tenant.delete_trigger(&TriggerName::new(&name)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List a trigger's latest calls.
#[utoipa::path(
    get, path = "/v1/queue/trigger/{name}/attempts", tag = "queue", params(TriggerPath),
    responses(
        (status = 200, body = QueueAttempts, description = "The calls, without any answer's body."),
        (status = 404, description = "No such trigger."),
    ),
)]
async fn list_trigger_attempts(
    tenant: Tenant<Manage>,
    Path(name): Path<String>,
) -> Result<Json<QueueAttempts>, Problem> {
    let attempts = tenant.trigger_attempts(&TriggerName::new(&name)?).await?;
    Ok(Json(QueueAttempts { attempts }))
}

/// Give a webhook a new signing secret.
#[utoipa::path(
    post, path = "/v1/queue/trigger/{name}/rotate-secret", tag = "queue", params(TriggerPath),
    request_body = QueueRotation,
    responses(
        (status = 200, body = QueueSecret, description = "The new secret."),
        (status = 404, description = "No such trigger."),
    ),
)]
async fn rotate_trigger_secret(
    tenant: Tenant<Manage>,
    Path(name): Path<String>,
    Body(body): Body<QueueRotation>,
) -> Result<Json<QueueSecret>, Problem> {
    let name = TriggerName::new(&name)?;
    let overlap = Duration::from_millis(body.overlap_ms.unwrap_or(DEFAULT_OVERLAP_MS));
    let secret = tenant.rotate_trigger_secret(&name, overlap).await?;
    Ok(Json(QueueSecret { secret }))
}
