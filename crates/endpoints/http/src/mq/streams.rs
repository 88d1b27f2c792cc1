//! Creating, listing, changing, purging and deleting streams.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use buslane_bus::wire::jetstream::{StorageType, StreamInfo};
use buslane_bus::{Error, Org, StreamName, qualify, refusal};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::stream_config::{ShownStreamConfig, StreamSettings, check_change};
use crate::http::need::{Consume, Remove};
use crate::http::{Body, Paging, Path, Problem, Query, Tenant, exists};
use crate::{Api, Quota};

pub(super) fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(list_streams, create_stream))
        .routes(routes!(get_stream, update_stream, delete_stream))
        .routes(routes!(purge_stream))
}

#[derive(Serialize, ToSchema)]
struct Stream {
    name: String,
    config: ShownStreamConfig,
    state: StreamState,
    #[schema(format = DateTime)]
    created: String,
}

#[derive(Serialize, ToSchema)]
struct StreamState {
    messages: u64,
    bytes: u64,
    first_seq: u64,
    #[schema(format = DateTime)]
    first_ts: String,
    last_seq: u64,
    #[schema(format = DateTime)]
    last_ts: String,
    consumer_count: u64,
    /// Distinct subjects stored.
    num_subjects: u64,
    /// Gaps between the first and the last sequence.
    num_deleted: u64,
}

impl Stream {
    fn new(org: &Org, name: String, info: &StreamInfo) -> Self {
        let state = &info.state;
        Self {
            config: ShownStreamConfig::new(org, &name, &info.config),
            name,
            state: StreamState {
                messages: state.messages,
                bytes: state.bytes,
                first_seq: state.first_seq,
                first_ts: state.first_ts.to_string(),
                last_seq: state.last_seq,
                last_ts: state.last_ts.to_string(),
                consumer_count: state.consumer_count,
                num_subjects: state.num_subjects,
                num_deleted: state.num_deleted,
            },
            created: info.created.to_string(),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct StreamList {
    streams: Vec<Stream>,
    /// How many there are, before paging.
    total: usize,
}

#[derive(Deserialize, ToSchema)]
struct Purge {
    /// Only messages on this subject, wildcards allowed. By default, all.
    filter: Option<String>,
    /// Spare this many of the newest matches.
    keep: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct Purged {
    /// How many messages were removed.
    purged: u64,
}

/// The org's own names for the streams that the caller reaches, sorted.
/// The bus's listing, totals and offsets span every
/// owner whose subjects overlap the root, so each name is decoded before anything is counted.
pub(super) async fn names(api: &Api, tenant: &Tenant<Consume>) -> Result<Vec<String>, Error> {
    let org = tenant.org();
    let physical = api.jetstream.stream_names(&qualify(org, ">")?).await?;
    let local = |name: &String| StreamName::local(org, name);
    let mut names: Vec<String> = physical.iter().filter_map(local).collect();
    names.retain(|name| name.starts_with(tenant.prefix()));
    names.sort_unstable();
    Ok(names)
}

async fn describe(api: &Api, org: &Org, name: String) -> Result<Stream, Error> {
    let info = api.jetstream.stream_info(&qualify(org, &name)?).await?;
    Ok(Stream::new(org, name, &info))
}

/// A stream that captured subjects outside the caller's prefix would let it read them.
fn reach(tenant: &Tenant, name: &str, settings: &StreamSettings) -> Result<(), Problem> {
    tenant.reach(name)?;
    let mut subjects = settings.subjects.iter().flatten();
    subjects.try_for_each(|subject| tenant.reach(subject))
}

/// A cluster reserves `max_bytes`, so asking for more than it has is the caller's mistake.
fn refuse_config(error: Error, max_bytes: i64) -> Problem {
    if max_bytes > 0 && refusal(&error).code == "no_room" {
        return Problem::field("max_bytes", "more than the bus can reserve");
    }
    error.into()
}

/// List the org's streams by name.
#[utoipa::path(
    get, path = "/v1/mq/stream", tag = "mq", params(Paging),
    responses((status = 200, body = StreamList, description = "One page.")),
)]
async fn list_streams(
    State(api): State<Api>,
    tenant: Tenant<Consume>,
    query: Query,
) -> Result<Json<StreamList>, Problem> {
    let names = names(&api, &tenant).await?;
    let total = names.len();
    let page = query.paging().of(names).into_iter();
    let lookups = page
        .map(|name| describe(&api, tenant.org(), name))
        .collect();
    let streams = super::look_up(lookups).await?;
    Ok(Json(StreamList { streams, total }))
}

/// Create a stream.
#[utoipa::path(
    post, path = "/v1/mq/stream", tag = "mq", request_body = StreamSettings,
    responses(
        (status = 201, body = Stream, description = "The stream; also for an identical repeat."),
        (status = 409, description = "The name is taken by a stream with other settings."),
    ),
)]
async fn create_stream(
    State(api): State<Api>,
    tenant: Tenant,
    Body(mut settings): Body<StreamSettings>,
) -> Result<(StatusCode, Json<Stream>), Problem> {
    let (org, name) = (tenant.org(), settings.name.take().unwrap_or_default());
    reach(&tenant, &name, &settings)?;
    let stream = qualify(org, &name).map_err(|rule| Problem::field("name", rule))?;
    let (subjects, config) = settings.resolve(org, &name, api.bus.replicas())?;
    let (max_bytes, storage) = (config.max_bytes, config.storage);
    let exists = || exists(api.jetstream.stream_info(&stream));
    let _admitted = tenant.account.create(Quota::Streams, exists).await?;
    let created = api
        .jetstream
        .create_stream(&stream, &subjects, config)
        .await;
    let info = created.map_err(|error| refuse_config(error, max_bytes))?;
    if storage == StorageType::Memory {
        tenant.account.made_memory_stream().await;
    }
    Ok((StatusCode::CREATED, Json(Stream::new(org, name, &info))))
}

/// Describe a stream.
#[utoipa::path(
    get, path = "/v1/mq/stream/{name}", tag = "mq", params(("name" = String, Path)),
    responses(
        (status = 200, body = Stream, description = "The stream."),
        (status = 404, description = "No such stream."),
    ),
)]
async fn get_stream(
    State(api): State<Api>,
    tenant: Tenant<Consume>,
    Path(name): Path<String>,
) -> Result<Json<Stream>, Problem> {
    tenant.reach(&name)?;
    Ok(Json(describe(&api, tenant.org(), name).await?))
}

/// Replace a stream's settings.
///
/// An absent setting returns to its default. `storage` cannot change, nor can `retention` to or
/// from `workqueue`.
#[utoipa::path(
    put, path = "/v1/mq/stream/{name}", tag = "mq", params(("name" = String, Path)),
    request_body = StreamSettings,
    responses(
        (status = 200, body = Stream, description = "The stream."),
        (status = 404, description = "No such stream."),
    ),
)]
async fn update_stream(
    State(api): State<Api>,
    tenant: Tenant,
    Path(name): Path<String>,
    Body(settings): Body<StreamSettings>,
) -> Result<Json<Stream>, Problem> {
    reach(&tenant, &name, &settings)?;
    let org = tenant.org();
    let stream = qualify(org, &name)?;
    let (subjects, config) = settings.resolve(org, &name, api.bus.replicas())?;
    check_change(&api.jetstream.stream_info(&stream).await?.config, &config)?;
    let max_bytes = config.max_bytes;
    let updated = api
        .jetstream
        .update_stream(&stream, &subjects, config)
        .await;
    let info = updated.map_err(|error| refuse_config(error, max_bytes))?;
    Ok(Json(Stream::new(org, name, &info)))
}

/// Delete a stream with its messages and consumers.
#[utoipa::path(
    delete, path = "/v1/mq/stream/{name}", tag = "mq", params(("name" = String, Path)),
    responses(
        (status = 204, description = "Deleted."),
        (status = 404, description = "No such stream."),
    ),
)]
async fn delete_stream(
    State(api): State<Api>,
    tenant: Tenant,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    tenant.reach(&name)?;
    let stream = qualify(tenant.org(), &name)?;
    api.jetstream.delete_stream(&stream).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Remove a stream's messages, or those on some subjects.
#[utoipa::path(
    post, path = "/v1/mq/stream/{name}/purge", tag = "mq", params(("name" = String, Path)),
    request_body = Option<Purge>,
    responses(
        (status = 200, body = Purged, description = "Removed."),
        (status = 404, description = "No such stream."),
    ),
)]
async fn purge_stream(
    State(api): State<Api>,
    tenant: Tenant<Remove>,
    Path(name): Path<String>,
    Body(purge): Body<Purge>,
) -> Result<Json<Purged>, Problem> {
    tenant.reach(&name)?;
    let stream = qualify(tenant.org(), &name)?;
    let filter = super::filter(tenant.org(), "filter", purge.filter.as_deref())?;
    let which = buslane_bus::Purge::Keep(purge.keep.unwrap_or(0));
    let purged = api.jetstream.purge(&stream, filter.as_ref(), which).await?;
    Ok(Json(Purged { purged }))
}
