//! Topics, groups and triggers: the checks around `buslane_queue`.

mod admission;
mod batch;
mod messages;
mod reading;
mod topics;
mod triggers;

pub use self::reading::{ReadFrom, TopicFollower};
