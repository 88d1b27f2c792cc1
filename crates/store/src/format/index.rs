//! Where a segment's entries lie, sorted by lane and sequence.
//!
//! An index describes its segment and nothing else: it lists removed entries too. So it can always
//! be rebuilt, it suits any checkpoint, and it needs no sync.
//!
//! ```text
//! index:     slot count u64 | checksum u32 | directory | pages
//! directory: for each page, its last lane u64 and sequence u64 | checksum u32
//! page:      up to 128 slots of 40 bytes | checksum u32
//! ```

use foldhash::HashMap;

use super::{seal, unseal};
use crate::LaneId;
use crate::codec::{Decoder, Malformed};

const SLOT: usize = 40;
const PAGE_SLOTS: usize = 128;
const PAGE: usize = PAGE_SLOTS * SLOT + 4;
/// What an entry adds to an index file, its share of the page included.
pub(crate) const BYTES_PER_ENTRY: u64 = SLOT as u64 + 1;
pub(crate) const COUNT: usize = 12;

/// All that is known of an entry without reading it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Slot {
    pub(crate) lane: LaneId,
    pub(crate) sequence: u64,
    pub(crate) time: i64,
    /// Where its whole record lies in the segment.
    pub(crate) offset: u32,
    pub(crate) length: u32,
    /// Its key's number in the lane.
    pub(crate) key: u32,
    pub(crate) weight: u32,
}

impl Slot {
    pub(crate) fn place(&self) -> (LaneId, u64) {
        (self.lane, self.sequence)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        for field in [self.lane, self.sequence, self.time as u64] {
            out.extend_from_slice(&field.to_le_bytes());
        }
        for field in [self.offset, self.length, self.key, self.weight] {
            out.extend_from_slice(&field.to_le_bytes());
        }
    }

    fn decode(input: &mut Decoder<'_>) -> Result<Self, Malformed> {
        Ok(Self {
            lane: input.u64()?,
            sequence: input.u64()?,
            time: input.wide()?,
            offset: input.u32()?,
            length: input.u32()?,
            key: input.u32()?,
            weight: input.u32()?,
        })
    }
}

/// The index of a segment that is being written, or whose index file is not.
#[derive(Clone, Default)]
pub(crate) struct MemoryIndex {
    lanes: HashMap<LaneId, Vec<Slot>>,
    /// Lanes that got a moved entry out of order.
    unsorted: Vec<LaneId>,
    entries: u64,
}

impl MemoryIndex {
    /// After an entry that is older than its lane's newest, call [`Self::sort`] before a lookup.
    #[inline]
    pub(crate) fn push(&mut self, slot: Slot) {
        let slots = self.lanes.entry(slot.lane).or_default();
        if (slots.last()).is_some_and(|last| last.sequence > slot.sequence) {
            self.unsorted.push(slot.lane);
        }
        slots.push(slot);
        self.entries += 1;
    }

    /// About the size of its file.
    pub(crate) fn file_size(&self) -> u64 {
        self.entries * BYTES_PER_ENTRY
    }

    pub(crate) fn sort(&mut self) {
        self.unsorted.sort_unstable();
        self.unsorted.dedup();
        for lane in self.unsorted.drain(..) {
            if let Some(slots) = self.lanes.get_mut(&lane) {
                slots.sort_by_key(Slot::place);
            }
        }
    }

    /// The lane's slots from this sequence on.
    #[inline]
    pub(crate) fn run(&self, lane: LaneId, from: u64) -> &[Slot] {
        let slots = self.lanes.get(&lane).map_or(&[][..], Vec::as_slice);
        // Most lanes have no gap within a segment, and then the place is known.
        let guess = from.saturating_sub(slots.first().map_or(0, |first| first.sequence)) as usize;
        match slots.get(guess) {
            Some(slot) if slot.sequence == from => &slots[guess..],
            _ => &slots[slots.partition_point(|slot| slot.sequence < from)..],
        }
    }

    pub(crate) fn encode(&self, salt: u64) -> Vec<u8> {
        let mut lanes: Vec<_> = self.lanes.iter().collect();
        lanes.sort_unstable_by_key(|(lane, _)| **lane);
        let slots: Vec<&Slot> = lanes.into_iter().flat_map(|(_, slots)| slots).collect();
        let mut out = Vec::with_capacity(slots.len() * (SLOT + 1) + PAGE);
        out.extend_from_slice(&(slots.len() as u64).to_le_bytes());
        seal(&mut out, 0, salt);
        for last in slots.chunks(PAGE_SLOTS).filter_map(<[_]>::last) {
            out.extend_from_slice(&last.lane.to_le_bytes());
            out.extend_from_slice(&last.sequence.to_le_bytes());
        }
        seal(&mut out, COUNT, salt);
        for page in slots.chunks(PAGE_SLOTS) {
            let start = out.len();
            page.iter().for_each(|slot| slot.encode(&mut out));
            seal(&mut out, start, salt.wrapping_add(start as u64));
        }
        out
    }
}

/// The part of an index file that says which page to read.
pub(crate) struct PageDirectory {
    slot_count: usize,
    last_places: Vec<(LaneId, u64)>,
}

impl PageDirectory {
    /// From the first [`COUNT`] bytes of the file: how many bytes [`Self::decode`] needs.
    pub(crate) fn length(count: &[u8], salt: u64) -> Result<usize, Malformed> {
        Ok(Self::length_for(unseal(count, salt)?.u64()? as usize))
    }

    fn length_for(slot_count: usize) -> usize {
        COUNT + slot_count.div_ceil(PAGE_SLOTS) * 16 + 4
    }

    pub(crate) fn decode(front: &[u8], salt: u64) -> Result<Self, Malformed> {
        let (count, places) = front.split_at_checked(COUNT).ok_or(Malformed)?;
        let mut places = unseal(places, salt)?;
        let mut last_places = Vec::new();
        while !places.is_empty() {
            last_places.push((places.u64()?, places.u64()?));
        }
        Ok(Self {
            slot_count: unseal(count, salt)?.u64()? as usize,
            last_places,
        })
    }

    /// The offset and length of the page that holds the first slot at or after this place.
    #[inline]
    pub(crate) fn page_for(&self, place: (LaneId, u64)) -> Option<(usize, usize)> {
        let page = self.last_places.partition_point(|last| *last < place);
        let slots = (self.slot_count.saturating_sub(page * PAGE_SLOTS)).min(PAGE_SLOTS);
        let offset = Self::length_for(self.slot_count) + page * PAGE;
        (slots > 0).then_some((offset, slots * SLOT + 4))
    }
}

pub(crate) fn decode_page(page: &[u8], salt: u64, offset: usize) -> Result<Vec<Slot>, Malformed> {
    let mut input = unseal(page, salt.wrapping_add(offset as u64))?;
    let mut slots = Vec::with_capacity(PAGE_SLOTS);
    while !input.is_empty() {
        slots.push(Slot::decode(&mut input)?);
    }
    Ok(slots)
}
