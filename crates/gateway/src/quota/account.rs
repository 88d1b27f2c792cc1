//! One org's account on this instance: its limits, its rate, and what it has under way.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use buslane_bus::Org;
use tokio::sync::Semaphore;

use super::Quota;
use super::ledger::Ledger;
use super::limits::Limits;
use super::links::Links;
use super::rate::Rate;
use super::request_gate::{Owner, RequestGate};
use super::shared::Shared;
use super::unread::UnreadAnswers;
use crate::Refusal;

/// Bytes of large request bodies that one org may have in memory.
pub(super) const BODY_BYTES: usize = 64 << 20;
/// Large batches of records that one org may have decoded.
const DECODINGS: usize = 3;
/// For how many milliseconds after two orgs have written the bus counts as shared.
const SHARED_FOR: u64 = 1000;

/// An idle account has no task and no timer.
pub(crate) struct Account {
    pub(super) number: u64,
    pub(crate) limits: Limits,
    pub(super) shared: Arc<Shared>,
    pub(crate) ledger: Arc<Ledger>,
    rate: Rate,
    gate: RequestGate,
    parked: AtomicU64,
    body_budget: OnceLock<Arc<Semaphore>>,
    turns: OnceLock<Arc<Semaphore>>,
    decodings: OnceLock<Arc<Semaphore>>,
    pub(crate) unread: UnreadAnswers,
    pub(super) links: OnceLock<Box<Links>>,
}

/// A place among an org's parked requests.
pub(crate) struct Parked(Arc<Account>);

impl Drop for Parked {
    fn drop(&mut self) {
        self.0.parked.fetch_sub(1, Relaxed);
        self.0.shared.metrics.parked().fetch_sub(1, Relaxed);
    }
}

impl Owner for Account {
    fn threads(&self) -> Option<Arc<Semaphore>> {
        self.shares_threads().then(|| self.gate.threads())
    }
}

impl Account {
    pub(super) fn new(number: u64, org: Org, limits: Limits, shared: Arc<Shared>) -> Self {
        Self {
            number,
            limits,
            unread: UnreadAnswers::within(shared.unread.clone()),
            ledger: Arc::new(Ledger::new(org, shared.clone())),
            shared,
            rate: Rate::default(),
            gate: RequestGate::default(),
            parked: AtomicU64::new(0),
            body_budget: OnceLock::new(),
            turns: OnceLock::new(),
            decodings: OnceLock::new(),
            links: OnceLock::new(),
        }
    }

    /// Waits until one more request may start on the worker threads.
    pub(crate) async fn wait_to_start(&self) {
        if self.shares_threads() {
            Box::pin(self.gate.pass()).await;
        }
    }

    fn shares_threads(&self) -> bool {
        (self.shared.contention).is_shared_after(self.number, self.shared.now())
    }

    pub(crate) fn count_request(&self) -> Result<(), Refusal> {
        self.try_count_request()
            .map_err(|_| self.refuse(Quota::RequestsPerSecond))
    }

    /// Counts a request, or says when one more will fit.
    #[inline]
    pub(crate) fn try_count_request(&self) -> Result<(), Duration> {
        let now = || self.shared.epoch.elapsed().as_nanos() as u64;
        match self.limits.get(Quota::RequestsPerSecond) {
            Some(rate) if !self.rate.admit(rate, now()) => {
                Err(Duration::from_nanos(1_000_000_000 / rate.max(1)))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn park(self: &Arc<Self>) -> Result<Parked, Refusal> {
        let limit = self.limits.max(Quota::ParkedRequests);
        let one_more = |parked| (parked < limit).then_some(parked + 1);
        (self.parked.fetch_update(Relaxed, Relaxed, one_more))
            .map_err(|_| self.refuse(Quota::ParkedRequests))?;
        self.shared.metrics.parked().fetch_add(1, Relaxed);
        Ok(Parked(self.clone()))
    }

    pub(crate) fn used(&self, quota: Quota) -> u64 {
        match quota {
            Quota::ParkedRequests => self.parked.load(Relaxed),
            Quota::NatsConnections => self.links.get().map_or(0, |links| links.connections()),
            _ => self.ledger.used(quota),
        }
    }

    /// The org's budget for request bodies, and everybody's.
    pub(super) fn body_budget(&self) -> [Arc<Semaphore>; 2] {
        let own = (self.body_budget).get_or_init(|| Arc::new(Semaphore::new(BODY_BYTES)));
        [own.clone(), self.shared.body_budget.clone()]
    }

    pub(crate) fn decodings(&self) -> Arc<Semaphore> {
        (self
            .decodings
            .get_or_init(|| Arc::new(Semaphore::new(DECODINGS))))
        .clone()
    }

    /// What a large message must wait for, unless this org has the bus to itself.
    pub(super) fn turns(&self) -> Option<Arc<Semaphore>> {
        let changed_at = self.shared.writer_changed_at.load(Relaxed);
        let turns = || {
            self.turns
                .get_or_init(|| Arc::new(Semaphore::new(1)))
                .clone()
        };
        (changed_at > 0 && self.shared.now() < changed_at + SHARED_FOR).then(turns)
    }

    pub(super) fn note_writer(&self, now: u64) {
        let last_writer = &self.shared.last_writer;
        if last_writer.load(Relaxed) != self.number && last_writer.swap(self.number, Relaxed) != 0 {
            self.shared.writer_changed_at.store(now, Relaxed);
        }
    }

    pub(super) fn refuse(&self, quota: Quota) -> Refusal {
        self.shared.metrics.count_refusal(quota);
        let (org, limit) = (self.ledger.org(), self.limits.max(quota));
        if self.shared.refusal_log.admits((org, quota)) {
            tracing::info!(%org, quota = quota.name(), limit, "an org has met a quota");
        }
        let holders = Vec::new();
        Refusal::OverQuota {
            quota,
            limit,
            holders,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_account_takes_less_than_a_kibibyte() {
        let reference_counts_and_table_entry = 128;
        let bytes = size_of::<Account>() + size_of::<Ledger>() + reference_counts_and_table_entry;
        assert!(bytes < 1024, "{bytes}");
    }
}
