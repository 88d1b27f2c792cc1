//! Group commit: the changes to every lane share one write and one sync.
//!
//! Invariant: a commit is reported, and the next one begins, only after its sync has succeeded.
//! Recovery depends on this: a crash can tear only the last commit, so damage before any other is
//! corruption. After a failed write or sync nothing more is written, because the system may have
//! dropped the pages and would call a second sync a success.

use crate::disk::{Directory, File};
use crate::error::{Error, Result};
use crate::format::checkpoint::Position;
use crate::format::index::Slot;
use crate::format::record::{self, Change, Origin};
use crate::format::segment::{COMMIT_HEADER, HEADER, Header};
use crate::format::{FRESH_SEGMENT, Kind, SPARE};
use crate::{Entry, LaneId};

/// A commit buffer that has grown beyond this is not kept.
const KEPT_CAPACITY: usize = 16 << 20;

/// Above this size, a commit gains less from blocks that exist than it costs to write them ahead.
const LARGE_COMMIT: usize = 32 << 10;

pub(crate) struct Writer {
    file: File,
    pub(crate) header: Header,
    /// Where the next commit goes.
    offset: usize,
    next_commit: u64,
    /// How many of this segment's commits were above [`LARGE_COMMIT`].
    large_commits: u64,
    /// The commit that is being gathered, with space for its header.
    pending: Vec<u8>,
    pub(crate) notes: Vec<u8>,
    pub(crate) is_poisoned: bool,
}

impl Writer {
    /// Opens the file of a new segment, still under a temporary name. A failure does no harm.
    pub(crate) fn prepare(directory: &Directory, has_spare: bool) -> Result<File> {
        match has_spare.then(|| directory.open(SPARE)) {
            Some(Err(error)) if error.is_not_found() => directory.create(FRESH_SEGMENT),
            Some(outcome) => outcome,
            None => directory.create(FRESH_SEGMENT),
        }
    }

    /// Begins a segment. It gets its name only once its header is durable, so every file with a
    /// segment's name has one.
    pub(crate) fn begin(mut file: File, header: Header) -> Result<Self> {
        file.write(&header.encode(), 0)?;
        file.publish(Kind::Segment.name(header.id))?;
        Ok(Self {
            file,
            header,
            offset: HEADER,
            next_commit: header.first_commit,
            large_commits: 0,
            pending: vec![0; COMMIT_HEADER],
            notes: Vec::new(),
            is_poisoned: false,
        })
    }

    /// Goes on in a new segment, and returns the size of the old one. Nothing may be pending.
    pub(crate) fn roll(&mut self, file: File, salt: u64) -> Result<u64> {
        let header = Header {
            id: self.header.id + 1,
            salt,
            first_commit: self.next_commit,
        };
        let size = self.file.size().unwrap_or(self.offset as u64);
        self.is_poisoned = true;
        let pending = std::mem::take(&mut self.pending);
        *self = Self {
            pending,
            ..Self::begin(file, header)?
        };
        Ok(size)
    }

    /// The end of what is durable.
    pub(crate) fn position(&self) -> Position {
        Position {
            segment: self.header.id,
            offset: self.offset,
            next_commit: self.next_commit,
        }
    }

    /// Whether at least half of this segment's commits were small. They queue behind the others.
    pub(crate) fn has_small_commits(&self) -> bool {
        2 * self.large_commits <= self.next_commit - self.header.first_commit
    }

    pub(crate) fn pending_bytes(&self) -> usize {
        self.pending.len().saturating_sub(COMMIT_HEADER) + self.notes.len()
    }

    #[inline]
    fn seed(&self) -> u64 {
        self.header.seed(self.offset + self.pending.len())
    }

    #[inline]
    pub(crate) fn log_change(&mut self, lane: LaneId, change: Change) {
        let seed = self.seed();
        record::encode_change(&mut self.pending, seed, lane, change);
    }

    /// Returns the slot with its place in the segment filled in.
    #[inline]
    pub(crate) fn log_entry(&mut self, origin: Origin, slot: Slot, entry: &Entry<'_>) -> Slot {
        let (seed, start) = (self.seed(), self.pending.len());
        record::encode_entry(&mut self.pending, seed, origin, &slot, entry);
        Slot {
            offset: (self.offset + start) as u32,
            length: (self.pending.len() - start) as u32,
            ..slot
        }
    }

    /// The record of an entry that is not committed yet.
    #[inline]
    pub(crate) fn pending_record(&self, segment: u64, slot: &Slot) -> Option<&[u8]> {
        let start = (slot.offset as usize).checked_sub(self.offset)?;
        let record = self.pending.get(start..start + slot.length as usize);
        record.filter(|_| segment == self.header.id)
    }

    /// Returns how many bytes were written.
    pub(crate) fn commit(&mut self) -> Result<usize> {
        if self.is_poisoned {
            return Err(Error::Poisoned);
        }
        if self.pending_bytes() == 0 {
            return Ok(0);
        }
        if !self.notes.is_empty() {
            let seed = self.seed();
            record::encode_notes(&mut self.pending, seed, &self.notes);
            self.notes.clear();
        }
        let length = self.pending.len();
        self.is_poisoned = true;
        // Slots hold 32-bit offsets.
        u32::try_from(self.offset + length).map_err(|_| Error::Poisoned)?;
        (self.header).frame_commit(&mut self.pending, self.next_commit, self.offset);
        self.file.write(&self.pending, self.offset as u64)?;
        self.file.sync()?;
        self.is_poisoned = false;
        self.offset += length;
        self.next_commit += 1;
        self.large_commits += u64::from(length > LARGE_COMMIT);
        self.pending.truncate(COMMIT_HEADER);
        self.pending.shrink_to(KEPT_CAPACITY);
        self.notes.shrink_to(KEPT_CAPACITY);
        Ok(length)
    }
}
