//! An estimate of one kind of use: the last measurement, plus all that was admitted since.
//!
//! Invariant: work that this instance admitted is in the measurement or still counted here, never
//! in neither. So the estimate errs upwards, and a refusal must rest on a new measurement.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// The first three grow with use, and are compared as totals since the account was opened.
#[derive(Default)]
pub(super) struct Meter {
    admitted: AtomicU64,
    finished: AtomicU64,
    /// What had finished when the last measurement began.
    measured: AtomicU64,
    /// Admitted work whose end will not be reported.
    detached: AtomicU64,
}

/// Admitted work. Drop it once the bus has answered.
#[must_use]
pub(super) struct Charge<'a>(&'a Meter, u64);

impl Charge<'_> {
    /// Leaves the work unfinished until [`Meter::finish`], for a write whose end is not reported.
    pub(super) fn detach(mut self) {
        let amount = std::mem::take(&mut self.1);
        self.0.detached.fetch_add(amount, SeqCst);
    }

    /// Leaves it to the caller to give the amount to [`Meter::finish`].
    pub(super) fn into_amount(mut self) -> u64 {
        std::mem::take(&mut self.1)
    }

    /// Takes back work that never began.
    pub(super) fn cancel(mut self) {
        let amount = std::mem::take(&mut self.1);
        self.0.admitted.fetch_sub(amount, SeqCst);
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        if self.1 > 0 {
            self.0.finish(self.1);
        }
    }
}

impl Meter {
    /// Admits `amount` if it fits into `available` beside what the last measurement may have missed.
    /// `available` is asked last, so that it is never older than what is taken for measured.
    pub(super) fn charge(&self, amount: u64, available: impl Fn() -> u64) -> Option<Charge<'_>> {
        let fits = |admitted: u64| {
            // The totals wrap, because an unlimited org may reserve any amount, again and again.
            let earlier = admitted.wrapping_sub(self.measured.load(SeqCst));
            // A total that was read before a newer measurement seems to lie behind it.
            let earlier = if earlier > u64::MAX / 2 { 0 } else { earlier };
            (earlier.saturating_add(amount) <= available()).then_some(admitted.wrapping_add(amount))
        };
        let admitted = self.admitted.fetch_update(SeqCst, SeqCst, fits);
        admitted.ok().map(|_| Charge(self, amount))
    }

    /// The detached work so far. Give it to [`Self::finish`] once it has had time to end.
    pub(super) fn take_detached(&self) -> u64 {
        self.detached.swap(0, SeqCst)
    }

    pub(super) fn finish(&self, amount: u64) {
        self.finished.fetch_add(amount, SeqCst);
    }

    /// Call it before measuring, and give the result to [`Self::covered`] once the usage is updated.
    pub(super) fn finished(&self) -> u64 {
        self.finished.load(SeqCst)
    }

    pub(super) fn covered(&self, finished: u64) {
        self.measured.store(finished, SeqCst);
    }

    /// Whether the last measurement saw all that was admitted.
    pub(super) fn is_exact(&self) -> bool {
        self.admitted.load(SeqCst) == self.measured.load(SeqCst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn detached_work_outlasts_a_measurement_that_did_not_wait_for_it() {
        let meter = Meter::default();
        meter.charge(6, || 10).unwrap().detach();
        meter.covered(meter.finished());
        assert!(meter.charge(5, || 10).is_none());
        meter.finish(meter.take_detached());
        meter.covered(meter.finished());
        assert!(meter.is_exact());
    }

    #[test]
    fn cancelled_work_leaves_no_trace() {
        let meter = Meter::default();
        meter.charge(6, || 10).unwrap().cancel();
        assert!(meter.is_exact() && meter.charge(10, || 10).is_some());
    }

    #[test]
    fn the_largest_amounts_do_not_overflow() {
        let meter = Meter::default();
        for _ in 0..5 {
            drop(meter.charge(u64::MAX / 2, || u64::MAX).unwrap());
            meter.covered(meter.finished());
        }
        assert!(meter.charge(11, || 10).is_none() && meter.charge(10, || 10).is_some());
    }

    #[test]
    fn work_counts_until_a_measurement_that_began_after_it() {
        let meter = Meter::default();
        let under_way = meter.charge(6, || 10).unwrap();
        assert!(meter.charge(5, || 10).is_none());

        let before = meter.finished();
        drop(under_way);
        meter.covered(before);
        assert!(meter.charge(5, || 10).is_none() && !meter.is_exact());

        meter.covered(meter.finished());
        assert!(meter.is_exact());
        assert!(meter.charge(5, || 4).is_none() && meter.charge(4, || 4).is_some());
    }
}
