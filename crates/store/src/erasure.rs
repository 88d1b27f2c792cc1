//! Erasure: leaving no file that holds anything which has been removed.
//!
//! Any segment may hold removed entries, notes about them, or the stale bytes of a recycled file. So
//! the log goes on in a fresh file, every older segment is emptied, and none of them is recycled. A
//! segment goes only once both checkpoints are younger, so those are replaced too.

use crate::Store;
use crate::error::Result;
use crate::format::{Kind, SPARE};
use crate::segments::Segment;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Erasure {
    #[default]
    None,
    Asked,
    /// The segments before this one must go.
    Before(u64),
}

impl Erasure {
    pub(crate) fn covers(self, segment: u64) -> bool {
        match self {
            Self::None => false,
            Self::Asked => true,
            Self::Before(first_kept) => segment < first_kept,
        }
    }
}

impl Store {
    /// Has maintenance rewrite the whole store, so that no file holds what has been removed so far.
    /// A restart forgets this.
    pub fn begin_erasure(&mut self) {
        self.maintenance.erasure = Erasure::Asked;
        self.resume_maintenance();
    }

    /// How many bytes the erasure has yet to copy, or `None` if none is under way.
    pub fn erasure_left(&self) -> Option<u64> {
        (self.is_erasing()).then(|| self.to_erase().map(|(_, one)| one.live_bytes).sum())
    }

    pub(crate) fn is_erasing(&self) -> bool {
        self.maintenance.erasure != Erasure::None
    }

    fn to_erase(&self) -> impl Iterator<Item = (u64, &Segment)> {
        (self.closed()).filter(|(id, _)| self.maintenance.erasure.covers(*id))
    }

    /// Every change must be durable, and no job running.
    pub(crate) fn advance_erasure(&mut self) -> Result<()> {
        match self.maintenance.erasure {
            Erasure::Asked => {
                self.maintenance.has_spare = false;
                self.directory.remove(SPARE)?;
                for number in self.directory.numbered(Kind::Torn)? {
                    self.directory.remove(&Kind::Torn.name(number))?;
                }
                self.roll()?;
                self.maintenance.erasure = Erasure::Before(self.writer.header.id);
            }
            Erasure::Before(_) if self.to_erase().next().is_none() => {
                self.directory.sync()?;
                self.maintenance.erasure = Erasure::None;
            }
            _ => {}
        }
        Ok(())
    }

    /// The oldest segment that must be emptied, if its copy fits on the disk.
    pub(crate) fn next_to_erase(&self) -> Option<u64> {
        let live = self.to_erase().filter(|(_, one)| one.live_bytes > 0);
        let (id, segment) = live.min_by_key(|(id, _)| *id)?;
        self.copy_fits(segment).then_some(id)
    }

    /// Whether only a checkpoint can take the erasure further.
    pub(crate) fn erasure_needs_checkpoint(&self) -> bool {
        self.next_to_erase().is_none() && self.to_erase().any(|(_, one)| one.live_bytes == 0)
    }
}
