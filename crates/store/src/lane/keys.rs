//! The keys that a lane's live entries have.
//!
//! A key has a number for as long as any entry has it. Records and slots carry the number, so a
//! search by key reads no entry.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use super::key_table::KeyTable;
use super::sorted::SortedKeys;
use crate::Snapshot;
use crate::codec::{Decoder, Encode, Malformed};

/// A key with no more entries than this knows each of them.
const FEW: usize = 64;

/// A lane with this many keys sorts them once it is searched by prefix. Keeping them sorted slows
/// down each new key, which a lane that is only read by exact key should not pay for.
const SORTED_FROM: usize = if cfg!(test) { 3 } else { 256 };
/// How many keys one search sorts, so that no single search pays for them all.
const SORT_STEP: u32 = if cfg!(test) { 5 } else { 8192 };

/// How many gaps a lane remembers, and the shortest that is worth it.
const GAPS: usize = 16;
const SHORTEST_GAP: u64 = if cfg!(test) { 2 } else { 256 };

/// The memory of a key's place in the tables, which stays until another key takes it.
const PLACE_BYTES: u64 = 64;
/// The memory of a key's name beyond its length, and of its place in the sorted list.
const NAME_BYTES: u64 = 32;
/// The memory of each listed sequence after a key's first, with its share of spare capacity.
const SEQUENCE_BYTES: u64 = 16;

#[derive(Clone)]
pub(crate) struct Key {
    pub(crate) name: Box<str>,
    pub(crate) entries: Entries,
}

#[derive(Clone)]
pub(crate) enum Entries {
    /// In ascending order.
    Few(SmallVec<[u64; 1]>),
    /// No entry lies before `first` or after `last`. Searches tighten both.
    Many { count: u64, first: u64, last: u64 },
}

impl Entries {
    pub(crate) fn count(&self) -> u64 {
        match self {
            Self::Few(sequences) => sequences.len() as u64,
            Self::Many { count, .. } => *count,
        }
    }

    #[inline]
    fn heap_bytes(&self) -> u64 {
        match self {
            Self::Few(sequences) => SEQUENCE_BYTES * sequences.len().saturating_sub(1) as u64,
            Self::Many { .. } => 0,
        }
    }

    #[inline]
    fn push(&mut self, sequence: u64) {
        match self {
            Self::Few(sequences) if sequences.len() < FEW => sequences.push(sequence),
            Self::Few(sequences) => {
                *self = Self::Many {
                    count: FEW as u64 + 1,
                    first: sequences[0],
                    last: sequence,
                };
            }
            Self::Many { count, last, .. } => (*count, *last) = (*count + 1, sequence),
        }
    }
}

#[derive(Default)]
pub(crate) struct Keys {
    by_number: KeyTable,
    /// Each key's hash and number. With the hash at hand, growing the table reads no name.
    by_name: HashTable<(u32, u32)>,
    /// Numbers that have been free. Recovery takes numbers from the log, so some may be in use.
    freed: Vec<u32>,
    hasher: RandomState,
    /// Holds every key whose number is below `sorted_below`.
    sorted: SortedKeys,
    sorted_below: u32,
    /// Ranges in which a key with many entries has none, oldest first. They stay true, since new
    /// entries only ever come after them.
    gaps: Vec<(u32, Range<u64>)>,
    /// The memory of the keys' names and listed sequences.
    heap_bytes: u64,
}

/// The table takes bits from both ends of a hash.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

impl Keys {
    pub(crate) fn len(&self) -> usize {
        self.by_name.len()
    }

    #[inline]
    pub(crate) fn get(&self, number: u32) -> Option<&Key> {
        self.by_number.get(number)
    }

    #[inline]
    pub(crate) fn name(&self, number: u32) -> &str {
        self.by_number.name(number)
    }

    #[inline]
    pub(crate) fn find(&self, name: &str) -> Option<u32> {
        let hash = self.hasher.hash_one(name) as u32;
        let is_it = |&(found, number): &(u32, u32)| found == hash && self.name(number) == name;
        let found = self.by_name.find(widen(hash), is_it);
        found.map(|(_, number)| *number)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &Key)> {
        self.by_number.iter()
    }

    pub(crate) fn resident_bytes(&self) -> u64 {
        match self.by_name.is_empty() {
            true => 0,
            false => PLACE_BYTES * self.by_number.len() as u64 + self.heap_bytes,
        }
    }

    pub(super) fn into_table(self) -> KeyTable {
        self.by_number
    }

    /// The sorted keys that begin with `prefix`, and then every number that is not sorted yet,
    /// whether or not a key has it.
    pub(crate) fn candidates(&self, prefix: &str) -> impl Iterator<Item = u32> {
        let sorted = (self.sorted).with_prefix(prefix, |number| self.name(number));
        let unsorted = self.sorted_below..self.by_number.len() as u32;
        sorted.chain(unsorted)
    }

    /// The sorted names that are not less than `first`, in order.
    pub(crate) fn sorted_from(&self, first: &str) -> impl Iterator<Item = &str> {
        let numbers = (self.sorted).not_less_than(first, |number| self.name(number));
        numbers.map(|number| self.name(number))
    }

    /// Sorts some more keys, if there are enough for that to speed up a search.
    pub(crate) fn sort_some(&mut self) {
        if self.len() >= SORTED_FROM {
            self.sort_step();
        }
    }

    /// Sorts some more keys, and says whether all are sorted. From then on, each new one is sorted
    /// as it comes.
    pub(crate) fn sort_step(&mut self) -> bool {
        if self.sorted_below == u32::MAX {
            return true;
        }
        let end = self.by_number.len() as u32;
        let step_end = end.min(self.sorted_below.saturating_add(SORT_STEP));
        for number in self.sorted_below..step_end {
            if self.get(number).is_some() {
                (self.sorted).insert(number, |number| self.by_number.name(number));
            }
        }
        self.sorted_below = if step_end == end { u32::MAX } else { step_end };
        step_end == end
    }

    /// For a key with many entries: none lies at or after `from` and before the result.
    #[inline]
    pub(crate) fn skip_gaps(&self, number: u32, mut from: u64) -> u64 {
        while let Some((_, gap)) =
            (self.gaps.iter()).find(|(key, gap)| *key == number && gap.contains(&from))
        {
            from = gap.end;
        }
        from
    }

    /// Remembers that a key with many entries has none in `gap`, so that no search scans it again.
    pub(crate) fn record_gap(&mut self, number: u32, gap: Range<u64>) {
        let key = self.by_number.place_mut(number);
        let entries = key.and_then(Option::as_mut).map(|key| &mut key.entries);
        let Some(Entries::Many { first, last, .. }) = entries else {
            return;
        };
        if gap.start <= *first {
            *first = gap.end.max(*first);
        } else if gap.end > *last {
            *last = (gap.start - 1).min(*last);
        } else if gap.end >= gap.start + SHORTEST_GAP {
            let touches = |(key, known): &&mut (u32, Range<u64>)| {
                *key == number && known.start <= gap.end && gap.start <= known.end
            };
            if let Some((_, known)) = self.gaps.iter_mut().find(touches) {
                *known = known.start.min(gap.start)..known.end.max(gap.end);
                return;
            }
            if self.gaps.len() == GAPS {
                self.gaps.remove(0);
            }
            self.gaps.push((number, gap));
        }
    }

    /// The number that an entry with this key gets.
    #[inline]
    pub(crate) fn number_for(&mut self, name: &str) -> u32 {
        self.find(name).unwrap_or_else(|| {
            while let Some(number) = self.freed.pop() {
                if self.get(number).is_none() {
                    return number;
                }
            }
            self.by_number.len() as u32
        })
    }

    #[inline]
    pub(crate) fn add(&mut self, number: u32, name: &str, sequence: u64) {
        match self.by_number.place_mut(number) {
            Some(Some(key)) => {
                self.heap_bytes -= key.entries.heap_bytes();
                key.entries.push(sequence);
                self.heap_bytes += key.entries.heap_bytes();
            }
            _ => self.insert(number, name, Entries::Few(SmallVec::from_buf([sequence]))),
        }
    }

    fn insert(&mut self, number: u32, name: &str, entries: Entries) {
        self.freed.extend(self.by_number.len() as u32..number);
        self.heap_bytes += NAME_BYTES + name.len() as u64 + entries.heap_bytes();
        let key = Key {
            name: name.into(),
            entries,
        };
        self.by_number.set(number, Some(key));
        if number < self.sorted_below {
            (self.sorted).insert(number, |number| self.by_number.name(number));
        }
        let hash = self.hasher.hash_one(name) as u32;
        (self.by_name).insert_unique(widen(hash), (hash, number), |(hash, _)| widen(*hash));
    }

    #[inline]
    pub(crate) fn remove(&mut self, number: u32, sequence: u64) {
        let Some(Some(key)) = self.by_number.place_mut(number) else {
            return;
        };
        self.heap_bytes -= key.entries.heap_bytes();
        match &mut key.entries {
            Entries::Few(sequences) => {
                if let Ok(index) = sequences.binary_search(&sequence) {
                    sequences.remove(index);
                }
                if sequences.capacity() > 4 * sequences.len().max(1) {
                    sequences.shrink_to_fit();
                }
            }
            Entries::Many { count, .. } => *count -= 1,
        }
        self.heap_bytes += key.entries.heap_bytes();
        if key.entries.count() == 0 {
            self.heap_bytes -= NAME_BYTES + key.name.len() as u64;
            let hash = widen(self.hasher.hash_one(&*key.name) as u32);
            if let Ok(entry) = self.by_name.find_entry(hash, |(_, found)| *found == number) {
                entry.remove();
            }
            if number < self.sorted_below {
                (self.sorted).remove(number, |number| self.by_number.name(number));
            }
            self.by_number.set(number, None);
            self.freed.push(number);
            if self.by_name.is_empty() && self.by_number.len() > FEW {
                *self = Self::default();
            }
        }
    }

    pub(crate) fn encode(&self, snapshot: &mut Snapshot) {
        snapshot.bytes().number(self.len() as u64);
        if self.by_number.is_large() {
            // A key never takes more to encode than it does in memory.
            let (table, max_bytes) = (self.by_number.clone(), self.resident_bytes());
            snapshot.defer(max_bytes, move |out| encode_keys(&table, out));
        } else {
            encode_keys(&self.by_number, snapshot.bytes());
        }
    }

    pub(crate) fn decode(input: &mut Decoder<'_>) -> Result<Self, Malformed> {
        let mut keys = Self::default();
        for _ in 0..input.number::<u64>()? {
            let (number, name) = (input.number()?, input.text()?);
            let entries = match input.number::<u8>()? {
                0 => Entries::Many {
                    count: input.number()?,
                    first: input.number()?,
                    last: input.number()?,
                },
                few => Entries::Few((0..few).map(|_| input.number()).collect::<Result<_, _>>()?),
            };
            keys.insert(number, name, entries);
        }
        Ok(keys)
    }
}

fn encode_keys(table: &KeyTable, out: &mut Vec<u8>) {
    for (number, key) in table.iter() {
        out.number(number.into()).bytes(key.name.as_bytes());
        match &key.entries {
            Entries::Many { count, first, last } => {
                out.number(0).number(*count).number(*first).number(*last);
            }
            Entries::Few(sequences) => {
                out.number(sequences.len() as u64);
                for sequence in sequences {
                    out.number(*sequence);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_of_many_keys_encodes_none_at_once_and_misses_later_changes() {
        let mut keys = Keys::default();
        for number in 0..1000 {
            keys.add(number, &number.to_string(), number.into());
        }
        let mut snapshot = Snapshot::default();
        keys.encode(&mut snapshot);
        assert_eq!(snapshot.encoded_bytes(), 2);

        keys.remove(7, 7);
        keys.add(8, "8", 2000);
        keys.add(1000, "new", 2001);
        let max_size = snapshot.max_size();
        let bytes = snapshot.into_bytes();
        assert!(bytes.len() as u64 <= max_size);
        let saved = Keys::decode(&mut Decoder::new(&bytes)).unwrap();
        let counts = |keys: &Keys| {
            let count = |name| Some(keys.get(keys.find(name)?)?.entries.count());
            (keys.len(), ["7", "8", "new"].map(count))
        };
        assert_eq!(counts(&saved), (1000, [Some(1), Some(1), None]));
        assert_eq!(counts(&keys), (1000, [None, Some(2), Some(1)]));
    }
}
