//! A durable broker that speaks the NATS protocol. It knows nothing of tenants.
//!
//! Follow one message:
//!
//! 1. `port` reads it from a socket, or [`Handle`] or a [`link`] takes it from this process.
//! 2. `routing` copies it to every subscriber's outbox, on the publisher's own task. A message
//!    that no stream captures ends here.
//! 3. `intake` carries it, in a batch, to the engine, which owns all streams and consumers.
//! 4. `engine` serves each `flow` in turn, commits the store, and only then lets out the receipts
//!    and deliveries that they caused. Nobody hears of what is not yet durable.

mod batch;
mod engine;
pub mod extension;
mod flow;
pub mod footprint;
mod intake;
mod limits;
pub mod link;
mod local;
pub mod maintenance;
mod node;
mod port;
mod routing;
mod sender;
#[cfg(feature = "simulation")]
pub mod simulation;
mod statistics;
#[doc(hidden)]
pub mod transfer;

pub use local::{
    Absent, Error, Handle, PendingPull, PendingReceipt, PendingReply, Pull, Pulled, Run,
    Subscription,
};
pub use node::{Config, Node, NodeInfo, StartError};
pub use port::{Credential, ListenOptions};
pub use statistics::{Histogram, Statistics};
