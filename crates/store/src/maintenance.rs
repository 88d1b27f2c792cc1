//! Decides when to roll, index, checkpoint and give space back.
//!
//! Space returns in this order: the live entries of a sparse segment are copied to the end of the
//! log and committed; checkpoints are written; and the segment is removed once neither of the two
//! newest checkpoints needs it. So one slow lane never pins the log, and the older checkpoint can
//! always stand in for a damaged newer one.
//!
//! No job begins unless its file fits on the disk: it would take the space from the next commit.

use std::sync::Arc;

use crate::Store;
use crate::checkpoints::{Gathering, Needs};
use crate::compaction::Compaction;
use crate::erasure::Erasure;
use crate::error::{Error, Result};
use crate::job::{Finished, Job, Task};
use crate::segments::Segment;
use crate::snapshot::{AtOnce, Notes};
use crate::writer::Writer;

/// How many dead segments a busy store keeps to be recycled, besides the spare. They die several at
/// a time, with a checkpoint, and are needed one by one.
const KEPT_FOR_RECYCLING: usize = 3;

/// How much the owner has to do besides maintenance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Only work that frees much space, or shortens the next open, is done.
    Busy,
    /// Small amounts of space are given back too, and a failed job is tried again.
    Idle,
}

/// The owner's [`Pace`], unless the disk is nearly full.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urgency {
    Busy,
    Idle,
    DiskFull,
}

/// What [`Store::maintain`] wants next.
#[must_use]
pub enum MaintenanceStep {
    /// Nothing, until the next commit or finished job.
    Done,
    /// A longer task is under way: commit, and call it again.
    More,
    /// Run this, and give its result to [`Store::finish`].
    Chore(Job),
}

pub(crate) struct MaintenanceState {
    salts: fastrand::Rng,
    /// The size at which the current segment is closed.
    segment_size: u64,
    pub(crate) has_spare: bool,
    is_job_running: bool,
    /// Set by a failure, so that a broken or full disk is not tried in a loop.
    pub(crate) is_backing_off: bool,
    /// The checkpoint that is being gathered. No job starts meanwhile.
    pub(crate) gathering: Option<Gathering>,
    /// For the older and the newer checkpoint.
    pub(crate) needs: [Needs; 2],
    pub(crate) last_checkpoint: u64,
    pub(crate) checkpoint_size: u64,
    pub(crate) since_checkpoint: u64,
    pub(crate) compaction: Compaction,
    pub(crate) erasure: Erasure,
}

impl MaintenanceState {
    pub(crate) fn new(salts: fastrand::Rng, segment_size: u64) -> Self {
        Self {
            salts,
            segment_size,
            has_spare: false,
            is_job_running: false,
            is_backing_off: false,
            gathering: None,
            needs: Default::default(),
            last_checkpoint: 0,
            checkpoint_size: 0,
            since_checkpoint: 0,
            compaction: Compaction::default(),
            erasure: Erasure::None,
        }
    }

    fn needs(&self, segment: u64) -> bool {
        self.needs.iter().any(|needs| needs.includes(segment))
    }
}

impl Store {
    /// Does one bounded step of maintenance. Call it after each commit, before any further change.
    ///
    /// For a checkpoint, `snapshot` is asked to append notes that recreate the owner's whole state.
    /// Unless [`Self::is_poisoned`], an error loses nothing and the step can be tried again later.
    pub fn maintain(
        &mut self,
        pace: Pace,
        snapshot: impl FnOnce(&mut Vec<u8>),
    ) -> Result<MaintenanceStep> {
        self.maintain_by(usize::MAX, pace, &mut AtOnce::new(snapshot))
    }

    /// Like [`Self::maintain`], but a checkpoint is gathered over several calls. Changes may have
    /// been made since the commit, though most maintenance then waits: see [`Self::wants_pause`].
    pub fn maintain_in_steps(
        &mut self,
        pace: Pace,
        notes: &mut impl Notes,
    ) -> Result<MaintenanceStep> {
        self.maintain_by(self.options.lanes_per_step, pace, notes)
    }

    fn maintain_by(
        &mut self,
        lanes: usize,
        pace: Pace,
        notes: &mut impl Notes,
    ) -> Result<MaintenanceStep> {
        if self.writer.is_poisoned {
            return Err(Error::Poisoned);
        }
        let has_discarded = self.lanes.free_discarded();
        let mut step = MaintenanceStep::More;
        if self.pending_bytes() == 0 && self.writer.bytes_in_flight() == 0 {
            self.maintenance.is_backing_off &= pace == Pace::Busy;
            step = self.step(pace, notes).inspect_err(|error| {
                self.maintenance.is_backing_off = !matches!(error, Error::DamagedEntry { .. });
            })?;
        }
        let task = self.gather_checkpoint(lanes, notes);
        Ok(match (task, step) {
            (Some(task), _) => MaintenanceStep::Chore(self.start_job(task)),
            (None, MaintenanceStep::Done)
                if has_discarded || self.maintenance.gathering.is_some() =>
            {
                MaintenanceStep::More
            }
            (None, step) => step,
        })
    }

    /// Whether maintenance is due that needs every change to be durable. The owner should then make
    /// none until it has finished the next commit and done a step of maintenance.
    pub fn wants_pause(&self) -> bool {
        let state = &self.maintenance;
        let may_start = !state.is_job_running && state.gathering.is_none();
        let has_churned = self.segments.churn >= self.options.largest_segment / 8;
        let is_due = may_start && (has_churned || self.is_erasing());
        self.writer.position().offset as u64 >= state.segment_size
            || (!state.is_backing_off && (is_due || state.compaction.current.is_some()))
    }

    /// Whether maintenance has failed, and waits for [`Pace::Idle`] or [`Self::resume_maintenance`].
    pub fn is_maintenance_paused(&self) -> bool {
        self.maintenance.is_backing_off
    }

    /// Lets the next step of maintenance try again what has failed.
    pub fn resume_maintenance(&mut self) {
        self.maintenance.is_backing_off = false;
        self.segments.request_maintenance();
    }

    fn step(&mut self, pace: Pace, notes: &mut impl Notes) -> Result<MaintenanceStep> {
        if self.writer.position().offset as u64 >= self.maintenance.segment_size {
            match self.roll() {
                Err(_) if self.maintenance.is_backing_off && !self.is_poisoned() => {}
                outcome => outcome?,
            }
        }
        if self.maintenance.is_backing_off {
            return Ok(MaintenanceStep::Done);
        }
        let is_due = self.segments.churn >= self.options.smallest_segment / 4;
        let may_start = !self.maintenance.is_job_running && self.maintenance.gathering.is_none();
        if may_start && (is_due || pace == Pace::Idle || self.is_erasing()) {
            self.advance_erasure()?;
            self.segments.churn = 0;
            self.drop_dead_indexes();
            let urgency = match pace {
                _ if self.is_nearly_full() => Urgency::DiskFull,
                Pace::Busy => Urgency::Busy,
                Pace::Idle => Urgency::Idle,
            };
            if urgency == Urgency::DiskFull && self.is_active_segment_wasteful() {
                self.roll()?;
            }
            if let Some(task) = self.next_task(urgency, notes)? {
                return Ok(MaintenanceStep::Chore(self.start_job(task)));
            }
            if self.maintenance.gathering.is_some() {
                return Ok(MaintenanceStep::Done);
            }
            self.choose_sparse_segment(urgency);
        }
        self.copy_live_entries()
    }

    /// Takes back the result of a job. A failed one loses nothing, and is tried again later.
    pub fn finish(&mut self, finished: Finished) {
        let state = &mut self.maintenance;
        state.is_job_running = false;
        self.space.running_checkpoint = None;
        self.segments.request_maintenance();
        if let Err(error) = finished.outcome {
            tracing::error!(%error, "the store's maintenance failed and will be tried again");
            state.is_backing_off = true;
            match finished.task {
                // They count as dead again. Removing a file that is already gone succeeds.
                Task::Remove { segments, .. } => {
                    segments.iter().for_each(|id| self.segments.gain(*id, 0));
                }
                Task::Checkpoint { needs, .. } => state.since_checkpoint += needs.replay_bytes,
                Task::RemoveSpare => state.has_spare = true,
                Task::Index { .. } | Task::Reindex(_) | Task::Spare(_) => {}
            }
            return;
        }
        match finished.task {
            Task::Index { segment, .. } => self.segments.index_written(segment),
            Task::Reindex(header) => self.segments.index_written(header.id),
            Task::Checkpoint { needs, .. } => {
                state.checkpoint_size = needs.size;
                state.needs.swap(0, 1);
                state.needs[1] = needs;
            }
            Task::Remove { recycled, .. } => {
                state.has_spare |= recycled.is_some();
                self.space.duplicated = 0;
            }
            Task::Spare(_) => state.has_spare = true,
            Task::RemoveSpare => {}
        }
    }

    /// Commits and writes a checkpoint, so that the next open has nothing to replay. No job may
    /// be running.
    pub fn close(mut self, snapshot: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        self.commit()?;
        let active = self.writer.header.id;
        if let Some(task) = self.index_task(|id| id == active)? {
            self.start_job(task).run().outcome?;
        }
        if self.maintenance.since_checkpoint == 0 && self.maintenance.gathering.is_none() {
            return Ok(());
        }
        let notes = &mut AtOnce::new(snapshot);
        self.begin_checkpoint(notes);
        match self.gather_checkpoint(usize::MAX, notes) {
            Some(task) => self.start_job(task).run().outcome,
            None => Ok(()),
        }
    }

    fn start_job(&mut self, task: Task) -> Job {
        self.maintenance.is_job_running = true;
        let directory = self.directory.clone();
        Job { directory, task }
    }

    fn next_segment_size(&self) -> u64 {
        (4 * self.maintenance.segment_size).min(self.options.largest_segment)
    }

    /// If the new file cannot be opened, writing goes on in the current segment.
    pub(crate) fn roll(&mut self) -> Result<()> {
        let (closed, next_size) = (self.writer.header.id, self.next_segment_size());
        let state = &mut self.maintenance;
        let file = Writer::prepare(&self.directory, state.has_spare)?;
        (state.has_spare, state.segment_size) = (false, next_size);
        self.segments.entry(closed).size = self.writer.roll(file, state.salts.u64(..))?;
        self.segments.entry(closed + 1);
        self.resume_maintenance();
        Ok(())
    }

    /// Only a closed segment can give space back, so a full disk closes this one early.
    fn is_active_segment_wasteful(&mut self) -> bool {
        let active = self.writer.position();
        let waste =
            (active.offset as u64).saturating_sub(self.segments.entry(active.segment).live_bytes);
        waste >= (self.least_gain(Urgency::DiskFull)).max(self.options.smallest_segment)
    }

    /// Every segment but the one being written.
    pub(crate) fn closed(&self) -> impl Iterator<Item = (u64, &Segment)> {
        let segments = self.segments.table.iter();
        (segments.map(|(id, segment)| (*id, segment))).filter(|(id, _)| *id < self.writer.header.id)
    }

    /// A tiny file counts as a small one, so that many of them are worth clearing away.
    pub(crate) fn cost(&self, segment: &Segment) -> u64 {
        segment.size.max(self.options.smallest_segment)
    }

    /// The least space that is worth a checkpoint or a copy.
    pub(crate) fn least_gain(&self, urgency: Urgency) -> u64 {
        match urgency {
            Urgency::Busy => 2 * self.options.largest_segment,
            Urgency::Idle | Urgency::DiskFull => self.options.largest_segment / 8,
        }
    }

    /// A segment with no live entry needs no index.
    fn drop_dead_indexes(&mut self) {
        self.space.unwritten_indexes = 0;
        for (id, segment) in &mut self.segments.table {
            if segment.live_bytes == 0 && *id != self.writer.header.id {
                segment.index = None;
            }
            self.space.unwritten_indexes += segment.index.as_ref().map_or(0, |one| one.file_size());
        }
    }

    fn next_task(&mut self, urgency: Urgency, notes: &mut impl Notes) -> Result<Option<Task>> {
        let active = self.writer.position();
        if urgency == Urgency::DiskFull && std::mem::take(&mut self.maintenance.has_spare) {
            return Ok(Some(Task::RemoveSpare));
        }
        if let Some(task) = self.removal_task(urgency) {
            return Ok(Some(task));
        }
        if let Some(task) = self.index_task(|id| id != active.segment)? {
            return Ok(Some(task));
        }
        if self.is_checkpoint_due(urgency) {
            self.begin_checkpoint(notes);
            return Ok(None);
        }
        let (state, size) = (&self.maintenance, self.next_segment_size());
        let wants_spare = !state.has_spare
            && urgency != Urgency::DiskFull
            && active.offset as u64 >= state.segment_size / 2
            && self.writer.has_small_commits()
            // A spare that made the disk nearly full would be removed again at once.
            && self.uncommitted_space() >= self.nearly_full_below() + 2 * size;
        match wants_spare {
            true => Ok(Some(Task::Spare(size))),
            false if urgency == Urgency::DiskFull => Ok(None),
            false => self.reindex_task(),
        }
    }

    /// Without it, the first read of such a segment would stop the owner for a scan of all of it.
    fn reindex_task(&mut self) -> Result<Option<Task>> {
        let lacking = self
            .closed()
            .filter(|(_, one)| one.lacks_index && one.live_bytes > 0);
        let newest = lacking.map(|(id, segment)| (id, segment.size)).max();
        // A small entry's slot in the index is as large as its record.
        let fits =
            |(_, size): &(u64, u64)| self.uncommitted_space() >= self.nearly_full_below() + size;
        let Some((id, _)) = newest.filter(fits) else {
            return Ok(None);
        };
        self.segments.entry(id).lacks_index = false;
        Ok(Some(Task::Reindex(self.segments.header(id)?)))
    }

    /// A checkpoint waits for several times its own size, which bounds its share of all writes.
    /// A full disk cannot wait for that.
    fn is_checkpoint_due(&self, urgency: Urgency) -> bool {
        let state = &self.maintenance;
        let threshold = |urgency| match urgency {
            Urgency::Busy => self.least_gain(urgency).max(4 * state.checkpoint_size),
            Urgency::Idle => self.least_gain(urgency).max(state.checkpoint_size),
            Urgency::DiskFull => self.least_gain(urgency),
        };
        let dead =
            (self.closed()).filter(|(id, segment)| segment.live_bytes == 0 && state.needs(*id));
        let dead: u64 = dead.map(|(_, segment)| self.cost(segment)).sum();
        // The estimate of its growth holds space back until a checkpoint shows the true size.
        let is_estimate_costly =
            urgency == Urgency::DiskFull && self.space.checkpoint_growth >= threshold(urgency);
        state.since_checkpoint >= threshold(Urgency::Busy)
            || dead >= threshold(urgency)
            || is_estimate_costly
            || self.erasure_needs_checkpoint()
    }

    /// Whether a job may write a file of this size and leave space for the commits beside it.
    pub(crate) fn job_fits(&self, bytes: u64) -> bool {
        self.physical_space() >= bytes + bytes.min(self.options.headroom / 16)
    }

    fn removal_task(&mut self, urgency: Urgency) -> Option<Task> {
        let state = &self.maintenance;
        let closed = self.closed().map(|(id, _)| id);
        let mut segments: Vec<u64> = closed.filter(|id| !state.needs(*id)).collect();
        segments.sort_unstable();
        let fits = |id: &u64| {
            self.segments.table[id].size >= self.next_segment_size() && !state.erasure.covers(*id)
        };
        let recycled = segments.iter().copied().find(fits);
        let recycled = recycled.filter(|_| !state.has_spare && urgency != Urgency::DiskFull);
        if urgency == Urgency::Busy {
            let others = segments.iter().copied().filter(|id| Some(*id) != recycled);
            let kept: Vec<u64> = others.filter(fits).take(KEPT_FOR_RECYCLING).collect();
            segments.retain(|id| !kept.contains(id));
        }
        segments.iter().for_each(|id| self.segments.forget(*id));
        (!segments.is_empty()).then_some(Task::Remove { segments, recycled })
    }

    fn index_task(&mut self, is_eligible: impl Fn(u64) -> bool) -> Result<Option<Task>> {
        let unwritten = self.segments.table.iter().filter_map(|(id, segment)| {
            let index = segment.index.as_ref().filter(|_| is_eligible(*id))?;
            Some((*id, index))
        });
        let oldest = unwritten.min_by_key(|(id, _)| *id);
        let Some((segment, index)) = oldest.filter(|(_, index)| self.job_fits(index.file_size()))
        else {
            return Ok(None);
        };
        Ok(Some(Task::Index {
            segment,
            index: Arc::clone(index),
            salt: self.segments.header(segment)?.salt,
        }))
    }
}
