//! The HTTP endpoint of buslane, with the web console.
//!
//! A handler parses its request, calls one operation of `buslane_gateway`, and encodes the answer.
//! It holds no bus and no queue. A request is refused in the order route, principal, input,
//! existence, so a handler takes its `Tenant` first.

mod console;
mod http;
mod kv;
mod metrics;
mod mq;
#[doc(hidden)]
pub mod operator;
#[doc(hidden)]
pub mod ports;
mod pubsub;
mod queue;
mod token;
mod usage;

use std::time::Instant;

use axum::Router;
use axum::http::StatusCode;
use buslane_bus::Bus;
use buslane_gateway::Gateway;
pub use buslane_gateway::{Quota, Quotas, identity};
use buslane_queue::{Queue, Triggers};
use tokio_util::sync::CancellationToken;
use utoipa_axum::router::OpenApiRouter;

pub use crate::http::cors::{Cors, CorsOrigin};
use crate::http::{Api, Endpoint, Problem};
use crate::identity::Authenticator;
pub use crate::metrics::{Metrics, RouteStatistics};

/// How the API is run, with a gateway of its own.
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

/// How the API is run on a gateway that other endpoints share.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EndpointOptions {
    /// Whether to serve OpenWOP's conformance seam.
    pub conformance_seam: bool,
    /// Where requests are counted. Keep a clone to read it.
    pub metrics: Metrics,
    /// The origins whose pages may call the API.
    pub cors: Cors,
    /// What `/v1/endpoints` answers.
    #[doc(hidden)]
    pub endpoints: ports::Endpoints,
}

impl EndpointOptions {
    /// The defaults, with metrics that also show the gateway's counters.
    pub fn new(gateway: &Gateway) -> Self {
        Self {
            conformance_seam: false,
            metrics: Metrics::with_quotas(gateway.metrics().clone()),
            cors: Cors::default(),
            endpoints: Default::default(),
        }
    }
}

/// Like [`endpoint`], on a new gateway that nothing else uses.
pub fn router(bus: Bus, queue: Queue, authenticator: Authenticator, options: Options) -> Router {
    let mut gateway_options = buslane_gateway::Options::default();
    gateway_options.shutdown = options.shutdown;
    gateway_options.triggers = options.triggers;
    gateway_options.quotas = options.quotas;
    gateway_options.metrics = options.metrics.quotas().clone();
    let options = EndpointOptions {
        conformance_seam: options.conformance_seam,
        metrics: options.metrics,
        cors: Cors::default(),
        endpoints: Default::default(),
    };
    let gateway = Gateway::new(bus, queue, authenticator, gateway_options);
    endpoint(gateway, options)
}

/// Every tenant route, `/openapi.json` and the web console.
///
/// Serve it so that a handler is dropped when its caller disconnects, as hyper does by default:
/// that is what stops an abandoned pull from taking messages.
pub fn endpoint(gateway: Gateway, options: EndpointOptions) -> Router {
    let started = Instant::now();
    let (routes, description) = OpenApiRouter::new()
        .merge(pubsub::routes())
        .merge(mq::routes())
        .merge(kv::routes())
        .merge(queue::routes(options.conformance_seam))
        .merge(token::routes())
        .merge(usage::routes())
        .merge(ports::routes())
        .split_for_parts();
    let routes = routes
        .route("/openapi.json", http::openapi::serve(description))
        .merge(console::routes(console::Audience::Tenants));
    // There is no subscription stream, object store or server telemetry, by decision. Such
    // paths get a 404 like any other; `tests/product/http_api/routes.rs` pins each.
    let routes = refuse_the_rest(routes);
    http::observe::apply(routes, options.metrics, options.cors).with_state(Api::new(Endpoint {
        gateway,
        started,
        endpoints: options.endpoints,
    }))
}

fn refuse_the_rest<State: Clone + Send + Sync + 'static>(routes: Router<State>) -> Router<State> {
    routes
        .fallback(async || Problem::not_found("no such route"))
        .method_not_allowed_fallback(async || {
            let detail = "this route does not take that method";
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail)
        })
}
