//! `/v1/kv`: buckets of versioned text values.

mod conditions;
mod listing;

use std::time::Duration;

use axum::Json;
use axum::http::header::{CACHE_CONTROL, ETAG};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use buslane_bus::Operation;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::conditions::{ConditionHeaders, condition, entity_tag};
use crate::http::need::{Manage, Publish, Read, Remove};
use crate::http::{Api, Body, Extensible, ExtensibleBody, Path, Problem, Query, Tenant, text};

pub(crate) fn routes() -> OpenApiRouter<Api> {
    // The health route's path would otherwise hide the bucket that is called `health`.
    let bucket = || Path("health".to_owned());
    let bucket_called_health = post(move |tenant, body| create_bucket(tenant, bucket(), body))
        .delete(move |tenant| delete_bucket(tenant, bucket()));
    OpenApiRouter::new()
        .routes(routes!(create_bucket, delete_bucket))
        .routes(routes!(put_key, get_key, delete_key))
        .routes(routes!(get_key_history))
        .merge(listing::routes())
        .route("/v1/kv/health", bucket_called_health)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct KeyPath {
    /// 1 to 64 of `A-Z a-z 0-9 _ -`.
    bucket: String,
    /// 1 to 1024 of `A-Z a-z 0-9 _ - / = .`, with `/` written `%2F`.
    key: String,
}

#[derive(Deserialize, ToSchema)]
struct BucketSettings {
    /// Revisions kept per key, markers included: 1 by default, 64 at most.
    history: Option<i64>,
    /// Seconds that each revision lives. By default, for ever.
    ttl: Option<i64>,
    /// The most bytes in a value. By default, the payload ceiling.
    #[serde(rename = "maxValue")]
    max_value: Option<i64>,
}

impl Extensible for BucketSettings {}

#[derive(Serialize, ToSchema)]
struct BucketCreated {
    bucket: String,
    history: u8,
    ttl: u64,
    /// Revisions now held.
    values: u64,
}

#[derive(Deserialize, ToSchema)]
struct PutKey {
    /// Stored as its UTF-8 bytes: text, not base64.
    value: Option<String>,
    /// Set it only if this is its revision. 0 means that it has no value.
    revision: Option<u64>,
}

/// A delete has no body, but a condition that was put there must not be passed over.
#[derive(Deserialize)]
struct DeleteKey {
    revision: Option<IgnoredAny>,
}

impl Extensible for PutKey {
    fn missing_field(&self) -> Option<&'static str> {
        self.value.is_none().then_some("value")
    }
}

#[derive(Serialize, ToSchema)]
struct Revision {
    revision: u64,
}

#[derive(Serialize, ToSchema)]
struct Entry {
    key: String,
    /// Empty for a marker.
    value: String,
    /// From one counter per bucket. Each put and each marker takes the next number.
    revision: u64,
    #[schema(format = DateTime)]
    created: String,
    /// `put`, `del` or `purge`.
    operation: &'static str,
}

impl Entry {
    fn new(key: &str, entry: buslane_bus::Entry) -> Self {
        Self {
            key: key.to_string(),
            value: text(&entry.value),
            revision: entry.revision,
            created: entry.created.whole_seconds().to_string(),
            operation: match entry.operation {
                Operation::Put => "put",
                Operation::Delete => "del",
                Operation::Purge => "purge",
            },
        }
    }
}

#[derive(Serialize, ToSchema)]
struct History {
    /// Oldest first, markers included.
    data: Vec<Entry>,
}

/// Create a bucket.
#[utoipa::path(
    post, path = "/v1/kv/{bucket}", tag = "kv", params(("bucket" = String, Path)),
    request_body = Option<BucketSettings>,
    responses(
        (status = 201, body = BucketCreated, description = "The new bucket."),
        (status = 409, description = "The org has a bucket of this name."),
    ),
)]
async fn create_bucket(
    tenant: Tenant<Manage>,
    Path(name): Path<String>,
    ExtensibleBody(body): ExtensibleBody<BucketSettings>,
) -> Result<(StatusCode, Json<BucketCreated>), Problem> {
    let or_zero = |given: Option<i64>| given.unwrap_or(0).max(0).unsigned_abs();
    let mut settings = buslane_gateway::BucketSettings::default();
    settings.history = or_zero(body.history);
    settings.ttl = Duration::from_secs(or_zero(body.ttl));
    settings.max_value = or_zero(body.max_value).try_into().unwrap_or(0);
    let config = tenant.create_bucket(&name, settings).await?;
    let created = BucketCreated {
        bucket: name,
        history: config.history,
        ttl: config.ttl.as_secs(),
        values: 0,
    };
    Ok((StatusCode::CREATED, Json(created)))
}

/// Delete a bucket with all its keys and revisions.
#[utoipa::path(
    delete, path = "/v1/kv/{bucket}", tag = "kv", params(("bucket" = String, Path)),
    responses(
        (status = 204, description = "Deleted."),
        (status = 404, description = "No such bucket."),
    ),
)]
async fn delete_bucket(
    tenant: Tenant<Remove>,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    tenant.delete_bucket(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Set a key.
#[utoipa::path(
    put, path = "/v1/kv/{bucket}/{key}", tag = "kv", params(KeyPath, ConditionHeaders),
    request_body = Option<PutKey>,
    responses(
        (
            status = 200, body = Revision, description = "Stored.",
            headers(("ETag" = String, description = "The new revision, in quotes.")),
        ),
        (status = 404, description = "No such bucket."),
        (status = 412, description = "The condition does not hold, and nothing has changed."),
        (status = 413, description = "The body or the value is above its ceiling."),
    ),
)]
async fn put_key(
    tenant: Tenant<Publish>,
    Path(path): Path<KeyPath>,
    headers: HeaderMap,
    ExtensibleBody(body): ExtensibleBody<PutKey>,
) -> Result<Response, Problem> {
    let (KeyPath { bucket, key }, value) = (path, body.value.unwrap_or_default().into());
    let revision = match condition(body.revision, &headers)? {
        Some(condition) => tenant.put_key_if(&bucket, &key, value, condition).await?,
        None => tenant.put_key(&bucket, &key, value).await?,
    };
    let head = [(ETAG, entity_tag(revision))];
    Ok((head, Json(Revision { revision })).into_response())
}

/// Read a key.
#[utoipa::path(
    get, path = "/v1/kv/{bucket}/{key}", tag = "kv", params(KeyPath),
    responses(
        (
            status = 200, body = Entry, description = "Its newest revision.",
            headers(("ETag" = String, description = "The revision, in quotes.")),
        ),
        (status = 404, description = "No such bucket, or the key is unwritten, expired or deleted."),
    ),
)]
async fn get_key(tenant: Tenant<Read>, Path(path): Path<KeyPath>) -> Result<Response, Problem> {
    let entry = tenant.get_key(&path.bucket, &path.key).await?;
    // Revisions repeat across orgs and in a bucket that is made again, so no cache may go by them.
    let head = [
        (ETAG, entity_tag(entry.revision)),
        (CACHE_CONTROL, "no-store".to_owned()),
    ];
    Ok((head, tenant.answer(&Entry::new(&path.key, entry))).into_response())
}

/// Delete a key by writing a marker. Its history stays.
///
/// For a key that has no value, the marker is written only within the quotas.
#[utoipa::path(
    delete, path = "/v1/kv/{bucket}/{key}", tag = "kv",
    params(
        KeyPath,
        (
            "revision" = Option<u64>, Query,
            description = "Delete it only if this is its revision. 0 means that it has no value.",
        ),
        ConditionHeaders,
    ),
    responses(
        (status = 204, description = "The key has no value."),
        (status = 404, description = "No such bucket."),
        (status = 412, description = "The condition does not hold, and nothing has changed."),
    ),
)]
async fn delete_key(
    tenant: Tenant<Remove>,
    Path(path): Path<KeyPath>,
    query: Query,
    headers: HeaderMap,
    body: Result<Body<DeleteKey>, Problem>,
) -> Result<StatusCode, Problem> {
    query.check_spelling(&["revision"])?;
    if body.is_ok_and(|Body(body)| body.revision.is_some()) {
        return Err(Problem::field(
            "revision",
            "give it in the query, not the body",
        ));
    }
    let revision = query.given("revision").map(str::parse).transpose();
    let revision = revision.map_err(|_| Problem::field("revision", "expected a whole number"))?;
    let KeyPath { bucket, key } = path;
    match condition(revision, &headers)? {
        Some(condition) => tenant.delete_key_if(&bucket, &key, condition).await?,
        None => tenant.delete_key(&bucket, &key).await?,
    }
    Ok(StatusCode::NO_CONTENT)
}

/// List a key's retained revisions.
#[utoipa::path(
    get, path = "/v1/kv/{bucket}/{key}/history", tag = "kv", params(KeyPath),
    responses(
        (status = 200, body = History, description = "The revisions."),
        (status = 404, description = "No such bucket, or no revision is retained."),
    ),
)]
async fn get_key_history(
    tenant: Tenant<Read>,
    Path(path): Path<KeyPath>,
) -> Result<Response, Problem> {
    let entries = tenant.key_history(&path.bucket, &path.key).await?;
    let show = |entry| Entry::new(&path.key, entry);
    let data = entries.into_iter().map(show).collect();
    Ok(tenant.answer(&History { data }))
}
