//! Checking, repairing and copying a store from outside a running node.

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use buslane_store::{Disk, Options, SystemDisk};

use crate::engine::Repair;

/// Why a store could not be checked, repaired or copied. The text names the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct MaintenanceError(String);

impl From<buslane_store::Error> for MaintenanceError {
    fn from(error: buslane_store::Error) -> Self {
        Self(error.to_string())
    }
}

/// What reading a whole store found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// How many streams it holds.
    pub streams: u64,
    /// How many consumers.
    pub consumers: u64,
    /// How many sound messages.
    pub messages: u64,
    /// What is wrong with its files.
    pub damage: Vec<String>,
    /// For each stream that has some, the sequences that cannot be read.
    pub lost: Vec<(String, Vec<RangeInclusive<u64>>)>,
    /// Whether part of the log is unreadable. A repair may then bring back deleted messages, and
    /// every consumer delivers again from its ack floor.
    pub has_lost_changes: bool,
    /// Streams whose settings are lost, under the names that a repair gives them.
    pub adopted: Vec<String>,
}

impl Report {
    /// Whether nothing is wrong.
    pub fn is_sound(&self) -> bool {
        self.damage.is_empty() && self.lost.is_empty() && self.adopted.is_empty()
    }
}

/// Reads every record of the store in `directory`, changing nothing. No node may be using it.
pub fn check(directory: &Path) -> Result<Report, MaintenanceError> {
    Ok(Repair::scan(Arc::new(SystemDisk::inspect(directory, true)?))?.report)
}

/// Writes all that can be read of the store in `directory` to a new one in the empty `target`.
pub fn repair(directory: &Path, target: &Path) -> Result<Report, MaintenanceError> {
    let repair = Repair::scan(Arc::new(SystemDisk::inspect(directory, true)?))?;
    let seed = getrandom::u64().map_err(|error| MaintenanceError(error.to_string()))?;
    Ok(repair.write(empty(target)?, Options::new(seed))?)
}

/// Copies the store in `directory` to the empty `target`, and returns the copy's size in bytes. A
/// node may be running on it: the copy has every write that was acknowledged before the call.
pub fn back_up(directory: &Path, target: &Path) -> Result<u64, MaintenanceError> {
    let source = Arc::new(SystemDisk::inspect(directory, false)?);
    Ok(buslane_store::back_up(source, empty(target)?)?)
}

fn empty(directory: &Path) -> Result<Arc<dyn Disk>, MaintenanceError> {
    let check = |disk: SystemDisk| match disk.list().is_ok_and(|files| files.is_empty()) {
        true => Ok(disk),
        false => Err(MaintenanceError(format!(
            "{} is not empty",
            directory.display()
        ))),
    };
    // Opening makes a lock file, which must not be left among somebody else's files.
    if let Ok(existing) = SystemDisk::inspect(directory, false) {
        check(existing)?;
    }
    Ok(Arc::new(check(SystemDisk::open(directory)?)?))
}
