//! The ops port: the probes and metrics, which need no token, beside the operator's routes. A probe
//! never waits for the bus.

use std::sync::{Arc, OnceLock};

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::{Json, Router};
use buslane_api::operator::{self, Reloaded};
use buslane_gateway::Gateway;
use buslane_node::Handle;
use futures_util::future::BoxFuture;
use prometheus_client::encoding::prometheus_text;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::metrics::{self, Sources};
use super::reload::Reloader;

/// Whether this instance should be sent requests.
#[derive(Clone)]
pub(super) struct Readiness {
    started: Arc<OnceLock<Sources>>,
    reloader: Arc<OnceLock<Arc<Reloader>>>,
    shutdown: CancellationToken,
}

impl Readiness {
    pub(super) fn new(shutdown: CancellationToken) -> Self {
        Self {
            started: Arc::default(),
            reloader: Arc::default(),
            shutdown,
        }
    }

    pub(super) fn started(&self, sources: Sources, reloader: Arc<Reloader>) {
        self.reloader.get_or_init(|| reloader);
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

impl operator::Server for Readiness {
    fn gateway(&self) -> Option<Gateway> {
        Some(self.reloader.get()?.gateway.clone())
    }

    fn reload(&self) -> BoxFuture<'_, Result<Reloaded, String>> {
        Box::pin(async { self.reloader.get().ok_or("starting")?.reload().await })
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
    let server = Arc::new(readiness.clone());
    let (readiness, scraped) = (readiness.clone(), readiness.clone());
    let metrics = move || async move {
        let page = metrics::render(scraped.started.get(), scraped.unready_reason().is_none()).await;
        page.map(|page| ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], page))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let liveness = readiness.clone();
    let alive = move || async move { probe_answer(liveness.store_failure()) };
    let ready = move || async move { probe_answer(readiness.unready_reason()) };
    let probes = Router::new()
        .route("/healthz", get(alive))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    operator::endpoint(probes, server)
}
