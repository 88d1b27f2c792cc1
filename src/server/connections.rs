//! The budget for tenants' connections, and the loop that accepts them on any port.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use buslane_gateway::take_turns;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{JoinSet, yield_now};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// Connections over the limit are told so; beyond this many of them, they are just closed.
const MAX_REFUSALS: usize = 64;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
/// An accept fails mostly when file descriptors run out, and trying again at once would spin.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// A new connection.
pub(super) struct Accepted {
    pub(super) socket: TcpStream,
    /// The server's and the client's.
    pub(super) addresses: (SocketAddr, SocketAddr),
    /// Without room in the budget, it is only to be told so.
    pub(super) has_room: bool,
}

/// Clones share the budget.
#[derive(Clone)]
pub(super) struct Connections {
    permits: Arc<Semaphore>,
    /// File descriptors, which the broker port draws on too.
    descriptors: Arc<Semaphore>,
}

impl Connections {
    pub(super) fn new(max_connections: usize, descriptors: Arc<Semaphore>) -> Self {
        let permits = Arc::new(Semaphore::new(max_connections));
        Self {
            permits,
            descriptors,
        }
    }

    pub(super) fn take(&self, count: u32) -> Option<[OwnedSemaphorePermit; 2]> {
        let take = |from: &Arc<Semaphore>| from.clone().try_acquire_many_owned(count).ok();
        Some([take(&self.permits)?, take(&self.descriptors)?])
    }

    /// Gives each connection to `serve`, and counts it as `cost` of the budget. Returns when
    /// `stop` is cancelled and every connection has ended. Dropping the future closes them all.
    pub(super) async fn accept<Serving: Future<Output = ()> + Send + 'static>(
        &self,
        (listener, cost): (TcpListener, u32),
        stop: &CancellationToken,
        serve: impl Fn(Accepted) -> Serving,
    ) {
        let refusals = Arc::new(Semaphore::new(MAX_REFUSALS));
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                () = stop.cancelled() => break,
                Some(_) = connections.join_next() => continue,
                accepted = listener.accept() => accepted,
            };
            let (socket, peer) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                    continue;
                }
            };
            let Ok(own) = socket.local_addr() else {
                continue;
            };
            socket.set_nodelay(true).ok();
            let addresses = (own, peer);
            let serve = |has_room| {
                serve(Accepted {
                    socket,
                    addresses,
                    has_room,
                })
            };
            if let Some(permits) = self.take(cost) {
                // Boxed, or the task would hold its state twice.
                let serving = Box::pin(serve(true));
                connections.spawn(async move {
                    take_turns(serving).await;
                    drop(permits);
                });
                // Or a burst of new connections would all run before any request that is ready.
                yield_now().await;
            } else if let Ok(permit) = refusals.clone().try_acquire_owned() {
                let refusing = serve(false);
                connections.spawn(async move {
                    let _ = timeout(REFUSAL_TIMEOUT, refusing).await;
                    drop(permit);
                });
            }
        }
        drop(listener);
        while connections.join_next().await.is_some() {}
    }
}
