//! Work queues and streams on the bus: topics, groups, leases, dead letters, delay and replay.
//!
//! A **topic** is a durable log, and a **group** is a queue over it. Every group gets every message,
//! and within a group one worker holds a message at a time, under a **lease**. The engine is a
//! rider: all its state is on the bus, so any number of instances can serve the same topics.
//!
//! ```no_run
//! # use std::time::Duration;
//! # use buslane_queue::{GroupName, NewMessage, Queue, TopicName};
//! # async fn example(queue: Queue, org: buslane_bus::Org) -> Result<(), buslane_queue::Error> {
//! let jobs = TopicName::new("jobs")?;
//! queue.publish(&org, &jobs, NewMessage::new(r#"{"resize": 7}"#)).await?;
//!
//! let (group, wait) = (GroupName::default(), Duration::from_secs(30));
//! for delivery in queue.consume(&org, &jobs, &group, 10, wait).await? {
//!     println!("{:?}", delivery.message.payload.as_bytes());
//!     queue.ack(&org, &delivery.delivery_token).await?;
//! }
//! # Ok(()) }
//! ```
//!
//! # What lies where
//!
//! | On the bus | Holds | Module |
//! |---|---|---|
//! | One stream per org | A record per topic, with its settings and groups | `record`, `catalog` |
//! | | A claim per message that was delivered or settled more than once | `claims` |
//! | One stream per topic | Its messages, redriven copies and delayed messages | `publish`, `read` |
//! | One consumer per group | Its position and its leases | `consume`, `settle` |
//! | One platform stream | A timer for each topic that will have upkeep due | `chores` |
//! | Another | The list of triggers, whose records are in their orgs' streams | `triggers` |
//! | A third | The list of topics that are bound to outside brokers | `bindings` |
//!
//! `tests/product/queue` drives all of it over HTTP, on the embedded node and on a NATS cluster.

mod acked;
mod admission;
mod bindings;
mod catalog;
mod census;
mod chores;
mod claims;
mod clock;
mod consume;
mod dead_letters;
mod engine;
mod envelope;
mod error;
mod groups;
mod memory;
mod message;
mod names;
mod publish;
mod read;
mod record;
mod settle;
mod state;
mod token;
mod topics;
mod triggers;

pub use admission::{Admission, Headroom, Source, Write};
pub use bindings::{Audience, Backend, Binding, BindingInfo, BindingState, Direction, connector};
pub use census::Backlog;
pub use dead_letters::Redriven;
pub use engine::{MAX_BATCH, MAX_DELAY, MAX_WAIT, Queue};
pub use error::Error;
pub use groups::{GroupInfo, GroupSettings, Position, StartAt};
pub use message::{DeadLetter, Delivery, Lease, Message, NewMessage, Payload, Published};
pub use names::{GroupName, Offset, TopicName};
pub use read::Page;
pub use topics::{Storage, TopicInfo, TopicList, TopicSettings};
pub use triggers::{
    Allowance, Network, Settle, Settler, Target, TargetInfo, TargetKind, TriggerInfo, TriggerList,
    TriggerName, TriggerOptions, TriggerSettings, TriggerState, Triggers,
};
