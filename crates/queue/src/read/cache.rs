//! The pages that were read most recently, of all topics. The oldest make way for new ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::page::{Position, SharedPage};

pub(super) const MAX_BYTES: usize = 32 << 20;
/// Frees the memory of pages that no newer ones displace.
pub(super) const LIFETIME: Duration = Duration::from_secs(5);
/// Pages overlap when readers are at different places, so the nearest may not be the one that
/// reaches furthest. This many are tried.
const CANDIDATES: usize = 4;

struct Entry {
    page: Arc<SharedPage>,
    number: u64,
    /// With the page's encodings.
    bytes: usize,
    expires_at: Instant,
}

#[derive(Default)]
pub(super) struct PageCache {
    entries: BTreeMap<Position, Entry>,
    /// The entries' keys by their numbers, so oldest first.
    order: BTreeMap<u64, Position>,
    inserted: u64,
    pub(super) bytes: usize,
    /// Whether a task is removing the pages that expire.
    pub(super) has_sweeper: bool,
    /// Rises when a message is deleted, which a read that is under way may have seen.
    pub(super) deletions: u64,
}

impl PageCache {
    /// A page that has the next message at `position`, or else the nearest that starts by it.
    pub(super) fn find(&self, position: &Position) -> Option<Arc<SharedPage>> {
        let before = self
            .entries
            .range((position.0.clone(), 0)..=position.clone());
        let mut pages = before.rev().take(CANDIDATES).map(|(_, entry)| &entry.page);
        let nearest = pages.clone().next();
        let holding = pages.find(|page| page.end() > position.1);
        holding.or(nearest).cloned()
    }

    pub(super) fn insert(&mut self, page: Arc<SharedPage>, now: Instant) {
        let start = page.start.clone();
        self.remove(&start);
        self.inserted += 1;
        self.bytes += page.bytes;
        self.order.insert(self.inserted, start.clone());
        let entry = Entry {
            number: self.inserted,
            bytes: page.bytes,
            expires_at: now + LIFETIME,
            page,
        };
        self.entries.insert(start, entry);
        self.evict();
    }

    /// Counts an encoding that was added to a page, if the page is still here.
    pub(super) fn grow(&mut self, page: &Arc<SharedPage>, bytes: usize) {
        let entry = self.entries.get_mut(&page.start);
        if let Some(entry) = entry.filter(|entry| Arc::ptr_eq(&entry.page, page)) {
            entry.bytes += bytes;
            self.bytes += bytes;
            self.evict();
        }
    }

    pub(super) fn remove(&mut self, start: &Position) {
        if let Some(entry) = self.entries.remove(start) {
            self.order.remove(&entry.number);
            self.bytes -= entry.bytes;
        }
    }

    pub(super) fn clear(&mut self) {
        self.deletions += 1;
        self.remove_oldest_while(|_, _| true);
    }

    pub(super) fn remove_topic(&mut self, stream: &Arc<str>) {
        self.deletions += 1;
        let all = (stream.clone(), 0)..=(stream.clone(), u64::MAX);
        while let Some((start, _)) = self.entries.range(all.clone()).next() {
            self.remove(&start.clone());
        }
    }

    pub(super) fn expire(&mut self, now: Instant) {
        self.remove_oldest_while(|_, oldest| oldest.expires_at <= now);
    }

    fn evict(&mut self) {
        self.remove_oldest_while(|cache, _| cache.bytes > MAX_BYTES);
    }

    fn remove_oldest_while(&mut self, condition: impl Fn(&Self, &Entry) -> bool) {
        while let Some(start) = self.order.values().next().cloned()
            && (self.entries.get(&start)).is_some_and(|oldest| condition(self, oldest))
        {
            self.remove(&start);
        }
    }
}
