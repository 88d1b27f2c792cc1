//! Authentication and the HTTP surfaces of buslane.
//!
//! Each surface is a module and a rider: it reaches the bus only through `buslane_bus`. A request
//! is refused in the order route, principal, input, existence, so a handler takes its `Tenant`
//! first and checks all of its input before it touches the bus. Configs and answers are built
//! field by field, never forwarded.

mod console;
mod http;
pub mod identity;
mod kv;
mod metrics;
mod mq;
mod pubsub;
mod queue;
mod quota;
mod token;

use std::sync::Arc;
use std::time::Instant;

use axum::http::StatusCode;
use axum::{Router, middleware};
use buslane_bus::{Bus, JetStream};
use buslane_queue::{Queue, Settler, Triggers};
use tokio_util::sync::CancellationToken;
use utoipa_axum::router::OpenApiRouter;

use crate::http::Problem;
use crate::identity::Authenticator;
pub use crate::metrics::{Metrics, RouteStatistics};
use crate::quota::Accounts;
pub use crate::quota::{Quota, Quotas};

/// How the API is run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Cancelled when the server begins to stop, which ends the requests that are waiting.
    pub shutdown: CancellationToken,
    /// Whether to serve OpenWOP's conformance seam.
    pub conformance_seam: bool,
    /// What serves `/v1/queue/trigger`. Without it those routes answer 404.
    pub triggers: Option<Triggers>,
    /// What each org may hold and do.
    pub quotas: Quotas,
    /// Where requests are counted. Keep a clone to read it.
    pub metrics: Metrics,
}

/// What every handler shares.
struct Services {
    bus: Bus,
    jetstream: JetStream,
    queue: Queue,
    settler: Settler,
    triggers: Option<Triggers>,
    authenticator: Authenticator,
    accounts: Accounts,
    shutdown: CancellationToken,
    started: Instant,
}

type Api = Arc<Services>;

/// Every tenant route, `/openapi.json` and the web console.
///
/// Serve it so that a handler is dropped when its caller disconnects, as hyper does by default:
/// that is what stops an abandoned pull from taking messages.
pub fn router(bus: Bus, queue: Queue, authenticator: Authenticator, options: Options) -> Router {
    let services = Services {
        jetstream: bus.jetstream(),
        accounts: Accounts::new(
            options.quotas.clone(),
            bus.clone(),
            options.triggers.clone(),
            options.metrics.clone(),
        ),
        bus,
        settler: Settler::new(queue.clone(), options.triggers.clone()),
        triggers: options.triggers.clone(),
        queue,
        authenticator,
        shutdown: options.shutdown.clone(),
        started: Instant::now(),
    };
    let services = Arc::new(services);
    queue::gate_inbound(&services);
    let (routes, description) = OpenApiRouter::new()
        .merge(pubsub::routes())
        .merge(mq::routes())
        .merge(kv::routes())
        .merge(queue::routes(&options))
        .merge(token::routes())
        .merge(quota::routes())
        .split_for_parts();
    routes
        .route("/openapi.json", http::openapi::serve(description))
        .merge(console::routes())
        // There is no subscription stream, object store or server telemetry, by decision. Such
        // paths get this answer like any other; `tests/product/routes.rs` pins each of them.
        .fallback(async || Problem::not_found("no such route"))
        .method_not_allowed_fallback(async || {
            let detail = "this route does not take that method";
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail)
        })
        .layer(middleware::from_fn_with_state(
            options.metrics,
            http::observe,
        ))
        .with_state(services)
}
