//! `/v1/endpoints`: where a tenant's NATS and Kafka clients connect.

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::need::Mint;
use crate::http::{Api, Tenant};

pub(crate) fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(get_endpoints))
}

/// The endpoints beside HTTP and SQS. One that is off is absent.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Endpoints {
    /// The port for NATS clients, on this host.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub nats: Option<NatsEndpoint>,
    /// Whether a WebSocket at `/` speaks NATS.
    pub nats_websocket: bool,
    /// The port for Kafka clients.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub kafka: Option<KafkaEndpoint>,
}

/// Where NATS clients connect.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NatsEndpoint {
    /// The port.
    pub port: u16,
    /// Whether it demands TLS.
    pub tls: bool,
    /// Whether the handshake comes before the server's greeting.
    pub tls_first: bool,
}

/// Where Kafka clients connect.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct KafkaEndpoint {
    /// Absent if it is this host.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub host: Option<String>,
    /// The port.
    pub port: u16,
    /// Whether it demands TLS.
    pub tls: bool,
}

/// Say where NATS and Kafka clients connect. Any valid token may ask.
#[utoipa::path(
    get, path = "/v1/endpoints", tag = "identity",
    responses((status = 200, body = Endpoints, description = "The endpoints that are on.")),
)]
async fn get_endpoints(_: Tenant<Mint>, State(api): State<Api>) -> Json<Endpoints> {
    Json(api.endpoints.clone())
}
