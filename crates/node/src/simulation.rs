//! A node for deterministic tests: the real engine, on a simulated disk and Tokio's clock.
//!
//! Run it on a current-thread runtime whose time is paused. To lose power, drop the runtime, call
//! [`SimulatedDisk::lose_power`], and start another node on the same disk.

use std::time::{Duration, SystemTime};

pub use buslane_store::{Fault, Options, SimulatedDisk};
use tokio::time::Instant;

/// What [`Node::simulate`](crate::Node::simulate) has in place of a directory and the system's time.
#[non_exhaustive]
pub struct Simulation {
    /// Where the store lives.
    pub disk: SimulatedDisk,
    /// The store's tuning.
    pub options: Options,
    /// The time of day at the start. From there it follows Tokio's clock.
    pub start: SystemTime,
}

impl Simulation {
    /// Gathers the three.
    pub fn new(disk: SimulatedDisk, options: Options, start: SystemTime) -> Self {
        Self {
            disk,
            options,
            start,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct TokioClock {
    time_of_day: SystemTime,
    start: Instant,
}

impl TokioClock {
    pub(crate) fn starting_at(time_of_day: SystemTime) -> Self {
        let start = Instant::now();
        Self { time_of_day, start }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    pub(crate) fn now(&self) -> SystemTime {
        self.time_of_day + self.elapsed()
    }
}
