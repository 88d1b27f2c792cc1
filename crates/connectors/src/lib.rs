//! Connectors to outside brokers, each a module behind a Cargo feature of its name.
//!
//! A connector only sends, receives and confirms: see [`buslane_queue::connector`]. Retries, flow
//! control and deduplication are the queue engine's. [`Settings`] is the way to make one.
//!
//! `interop/backends` runs one suite on all of them, against real servers.

// Some shared code is unused unless every connector is built.
#![cfg_attr(not(feature = "all-backends"), allow(dead_code))]

#[cfg(feature = "sqs")]
mod aws;
mod batches;
#[cfg(feature = "kafka")]
mod kafka;
mod messages;
#[cfg(feature = "mqtt")]
mod mqtt;
#[cfg(feature = "nats")]
mod nats;
mod network;
#[cfg(feature = "pubsub")]
mod pubsub;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;
mod read_ahead;
#[cfg(feature = "redis-streams")]
mod redis_streams;
mod settings;

pub use settings::{InvalidSettings, Kind, Settings};
