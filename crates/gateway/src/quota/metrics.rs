//! What the quotas count for the operator, over all orgs and all endpoints.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Quota;

/// The gateway's counters, from zero at start. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct QuotaMetrics(Arc<Counters>);

#[derive(Debug, Default)]
struct Counters {
    refusals: [AtomicU64; Quota::ALL.len()],
    parked: AtomicU64,
    connected: AtomicU64,
    measurements: AtomicU64,
}

impl QuotaMetrics {
    /// How many requests a quota has refused.
    pub fn refusals(&self, quota: Quota) -> u64 {
        self.0.refusals[quota as usize].load(Relaxed)
    }

    /// How many requests are parked now.
    pub fn parked_requests(&self) -> u64 {
        self.0.parked.load(Relaxed)
    }

    /// How many clients are logged in on the NATS port now.
    pub fn nats_connections(&self) -> u64 {
        self.0.connected.load(Relaxed)
    }

    /// How often an org's use has been measured on the bus.
    pub fn measurements(&self) -> u64 {
        self.0.measurements.load(Relaxed)
    }

    pub(super) fn count_measurement(&self) {
        self.0.measurements.fetch_add(1, Relaxed);
    }

    pub(super) fn parked(&self) -> &AtomicU64 {
        &self.0.parked
    }

    pub(super) fn connected(&self) -> &AtomicU64 {
        &self.0.connected
    }

    pub(super) fn count_refusal(&self, quota: Quota) {
        self.0.refusals[quota as usize].fetch_add(1, Relaxed);
    }
}
