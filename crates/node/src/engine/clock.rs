//! The engine's clock.

use std::time::{Instant, SystemTime};

use super::context::Time;

/// Follows the system's time forwards, but runs on steadily when that is set back.
pub(super) struct Clock {
    start: Instant,
    /// The latest time at `start` that any reading has implied.
    origin: Time,
}

impl Clock {
    pub(super) fn new() -> Self {
        Self {
            start: Instant::now(),
            origin: 0,
        }
    }

    #[inline]
    pub(super) fn now(&mut self) -> Time {
        let since_1970 = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
        let system = since_1970.map_or(0, |time| time.as_nanos() as Time);
        let elapsed = self.start.elapsed().as_nanos() as Time;
        self.origin = self.origin.max(system - elapsed);
        self.origin + elapsed
    }
}
