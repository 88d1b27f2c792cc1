//! Telling apart a group's unsettled messages, which JetStream all counts as in flight.
//!
//! Only their claims differ. An instance keeps a few bits for each such message, and brings them up
//! to date from the claims that were written since it last looked. So a claim is read once, however
//! often its group is described.

use std::collections::BTreeMap;

use super::{BLOCK, Claim, ClaimState, is_run_key};
use crate::Queue;
use crate::error::Result;
use crate::topics::{Group, Topic};

/// Of all groups together: about 16 MiB.
pub(crate) const MAX_SUMMARY_BLOCKS: usize = 256 * 1024;

/// A set, as a bit for each sequence of the blocks that have any.
#[derive(Clone, Default)]
pub(crate) struct Sequences(BTreeMap<u64, u128>);

impl Sequences {
    fn set(&mut self, sequence: u64, is_member: bool) {
        let (block, bit) = (sequence / BLOCK, 1 << (sequence % BLOCK));
        let bits = self.0.get(&block).copied().unwrap_or(0);
        match if is_member { bits | bit } else { bits & !bit } {
            0 => self.0.remove(&block),
            bits => self.0.insert(block, bits),
        };
    }

    pub(crate) fn contains(&self, sequence: u64) -> bool {
        let bits = self.0.get(&(sequence / BLOCK));
        bits.is_some_and(|bits| bits >> (sequence % BLOCK) & 1 == 1)
    }

    /// In rising order.
    pub(crate) fn above(&self, floor: u64) -> impl Iterator<Item = u64> {
        let members = self.0.range(floor / BLOCK..).flat_map(|(block, bits)| {
            let without_lowest = |bits: &u128| Some(bits & (bits - 1)).filter(|rest| *rest != 0);
            let steps = std::iter::successors(Some(*bits), without_lowest);
            steps.map(move |bits| block * BLOCK + u64::from(bits.trailing_zeros()))
        });
        members.filter(move |sequence| *sequence > floor)
    }
}

/// One group's claims. It is right only above the ack floor, where none is removed unread.
#[derive(Default)]
pub(crate) struct ClaimSummary {
    /// Given back or parked.
    pub(crate) waiting: Sequences,
    pub(crate) failing: Sequences,
    pub(crate) acked: Sequences,
    /// When each lease ends that is not its group's own.
    pub(crate) deadlines: BTreeMap<u64, u64>,
    /// The revision of the last claim that was read.
    revision: u64,
}

impl ClaimSummary {
    fn apply(&mut self, claim: &Claim) {
        let is_waiting = matches!(claim.state, ClaimState::Returned(_) | ClaimState::Parked);
        self.waiting.set(claim.sequence, is_waiting);
        self.failing.set(claim.sequence, claim.is_failing());
        self.acked.set(claim.sequence, claim.is_acked);
        match claim.state {
            ClaimState::Leased { until, .. } => self.deadlines.insert(claim.sequence, until),
            _ => self.deadlines.remove(&claim.sequence),
        };
    }

    /// Returns how many blocks are left.
    fn forget_below(&mut self, floor: u64) -> usize {
        let sets = [&mut self.waiting, &mut self.failing, &mut self.acked];
        let forget = |set: &mut Sequences| {
            set.0 = set.0.split_off(&(floor / BLOCK));
            set.0.len()
        };
        self.deadlines = self.deadlines.split_off(&floor);
        // A deadline takes less than a block.
        sets.map(forget).iter().sum::<usize>() + self.deadlines.len()
    }
}

impl Queue {
    /// Answers a question about a group's claims as they are now.
    pub(crate) async fn summarize_claims<T>(
        &self,
        topic: &Topic,
        group: &Group,
        ack_floor: u64,
        ask: impl FnOnce(&ClaimSummary) -> T,
    ) -> Result<T> {
        let state = self.state(&topic.org)?;
        let keys = topic.consumer_claim_keys(group.consumer);
        let entry = self.0.summaries.get(&topic.org, group.consumer);
        let mut summary = entry.lock().await;
        // Reading ends at the claim that is the newest now, however busy the group is.
        let newest = state.newest::<Claim>(&keys).await?;
        let newest = newest.map_or(0, |entry| entry.revision);
        while summary.revision < newest {
            let page = state.page(&keys, summary.revision).await?;
            let last = page.last().map_or(newest, |entry| entry.revision);
            for claim in page.into_iter().filter(|entry| !is_run_key(entry.name())) {
                summary.apply(&claim.parse()?.value);
            }
            summary.revision = last;
            (self.0.summaries).resize(&topic.org, group.consumer, summary.forget_below(ack_floor));
        }
        Ok(ask(&summary))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_counts_from_its_return_until_its_next_claim_or_the_ack_floor() {
        let mut summary = ClaimSummary::default();
        let mut apply = |sequence, state| {
            summary.apply(&Claim {
                sequence,
                deliveries: 1,
                credits: 0,
                state,
                is_acked: false,
                error: None,
            });
        };
        (1..=300).for_each(|sequence| apply(sequence, ClaimState::Returned(0)));
        apply(300, ClaimState::Held);
        let counts = [0, 126, 127, 128, 299].map(|floor| summary.waiting.above(floor).count());
        assert_eq!(counts, [299, 173, 172, 171, 0]);
        assert!(summary.failing.above(126).eq(127..300));
        assert_eq!(summary.forget_below(3 * BLOCK), 0);
    }
}
