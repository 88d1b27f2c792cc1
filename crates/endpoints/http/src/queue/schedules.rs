//! Schedules: one message for each tick of a cron line.

use axum::Json;
use axum::http::StatusCode;
use axum::response::Response;
use buslane_gateway::{Caller, SentHeaders};
use buslane_queue::{
    Encoding, Payload, Published, ScheduleInfo, ScheduleList, ScheduleName, ScheduleSettings,
    TopicName,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::input::given;
use crate::http::need::{Manage, Read, Remove};
use crate::http::{Api, Body, PageQuery, Path, Problem, Query, Tenant};

pub(super) fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(list_schedules))
        .routes(routes!(get_schedule, put_schedule, delete_schedule))
        .routes(routes!(run_schedule))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code, reason = "it only describes the path")]
struct SchedulePath {
    /// 1 to 128 of `A-Z a-z 0-9 _ - .`
    name: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct QueueScheduleSettings {
    /// Five fields, six with seconds first, `@hourly` and its kin, or `@every 90s`. Required for a
    /// new schedule.
    cron: Option<String>,
    /// An IANA name. By default, `UTC`.
    timezone: Option<String>,
    /// Required for a new schedule.
    #[schema(value_type = Option<String>)]
    topic: Option<TopicName>,
    /// Any JSON value, `null` included, of up to 64 KiB. Required for a new schedule.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<Value>)]
    payload: Option<Box<RawValue>>,
    /// With it, `payload` is a string that stands for raw bytes.
    encoding: Option<Encoding>,
    /// Names and values, of up to 8 KiB. They replace those that it had.
    #[schema(value_type = Option<HashMap<String, String>>)]
    headers: Option<SentHeaders>,
    /// The key of each message. An empty one removes it.
    partition_key: Option<String>,
    /// Whether its ticks are left out.
    paused: Option<bool>,
}

/// Refuses a body with fields, such as a payload that the caller expects to be sent.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoFields {}

/// A name outside the prefix is refused before one that is malformed.
fn schedule_name(caller: &Caller, name: &str) -> Result<ScheduleName, Problem> {
    caller.check_prefix(name)?;
    Ok(ScheduleName::new(name)?)
}

/// List the org's schedules by name.
#[utoipa::path(
    get, path = "/v1/queue/schedule", tag = "queue", params(PageQuery),
    responses((status = 200, body = ScheduleList, description = "One page.")),
)]
async fn list_schedules(tenant: Tenant<Read>, query: Query) -> Result<Response, Problem> {
    Ok(tenant.answer(&tenant.list_schedules(query.paging()?).await?))
}

/// Describe a schedule.
#[utoipa::path(
    get, path = "/v1/queue/schedule/{name}", tag = "queue", params(SchedulePath),
    responses(
        (status = 200, body = ScheduleInfo, description = "The schedule."),
        (status = 404, description = "No such schedule."),
    ),
)]
async fn get_schedule(tenant: Tenant<Read>, Path(name): Path<String>) -> Result<Response, Problem> {
    let name = schedule_name(&tenant, &name)?;
    Ok(tenant.answer(&tenant.get_schedule(&name).await?))
}

/// Make a schedule, or change the settings that are given.
#[utoipa::path(
    put, path = "/v1/queue/schedule/{name}", tag = "queue", params(SchedulePath),
    request_body = QueueScheduleSettings,
    responses(
        (status = 200, body = ScheduleInfo, description = "The schedule."),
        (status = 429, description = "The org has all the schedules that it may."),
    ),
)]
async fn put_schedule(
    tenant: Tenant<Manage>,
    Path(name): Path<String>,
    Body(body): Body<QueueScheduleSettings>,
) -> Result<Response, Problem> {
    let name = schedule_name(&tenant, &name)?;
    let mut settings = ScheduleSettings::default();
    settings.payload = match (body.payload, body.encoding) {
        (Some(json), encoding) => Some(Payload::from_json(json, encoding)?),
        (None, Some(_)) => return Err(Problem::field("encoding", "give it with its payload")),
        (None, None) => None,
    };
    settings.cron = body.cron;
    settings.timezone = body.timezone;
    settings.topic = body.topic;
    settings.headers = body.headers;
    settings.partition_key = body.partition_key;
    settings.paused = body.paused;
    Ok(tenant.answer(&tenant.put_schedule(&name, settings).await?))
}

/// Delete a schedule. Its topic stays.
#[utoipa::path(
    delete, path = "/v1/queue/schedule/{name}", tag = "queue", params(SchedulePath),
    responses(
        (status = 204, description = "It is gone."),
        (status = 404, description = "No such schedule."),
    ),
)]
async fn delete_schedule(
    tenant: Tenant<Remove>,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    let name = schedule_name(&tenant, &name)?;
    tenant.delete_schedule(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Publish a schedule's message now, even if it is paused.
#[utoipa::path(
    post, path = "/v1/queue/schedule/{name}/run", tag = "queue", params(SchedulePath),
    responses(
        (status = 200, body = Published, description = "The message is durable."),
        (status = 404, description = "No such schedule."),
        (status = 429, description = "The topic is full, or the org is at a quota."),
    ),
)]
async fn run_schedule(
    tenant: Tenant<Manage>,
    Path(name): Path<String>,
    _: Body<NoFields>,
) -> Result<Json<Published>, Problem> {
    let name = schedule_name(&tenant, &name)?;
    Ok(Json(tenant.run_schedule(&name).await?))
}
