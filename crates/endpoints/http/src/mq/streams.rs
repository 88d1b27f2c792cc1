//! Creating, listing, changing, purging and deleting streams.

use axum::Json;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::stream_config::{ShownStreamConfig, StreamSettings};
use crate::http::need::{Manage, Read, Remove};
use crate::http::{Api, Extensible, ExtensibleBody, PageQuery, Path, Problem, Query, Tenant};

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

impl From<buslane_gateway::Stream> for Stream {
    fn from(stream: buslane_gateway::Stream) -> Self {
        let state = &stream.state;
        Self {
            config: ShownStreamConfig::new(&stream.name, stream.settings),
            name: stream.name,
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
            created: stream.created.to_string(),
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
    #[serde(skip)]
    unknown: Option<String>,
}

impl Purge {
    fn removes_everything(&self) -> bool {
        matches!(self.filter.as_deref(), None | Some("" | ">")) && self.keep.unwrap_or(0) == 0
    }
}

impl Extensible for Purge {
    /// The handler decides, since a stream that does not exist is a 404 whatever the body holds.
    fn check_unknown(&mut self, name: &str) -> Result<(), Problem> {
        self.unknown = Some(name.to_owned());
        Ok(())
    }
}

#[derive(Serialize, ToSchema)]
struct Purged {
    /// How many messages were removed.
    purged: u64,
}

/// A name outside the prefix is refused before a setting that does not parse.
fn parse_settings(
    tenant: &Tenant<Manage>,
    name: &str,
    body: StreamSettings,
) -> Result<buslane_gateway::StreamSettings, Problem> {
    tenant.check_stream_prefix(name, body.subjects.as_deref().unwrap_or_default())?;
    body.parse()
}

/// List the org's streams by name.
#[utoipa::path(
    get, path = "/v1/mq/stream", tag = "mq", params(PageQuery),
    responses((status = 200, body = StreamList, description = "One page.")),
)]
async fn list_streams(tenant: Tenant<Read>, query: Query) -> Result<Json<StreamList>, Problem> {
    let listing = tenant.list_streams(query.paging()?).await?;
    Ok(Json(StreamList {
        streams: listing.entries.into_iter().map(Stream::from).collect(),
        total: listing.total,
    }))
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
    tenant: Tenant<Manage>,
    ExtensibleBody(mut body): ExtensibleBody<StreamSettings>,
) -> Result<(StatusCode, Json<Stream>), Problem> {
    let name = body.name.take().unwrap_or_default();
    let settings = parse_settings(&tenant, &name, body)?;
    let stream = tenant.create_stream(&name, settings).await?;
    Ok((StatusCode::CREATED, Json(stream.into())))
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
    tenant: Tenant<Read>,
    Path(name): Path<String>,
) -> Result<Json<Stream>, Problem> {
    Ok(Json(tenant.get_stream(&name).await?.into()))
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
    tenant: Tenant<Manage>,
    Path(name): Path<String>,
    ExtensibleBody(body): ExtensibleBody<StreamSettings>,
) -> Result<Json<Stream>, Problem> {
    let settings = parse_settings(&tenant, &name, body)?;
    Ok(Json(tenant.update_stream(&name, settings).await?.into()))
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
    tenant: Tenant<Remove>,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    tenant.delete_stream(&name).await?;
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
    tenant: Tenant<Remove>,
    Path(name): Path<String>,
    query: Query,
    ExtensibleBody(purge): ExtensibleBody<Purge>,
) -> Result<Json<Purged>, Problem> {
    // An unknown name was probably meant to spare some messages.
    let unknown = (purge.unknown.as_deref()).or(query.mentioning(&["filter", "subject", "keep"]));
    if let Some(unknown) = unknown.filter(|_| purge.removes_everything()) {
        tenant.get_stream(&name).await?;
        let rule = "unknown, and the purge would remove everything; \
                    only filter and keep, in the JSON body, narrow it";
        return Err(Problem::field(unknown, rule));
    }
    let (filter, keep) = (purge.filter.unwrap_or_default(), purge.keep.unwrap_or(0));
    let purged = tenant.purge_stream(&name, &filter, keep).await?;
    Ok(Json(Purged { purged }))
}
