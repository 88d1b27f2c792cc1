//! What is held in memory about a lane: its live sequences, its keys and where its entries lie.
//!
//! The same methods serve a change that is being made and one that recovery replays, so the two
//! cannot disagree.

mod discarded;
mod extents;
mod key_table;
pub(crate) mod keys;
mod live;
mod runs;
mod sorted;
mod table;

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use extents::{Extent, Extents};
use keys::Keys;
use live::LiveSet;
pub(crate) use table::Lanes;

use crate::Entry;
use crate::Snapshot;
use crate::codec::{Decoder, Encode, Malformed};
use crate::error::{Error, Result};
use crate::format::index::Slot;
use crate::segments::Segments;

/// The memory of a run of live sequences, with its share of spare capacity.
const RUN_BYTES: u64 = 32;

/// Names a lane. No two lanes that a store has logged share an id.
pub type LaneId = u64;

/// Whether a lane outlives the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Its changes are in the log.
    Logged,
    /// It never touches the disk.
    Memory,
}

/// A sequence of entries, numbered from 1.
#[derive(Default)]
pub struct Lane {
    pub(crate) id: LaneId,
    last_sequence: u64,
    last_time: i64,
    weight: u64,
    pub(crate) live: LiveSet,
    pub(crate) keys: Keys,
    extents: Extents,
    /// The entries themselves, for a memory lane.
    held: Option<BTreeMap<u64, Held>>,
    /// The number of the commit that has its last change, or zero.
    pub(crate) changed_in: u64,
    /// The last checkpoint that has saved it, or that it is too new for.
    saved_in: u32,
}

/// An entry of a memory lane.
struct Held {
    slot: Slot,
    head_length: usize,
    data: Box<[u8]>,
}

impl Lane {
    /// The highest sequence ever given out, whether or not its entry is still there.
    pub fn last_sequence(&self) -> u64 {
        self.last_sequence
    }

    /// The time that came with that sequence.
    pub fn last_time(&self) -> i64 {
        self.last_time
    }

    /// How many entries are live.
    pub fn len(&self) -> u64 {
        self.live.len()
    }

    /// Whether no entry is live.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The sum of the live entries' weights.
    pub fn weight(&self) -> u64 {
        self.weight
    }

    /// Whether this entry is live.
    pub fn contains(&self, sequence: u64) -> bool {
        self.live.contains(sequence)
    }

    /// The oldest live sequence that is no less than `from`.
    pub fn next(&self, from: u64) -> Option<u64> {
        self.live.run_from(from).map(|(first, _)| first)
    }

    /// The live sequences, as the first and the last of each unbroken run.
    pub fn runs(&self) -> impl Iterator<Item = (u64, u64)> {
        self.live.runs_from(0)
    }

    /// How many distinct keys the live entries have.
    pub fn key_count(&self) -> usize {
        self.keys.len()
    }

    /// Each key with the number of its live entries, in no order.
    pub fn keys(&self) -> impl Iterator<Item = (&str, u64)> {
        (self.keys.iter()).map(|(_, key)| (&*key.name, key.entries.count()))
    }

    /// How many live entries have this key.
    pub fn count_of(&self, key: &str) -> u64 {
        let key = self.keys.find(key).and_then(|number| self.keys.get(number));
        key.map_or(0, |key| key.entries.count())
    }

    /// About how much memory its keys take.
    pub fn key_bytes(&self) -> u64 {
        self.keys.resident_bytes()
    }

    /// About how much memory it takes to know which entries are live, and where they lie.
    pub fn location_bytes(&self) -> u64 {
        RUN_BYTES * self.live.earlier_runs() as u64 + self.extents.resident_bytes()
    }

    pub(crate) fn new(id: LaneId, durability: Durability) -> Self {
        Self {
            id,
            held: (durability == Durability::Memory).then(BTreeMap::new),
            ..Self::default()
        }
    }

    pub(crate) fn is_logged(&self) -> bool {
        self.held.is_none()
    }

    pub(crate) fn extents(&self) -> impl Iterator<Item = &Extent> {
        self.extents.iter()
    }

    /// The extents that have a live entry at or after `from`.
    pub(crate) fn extents_from(&self, from: u64) -> impl Iterator<Item = &Extent> {
        self.extents.reaching(self.next(from).unwrap_or(u64::MAX))
    }

    /// The slot that the next entry gets, but for its place in a segment.
    #[inline]
    pub(crate) fn next_slot(&mut self, entry: &Entry<'_>) -> Slot {
        Slot {
            lane: self.id,
            sequence: self.last_sequence + 1,
            time: entry.time,
            key: self.keys.number_for(entry.key),
            weight: entry.weight,
            ..Slot::default()
        }
    }

    #[inline]
    pub(crate) fn add(&mut self, segments: &mut Segments, segment: u64, slot: Slot, entry: &Entry) {
        self.advance(slot.sequence, slot.time);
        self.weight += u64::from(slot.weight);
        self.live.push((slot.sequence, slot.sequence));
        self.keys.add(slot.key, entry.key, slot.sequence);
        let Some(held) = &mut self.held else {
            return self.extents.push(segment, &slot, segments);
        };
        let entry = Held {
            slot,
            head_length: entry.head.len(),
            data: [entry.head, entry.body].concat().into(),
        };
        held.insert(slot.sequence, entry);
    }

    pub(crate) fn advance(&mut self, sequence: u64, time: i64) {
        (self.last_sequence, self.last_time) = (sequence, time);
    }

    pub(crate) fn relocate(&mut self, segments: &mut Segments, segment: u64, slot: &Slot) {
        if self.contains(slot.sequence) {
            self.extents.relocate(segment, slot, segments);
        }
    }

    /// Returns whether the entry was live.
    #[inline]
    pub(crate) fn remove(&mut self, segments: &mut Segments, sequence: u64) -> Result<bool> {
        let found = self.slot(segments, sequence)?;
        Ok(found
            .map(|(_, slot)| self.forget(segments, &slot))
            .is_some())
    }

    #[inline]
    fn forget(&mut self, segments: &mut Segments, slot: &Slot) {
        self.weight -= u64::from(slot.weight);
        self.live.remove(slot.sequence);
        self.keys.remove(slot.key, slot.sequence);
        match &mut self.held {
            Some(held) => drop(held.remove(&slot.sequence)),
            None => self.extents.remove(slot, segments),
        }
    }

    pub(crate) fn remove_before(&mut self, segments: &mut Segments, end: u64) -> Result<()> {
        if self.next(end).is_none() {
            self.extents.clear(segments);
            self.held.iter_mut().for_each(BTreeMap::clear);
            (self.weight, self.live, self.keys) = Default::default();
        }
        while let Some(first) = self.next(0).filter(|first| *first < end) {
            self.remove(segments, first)?;
        }
        Ok(())
    }

    /// A live entry's segment and slot.
    #[inline]
    pub(crate) fn slot(
        &self,
        segments: &mut Segments,
        sequence: u64,
    ) -> Result<Option<(u64, Slot)>> {
        segments.work.entries += 1;
        if let Some(held) = &self.held {
            return Ok(held.get(&sequence).map(|entry| (0, entry.slot)));
        }
        if !self.contains(sequence) {
            return Ok(None);
        }
        let segment = self.extent_of(sequence)?.segment;
        Ok(Some((
            segment,
            segments.run(segment, self.id, sequence)?[0],
        )))
    }

    #[inline]
    fn extent_of(&self, sequence: u64) -> Result<&Extent> {
        self.extents.holding(sequence).ok_or(Error::NoLane(self.id))
    }

    /// An entry of a memory lane.
    pub(crate) fn held(&self, sequence: u64) -> Option<Entry<'_>> {
        let held = self.held.as_ref()?.get(&sequence)?;
        let (head, body) = held.data.split_at(held.head_length);
        Some(Entry {
            time: held.slot.time,
            weight: held.slot.weight,
            key: self.keys.name(held.slot.key),
            head,
            body,
        })
    }

    /// Visits the live slots from `from` on, in order, until the visitor breaks with a value.
    #[inline]
    pub(crate) fn scan<T>(
        &self,
        segments: &mut Segments,
        from: u64,
        mut visit: impl FnMut(&Slot) -> ControlFlow<T>,
    ) -> Result<Option<T>> {
        let mut visited = 0;
        let mut visit = |slot: &Slot| {
            visited += 1;
            visit(slot)
        };
        let found = match &self.held {
            Some(held) => {
                let flow = held.range(from..).try_for_each(|(_, one)| visit(&one.slot));
                Ok(flow.break_value())
            }
            None => self.scan_segments(segments, from, visit),
        };
        segments.work.entries += visited;
        found
    }

    #[inline]
    fn scan_segments<T>(
        &self,
        segments: &mut Segments,
        from: u64,
        mut visit: impl FnMut(&Slot) -> ControlFlow<T>,
    ) -> Result<Option<T>> {
        let Some((mut next, mut run_last)) = self.live.run_from(from) else {
            return Ok(None);
        };
        // Most scans end within their first run, and never need this.
        let mut later_runs = None;
        loop {
            let extent = self.extent_of(next)?;
            let slots = segments.run(extent.segment, self.id, next)?;
            let first = next;
            // Slots mostly follow one another without a gap. Where they do not, the outer loop
            // looks the next one up.
            while let Some(slot) = slots.get((next - first) as usize)
                && slot.place() == (self.id, next)
                && (next == first || next <= extent.last)
            {
                if let ControlFlow::Break(found) = visit(slot) {
                    return Ok(Some(found));
                }
                next += 1;
                if next > run_last {
                    let runs = later_runs.get_or_insert_with(|| self.live.runs_from(next));
                    let Some(run) = runs.next() else {
                        return Ok(None);
                    };
                    (next, run_last) = run;
                }
            }
        }
    }

    pub(crate) fn encode(&self, snapshot: &mut Snapshot) {
        let out = snapshot.bytes();
        out.number(self.id).number(self.last_sequence);
        out.wide(self.last_time).number(self.weight);
        self.live.encode(snapshot);
        self.keys.encode(snapshot);
        self.extents.encode(snapshot.bytes());
    }

    pub(crate) fn decode(input: &mut Decoder<'_>) -> std::result::Result<Self, Malformed> {
        Ok(Self {
            id: input.number()?,
            last_sequence: input.number()?,
            last_time: input.wide()?,
            weight: input.number()?,
            live: LiveSet::decode(input)?,
            keys: Keys::decode(input)?,
            extents: Extents::decode(input)?,
            ..Self::default()
        })
    }
}
