//! Group commit: the changes to every lane share one write and one sync.
//!
//! Invariant: a commit is reported, and the next one is written, only after its sync has succeeded.
//! Recovery depends on this: a crash can tear only the last commit, so damage before any other is
//! corruption. After a failed write or sync nothing more is written, because the system may have
//! dropped the pages and would call a second sync a success.
//!
//! The next commit may be gathered in memory meanwhile.

use std::sync::Arc;

use crate::disk::{Directory, File};
use crate::error::{Error, Result};
use crate::format::checkpoint::Position;
use crate::format::index::Slot;
use crate::format::record::{self, Change, Origin};
use crate::format::segment::{COMMIT_HEADER, HEADER, Header};
use crate::format::{FRESH_SEGMENT, Kind, SPARE};
use crate::{Entry, LaneId};

/// A commit buffer that has grown beyond this is not kept.
const KEPT_CAPACITY: usize = 8 << 20;

/// Above this size, a commit gains less from blocks that exist than it costs to write them ahead.
const LARGE_COMMIT: usize = 32 << 10;

/// A commit from [`Store::begin_commit`](crate::Store::begin_commit). Any thread may run it.
#[must_use = "nothing more is committed until this has been run and finished"]
pub struct Commit {
    file: Arc<File>,
    offset: usize,
    bytes: Arc<Vec<u8>>,
}

/// The result of a commit, for [`Store::finish_commit`](crate::Store::finish_commit).
#[must_use = "nothing more is committed until this is given back"]
pub struct Committed(Result<()>);

impl Commit {
    /// Writes and syncs. This blocks.
    pub fn run(self) -> Committed {
        let written = self.file.write(&self.bytes, self.offset as u64);
        Committed(written.and_then(|()| self.file.sync()))
    }
}

impl Committed {
    /// Whether the commit is durable.
    pub fn is_durable(&self) -> bool {
        self.0.is_ok()
    }
}

pub(crate) struct Writer {
    file: Arc<File>,
    pub(crate) header: Header,
    /// Where the commit that is being gathered goes, and its number.
    offset: usize,
    next_commit: u64,
    /// How many of this segment's commits were above [`LARGE_COMMIT`].
    large_commits: u64,
    /// The commit that is being gathered, with space for its header.
    pending: Vec<u8>,
    /// The commit that is being written. It ends at `offset`.
    in_flight: Option<Arc<Vec<u8>>>,
    /// The buffer that takes turns with `pending`.
    unused: Vec<u8>,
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
            file: Arc::new(file),
            header,
            offset: HEADER,
            next_commit: header.first_commit,
            large_commits: 0,
            pending: vec![0; COMMIT_HEADER],
            in_flight: None,
            unused: Vec::new(),
            notes: Vec::new(),
            is_poisoned: false,
        })
    }

    /// Goes on in a new segment, and returns the size of the old one. All must be durable.
    pub(crate) fn roll(&mut self, file: File, salt: u64) -> Result<u64> {
        let header = Header {
            id: self.header.id + 1,
            salt,
            first_commit: self.next_commit,
        };
        let size = self.file.size().unwrap_or(self.offset as u64);
        self.is_poisoned = true;
        *self = Self {
            pending: std::mem::take(&mut self.pending),
            unused: std::mem::take(&mut self.unused),
            ..Self::begin(file, header)?
        };
        Ok(size)
    }

    /// Where the commit that is being gathered begins.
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

    pub(crate) fn bytes_in_flight(&self) -> usize {
        self.in_flight.as_ref().map_or(0, |bytes| bytes.len())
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

    /// The record of an entry that is not durable yet.
    #[inline]
    pub(crate) fn pending_record(&self, segment: u64, slot: &Slot) -> Option<&[u8]> {
        let (bytes, start) = match (slot.offset as usize).checked_sub(self.offset) {
            _ if segment != self.header.id => return None,
            Some(start) => (&self.pending, start),
            None => {
                let bytes = self.in_flight.as_deref()?;
                let start = (slot.offset as usize + bytes.len()).checked_sub(self.offset)?;
                (bytes, start)
            }
        };
        bytes.get(start..start + slot.length as usize)
    }

    /// `None` if nothing has been gathered.
    pub(crate) fn begin_commit(&mut self) -> Result<Option<Commit>> {
        assert!(self.in_flight.is_none(), "the last commit is not finished");
        if self.is_poisoned {
            return Err(Error::Poisoned);
        }
        if self.pending_bytes() == 0 {
            return Ok(None);
        }
        if !self.notes.is_empty() {
            let seed = self.seed();
            record::encode_notes(&mut self.pending, seed, &self.notes);
            self.notes.clear();
            self.notes.shrink_to(KEPT_CAPACITY);
        }
        let (offset, length) = (self.offset, self.pending.len());
        // Slots hold 32-bit offsets.
        if u32::try_from(offset + length).is_err() {
            self.is_poisoned = true;
            return Err(Error::Poisoned);
        }
        (self.header).frame_commit(&mut self.pending, self.next_commit, offset);
        let mut next = std::mem::take(&mut self.unused);
        next.resize(COMMIT_HEADER, 0);
        let bytes = Arc::new(std::mem::replace(&mut self.pending, next));
        self.in_flight = Some(Arc::clone(&bytes));
        self.offset += length;
        self.next_commit += 1;
        self.large_commits += u64::from(length > LARGE_COMMIT);
        Ok(Some(Commit {
            file: Arc::clone(&self.file),
            offset,
            bytes,
        }))
    }

    pub(crate) fn finish_commit(&mut self, Committed(outcome): Committed) -> Result<()> {
        self.is_poisoned |= outcome.is_err();
        if let Some(mut buffer) = self.in_flight.take().and_then(Arc::into_inner) {
            buffer.truncate(COMMIT_HEADER);
            buffer.shrink_to(KEPT_CAPACITY);
            // While commits do not overlap, only one buffer grows.
            if self.pending.len() == COMMIT_HEADER {
                std::mem::swap(&mut self.pending, &mut buffer);
            }
            self.unused = buffer;
        }
        outcome
    }
}
