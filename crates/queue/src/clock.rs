//! Times of day in milliseconds since 1970, the unit in which instances compare them.
//!
//! Nothing here reads a clock. The time comes from `Queue::now`, and so from the bus.

use std::time::Duration;

use buslane_bus::wire::Timestamp;

const NANOSECONDS_PER_MILLISECOND: u64 = 1_000_000;

/// The first millisecond by which `delay` has wholly passed.
pub(crate) fn after(now: u64, delay: Duration) -> u64 {
    now + milliseconds(delay) + 1
}

pub(crate) fn until(now: u64, time: u64) -> Duration {
    Duration::from_millis(time.saturating_sub(now))
}

/// Whether a stamp lies so far ahead that it was made while a clock was wrong.
pub(crate) fn is_future(stamp: u64, now: u64) -> bool {
    buslane_bus::coordination::age(timestamp(stamp), timestamp(now)).is_none()
}

pub(crate) fn milliseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

pub(crate) fn of(time: Timestamp) -> u64 {
    time.unix_nanoseconds().unsigned_abs() / NANOSECONDS_PER_MILLISECOND
}

pub(crate) fn timestamp(time: u64) -> Timestamp {
    let nanoseconds = time.saturating_mul(NANOSECONDS_PER_MILLISECOND);
    Timestamp::from_unix_nanoseconds(nanoseconds.try_into().unwrap_or(i64::MAX))
}
