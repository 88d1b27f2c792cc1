//! The broker port: accepts connections and gives each a reading and a writing task.

mod connection;
mod session;
mod shared_writer;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use buslane_wire::protocol::Connect;
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_rustls::rustls::ServerConfig;

use crate::node::Shared;
use crate::routing::Outbox;

/// A listener's credentials, TLS and connection budget.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ListenOptions {
    /// A client must present one of these. With none, anyone may connect.
    pub credentials: Vec<Credential>,
    /// With this, every client must upgrade to TLS after the plain `INFO`.
    pub tls: Option<Arc<ServerConfig>>,
    /// With this, each connection also takes a permit of a budget that other listeners share.
    pub descriptors: Option<Arc<Semaphore>>,
}

/// A secret that admits a client.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Credential {
    /// The client's `auth_token`.
    Token(String),
    /// The client's `user` and `pass`.
    User {
        /// The user's name.
        name: String,
        /// The user's password.
        password: String,
    },
}

impl Credential {
    fn admits(&self, connect: &Connect) -> bool {
        let is = |given: &Option<String>, wanted: &str| {
            given
                .as_ref()
                .is_some_and(|given| given.as_bytes().ct_eq(wanted.as_bytes()).into())
        };
        match self {
            Self::Token(token) => is(&connect.auth_token, token),
            Self::User { name, password } => is(&connect.user, name) & is(&connect.pass, password),
        }
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Token(_) => out.write_str("Token(..)"),
            Self::User { name, .. } => write!(out, "User({name:?}, ..)"),
        }
    }
}

/// Ends a connection instead of answering its `PING`, once the store has failed. The client would
/// take a `PONG` to mean that all its messages are stored.
pub(crate) fn refuse_ping(outbox: &Outbox) {
    outbox.send(b"-ERR 'Store Failed'\r\n");
    outbox.close();
}

/// Serves the listener until the node stops.
pub(crate) async fn accept(listener: TcpListener, options: ListenOptions, shared: Arc<Shared>) {
    let options = Arc::new(options);
    while let Some(accepted) = shared.stopping.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((socket, _)) => {
                let serving = connection::serve(socket, Arc::clone(&options), Arc::clone(&shared));
                shared.tasks.spawn(serving);
            }
            Err(error) => {
                // Mostly a lack of file descriptors, which trying again at once would not cure.
                tracing::warn!(%error, "the broker port cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
