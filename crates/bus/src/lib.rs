//! The four calls a rider gets, and so the tenant boundary.
//!
//! A rider is any service built on the bus. It reaches the bus through these calls and no others:
//!
//! | Call | Gives |
//! |---|---|
//! | [`dial`] | A [`Bus`]: the in-process node, or a NATS cluster. A rider runs unchanged on both |
//! | [`org()`] | The [`Org`] of a verified principal |
//! | [`qualify`] | The physical form of an org's stream name, bucket name, subject or filter |
//! | [`refusal()`] | What to tell the caller about an [`Error`], free of physical names |
//!
//! All tenants share one NATS account, so the broker checks nothing. The boundary holds because a
//! `Bus` accepts only names that [`qualify`] made, and no two owners are ever given the same one.

mod backoff;
pub mod coordination;
mod error;
mod jetstream;
pub mod link;
mod names;
mod org;
mod port;
mod refusal;

pub use buslane_node::footprint;
/// Messages, headers and the JetStream API types that the calls take and return.
pub use buslane_wire as wire;

pub use backoff::Backoff;
pub use error::{DialError, Error};
#[doc(hidden)]
pub use jetstream::transfer;
pub use jetstream::{
    AckAddress, Bucket, BucketConfig, BucketInfo, Delivery, Entry, Get, Holding, JetStream,
    KeyPage, Metadata, Operation, Pull, Purge, Reserve, Run, StreamDetails,
};
pub use names::{
    BucketName, ConsumerName, Filter, HoldingKind, InvalidName, Key, Owner, Physical, QueueSpace,
    StreamName, Subject, qualify,
};
pub use org::{InvalidOrg, Org, org};
pub use port::{Address, Bus, Cluster, Credentials, Outgoing, ServerInfo, Subscription, dial};
pub use refusal::{Refusal, refusal};
