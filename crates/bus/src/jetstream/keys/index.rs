//! A range of one bucket's keys, built by reading its stream in order.
//!
//! Invariant: between `first` and `last` it holds exactly the keys whose newest revision, up to the
//! sequence `through`, is a value. The range only ever narrows, so that stays true when it is cut
//! to fit in memory.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};

use super::{KeyPage, Selection};

/// What a key takes beyond its length.
const KEY_BYTES: usize = 64;

#[derive(Default)]
pub(super) struct KeyIndex {
    /// With their newest revisions.
    keys: BTreeMap<Box<str>, u64>,
    first: String,
    /// `None` is the end of the bucket.
    last: Option<String>,
    pub(super) through: u64,
    pub(super) bytes: usize,
}

impl KeyIndex {
    /// Whether the page begins within the range.
    pub(super) fn covers(&self, selection: Selection<'_>) -> bool {
        let start = selection.start();
        self.first.as_str() <= start && self.last.as_deref().is_none_or(|last| start < last)
    }

    /// Takes in the stream's next message.
    pub(super) fn apply(&mut self, key: &str, revision: u64, is_value: bool) {
        self.through = revision;
        if key < self.first.as_str() || self.last.as_deref().is_some_and(|last| key > last) {
            return;
        }
        if is_value && self.keys.insert(key.into(), revision).is_none() {
            self.bytes += KEY_BYTES + key.len();
        } else if !is_value && self.keys.remove(key).is_some() {
            self.bytes -= KEY_BYTES + key.len();
        }
    }

    /// Narrows the range until it fits, while it still covers `selection`. The keys before that go
    /// first, and then the last ones.
    pub(super) fn shrink(&mut self, max_bytes: usize, selection: Selection<'_>) {
        if self.bytes <= max_bytes {
            return;
        }
        let kept = self.keys.split_off(selection.start());
        let earlier = std::mem::replace(&mut self.keys, kept).into_keys();
        self.bytes -= earlier.map(|key| KEY_BYTES + key.len()).sum::<usize>();
        selection.start().clone_into(&mut self.first);
        let count = self.keys.len();
        while self.bytes > max_bytes
            && self.keys.len() > 2
            && let Some((key, _)) = self.keys.pop_last()
        {
            self.bytes -= KEY_BYTES + key.len();
        }
        if self.keys.len() < count {
            self.last = self.keys.last_key_value().map(|(key, _)| key.to_string());
        }
    }

    /// Expiry leaves no marker, so revisions before `oldest` count as gone.
    pub(super) fn page(&self, selection: Selection<'_>, oldest: u64) -> KeyPage {
        let range = (Included(selection.start()), Unbounded);
        let keys = (self.keys.range::<str, _>(range))
            .take_while(|(key, _)| key.starts_with(selection.prefix))
            .filter(|(key, revision)| **revision >= oldest && &***key != selection.after)
            .take(selection.limit + 1)
            .map(|(key, _)| key.to_string());
        let rest = (self.last.clone()).filter(|last| last.starts_with(selection.prefix));
        KeyPage::new(keys.collect(), selection.limit, rest)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(14),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn pages_give_every_key_once_however_little_fits(
            log in prop::collection::vec(("[abc]{1,3}", prop::bool::weighted(0.7)), 0..120),
            prefix in "[abc]{0,2}",
            limit in 1..6_usize,
            room in 0..40_usize,
            oldest in 0..40_u64,
        ) {
            let mut model = BTreeMap::new();
            for (revision, (key, is_value)) in (1..).zip(&log) {
                model.insert(key.clone(), *is_value && revision >= oldest);
            }
            model.retain(|key, is_value| *is_value && key.starts_with(&prefix));

            let (mut listed, mut next, mut kept) = (Vec::new(), Some(String::new()), None);
            while let Some(after) = next {
                let selection = Selection { prefix: &prefix, after: &after, limit };
                kept.take_if(|index: &mut KeyIndex| !index.covers(selection));
                let index = kept.get_or_insert_default();
                for (revision, (key, is_value)) in (1..).zip(&log).skip(index.through as usize) {
                    index.apply(key, revision, *is_value);
                    index.shrink(room * KEY_BYTES, selection);
                    prop_assert!(index.keys.len() <= room.max(2));
                }
                let page = index.page(selection, oldest);
                prop_assert!(page.keys.len() <= limit);
                prop_assert!(page.next.as_ref().is_none_or(|next| *next > after));
                listed.extend(page.keys);
                next = page.next;
            }
            prop_assert_eq!(listed, Vec::from_iter(model.into_keys()));
        }
    }
}
