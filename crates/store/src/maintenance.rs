//! Decides when to roll, index, checkpoint and give space back.
//!
//! Space returns in this order: the live entries of a sparse segment are copied to the end of the log
//! and committed; checkpoints are written; and the segment is removed once neither of the two
//! newest checkpoints needs it. So one slow lane never pins the log, and the older checkpoint can
//! always stand in for a damaged newer one.

use std::ops::ControlFlow;
use std::sync::Arc;

use foldhash::HashSet;

use crate::error::{Error, Result};
use crate::format::checkpoint;
use crate::format::record::Origin;
use crate::job::{Finished, Job, Task};
use crate::segments::Segment;
use crate::{LaneId, Store};

/// How many dead segments a busy store keeps to be recycled, besides the spare. They die several at
/// a time, with a checkpoint, and are needed one by one.
const KEPT_FOR_RECYCLING: usize = 3;

/// How much the owner has to do besides maintenance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Only work that pays for itself is done.
    Busy,
    /// Small amounts of space are given back too, and a failed job is tried again.
    Idle,
}

/// What [`Store::maintain`] wants next.
#[must_use]
pub enum MaintenanceStep {
    /// Nothing, until the next commit or finished job.
    Done,
    /// Entries were copied: commit, and call it again.
    More,
    /// Run this, and give its result to [`Store::finish`].
    Chore(Job),
}

/// The segments that opening from one checkpoint would read.
#[derive(Default)]
pub(crate) struct Needs {
    /// The checkpoint's number, which is zero for the start of the log.
    pub(crate) checkpoint: u64,
    /// Every segment from this one on.
    pub(crate) tail: u64,
    /// And these, which held live entries.
    pub(crate) live: HashSet<u64>,
}

impl Needs {
    fn includes(&self, segment: u64) -> bool {
        segment >= self.tail || self.live.contains(&segment)
    }
}

pub(crate) struct MaintenanceState {
    salts: fastrand::Rng,
    /// The size at which the current segment is closed.
    segment_size: u64,
    has_spare: bool,
    is_job_running: bool,
    /// Set by a failed job, so that a broken or full disk is not tried in a loop.
    is_backing_off: bool,
    /// For the older and the newer checkpoint.
    pub(crate) needs: [Needs; 2],
    pub(crate) last_checkpoint: u64,
    pub(crate) checkpoint_size: u64,
    pub(crate) since_checkpoint: u64,
    /// The segment being emptied, and the lanes that still have entries in it.
    emptying: Option<(u64, Vec<LaneId>)>,
}

impl MaintenanceState {
    pub(crate) fn new(salts: fastrand::Rng, segment_size: u64) -> Self {
        Self {
            salts,
            segment_size,
            has_spare: false,
            is_job_running: false,
            is_backing_off: false,
            needs: Default::default(),
            last_checkpoint: 0,
            checkpoint_size: 0,
            since_checkpoint: 0,
            emptying: None,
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
    pub fn maintain(
        &mut self,
        pace: Pace,
        snapshot: impl FnOnce(&mut Vec<u8>),
    ) -> Result<MaintenanceStep> {
        if self.writer.is_poisoned {
            return Err(Error::Poisoned);
        }
        let has_discarded = self.lanes.free_discarded();
        if self.pending_bytes() > 0 {
            return Ok(MaintenanceStep::More);
        }
        if self.writer.position().offset as u64 >= self.maintenance.segment_size {
            self.roll()?;
        }
        let is_due = self.segments.churn >= self.options.smallest_segment / 4;
        if !self.maintenance.is_job_running && (is_due || pace == Pace::Idle) {
            self.segments.churn = 0;
            self.maintenance.is_backing_off &= pace == Pace::Busy;
            // A disk that is running out is worth every effort.
            let is_short = self.allowance == 0 && !self.has_room(1);
            let pace = if is_short { Pace::Idle } else { pace };
            if let Some(task) = self.next_task(pace, snapshot)? {
                return Ok(MaintenanceStep::Chore(self.start_job(task)));
            }
            self.choose_sparse_segment(pace);
        }
        match self.copy_live_entries()? {
            MaintenanceStep::Done if has_discarded => Ok(MaintenanceStep::More),
            step => Ok(step),
        }
    }

    /// Takes back the result of a job. A failed one loses nothing, and is tried again later.
    pub fn finish(&mut self, finished: Finished) {
        let state = &mut self.maintenance;
        state.is_job_running = false;
        self.segments.churn = u64::MAX / 2;
        if let Err(error) = finished.outcome {
            tracing::error!(%error, "the store's maintenance failed and will be tried again");
            state.is_backing_off = true;
            if let Task::Remove { segments, .. } = finished.task {
                // Remembered as dead again; a file that did go is no obstacle the next time.
                segments.iter().for_each(|id| self.segments.gain(*id, 0));
            }
            return;
        }
        match finished.task {
            Task::Index { segment, .. } => self.segments.index_written(segment),
            Task::Checkpoint { needs, .. } => {
                state.needs.swap(0, 1);
                state.needs[1] = needs;
            }
            Task::Remove { recycled, .. } => state.has_spare |= recycled.is_some(),
            Task::Spare(_) => state.has_spare = true,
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
        if self.maintenance.since_checkpoint == 0 {
            return Ok(());
        }
        let task = self.checkpoint_task(snapshot);
        self.start_job(task).run().outcome
    }

    fn start_job(&mut self, task: Task) -> Job {
        self.maintenance.is_job_running = true;
        let directory = self.directory.clone();
        Job { directory, task }
    }

    fn next_segment_size(&self) -> u64 {
        (4 * self.maintenance.segment_size).min(self.options.largest_segment)
    }

    fn roll(&mut self) -> Result<()> {
        let (closed, next_size) = (self.writer.header.id, self.next_segment_size());
        let state = &mut self.maintenance;
        let (salt, has_spare) = (state.salts.u64(..), std::mem::take(&mut state.has_spare));
        self.segments.entry(closed).size = self.writer.roll(&self.directory, salt, has_spare)?;
        self.segments.entry(closed + 1);
        self.segments.churn = u64::MAX / 2;
        (state.segment_size, state.is_backing_off) = (next_size, false);
        Ok(())
    }

    /// Every segment but the one being written.
    fn closed(&self) -> impl Iterator<Item = (u64, &Segment)> {
        let segments = self.segments.table.iter();
        (segments.map(|(id, segment)| (*id, segment))).filter(|(id, _)| *id < self.writer.header.id)
    }

    /// A tiny file counts as a small one, so that many of them are worth clearing away.
    fn cost(&self, segment: &Segment) -> u64 {
        segment.size.max(self.options.smallest_segment)
    }

    /// The least space that is worth a checkpoint or a copy.
    fn worthwhile(&self, pace: Pace) -> u64 {
        match pace {
            Pace::Busy => 2 * self.options.largest_segment,
            Pace::Idle => self.options.largest_segment / 8,
        }
    }

    fn next_task(
        &mut self,
        pace: Pace,
        snapshot: impl FnOnce(&mut Vec<u8>),
    ) -> Result<Option<Task>> {
        let active = self.writer.position();
        for (id, segment) in &mut self.segments.table {
            if segment.live_bytes == 0 && *id != active.segment {
                segment.index = None;
            }
        }
        if self.maintenance.is_backing_off {
            return Ok(None);
        }
        if let Some(task) = self.removal_task(pace) {
            return Ok(Some(task));
        }
        if let Some(task) = self.index_task(|id| id != active.segment)? {
            return Ok(Some(task));
        }
        let state = &self.maintenance;
        let dead =
            (self.closed()).filter(|(id, segment)| segment.live_bytes == 0 && state.needs(*id));
        let dead: u64 = dead.map(|(_, segment)| self.cost(segment)).sum();
        // A checkpoint waits for several times its own size, which bounds its share of all writes.
        let price = |pace| match pace {
            Pace::Busy => self.worthwhile(pace).max(4 * state.checkpoint_size),
            Pace::Idle => self.worthwhile(pace).max(state.checkpoint_size),
        };
        if state.since_checkpoint >= price(Pace::Busy) || dead >= price(pace) {
            return Ok(Some(self.checkpoint_task(snapshot)));
        }
        let wants_spare = !state.has_spare
            && active.offset as u64 >= state.segment_size / 2
            && self.writer.has_small_commits();
        let size = self.next_segment_size();
        Ok((wants_spare && self.has_room(size as usize)).then_some(Task::Spare(size)))
    }

    fn removal_task(&mut self, pace: Pace) -> Option<Task> {
        let state = &self.maintenance;
        let closed = self.closed().map(|(id, _)| id);
        let mut segments: Vec<u64> = closed.filter(|id| !state.needs(*id)).collect();
        segments.sort_unstable();
        let fits = |id: &u64| self.segments.table[id].size >= self.next_segment_size();
        let recycled = segments.iter().copied().find(fits);
        let recycled = recycled.filter(|_| !state.has_spare);
        if pace == Pace::Busy {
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
        let Some((segment, index)) = unwritten.min_by_key(|(id, _)| *id) else {
            return Ok(None);
        };
        Ok(Some(Task::Index {
            segment,
            index: Arc::clone(index),
            salt: self.segments.header(segment)?.salt,
        }))
    }

    fn checkpoint_task(&mut self, snapshot: impl FnOnce(&mut Vec<u8>)) -> Task {
        let position = self.writer.position();
        let bytes = checkpoint::begin(position, &self.lanes, snapshot);
        let live = self.closed().filter(|(_, segment)| segment.live_bytes > 0);
        let live = live.map(|(id, _)| id).collect();
        let state = &mut self.maintenance;
        state.last_checkpoint += 1;
        (state.checkpoint_size, state.since_checkpoint) = (bytes.len() as u64, 0);
        Task::Checkpoint {
            needs: Needs {
                checkpoint: state.last_checkpoint,
                tail: position.segment,
                live,
            },
            bytes,
            previous: state.needs[1].checkpoint,
        }
    }

    /// A queue that is being worked off has one sparse segment at a time, which soon dies by
    /// itself. So copying begins only when the sparse ones together waste more than that.
    fn choose_sparse_segment(&mut self, pace: Pace) {
        if self.maintenance.emptying.is_some() || self.maintenance.is_backing_off {
            return;
        }
        let sparse = || {
            self.closed().filter(|(_, segment)| {
                segment.live_bytes > 0 && 2 * segment.live_bytes < self.cost(segment)
            })
        };
        let waste = sparse().map(|(_, segment)| self.cost(segment) - segment.live_bytes);
        let sparsest = sparse()
            .min_by_key(|(id, segment)| (segment.live_bytes * 64 / self.cost(segment), *id))
            .filter(|_| waste.sum::<u64>() >= self.worthwhile(pace));
        let Some((victim, segment)) = sparsest else {
            return;
        };
        let available = self.directory.available().unwrap_or(u64::MAX);
        if available > 2 * segment.live_bytes + self.options.headroom / 4 {
            let lanes = self.lanes.logged();
            let lanes = lanes.filter(|lane| lane.extents().any(|one| one.segment == victim));
            let mut lanes: Vec<LaneId> = lanes.map(|lane| lane.id).collect();
            lanes.sort_unstable();
            self.maintenance.emptying = Some((victim, lanes));
        }
    }

    /// Copies a bounded amount, oldest first, as [`Lane::relocate`](crate::Lane::relocate) requires.
    fn copy_live_entries(&mut self) -> Result<MaintenanceStep> {
        let Some((victim, mut lanes)) = self.maintenance.emptying.take() else {
            return Ok(MaintenanceStep::Done);
        };
        let (active, budget) = (self.writer.header.id, self.options.largest_segment / 16);
        let mut outcome = Ok(());
        while let Some(&lane) = lanes.last()
            && (self.pending_bytes() as u64) < budget
            && outcome.is_ok()
        {
            match self.copy_some(victim, lane, budget) {
                Ok(0) => drop(lanes.pop()),
                copied => outcome = copied.map(drop),
            }
        }
        self.segments.growing_index(active).sort();
        match lanes.is_empty() {
            true => self.segments.churn = u64::MAX / 2,
            false => self.maintenance.emptying = Some((victim, lanes)),
        }
        outcome.map(|()| MaintenanceStep::More)
    }

    /// Returns how many entries were copied.
    fn copy_some(&mut self, victim: u64, id: LaneId, mut budget: u64) -> Result<usize> {
        let lane = self.lanes.get(id);
        let Some(&extent) = lane.extents().find(|extent| extent.segment == victim) else {
            return Ok(0);
        };
        let mut slots = Vec::new();
        let mut left = extent.live_bytes;
        lane.scan(&mut self.segments, extent.first, |slot| {
            slots.push(*slot);
            left -= u64::from(slot.length);
            budget = budget.saturating_sub(slot.length.into());
            match left.min(budget) {
                0 => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            }
        })?;
        let (lane, active) = (self.lanes.get_mut(id)?, self.writer.header.id);
        for slot in &slots {
            let entry = self.segments.read(victim, slot)?;
            let slot = self.writer.log_entry(Origin::Moved, *slot, &entry);
            self.segments.growing_index(active).push(slot);
            lane.relocate(&mut self.segments, active, &slot);
        }
        Ok(slots.len())
    }
}
