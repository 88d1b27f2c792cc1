//! Listing buckets and keys, and the probe that shares its path with one bucket.

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use buslane_gateway::ListedBucket;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::need::Read;
use crate::http::{Api, PageQuery, Path, Problem, Query, ServiceHealth, Tenant};

const KEY_PARAMETERS: [&str; 3] = ["prefix", "after", "limit"];

pub(super) fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(list_buckets))
        .routes(routes!(list_keys))
        .routes(routes!(health))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Bucket {
    bucket: String,
    /// Revisions kept per key.
    history: u8,
    /// Seconds that each revision lives; 0 is for ever.
    ttl: u64,
    /// The most bytes in a value; 0 is the payload ceiling.
    max_value: usize,
    /// Revisions now held, markers included.
    values: u64,
    /// What they count for in `disk_bytes`.
    bytes: u64,
}

impl From<ListedBucket> for Bucket {
    fn from(ListedBucket { name, info, .. }: ListedBucket) -> Self {
        Self {
            bucket: name,
            history: info.config.history,
            ttl: info.config.ttl.as_secs(),
            max_value: info.config.max_value,
            values: info.revisions,
            bytes: info.bytes,
        }
    }
}

#[derive(Serialize, ToSchema)]
struct BucketList {
    buckets: Vec<Bucket>,
    total: usize,
}

#[derive(Serialize, ToSchema)]
struct KeyList {
    /// Sorted by their bytes.
    keys: Vec<String>,
    /// The `after` of the following page. Only its absence means the end: a page may be short.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    next: Option<String>,
}

/// List the org's buckets.
#[utoipa::path(
    get, path = "/v1/kv", tag = "kv", params(PageQuery),
    responses((status = 200, body = BucketList, description = "One page, sorted by name.")),
)]
async fn list_buckets(tenant: Tenant<Read>, query: Query) -> Result<Json<BucketList>, Problem> {
    let listing = tenant.list_buckets(query.paging()?).await?;
    Ok(Json(BucketList {
        buckets: listing.entries.into_iter().map(Bucket::from).collect(),
        total: listing.total,
    }))
}

/// List the keys that have a value.
///
/// For the bucket called `health`, give at least one of the query's parameters.
#[utoipa::path(
    get, path = "/v1/kv/{bucket}", tag = "kv",
    params(
        ("bucket" = String, Path),
        ("prefix" = Option<String>, Query, description = "Only keys that begin with this text."),
        ("after" = Option<String>, Query, description = "Only keys after this: a page's `next`."),
        ("limit" = Option<i64>, Query, description = "Outside 1 to 1000 it means 100."),
    ),
    responses(
        (status = 200, body = KeyList, description = "One page."),
        (status = 404, description = "No such bucket."),
    ),
)]
async fn list_keys(
    tenant: Tenant<Read>,
    Path(bucket): Path<String>,
    query: Query,
) -> Result<Response, Problem> {
    query.check_spelling(&KEY_PARAMETERS)?;
    let [prefix, after] = ["prefix", "after"].map(|name| query.text(name).unwrap_or_default());
    let page = tenant.list_keys(&bucket, prefix, after, query.limit());
    let page = page.await?;
    let (keys, next) = (page.keys, page.next);
    Ok(tenant.answer(&KeyList { keys, next }))
}

/// Say that the surface is mounted.
///
/// With `prefix`, `after` or `limit`, this path lists the bucket called `health` instead.
#[utoipa::path(
    get, path = "/v1/kv/health", tag = "kv", operation_id = "kv_health", security(()),
    responses((status = 200, body = ServiceHealth, description = "It is.")),
)]
async fn health(
    State(api): State<Api>,
    query: Query,
    mut parts: Parts,
) -> Result<Response, Problem> {
    if (KEY_PARAMETERS.iter()).all(|name| query.given(name).is_none()) {
        return Ok(Json(ServiceHealth::of("kv")).into_response());
    }
    let tenant = Tenant::from_request_parts(&mut parts, &api).await?;
    list_keys(tenant, Path("health".to_owned()), query).await
}
