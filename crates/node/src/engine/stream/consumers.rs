//! A stream's consumers, by slot, by name and by the subjects that they want.

use std::collections::BTreeMap;

use buslane_wire::subject;
use smallvec::SmallVec;

use super::memory::consumer_bytes;
use crate::engine::consumer::{Consumer, config};
use crate::engine::context::Slot;
use crate::routing::Tree;

/// With more consumers than this, a message finds its own through an index.
const FEW: usize = 8;

pub(super) type Slots = SmallVec<[Slot; FEW]>;

#[derive(Default)]
pub(in crate::engine) struct Consumers {
    slots: Vec<Option<Box<Consumer>>>,
    /// Slots that may be vacant.
    vacant: Vec<Slot>,
    names: BTreeMap<Box<str>, Slot>,
    index: Option<Box<Tree<Slot>>>,
    /// The memory of the consumers with `mem_storage`, without their deliveries.
    pub(super) memory_bytes: u64,
    /// The same for the others.
    pub(super) index_bytes: u64,
}

fn patterns(consumer: &Consumer) -> impl Iterator<Item = &str> {
    let own = config::patterns(&consumer.config);
    (own.iter().map(String::as_str)).chain(own.is_empty().then_some(">"))
}

impl Consumers {
    pub(in crate::engine) fn len(&self) -> usize {
        self.names.len()
    }

    #[inline]
    pub(in crate::engine) fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    #[inline]
    pub(in crate::engine) fn slot_of(&self, name: &str) -> Option<Slot> {
        self.names.get(name).copied()
    }

    #[inline]
    pub(in crate::engine) fn get(&self, slot: Slot) -> Option<&Consumer> {
        self.slots.get(slot as usize)?.as_deref()
    }

    /// The caller must not change its config; [`Self::take`] is for that.
    #[inline]
    pub(in crate::engine) fn get_mut(&mut self, slot: Slot) -> Option<&mut Consumer> {
        self.slots.get_mut(slot as usize)?.as_deref_mut()
    }

    #[inline]
    pub(in crate::engine) fn named(&mut self, name: &str) -> Option<&mut Consumer> {
        self.get_mut(self.slot_of(name)?)
    }

    /// In order.
    pub(in crate::engine) fn names(&self) -> impl Iterator<Item = &str> {
        self.names.keys().map(Box::as_ref)
    }

    pub(in crate::engine) fn iter(&self) -> impl Iterator<Item = &Consumer> {
        self.slots.iter().flatten().map(Box::as_ref)
    }

    pub(in crate::engine) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Consumer> {
        self.slots.iter_mut().flatten().map(Box::as_mut)
    }

    pub(super) fn vacant_slot(&mut self) -> Slot {
        while let Some(&slot) = self.vacant.last() {
            if self.get(slot).is_none() {
                return slot;
            }
            self.vacant.pop();
        }
        self.slots.len() as Slot
    }

    pub(super) fn insert(&mut self, slot: Slot, consumer: Box<Consumer>) {
        self.vacant.pop_if(|last| *last == slot);
        if self.slots.len() <= slot as usize {
            self.vacant.extend(self.slots.len() as Slot..slot);
            self.slots.resize_with(slot as usize + 1, || None);
        }
        if self.len() == FEW && self.index.is_none() {
            let mut index = Box::<Tree<Slot>>::default();
            for slot in self.names.values() {
                let patterns = self.get(*slot).into_iter().flat_map(patterns);
                patterns.for_each(|pattern| _ = index.insert(pattern, *slot));
            }
            self.index = Some(index);
        }
        if let Some(index) = &mut self.index {
            patterns(&consumer).for_each(|pattern| _ = index.insert(pattern, slot));
        }
        *self.total_for(&consumer) += consumer_bytes(&consumer.config);
        self.names
            .insert(consumer.config.name.as_str().into(), slot);
        self.slots[slot as usize] = Some(consumer);
    }

    pub(super) fn take(&mut self, slot: Slot) -> Option<Box<Consumer>> {
        let consumer = self.slots.get_mut(slot as usize)?.take()?;
        self.names.remove(consumer.config.name.as_str());
        self.vacant.push(slot);
        *self.total_for(&consumer) -= consumer_bytes(&consumer.config);
        if let Some(index) = &mut self.index {
            for pattern in patterns(&consumer) {
                index.remove(pattern, &|found| *found == slot);
            }
        }
        if self.is_empty() {
            *self = Self::default();
        }
        Some(consumer)
    }

    fn total_for(&mut self, consumer: &Consumer) -> &mut u64 {
        match consumer.config.mem_storage {
            true => &mut self.memory_bytes,
            false => &mut self.index_bytes,
        }
    }

    /// Whether a consumer other than `except` wants a subject of this pattern.
    pub(super) fn overlap(&self, pattern: &str, except: Option<Slot>) -> bool {
        if let Some(index) = &self.index {
            let mut is_found = false;
            index.overlapping(pattern, &mut |slot| is_found |= Some(*slot) != except);
            return is_found;
        }
        let others = self.names.values().filter(|slot| Some(**slot) != except);
        let mut theirs = others.filter_map(|slot| self.get(*slot)).flat_map(patterns);
        theirs.any(|their| subject::overlaps(pattern, their))
    }

    pub(super) fn into_all(self) -> impl Iterator<Item = Box<Consumer>> {
        self.slots.into_iter().flatten()
    }

    /// The consumers whose filter matches.
    #[inline]
    pub(super) fn matching(&self, subject: &str) -> Slots {
        let mut found = Slots::new();
        if let Some(index) = &self.index {
            index.matching(subject, &mut |slot| found.push(*slot));
            found.sort_unstable();
            found.dedup();
            return found;
        }
        for (slot, consumer) in self.slots.iter().enumerate() {
            if consumer.as_ref().is_some_and(|one| one.matches(subject)) {
                found.push(slot as Slot);
            }
        }
        found
    }
}
