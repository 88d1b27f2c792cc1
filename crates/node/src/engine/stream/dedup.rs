//! The message ids that a stream has seen lately.
//!
//! An id is kept as a 128-bit hash, so its length costs nothing. The hash is part of the store's
//! format. Its key need not be secret: a collision could only be aimed at a stream that the same
//! publisher can already write to, and would take about 2^64 tries.
//!
//! No single step follows the number of ids: the list lies in chunks that a checkpoint shares, and a
//! large map is split into shards that grow one at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use siphasher::sip128::SipHasher13;

use crate::engine::context::Time;
use crate::engine::journal::Note;
use crate::limits;
use crate::routing::StreamId;

pub(in crate::engine) type Fingerprint = [i64; 2];

pub(super) fn fingerprint(id: &[u8]) -> Fingerprint {
    let hash = SipHasher13::new().hash(id);
    [hash.h1 as i64, hash.h2 as i64]
}

const CHUNK: usize = if cfg!(test) { 4 } else { 4096 };
const SHARDS: usize = 256;

/// A message that had an id.
#[derive(Clone, Copy)]
struct Arrival {
    id: Fingerprint,
    sequence: u64,
    time: Time,
}

/// Oldest first. An id that came again after its window is here twice.
#[derive(Clone, Default)]
pub(super) struct Arrivals {
    full: VecDeque<Arc<[Arrival]>>,
    /// How many of the first full chunk are forgotten.
    skipped: usize,
    tail: VecDeque<Arrival>,
}

impl Arrivals {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.full.len() * CHUNK - self.skipped + self.tail.len()
    }

    pub(super) fn is_large(&self) -> bool {
        !self.full.is_empty()
    }

    pub(super) fn write_notes(&self, stream: StreamId, out: &mut Vec<u8>) {
        for &Arrival { id, sequence, time } in self.iter() {
            let note = Note::Seen {
                sequence,
                time,
                fingerprint: id,
            };
            note.encode(stream, out);
        }
    }

    fn iter(&self) -> impl Iterator<Item = &Arrival> {
        let full = self.full.iter().flat_map(|chunk| chunk.iter());
        full.skip(self.skipped).chain(&self.tail)
    }

    fn first(&self) -> Option<Arrival> {
        let in_full = self.full.front().map(|chunk| &chunk[self.skipped]);
        in_full.or(self.tail.front()).copied()
    }

    fn push(&mut self, arrival: Arrival) {
        if self.tail.len() == CHUNK {
            self.full.push_back(self.tail.drain(..).collect());
        }
        self.tail.push_back(arrival);
    }

    fn pop(&mut self) -> Option<Arrival> {
        if self.full.is_empty() {
            return self.tail.pop_front();
        }
        let first = self.first();
        self.skipped = (self.skipped + 1) % CHUNK;
        if self.skipped == 0 {
            self.full.pop_front();
        }
        first
    }
}

/// The sequence and the time of the last message that had each id.
type Shard = HashMap<Fingerprint, (u64, Time)>;

pub(super) struct SeenIds {
    /// One, or [`SHARDS`].
    shards: Vec<Shard>,
    pub(super) arrivals: Arrivals,
}

impl Default for SeenIds {
    fn default() -> Self {
        Self {
            shards: vec![Shard::default()],
            arrivals: Arrivals::default(),
        }
    }
}

impl SeenIds {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.arrivals.len()
    }

    /// The message that had this id after `since`.
    pub(super) fn find(&self, id: Fingerprint, since: Time) -> Option<u64> {
        let (sequence, time) = self.shards[self.shard_of(id)].get(&id)?;
        (*time > since).then_some(*sequence)
    }

    pub(super) fn add(&mut self, id: Fingerprint, sequence: u64, time: Time) {
        if self.len() >= limits::MESSAGE_IDS_PER_STREAM {
            self.forget_oldest();
        }
        if self.shards.len() == 1 && self.len() >= 2 * CHUNK {
            self.split_into(SHARDS);
        }
        self.insert(id, (sequence, time));
        self.arrivals.push(Arrival { id, sequence, time });
    }

    pub(super) fn oldest(&self) -> Option<Time> {
        self.arrivals.first().map(|arrival| arrival.time)
    }

    /// Forgets a bounded number of the ids that came no later than `time`.
    pub(super) fn forget_until(&mut self, time: Time) {
        for _ in 0..limits::REMOVALS_PER_STEP {
            if self.oldest().is_none_or(|oldest| oldest > time) {
                break;
            }
            self.forget_oldest();
        }
        if self.shards.len() > 1 && self.len() < CHUNK / 2 {
            self.split_into(1);
        }
        let is_sparse = |shard: &&mut Shard| shard.len() < shard.capacity() / 4;
        let sparse = self.shards.iter_mut().filter(is_sparse);
        sparse.take(SHARDS / 16).for_each(Shard::shrink_to_fit);
        if self.len() < self.arrivals.tail.capacity() / 4 {
            self.arrivals.tail.shrink_to_fit();
        }
    }

    fn shard_of(&self, id: Fingerprint) -> usize {
        id[0] as usize & (self.shards.len() - 1)
    }

    fn insert(&mut self, id: Fingerprint, message: (u64, Time)) {
        let shard = self.shard_of(id);
        self.shards[shard].insert(id, message);
    }

    fn split_into(&mut self, shards: usize) {
        let old = std::mem::replace(&mut self.shards, vec![Shard::default(); shards]);
        for (id, message) in old.into_iter().flatten() {
            self.insert(id, message);
        }
    }

    fn forget_oldest(&mut self) {
        let Some(Arrival { id, time, .. }) = self.arrivals.pop() else {
            return;
        };
        let shard = self.shard_of(id);
        if self.shards[shard]
            .get(&id)
            .is_some_and(|(_, at)| *at == time)
        {
            self.shards[shard].remove(&id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_found_until_they_are_forgotten_and_a_copy_of_the_list_stays_as_it_was() {
        let (mut seen, id) = (SeenIds::default(), |number: u64| {
            fingerprint(&number.to_le_bytes())
        });
        (1..=100).for_each(|number| seen.add(id(number), number, number as Time));
        seen.add(id(1), 101, 101);
        let copy = seen.arrivals.clone();
        for time in [1, 42, 99, 100] {
            seen.forget_until(time as Time);
            let found = Vec::from_iter((1..=100).filter_map(|number| seen.find(id(number), 0)));
            assert_eq!(
                found,
                Vec::from_iter([101].into_iter().chain(time + 1..=100))
            );
            let listed = Vec::from_iter(seen.arrivals.iter().map(|arrival| arrival.sequence));
            assert_eq!(
                (seen.len(), &listed),
                (listed.len(), &Vec::from_iter(time + 1..=101))
            );
        }
        assert_eq!(seen.shards.len(), 1);
        assert!(copy.iter().map(|arrival| arrival.sequence).eq(1..=101));
    }
}
