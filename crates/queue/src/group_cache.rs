//! What an instance has worked out about groups, within a bound. Losing it only causes rereading.

use std::sync::Arc;

use buslane_bus::Org;
use lru::LruCache;
use parking_lot::Mutex;

use crate::names::Id;

/// What a group's entry takes beyond its contents, in the unit of its size.
const OVERHEAD: usize = 16;

/// A `T` for each consumer of each org, since an imported org shares its ids with the original. Over the bound, those that were used longest ago are forgotten.
pub(crate) struct GroupCache<T> {
    max_size: usize,
    entries: Mutex<Entries<T>>,
}

struct Entries<T> {
    /// Each with the size at which it was last counted.
    by_consumer: LruCache<(Org, Id), (Arc<T>, usize)>,
    size: usize,
}

impl<T: Default> GroupCache<T> {
    pub(crate) fn new(max_size: usize) -> Self {
        let (by_consumer, size) = (LruCache::unbounded(), 0);
        Self {
            max_size,
            entries: Mutex::new(Entries { by_consumer, size }),
        }
    }

    pub(crate) fn get(&self, org: &Org, consumer: Id) -> Arc<T> {
        let (mut entries, consumer) = (self.entries.lock(), (org.clone(), consumer));
        if let Some((entry, _)) = entries.by_consumer.get(&consumer) {
            return entry.clone();
        }
        let entry = Arc::<T>::default();
        entries.by_consumer.put(consumer, (entry.clone(), OVERHEAD));
        entries.size += OVERHEAD;
        entries.evict(self.max_size);
        entry
    }

    /// Counts an entry anew, if it is still here.
    pub(crate) fn resize(&self, org: &Org, consumer: Id, size: usize) {
        let mut entries = self.entries.lock();
        if let Some((_, counted)) = entries.by_consumer.get_mut(&(org.clone(), consumer)) {
            let before = std::mem::replace(counted, size + OVERHEAD);
            entries.size = entries.size + size + OVERHEAD - before;
            entries.evict(self.max_size);
        }
    }

    pub(crate) fn forget(&self, org: &Org) {
        let mut entries = self.entries.lock();
        let Entries { by_consumer, size } = &mut *entries;
        by_consumer.retain(|(owner, _), (_, counted)| {
            let is_kept = owner.without_scratch() != *org;
            *size -= if is_kept { 0 } else { *counted };
            is_kept
        });
    }
}

impl<T> Entries<T> {
    fn evict(&mut self, max_size: usize) {
        while self.size > max_size
            && let Some((_, (_, size))) = self.by_consumer.pop_lru()
        {
            self.size -= size;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_stays_within_its_bound() {
        let cache = GroupCache::<()>::new(4000);
        let org = buslane_bus::org("acme").expect("valid");
        for consumer in [1, 2, 2, 3, 4, 5].map(Id) {
            cache.get(&org, consumer);
            cache.resize(&org, consumer, 1000);
        }
        let entries = cache.entries.lock();
        let kept = Vec::from_iter(
            entries
                .by_consumer
                .iter()
                .map(|((_, consumer), _)| consumer.0),
        );
        assert_eq!(kept, [5, 4, 3]);
        assert_eq!(entries.size, 3 * (1000 + OVERHEAD));
    }
}
