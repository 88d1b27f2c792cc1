//! A crash-safe log that many sequences of entries share. It knows nothing of NATS or tenants.
//!
//! A **lane** is a sequence of numbered, keyed, timestamped entries, from which any may be
//! removed. Changes to all lanes, and the owner's own **notes**, gather in one **commit**, which
//! costs one write and one sync and survives a crash whole or not at all.
//!
//! The store has no thread and no clock. Its owner calls [`Store::commit`], then
//! [`Store::maintain`], and runs the [`Job`]s that this hands out wherever it likes. So it may
//! a [`Commit`] and a [`Prefetch`].
//!
//! | Module | Job |
//! |---|---|
//! | `disk` | Every file operation, real or simulated |
//! | `format` | The bytes of segments, indexes and checkpoints |
//! | `writer` | Group commit, and the roll to a new segment |
//! | `segments`, `windows` | Finding and reading an entry, through bounded caches |
//! | `prefetch` | Reads that do not wait for the disk, and reading ahead |
//! | `lane` | Which entries are live, and where |
//! | `recovery` | Opening: a checkpoint, then the commits after it |
//! | `space` | Which writes the disk has space for |
//! | `maintenance`, `checkpoints`, `compaction`, `job` | Checkpoints, indexes and giving space back |
//! | `backup`, `repair` | Copying a live store, and reading a damaged one |

mod backup;
mod checkpoints;
pub mod codec;
mod compaction;
mod disk;
mod erasure;
mod error;
mod format;
mod job;
mod lane;
mod maintenance;
mod prefetch;
mod recovery;
mod repair;
mod search;
mod segments;
mod snapshot;
mod space;
mod store;
#[cfg(test)]
mod tests;
mod windows;
mod writer;

pub use backup::back_up;
#[doc(hidden)]
pub use disk::overlay::OverlayDisk;
#[cfg(any(test, feature = "simulation"))]
pub use disk::simulated::{Fault, SimulatedDisk};
pub use disk::system::SystemDisk;
pub use disk::{Disk, DiskFile};
pub use error::Error;
pub use job::{Finished, Job};
pub use lane::{Durability, Lane, LaneId};
pub use maintenance::{MaintenanceStep, Pace};
pub use prefetch::Prefetch;
pub use repair::RepairScan;
pub use search::{KeyFilter, Search, Summary, Work};
pub use snapshot::{Notes, Snapshot};
pub use space::Tier;
pub use store::{Entry, Options, Stage, Store};
pub use writer::{Commit, Committed};

/// The earlier name of [`Job`].
pub use job::Job as Chore;
/// The earlier name of [`MaintenanceStep`].
pub use maintenance::MaintenanceStep as Upkeep;
/// The earlier name of [`RepairScan`].
pub use repair::RepairScan as Salvage;
