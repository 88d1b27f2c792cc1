//! The handle, and the tasks that must outlive their callers.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use buslane_bus::coordination::{Orgs, State, Timers};
use buslane_bus::wire::Timestamp;
use buslane_bus::{Bus, JetStream, Org};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::admission::Admission;
use crate::bindings::{Backend, Bindings};
use crate::clock;
use crate::cursor_groups::Owned;
use crate::dead_letters::Mover;
use crate::delivery::{Acked, ClaimSummary, MAX_SUMMARY_BLOCKS, Signer};
use crate::error::{Error, Result};
use crate::group_cache::GroupCache;
use crate::log_limiter::LogLimiter;
use crate::maintenance::Maintenance;
use crate::order::{MAX_VIEW_ENTRIES, View};
use crate::read::Readers;
use crate::schedules::Scheduler;
use crate::topics::Cache;

/// The most messages or tokens in one call.
pub const MAX_BATCH: usize = 1000;
/// The longest that a consume or a read waits.
pub const MAX_WAIT: Duration = Duration::from_secs(30);
/// The longest delay of a publish or a nack.
pub const MAX_DELAY: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// A consume stops short at about this size, but never before its first message.
pub(crate) const MAX_ANSWER_BYTES: usize = 16 * 1024 * 1024;
/// How many requests one call has in flight on the bus, publishes and acks aside.
const FAN_OUT: usize = 128;

/// The queue engine. Clones are cheap and share one engine.
///
/// Every call names the [`Org`] that it acts for, and reaches no other's topics.
/// A call that changes something may be dropped at any point: it then runs to its end unobserved,
/// or has no effect.
#[derive(Clone)]
pub struct Queue(pub(crate) Arc<Engine>);

pub(crate) struct Engine {
    pub(crate) bus: Bus,
    pub(crate) jetstream: JetStream,
    pub(crate) orgs: Orgs,
    pub(crate) failure_log: Arc<LogLimiter>,
    pub(crate) started_at: u64,
    pub(crate) admission: OnceLock<Arc<dyn Admission>>,
    pub(crate) signer: Signer,
    pub(crate) cache: Cache,
    pub(crate) acked: Acked,
    pub(crate) summaries: GroupCache<tokio::sync::Mutex<ClaimSummary>>,
    pub(crate) views: GroupCache<View>,
    pub(crate) timers: Timers<Maintenance>,
    pub(crate) movers: Timers<Mover>,
    pub(crate) scheduler: Scheduler,
    pub(crate) dead_lettered: AtomicU64,
    pub(crate) bindings: Bindings,
    pub(crate) readers: Readers,
    pub(crate) owned: Owned,
    pub(crate) shutdown: CancellationToken,
    pub(crate) tasks: TaskTracker,
}

impl Queue {
    /// Starts the engine on the current Tokio runtime. It stores nothing until a topic is made.
    ///
    /// `secret` authenticates delivery tokens, so the instances of one deployment must share it.
    /// Cancelling `shutdown` ends every wait and maintenance; other calls go on working.
    pub fn start(bus: Bus, secret: &[u8; 32], shutdown: CancellationToken) -> Self {
        Self::start_with_backends(bus, secret, shutdown, BTreeMap::new())
    }

    /// Like [`Self::start`], with the outside brokers that topics can be bound to, by name.
    pub fn start_with_backends(
        bus: Bus,
        secret: &[u8; 32],
        shutdown: CancellationToken,
        backends: BTreeMap<String, Backend>,
    ) -> Self {
        Self::start_with_orgs(Orgs::new(&bus), bus, secret, shutdown, backends)
    }

    /// The same, and it does nothing by itself for the orgs that are suspended.
    #[doc(hidden)]
    pub fn start_with_orgs(
        orgs: Orgs,
        bus: Bus,
        secret: &[u8; 32],
        shutdown: CancellationToken,
        backends: BTreeMap<String, Backend>,
    ) -> Self {
        let queue = Self(Arc::new(Engine {
            orgs,
            failure_log: LogLimiter::new(Duration::from_secs(60)).into(),
            jetstream: bus.jetstream(),
            timers: Timers::new(&bus),
            movers: Timers::new(&bus),
            scheduler: Scheduler::new(&bus),
            started_at: clock::of(bus.now().into()),
            bus,
            admission: OnceLock::new(),
            signer: Signer::new(secret),
            cache: Cache::new(),
            acked: Acked::new(),
            summaries: GroupCache::new(MAX_SUMMARY_BLOCKS),
            views: GroupCache::new(MAX_VIEW_ENTRIES),
            dead_lettered: AtomicU64::new(0),
            bindings: Bindings::new(backends),
            readers: Readers::default(),
            owned: Owned::default(),
            shutdown,
            tasks: TaskTracker::new(),
        }));
        queue.follow_orgs();
        queue.0.tasks.spawn(queue.clone().follow_changes());
        queue.0.tasks.spawn(queue.clone().run_maintenance());
        queue.0.tasks.spawn(queue.clone().follow_bindings());
        queue.0.tasks.spawn(queue.clone().run_schedules());
        queue.0.tasks.spawn(queue.clone().run_move_tasks());
        queue
    }

    /// Returns once `shutdown` is cancelled and nothing that the engine began is left half done.
    pub async fn finished(&self) {
        self.0.shutdown.cancelled().await;
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }

    pub(crate) fn jetstream(&self) -> &JetStream {
        &self.0.jetstream
    }

    pub(crate) fn state(&self, org: &Org) -> Result<State> {
        Ok(State::new(&self.0.bus, org)?)
    }

    /// The millisecond since 1970.
    pub(crate) fn now(&self) -> u64 {
        clock::of(self.0.bus.now().into())
    }

    pub(crate) fn now_microseconds(&self) -> u64 {
        let now = Timestamp::from(self.0.bus.now());
        now.unix_nanoseconds().unsigned_abs() / 1000
    }
}

pub(crate) fn stopped() -> Error {
    buslane_bus::Error::Unavailable("the queue engine has stopped".to_owned()).into()
}

/// Runs the futures concurrently, so that their requests share a sync, and keeps their order.
pub(crate) async fn concurrently<Work: Future>(work: Vec<Work>) -> Vec<Work::Output> {
    if work.is_empty() {
        return Vec::new();
    }
    stream::iter(work).buffered(FAN_OUT).collect().await
}

/// The same, ending at the first failure.
pub(crate) async fn try_concurrently<T, Work>(work: Vec<Work>) -> Result<Vec<T>>
where
    Work: Future<Output = Result<T>>,
{
    stream::iter(work).buffered(FAN_OUT).try_collect().await
}
