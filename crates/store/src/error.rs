//! What can go wrong, in words for an operator.

use std::io;

use crate::LaneId;

/// Why the store could not do something.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system refused a file operation.
    #[error("cannot {action} {file}: {cause}")]
    Io {
        /// What was tried.
        action: &'static str,
        /// On which file.
        file: String,
        /// What the system said.
        cause: io::Error,
    },
    /// Another process has the directory open.
    #[error("{0} is locked: another process is using this store")]
    Locked(String),
    /// A later release wrote the store. Nothing was changed.
    #[error("{file} has store format {version}, which is newer than this program; upgrade it")]
    NewerFormat {
        /// The file that says so.
        file: String,
        /// Its format.
        version: u32,
    },
    /// Records that the store's state depends on cannot be read. Nothing was changed.
    #[error(
        "{file} is damaged: {detail}. Restore a backup, or save what can be read with \
         `buslane store repair`"
    )]
    Damaged {
        /// The damaged file.
        file: String,
        /// What is wrong with it.
        detail: String,
    },
    /// One entry fails its checksum. The rest of the store is sound, and the owner should remove
    /// the entry.
    #[error("entry {sequence} of lane {lane} in {file} is damaged")]
    DamagedEntry {
        /// Its lane.
        lane: LaneId,
        /// Its sequence.
        sequence: u64,
        /// The segment that holds it.
        file: String,
    },
    /// A change was asked of a lane that does not exist.
    #[error("lane {0} does not exist")]
    NoLane(LaneId),
    /// A write or a sync failed earlier. What reached the disk is unknown until the next start.
    #[error("the store takes no more writes after a failed one")]
    Poisoned,
    /// The disk has no space for this change until maintenance has caught up. Nothing was changed.
    #[error("the disk is too full at the moment")]
    NoSpace,
    /// A read would have had to wait for the disk. See [`Store::set_may_wait`](crate::Store).
    #[error("the data is not in memory")]
    NotCached,
}

impl Error {
    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;
