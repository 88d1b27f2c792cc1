//! How often an org may be measured. Time is an argument, in milliseconds.
//!
//! A measurement's work grows with the org's streams, so the allowance is counted in streams. No
//! pattern of requests makes an instance read more than [`STREAMS_PER_SECOND`] for one org.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const STREAMS_PER_SECOND: u64 = 2500;
/// The work of measuring an org that has nothing, in streams.
pub(super) const FIXED_WORK: u64 = 25;
/// How much unused allowance is saved up.
const BURST_MILLISECONDS: u64 = 4000;

/// The millisecond at which the allowance will be whole again.
#[derive(Default)]
pub(super) struct Pacer(AtomicU64);

impl Pacer {
    /// How long the next measurement must wait.
    pub(super) fn delay(&self, now: u64) -> u64 {
        (self.0.load(Relaxed)).saturating_sub(now + BURST_MILLISECONDS)
    }

    /// Records a measurement of so many streams, and returns the allowance that it used.
    /// Measurements of one org never overlap, so nothing races with this.
    pub(super) fn spend(&self, streams: u64, now: u64) -> u64 {
        let cost = (streams + FIXED_WORK) * 1000 / STREAMS_PER_SECOND;
        self.0.store(self.0.load(Relaxed).max(now) + cost, Relaxed);
        cost
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_org_that_asks_without_pause_gets_the_same_work_whatever_its_size() {
        for streams in [0, 100, 25_000, 75_000] {
            let (pacer, mut now, mut work) = (Pacer::default(), 0, 0);
            while now < 600_000 {
                pacer.spend(streams, now);
                work += streams + FIXED_WORK;
                now += pacer.delay(now);
            }
            let steady = 600 * STREAMS_PER_SECOND;
            let burst = 4 * STREAMS_PER_SECOND + streams + FIXED_WORK;
            assert!(
                (steady..=steady + burst).contains(&work),
                "{streams}: {work}"
            );
        }
    }

    #[test]
    fn a_small_org_is_not_delayed_by_a_short_burst() {
        let pacer = Pacer::default();
        for _ in 0..100 {
            pacer.spend(10, 0);
        }
        assert_eq!(pacer.delay(0), 0);
    }
}
