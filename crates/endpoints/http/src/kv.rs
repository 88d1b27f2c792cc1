//! `/v1/kv`: buckets of versioned text values. No route lists buckets or keys.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::post;
use buslane_bus::wire::jetstream::ErrorCode;
use buslane_bus::{Bucket, BucketConfig, BucketName, Error, Key, Operation, qualify};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::need::{Consume, Publish};
use crate::http::{Body, Path, Problem, ServiceHealth, Tenant, exists, text};
use crate::{Api, Quota};

const MAX_HISTORY: i64 = 64;
/// A hundred years, which leaves the broker's 64-bit nanoseconds room to add it to a date.
const MAX_TTL_SECONDS: u64 = 100 * 365 * 24 * 60 * 60;

pub(crate) fn routes() -> OpenApiRouter<Api> {
    // The health route's path would otherwise hide the bucket that is called `health`.
    let bucket = || Path("health".to_owned());
    let bucket_called_health =
        post(move |api, tenant, body| create_bucket(api, tenant, bucket(), body))
            .delete(move |api, tenant| delete_bucket(api, tenant, bucket()));
    OpenApiRouter::new()
        .routes(routes!(create_bucket, delete_bucket))
        .routes(routes!(put_key, get_key, delete_key))
        .routes(routes!(get_key_history))
        .routes(routes!(health))
        .route("/v1/kv/health", bucket_called_health)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct KeyPath {
    /// 1 to 64 of `A-Z a-z 0-9 _`.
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
    /// From one counter per bucket. Each put and each delete takes the next number.
    revision: u64,
    #[schema(format = DateTime)]
    created: String,
    /// `put`, `del` or `purge`.
    operation: &'static str,
}

impl Entry {
    fn new(key: &Key, entry: buslane_bus::Entry) -> Self {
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
    State(api): State<Api>,
    tenant: Tenant,
    Path(name): Path<String>,
    Body(settings): Body<BucketSettings>,
) -> Result<(StatusCode, Json<BucketCreated>), Problem> {
    tenant.reach(&name)?;
    let physical: BucketName = qualify(tenant.org(), &name)?;
    let (stream, bucket) = (physical.stream(), api.jetstream.bucket(physical));
    let mut config = BucketConfig::default();
    config.history = match settings.history.unwrap_or(1).max(1) {
        history @ ..=MAX_HISTORY => history as u8,
        _ => return Err(Problem::field("history", "at most 64")),
    };
    config.ttl = match settings.ttl.unwrap_or(0).max(0).unsigned_abs() {
        seconds @ ..=MAX_TTL_SECONDS => Duration::from_secs(seconds),
        _ => return Err(Problem::field("ttl", "at most 100 years")),
    };
    config.max_value = settings.max_value.unwrap_or(0).try_into().unwrap_or(0);
    let exists = || exists(api.jetstream.stream_info(&stream));
    let _admitted = tenant.account.create(Quota::Buckets, exists).await?;
    if !bucket.create(config).await? {
        let detail = "a bucket of this name exists";
        return Err(Problem::new(StatusCode::CONFLICT, "conflict", detail));
    }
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
    State(api): State<Api>,
    tenant: Tenant,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    open(&api, &tenant, &name)?
        .destroy()
        .await
        .map_err(refuse)?;
    Ok(StatusCode::NO_CONTENT)
}

/// Set a key.
#[utoipa::path(
    put, path = "/v1/kv/{bucket}/{key}", tag = "kv", params(KeyPath),
    request_body = Option<PutKey>,
    responses(
        (status = 200, body = Revision, description = "Stored."),
        (status = 404, description = "No such bucket."),
        (status = 413, description = "The body or the value is above its ceiling."),
    ),
)]
async fn put_key(
    State(api): State<Api>,
    tenant: Tenant<Publish>,
    Path(path): Path<KeyPath>,
    Body(body): Body<PutKey>,
) -> Result<Json<Revision>, Problem> {
    let (key, bucket) = (Key::new(&path.key)?, open(&api, &tenant, &path.bucket)?);
    let value = body.value.unwrap_or_default();
    let on_disk = || async { Ok(Some(Quota::DiskBytes)) };
    let _admitted = tenant
        .account
        .store(1, path.key.len() + value.len(), on_disk)
        .await?;
    let revision = bucket.put(&key, value).await.map_err(refuse)?;
    Ok(Json(Revision { revision }))
}

/// Read a key.
#[utoipa::path(
    get, path = "/v1/kv/{bucket}/{key}", tag = "kv", params(KeyPath),
    responses(
        (status = 200, body = Entry, description = "Its newest revision."),
        (status = 404, description = "No such bucket, or the key is unwritten, expired or deleted."),
    ),
)]
async fn get_key(
    State(api): State<Api>,
    tenant: Tenant<Consume>,
    Path(path): Path<KeyPath>,
) -> Result<Response, Problem> {
    let (key, bucket) = (Key::new(&path.key)?, open(&api, &tenant, &path.bucket)?);
    match bucket.get(&key).await.map_err(refuse)? {
        Some(entry) if entry.operation == Operation::Put => {
            tenant.answer_read(&Entry::new(&key, entry))
        }
        _ => Err(Problem::not_found("key not found")),
    }
}

/// Delete a key by writing a marker. Its history stays.
#[utoipa::path(
    delete, path = "/v1/kv/{bucket}/{key}", tag = "kv", params(KeyPath),
    responses(
        (status = 204, description = "The marker is stored."),
        (status = 404, description = "No such bucket."),
    ),
)]
async fn delete_key(
    State(api): State<Api>,
    tenant: Tenant,
    Path(path): Path<KeyPath>,
) -> Result<StatusCode, Problem> {
    let (key, bucket) = (Key::new(&path.key)?, open(&api, &tenant, &path.bucket)?);
    bucket.delete(&key).await.map_err(refuse)?;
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
    State(api): State<Api>,
    tenant: Tenant<Consume>,
    Path(path): Path<KeyPath>,
) -> Result<Response, Problem> {
    let (key, bucket) = (Key::new(&path.key)?, open(&api, &tenant, &path.bucket)?);
    let entries = bucket.history(&key).await.map_err(refuse)?;
    if entries.is_empty() {
        return Err(Problem::not_found("key not found"));
    }
    let data = entries
        .into_iter()
        .map(|entry| Entry::new(&key, entry))
        .collect();
    tenant.answer_read(&History { data })
}

/// Say that the surface is mounted.
#[utoipa::path(
    get, path = "/v1/kv/health", tag = "kv", operation_id = "kv_health", security(()),
    responses((status = 200, body = ServiceHealth, description = "It is.")),
)]
async fn health() -> Json<ServiceHealth> {
    Json(ServiceHealth::of("kv"))
}

/// A bucket with a malformed name is one that does not exist.
fn open<N>(api: &Api, tenant: &Tenant<N>, name: &str) -> Result<Bucket, Problem> {
    tenant.reach(name)?;
    let name = qualify::<BucketName>(tenant.org(), name).map_err(|_| no_bucket())?;
    Ok(api.jetstream.bucket(name))
}

fn no_bucket() -> Problem {
    Problem::not_found("bucket not found")
}

/// Speaks of buckets and values where the bus speaks of streams and messages.
fn refuse(error: Error) -> Problem {
    match error.code() {
        Some(ErrorCode::STREAM_NOT_FOUND) => no_bucket(),
        Some(ErrorCode::MESSAGE_TOO_LARGE) => {
            Problem::field("value", "above the bucket's maxValue")
        }
        _ => error.into(),
    }
}
