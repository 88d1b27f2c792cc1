//! A read cache of a few ranges of the log, so that reading entries in order costs few system calls.
//!
//! A window reads ahead only once reads have been seen to follow one another. A small read that
//! follows none takes just its block, which is kept, since keys are read again and again.

use std::ops::Range;
use std::sync::Arc;

use crate::disk::File;
use crate::error::Result;
use crate::prefetch::Reader;

const WINDOWS: usize = 8;
const LARGEST: usize = 256 * 1024;
/// A read that begins this close behind a window's end counts as following it.
const NEAR: usize = 2048;
const BLOCK: usize = 4096;
/// Each holds up to two blocks' worth, since an entry may reach into the next.
const BLOCKS: usize = 2048;
/// [`BLOCKS`] over the golden ratio, which keeps the blocks of neighbouring segments apart.
const SEGMENT_STRIDE: usize = 1265;

/// Where a window is filled from.
pub(crate) struct Source<'a> {
    pub(crate) reader: &'a mut Reader,
    pub(crate) file: &'a Arc<File>,
    pub(crate) segment: u64,
}

/// Whether a small entry is worth keeping with its block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Repeated,
    Once,
}

/// What is read for a small entry that is kept.
pub(crate) fn block_around(range: Range<usize>, limit: usize) -> Range<usize> {
    let start = range.start - range.start % BLOCK;
    start..(start + BLOCK).min(limit).max(range.end)
}

#[derive(Default)]
struct Window {
    segment: u64,
    start: usize,
    bytes: Vec<u8>,
}

impl Window {
    /// Whether it begins by `start` and goes on at least to `end`.
    #[inline]
    fn reaches(&self, segment: u64, start: usize, end: usize) -> bool {
        self.segment == segment && self.start <= start && end <= self.start + self.bytes.len()
    }

    /// After a failure it holds nothing.
    fn fill(&mut self, source: Source<'_>, range: Range<usize>) -> Result<()> {
        let (segment, start, length) = (source.segment, range.start, range.len());
        let mut bytes = std::mem::take(self).bytes;
        if bytes.capacity() > 2 * LARGEST.max(length) {
            bytes = Vec::new();
        }
        bytes.reserve_exact(length.saturating_sub(bytes.len()));
        source.reader.read(source.file, &mut bytes, range)?;
        *self = Self {
            segment,
            start,
            bytes,
        };
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Windows {
    windows: [Window; WINDOWS],
    /// A direct-mapped cache: each block has one slot, and evicts whatever is there.
    blocks: Vec<Window>,
    next_victim: usize,
}

impl Windows {
    /// The bytes of `range`. Those before `limit` never change, and none beyond it are kept.
    #[inline]
    pub(crate) fn read(
        &mut self,
        source: Source<'_>,
        range: Range<usize>,
        limit: usize,
        access: Access,
    ) -> Result<&[u8]> {
        let (Range { start, end }, segment) = (range.clone(), source.segment);
        let find = |end| (self.windows.iter()).position(|one| one.reaches(segment, start, end));
        let window = match find(end) {
            Some(index) => &self.windows[index],
            None => {
                let followed = find(start.saturating_sub(NEAR));
                self.find_or_fill(followed, source, range, limit, access)?
            }
        };
        Ok(&window.bytes[start - window.start..end - window.start])
    }

    fn find_or_fill(
        &mut self,
        followed: Option<usize>,
        source: Source<'_>,
        range: Range<usize>,
        limit: usize,
        access: Access,
    ) -> Result<&Window> {
        let segment = source.segment;
        self.blocks.resize_with(BLOCKS, Window::default);
        let place = (segment as usize)
            .wrapping_mul(SEGMENT_STRIDE)
            .wrapping_add(range.start / BLOCK);
        let block = &mut self.blocks[place % BLOCKS];
        if block.reaches(segment, range.start, range.end) {
            return Ok(block);
        }
        let index = followed.unwrap_or_else(|| {
            self.next_victim = (self.next_victim + 1) % WINDOWS;
            self.next_victim
        });
        let window = &mut self.windows[index];
        if followed.is_none() && range.len() <= BLOCK && access == Access::Repeated {
            let Range { start, end } = block_around(range, limit);
            block.fill(source, start..end)?;
            // An empty window, which the read after this block will be seen to follow.
            (window.segment, window.start) = (segment, end.min(start + BLOCK));
            window.bytes.clear();
            return Ok(block);
        }
        let ahead = followed.map_or(0, |_| 2 * window.bytes.len() + NEAR);
        let length = (ahead.min(LARGEST).min(limit.saturating_sub(range.start))).max(range.len());
        window.fill(source, range.start..range.start + length)?;
        Ok(window)
    }
}
