//! `/v1/mq`: an org's streams, their messages and their pull consumers.

mod consumer_config;
mod consumers;
mod messages;
mod stream_config;
mod streams;
mod words;

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use buslane_bus::wire::Nanoseconds;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::need::Read;
use crate::http::{Api, Problem, Tenant};

pub(crate) fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(health))
        .routes(routes!(info))
        .merge(streams::routes())
        .merge(messages::routes())
        .merge(consumers::routes())
}

#[derive(Serialize, ToSchema)]
struct Health {
    /// `ok` or `degraded`.
    status: &'static str,
    /// The NATS version that the bus speaks; empty when degraded.
    version: String,
    /// How long this instance has run, as a duration in whole seconds.
    uptime: String,
}

#[derive(Serialize, ToSchema)]
struct Info {
    server_id: String,
    server_name: String,
    version: String,
    jetstream: bool,
    /// The most bytes of headers plus payload in one message.
    max_payload: usize,
    /// How many streams this org has.
    streams: usize,
}

/// Say whether the bus is usable, without calling it.
#[utoipa::path(
    get, path = "/v1/mq/health", tag = "mq", operation_id = "mq_health", security(()),
    responses((status = 200, body = Health, description = "The known state, good or bad.")),
)]
async fn health(State(api): State<Api>) -> Json<Health> {
    let (status, version) = match api.gateway.bus_version() {
        Some(version) => ("ok", version),
        None => ("degraded", String::new()),
    };
    let uptime = Duration::from_secs(api.started.elapsed().as_secs());
    Json(Health {
        status,
        version,
        uptime: Nanoseconds::from(uptime).to_string(),
    })
}

/// Describe the bus, and count the org's streams.
#[utoipa::path(
    get, path = "/v1/mq/info", tag = "mq", operation_id = "mq_info",
    responses((status = 200, body = Info, description = "The bus.")),
)]
async fn info(tenant: Tenant<Read>) -> Result<Json<Info>, Problem> {
    let info = tenant.bus_info().await?;
    let (server, streams) = (info.server, info.streams);
    Ok(Json(Info {
        server_id: server.id,
        server_name: server.name,
        version: server.version,
        jetstream: true,
        max_payload: server.max_payload,
        streams,
    }))
}
