//! Who holds a message, once it is more than the one delivery that JetStream knows of.
//!
//! JetStream settles by message, not by delivery: it answers a stale ack like a good one, and a
//! repeated nak hands a held message to a third worker. So a redelivery, a nack and a dead letter
//! each first write the message's claim by compare-and-set, and the first to end a delivery wins.
//! A message that is acked at its first delivery, under its group's lease, needs no claim.
//!
//! Keys are `claim.<topic>.<consumer>.<block>.<sequence>`. One read shows that a whole block has no
//! claim, and one purge removes a block whose messages are settled and whose tokens have expired.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use buslane_bus::Reserve;
use buslane_bus::coordination::{ABSENT, Entry};
use buslane_bus::wire::Timestamp;
use buslane_bus::wire::jetstream::AckVerb;

use super::{Claim, Ticket};
use crate::Queue;
use crate::engine::concurrently;
use crate::error::{Error, Result};
use crate::maintenance::Change;
use crate::names::Id;
use crate::topics::{Topic, TopicGroup};

/// How many neighbouring sequences share a block.
pub(crate) const BLOCK: u64 = 128;
/// Before a sequence, it names the state of a trigger's manual run, which is removed with its block.
const RUN_PREFIX: &str = "run";

pub(crate) fn is_run_key(last_token: &str) -> bool {
    last_token.starts_with(RUN_PREFIX)
}

impl Topic {
    pub(crate) fn claim_keys(&self) -> String {
        format!("claim.{}.*.*.*", self.record.incarnation)
    }

    pub(crate) fn consumer_claim_keys(&self, consumer: Id) -> String {
        format!("claim.{}.{consumer}.*.*", self.record.incarnation)
    }

    pub(crate) fn block_claim_keys(&self, consumer: Id, block: u64) -> String {
        format!("claim.{}.{consumer}.{block}.*", self.record.incarnation)
    }

    pub(crate) fn claim_key(&self, consumer: Id, sequence: u64) -> String {
        self.message_key(consumer, sequence, "")
    }

    /// Patterns that cover the claims of these messages: their keys, or their blocks if those are fewer.
    pub(super) fn claim_keys_of(&self, consumer: Id, sequences: &[u64]) -> Vec<String> {
        let mut blocks = Vec::from_iter(sequences.iter().map(|sequence| sequence / BLOCK));
        blocks.sort_unstable();
        blocks.dedup();
        match blocks.len() < sequences.len() {
            true => Vec::from_iter(
                blocks
                    .iter()
                    .map(|one| self.block_claim_keys(consumer, *one)),
            ),
            false => Vec::from_iter(sequences.iter().map(|one| self.claim_key(consumer, *one))),
        }
    }

    pub(crate) fn run_key(&self, ticket: &Ticket) -> String {
        self.message_key(ticket.consumer, ticket.sequence, RUN_PREFIX)
    }

    fn message_key(&self, consumer: Id, sequence: u64, prefix: &str) -> String {
        let (incarnation, block) = (self.record.incarnation, sequence / BLOCK);
        format!("claim.{incarnation}.{consumer}.{block}.{prefix}{sequence}")
    }
}

/// The claim of one message in one group, as it was last read or written.
#[derive(Clone)]
pub(crate) struct StoredClaim {
    consumer: Id,
    revision: u64,
    pub(crate) claim: Option<Claim>,
    /// As of the last read.
    pub(crate) written_at: Timestamp,
}

impl StoredClaim {
    /// For a message that is taken to have none. If it has one, a write fails.
    pub(super) fn absent(consumer: Id) -> Self {
        Self {
            consumer,
            revision: ABSENT,
            claim: None,
            written_at: Timestamp::default(),
        }
    }
}

impl Queue {
    pub(crate) async fn read_claim(&self, topic: &Topic, ticket: &Ticket) -> Result<StoredClaim> {
        (self.read_claim_at(topic, ticket.consumer, ticket.sequence)).await
    }

    pub(crate) async fn read_claim_at(
        &self,
        topic: &Topic,
        consumer: Id,
        sequence: u64,
    ) -> Result<StoredClaim> {
        let key = topic.claim_key(consumer, sequence);
        let stored = |entry: Entry<Claim>| StoredClaim {
            consumer,
            revision: entry.revision,
            claim: Some(entry.value),
            written_at: entry.written_at,
        };
        let entry = self.state(&topic.org)?.newest(&key).await?;
        Ok(entry.map_or_else(|| StoredClaim::absent(consumer), stored))
    }

    /// Replaces a claim. [`Error::Contended`] means that it has changed since it was read.
    pub(crate) async fn write_claim(
        &self,
        topic: &Arc<Topic>,
        stored: &mut StoredClaim,
        claim: Claim,
    ) -> Result<()> {
        let state = self.state(&topic.org)?.with_reserve(Reserve::Settle);
        let key = topic.claim_key(stored.consumer, claim.sequence);
        let written = state.put_if(&key, &claim, stored.revision);
        stored.revision = written.await?.ok_or(Error::Contended)?;
        stored.claim = Some(claim);
        self.note_change(topic, Change::Claimed);
        Ok(())
    }

    /// Like [`Self::write_claim`]. The delivery is then settled with `verb`.
    pub(super) async fn write_claim_and_ack(
        &self,
        (group, ticket): (&TopicGroup, &Ticket),
        stored: &StoredClaim,
        claim: Claim,
        verb: AckVerb<'_>,
    ) -> Result<()> {
        let topic = &group.topic;
        let state = self.state(&topic.org)?.with_reserve(Reserve::Settle);
        let (key, address) = (
            topic.claim_key(stored.consumer, claim.sequence),
            ticket.address(group),
        );
        let written = state.put_if_and_ack(&key, &claim, stored.revision, (&address, verb));
        let (_, settled) = written.await?.ok_or(Error::Contended)?;
        self.note_change(topic, Change::Claimed);
        Ok(settled?)
    }

    /// The claims of messages of one consumer. One read stands for a whole block that has none.
    pub(crate) async fn read_claims(
        &self,
        topic: &Topic,
        consumer: Id,
        sequences: &[u64],
    ) -> Result<Vec<StoredClaim>> {
        let blocks = BTreeSet::from_iter(sequences.iter().map(|sequence| sequence / BLOCK));
        let mut unclaimed = HashSet::new();
        if blocks.len() < sequences.len() {
            let (state, mut reads) = (&self.state(&topic.org)?, Vec::new());
            for block in blocks {
                let keys = topic.block_claim_keys(consumer, block);
                reads.push(async move { (block, state.newest::<Claim>(&keys).await) });
            }
            for (block, newest) in concurrently(reads).await {
                if newest?.is_none() {
                    unclaimed.insert(block);
                }
            }
        }
        let mut reads = Vec::new();
        for (index, sequence) in sequences.iter().copied().enumerate() {
            if !unclaimed.contains(&(sequence / BLOCK)) {
                let read = self.read_claim_at(topic, consumer, sequence);
                reads.push(async move { (index, read.await) });
            }
        }
        let mut claims = vec![StoredClaim::absent(consumer); sequences.len()];
        for (index, stored) in concurrently(reads).await {
            claims[index] = stored?;
        }
        Ok(claims)
    }
}
