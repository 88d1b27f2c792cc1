//! Schedules: one message for each tick of a cron line.
//!
//! | Module | Job |
//! |---|---|
//! | `settings`, `record`, `catalog` | What a schedule is, how it is stored, and the calls that change it |
//! | `timetable` | When a cron line fires in a time zone |
//! | `timer` | Each schedule's durable timer, so that an idle one costs no task |
//! | `tick`, `takeover` | Publishing one tick, and finishing one that an instance left undone |
//! | `pins` | Keeping retention away from the message of an unfinished tick |
//!
//! Invariant: a tick is claimed in the schedule's record, by compare-and-set, before its message is
//! sent. Whoever finds a claim looks in the topic for that message before sending another.
//! `simulation/ticks.rs` checks this through power losses.

mod catalog;
mod pins;
mod record;
mod settings;
mod takeover;
mod tick;
mod timer;
mod timetable;

pub use self::settings::{ScheduleInfo, ScheduleList, ScheduleName, ScheduleSettings};
pub(crate) use self::timer::{Scheduler, TIMERS_STREAM};

/// Holds the schedule's name.
pub(crate) const NAME_HEADER: &str = "buslane-schedule";
/// Holds the tick, as an RFC 3339 time.
pub(crate) const TICK_HEADER: &str = "buslane-scheduled-at";

#[cfg(test)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Safeguard {
    Search,
    Pins,
}

#[cfg(test)]
thread_local! {
    /// Lets the simulation show that it would notice the lack of one.
    pub(crate) static SWITCHED_OFF: std::cell::Cell<Option<Safeguard>> =
        const { std::cell::Cell::new(None) };
}
