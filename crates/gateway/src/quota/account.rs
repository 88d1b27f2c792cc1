//! One org's use of its quotas, as this instance knows it.
//!
//! When the bus cannot be measured, the last measurement decides, and with none the request goes
//! ahead: a quota never turns an outage into a refusal of another kind.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use buslane_bus::{Org, Subject};
use buslane_queue::Error;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{sleep, sleep_until, timeout};

use super::Quota;
use super::limits::Limits;
use super::measurement::{MEASURED, measure_usage};
use super::meter::{Charge, Meter};
use super::rate::Rate;
use super::shared::Shared;
use super::unread::UnreadAnswers;
use crate::Refusal;

/// How often an org that writes is measured, to learn what other instances admitted. One whose
/// measurement is slow is measured less often.
const MEASUREMENT_INTERVAL: Duration = Duration::from_secs(2);
const ROUTINE_REST: u32 = 50;
/// Measurements that requests wait for take about a fifth of the time at most.
const URGENT_REST: u32 = 4;
const LONGEST_REST: Duration = Duration::from_secs(5);
const MEASUREMENT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a refusal waits for the outcome of the creations that are under way.
const CREATION_TIMEOUT: Duration = Duration::from_secs(2);
const CREATION_PAUSE: Duration = Duration::from_millis(10);
/// Bytes of large request bodies that one org may have in memory.
const BODY_BYTES: usize = 64 << 20;
/// What a stream counts for a message beyond its body, roughly.
const MESSAGE_OVERHEAD: usize = 64;
/// For how many milliseconds after two orgs have written the bus counts as shared.
const SHARED_FOR: u64 = 1000;

pub(crate) struct Account {
    number: u64,
    org: Org,
    pub(super) limits: Limits,
    shared: Arc<Shared>,
    /// As of the last measurement.
    used: [AtomicU64; MEASURED],
    in_memory: Mutex<HashSet<String>>,
    may_use_memory: AtomicBool,
    /// Disk and memory share the first, since a write's storage is looked up only near a limit.
    meters: [Meter; MEASURED],
    /// The millisecond at which the next routine measurement is due; zero before the first attempt.
    measurement_due: AtomicU64,
    has_routine_measurement: AtomicBool,
    /// Held during a measurement.
    last_measurement: tokio::sync::Mutex<Option<LastMeasurement>>,
    rate: Rate,
    pub(super) parked: AtomicU64,
    body_budget: Arc<Semaphore>,
    turns: Arc<Semaphore>,
    pub(crate) unread: UnreadAnswers,
}

struct LastMeasurement {
    began: Instant,
    took: Duration,
    outcome: Result<(), Error>,
}

/// A place among an org's parked requests.
pub(crate) struct Parked(Arc<Account>);

impl Drop for Parked {
    fn drop(&mut self) {
        self.0.parked.fetch_sub(1, Relaxed);
        self.0.shared.metrics.parked().fetch_sub(1, Relaxed);
    }
}

impl Account {
    pub(super) fn new(number: u64, org: Org, limits: Limits, shared: Arc<Shared>) -> Self {
        Self {
            number,
            org,
            limits,
            unread: UnreadAnswers::within(shared.unread.clone()),
            shared,
            used: Default::default(),
            in_memory: Mutex::default(),
            may_use_memory: AtomicBool::new(false),
            meters: Default::default(),
            measurement_due: AtomicU64::new(0),
            has_routine_measurement: AtomicBool::new(false),
            last_measurement: tokio::sync::Mutex::default(),
            rate: Rate::default(),
            parked: AtomicU64::new(0),
            body_budget: Arc::new(Semaphore::new(BODY_BYTES)),
            turns: Arc::new(Semaphore::new(1)),
        }
    }

    pub(crate) fn count_request(&self) -> Result<(), Refusal> {
        let now = || self.shared.epoch.elapsed().as_nanos() as u64;
        match self.limits.get(Quota::RequestsPerSecond) {
            Some(rate) if !self.rate.admit(rate, now()) => {
                Err(self.refuse(Quota::RequestsPerSecond))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn park(self: &Arc<Self>) -> Result<Parked, Refusal> {
        let most = self.limits.max(Quota::ParkedRequests);
        let one_more = |parked| (parked < most).then_some(parked + 1);
        if self
            .parked
            .fetch_update(Relaxed, Relaxed, one_more)
            .is_err()
        {
            return Err(self.refuse(Quota::ParkedRequests));
        }
        self.shared.metrics.parked().fetch_add(1, Relaxed);
        Ok(Parked(self.clone()))
    }

    /// The org's budget for request bodies, and everybody's.
    pub(crate) fn body_budget(&self) -> [Arc<Semaphore>; 2] {
        [self.body_budget.clone(), self.shared.body_budget.clone()]
    }

    /// What a large message must wait for, unless this org has the bus to itself.
    pub(crate) fn turns(&self) -> Option<Arc<Semaphore>> {
        let changed_at = self.shared.writer_changed_at.load(Relaxed);
        (changed_at > 0 && self.now() < changed_at + SHARED_FOR).then(|| self.turns.clone())
    }

    /// Admits messages of `bytes` in all. `target` says which quota they count against, if any,
    /// and is asked only near a limit.
    pub(crate) async fn store<Target>(
        self: &Arc<Self>,
        messages: usize,
        bytes: usize,
        target: impl Fn() -> Target,
    ) -> Result<Option<Charge<'_>>, Refusal>
    where
        Target: Future<Output = Result<Option<Quota>, Refusal>>,
    {
        let amount = (bytes + messages * MESSAGE_OVERHEAD) as u64;
        let (now, due) = (self.now(), self.measurement_due.load(Relaxed));
        self.note_writer(now);
        if due > 0 {
            if now >= due {
                self.measure_soon();
            }
            let available = || match self.may_use_memory.load(Relaxed) {
                true => self
                    .available(Quota::DiskBytes)
                    .min(self.available(Quota::MemoryBytes)),
                false => self.available(Quota::DiskBytes),
            };
            if let Some(charge) = self.meter(Quota::DiskBytes).charge(amount, available) {
                return Ok(Some(charge));
            }
        }
        // Boxed, so that the slow path does not enlarge every publish's future.
        Box::pin(async {
            if due == 0 {
                self.measure_now().await;
            }
            let mut is_fresh = false;
            loop {
                let Some(quota) = target().await? else {
                    return Ok(None);
                };
                match self.charge(quota, amount) {
                    Some(charge) => return Ok(Some(charge)),
                    None if is_fresh => return Err(self.refuse(quota)),
                    None => self.measure_now().await,
                }
                is_fresh = true;
            }
        })
        .await
    }

    /// The quota of the stream that captures a subject, if one does.
    pub(crate) async fn quota_of(&self, subject: &Subject) -> Result<Option<Quota>, Refusal> {
        let stream = self.shared.bus.capturing_stream(subject).await?;
        Ok(
            stream.map(|stream| match self.in_memory.lock().contains(&stream) {
                true => Quota::MemoryBytes,
                false => Quota::DiskBytes,
            }),
        )
    }

    /// Call it after making a memory stream or topic, so that writes to it are told apart.
    pub(crate) async fn note_memory_stream(self: &Arc<Self>) {
        self.may_use_memory.store(true, Relaxed);
        self.measure_now().await;
    }

    /// Admits one more stream, topic, bucket, consumer or trigger. At the limit, one that `exists`
    /// still passes, since making it again adds nothing.
    pub(crate) async fn create<Exists>(
        self: &Arc<Self>,
        quota: Quota,
        exists: impl Fn() -> Exists,
    ) -> Result<Option<Charge<'_>>, Refusal>
    where
        Exists: Future<Output = Result<bool, Refusal>>,
    {
        if self.now() >= self.measurement_due.load(Relaxed) {
            self.measure_now().await;
        }
        let (deadline, mut is_fresh) = (Instant::now() + CREATION_TIMEOUT, false);
        loop {
            if let Some(charge) = self.charge(quota, 1) {
                return Ok(Some(charge));
            }
            if exists().await? {
                return Ok(None);
            }
            if is_fresh {
                // What is under way may fail, or may be this very thing.
                if self.meter(quota).is_exact() || Instant::now() >= deadline {
                    return Err(self.refuse(quota));
                }
                sleep(CREATION_PAUSE).await;
            }
            self.measure_now().await;
            is_fresh = true;
        }
    }

    pub(crate) fn used(&self, quota: Quota) -> u64 {
        match quota {
            Quota::ParkedRequests => self.parked.load(Relaxed),
            Quota::RequestsPerSecond => 0,
            _ => self.used[quota as usize].load(SeqCst),
        }
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.limits
    }

    pub(crate) async fn measure(&self) -> Result<(), Error> {
        self.measure_after(Instant::now()).await
    }

    fn available(&self, quota: Quota) -> u64 {
        self.limits.max(quota).saturating_sub(self.used(quota))
    }

    fn meter(&self, quota: Quota) -> &Meter {
        match quota {
            Quota::MemoryBytes => &self.meters[Quota::DiskBytes as usize],
            _ => &self.meters[quota as usize],
        }
    }

    fn charge(&self, quota: Quota, amount: u64) -> Option<Charge<'_>> {
        self.meter(quota).charge(amount, || self.available(quota))
    }

    fn refuse(&self, quota: Quota) -> Refusal {
        self.shared.metrics.count_refusal(quota);
        let limit = self.limits.max(quota);
        Refusal::OverQuota { quota, limit }
    }

    /// In milliseconds, and never zero.
    fn now(&self) -> u64 {
        self.shared.epoch.elapsed().as_millis() as u64 + 1
    }

    fn note_writer(&self, now: u64) {
        let last_writer = &self.shared.last_writer;
        if last_writer.load(Relaxed) != self.number && last_writer.swap(self.number, Relaxed) != 0 {
            self.shared.writer_changed_at.store(now, Relaxed);
        }
    }

    fn measure_soon(self: &Arc<Self>) {
        if self.has_routine_measurement.swap(true, Relaxed) {
            return;
        }
        let account = self.clone();
        tokio::spawn(async move {
            let _permit = account.shared.routine_measurements.acquire().await;
            let asked = Instant::now();
            drop(account.measure_after(asked).await);
            account.has_routine_measurement.store(false, Relaxed);
            // With the permit, so that many busy orgs together cannot keep the bus measuring.
            sleep(LONGEST_REST.min(asked.elapsed())).await;
        });
    }

    /// A task of its own, so that a measurement which outlasts its caller's timeout still counts.
    async fn measure_now(self: &Arc<Self>) {
        let (account, asked) = (self.clone(), Instant::now());
        if self.shared.bus.health().is_ok() {
            let measurement = tokio::spawn(async move { account.measure_after(asked).await });
            drop(timeout(MEASUREMENT_TIMEOUT, measurement).await);
        }
    }

    /// Returns after a measurement that began no earlier than `asked`. Callers that wait together share one.
    pub(super) async fn measure_after(&self, asked: Instant) -> Result<(), Error> {
        let mut last = self.last_measurement.lock().await;
        if let Some(last) = &*last {
            if last.began >= asked {
                return last.outcome.clone();
            }
            if last.outcome.is_ok() {
                let rest = LONGEST_REST.min(last.took * URGENT_REST);
                sleep_until((last.began + last.took + rest).into()).await;
            }
        }
        let (began, finished) = (Instant::now(), self.meters.each_ref().map(Meter::finished));
        let outcome = measure_usage(&self.shared, &self.org)
            .await
            .map(|measurement| {
                self.may_use_memory
                    .fetch_or(!measurement.in_memory.is_empty(), Relaxed);
                *self.in_memory.lock() = measurement.in_memory;
                for (used, measured) in self.used.iter().zip(measurement.used) {
                    used.store(measured, SeqCst);
                }
                for (meter, finished) in self.meters.iter().zip(finished) {
                    meter.covered(finished);
                }
            });
        let took = began.elapsed();
        let rest = match outcome {
            Ok(()) => (took * ROUTINE_REST).clamp(MEASUREMENT_INTERVAL, 5 * MEASUREMENT_INTERVAL),
            Err(_) => MEASUREMENT_INTERVAL,
        };
        self.measurement_due
            .store(self.now() + rest.as_millis() as u64, Relaxed);
        *last = Some(LastMeasurement {
            began,
            took,
            outcome: outcome.clone(),
        });
        outcome
    }
}
