//! The Kafka port for tenants. An unmodified client presents a buslane token, and sees its org's
//! topics on a cluster of one broker, which all instances together are.
//!
//! A connection takes one request at a time, as Kafka's do, so answers leave in order. This crate
//! holds no bus: every operation goes to `buslane_gateway::logs`, which is the boundary.
//!
//! | Module | Holds |
//! |---|---|
//! | `connection`, `frames`, `login` | A connection's life, its bytes, and SASL |
//! | `codec` | The requests and versions that are served, and decoding within bounds |
//! | `records` | Batches of records: checking, inflating and writing them |
//! | `requests` | What each request asks of the gateway |
//! | `failure` | Refusals as Kafka's codes |
//!
//! `tests/product/gateway/kafka` checks it from outside, and `interop/kafka` with real clients.

mod address;
mod codec;
mod connection;
mod failure;
mod frames;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod login;
mod records;
mod requests;

use std::net::SocketAddr;
use std::time::Duration;

use buslane_gateway::Gateway;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

pub use crate::address::Address;
use crate::connection::Connection;
use crate::requests::Peer;

/// For TLS and the login together.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);

/// How the port is run.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// With this, every client must use TLS.
    pub tls: Option<TlsAcceptor>,
    /// Where clients are told to connect. Without it, that is where each has connected.
    pub advertised: Option<Address>,
    /// The partitions of a topic that a client makes without saying how many: 1.
    pub partitions: u32,
    /// Cancelled when the server begins to stop. A request under way is answered first.
    pub shutdown: CancellationToken,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            tls: None,
            advertised: None,
            partitions: 1,
            shutdown: CancellationToken::new(),
        }
    }
}

/// Serves connections that somebody else has accepted and counted. Run each inside
/// [`buslane_gateway::take_turns`].
pub struct Endpoint {
    gateway: Gateway,
    options: Options,
}

trait Transport: AsyncRead + AsyncWrite + Unpin + Send {}

impl<Any: AsyncRead + AsyncWrite + Unpin + Send> Transport for Any {}

impl Endpoint {
    /// On a gateway that other endpoints may share.
    pub fn new(gateway: Gateway, options: Options) -> Self {
        Self { gateway, options }
    }

    /// Serves a client until either side ends the connection. `addresses` are the server's and the
    /// client's.
    pub async fn serve(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        (own, client): (SocketAddr, SocketAddr),
    ) {
        let (deadline, mut server_name) = (Instant::now() + LOGIN_TIMEOUT, None);
        let transport: Box<dyn Transport> = match &self.options.tls {
            None => Box::new(stream),
            Some(tls) => {
                let handshake = Box::pin(timeout_at(deadline, tls.accept(stream)));
                let Some(Ok(Ok(stream))) =
                    self.options.shutdown.run_until_cancelled(handshake).await
                else {
                    return;
                };
                server_name = stream.get_ref().1.server_name().map(str::to_owned);
                Box::new(stream)
            }
        };
        let peer = Peer {
            broker: (self.options.advertised.clone())
                .unwrap_or_else(|| Address::reached(own, server_name)),
            host: format!("/{}", client.ip().to_canonical()),
        };
        let why = Connection::new(self, transport, peer, deadline).run().await;
        tracing::debug!(why = why.0, "a Kafka connection has ended");
    }
}
