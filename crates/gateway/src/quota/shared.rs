//! What all accounts share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use buslane_bus::Bus;
use buslane_queue::{LogLimiter, Queue, Triggers};
use tokio::sync::Semaphore;

use super::QuotaMetrics;
use super::readers::Readers;
use super::request_gate::Contention;

/// Bytes of large request bodies that all orgs together may have in memory.
const BODY_BYTES: usize = 512 << 20;
/// How many orgs are measured at once when no request waits for it.
const ROUTINE_MEASUREMENTS: usize = 2;
/// How often the log says that one org meets one quota.
const REFUSAL_LOG_INTERVAL: Duration = Duration::from_secs(600);

pub(super) struct Shared {
    pub(super) bus: Bus,
    pub(super) queue: Queue,
    pub(super) triggers: Option<Triggers>,
    pub(super) metrics: QuotaMetrics,
    pub(super) refusal_log: LogLimiter,
    pub(super) epoch: Instant,
    pub(super) body_budget: Arc<Semaphore>,
    pub(super) unread: Arc<AtomicUsize>,
    pub(super) readers: Arc<Readers>,
    pub(super) routine_measurements: Semaphore,
    pub(super) contention: Contention,
    /// The number of the account that wrote last, and the millisecond when that last changed.
    pub(super) last_writer: AtomicU64,
    pub(super) writer_changed_at: AtomicU64,
}

impl Shared {
    pub(super) fn new(
        bus: Bus,
        queue: Queue,
        triggers: Option<Triggers>,
        metrics: QuotaMetrics,
    ) -> Self {
        Self {
            bus,
            queue,
            triggers,
            metrics,
            refusal_log: LogLimiter::new(REFUSAL_LOG_INTERVAL),
            epoch: Instant::now(),
            body_budget: Arc::new(Semaphore::new(BODY_BYTES)),
            unread: Arc::default(),
            readers: Arc::default(),
            routine_measurements: Semaphore::new(ROUTINE_MEASUREMENTS),
            contention: Contention::default(),
            last_writer: AtomicU64::new(0),
            writer_changed_at: AtomicU64::new(0),
        }
    }

    /// In milliseconds, and never zero.
    pub(super) fn now(&self) -> u64 {
        self.epoch.elapsed().as_millis() as u64 + 1
    }
}
