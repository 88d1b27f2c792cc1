//! Which writes may use the disk's reserve, and how much of it.
//!
//! | Write | Tier, unless `Nats-Reserve` asks for a higher one |
//! |---|---|
//! | A publish, a new stream | None |
//! | A new consumer, an update that makes a config larger | Copy |
//! | Any other update, a pause, an expiry marker | Settle |
//! | A delivery, a nak, `+WPI` | Progress |
//! | An ack, a delete, a purge, expiry | Not limited: each message can be removed only once |

use buslane_store::Tier;
use buslane_wire::jetstream::{ApiError, ErrorCode};
use serde::Serialize;

use super::context::Context;
use super::journal;

/// What the log takes for a record or a few notes, beyond the data in them.
pub(super) const RECORD_BYTES: usize = 64;
/// An update that adds no more than this has only changed some numbers.
const SMALL_GROWTH: usize = 128;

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
        match self.store.claim(bytes, tier.max(self.tier)) {
            true => Ok(()),
            false => Err(ErrorCode::OUT_OF_STORAGE.into()),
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
