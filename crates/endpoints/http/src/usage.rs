//! `/v1/usage`: an org's own use and limits.

use axum::Json;
use buslane_gateway::Quota;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::need::Read;
use crate::http::{Api, Problem, Tenant};

pub(crate) fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(get_usage))
}

#[derive(Serialize, ToSchema)]
struct Usage {
    org: String,
    usage: UsageFigures,
    limits: UsageLimits,
}

#[derive(Serialize, ToSchema)]
struct UsageFigures {
    disk_bytes: u64,
    memory_bytes: u64,
    /// What stays in the server's memory for subjects, keys, dedup ids, unsettled deliveries,
    /// streams and consumers.
    index_bytes: u64,
    streams: u64,
    /// Dead-letter topics included.
    topics: u64,
    /// Object stores included.
    buckets: u64,
    /// Consumers of streams, and groups of topics.
    consumers: u64,
    triggers: u64,
    schedules: u64,
    /// On the instance that answers.
    parked_requests: u64,
    /// On the instance that answers.
    nats_connections: u64,
}

/// `null` is unlimited.
#[derive(Serialize, ToSchema)]
struct UsageLimits {
    disk_bytes: Option<u64>,
    memory_bytes: Option<u64>,
    index_bytes: Option<u64>,
    streams: Option<u64>,
    topics: Option<u64>,
    buckets: Option<u64>,
    consumers: Option<u64>,
    triggers: Option<u64>,
    schedules: Option<u64>,
    parked_requests: Option<u64>,
    nats_connections: Option<u64>,
    requests_per_second: Option<u64>,
}

/// Show what the org holds now, and its quotas.
#[utoipa::path(
    get, path = "/v1/usage", tag = "identity",
    responses((status = 200, body = Usage, description = "The org's use and limits.")),
)]
async fn get_usage(tenant: Tenant<Read>) -> Result<Json<Usage>, Problem> {
    let usage = tenant.usage().await?;
    let (used, limit) = (|quota| usage.used(quota), |quota| usage.limit(quota));
    Ok(Json(Usage {
        org: tenant.principal().org().to_string(),
        usage: UsageFigures {
            disk_bytes: used(Quota::DiskBytes),
            memory_bytes: used(Quota::MemoryBytes),
            index_bytes: used(Quota::IndexBytes),
            streams: used(Quota::Streams),
            topics: used(Quota::Topics),
            buckets: used(Quota::Buckets),
            consumers: used(Quota::Consumers),
            triggers: used(Quota::Triggers),
            schedules: used(Quota::Schedules),
            parked_requests: used(Quota::ParkedRequests),
            nats_connections: used(Quota::NatsConnections),
        },
        limits: UsageLimits {
            disk_bytes: limit(Quota::DiskBytes),
            memory_bytes: limit(Quota::MemoryBytes),
            index_bytes: limit(Quota::IndexBytes),
            streams: limit(Quota::Streams),
            topics: limit(Quota::Topics),
            buckets: limit(Quota::Buckets),
            consumers: limit(Quota::Consumers),
            triggers: limit(Quota::Triggers),
            schedules: limit(Quota::Schedules),
            parked_requests: limit(Quota::ParkedRequests),
            nats_connections: limit(Quota::NatsConnections),
            requests_per_second: limit(Quota::RequestsPerSecond),
        },
    }))
}
