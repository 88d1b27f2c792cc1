//! Counting a group's messages that were given back, which JetStream counts as in flight.
//!
//! Only their claims tell them apart. An instance keeps a bit for each such message, and brings the
//! bits up to date from the claims that were written since it last looked. So a claim is read once,
//! however often its group is described.

use std::collections::BTreeMap;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

use super::{BLOCK, Claim, ClaimState, is_run_key};
use crate::Queue;
use crate::error::Result;
use crate::names::Id;
use crate::topics::{Group, Topic};

/// About 16 MiB. Beyond it the groups that were described longest ago are forgotten.
const MAX_BLOCKS: usize = 256 * 1024;
/// What a group's entry takes beyond its blocks, counted in blocks.
const GROUP_OVERHEAD: usize = 8;

pub(crate) struct ReturnedCache(Mutex<Groups>);

struct Groups {
    /// By consumer, each with the size at which it was last counted.
    entries: LruCache<Id, (Arc<tokio::sync::Mutex<Returned>>, usize)>,
    size: usize,
}

/// The sequences of one group's returned messages.
#[derive(Default)]
struct Returned {
    blocks: BTreeMap<u64, u128>,
    /// The revision of the last claim that was read.
    revision: u64,
}

impl Returned {
    fn apply(&mut self, claim: &Claim) {
        let bits = self.blocks.entry(claim.sequence / BLOCK).or_default();
        let bit = 1 << (claim.sequence % BLOCK);
        match claim.state {
            ClaimState::Returned(_) => *bits |= bit,
            _ => *bits &= !bit,
        }
    }

    /// Forgets the messages up to the ack floor, whose last claims may have been removed unread.
    fn count_above(&mut self, floor: u64) -> u64 {
        let first = floor + 1;
        if let Some(bits) = self.blocks.get_mut(&(first / BLOCK)) {
            *bits &= u128::MAX << (first % BLOCK);
        }
        (self.blocks).retain(|block, bits| *block >= first / BLOCK && *bits != 0);
        let counts = self.blocks.values().map(|bits| bits.count_ones());
        counts.map(u64::from).sum()
    }
}

impl ReturnedCache {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(Groups {
            entries: LruCache::unbounded(),
            size: 0,
        }))
    }

    fn entry(&self, consumer: Id) -> Arc<tokio::sync::Mutex<Returned>> {
        let known = self.0.lock().entries.get(&consumer).cloned();
        known.map(|(entry, _)| entry).unwrap_or_default()
    }

    fn keep(&self, consumer: Id, entry: Arc<tokio::sync::Mutex<Returned>>, blocks: usize) {
        let (mut groups, size) = (self.0.lock(), blocks + GROUP_OVERHEAD);
        groups.size += size;
        let mut dropped = groups.entries.put(consumer, (entry, size));
        while dropped.is_some() || groups.size > MAX_BLOCKS {
            groups.size -= dropped.take().map_or(0, |(_, size)| size);
            if groups.size > MAX_BLOCKS {
                dropped = groups.entries.pop_lru().map(|(_, entry)| entry);
            }
        }
    }
}

impl Queue {
    /// How many of a group's messages above its ack floor wait to be delivered again.
    pub(crate) async fn count_returned(
        &self,
        topic: &Topic,
        group: &Group,
        ack_floor: u64,
    ) -> Result<u64> {
        let state = self.state(&topic.org)?;
        let keys = topic.consumer_claim_keys(group.consumer);
        let entry = self.0.returned.entry(group.consumer);
        let mut returned = entry.lock().await;
        // Reading ends at the claim that is the newest now, however busy the group is.
        let newest = state.newest::<Claim>(&keys).await?;
        let newest = newest.map_or(0, |entry| entry.revision);
        while returned.revision < newest {
            let page = state.page(&keys, returned.revision).await?;
            let last = page.last().map_or(newest, |entry| entry.revision);
            for claim in page.into_iter().filter(|entry| !is_run_key(entry.name())) {
                returned.apply(&claim.parse()?.value);
            }
            returned.revision = last;
            (self.0.returned).keep(group.consumer, entry.clone(), returned.blocks.len());
        }
        Ok(returned.count_above(ack_floor))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_counts_from_its_return_until_its_next_claim_or_the_ack_floor() {
        let mut returned = Returned::default();
        let mut apply = |sequence, state| {
            returned.apply(&Claim {
                sequence,
                deliveries: 1,
                credits: 0,
                state,
            });
        };
        (1..=300).for_each(|sequence| apply(sequence, ClaimState::Returned(0)));
        apply(300, ClaimState::Held);
        let counts = [0, 126, 127, 128, 299].map(|floor| returned.count_above(floor));
        assert_eq!(counts, [299, 173, 172, 171, 0]);
        assert!(returned.blocks.is_empty());
    }

    #[test]
    fn the_cache_stays_within_its_bound() {
        let cache = ReturnedCache::new();
        for consumer in [1, 2, 2, 3, 4, 5] {
            cache.keep(Id(consumer), Arc::default(), MAX_BLOCKS / 4);
        }
        let groups = cache.0.lock();
        let kept = Vec::from_iter(groups.entries.iter().map(|(consumer, _)| consumer.0));
        assert_eq!(kept, [5, 4, 3]);
        assert_eq!(groups.size, 3 * (MAX_BLOCKS / 4 + GROUP_OVERHEAD));
    }
}
