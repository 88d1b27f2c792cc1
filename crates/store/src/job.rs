//! Slow file work that needs none of the store's state, and so can run on another thread.
//!
//! A job writes only files that nothing depends on until it has finished. A crash at any point
//! leaves at worst a file that is ignored, rebuilt or removed.

use std::sync::Arc;

use crate::Snapshot;
use crate::checkpoints::Needs;
use crate::disk::Directory;
use crate::error::Result;
use crate::format::index::MemoryIndex;
use crate::format::segment::Header;
use crate::format::{FRESH_CHECKPOINT, Kind, SPARE, checkpoint};
use crate::segments::scan_for_index;

/// Large files are synced in pieces of this size, so that no commit queues behind a whole one.
const PIECE: usize = 256 << 10;

/// A piece of work from [`Store::maintain`](crate::Store::maintain).
#[must_use = "the store hands out no other job until this one has been run and finished"]
pub struct Job {
    pub(crate) directory: Directory,
    pub(crate) task: Task,
}

pub(crate) enum Task {
    Index {
        segment: u64,
        salt: u64,
        index: Arc<MemoryIndex>,
    },
    /// Makes the index of a segment that has none, from the segment itself.
    Reindex(Header),
    Checkpoint {
        needs: Needs,
        snapshot: Snapshot,
        /// The one older checkpoint to keep.
        previous: u64,
    },
    /// Removes segments, and may keep one of them as the spare.
    Remove {
        segments: Vec<u64>,
        recycled: Option<u64>,
    },
    Spare(u64),
    RemoveSpare,
}

/// The result of a job, for [`Store::finish`](crate::Store::finish).
#[must_use = "the store hands out no other job until this is given back"]
pub struct Finished {
    pub(crate) task: Task,
    pub(crate) outcome: Result<()>,
}

impl Job {
    /// Does the work. This blocks.
    pub fn run(mut self) -> Finished {
        let outcome = self.task.run(&self.directory);
        Finished {
            task: self.task,
            outcome,
        }
    }
}

impl Task {
    fn run(&mut self, directory: &Directory) -> Result<()> {
        match self {
            Self::Index {
                segment,
                salt,
                index,
            } => write_index(directory, *segment, &index.encode(*salt)),
            Self::Reindex(header) => {
                let file = directory.open(&Kind::Segment.name(header.id))?;
                let index = scan_for_index(&file, *header)?;
                write_index(directory, header.id, &index.encode(header.salt))
            }
            Self::Checkpoint {
                needs,
                snapshot,
                previous,
            } => {
                let bytes = std::mem::take(snapshot).into_bytes();
                needs.size = bytes.len() as u64;
                write_checkpoint(directory, needs.checkpoint, bytes, *previous)
                    .inspect_err(|_| drop(directory.remove(FRESH_CHECKPOINT)))
            }
            Self::Remove { segments, recycled } => {
                for segment in segments {
                    directory.remove(&Kind::Index.name(*segment))?;
                    match *recycled == Some(*segment) {
                        true => directory.rename(&Kind::Segment.name(*segment), SPARE)?,
                        false => directory.remove(&Kind::Segment.name(*segment))?,
                    }
                }
                Ok(())
            }
            Self::Spare(size) => write_spare(directory, *size),
            Self::RemoveSpare => directory.remove(SPARE),
        }
    }
}

fn write_index(directory: &Directory, segment: u64, bytes: &[u8]) -> Result<()> {
    let name = Kind::Index.name(segment);
    let written = directory.create(&name)?.write(bytes, 0);
    written.inspect_err(|_| drop(directory.remove(&name)))
}

fn write_checkpoint(
    directory: &Directory,
    number: u64,
    mut bytes: Vec<u8>,
    previous: u64,
) -> Result<()> {
    // First, since a failure after the new one is published would leave three on the disk.
    let existing = directory.numbered(Kind::Checkpoint)?;
    checkpoint::finish(&mut bytes);
    let mut file = directory.create(FRESH_CHECKPOINT)?;
    for (index, piece) in bytes.chunks(PIECE).enumerate() {
        if index > 0 {
            file.sync()?;
        }
        file.write(piece, (index * PIECE) as u64)?;
    }
    file.publish(Kind::Checkpoint.name(number))?;
    let mut outdated = existing.into_iter().filter(|found| *found != previous);
    outdated.try_for_each(|found| directory.remove(&Kind::Checkpoint.name(found)))
}

/// A sync over blocks that exist does not wait for the file system's journal, and takes about
/// half as long as one that makes the file grow.
pub(crate) fn write_spare(directory: &Directory, size: u64) -> Result<()> {
    let file = directory.create(SPARE)?;
    let zeros = vec![0; PIECE.min(size as usize)];
    let written = (0..size).step_by(PIECE).try_for_each(|offset| {
        file.write(&zeros, offset)?;
        file.sync()
    });
    if written.is_err() {
        directory.remove(SPARE)?;
    }
    written
}
