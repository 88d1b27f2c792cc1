//! Which writes may use the disk's reserve, and how much of it.
//!
//! | Write | Tier, unless `Nats-Reserve` asks for a higher one |
//! |---|---|
//! | A publish, a new stream | None |
//! | A new consumer, an update that makes a config larger | Copy |
//! | Any other update, a pause, an expiry marker | Settle |
//! | A delivery, a nak, `+WPI` | Progress |
//! | An ack, a delete, a purge, expiry | Not limited: each message can be removed only once |
//!
//! Invariant: no one flow can use up a tier. See [`Shares`].

use buslane_store::Tier;
use buslane_wire::jetstream::{ApiError, ErrorCode};
use foldhash::HashMap;
use serde::Serialize;

use super::context::Context;
use super::journal;
use crate::flow::Flow;

/// What the log takes for a record or a few notes, beyond the data in them.
pub(super) const RECORD_BYTES: usize = 64;
/// An update that adds no more than this has only changed some numbers.
const SMALL_GROWTH: usize = 128;

/// The least that memory streams may exceed their limit by: a batch of copies, or the largest one.
const SMALLEST_MEMORY_RESERVE: u64 = 16 << 20;

/// What each flow has written into the disk's reserve since the disk last had space.
///
/// A flow that is past its share must leave more free than its tier asks, which keeps the end of
/// every tier for the flows that have written little.
pub(super) struct Shares {
    /// An entry costs the disk a record, so the reserve bounds their number.
    written: HashMap<Flow, usize>,
    share: usize,
    margin: usize,
}

impl Shares {
    pub(super) fn new(headroom: u64) -> Self {
        Self {
            written: HashMap::default(),
            share: (headroom / 256) as usize,
            margin: (headroom / 32) as usize,
        }
    }

    /// How much a write of this flow must leave free beyond its tier's floor.
    fn margin(&self, flow: Flow) -> usize {
        match self.written.get(&flow) {
            Some(written) if *written > self.share => self.margin,
            _ => 0,
        }
    }
}

/// Reads the value of `Nats-Reserve`.
pub(super) fn parse_tier(value: &[u8]) -> Result<Tier, ApiError> {
    match value {
        b"" => Ok(Tier::Ordinary),
        b"copy" => Ok(Tier::Copy),
        b"settle" => Ok(Tier::Settle),
        b"free" => Ok(Tier::Free),
        _ => Err(ErrorCode::BAD_REQUEST.because("Nats-Reserve must be copy, settle or free")),
    }
}

impl Context {
    /// Refuses a write that the disk has no space for in the request's own tier.
    #[inline]
    pub(super) fn claim_disk(&mut self, bytes: usize) -> Result<(), ApiError> {
        self.claim_disk_in(Tier::Ordinary, bytes)
    }

    /// For a write that gets this tier without asking.
    #[inline]
    pub(super) fn claim_disk_in(&mut self, tier: Tier, bytes: usize) -> Result<(), ApiError> {
        if !self.store.claim(bytes, Tier::Ordinary) {
            return self.claim_reserve(tier.max(self.tier), bytes);
        }
        if !self.shares.written.is_empty() {
            self.shares.written = HashMap::default();
        }
        Ok(())
    }

    #[cold]
    fn claim_reserve(&mut self, tier: Tier, bytes: usize) -> Result<(), ApiError> {
        let flow = self.timers.flow;
        let needed = bytes + self.shares.margin(flow);
        if tier == Tier::Ordinary || !self.store.claim(needed, tier) {
            return Err(ErrorCode::OUT_OF_STORAGE.into());
        }
        *self.shares.written.entry(flow).or_default() += bytes;
        Ok(())
    }

    /// Refuses a write that memory streams have no space for. One that has asked for any tier may
    /// exceed the limit, since a message that moves within a stream is copied before it is removed.
    #[inline]
    pub(super) fn claim_memory(&self, bytes: u64) -> Result<(), ApiError> {
        let reserve = match self.tier {
            Tier::Ordinary => 0,
            _ => (self.memory_limit / 4).max(SMALLEST_MEMORY_RESERVE),
        };
        match self.memory_used + bytes > self.memory_limit.saturating_add(reserve) {
            true => Err(ErrorCode::OUT_OF_MEMORY.into()),
            false => Ok(()),
        }
    }

    /// For a new consumer, or an update. Working off a full disk can take either.
    pub(super) fn claim_config<T: Serialize>(
        &mut self,
        old: Option<&T>,
        new: &T,
    ) -> Result<(), ApiError> {
        let size = journal::to_json(new).len();
        let tier = match old.is_some_and(|old| size <= journal::to_json(old).len() + SMALL_GROWTH) {
            true => Tier::Settle,
            false => Tier::Copy,
        };
        self.claim_disk_in(tier, size + RECORD_BYTES)
    }

    /// Does `work` as a request that has asked for this tier.
    pub(super) fn in_tier<T>(&mut self, tier: Tier, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.tier, tier);
        let outcome = work(self);
        self.tier = outer;
        outcome
    }
}
