//! Reads everything that a store still holds, however damaged, and can write it to a new one.
//!
//! Unlike recovery it never stops at damage and never changes a file. It needs no index, and takes
//! about 50 bytes of memory for each entry.

mod scan;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::disk::{Directory, Disk};
use crate::error::{Error, Result};
use crate::format::Kind;
use crate::format::record::{self, Record};
use crate::format::segment::Header;
use crate::lane::{Durability, Lane};
use crate::{LaneId, MaintenanceStep, Options, Pace, Store};

/// The result of reading a whole store.
pub struct RepairScan {
    directory: Directory,
    headers: BTreeMap<u64, Header>,
    lanes: BTreeMap<LaneId, FoundLane>,
    last_lane: LaneId,
    damage: Vec<String>,
    has_lost_changes: bool,
}

#[derive(Default)]
struct FoundLane {
    last_sequence: u64,
    last_time: i64,
    /// The live entries. One has no place if no sound copy of it was found.
    entries: BTreeMap<u64, Option<Place>>,
    /// Sequences that were given out in a part of the log that cannot be read.
    unknown: Vec<RangeInclusive<u64>>,
}

#[derive(Clone, Copy)]
struct Place {
    segment: u64,
    offset: u32,
    length: u32,
}

impl RepairScan {
    /// What is wrong with the files, apart from the data of single entries.
    pub fn damage(&self) -> &[String] {
        &self.damage
    }

    /// Whether removals or notes may be missing, since part of the log cannot be read.
    pub fn has_lost_changes(&self) -> bool {
        self.has_lost_changes
    }

    /// Every lane, with how many sound entries it has.
    pub fn lanes(&self) -> impl Iterator<Item = (LaneId, u64)> {
        let count = |lane: &FoundLane| lane.entries.values().flatten().count() as u64;
        self.lanes.iter().map(move |(id, lane)| (*id, count(lane)))
    }

    /// The sequences of a lane that are, or may have been, live and cannot be read.
    pub fn lost(&self, id: LaneId) -> Vec<RangeInclusive<u64>> {
        let Some(lane) = self.lanes.get(&id) else {
            return Vec::new();
        };
        let unread = lane.entries.iter().filter(|(_, place)| place.is_none());
        let mut runs: Vec<_> = unread.map(|(sequence, _)| *sequence..=*sequence).collect();
        runs.extend(lane.unknown.iter().cloned());
        runs.sort_by_key(|run| *run.start());
        runs.dedup_by(|next, run| {
            let is_adjacent = *next.start() == run.end() + 1;
            *run = *run.start()..=*if is_adjacent { next.end() } else { run.end() };
            is_adjacent
        });
        runs
    }

    /// Makes sure that the lane exists, and that it never gives out this sequence again.
    pub fn spend(&mut self, id: LaneId, sequence: u64) {
        let lane = self.lane(id);
        if sequence > lane.last_sequence {
            lane.unknown.push(lane.last_sequence + 1..=sequence);
            lane.last_sequence = sequence;
        }
    }

    /// Leaves a lane out.
    pub fn discard(&mut self, id: LaneId) {
        self.lanes.remove(&id);
    }

    fn lane(&mut self, id: LaneId) -> &mut FoundLane {
        self.last_lane = self.last_lane.max(id);
        self.lanes.entry(id).or_default()
    }

    /// Writes a new store on the empty `target`, with `notes` as the owner's state. It is whole
    /// only once this has succeeded.
    pub fn write(&self, target: Arc<dyn Disk>, options: Options, notes: &[u8]) -> Result<()> {
        let mut store = Store::open(target, options, |_| Ok(()))?;
        let (mut file, mut bytes) = (None, Vec::new());
        for (&id, lane) in &self.lanes {
            store.add_lane(Lane::new(id, Durability::Logged));
            for (sequence, place) in &lane.entries {
                let Some(place) = place else { continue };
                let name = Kind::Segment.name(place.segment);
                let (_, source) = match file.take() {
                    Some(open @ (segment, _)) if segment == place.segment => file.insert(open),
                    _ => file.insert((place.segment, self.directory.open(&name)?)),
                };
                source.read(&mut bytes, place.offset.into(), place.length as usize)?;
                let decoded =
                    record::decode(&bytes, &self.headers[&place.segment], place.offset as usize);
                let entry = match decoded {
                    Ok((Record::Entry(_, slot, data), _)) => data.verify(&slot).ok(),
                    _ => None,
                };
                let entry = entry.ok_or_else(|| {
                    self.directory
                        .damaged(&name, "it changed while it was read")
                })?;
                store.advance(id, sequence - 1, entry.time)?;
                store.append(id, &entry)?;
                if store.pending_bytes() >= 1 << 20 {
                    commit_and_maintain(&mut store)?;
                }
            }
            store.advance(id, lane.last_sequence, lane.last_time)?;
        }
        store.lanes.last_id = store.lanes.last_id.max(self.last_lane);
        store.notes().extend_from_slice(notes);
        store.close(|out| out.extend_from_slice(notes))
    }
}

fn commit_and_maintain(store: &mut Store) -> std::result::Result<(), Error> {
    loop {
        store.commit()?;
        match store.maintain(Pace::Busy, |_| {})? {
            MaintenanceStep::Done => return Ok(()),
            MaintenanceStep::More => {}
            MaintenanceStep::Chore(job) => store.finish(job.run()),
        }
    }
}
