//! Which segment holds which of a lane's sequences.
//!
//! Extents are in order and do not overlap. Every live entry is in exactly one, and an extent with
//! no live entry is dropped. Each change is also told to the segments, which count their live bytes.

use std::collections::VecDeque;

use crate::codec::{Decoder, Encode, Malformed};
use crate::format::index::Slot;
use crate::segments::Segments;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub(crate) segment: u64,
    pub(crate) first: u64,
    pub(crate) last: u64,
    /// The length of its live entries' records.
    pub(crate) live_bytes: u64,
}

#[derive(Default)]
pub(crate) struct Extents(VecDeque<Extent>);

impl Extents {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Extent> {
        self.0.iter()
    }

    /// Those that do not end before `sequence`.
    pub(crate) fn reaching(&self, sequence: u64) -> impl Iterator<Item = &Extent> {
        self.0.range(self.index_of(sequence)..)
    }

    pub(crate) fn resident_bytes(&self) -> u64 {
        (self.0.len() * size_of::<Extent>()) as u64
    }

    #[inline]
    fn index_of(&self, sequence: u64) -> usize {
        self.0.partition_point(|extent| extent.last < sequence)
    }

    /// The extent of a live entry.
    #[inline]
    pub(crate) fn holding(&self, sequence: u64) -> Option<&Extent> {
        self.0.get(self.index_of(sequence))
    }

    /// Records an entry that belongs just before the extent at `index`.
    #[inline]
    fn insert(&mut self, index: usize, segment: u64, slot: &Slot, segments: &mut Segments) {
        let live_bytes = u64::from(slot.length);
        segments.gain(segment, live_bytes);
        match index.checked_sub(1).and_then(|index| self.0.get_mut(index)) {
            Some(extent) if extent.segment == segment => {
                extent.last = slot.sequence;
                extent.live_bytes += live_bytes;
            }
            _ => {
                let (first, last) = (slot.sequence, slot.sequence);
                let extent = Extent {
                    segment,
                    first,
                    last,
                    live_bytes,
                };
                self.0.insert(index, extent);
            }
        }
    }

    #[inline]
    pub(crate) fn push(&mut self, segment: u64, slot: &Slot, segments: &mut Segments) {
        self.insert(self.0.len(), segment, slot, segments);
    }

    #[inline]
    pub(crate) fn remove(&mut self, slot: &Slot, segments: &mut Segments) {
        let index = self.index_of(slot.sequence);
        if let Some(extent) = self.0.get_mut(index) {
            segments.lose(extent.segment, slot.length.into());
            extent.live_bytes -= u64::from(slot.length);
            if extent.live_bytes == 0 {
                self.0.remove(index);
            }
        }
    }

    /// The entry, which was the oldest live one of its extent, now lies in `segment`.
    pub(crate) fn relocate(&mut self, segment: u64, slot: &Slot, segments: &mut Segments) {
        let index = self.index_of(slot.sequence);
        if let Some(extent) = self.0.get_mut(index) {
            extent.first = slot.sequence + 1;
        }
        self.remove(slot, segments);
        self.insert(index, segment, slot, segments);
    }

    pub(crate) fn clear(&mut self, segments: &mut Segments) {
        for extent in std::mem::take(&mut self.0) {
            segments.lose(extent.segment, extent.live_bytes);
        }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.number(self.0.len() as u64);
        for extent in &self.0 {
            out.number(extent.segment).number(extent.first);
            out.number(extent.last - extent.first);
            out.number(extent.live_bytes);
        }
    }

    pub(crate) fn decode(input: &mut Decoder<'_>) -> Result<Self, Malformed> {
        let count: u64 = input.number()?;
        let decode = |_| {
            let (segment, first) = (input.number()?, input.number()?);
            Ok(Extent {
                segment,
                first,
                last: first + input.number::<u64>()?,
                live_bytes: input.number()?,
            })
        };
        (0..count).map(decode).collect::<Result<_, _>>().map(Self)
    }
}
