//! The ops port: the operator's probes and metrics. They need no token, and a probe never waits for
//! the bus.

use std::sync::{Arc, OnceLock};

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::{Json, Router};
use buslane_node::Handle;
use prometheus_client::encoding::prometheus_text;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::metrics::{self, Sources};

/// Whether this instance should be sent requests.
#[derive(Clone)]
pub(super) struct Readiness {
    started: Arc<OnceLock<Sources>>,
    shutdown: CancellationToken,
}

impl Readiness {
    pub(super) fn new(shutdown: CancellationToken) -> Self {
        Self {
            started: Arc::default(),
            shutdown,
        }
    }

    pub(super) fn started(&self, sources: Sources) {
        self.started.get_or_init(|| sources);
    }

    fn unready_reason(&self) -> Option<String> {
        let Some(Sources { bus, .. }) = self.started.get() else {
            return Some("starting".into());
        };
        if self.shutdown.is_cancelled() {
            return Some("stopping".into());
        }
        (self.store_failure()).or_else(|| bus.health().err().map(|error| error.to_string()))
    }

    /// Only a restart cures it.
    fn store_failure(&self) -> Option<String> {
        self.started
            .get()?
            .own_node
            .as_ref()
            .and_then(Handle::failure)
    }
}

fn probe_answer(failure: Option<String>) -> (StatusCode, Json<serde_json::Value>) {
    match failure {
        None => (StatusCode::OK, Json(json!({"status": "ok"}))),
        Some(detail) => (
            StatusCode::SERVICE_UNAVAILABLE,
            Json(json!({"status": "unavailable", "detail": detail})),
        ),
    }
}

pub(super) fn router(readiness: &Readiness) -> Router {
    let (readiness, scraped) = (readiness.clone(), readiness.clone());
    let metrics = move || async move {
        let page = metrics::render(scraped.started.get(), scraped.unready_reason().is_none()).await;
        page.map(|page| ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], page))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let liveness = readiness.clone();
    let alive = move || async move { probe_answer(liveness.store_failure()) };
    let ready = move || async move { probe_answer(readiness.unready_reason()) };
    Router::new()
        .route("/healthz", get(alive))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
}
