//! One pass over every segment, which resumes at the next sound frame after damage.
//!
//! That is safe because every frame's checksum is seeded with its own offset and the segment's
//! secret salt: bytes that merely look like a record do not pass for one.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Place, RepairScan};
use crate::disk::{Directory, Disk};
use crate::error::Result;
use crate::format::checkpoint::{self, Position};
use crate::format::record::{self, Change, Origin, Record};
use crate::format::segment::{COMMIT_HEADER, Commit, HEADER, Header};
use crate::format::{self, Kind};

struct Scan<'a> {
    found: RepairScan,
    read_notes: &'a mut dyn FnMut(&[u8]),
    /// The checkpoint's position. The log before it only supplies the entries' data.
    start: Position,
    next_commit: u64,
}

impl RepairScan {
    /// Reads the store on this disk. `read_notes` gets those of the owner's notes that are sound.
    pub fn scan(disk: Arc<dyn Disk>, mut read_notes: impl FnMut(&[u8])) -> Result<Self> {
        let directory = Directory::new(disk);
        let segments = directory.numbered(Kind::Segment)?;
        let mut scan = Scan {
            found: Self {
                directory,
                headers: BTreeMap::new(),
                lanes: BTreeMap::new(),
                last_lane: 0,
                damage: Vec::new(),
                has_lost_changes: false,
            },
            read_notes: &mut read_notes,
            start: Position::START,
            next_commit: Position::START.next_commit,
        };
        let mut needed = scan.load_checkpoint()?;
        let newest = segments.last().copied().unwrap_or(0);
        needed.extend([scan.start.segment]);
        needed.extend(
            segments
                .iter()
                .filter(|id| **id > scan.start.segment)
                .map(|id| id - 1),
        );
        needed.sort_unstable();
        needed.dedup();
        for id in needed.iter().filter(|id| !segments.contains(id)) {
            scan.report(&Kind::Segment.name(*id), "the file is missing");
            scan.found.has_lost_changes |= *id >= scan.start.segment;
        }
        for id in segments {
            if id >= scan.start.segment || needed.binary_search(&id).is_ok() {
                scan.read_segment(id, id == newest)?;
            }
        }
        Ok(scan.found)
    }
}

impl Scan<'_> {
    fn report(&mut self, name: &str, what: impl std::fmt::Display) {
        let file = self.found.directory.locate(name);
        self.found.damage.push(format!("{file}: {what}"));
    }

    fn report_lost_changes(&mut self, segment: u64, what: String) {
        self.report(&Kind::Segment.name(segment), what);
        self.found.has_lost_changes = true;
    }

    /// Returns the segments in which the checkpoint has live entries.
    fn load_checkpoint(&mut self) -> Result<Vec<u64>> {
        for number in (self.found.directory.numbered(Kind::Checkpoint)?.into_iter()).rev() {
            let name = Kind::Checkpoint.name(number);
            let bytes = format::read(&self.found.directory, &name)?;
            let Ok((position, lanes, notes)) = checkpoint::decode(&bytes) else {
                self.report(&name, "it fails its checksum");
                continue;
            };
            (self.read_notes)(notes);
            (self.start, self.next_commit) = (position, position.next_commit);
            self.found.last_lane = lanes.last_id;
            let mut segments = Vec::new();
            for lane in lanes.logged() {
                let found = self.found.lane(lane.id);
                (found.last_sequence, found.last_time) = (lane.last_sequence(), lane.last_time());
                let live = lane.runs().flat_map(|(first, last)| first..=last);
                found.entries = live.map(|sequence| (sequence, None)).collect();
                segments.extend(lane.extents().map(|extent| extent.segment));
            }
            return Ok(segments);
        }
        Ok(Vec::new())
    }

    fn read_segment(&mut self, id: u64, is_newest: bool) -> Result<()> {
        let name = Kind::Segment.name(id);
        let file = format::read(&self.found.directory, &name)?;
        let header = Header::decode(&file).ok().filter(|header| header.id == id);
        if header.is_none() {
            self.report(&name, "its header cannot be read");
        }
        let Some(header) = header.or_else(|| Header::from_first_commit(id, &file)) else {
            self.found.has_lost_changes |= id >= self.start.segment;
            return Ok(());
        };
        self.found.headers.insert(id, header);
        if id > self.start.segment {
            self.expect_commit(id, header.first_commit);
        } else if id == self.start.segment && file.len() < self.start.offset {
            self.report_lost_changes(id, "it has been cut short".to_owned());
        }
        let mut commits = Vec::new();
        let mut offset = HEADER;
        while let Some(commit) = header.commit_after(&file, offset) {
            // The records of a commit whose own header is damaged can still be read.
            if commit.start() > offset + COMMIT_HEADER {
                let records = offset + COMMIT_HEADER..commit.start();
                commits.push((None, records));
            }
            offset = commit.records.end;
            commits.push((Some(commit.number), commit.records));
        }
        // A crash may have torn the last commit. It was never acknowledged, so it is no loss.
        let torn = commits.pop_if(|(number, records)| {
            let commit = Commit {
                number: number.unwrap_or(0),
                records: records.clone(),
            };
            is_newest
                && self.is_replayed(id, records.start)
                && !record::is_whole(&file, header, &commit)
        });
        // The same goes for a commit whose header is gone, unless a later segment follows it.
        if !is_newest || !self.is_replayed(id, offset) {
            commits.push((None, offset + COMMIT_HEADER..file.len()));
        }
        for (number, records) in commits {
            if let Some(number) = number.filter(|_| self.is_replayed(id, records.start)) {
                self.expect_commit(id, number);
                self.next_commit += 1;
            }
            self.read_records(&file, header, records, number.is_some());
        }
        // Its number still shows whether the commit before it is missing.
        if let Some((Some(number), _)) = torn {
            self.expect_commit(id, number);
        }
        Ok(())
    }

    fn is_replayed(&self, segment: u64, offset: usize) -> bool {
        (segment, offset) >= (self.start.segment, self.start.offset)
    }

    fn expect_commit(&mut self, segment: u64, number: u64) {
        let expected = std::mem::replace(&mut self.next_commit, number);
        if number != expected {
            let what = format!("the log goes on at commit {number}, where {expected} was expected");
            self.report_lost_changes(segment, what);
        }
    }

    /// Unless `is_framed`, the stretch may hold no records at all.
    fn read_records(
        &mut self,
        file: &[u8],
        header: Header,
        stretch: std::ops::Range<usize>,
        is_framed: bool,
    ) {
        let (mut offset, end) = (stretch.start, stretch.end.min(file.len()));
        let begins_replayed = self.is_replayed(header.id, stretch.start);
        let mut first_bad = (stretch.end > file.len()).then_some(end);
        while offset < end {
            match record::decode(&file[offset..end], &header, offset) {
                Ok((record, length)) => {
                    let is_replayed = self.is_replayed(header.id, offset);
                    // A checkpoint lies between commits, so it was written for another file.
                    if is_replayed != begins_replayed && !self.found.has_lost_changes {
                        let what = format!("it does not match the checkpoint at byte {offset}");
                        self.report_lost_changes(header.id, what);
                    }
                    self.take(header.id, record, is_replayed);
                    offset += length;
                }
                Err(_) if !is_framed && offset == stretch.start => return,
                Err(_) => {
                    first_bad.get_or_insert(offset);
                    offset += 1;
                }
            }
        }
        if let Some(bad) = first_bad.filter(|bad| is_framed && self.is_replayed(header.id, *bad)) {
            self.report_lost_changes(header.id, format!("the record at byte {bad} is unreadable"));
        }
    }

    /// Opening looks up each entry that the log's tail removes or moves. So an unreadable one can
    /// stop it, even though that entry's data is no longer needed.
    fn check_replaced(&mut self, segment: u64, record: &Record<'_>) {
        let (id, sequences) = match *record {
            Record::Entry(Origin::Moved, slot, _) => (slot.lane, slot.sequence..=slot.sequence),
            Record::Change(id, Change::Remove(sequence)) => (id, sequence..=sequence),
            Record::Change(id, Change::RemoveBefore(end)) => (id, 0..=end.saturating_sub(1)),
            _ => return,
        };
        let lane = self.found.lanes.get(&id);
        let mut entries = lane
            .into_iter()
            .flat_map(|lane| lane.entries.range(sequences.clone()));
        if let Some((sequence, _)) = entries.find(|(_, place)| place.is_none()) {
            let what =
                format!("it removes or moves entry {sequence} of lane {id}, which is damaged");
            self.report(&Kind::Segment.name(segment), what);
        }
    }

    fn take(&mut self, segment: u64, record: Record<'_>, is_replayed: bool) {
        if is_replayed && self.found.damage.is_empty() {
            self.check_replaced(segment, &record);
        }
        let found = &mut self.found;
        match record {
            Record::Entry(origin, slot, data) => {
                let place = data.verify(&slot).ok().map(|_| Place {
                    segment,
                    offset: slot.offset,
                    length: slot.length,
                });
                // A copy of an entry from a lost part of the log is the only one left.
                let is_known = (found.lanes.get(&slot.lane))
                    .is_some_and(|lane| slot.sequence <= lane.last_sequence);
                if is_replayed && (origin == Origin::New || !is_known || found.has_lost_changes) {
                    found.spend(slot.lane, slot.sequence.saturating_sub(1));
                    let lane = found.lane(slot.lane);
                    lane.last_sequence = lane.last_sequence.max(slot.sequence);
                    lane.last_time = lane.last_time.max(slot.time);
                    lane.entries.entry(slot.sequence).or_default();
                }
                let lane = found.lanes.get_mut(&slot.lane);
                if let Some(known) = lane.and_then(|lane| lane.entries.get_mut(&slot.sequence)) {
                    *known = place.or(*known);
                }
            }
            _ if !is_replayed => {}
            Record::Notes(notes) => (self.read_notes)(notes),
            Record::Change(id, Change::Create) => drop(found.lane(id)),
            Record::Change(id, Change::Drop) => found.discard(id),
            Record::Change(id, Change::Advance { sequence, time }) => {
                let lane = found.lane(id);
                (lane.last_sequence, lane.last_time) = (lane.last_sequence.max(sequence), time);
            }
            Record::Change(id, Change::Remove(sequence)) => {
                found.spend(id, sequence);
                found.lane(id).entries.remove(&sequence);
            }
            Record::Change(id, Change::RemoveBefore(end)) => {
                let lane = found.lane(id);
                lane.entries = lane.entries.split_off(&end);
                lane.unknown.retain(|run| *run.end() >= end);
            }
        }
    }
}
