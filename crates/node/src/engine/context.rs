//! What streams and consumers act on: the store, the time, and everything that waits for a commit.

use std::sync::Arc;

use buslane_store::Store;
use buslane_wire::jetstream::{ApiError, ErrorCode};
use buslane_wire::{Nanoseconds, Timestamp};
use foldhash::HashMap;

use super::advisory::Advisory;
use super::consumer::Scratch;
use super::output::Output;
use super::timers::Timers;
use crate::Statistics;
use crate::routing::{Router, StreamId};

/// Nanoseconds since 1970. The engine's time never goes back.
pub(super) type Time = i64;

pub(super) const NEVER: Time = Time::MAX;
pub(super) const MILLISECOND: Time = 1_000_000;
pub(super) const SECOND: Time = 1_000 * MILLISECOND;

pub(super) fn after(time: Time, wait: Nanoseconds) -> Time {
    time.saturating_add(wait.0)
}

pub(super) fn stamp(time: Time) -> Timestamp {
    Timestamp::from_unix_nanoseconds(time)
}

/// A consumer's number within its stream. A later consumer may get it again.
pub(super) type Slot = u32;

/// Names a consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    pub(super) stream: StreamId,
    pub(super) slot: Slot,
}

pub(super) type StoreResult<T> = Result<T, buslane_store::Error>;

/// Why a request was not carried out.
#[derive(Debug)]
pub(super) enum Failure {
    /// It was not acceptable, and changed nothing.
    Refused(ApiError),
    /// The store failed, which ends the engine's work.
    Broken(buslane_store::Error),
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self::Refused(error)
    }
}

impl From<ErrorCode> for Failure {
    fn from(code: ErrorCode) -> Self {
        Self::Refused(code.into())
    }
}

impl From<buslane_store::Error> for Failure {
    fn from(error: buslane_store::Error) -> Self {
        Self::Broken(error)
    }
}

/// Sets a refusal, which is an answer, apart from a broken store.
pub(super) fn split_refusal<T>(outcome: Result<T, Failure>) -> StoreResult<Result<T, ApiError>> {
    match outcome {
        Ok(value) => Ok(Ok(value)),
        Err(Failure::Refused(error)) => Ok(Err(error)),
        Err(Failure::Broken(error)) => Err(error),
    }
}

pub(super) struct Context {
    pub(super) now: Time,
    pub(super) store: Store,
    pub(super) output: Output,
    pub(super) timers: Timers,
    pub(super) router: Arc<Router>,
    pub(super) advisories: Vec<Advisory>,
    /// The push consumers of each deliver subject.
    pub(super) push_consumers: HashMap<Box<str>, Vec<Address>>,
    pub(super) consumer_count: usize,
    /// Only its counters are kept current.
    pub(super) statistics: Statistics,
    /// What memory streams take, and may take.
    pub(super) memory_used: u64,
    pub(super) memory_limit: u64,
    /// Messages of the stream at hand that a consumer has finished with.
    pub(super) released: Vec<u64>,
    /// Consumers of the stream at hand that may have something to deliver.
    pub(super) ready_consumers: Vec<Slot>,
    pub(super) scratch: Scratch,
}

impl Context {
    /// Refuses what would take the disk's last free space, which is kept for removals.
    pub(super) fn claim_disk(&mut self, bytes: usize) -> Result<(), ApiError> {
        match self.store.has_room(bytes) {
            true => Ok(()),
            false => Err(ErrorCode::OUT_OF_STORAGE.into()),
        }
    }
}
