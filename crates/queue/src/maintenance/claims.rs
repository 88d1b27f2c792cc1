//! Removing the claims that no token can ask for any more.

use super::WATCH_MS;
use crate::delivery::{BLOCK, Claim};
use crate::error::Result;
use crate::topics::{Group, Topic};
use crate::{Queue, clock};

/// Claims are removed in runs, at most this often.
const PAUSE_MS: u64 = 1000;
const MAX_BLOCKS_PER_RUN: usize = 64;

impl Queue {
    /// Returns when to do it again. The claims of unsettled messages set no time: they are removed
    /// by a run that something else causes, at the latest the one that applies retention to them.
    pub(super) async fn remove_old_claims(
        &self,
        topic: &Topic,
        set_at: u64,
    ) -> Result<Option<u64>> {
        let state = self.state(&topic.org)?;
        if state.oldest::<Claim>(&topic.claim_keys()).await?.is_none() {
            return Ok(None);
        }
        let end_of_watch = Some(set_at + WATCH_MS).filter(|time| *time > self.now());
        let mut times = Vec::from_iter(end_of_watch);
        for group in topic.record.groups.values() {
            let next = self.remove_old_blocks(topic, group).await?;
            times.extend(next.map(|time| time + PAUSE_MS));
        }
        Ok(times.into_iter().min())
    }

    /// Removes a group's blocks, oldest first. Returns when the next may go, if only time keeps it.
    async fn remove_old_blocks(&self, topic: &Topic, group: &Group) -> Result<Option<u64>> {
        let state = self.state(&topic.org)?;
        let all = topic.consumer_claim_keys(group.consumer);
        for _ in 0..MAX_BLOCKS_PER_RUN {
            let Some(oldest) = state.oldest::<Claim>(&all).await? else {
                return Ok(None);
            };
            let block = oldest.value.sequence / BLOCK;
            let keys = topic.block_claim_keys(group.consumer, block);
            let Some(newest) = state.newest::<Claim>(&keys).await? else {
                continue;
            };
            let last_expiry = clock::of(newest.written_at) + group.lease_ms;
            if last_expiry > self.now() {
                return Ok(Some(last_expiry));
            }
            let progress = self.progress(topic, group).await?;
            // A dead letter may have its claim before its first delivery.
            let is_behind = topic.record.takes_dead_letters && progress.num_pending > 0;
            let has_unsettled = progress.num_ack_pending > 0 || is_behind;
            if has_unsettled && progress.ack_floor.stream_seq < (block + 1) * BLOCK {
                return Ok(None);
            }
            state.remove_all(&keys, Some(newest.revision)).await?;
        }
        Ok(Some(self.now()))
    }
}
