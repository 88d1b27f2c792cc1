//! What the instances of a rider need to work together. All of it lives on the bus.
//!
//! | Type | Gives |
//! |---|---|
//! | [`State`] | An org's small values, changed by compare-and-set |
//! | [`Lease`] | One owner for a piece of work that is under way |
//! | [`Registry`] | A platform-wide list, by which every instance finds all orgs' objects |
//! | [`Assignment`] | An instance for each entry of a registry, with nothing stored while they idle |
//! | [`Timers`] | Durable timers, which run the orgs' jobs in turn |
//! | `Orgs` | The quotas and suspensions that the operator has set for single orgs |

mod assignment;
mod fair_queue;
mod lease;
mod orgs;
mod registry;
mod state;
mod timers;

use std::time::Duration;

use buslane_wire::Timestamp;

pub use self::assignment::Assignment;
pub use self::lease::Lease;
#[doc(hidden)]
pub use self::orgs::{ORGS_STREAM, OrgSettings, Orgs};
pub use self::registry::Registry;
pub use self::state::{ABSENT, Entry, State};
pub use self::timers::{Job, Timers};

/// A stamp that is further ahead than this was made while a clock was wrong.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(60);

/// How long ago `stamp` was, or `None` if it lies too far in the future to be true.
pub fn age(stamp: Timestamp, now: Timestamp) -> Option<Duration> {
    let nanoseconds = (now.unix_nanoseconds()).saturating_sub(stamp.unix_nanoseconds());
    let distance = Duration::from_nanos(nanoseconds.unsigned_abs());
    match nanoseconds >= 0 {
        true => Some(distance),
        false => (distance <= MAX_CLOCK_SKEW).then_some(Duration::ZERO),
    }
}
