//! What an org held at its last measurement, and when to measure it again.
//!
//! When the bus cannot be measured, the last measurement stands, and with none the org counts as
//! empty: a quota never turns an outage into a refusal of another kind.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use buslane_bus::Org;
use buslane_queue::{Error, Queue};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::Quota;
use super::holders::{Holder, Largest};
use super::measurement::{Measurement, Placement, measure_usage};
use super::meter::Meter;
use super::pacer::Pacer;
use super::shared::Shared;

/// How often an org that writes is measured, to learn what other instances admitted. One that is
/// large or slow to measure is measured less often.
const ROUTINE_MILLISECONDS: u64 = 2000;
/// A slow bus stretches that to this many times what the measurement took, up to 10 s.
const SLOWNESS_FACTOR: u64 = 50;
/// How long a measurement justifies further refusals, if this instance has changed nothing since.
const REUSE_MILLISECONDS: u64 = 1000;
/// The longest that a request waits for a measurement.
const TIMEOUT: Duration = Duration::from_secs(3);
/// How long a write by the queue engine is given to reach the bus before it counts as measured.
const DETACHED_GRACE: Duration = Duration::from_millis(100);
const LONGEST_ROUTINE_PAUSE: Duration = Duration::from_secs(5);
/// Disk and memory share a meter, since a write's storage is looked up only near a limit.
const METERS: usize = 8;

pub(crate) struct Ledger {
    org: Org,
    shared: Arc<Shared>,
    /// By quota.
    used: [AtomicU64; Quota::ALL.len()],
    meters: [Meter; METERS],
    /// Also held while `used` changes.
    known: Mutex<Known>,
    may_use_memory: AtomicBool,
    has_scratch: AtomicBool,
    /// Whether this instance has freed or changed something since the last measurement began.
    has_changed: AtomicBool,
    /// The millisecond at which the next routine measurement is due; zero before the first attempt.
    due: AtomicU64,
    reusable_until: AtomicU64,
    is_scheduled: AtomicBool,
    pacer: Pacer,
    /// Held during a measurement.
    last: tokio::sync::Mutex<Option<Attempt>>,
}

/// When a measurement began, and how it ended.
type Attempt = (Instant, Result<(), Box<Error>>);

#[derive(Default)]
struct Known {
    /// How many measurements have succeeded.
    generation: u64,
    /// Each placement that is not the default, and when it was learnt.
    placements: HashMap<String, (Placement, Instant)>,
    largest: Option<Arc<Largest>>,
}

impl Ledger {
    pub(super) fn new(org: Org, shared: Arc<Shared>) -> Self {
        Self {
            org,
            shared,
            used: Default::default(),
            meters: Default::default(),
            known: Mutex::default(),
            may_use_memory: AtomicBool::new(false),
            has_scratch: AtomicBool::new(false),
            has_changed: AtomicBool::new(false),
            due: AtomicU64::new(0),
            reusable_until: AtomicU64::new(0),
            is_scheduled: AtomicBool::new(false),
            pacer: Pacer::default(),
            last: tokio::sync::Mutex::default(),
        }
    }

    pub(super) fn org(&self) -> &Org {
        &self.org
    }

    /// Has the next request measure anew, after the org's holdings have changed wholesale.
    pub(crate) fn invalidate(&self) {
        self.due.store(0, Relaxed);
        self.note_change();
    }

    pub(super) fn used(&self, quota: Quota) -> u64 {
        self.used[quota as usize].load(SeqCst)
    }

    pub(super) fn meter(&self, quota: Quota) -> &Meter {
        &self.meters[match quota {
            Quota::Streams => 1,
            Quota::Topics => 2,
            Quota::Buckets => 3,
            Quota::Consumers => 4,
            Quota::Triggers => 5,
            Quota::IndexBytes => 6,
            Quota::Schedules => 7,
            _ => 0,
        }]
    }

    pub(super) fn may_use_memory(&self) -> bool {
        self.may_use_memory.load(Relaxed)
    }

    pub(crate) fn placement(&self, stream: &str) -> Placement {
        let known = self.known.lock();
        let found = known.placements.get(stream);
        found.map(|(placement, _)| *placement).unwrap_or_default()
    }

    /// What held the most of a size quota at the last measurement.
    pub(crate) async fn holders(&self, queue: &Queue, quota: Quota) -> Vec<Holder> {
        let Some(largest) = self.known.lock().largest.clone() else {
            return Vec::new();
        };
        let holders = timeout(TIMEOUT, largest.holders(queue, &self.org, quota));
        holders.await.unwrap_or_default()
    }

    /// Call it before creating a stream or topic, so that no write to it takes the wrong quota.
    pub(crate) fn expect(&self, placement: Placement) {
        (self.may_use_memory).fetch_or(placement.is_in_memory, Relaxed);
    }

    /// Records a stream that this instance has just created or changed.
    pub(crate) fn note_stream(&self, stream: &str, placement: Placement) {
        let placements = &mut self.known.lock().placements;
        if placement != Placement::default() || placements.contains_key(stream) {
            placements.insert(stream.to_owned(), (placement, Instant::now()));
        }
    }

    /// From now on the org's scratch namespaces are measured with it. Finding them takes a listing
    /// of all orgs' topics, so it is done only for an org that uses them.
    pub(crate) fn include_scratch(&self) {
        if !self.has_scratch.swap(true, Relaxed) {
            self.due.store(0, Relaxed);
        }
    }

    /// Call it after an operation that may have freed something, so that no refusal rests on an
    /// earlier measurement.
    pub(crate) fn note_change(&self) {
        self.has_changed.store(true, SeqCst);
    }

    /// Runs a deletion, and lowers its quota's count at once, since a large org may have to wait
    /// for its next measurement.
    pub(crate) async fn delete<E>(
        &self,
        quota: Quota,
        deletion: impl Future<Output = Result<(), E>>,
    ) -> Result<(), E> {
        let generation = self.known.lock().generation;
        deletion.await?;
        self.note_change();
        let known = self.known.lock();
        // A measurement that has ended meanwhile may already have left it out.
        if known.generation == generation {
            self.used[quota as usize].store(self.used(quota).saturating_sub(1), SeqCst);
        }
        Ok(())
    }

    pub(super) fn has_changed(&self) -> bool {
        self.has_changed.load(SeqCst)
    }

    pub(super) fn is_recent(&self) -> bool {
        self.shared.now() < self.reusable_until.load(Relaxed)
    }

    /// Whether a new measurement would say the same about `quota`, as far as this instance knows.
    pub(super) fn is_current(&self, quota: Quota) -> bool {
        self.meter(quota).is_exact() && !self.has_changed() && self.is_recent()
    }

    pub(super) fn is_unmeasured(&self) -> bool {
        self.due.load(Relaxed) == 0
    }

    pub(super) fn is_due(&self, now: u64) -> bool {
        now >= self.due.load(Relaxed)
    }

    /// Starts a routine measurement in the background, if one is due.
    pub(super) fn measure_if_due(self: &Arc<Self>, now: u64) {
        if self.is_due(now) {
            self.measure_soon();
        }
    }

    fn measure_soon(self: &Arc<Self>) {
        if self.is_scheduled.swap(true, Relaxed) {
            return;
        }
        tokio::spawn(self.clone().measure_in_turn(Instant::now()));
    }

    async fn measure_in_turn(self: Arc<Self>, asked: Instant) {
        // All orgs share the permits, so none is held while waiting for this org alone.
        self.wait_for_allowance().await;
        let _permit = self.shared.routine_measurements.acquire().await;
        let began = Instant::now();
        if let Ok(mut last) = self.last.try_lock()
            && self.delay().is_zero()
            && last.as_ref().is_none_or(|(began, _)| *began < asked)
        {
            // Boxed, since every org that writes may have a task waiting above.
            drop(Box::pin(self.measure_into(&mut last)).await);
        }
        self.is_scheduled.store(false, Relaxed);
        // With the permit, so that many busy orgs together cannot keep the bus measuring.
        sleep(LONGEST_ROUTINE_PAUSE.min(began.elapsed())).await;
    }

    /// Measures for a request that is waiting, unless the pacer would hold it up for too long.
    pub(super) async fn measure_now(self: &Arc<Self>) {
        if self.delay() > TIMEOUT {
            self.measure_soon();
        } else if self.shared.bus.health().is_ok() {
            // A task of its own, so that a measurement which outlasts the timeout still counts.
            let (ledger, asked) = (self.clone(), Instant::now());
            let task = tokio::spawn(async move { ledger.measure_after(asked).await });
            drop(timeout(TIMEOUT, task).await);
        }
    }

    /// Like [`Self::measure_now`], but it waits for the outcome and reports a failure.
    pub(crate) async fn measure(self: &Arc<Self>) -> Result<(), Error> {
        if self.delay() > TIMEOUT {
            self.measure_soon();
            return Ok(());
        }
        // A task of its own, or a caller that leaves early would have caused work that is not paced.
        let (ledger, asked) = (self.clone(), Instant::now());
        let task = tokio::spawn(async move { ledger.measure_after(asked).await });
        task.await.unwrap_or(Ok(()))
    }

    fn delay(&self) -> Duration {
        Duration::from_millis(self.pacer.delay(self.shared.now()))
    }

    /// Returns after a measurement that began no earlier than `asked`. Callers that wait together
    /// share one.
    async fn measure_after(&self, asked: Instant) -> Result<(), Error> {
        let mut last = self.last.lock().await;
        if let Some((_, outcome)) = last.as_ref().filter(|(began, _)| *began >= asked) {
            return outcome.clone().map_err(|error| *error);
        }
        self.wait_for_allowance().await;
        self.measure_into(&mut last).await
    }

    /// Waits for the pacer, and for the writes whose end is not reported.
    async fn wait_for_allowance(&self) {
        let detached = self.meters.each_ref().map(Meter::take_detached);
        if detached.iter().any(|amount| *amount > 0) {
            sleep(self.delay().max(DETACHED_GRACE)).await;
        } else if !self.delay().is_zero() {
            sleep(self.delay()).await;
        }
        for (meter, amount) in self.meters.iter().zip(detached) {
            meter.finish(amount);
        }
    }

    async fn measure_into(&self, last: &mut Option<Attempt>) -> Result<(), Error> {
        // Until this one ends, a refusal must not rest on the one before.
        self.reusable_until.store(0, Relaxed);
        self.has_changed.store(false, SeqCst);
        let (began, finished) = (Instant::now(), self.meters.each_ref().map(Meter::finished));
        let (has_scratch, last_used) = (self.has_scratch.load(Relaxed), |quota| self.used(quota));
        let measured = measure_usage(&self.shared, &self.org, has_scratch, last_used).await;
        self.shared.metrics.count_measurement();

        let (now, took) = (self.shared.now(), began.elapsed().as_millis() as u64);
        let work = measured.as_ref().map_or(0, |measurement| measurement.work);
        // Twice its cost, so that half of the allowance is left for requests that wait.
        let pause = 2 * self.pacer.spend(work, now);
        let outcome = measured.map(|measurement| self.record(measurement, began, finished));
        let interval = match outcome {
            Ok(()) => {
                (took * SLOWNESS_FACTOR).clamp(ROUTINE_MILLISECONDS, 5 * ROUTINE_MILLISECONDS)
            }
            Err(_) => ROUTINE_MILLISECONDS,
        };
        self.due.store(now + interval.max(pause), Relaxed);
        if outcome.is_ok() {
            (self.reusable_until).store(now + REUSE_MILLISECONDS.max(pause), Relaxed);
        }
        *last = Some((began, outcome.clone().map_err(Box::new)));
        outcome
    }

    fn record(&self, measurement: Measurement, began: Instant, finished: [u64; METERS]) {
        (self.may_use_memory).fetch_or(measurement.has_memory_stream, Relaxed);
        let mut known = self.known.lock();
        known.generation += 1;
        known.largest = Some(Arc::new(measurement.largest));
        // What this instance did during the measurement is newer than what that saw.
        known.placements.retain(|_, (_, learnt)| *learnt > began);
        for (stream, placement) in measurement.placements {
            known.placements.entry(stream).or_insert((placement, began));
        }
        known.placements.shrink_to_fit();
        for (used, measured) in self.used.iter().zip(measurement.used) {
            used.store(measured, SeqCst);
        }
        for (meter, finished) in self.meters.iter().zip(finished) {
            meter.covered(finished);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_measurement_that_waits_for_its_turn_takes_little_memory() {
        fn size<Task>(_: fn(Arc<Ledger>, Instant) -> Task) -> usize {
            size_of::<Task>()
        }
        assert!(size(Ledger::measure_in_turn) <= 512);
    }
}
