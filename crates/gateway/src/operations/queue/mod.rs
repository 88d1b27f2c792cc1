//! Topics, groups, schedules and triggers: the checks around `buslane_queue`.

mod admission;
mod batch;
mod failures;
mod messages;
mod reading;
mod schedules;
mod topics;
mod triggers;
mod work_queues;

use buslane_queue::TopicName;

pub use self::messages::BadEntry;
pub use self::reading::{ReadFrom, TopicFollower};
pub use self::work_queues::OpenQueue;
use crate::{Action, Caller, Refusal};

impl Caller {
    fn authorize_on(&self, action: Action, topic: &TopicName) -> Result<(), Refusal> {
        self.authorize(action)?;
        self.check_prefix(topic.as_str())
    }
}
