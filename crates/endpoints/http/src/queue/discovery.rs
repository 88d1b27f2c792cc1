//! OpenWOP discovery. buslane runs no workflows, so `queueBus` is all that it claims.

use axum::Json;
use axum::extract::State;
use axum::http::header::VARY;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::{Api, Problem};

const VERSION_HEADER: &str = "OpenWOP-Version";
/// File topics and memory topics, in the RFC's words.
const BUILT_IN: [&str; 2] = ["nats", "in-memory"];

pub(super) fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(openwop_discovery))
}

/// Describe the `queueBus` capability to OpenWOP hosts.
#[utoipa::path(
    get, path = "/.well-known/openwop", tag = "queue", security(()),
    params(("OpenWOP-Version" = Option<String>, Header, description = "`1.0` (default) or `2.0`.")),
    responses(
        (status = 200, body = Value, description = "The discovery document of that version."),
        (status = 406, description = "Another major version was asked for."),
    ),
)]
async fn openwop_discovery(
    State(api): State<Api>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let configured = api.gateway.backend_kinds().into_iter();
    let configured = configured.filter(|kind| !BUILT_IN.contains(kind));
    let backends: Vec<_> = BUILT_IN.into_iter().chain(configured).collect();
    let asked = headers
        .get(VERSION_HEADER)
        .map_or("1", |value| value.to_str().unwrap_or(""));
    let (version, document) = match asked.split('.').next() {
        Some("1") => ("1.0", first_version(&backends)),
        Some("2") => ("2.0", second_version(&backends)),
        _ => {
            let detail = "OpenWOP-Version must be 1.0 or 2.0";
            let code = "protocol_version_unsupported";
            return Err(Problem::new(StatusCode::NOT_ACCEPTABLE, code, detail));
        }
    };
    let head = [
        (VARY.as_str(), VERSION_HEADER),
        ("openwop-version", version),
    ];
    Ok((head, Json(document)).into_response())
}

fn first_version(backends: &[&str]) -> Value {
    json!({
        "protocolVersion": "1.0",
        "implementation": {"name": "buslane", "version": env!("CARGO_PKG_VERSION")},
        "supportedEnvelopes": [],
        "schemaVersions": {},
        "limits": {"clarificationRounds": 3, "schemaRounds": 2, "envelopesPerTurn": 5},
        "queueBus": {
            "supported": true,
            "backends": backends,
            "deadLetterSupported": true,
            "stream": {"supported": true, "fromBeginning": true},
        },
    })
}

fn second_version(backends: &[&str]) -> Value {
    json!({
        "protocolVersions": ["1.0", "2.0"],
        "preferredVersion": "1.0",
        "queueBus": {
            "status": "stable",
            "since": "2.0",
            "witness": "witnessable-gated",
            "backends": backends,
            "deadLetterSupported": true,
            "stream": {"fromBeginning": true},
        },
    })
}
