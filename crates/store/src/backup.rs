//! Copies a store, even one that another process is writing to.
//!
//! The copy is the newest checkpoint and the segments that it needs, so it opens to the state at
//! some commit after the copying began. No lock is needed: committed bytes never change, and a
//! segment that is reclaimed meanwhile only means starting again from a newer checkpoint.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::disk::{Directory, Disk};
use crate::error::Result;
use crate::format::checkpoint::{self, Position};
use crate::format::segment::{HEADER, Header};
use crate::format::{self, Kind};
use crate::lane::Lane;

const ATTEMPTS: usize = 100;

/// Copies the store on `source` to the empty `target`, and returns the size of the copy.
pub fn back_up(source: Arc<dyn Disk>, target: Arc<dyn Disk>) -> Result<u64> {
    let mut copy = Copy {
        source: Directory::new(source),
        target: Directory::new(target),
        finished: BTreeSet::new(),
    };
    for _ in 1..ATTEMPTS {
        match copy.attempt() {
            Err(error) if error.is_not_found() => {}
            outcome => return outcome,
        }
    }
    copy.attempt()
}

struct Copy {
    source: Directory,
    target: Directory,
    /// Segments that were copied after they had been closed.
    finished: BTreeSet<u64>,
}

impl Copy {
    fn attempt(&mut self) -> Result<u64> {
        let (mut needed, mut tail) = (BTreeSet::new(), Position::START.segment);
        let mut kept = BTreeSet::new();
        // A damaged checkpoint is passed over, as it is at start-up.
        for number in self.source.numbered(Kind::Checkpoint)?.into_iter().rev() {
            let name = Kind::Checkpoint.name(number);
            let bytes = format::read(&self.source, &name)?;
            if let Ok((position, lanes, _)) = checkpoint::decode(&bytes) {
                needed.extend(lanes.logged().flat_map(Lane::extents).map(|at| at.segment));
                tail = position.segment;
                self.write(&name, &bytes)?;
                kept.insert(name);
                break;
            }
        }
        let newest = self.source.numbered(Kind::Segment)?.pop_last();
        let newest = newest.unwrap_or(0).max(tail);
        needed.extend(tail..=newest);
        for id in needed {
            if !self.finished.contains(&id) {
                self.write(&Kind::Segment.name(id), &self.committed_part(id)?)?;
                self.finished.extend((id < newest).then_some(id));
            }
            kept.insert(Kind::Segment.name(id));
        }
        let mut size = 0;
        for (name, length) in self.target.list()? {
            match kept.contains(&name) {
                true => size += length,
                false => self.target.remove(&name)?,
            }
        }
        self.target.sync().map(|()| size)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let file = self.target.create(name)?;
        file.write(bytes, 0)?;
        file.sync()
    }

    /// A read is not atomic: it can see a commit in part and the next one whole. So one read finds
    /// where the commits end, and a second takes their bytes, of which only the last commit's can
    /// still be incomplete, as after a crash.
    fn committed_part(&self, id: u64) -> Result<Vec<u8>> {
        let name = Kind::Segment.name(id);
        let end_of = |bytes: &[u8], header: Header| {
            let last = header.commits(bytes, HEADER).last();
            last.map_or(HEADER, |commit| commit.records.end)
        };
        let first = format::read(&self.source, &name)?;
        let mut second = self.source.open(&name)?.read_all()?;
        // A reclaimed segment is renamed before its file is used again.
        self.source.open(&name)?;
        let header = Header::decode(&second);
        let header = header.map_err(|_| self.source.damaged(&name, "its header cannot be read"))?;
        let end = end_of(&first, header);
        let is_damaged = header.has_commit_after(&first, end) && end_of(&second, header) == end;
        // What lies behind damage is kept for a repair. Otherwise only stale bytes follow.
        if !is_damaged {
            second.truncate(end);
        }
        Ok(second)
    }
}
