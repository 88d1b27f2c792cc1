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
//! | One stream per org | A record per topic, with its settings and groups | `topics`, `groups` |
//! | | A claim per message that was delivered or settled more than once | `delivery` |
//! | | A log of what each group of an ordered topic has settled | `order` |
//! | | An index from ids to the copies of messages | `lookup` |
//! | Two more, whose keys expire | Kafka's producers, and its groups with their commits | `partitions`, `cursor_groups` |
//! | One stream per topic | Its messages, redriven copies and delayed messages | `publish`, `read`, `dead_letters` |
//! | One consumer per group | Its position and its leases | `delivery` |
//! | Durable timers | One for each topic that will need maintenance | `maintenance` |
//! | | One for each schedule, whose record is in its org's stream | `schedules` |
//! | | One for each running move task, whose record is there too | `dead_letters` |
//! | A registry | The triggers, whose records are in their orgs' streams | `triggers` |
//! | Another | The topics that are bound to outside brokers | `bindings` |
//!
//! `tests/product/queue` drives all of it over HTTP, on the embedded node and on a NATS cluster.

mod admission;
mod bindings;
mod clock;
#[doc(hidden)]
pub mod cursor_groups;
mod dead_letters;
mod delivery;
mod detached;
mod engine;
mod envelope;
mod error;
mod group_cache;
mod groups;
mod log_limiter;
mod lookup;
mod maintenance;
mod message;
mod names;
mod order;
mod orgs;
#[doc(hidden)]
pub mod partitions;
mod payload;
mod publish;
mod read;
mod retries;
mod schedules;
#[cfg(test)]
mod simulation;
mod statistics;
#[cfg(test)]
mod tests;
mod topics;
#[doc(hidden)]
pub mod trace;
mod triggers;
mod work_queue;
pub mod xml_safe;

pub use admission::{Admission, Headroom, Source, Write};
pub use bindings::{Audience, Backend, BackendInfo, connector};
pub use cursor_groups::CursorGroupInfo;
pub use dead_letters::{
    Choice, DeadLetterReason, DeadLetterSummary, Discarded, MoveStatus, MoveTask, Redriven,
};
pub use delivery::{ConsumeOptions, MAX_TOPICS, Received};
pub use engine::{MAX_BATCH, MAX_DELAY, MAX_WAIT, Queue};
pub use error::Error;
pub use groups::{
    FailingMessage, FailingPage, GroupInfo, GroupSettings, MessageFilter, Position, StartAt,
};
#[doc(hidden)]
pub use log_limiter::LogLimiter;
pub use lookup::{MessageInfo, MessageState, Status as MessageStatus};
pub use message::{DeadLetter, Delivery, Lease, Message, NewMessage, Published, RawHeader};
pub use names::{GroupName, Offset, TopicName};
#[doc(hidden)]
pub use orgs::{Failing, OrgSummary, PLATFORM_STREAMS};
pub use payload::{Encoding, Payload};
pub use read::{Follower, Page, Search, SearchPage, SearchState, SharedMessages};
pub use schedules::{ScheduleInfo, ScheduleList, ScheduleName, ScheduleSettings};
pub use statistics::Backlog;
pub use topics::{
    Binding, BindingInfo, BindingState, Direction, PauseCause, Storage, TopicInfo, TopicList,
    TopicSettings,
};
pub use trace::TraceContext;
pub use triggers::{
    Allowance, Attempt, Network, Settle, Settler, Target, TargetInfo, TargetKind, TriggerInfo,
    TriggerList, TriggerName, TriggerOptions, TriggerSettings, TriggerState, Triggers,
};
pub use work_queue::{Redrive, WorkQueue, WorkQueueCounts, WorkQueueOptions, WorkQueueSettings};
