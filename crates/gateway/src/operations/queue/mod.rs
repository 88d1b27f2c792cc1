//! Topics, groups, schedules and triggers: the checks around `buslane_queue`.

mod admission;
mod batch;
mod failures;
mod messages;
mod reading;
mod schedules;
mod topics;
mod triggers;

pub use self::messages::BadEntry;
pub use self::reading::{ReadFrom, TopicFollower};
