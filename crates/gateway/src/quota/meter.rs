//! An estimate of one kind of use: the last measurement, plus all that was admitted since.
//!
//! Invariant: work that this instance admitted is in the measurement or still counted here, never
//! in neither. So the estimate errs upwards, and a refusal must rest on a new measurement.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// All three only grow with use, and are compared as totals since the account was opened.
#[derive(Default)]
pub(super) struct Meter {
    admitted: AtomicU64,
    finished: AtomicU64,
    /// What had finished when the last measurement began.
    measured: AtomicU64,
}

/// Admitted work. Drop it once the bus has answered.
#[must_use]
pub(crate) struct Charge<'a>(&'a Meter, u64);

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        self.0.finished.fetch_add(self.1, SeqCst);
    }
}

impl Meter {
    /// Admits `amount` if it fits into `available` beside what the last measurement may have missed.
    /// `available` is asked last, so that it is never older than what is taken for measured.
    pub(super) fn charge(&self, amount: u64, available: impl Fn() -> u64) -> Option<Charge<'_>> {
        let fits = |admitted: u64| {
            let unmeasured = (admitted + amount).saturating_sub(self.measured.load(SeqCst));
            (unmeasured <= available()).then_some(admitted + amount)
        };
        let admitted = self.admitted.fetch_update(SeqCst, SeqCst, fits);
        admitted.ok().map(|_| Charge(self, amount))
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
