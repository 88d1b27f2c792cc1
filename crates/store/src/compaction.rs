//! Empties sparse segments, by copying their live entries to the end of the log.

use std::ops::ControlFlow;

use foldhash::HashSet;

use crate::error::{Error, Result};
use crate::format::record::Origin;
use crate::maintenance::Urgency;
use crate::segments::Segment;
use crate::windows::Access;
use crate::{LaneId, MaintenanceStep, Store};

/// The most lanes that one step looks at.
const LANES_PER_STEP: usize = 4096;

#[derive(Default)]
pub(crate) struct Compaction {
    /// The segment being emptied, and the first lane that may still have entries in it.
    pub(crate) current: Option<(u64, LaneId)>,
    /// Segments that could not be read. They are tried again after all others.
    postponed: HashSet<u64>,
}

impl Store {
    /// A queue that is being worked off has one sparse segment at a time, which soon dies by
    /// itself. So copying begins only when the sparse ones together waste more than that.
    pub(crate) fn choose_sparse_segment(&mut self, urgency: Urgency) {
        if self.maintenance.compaction.current.is_some() || !self.options.compacts {
            return;
        } else if let Some(source) = self.next_to_erase() {
            self.maintenance.compaction.current = Some((source, 0));
            return;
        }
        // On a full disk it is worth copying seven bytes to free one.
        let most_live_eighths = if urgency == Urgency::DiskFull { 7 } else { 4 };
        let is_sparse = |(_, segment): &(u64, &Segment)| {
            segment.live_bytes > 0
                && 8 * segment.live_bytes < most_live_eighths * self.cost(segment)
        };
        let sparse = || self.closed().filter(is_sparse);
        let waste = sparse().map(|(_, segment)| self.cost(segment) - segment.live_bytes);
        if waste.sum::<u64>() < self.least_gain(urgency) {
            return;
        }
        let postponed = &self.maintenance.compaction.postponed;
        let fits = |(_, segment): &(u64, &Segment)| self.copy_fits(segment);
        let sparsest = sparse().filter(fits).min_by_key(|(id, segment)| {
            let density = segment.live_bytes * 64 / self.cost(segment);
            (postponed.contains(id), density, *id)
        });
        let Some((source, _)) = sparsest else {
            return;
        };
        let compaction = &mut self.maintenance.compaction;
        if compaction.postponed.contains(&source) {
            compaction.postponed.clear();
        }
        compaction.current = Some((source, 0));
    }

    pub(crate) fn copy_fits(&self, segment: &Segment) -> bool {
        // A small entry's slot in the index is as large as its record.
        self.physical_space() > 2 * segment.live_bytes + self.options.headroom / 16
    }

    /// Copies a bounded amount, oldest first, as [`Lane::relocate`](crate::Lane::relocate) requires.
    pub(crate) fn copy_live_entries(&mut self) -> Result<MaintenanceStep> {
        let Some((source, from)) = self.maintenance.compaction.current.take() else {
            return Ok(MaintenanceStep::Done);
        };
        let (active, budget) = (self.writer.header.id, self.options.largest_segment / 16);
        if self.physical_space() < 2 * budget {
            // Other writes have taken the space that this was begun with.
            return Ok(MaintenanceStep::Done);
        }
        let (mut next, mut outcome) = (self.lanes.next_logged(from), Ok(()));
        let mut visits_left = LANES_PER_STEP;
        while let Some(lane) = next
            && (self.pending_bytes() as u64) < budget
            && outcome.is_ok()
            && visits_left > 0
        {
            match self.copy_from_lane(source, lane, budget) {
                Ok(0) => (next, visits_left) = (self.lanes.next_logged(lane + 1), visits_left - 1),
                copied => outcome = copied.map(drop),
            }
        }
        self.segments.growing_index(active).sort();
        let compaction = &mut self.maintenance.compaction;
        match (&outcome, next) {
            (_, None) => self.segments.request_maintenance(),
            (Ok(()) | Err(Error::DamagedEntry { .. }), Some(lane)) => {
                compaction.current = Some((source, lane));
            }
            (Err(_), _) => drop(compaction.postponed.insert(source)),
        }
        outcome.map(|()| MaintenanceStep::More)
    }

    /// Returns how many entries were copied.
    fn copy_from_lane(&mut self, source: u64, id: LaneId, mut budget: u64) -> Result<usize> {
        let lane = self.lanes.get(id);
        let Some(&extent) = lane.extents().find(|extent| extent.segment == source) else {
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
            let entry = self.segments.read(source, slot, Access::Repeated)?;
            let slot = self.writer.log_entry(Origin::Moved, *slot, &entry);
            self.segments.growing_index(active).push(slot);
            lane.relocate(&mut self.segments, active, &slot);
            self.space.entry_added();
            self.space.duplicated += u64::from(slot.length);
        }
        Ok(slots.len())
    }
}
