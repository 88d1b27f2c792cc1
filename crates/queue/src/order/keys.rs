//! What is known of one group's ordered messages. Nothing here touches the bus.
//!
//! A message is *cleared* once it holds up no other: it is settled or deleted, or takes no part in
//! the group's order. That is never undone, so facts may arrive twice and in any order, and
//! whoever lacks some only waits when it need not.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::Hasher as _;
use std::num::{NonZeroU32, ParseIntError};
use std::ops::Range;
use std::str::FromStr;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use crate::names::Id;

/// Stands for a `partitionKey`. Two keys with one hash wait for each other, and nothing worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct KeyHash(NonZeroU32);

impl KeyHash {
    pub(crate) fn new(topic: Id, key: &str) -> Self {
        let mut hasher = SipHasher13::new_with_keys(topic.0, 0);
        hasher.write(key.as_bytes());
        Self::from_number(hasher.finish() >> 32).unwrap_or(Self(NonZeroU32::MIN))
    }

    pub(crate) fn from_number(number: u64) -> Option<Self> {
        NonZeroU32::new(number.try_into().ok()?).map(Self)
    }

    /// Never zero.
    pub(crate) fn to_number(self) -> u64 {
        self.0.get().into()
    }
}

impl fmt::Display for KeyHash {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl FromStr for KeyHash {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        text.parse().map(Self)
    }
}

/// Where a message stands among those with its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    /// Nothing before it is left.
    Next,
    Blocked,
    /// It is cleared itself.
    Cleared,
}

#[derive(Default)]
pub(super) struct Keys {
    /// The sequences that are cleared or open.
    known: RangeSet<u64>,
    cleared: RangeSet<u64>,
    /// The ordered messages that are not cleared.
    open: BTreeMap<u64, KeyHash>,
    by_key: BTreeSet<(KeyHash, u64)>,
    /// The open messages that need a wake before JetStream delivers them again.
    parked: BTreeSet<u64>,
    /// The parked messages that are the first of their key.
    ready: BTreeSet<u64>,
}

impl Keys {
    pub(super) fn learn(&mut self, sequence: u64, key: Option<KeyHash>) {
        if self.known.contains(&sequence) {
            return;
        }
        let Some(key) = key else {
            return self.clear(sequence..sequence + 1);
        };
        if let Some(first) = self.first(key).filter(|first| *first > sequence) {
            self.ready.remove(&first);
        }
        self.known.insert(sequence..sequence + 1);
        self.open.insert(sequence, key);
        self.by_key.insert((key, sequence));
    }

    pub(super) fn clear(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        while let Some((&sequence, &key)) = self.open.range(range.clone()).next() {
            self.open.remove(&sequence);
            self.by_key.remove(&(key, sequence));
            self.unpark(sequence);
            let next = self.first(key).filter(|next| self.parked.contains(next));
            self.ready.extend(next);
        }
        self.known.insert(range.clone());
        self.cleared.insert(range);
    }

    pub(super) fn park(&mut self, sequence: u64, key: KeyHash) {
        self.learn(sequence, Some(key));
        if self.open.contains_key(&sequence) {
            self.parked.insert(sequence);
            (self.ready).extend(self.first(key).filter(|first| *first == sequence));
        }
    }

    pub(super) fn unpark(&mut self, sequence: u64) {
        self.parked.remove(&sequence);
        self.ready.remove(&sequence);
    }

    /// Only right if there is no gap before the message.
    pub(super) fn turn(&self, sequence: u64) -> Turn {
        match self.open.get(&sequence) {
            Some(key) if self.first(*key) == Some(sequence) => Turn::Next,
            Some(_) => Turn::Blocked,
            None => Turn::Cleared,
        }
    }

    /// From the first unknown sequence before `end` to the last within `width` of it.
    pub(super) fn gap_before(&self, end: u64, width: u64) -> Option<Range<u64>> {
        let start = self.known.get(&0).map_or(0, |known| known.end);
        let window = start..end.min(start + width);
        let last = (!window.is_empty()).then(|| self.known.gaps(&window).last())??;
        Some(start..last.end)
    }

    /// The parked message that is next for a key.
    pub(super) fn ready_of(&self, key: KeyHash) -> Option<u64> {
        self.first(key).filter(|first| self.ready.contains(first))
    }

    pub(super) fn ready(&self) -> impl DoubleEndedIterator<Item = u64> {
        self.ready.iter().copied()
    }

    pub(super) fn cleared(&self) -> impl Iterator<Item = (u64, u64)> {
        self.cleared.iter().map(|range| (range.start, range.end))
    }

    pub(super) fn parked(&self) -> impl Iterator<Item = (u64, KeyHash)> {
        (self.parked.iter()).filter_map(|sequence| Some((*sequence, *self.open.get(sequence)?)))
    }

    /// In entries. It follows the unsettled messages, and not the keys that were ever seen.
    pub(super) fn size(&self) -> usize {
        self.open.len() + self.cleared.len()
    }

    fn first(&self, key: KeyHash) -> Option<u64> {
        let first = self.by_key.range((key, 0)..=(key, u64::MAX)).next();
        first.map(|(_, sequence)| *sequence)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_plain_list_in_whatever_order_the_facts_come() {
        const COUNT: u64 = 40;
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let hashes = Vec::from_iter((0..COUNT).map(|_| KeyHash::from_number(random.u64(..4))));
            let key_of = |sequence: u64| hashes[sequence as usize];
            let mut keys = Keys::default();
            let [mut known, mut cleared, mut parked] = [(); 3].map(|()| BTreeSet::new());
            for _ in 0..80 {
                let sequence = random.u64(..COUNT);
                known.insert(sequence);
                match (random.u8(..3), key_of(sequence)) {
                    (0, _) | (_, None) => {
                        keys.clear(sequence..sequence + 1);
                        cleared.insert(sequence);
                    }
                    (1, Some(key)) => {
                        keys.park(sequence, key);
                        parked.insert(sequence);
                    }
                    (_, key) => keys.learn(sequence, key),
                }
                let open = Vec::from_iter(known.difference(&cleared).copied());
                let is_first =
                    |one: &u64| open.iter().find(|it| key_of(**it) == key_of(*one)) == Some(one);
                assert!(keys.ready().eq(parked.iter().copied().filter(is_first)));
                for one in &open {
                    assert_eq!(keys.turn(*one) == Turn::Next, is_first(one));
                }
                let gap = keys.gap_before(COUNT, 5).map(|gap| gap.start);
                assert_eq!(gap, (0..COUNT).find(|one| !known.contains(one)));
            }
            keys.clear(0..COUNT);
            assert_eq!((keys.size(), keys.by_key.len() + keys.parked.len()), (1, 0));
        }
    }
}
