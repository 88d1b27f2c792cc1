//! Every wake-up of every stream and consumer, in one ordered set.
//!
//! An alarm is only ever moved earlier. Its owner may therefore be woken with nothing to do, and
//! sets it again then; in return, the busy paths hardly touch the set.

use std::collections::BTreeSet;

use super::context::{NEVER, Slot, Time};
use crate::routing::StreamId;

/// A stream, or one of its consumers.
pub(super) type TimerOwner = (StreamId, Option<Slot>);

/// When its owner is to be woken.
pub(super) struct Alarm(Time);

impl Default for Alarm {
    fn default() -> Self {
        Self(NEVER)
    }
}

#[derive(Default)]
pub(super) struct Timers(BTreeSet<(Time, TimerOwner)>);

impl Timers {
    #[inline]
    pub(super) fn wake_by(&mut self, time: Time, alarm: &mut Alarm, owner: TimerOwner) {
        if time < alarm.0 {
            self.cancel(alarm, owner);
            self.0.insert((time, owner));
            alarm.0 = time;
        }
    }

    pub(super) fn cancel(&mut self, alarm: &mut Alarm, owner: TimerOwner) {
        self.0.remove(&(std::mem::take(alarm).0, owner));
    }

    pub(super) fn next(&self) -> Time {
        self.0.first().map_or(NEVER, |(time, _)| *time)
    }

    /// The owner must reset its alarm.
    pub(super) fn pop_due(&mut self, now: Time) -> Option<TimerOwner> {
        let is_due = self.next() <= now;
        is_due.then(|| self.0.pop_first())?.map(|(_, owner)| owner)
    }
}
