//! Every wake-up of every stream and consumer, in one ordered set.
//!
//! An alarm is only ever moved earlier. Its owner may therefore be woken with nothing to do, and
//! sets it again then; in return, the busy paths hardly touch the set.
//!
//! An alarm belongs to the flow whose work set it. Once due, it waits for that flow's turn.

use std::collections::BTreeSet;

use super::context::{NEVER, Slot, Time};
use crate::flow::Flow;
use crate::routing::StreamId;

/// A stream, or one of its consumers.
pub(super) type TimerOwner = (StreamId, Option<Slot>);

/// When its owner is to be woken, and at whose cost.
pub(super) struct Alarm(Time, Flow);

impl Default for Alarm {
    fn default() -> Self {
        Self(NEVER, Flow::default())
    }
}

#[derive(Default)]
pub(super) struct Timers {
    pending: BTreeSet<(Time, TimerOwner, Flow)>,
    due: BTreeSet<(Flow, Time, TimerOwner)>,
    /// The flow that is being served.
    pub(super) flow: Flow,
}

impl Timers {
    #[inline]
    pub(super) fn wake_by(&mut self, time: Time, alarm: &mut Alarm, owner: TimerOwner) {
        if time < alarm.0 {
            self.cancel(alarm, owner);
            self.pending.insert((time, owner, self.flow));
            *alarm = Alarm(time, self.flow);
        }
    }

    pub(super) fn cancel(&mut self, alarm: &mut Alarm, owner: TimerOwner) {
        let Alarm(time, flow) = std::mem::take(alarm);
        if !self.pending.remove(&(time, owner, flow)) {
            self.due.remove(&(flow, time, owner));
        }
    }

    /// The time of the first alarm that is not yet marked as due.
    pub(super) fn next(&self) -> Time {
        self.pending.first().map_or(NEVER, |(time, ..)| *time)
    }

    /// Marks one alarm whose time has come as due, and returns its flow.
    pub(super) fn mark_due(&mut self, now: Time) -> Option<Flow> {
        let is_due = self.next() <= now;
        let (time, owner, flow) = is_due.then(|| self.pending.pop_first())??;
        self.due.insert((flow, time, owner));
        Some(flow)
    }

    /// Takes the flow's oldest due alarm. The owner must reset its alarm.
    pub(super) fn pop_due(&mut self, flow: Flow) -> Option<TimerOwner> {
        let first = self.due.range((flow, Time::MIN, (0, None))..).next();
        let entry = *first.filter(|(found, ..)| *found == flow)?;
        self.due.take(&entry).map(|(.., owner)| owner)
    }
}
