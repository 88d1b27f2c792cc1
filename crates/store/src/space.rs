//! Decides which writes the disk has space for.
//!
//! A disk that really fills up fails a commit, and that stops the store. So the last
//! [`Options::headroom`](crate::Options::headroom) bytes are a reserve, and each [`Tier`] of write
//! must leave a part of it free. Space that the next indexes and checkpoints will take counts as
//! used. No tier may take the last half, which is for removals and for compaction.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Store;
use crate::error::{Error, Result};
use crate::format::index::BYTES_PER_ENTRY;

/// The most that is granted between two measurements of the free space.
const MEASURE_EVERY: u64 = 8 << 20;
/// A segment that cannot be closed takes no writes beyond this, since offsets have 32 bits.
const LARGEST_OFFSET: usize = 2 << 30;

/// How much of the reserve a write may use. Each tier may use more than the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Tier {
    /// None of it.
    #[default]
    Ordinary,
    /// A copy of data that was accepted earlier.
    Copy,
    /// A small record of how some work ended.
    Settle,
    /// A reader's progress.
    Progress,
    /// A small record that leads to freeing space.
    Free,
}

impl Tier {
    /// The part of the reserve that must stay free.
    fn floor(self, headroom: u64) -> u64 {
        let sixteenths = match self {
            Self::Ordinary => 16,
            Self::Copy => 13,
            Self::Settle => 11,
            Self::Progress => 9,
            Self::Free => 8,
        };
        headroom / 16 * sixteenths
    }
}

#[derive(Default)]
pub(crate) struct Space {
    /// With a size limit: the limit, and the size of all files.
    pub(crate) limit: Option<(u64, Arc<AtomicU64>)>,
    /// How much may be granted before the free space is measured again.
    allowance: u64,
    /// The largest write that was refused since there last was space for it.
    refused: u64,
    /// Up to this size, a commit of removals is known to fit.
    safe_commit: usize,
    /// The size of the index files that are not written yet.
    pub(crate) unwritten_indexes: u64,
    /// An upper estimate of how much larger the next checkpoint is than the last.
    pub(crate) checkpoint_growth: u64,
    /// Bytes that compaction has copied, and whose originals are still on the disk.
    pub(crate) duplicated: u64,
    /// While a checkpoint is written: its size, and what is free apart from it. It was counted as
    /// used before it began, and must not be counted again as its file grows.
    pub(crate) running_checkpoint: Option<(u64, u64)>,
}

impl Space {
    #[inline]
    pub(crate) fn entry_added(&mut self) {
        self.unwritten_indexes += BYTES_PER_ENTRY;
    }

    /// Changes that were never claimed, such as removals, take space too.
    pub(crate) fn committed(&mut self, bytes: u64, notes: u64) {
        self.allowance = self.allowance.saturating_sub(bytes);
        self.safe_commit = self.safe_commit.saturating_sub(bytes as usize);
        self.checkpoint_growth += notes;
        if let Some((_, free)) = &mut self.running_checkpoint {
            *free = free.saturating_sub(bytes + 2 * notes);
        }
    }
}

impl Store {
    /// The free space on the disk or under the size limit, or zero if it cannot be measured.
    pub fn free_space(&self) -> u64 {
        self.within_limit(self.directory.available().unwrap_or(0))
    }

    /// Like [`Self::claim`] for [`Tier::Ordinary`].
    #[inline]
    pub fn has_room(&mut self, bytes: usize) -> bool {
        self.claim(bytes, Tier::Ordinary)
    }

    /// Whether a write of this size and tier may be made. Ask before every change but a removal.
    #[inline]
    pub fn claim(&mut self, bytes: usize, tier: Tier) -> bool {
        match self.space.allowance.checked_sub(bytes as u64) {
            Some(left) => {
                self.space.allowance = left;
                true
            }
            None => self.measure_and_claim(bytes as u64, tier),
        }
    }

    #[cold]
    fn measure_and_claim(&mut self, bytes: u64, tier: Tier) -> bool {
        let (free, headroom) = (self.uncommitted_space(), self.options.headroom);
        // A quarter, since a byte in the log can take another in each of two checkpoints.
        self.space.allowance = (free.saturating_sub(headroom + bytes) / 4).min(MEASURE_EVERY);
        // Compaction borrows from the last half of the reserve, not from the tiers.
        let borrowed = match tier {
            Tier::Ordinary => 0,
            _ => self.space.duplicated.min(headroom / 4),
        };
        let fits = free.saturating_add(borrowed) >= tier.floor(headroom) + bytes;
        if !fits && bytes > self.space.refused {
            self.space.refused = bytes;
            self.segments.request_maintenance();
        }
        fits
    }

    /// With less uncommitted space than this, the disk is nearly full.
    pub(crate) fn nearly_full_below(&self) -> u64 {
        self.options.headroom + self.space.refused.max(self.options.headroom / 8)
    }

    /// Whether writes are refused, or soon will be.
    pub(crate) fn is_nearly_full(&mut self) -> bool {
        let is_short = self.uncommitted_space() < self.nearly_full_below();
        match is_short {
            // It may date from before another program took the space.
            true => self.space.allowance = 0,
            false => self.space.refused = 0,
        }
        is_short
    }

    /// Removals are refused only if so many share one commit that it is large, and might not fit.
    #[inline]
    pub(crate) fn check_space_for_removal(&mut self) -> Result<()> {
        let pending = self.pending_bytes();
        if pending > self.space.safe_commit && pending as u64 > self.options.headroom / 16 {
            let in_flight = self.writer.bytes_in_flight() as u64;
            let half = self.physical_space().saturating_sub(in_flight) / 2;
            if pending as u64 > half {
                return Err(Error::NoSpace);
            }
            self.space.safe_commit = half.min(pending as u64 + MEASURE_EVERY) as usize;
        }
        Ok(())
    }

    /// Ignores the size limit, so that maintenance can shrink a store that is over it.
    pub(crate) fn physical_space(&self) -> u64 {
        self.directory.available().unwrap_or(u64::MAX)
    }

    fn within_limit(&self, available: u64) -> u64 {
        match &self.space.limit {
            Some((limit, used)) => {
                available.min(limit.saturating_sub(used.load(Ordering::Relaxed)))
            }
            None => available,
        }
    }

    /// The free space, less what the open commits, indexes and checkpoints are going to take.
    pub(crate) fn uncommitted_space(&self) -> u64 {
        if self.writer.position().offset > LARGEST_OFFSET {
            return 0;
        }
        // Space returns after two checkpoints, and the first replaces only the older one on disk.
        let next = self.maintenance.checkpoint_size + self.space.checkpoint_growth;
        let checkpoints = next.max((2 * next).saturating_sub(self.maintenance.needs[0].size));
        let available = self.within_limit(self.physical_space());
        let mut free = available.saturating_sub(checkpoints + self.space.unwritten_indexes);
        if let Some((size, before)) = self.space.running_checkpoint {
            free = free.max(before.min(free.saturating_add(size)));
        }
        free.saturating_sub((self.pending_bytes() + self.writer.bytes_in_flight()) as u64)
    }
}
