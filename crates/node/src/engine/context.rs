//! What streams and consumers act on: the store, the time, and everything that waits for a commit.

use std::sync::Arc;

use buslane_store::{LaneId, Store, Tier};
use buslane_wire::jetstream::{ApiError, ErrorCode};
use buslane_wire::{Nanoseconds, Timestamp};
use foldhash::HashMap;

use super::advisory::Advisory;
use super::attempt::{Attempt, Prefetches};
use super::consumer::Scratch;
use super::output::Output;
use super::reserve::Shares;
use super::timers::Timers;
use crate::Statistics;
use crate::routing::{Router, StreamId};

/// The engine's time, in nanoseconds. It never goes back; `timeline` converts it to the time of day.
pub(super) type Time = i64;

pub(super) const NEVER: Time = Time::MAX;
pub(super) const MILLISECOND: Time = 1_000_000;
pub(super) const SECOND: Time = 1_000 * MILLISECOND;

pub(super) fn after(time: Time, wait: Nanoseconds) -> Time {
    time.saturating_add(wait.0)
}

/// A consumer's number within its stream. A later consumer may get it again.
pub(super) type Slot = u32;

/// Names a consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    pub(super) stream: StreamId,
    pub(super) slot: Slot,
}

pub(super) type StoreResult<T> = Result<T, buslane_store::Error>;

/// Why a request was not carried out.
#[derive(Debug)]
pub(super) enum Failure {
    /// It was not acceptable, and changed nothing.
    Refused(ApiError),
    /// The store could not be read. The request may have been carried out in part.
    Store(buslane_store::Error),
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
        Self::Store(error)
    }
}

pub(super) struct Context {
    pub(super) now: Time,
    pub(super) store: Store,
    /// How much of the disk's reserve the request at hand has asked for.
    pub(super) tier: Tier,
    pub(super) shares: Shares,
    /// Until then, failed reads are not logged again.
    pub(super) log_quiet_until: Time,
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
    /// Consumers that have given messages to a caller's pull which is still open.
    pub(super) serving_callers: Vec<Address>,
    pub(super) attempt: Attempt,
    pub(super) prefetches: Prefetches,
    pub(super) scratch: Scratch,
}

impl Context {
    /// After a step that ended early. What it left names no stream, so the next stream to be
    /// settled would take it for its own.
    pub(super) fn drop_unsettled_work(&mut self) {
        self.released.clear();
        self.ready_consumers.clear();
    }

    /// The time of day at this time.
    pub(super) fn stamp(&self, time: Time) -> Timestamp {
        self.output.timeline.stamp(time)
    }

    /// The oldest message that was stored at or after this time of day.
    pub(super) fn find_time(&mut self, lane: LaneId, time: Timestamp) -> StoreResult<Option<u64>> {
        (self.store).find_time(lane, self.output.timeline.search_time(time))
    }
}
