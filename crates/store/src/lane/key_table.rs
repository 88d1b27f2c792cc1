//! A lane's keys by number, in chunks that a checkpoint can share.
//!
//! A clone copies only the last, partial chunk. A shared chunk is copied when it is next changed,
//! and growing moves nothing, so no single step follows the number of keys.

use std::sync::Arc;

use super::keys::Key;

const CHUNK: usize = if cfg!(test) { 4 } else { 1024 };

#[derive(Clone, Default)]
pub(super) struct KeyTable {
    full: Vec<Arc<[Option<Key>]>>,
    /// Most lanes have only this.
    tail: Vec<Option<Key>>,
}

impl KeyTable {
    /// One more than the highest number that has a place.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.full.len() * CHUNK + self.tail.len()
    }

    pub(super) fn is_large(&self) -> bool {
        !self.full.is_empty()
    }

    #[inline]
    pub(super) fn get(&self, number: u32) -> Option<&Key> {
        let number = number as usize;
        let place = match self.full.get(number / CHUNK) {
            Some(chunk) => chunk.get(number % CHUNK),
            None => self.tail.get(number - self.full.len() * CHUNK),
        };
        place?.as_ref()
    }

    /// Empty for a number that has no key.
    #[inline]
    pub(super) fn name(&self, number: u32) -> &str {
        self.get(number).map_or("", |key| &key.name)
    }

    #[inline]
    pub(super) fn place_mut(&mut self, number: u32) -> Option<&mut Option<Key>> {
        let (number, tail_start) = (number as usize, self.full.len() * CHUNK);
        match self.full.get_mut(number / CHUNK) {
            Some(chunk) => Arc::make_mut(chunk).get_mut(number % CHUNK),
            None => self.tail.get_mut(number - tail_start),
        }
    }

    pub(super) fn set(&mut self, number: u32, key: Option<Key>) {
        while self.len() <= number as usize {
            if self.tail.len() == CHUNK {
                self.full.push(self.tail.drain(..).collect());
            }
            // Most lanes have one key, and a vector would begin with room for four.
            if self.tail.capacity() == 0 {
                self.tail.reserve_exact(1);
            }
            self.tail.push(None);
        }
        if let Some(place) = self.place_mut(number) {
            *place = key;
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &Key)> {
        let full = self.full.iter().flat_map(|chunk| chunk.iter());
        let places = (0..).zip(full.chain(&self.tail));
        places.filter_map(|(number, key)| Some((number, key.as_ref()?)))
    }

    /// Drops about `count` places from the end, and returns how many.
    pub(super) fn drop_last(&mut self, count: usize) -> usize {
        let before = self.len();
        self.tail.clear();
        let kept = before.saturating_sub(count) / CHUNK;
        self.full.truncate(kept);
        before - self.len()
    }
}
