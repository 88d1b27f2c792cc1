//! The indexes of keys that this process keeps for buckets on nats-server.
//!
//! An org's listings go one at a time, and wait for no other org's. The orgs that are listing share
//! the memory equally, and the indexes of the others get what is left.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use buslane_wire::Timestamp;
use buslane_wire::jetstream::StreamInfo;
use parking_lot::Mutex;

use super::Selection;
use super::index::KeyIndex;
use crate::Org;

const ALL_BYTES: usize = 256 << 20;
const MOST_ORG_BYTES: usize = 96 << 20;
/// Enough for a page of the longest keys.
const LEAST_ORG_BYTES: usize = 2 << 20;
const INDEXES_PER_ORG: usize = 8;
const IDLE_ORGS: usize = 1024;
/// A purge leaves no trace in the stream, so an index that has missed one is wrong for this long.
const LIFETIME: Duration = Duration::from_secs(600);

/// `None` is the platform.
#[derive(Default)]
pub(in crate::jetstream) struct IndexCache(Mutex<HashMap<Option<Org>, Slot>>);

struct Slot {
    indexes: Arc<OrgIndexes>,
    used_at: Instant,
}

impl Slot {
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.indexes) > 1
    }
}

#[derive(Default)]
pub(super) struct OrgIndexes {
    /// The most recently used is last.
    pub(super) list: tokio::sync::Mutex<Vec<Cached>>,
    bytes: AtomicUsize,
}

pub(super) struct Cached {
    stream: String,
    created: Timestamp,
    /// It holds only keys that begin with this.
    pub(super) head: String,
    subjects: u64,
    made_at: Instant,
    pub(super) index: KeyIndex,
}

impl Cached {
    /// Moves the index that can serve `selection` to the end of `list`, or adds an empty one there.
    pub(super) fn select(
        list: &mut Vec<Self>,
        info: &StreamInfo,
        head: &str,
        selection: Selection<'_>,
    ) {
        list.retain(|cached| cached.made_at.elapsed() < LIFETIME && !cached.is_outdated(info));
        let serves = |cached: &Self| {
            cached.stream == info.config.name
                && head.starts_with(&cached.head)
                && cached.index.covers(selection)
        };
        let found = list.iter().rposition(serves).map(|at| list.remove(at));
        let mut cached = found.unwrap_or_else(|| Self {
            stream: info.config.name.clone(),
            created: info.created,
            head: head.to_owned(),
            subjects: 0,
            made_at: Instant::now(),
            index: KeyIndex::default(),
        });
        cached.subjects = info.state.num_subjects;
        list.push(cached);
    }

    /// Without expiry, only a purge lowers the number of subjects.
    fn is_outdated(&self, info: &StreamInfo) -> bool {
        let is_purged = info.config.max_age.is_zero() && info.state.num_subjects < self.subjects;
        self.stream == info.config.name && (self.created != info.created || is_purged)
    }
}

impl IndexCache {
    pub(super) fn of(&self, org: Option<Org>) -> Arc<OrgIndexes> {
        let (used_at, mut slots) = (Instant::now(), self.0.lock());
        let slot = slots.entry(org).or_insert_with(|| Slot {
            indexes: Arc::default(),
            used_at,
        });
        slot.used_at = used_at;
        Arc::clone(&slot.indexes)
    }

    /// Cuts an org's `list` to its share of the memory. The last index still covers `selection`.
    pub(super) fn fit(&self, own: &OrgIndexes, list: &mut Vec<Cached>, selection: Selection<'_>) {
        let listing = self.0.lock().values().filter(|one| one.is_in_use()).count();
        let share = (ALL_BYTES / listing.max(1)).clamp(LEAST_ORG_BYTES, MOST_ORG_BYTES);
        let bytes = |list: &[Cached]| list.iter().map(|one| one.index.bytes).sum::<usize>();
        while list.len() > INDEXES_PER_ORG || (list.len() > 1 && bytes(list) > share) {
            list.remove(0);
        }
        if let Some(cached) = list.last_mut() {
            cached.index.shrink(share, selection);
        }
        own.bytes.store(bytes(list), Relaxed);
        // Freed only now, outside the lock.
        drop(self.evict_idle());
    }

    /// Removes the least recently used until the rest fits.
    fn evict_idle(&self) -> Vec<Slot> {
        let (mut slots, mut evicted) = (self.0.lock(), Vec::new());
        let size = |slot: &Slot| slot.indexes.bytes.load(Relaxed);
        let mut bytes: usize = slots.values().map(size).sum();
        loop {
            let idle = slots.iter().filter(|(_, slot)| !slot.is_in_use());
            let is_full = bytes > ALL_BYTES || slots.len() > IDLE_ORGS;
            let oldest = (idle.min_by_key(|(_, slot)| slot.used_at))
                .filter(|(_, slot)| is_full || slot.used_at.elapsed() >= LIFETIME)
                .map(|(org, _)| org.clone());
            let Some(slot) = oldest.and_then(|org| slots.remove(&org)) else {
                return evicted;
            };
            bytes = bytes.saturating_sub(size(&slot));
            evicted.push(slot);
        }
    }
}
