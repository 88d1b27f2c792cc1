//! Gathers a checkpoint a step at a time, so that no step follows the number of lanes.
//!
//! It describes the position at which it began. Whatever changes after that is saved first.

use foldhash::HashSet;

use crate::format::checkpoint;
use crate::job::Task;
use crate::{Notes, Snapshot, Store};

/// The segments that opening from one checkpoint would read.
#[derive(Default)]
pub(crate) struct Needs {
    /// The checkpoint's number, which is zero for the start of the log.
    pub(crate) checkpoint: u64,
    /// The size of its file.
    pub(crate) size: u64,
    /// How much of the log it saves the next open from replaying.
    pub(crate) replay_bytes: u64,
    /// Every segment from this one on.
    pub(crate) tail: u64,
    /// And these, which held live entries.
    pub(crate) live: HashSet<u64>,
}

impl Needs {
    pub(crate) fn includes(&self, segment: u64) -> bool {
        segment >= self.tail || self.live.contains(&segment)
    }
}

pub(crate) struct Gathering {
    needs: Needs,
    /// The estimate of growth that it replaces.
    growth: u64,
    /// Set once all lanes are saved.
    lanes: Option<Snapshot>,
}

impl Store {
    /// Every change must be durable.
    pub(crate) fn begin_checkpoint(&mut self, notes: &mut impl Notes) {
        let (position, lanes) = (self.writer.position(), &mut self.lanes);
        lanes.begin_saving(checkpoint::begin(
            position,
            lanes.last_id,
            lanes.logged_count(),
        ));
        notes.begin();
        let live = self.closed().filter(|(_, segment)| segment.live_bytes > 0);
        let needs = Needs {
            replay_bytes: self.maintenance.since_checkpoint,
            tail: position.segment,
            live: live.map(|(id, _)| id).collect(),
            ..Needs::default()
        };
        self.maintenance.gathering = Some(Gathering {
            needs,
            growth: self.space.checkpoint_growth,
            lanes: None,
        });
    }

    /// Saves this many lanes, or parts of the owner's. Returns the task that writes the checkpoint
    /// once it is whole. If the disk has no space for it, maintenance pauses instead.
    pub(crate) fn gather_checkpoint(
        &mut self,
        count: usize,
        notes: &mut impl Notes,
    ) -> Option<Task> {
        let lanes = &mut self.maintenance.gathering.as_mut()?.lanes;
        if lanes.is_none() {
            *lanes = Some(self.lanes.save_some(count)?);
        }
        let notes = notes.save_some(count)?;
        let Gathering {
            mut needs,
            growth,
            lanes,
        } = self.maintenance.gathering.take()?;
        let mut snapshot = lanes?;
        snapshot.append(notes);
        // With little space left, an estimate that errs upwards would hold too much of it back.
        if self.uncommitted_space() < self.nearly_full_below() + 3 * snapshot.max_size() {
            snapshot = snapshot.into_bytes().into();
        }
        let size = snapshot.max_size();
        if !self.job_fits(size) {
            tracing::error!(size, "the disk has no space for a checkpoint");
            self.maintenance.is_backing_off = true;
            return None;
        }
        self.maintenance.checkpoint_size = size;
        self.space.checkpoint_growth -= growth;
        self.space.running_checkpoint = Some((size, self.uncommitted_space()));
        let state = &mut self.maintenance;
        state.last_checkpoint += 1;
        state.since_checkpoint -= needs.replay_bytes;
        (needs.checkpoint, needs.size) = (state.last_checkpoint, size);
        Some(Task::Checkpoint {
            needs,
            snapshot,
            previous: state.needs[1].checkpoint,
        })
    }
}
