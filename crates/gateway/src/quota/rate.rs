//! A request rate, as a bucket that holds one second's requests. Time is an argument.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const SECOND: u64 = 1_000_000_000;

/// The nanosecond at which the bucket will be full again.
#[derive(Default)]
pub(super) struct Rate(AtomicU64);

impl Rate {
    /// Whether one more request fits. A refused one costs nothing.
    pub(super) fn admit(&self, per_second: u64, now: u64) -> bool {
        let cost = SECOND / per_second.max(1);
        let take =
            |full_at: u64| Some(full_at.max(now) + cost).filter(|next| *next <= now + SECOND);
        self.0.fetch_update(Relaxed, Relaxed, take).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_one_seconds_requests_and_idling_saves_no_more() {
        let rate = Rate::default();
        let admitted = |now| (0..100).filter(|_| rate.admit(10, now)).count();
        let times = [0, SECOND / 20, SECOND / 2, 60 * SECOND];
        assert_eq!(times.map(admitted), [10, 0, 5, 10]);
    }
}
