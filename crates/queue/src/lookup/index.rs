//! The index from a message's id to its copies.
//!
//! An id names the sequence at which its message was published, so most need no entry. One that was
//! delayed, dead-lettered or redriven lies elsewhere. The entries of 128 neighbouring ids share the
//! key `copies.<topic>.<the id's topic>.<block>` in the org's state.
//!
//! Invariant: a copy is indexed before its original is removed or settled, unless the disk is full.

use std::collections::BTreeMap;
use std::sync::Arc;

use buslane_bus::coordination::{ABSENT, Entry};
use buslane_bus::wire::jetstream::PubAck;
use buslane_bus::{Outgoing, Reserve};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::MessageId;
use crate::Queue;
use crate::engine::concurrently;
use crate::error::{Error, Result, unless_out_of_space};
use crate::retries::Retries;
use crate::topics::Topic;

const BLOCK: u64 = 128;
/// Beyond this many copies of a block's messages, the oldest leave the index.
const MAX_COPIES: usize = 2048;

/// A copy to store.
pub(crate) struct NewCopy {
    pub(crate) message: Outgoing,
    pub(crate) message_id: String,
    /// Whether it goes to a slot, and not to the log.
    pub(crate) is_delayed: bool,
}

/// The copies of one block of ids, each id by its place in the block.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
struct Block {
    /// Oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    log: Vec<(u8, u64)>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    slots: BTreeMap<u8, u64>,
}

#[derive(Clone, Copy)]
struct Addition {
    place: u8,
    sequence: u64,
    is_delayed: bool,
}

/// Additions by their block's key. One caller at a time writes all that have gathered, so copies
/// that are made together share a write.
#[derive(Default)]
pub(crate) struct Unindexed {
    additions: Mutex<BTreeMap<String, Vec<Addition>>>,
    writer: tokio::sync::Mutex<()>,
}

impl Block {
    fn add(&mut self, additions: &[Addition], horizon: u64) {
        for addition in additions {
            if addition.is_delayed {
                self.slots.insert(addition.place, addition.sequence);
            } else {
                self.slots.remove(&addition.place);
                self.log.push((addition.place, addition.sequence));
            }
        }
        self.log.retain(|(_, sequence)| *sequence >= horizon);
        self.log.sort_by_key(|(_, sequence)| *sequence);
        self.log.dedup();
        self.log.drain(..self.log.len().saturating_sub(MAX_COPIES));
    }
}

impl Topic {
    pub(crate) fn index_keys(&self) -> String {
        format!("copies.{}.*.*", self.record.incarnation)
    }

    fn index_key(&self, id: MessageId) -> (String, u8) {
        let (incarnation, block) = (self.record.incarnation, id.sequence / BLOCK);
        let key = format!("copies.{incarnation}.{}.{block}", id.topic);
        (key, (id.sequence % BLOCK) as u8)
    }
}

impl Queue {
    /// Stores copies, and indexes those that were stored.
    pub(crate) async fn append_copies(
        &self,
        topic: &Arc<Topic>,
        copies: Vec<NewCopy>,
    ) -> Result<Vec<Result<PubAck>>> {
        let split = |copy: NewCopy| (copy.message, (copy.message_id, copy.is_delayed));
        let (messages, ids): (Vec<_>, Vec<_>) = copies.into_iter().map(split).unzip();
        let receipts = self.append(topic, messages, Some(Reserve::Copy)).await;
        let unindexed = &topic.activity.unindexed;
        for ((id, is_delayed), receipt) in ids.into_iter().zip(&receipts) {
            if let (Some(id), Ok(receipt)) = (MessageId::parse(&id), receipt) {
                let ((key, place), sequence) = (topic.index_key(id), receipt.seq);
                let mut additions = unindexed.additions.lock();
                additions.entry(key).or_default().push(Addition {
                    place,
                    sequence,
                    is_delayed,
                });
            }
        }
        let _writer = unindexed.writer.lock().await;
        let (gathered, mut writes) = (std::mem::take(&mut *unindexed.additions.lock()), Vec::new());
        for (key, additions) in gathered {
            writes.push(async move {
                let written = unless_out_of_space(self.add_to_block(topic, &key, &additions).await);
                // Some may be those of a caller who waits, and who then tries for itself.
                written.inspect_err(|_| {
                    (unindexed.additions.lock().entry(key).or_default()).extend(additions);
                })
            });
        }
        (concurrently(writes).await.into_iter()).collect::<Result<()>>()?;
        Ok(receipts)
    }

    async fn add_to_block(&self, topic: &Topic, key: &str, additions: &[Addition]) -> Result<()> {
        let state = self.state(&topic.org)?.with_reserve(Reserve::Copy);
        let mut retries = Retries::new();
        loop {
            let stored = state.newest::<Block>(key).await?;
            let revision = stored.as_ref().map_or(ABSENT, |entry| entry.revision);
            let mut block = stored.map(|entry| entry.value).unwrap_or_default();
            block.add(additions, topic.record.horizon);
            if state.put_if(key, &block, revision).await?.is_some() {
                return Ok(());
            }
            retries.wait_or(Error::Contended).await?;
        }
    }

    /// The sequences at which a message's copies were stored, oldest first. Some may be gone.
    pub(super) async fn indexed(&self, topic: &Topic, id: MessageId) -> Result<Vec<u64>> {
        let (key, place) = topic.index_key(id);
        let stored = self.state(&topic.org)?.newest::<Block>(&key).await?;
        let block = stored.map(|entry| entry.value).unwrap_or_default();
        let in_log = block.log.iter().filter(|(at, _)| *at == place);
        let in_slot = block.slots.get(&place).into_iter();
        Ok(Vec::from_iter(
            in_slot.chain(in_log.map(|(_, sequence)| sequence)).copied(),
        ))
    }

    /// After a purge of the log below `horizon`, removes the oldest blocks while all their copies
    /// are gone.
    pub(crate) async fn remove_old_index(&self, topic: &Topic, horizon: u64) -> Result<()> {
        let (state, keys) = (self.state(&topic.org)?, topic.index_keys());
        let is_purged = |block: &Block| block.log.iter().all(|(_, sequence)| *sequence < horizon);
        let oldest = state.oldest::<Block>(&keys).await?;
        if !oldest.is_some_and(|oldest| is_purged(&oldest.value)) {
            return Ok(());
        }
        let first_delayed = self.peek_next(topic, &topic.slots()?, 1).await?;
        // A copy that has reached its slot since then lies above the horizon.
        let first_delayed = first_delayed.map_or(horizon, |first| first.sequence.min(horizon));
        let mut last_gone = 0;
        'pages: loop {
            let page = state.page(&keys, last_gone).await?;
            if page.is_empty() {
                break;
            }
            for entry in page {
                let Entry::<Block> {
                    value, revision, ..
                } = entry.parse()?;
                if !is_purged(&value) || value.slots.values().any(|at| *at >= first_delayed) {
                    break 'pages;
                }
                last_gone = revision;
            }
        }
        Ok(state.remove_all(&keys, Some(last_gone)).await?)
    }
}
