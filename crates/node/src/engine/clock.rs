//! Reads the system's two clocks: the steady one, and the time of day, which can be set.

use std::time::{Instant, SystemTime};

use super::context::{MILLISECOND, Time};

/// The time of day counts as having been set once it is this far from where it should be.
const SMALLEST_STEP: Time = 10 * MILLISECOND;

pub(super) struct Clock {
    start: Instant,
    /// The time of day at `start`.
    origin: Time,
    stepped: Time,
}

impl Clock {
    pub(super) fn new() -> Self {
        let start = Instant::now();
        Self {
            start,
            origin: implied_origin(start),
            stepped: 0,
        }
    }

    /// What the time of day would be if nobody had set it since the start. It never goes back.
    #[inline]
    pub(super) fn now(&mut self) -> Time {
        let steady = self.origin + self.start.elapsed().as_nanos() as Time;
        if (time_of_day() - steady - self.stepped).abs() > SMALLEST_STEP {
            // The thread may only have been preempted between the two readings.
            let stepped = implied_origin(self.start) - self.origin;
            if (stepped - self.stepped).abs() > SMALLEST_STEP {
                self.stepped = stepped;
            }
        }
        steady
    }

    /// How far the time of day has been set forwards in all, as of the last [`Self::now`].
    #[inline]
    pub(super) fn stepped(&self) -> Time {
        self.stepped
    }
}

#[inline]
fn time_of_day() -> Time {
    let since_1970 = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
    since_1970.map_or(0, |time| time.as_nanos() as Time)
}

/// The time of day less the time since `start`, from the quickest of a few readings.
fn implied_origin(start: Instant) -> Time {
    let elapsed = || start.elapsed().as_nanos() as Time;
    let readings = (0..5).map(|_| {
        let (before, now, after) = (elapsed(), time_of_day(), elapsed());
        (after - before, now - before.midpoint(after))
    });
    readings.min().map_or(0, |(_, origin)| origin)
}
