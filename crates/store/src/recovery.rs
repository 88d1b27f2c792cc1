//! Opening a store: the newest sound checkpoint, then every commit after it.
//!
//! | Found | Meaning | Done |
//! |---|---|---|
//! | The last commit is incomplete | A crash during its sync; it was never acknowledged | Its bytes are kept aside and it is cut |
//! | An entry's data is bad in an earlier commit | Damage | That entry is lost, and reported |
//! | Any other record or frame is bad there | Damage | Opening stops |
//! | A commit's number or a segment is missing | Damage | Opening stops |
//! | The newest checkpoint is bad | Damage | The one before is used, and this is reported |
//! | A file of a newer format | An upgrade | Opening stops |
//!
//! No file is changed until everything has been read. Writing then goes on in a new segment with a
//! new salt, so that nothing left over from before the crash can ever pass for a commit.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::checkpoints::Needs;
use crate::codec::Malformed;
use crate::disk::metered::MeteredDisk;
use crate::disk::{Directory, Disk};
use crate::error::{Error, Result};
use crate::format::checkpoint::{self, Position};
use crate::format::record::{self, Change, Origin, Record};
use crate::format::segment::{COMMIT_HEADER, Commit, HEADER, Header};
use crate::format::{self, Kind};
use crate::job::write_spare;
use crate::lane::{Durability, Lane, LaneId, Lanes};
use crate::maintenance::MaintenanceState;
use crate::segments::Segments;
use crate::space::Space;
use crate::writer::Writer;
use crate::{Options, Store};

const TORN_FILES_KEPT: usize = 4;

type NoteReader<'a> = &'a mut dyn FnMut(&[u8]) -> std::result::Result<(), Malformed>;

struct Recovery<'a> {
    directory: Directory,
    files: Vec<(String, u64)>,
    lanes: Lanes,
    segments: Segments,
    read_notes: NoteReader<'a>,
    position: Position,
    replayed_bytes: u64,
    space: Space,
    lost: Vec<(LaneId, u64)>,
}

/// How the last segment ends.
#[derive(Default)]
struct Ending {
    /// The last whole commit with its offset, if it was replayed.
    last_commit: Option<(usize, Vec<u8>)>,
    torn: Vec<u8>,
}

impl Store {
    /// Opens the store on this disk, or begins one if the disk is empty.
    ///
    /// `read_notes` is given the owner's last snapshot and then every later note, in order.
    pub fn open(
        mut disk: Arc<dyn Disk>,
        options: Options,
        mut read_notes: impl FnMut(&[u8]) -> std::result::Result<(), Malformed>,
    ) -> Result<Self> {
        let (files, mut space) = (Directory::new(Arc::clone(&disk)).list()?, Space::default());
        if let Some(limit) = options.max_size {
            let metered = MeteredDisk::new(disk, &files);
            space.limit = Some((limit, metered.total()));
            disk = Arc::new(metered);
        }
        let directory = Directory::new(disk);
        let mut recovery = Recovery {
            files,
            lanes: Lanes::default(),
            segments: Segments::new(directory.clone()),
            directory,
            read_notes: &mut read_notes,
            position: Position::START,
            replayed_bytes: 0,
            space,
            lost: Vec::new(),
        };
        let mut salts = fastrand::Rng::with_seed(options.seed);
        let mut maintenance = MaintenanceState::new(salts.fork(), options.smallest_segment);
        recovery.load_checkpoint(&mut maintenance)?;
        let id = match recovery.replay()? {
            Some(ending) => recovery.close_last_segment(&ending)? + 1,
            None => Position::START.segment,
        };
        recovery.remove_leftovers()?;
        maintenance.since_checkpoint = recovery.replayed_bytes;

        let header = Header {
            id,
            salt: salts.u64(..),
            first_commit: recovery.position.next_commit,
        };
        let has_spare = write_spare(&recovery.directory, options.smallest_segment).is_ok();
        let mut writer = Writer::begin(Writer::prepare(&recovery.directory, has_spare)?, header)?;
        // Logged too, so that the entry stays gone even if it reads well another time.
        for (lane, sequence) in recovery.lost.iter().copied() {
            if recovery.lanes.get_mut(lane).is_ok() {
                writer.log_change(lane, Change::Remove(sequence));
            }
        }
        let indexes = recovery.numbered(Kind::Index);
        for (id, segment) in &mut recovery.segments.table {
            segment.lacks_index = segment.index.is_none() && !indexes.contains_key(id);
        }
        recovery.segments.entry(id);
        recovery.segments.request_maintenance();
        Ok(Self {
            directory: recovery.directory,
            options,
            lanes: recovery.lanes,
            segments: recovery.segments,
            writer,
            maintenance,
            space: recovery.space,
            lost_at_opening: recovery.lost.len() as u64,
        })
    }
}

impl Recovery<'_> {
    /// The number and size of each file of this kind.
    fn numbered(&self, kind: Kind) -> BTreeMap<u64, u64> {
        let files = self.files.iter();
        (files.filter_map(|(name, size)| Some((kind.number_in(name)?, *size)))).collect()
    }

    fn load_checkpoint(&mut self, maintenance: &mut MaintenanceState) -> Result<()> {
        let segments = self.numbered(Kind::Segment);
        for (id, size) in &segments {
            self.segments.entry(*id).size = *size;
        }
        let mut damaged = None;
        for (number, size) in self.numbered(Kind::Checkpoint).into_iter().rev() {
            maintenance.last_checkpoint = maintenance.last_checkpoint.max(number);
            let name = Kind::Checkpoint.name(number);
            let bytes = format::read(&self.directory, &name)?;
            let Ok((position, lanes, notes)) = checkpoint::decode(&bytes) else {
                let file = self.directory.locate(&name);
                tracing::error!(file, "a checkpoint is damaged; trying the one before it");
                damaged.get_or_insert(name);
                continue;
            };
            let unreadable = |_| self.directory.damaged(&name, "its notes cannot be read");
            (self.read_notes)(notes).map_err(unreadable)?;
            let mut needs = Needs {
                checkpoint: number,
                size,
                tail: position.segment,
                ..Needs::default()
            };
            for extent in lanes.logged().flat_map(Lane::extents) {
                self.segments.gain(extent.segment, extent.live_bytes);
                needs.live.insert(extent.segment);
            }
            let needed = needs.live.iter().copied().chain([needs.tail]);
            if let Some(id) = needed.filter(|id| !segments.contains_key(id)).min() {
                return Err(self.missing(id));
            }
            // What the older checkpoint needs is not known, so it is taken to need everything.
            (maintenance.needs[1], maintenance.checkpoint_size) = (needs, size);
            let older = self
                .numbered(Kind::Checkpoint)
                .range(..number)
                .next_back()
                .map(|(_, size)| *size);
            maintenance.needs[0].size = older.unwrap_or(0);
            (self.position, self.lanes) = (position, lanes);
            return Ok(());
        }
        match damaged {
            Some(name) if !segments.contains_key(&Position::START.segment) => {
                Err(self.directory.damaged(
                    &name,
                    "it fails its checksum, and no older one can stand in",
                ))
            }
            _ => Ok(()),
        }
    }

    fn missing(&self, segment: u64) -> Error {
        (self.directory).damaged(&Kind::Segment.name(segment), "the file is missing")
    }

    /// Returns nothing for a store that has no segment yet.
    fn replay(&mut self) -> Result<Option<Ending>> {
        let segments = self.numbered(Kind::Segment);
        let Some(&last) = segments.keys().next_back() else {
            return Ok(None);
        };
        loop {
            let id = self.position.segment;
            if !segments.contains_key(&id) {
                return Err(self.missing(id));
            }
            let name = Kind::Segment.name(id);
            let file = format::read(&self.directory, &name)?;
            let header = self.segments.header(id)?;
            if self.position.offset > file.len() {
                return Err(self.directory.damaged(&name, "it has been cut short"));
            }
            if self.position.offset == HEADER && header.first_commit != self.position.next_commit {
                let detail = format!("commit {} cannot be read", self.position.next_commit);
                return Err(self.directory.damaged(&Kind::Segment.name(id - 1), detail));
            }
            let mut commits: Vec<Commit> = header.commits(&file, self.position.offset).collect();
            if id == last {
                let torn = self.find_torn(&file, header, &mut commits)?;
                self.apply_all(&file, header, &commits)?;
                let copy = |commit: &Commit| {
                    let bytes = file[commit.start()..commit.records.end].to_vec();
                    (commit.start(), bytes)
                };
                return Ok(Some(Ending {
                    last_commit: commits.last().map(copy),
                    torn: file[torn].to_vec(),
                }));
            }
            self.apply_all(&file, header, &commits)?;
            (self.position.segment, self.position.offset) = (id + 1, HEADER);
        }
    }

    /// Takes an incomplete last commit off the list, and returns where its bytes lie.
    fn find_torn(
        &self,
        file: &[u8],
        header: Header,
        commits: &mut Vec<Commit>,
    ) -> Result<Range<usize>> {
        let end = (commits.last()).map_or(self.position.offset, |commit| commit.records.end);
        if header.has_commit_after(file, end) {
            let detail = format!("the commit at byte {end} cannot be read, but later ones can");
            return Err(self
                .directory
                .damaged(&Kind::Segment.name(header.id), detail));
        }
        if let Some(commit) = commits.pop_if(|last| !record::is_whole(file, header, last)) {
            return Ok(commit.start()..end.min(file.len()));
        }
        // A commit whose header is gone shows by its first record, and its length is unknown.
        let mut beyond = record::records(file, header, end + COMMIT_HEADER..file.len());
        let has_begun = beyond.next().is_some_and(|record| record.is_ok());
        let used = file.iter().rposition(|byte| *byte != 0);
        Ok(end..used.filter(|_| has_begun).map_or(end, |last| last + 1))
    }

    fn apply_all(&mut self, file: &[u8], header: Header, commits: &[Commit]) -> Result<()> {
        let (name, directory) = (Kind::Segment.name(header.id), self.directory.clone());
        for commit in commits {
            if commit.number != self.position.next_commit {
                let detail = format!("commit {} is missing", self.position.next_commit);
                return Err(directory.damaged(&name, detail));
            }
            for record in record::records(file, header, commit.records.clone()) {
                let record = record.map_err(|offset| {
                    directory.damaged(&name, format!("the record at byte {offset} is unreadable"))
                })?;
                self.apply(header.id, record)?;
            }
            self.replayed_bytes += commit.records.len() as u64;
            self.position.offset = commit.records.end;
            self.position.next_commit += 1;
        }
        Ok(())
    }

    fn apply(&mut self, segment: u64, record: Record<'_>) -> Result<()> {
        let (lanes, segments) = (&mut self.lanes, &mut self.segments);
        match record {
            Record::Notes(notes) => {
                self.space.checkpoint_growth += notes.len() as u64;
                (self.read_notes)(notes).map_err(|_| {
                    (self.directory).damaged(&Kind::Segment.name(segment), "a note cannot be read")
                })?;
            }
            Record::Change(id, Change::Create) => lanes.insert(Lane::new(id, Durability::Logged)),
            Record::Change(id, Change::Drop) => lanes.drop_lane(segments, id),
            Record::Change(id, Change::Advance { sequence, time }) => {
                lanes.get_mut(id)?.advance(sequence, time);
            }
            Record::Change(id, Change::Remove(sequence)) => {
                lanes.get_mut(id)?.remove(segments, sequence)?;
            }
            Record::Change(id, Change::RemoveBefore(end)) => {
                lanes.get_mut(id)?.remove_before(segments, end)?;
            }
            // A damaged copy is found out when it is read.
            Record::Entry(Origin::Moved, slot, _) => {
                lanes.get_mut(slot.lane)?.relocate(segments, segment, &slot);
            }
            Record::Entry(Origin::New, slot, data) => {
                let lane = lanes.get_mut(slot.lane)?;
                if let Ok(entry) = data.verify(&slot) {
                    let keys = lane.key_count();
                    lane.add(segments, segment, slot, &entry);
                    if lane.key_count() > keys {
                        self.space.checkpoint_growth += checkpoint::key_size(entry.key);
                    }
                } else {
                    let file = self.directory.locate(&Kind::Segment.name(segment));
                    let (id, sequence) = slot.place();
                    tracing::error!(file, lane = id, sequence, "a damaged entry is lost");
                    lane.advance(sequence, slot.time);
                    self.lost.push((id, sequence));
                }
            }
        }
        Ok(())
    }

    /// Makes what was replayed durable and drops what was not. Returns the segment's id.
    fn close_last_segment(&mut self, ending: &Ending) -> Result<u64> {
        let Position {
            segment: id,
            offset,
            next_commit,
        } = self.position;
        if !ending.torn.is_empty() {
            let name = Kind::Torn.name(next_commit);
            let kept = self.directory.create(&name).and_then(|file| {
                file.write(&ending.torn, 0)?;
                file.sync()
            });
            let (file, is_kept) = (self.directory.locate(&name), kept.is_ok());
            tracing::warn!(file, is_kept, "cut a last commit that was never completed");
        }
        let file = self.directory.open(&Kind::Segment.name(id))?;
        // The last commit may be only in the system's cache, and after a failed sync not even
        // marked as unwritten. Writing it again is the one way to be sure.
        if let Some((start, bytes)) = &ending.last_commit {
            file.write(bytes, *start as u64)?;
        }
        file.truncate(offset as u64)?;
        file.sync()?;
        // So may the names of files. The next segment must not outlive the name of this one.
        self.directory.sync()?;
        self.segments.entry(id).size = offset as u64;
        Ok(id)
    }

    fn remove_leftovers(&self) -> Result<()> {
        let torn = self.numbered(Kind::Torn).into_keys().rev();
        let old_torn = (torn.skip(TORN_FILES_KEPT)).map(|number| Kind::Torn.name(number));
        let is_left_over = |name: &&String| {
            let is_orphan = |id| !self.segments.table.contains_key(&id);
            name.ends_with(".tmp") || Kind::Index.number_in(name).is_some_and(is_orphan)
        };
        let names = self.files.iter().map(|(name, _)| name);
        (names.filter(is_left_over).cloned().chain(old_torn))
            .try_for_each(|name| self.directory.remove(&name))
    }
}
