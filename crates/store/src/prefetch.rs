//! Reads that do not wait for the disk, and bringing what they missed into the page cache.
//!
//! A prefetch is only a hint. It reports no failure, and the read that is tried again checks all.

use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;
use std::sync::{Arc, Weak};

use crate::disk::File;
use crate::error::{Error, Result};
use crate::{KeyFilter, LaneId, Store};

/// Stretches that lie this close are read as one.
const NEAR: usize = 4096;
/// The kernel cuts a longer hint short.
const HINT_BYTES: usize = 128 << 10;
/// One [`Prefetch`] has up to this many stretches, and stops at about this many bytes.
const STRETCHES: usize = 128;
const PREFETCH_BYTES: usize = 1 << 20;
/// How far one call reads ahead at most, and how many entries it passes over for each that it wants.
const AHEAD_BYTES: u64 = 4 << 20;
const PASSED_PER_MATCH: u64 = 8;

/// It does not keep its file open, so that waiting prefetches hold no descriptors.
struct Stretch(Weak<File>, Range<usize>);

/// Reads for another thread to make, so that the store's own then find their bytes in memory.
#[derive(Default)]
pub struct Prefetch(Vec<Stretch>);

impl Prefetch {
    /// Asks the device for everything at once, and then waits for it. This blocks.
    pub fn run(self) {
        let open = |Stretch(file, range): Stretch| Some((file.upgrade()?, range));
        let stretches = Vec::from_iter(self.0.into_iter().filter_map(open));
        let hints = stretches.iter().flat_map(|(file, range)| {
            let starts = range.clone().step_by(HINT_BYTES);
            starts.map(move |start| (file, start, HINT_BYTES.min(range.end - start)))
        });
        (hints.clone()).for_each(|(file, start, length)| file.prefetch(start as u64, length));
        let mut buffer = Vec::new();
        for (file, start, length) in hints {
            let _ = file.read(&mut buffer, (start + length - 1) as u64, 1);
        }
    }
}

/// Makes the reads of the segments and their indexes.
#[derive(Default)]
pub(crate) struct Reader {
    must_not_wait: bool,
    missed: Vec<Stretch>,
}

impl Reader {
    /// Replaces the buffer's contents with this stretch of the file.
    pub(crate) fn read(
        &mut self,
        file: &Arc<File>,
        buffer: &mut Vec<u8>,
        range: Range<usize>,
    ) -> Result<()> {
        if !self.must_not_wait {
            return file.read(buffer, range.start as u64, range.len());
        } else if file.try_read(buffer, range.start as u64, range.len())? {
            return Ok(());
        }
        self.want(file, range);
        Err(Error::NotCached)
    }

    pub(crate) fn want(&mut self, file: &Arc<File>, range: Range<usize>) {
        match self.missed.last_mut() {
            Some(Stretch(last, known))
                if last.as_ptr() == Arc::as_ptr(file)
                    && (known.start..known.end + NEAR).contains(&range.start) =>
            {
                known.end = known.end.max(range.end);
            }
            _ => self.missed.push(Stretch(Arc::downgrade(file), range)),
        }
    }
}

impl Store {
    /// While this is off, a call that would wait for an entry or an index page fails with
    /// [`Error::NotCached`], as if the read had failed. It is on at first.
    #[inline]
    pub fn set_may_wait(&mut self, may_wait: bool) {
        self.segments.reader.must_not_wait = !may_wait;
    }

    /// Adds to the next [`Self::take_prefetches`] about `count` matching entries from `from` on.
    /// Where an index page is missed instead, it takes the place of that segment's entries.
    pub fn read_ahead(&mut self, id: LaneId, from: u64, filter: KeyFilter<'_>, count: u64) {
        let (lane, segments) = (self.lanes.get(id), &mut self.segments);
        let mut accepts = filter.on_slots(lane);
        let (mut left, mut visits, mut bytes) = (count, count * PASSED_PER_MATCH, 0);
        for extent in lane.extents_from(from) {
            let (start, mut ranges) = (from.max(extent.first), Vec::new());
            let scanned = lane.scan(segments, start, |slot| {
                if accepts(slot) {
                    ranges.push(slot.offset as usize..(slot.offset + slot.length) as usize);
                    (left, bytes) = (left.saturating_sub(1), bytes + u64::from(slot.length));
                }
                visits = visits.saturating_sub(1);
                let is_last = lane
                    .next(slot.sequence + 1)
                    .is_none_or(|next| next > extent.last);
                match is_last || left == 0 || visits == 0 || bytes >= AHEAD_BYTES {
                    true => Break(()),
                    false => Continue(()),
                }
            });
            if scanned.is_err() {
                left = left.saturating_sub(extent.last + 1 - start);
                visits = visits.saturating_sub(count);
            }
            let wanted = segments.want(extent.segment, ranges);
            if wanted.is_err() || left == 0 || visits == 0 || bytes >= AHEAD_BYTES {
                return;
            }
        }
    }

    /// What has been missed or read ahead since the last call, in parts of a bounded size.
    pub fn take_prefetches(&mut self) -> Vec<Prefetch> {
        let (mut parts, mut bytes) = (vec![Prefetch::default()], 0);
        for stretch in std::mem::take(&mut self.segments.reader.missed) {
            if bytes >= PREFETCH_BYTES || parts.last().is_some_and(|last| last.0.len() == STRETCHES)
            {
                parts.push(Prefetch::default());
                bytes = 0;
            }
            bytes += stretch.1.len();
            if let Some(last) = parts.last_mut() {
                last.0.push(stretch);
            }
        }
        parts
    }
}
