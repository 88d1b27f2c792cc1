//! All lanes of a store, and saving them for a checkpoint while they go on changing.
//!
//! Invariant: while a checkpoint is gathered, a lane is saved before it first changes. Every way to
//! a mutable lane goes through [`Lanes::get_mut`].

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::discarded::Discarded;
use super::{Lane, LaneId};
use crate::Snapshot;
use crate::error::{Error, Result};
use crate::segments::Segments;

#[derive(Default)]
pub(crate) struct Lanes {
    by_id: HashMap<LaneId, Box<Lane>>,
    /// Unlike the map, it can be walked a part at a time.
    logged: BTreeSet<LaneId>,
    pub(crate) last_id: LaneId,
    /// What a lane that does not exist reads as.
    nothing: Lane,
    pub(super) discarded: Discarded,
    /// Counts the checkpoints that have begun.
    round: u32,
    /// The lanes that have been saved for the current one, and the first that may not have been.
    saving: Option<(Snapshot, LaneId)>,
}

impl Lanes {
    #[inline]
    pub(crate) fn get(&self, id: LaneId) -> &Lane {
        self.by_id.get(&id).map_or(&self.nothing, Box::as_ref)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: LaneId) -> Result<&mut Lane> {
        let Some(lane) = self.by_id.get_mut(&id) else {
            return Err(Error::NoLane(id));
        };
        if let Some((snapshot, _)) = &mut self.saving
            && std::mem::replace(&mut lane.saved_in, self.round) != self.round
            && lane.is_logged()
        {
            lane.encode(snapshot);
        }
        Ok(lane)
    }

    pub(crate) fn logged(&self) -> impl Iterator<Item = &Lane> {
        self.logged.iter().map(|id| self.get(*id))
    }

    pub(crate) fn logged_count(&self) -> usize {
        self.logged.len()
    }

    /// The first logged lane whose id is no less than `from`.
    pub(crate) fn next_logged(&self, from: LaneId) -> Option<LaneId> {
        self.logged.range(from..).next().copied()
    }

    pub(crate) fn insert(&mut self, mut lane: Lane) {
        self.last_id = self.last_id.max(lane.id);
        lane.saved_in = self.round;
        self.logged.extend(lane.is_logged().then_some(lane.id));
        self.by_id.insert(lane.id, Box::new(lane));
    }

    pub(crate) fn drop_lane(&mut self, segments: &mut Segments, id: LaneId) {
        if self.get_mut(id).is_ok()
            && let Some(mut lane) = self.by_id.remove(&id)
        {
            self.logged.remove(&id);
            lane.extents.clear(segments);
            self.discarded.take_from(&mut lane);
        }
    }

    /// Call it before [`Lane::remove_before`]. If that will empty a large lane, its memory is then
    /// left for [`Self::free_discarded`].
    pub(crate) fn prepare_removal_before(&mut self, id: LaneId, end: u64) {
        if self.get_mut(id).is_ok_and(|lane| lane.next(end).is_none())
            && let Some(lane) = self.by_id.get_mut(&id)
        {
            self.discarded.take_from(lane);
        }
    }

    /// Frees a part of what dropped and emptied lanes held, and returns whether more is left.
    pub(crate) fn free_discarded(&mut self) -> bool {
        self.discarded.free_some()
    }

    /// The logged lanes, as they are now, will be appended to `snapshot`.
    pub(crate) fn begin_saving(&mut self, snapshot: Snapshot) {
        self.round = self.round.wrapping_add(1);
        self.saving = Some((snapshot, 0));
    }

    /// Saves this many more lanes. Returns the snapshot once none is left.
    pub(crate) fn save_some(&mut self, count: usize) -> Option<Snapshot> {
        let (_, mut from) = *self.saving.as_ref()?;
        for _ in 0..count {
            let Some(id) = self.next_logged(from) else {
                return self.saving.take().map(|(snapshot, _)| snapshot);
            };
            drop(self.get_mut(id));
            from = id + 1;
        }
        self.saving.as_mut()?.1 = from;
        None
    }
}
