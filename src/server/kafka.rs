//! The tenants' Kafka port, on a listener of its own.

use std::sync::Arc;

use buslane_kafka::Endpoint;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::connections::{Accepted, Connections};

/// The protocol has no way to say that there are too many connections, so one more is just closed.
pub(super) async fn run(
    endpoint: Endpoint,
    listener: TcpListener,
    connections: Connections,
    stop: CancellationToken,
) {
    let endpoint = Arc::new(endpoint);
    let serve = |accepted: Accepted| {
        let endpoint = endpoint.clone();
        async move {
            if accepted.has_room {
                endpoint.serve(accepted.socket, accepted.addresses).await;
            }
        }
    };
    connections.accept((listener, 1), &stop, serve).await;
}
