//! The NATS port for tenants. An unmodified client presents a buslane token, and sees a private
//! server with JetStream that holds its org's subjects, streams and buckets.
//!
//! This crate frames the protocol and keeps its deadlines. It holds no bus: every operation goes to
//! [`buslane_gateway::link`], which is the boundary.
//!
//! | Module | Holds |
//! |---|---|
//! | `login` | `INFO`, TLS and `CONNECT` |
//! | `connection` | The life of a connection that is logged in |
//! | `reader`, `writer` | Its two directions |
//! | `operations` | What each of a client's operations does |
//! | `api` | The subjects and the JSON of `$JS.API` |
//! | `websocket` | The upgrade, and frames as a stream of bytes |

// The boundary test is also compiled into a fuzz target, and names this crate as that does.
#[cfg(test)]
extern crate self as buslane_nats;

mod api;
#[cfg(test)]
mod boundary;
mod connection;
mod login;
mod operations;
mod reader;
mod websocket;
mod writer;

use std::net::SocketAddr;
use std::time::Duration;

use buslane_gateway::Gateway;
use buslane_wire::protocol::Violation;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::login::{Greeting, Security};
use crate::websocket::WebSocket;
pub use crate::websocket::accept_upgrade;

/// A connection that has been quiet for this long gives back its large buffers.
const QUIET: Duration = Duration::from_secs(2);

/// A client's connection.
pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<Any: AsyncRead + AsyncWrite + Unpin + Send + 'static> Transport for Any {}

/// How the port is run.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// With this, every client over TCP must use TLS.
    pub tls: Option<TlsAcceptor>,
    /// Whether the handshake comes before `INFO`, and not after it.
    pub tls_first: bool,
    /// Cancelled when the server begins to stop. Clients are told so, and then disconnected.
    pub shutdown: CancellationToken,
}

/// Serves connections that somebody else has accepted and counted. Run each inside
/// [`buslane_gateway::take_turns`].
pub struct Endpoint {
    gateway: Gateway,
    options: Options,
    server_id: String,
}

impl Endpoint {
    /// An endpoint with an id of its own.
    pub fn new(gateway: Gateway, options: Options) -> Self {
        let random = std::iter::repeat_with(fastrand::uppercase).take(55);
        Self {
            gateway,
            options,
            server_id: std::iter::once('N').chain(random).collect(),
        }
    }

    /// Serves a client until either side ends the connection. `addresses` are the server's and the
    /// client's.
    pub async fn serve(&self, stream: impl Transport, addresses: (SocketAddr, SocketAddr)) {
        let greeting = Greeting::new(self, addresses, self.security());
        connection::run(self, Box::new(stream), greeting, None).await;
    }

    /// Tells a client that the server has too many connections.
    pub async fn refuse(&self, stream: impl Transport, addresses: (SocketAddr, SocketAddr)) {
        let greeting = Greeting::new(self, addresses, self.security());
        connection::run(
            self,
            Box::new(stream),
            greeting,
            Some(Violation::Connections),
        )
        .await;
    }

    /// Serves a client whose upgrade [`accept_upgrade`] has answered.
    pub async fn serve_websocket(
        &self,
        stream: impl Transport,
        addresses: (SocketAddr, SocketAddr),
    ) {
        let greeting = Greeting::new(self, addresses, Security::None);
        connection::run(self, Box::new(WebSocket::new(stream)), greeting, None).await;
    }

    fn security(&self) -> Security<'_> {
        match (&self.options.tls, self.options.tls_first) {
            (None, _) => Security::None,
            (Some(tls), true) => Security::First(tls),
            (Some(tls), false) => Security::AfterInfo(tls),
        }
    }
}
