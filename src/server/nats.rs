//! The tenants' NATS port, on a listener of its own and as an upgrade on the API's.

use std::sync::Arc;

use buslane_nats::Endpoint;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::connections::{Accepted, Connections};

#[derive(Clone)]
pub(super) struct NatsPort {
    pub(super) endpoint: Arc<Endpoint>,
    /// How many connections one client takes: on a cluster, its link is a second one.
    pub(super) cost: u32,
}

impl NatsPort {
    pub(super) async fn run(
        self,
        listener: TcpListener,
        connections: Connections,
        stop: CancellationToken,
    ) {
        let serve = |Accepted {
                         socket,
                         addresses,
                         has_room,
                     }| {
            let endpoint = self.endpoint.clone();
            async move {
                match has_room {
                    true => endpoint.serve(socket, addresses).await,
                    false => endpoint.refuse(socket, addresses).await,
                }
            }
        };
        connections
            .accept((listener, self.cost), &stop, serve)
            .await;
    }
}
