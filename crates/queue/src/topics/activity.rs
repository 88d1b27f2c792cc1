//! What this instance knows of one incarnation of a topic. Losing it only causes repeated work.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, AtomicU64};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::lookup::Unindexed;
use crate::maintenance::RecentAcks;
use crate::names::Id;

#[derive(Default)]
pub(crate) struct Activity {
    /// For each kind of change, until when it needs no new maintenance timer.
    pub(crate) covered_until: [AtomicU64; 3],
    /// A slot of delayed messages for which this instance has set the timer.
    pub(crate) scheduled_slot: AtomicU64,
    /// The bytes of the publishes that are under way, if the topic has a `max_bytes`.
    pub(crate) reserved_bytes: AtomicU64,
    /// The consumers that the record does not name, each with when that was first seen.
    pub(crate) unnamed_consumers: Mutex<HashMap<Id, Instant>>,
    /// The copies that are on their way into the index of ids.
    pub(crate) unindexed: Unindexed,
    pub(crate) recent_acks: RecentAcks,
    /// Chooses the partition of a message without a key.
    pub(crate) rotation: AtomicU32,
    /// On a cluster, a batch whose offsets must be neighbours holds it alone.
    pub(crate) appending: tokio::sync::RwLock<()>,
}
