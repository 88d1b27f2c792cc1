//! Triggers: one run for each of a group's messages.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use buslane_queue::{
    Error, GroupName, MAX_BATCH, Settle, Target, TopicName, TriggerInfo, TriggerList, TriggerName,
    TriggerSettings, Triggers,
};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::admission;
use crate::http::{Body, Paging, Path, Problem, Query, Tenant};
use crate::{Api, Quota};

pub(super) fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(list_triggers))
        .routes(routes!(get_trigger, put_trigger, delete_trigger))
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
}

fn triggers(api: &Api) -> Result<&Triggers, Problem> {
    let absent = || Problem::not_found("this server runs no triggers");
    api.triggers.as_ref().ok_or_else(absent)
}

/// A trigger is within the caller's prefix if its topic is.
async fn find(
    api: &Api,
    tenant: &Tenant,
    name: &TriggerName,
) -> Result<Option<TriggerInfo>, Problem> {
    let trigger = match triggers(api)?.get(tenant.org(), name).await {
        Err(Error::TriggerNotFound) => return Ok(None),
        found => found?,
    };
    tenant.reach(trigger.topic.as_str())?;
    Ok(Some(trigger))
}

/// List the org's triggers by name.
#[utoipa::path(
    get, path = "/v1/queue/trigger", tag = "queue", params(Paging),
    responses((status = 200, body = TriggerList, description = "One page.")),
)]
async fn list_triggers(
    State(api): State<Api>,
    tenant: Tenant,
    query: Query,
) -> Result<Json<TriggerList>, Problem> {
    let (triggers, paging) = (triggers(&api)?, query.paging());
    if tenant.prefix().is_empty() {
        return Ok(Json(
            triggers
                .list(tenant.org(), paging.offset, paging.limit)
                .await?,
        ));
    }
    // An org has no more triggers than one page holds.
    let mut list = triggers.list(tenant.org(), 0, MAX_BATCH).await?;
    list.triggers
        .retain(|trigger| trigger.topic.as_str().starts_with(tenant.prefix()));
    list.total = list.triggers.len();
    list.triggers = paging.of(list.triggers);
    Ok(Json(list))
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
    State(api): State<Api>,
    tenant: Tenant,
    Path(name): Path<String>,
) -> Result<Json<TriggerInfo>, Problem> {
    let name = TriggerName::new(&name)?;
    Ok(Json(
        find(&api, &tenant, &name)
            .await?
            .ok_or(Error::TriggerNotFound)?,
    ))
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
    State(api): State<Api>,
    tenant: Tenant,
    Path(name): Path<String>,
    Body(body): Body<QueueTriggerSettings>,
) -> Result<Json<TriggerInfo>, Problem> {
    let name = TriggerName::new(&name)?;
    let old = find(&api, &tenant, &name).await?;
    let exists = || async { Ok(find(&api, &tenant, &name).await?.is_some()) };
    let _admitted = match old {
        None => tenant.account.create(Quota::Triggers, exists).await?,
        Some(_) => None,
    };
    let (old_topic, old_group) = old.map(|old| (old.topic, old.consumer_group)).unzip();
    let group = body.consumer_group.clone().or(old_group);
    let group = group.map_or_else(|| GroupName::new(name.as_str()), Ok)?;
    let _also_admitted = match body.topic.as_ref().or(old_topic.as_ref()) {
        Some(topic) => Some(admission::make(&api, &tenant, topic, Some(&group)).await?),
        None => None,
    };
    let mut settings = TriggerSettings::default();
    settings.topic = body.topic;
    settings.consumer_group = body.consumer_group;
    settings.target = body.target;
    settings.concurrency = body.concurrency;
    settings.timeout = body.timeout_ms.map(Duration::from_millis);
    settings.backoff = body.backoff_ms.map(Duration::from_millis);
    settings.settle = body.settle;
    settings.paused = body.paused;
    Ok(Json(
        triggers(&api)?.put(tenant.org(), &name, settings).await?,
    ))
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
    State(api): State<Api>,
    tenant: Tenant,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    let name = TriggerName::new(&name)?;
    if !tenant.prefix().is_empty() {
        find(&api, &tenant, &name).await?;
    }
    triggers(&api)?.delete(tenant.org(), &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
