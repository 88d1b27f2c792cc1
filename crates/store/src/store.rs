//! The store's changes, reads and commits.
//!
//! A change shows in reads at once and is durable after the next successful [`Store::commit`].
//! A call that cannot read or open a file fails alone, and leaves the store sound. Only a failed
//! write or sync of the log stops it: see [`Store::is_poisoned`].

use crate::disk::Directory;
use crate::error::{Error, Result};
use crate::format::checkpoint;
use crate::format::record::{Change, Origin};
use crate::lane::{Durability, Lane, LaneId, Lanes};
use crate::maintenance::MaintenanceState;
use crate::segments::{self, Segments};
use crate::space::Space;
use crate::windows::Access;
use crate::writer::{Commit, Committed, Writer};

/// A store's tuning. None of it is part of the format.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Seeds the segments' salts. It must be secret and differ with every open.
    pub seed: u64,
    /// The size of the first segment after an open. Later ones grow to `largest_segment`.
    pub smallest_segment: u64,
    /// The size at which a segment is closed. A commit may run beyond it.
    pub largest_segment: u64,
    /// The reserve: free space that ordinary writes may not use. See [`Tier`](crate::Tier). It
    /// should be at least four times `largest_segment`.
    pub headroom: u64,
    /// The store treats the disk as no larger than this.
    pub max_size: Option<u64>,
    /// How many lanes one step of maintenance saves for a checkpoint.
    pub lanes_per_step: usize,
    /// Whether sparse segments are emptied to give their space back.
    pub compacts: bool,
}

impl Options {
    /// The defaults.
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            smallest_segment: 256 << 10,
            largest_segment: 32 << 20,
            headroom: 128 << 20,
            max_size: None,
            lanes_per_step: 256,
            compacts: true,
        }
    }

    /// Sets `max_size`, and shrinks the reserve and the segments to suit a small one.
    #[must_use]
    pub fn with_max_size(mut self, bytes: u64) -> Self {
        self.max_size = Some(bytes);
        self.headroom = self.headroom.min(bytes / 4);
        self.largest_segment = self.largest_segment.min(self.headroom / 4);
        self.smallest_segment = self.smallest_segment.min(self.largest_segment / 8);
        self
    }
}

/// What a lane holds under one sequence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entry<'a> {
    /// Must not be less than the time of the lane's entry before it.
    pub time: i64,
    /// What it adds to [`Lane::weight`].
    pub weight: u32,
    /// What it can be searched by.
    pub key: &'a str,
    /// The first part of its data.
    pub head: &'a [u8],
    /// The second part.
    pub body: &'a [u8],
}

/// How far a change has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Its commit has succeeded.
    Durable,
    /// It is in the commit that is being written.
    InFlight,
    /// It is in the commit that is being gathered.
    Pending,
}

/// An open store.
pub struct Store {
    pub(crate) directory: Directory,
    pub(crate) options: Options,
    pub(crate) lanes: Lanes,
    pub(crate) segments: Segments,
    pub(crate) writer: Writer,
    pub(crate) maintenance: MaintenanceState,
    pub(crate) space: Space,
    pub(crate) lost_at_opening: u64,
}

impl Store {
    /// A lane's counts. One that does not exist reads as empty.
    #[inline]
    pub fn lane(&self, id: LaneId) -> &Lane {
        self.lanes.get(id)
    }

    /// Makes an empty lane.
    pub fn create_lane(&mut self, durability: Durability) -> LaneId {
        let id = self.lanes.last_id + 1;
        self.add_lane(Lane::new(id, durability));
        id
    }

    pub(crate) fn add_lane(&mut self, lane: Lane) {
        let id = lane.id;
        self.lanes.insert(lane);
        self.log(id, Change::Create);
    }

    /// Removes a lane with all that it holds.
    pub fn drop_lane(&mut self, id: LaneId) {
        self.log(id, Change::Drop);
        self.lanes.drop_lane(&mut self.segments, id);
    }

    /// Adds an entry, and returns its sequence.
    #[inline]
    pub fn append(&mut self, id: LaneId, entry: &Entry<'_>) -> Result<u64> {
        let lane = self.lanes.get_mut(id)?;
        let (mut slot, segment) = (lane.next_slot(entry), self.writer.header.id);
        let (is_logged, keys) = (lane.is_logged(), lane.key_count());
        if is_logged {
            self.space.entry_added();
            lane.changed_in = self.writer.position().next_commit;
            slot = self.writer.log_entry(Origin::New, slot, entry);
            self.segments.growing_index(segment).push(slot);
        }
        lane.add(&mut self.segments, segment, slot, entry);
        if is_logged && lane.key_count() > keys {
            self.space.checkpoint_growth += checkpoint::key_size(entry.key);
        }
        Ok(slot.sequence)
    }

    /// Uses up every sequence to this one without storing anything.
    pub fn advance(&mut self, id: LaneId, sequence: u64, time: i64) -> Result<()> {
        let lane = self.lanes.get_mut(id)?;
        if sequence > lane.last_sequence() {
            lane.advance(sequence, time);
            self.log(id, Change::Advance { sequence, time });
        }
        Ok(())
    }

    /// Removes one entry, and returns whether it was live.
    #[inline]
    pub fn remove(&mut self, id: LaneId, sequence: u64) -> Result<bool> {
        self.check_space_for_removal()?;
        let lane = self.lanes.get_mut(id)?;
        let was_live = lane.remove(&mut self.segments, sequence)?;
        if was_live && lane.is_logged() {
            lane.changed_in = self.writer.position().next_commit;
            self.writer.log_change(id, Change::Remove(sequence));
        }
        Ok(was_live)
    }

    /// Removes every entry before `end`, and returns how many there were. After an error the
    /// oldest of them may be gone.
    pub fn remove_before(&mut self, id: LaneId, end: u64) -> Result<u64> {
        self.lanes.prepare_removal_before(id, end);
        let lane = self.lanes.get_mut(id)?;
        let before = lane.len();
        let outcome = lane.remove_before(&mut self.segments, end);
        let removed = before - lane.len();
        let end = lane.next(0).filter(|_| outcome.is_err()).unwrap_or(end);
        if removed > 0 {
            self.log(id, Change::RemoveBefore(end));
        }
        outcome.map(|()| removed)
    }

    fn log(&mut self, id: LaneId, change: Change) {
        if let Some(lane) = self.lanes.get_mut(id).ok().filter(|lane| lane.is_logged()) {
            lane.changed_in = self.writer.position().next_commit;
            self.writer.log_change(id, change);
        }
    }

    /// Reads a live entry. Data that fails its checksum is never returned.
    #[inline]
    pub fn read(&mut self, id: LaneId, sequence: u64) -> Result<Option<Entry<'_>>> {
        self.read_for(Access::Repeated, id, sequence)
    }

    /// Like [`Self::read`], for an entry that is unlikely to be read again soon.
    #[inline]
    pub fn read_once(&mut self, id: LaneId, sequence: u64) -> Result<Option<Entry<'_>>> {
        self.read_for(Access::Once, id, sequence)
    }

    #[inline]
    fn read_for(&mut self, access: Access, id: LaneId, sequence: u64) -> Result<Option<Entry<'_>>> {
        let lane = self.lanes.get(id);
        if !lane.is_logged() {
            return Ok(lane.held(sequence));
        }
        let Some((segment, slot)) = lane.slot(&mut self.segments, sequence)? else {
            return Ok(None);
        };
        self.segments.work.bytes += u64::from(slot.length);
        match self.writer.pending_record(segment, &slot) {
            Some(bytes) => segments::verify(bytes, &self.writer.header, &slot, &self.directory),
            None => self.segments.read(segment, &slot, access),
        }
        .map(Some)
    }

    /// Where the owner appends its own changes. They join the next commit, and are handed back,
    /// a commit's worth at a time, when the store is opened.
    #[inline]
    pub fn notes(&mut self) -> &mut Vec<u8> {
        &mut self.writer.notes
    }

    /// The size of all segments.
    pub fn size(&self) -> u64 {
        self.segments.table.values().map(|one| one.size).sum()
    }

    /// How many damaged entries were found, and removed, while the store was opened.
    pub fn lost_at_opening(&self) -> u64 {
        self.lost_at_opening
    }

    /// The size of the commit that is being gathered.
    pub fn pending_bytes(&self) -> usize {
        self.writer.pending_bytes()
    }

    /// Whether a write or sync of the log has failed. Nothing more is written until the next open.
    pub fn is_poisoned(&self) -> bool {
        self.writer.is_poisoned
    }

    /// What a read of this lane must wait for before it shows nothing that a crash can take back.
    #[inline]
    pub fn last_change(&self, id: LaneId) -> Stage {
        let lane = self.lanes.get(id);
        match self.writer.position().next_commit - lane.changed_in {
            _ if lane.id != id || !lane.is_logged() => Stage::Pending,
            0 => Stage::Pending,
            1 if self.writer.bytes_in_flight() > 0 => Stage::InFlight,
            _ => Stage::Durable,
        }
    }

    /// Makes every change so far durable, all or none. After a failure it always fails.
    pub fn commit(&mut self) -> std::result::Result<(), Error> {
        match self.begin_commit()? {
            Some(commit) => self.finish_commit(commit.run()),
            None => Ok(()),
        }
    }

    /// The first half of [`Self::commit`], unless nothing has changed. Until the commit has been
    /// run and finished, changes and reads go on, and the changes gather for the next one.
    ///
    /// # Panics
    /// If the last commit is not finished.
    pub fn begin_commit(&mut self) -> Result<Option<Commit>> {
        let notes = self.writer.notes.len() as u64;
        let commit = self.writer.begin_commit()?;
        let written = self.writer.bytes_in_flight() as u64;
        self.space.committed(written, notes);
        self.segments.churn += written;
        self.maintenance.since_checkpoint += written;
        Ok(commit)
    }

    /// Takes back the result of a commit.
    pub fn finish_commit(&mut self, committed: Committed) -> Result<()> {
        self.writer.finish_commit(committed)?;
        let position = self.writer.position();
        self.segments.entry(position.segment).size = position.offset as u64;
        Ok(())
    }
}
