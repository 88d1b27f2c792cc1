//! Who holds a message, once it is more than the one delivery that JetStream knows of.
//!
//! JetStream settles by message, not by delivery: it answers a stale ack like a good one, and a
//! repeated nak hands a held message to a third worker. So a redelivery, a nack and a dead letter
//! each first write the message's claim by compare-and-set, and the first to end a delivery wins.
//! A message that is acked at its first delivery never has a claim.
//!
//! Keys are `claim.<topic>.<consumer>.<block>.<sequence>`. One read shows that a whole block has no
//! claim, and one purge removes a block whose messages are settled and whose tokens have expired.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use buslane_bus::Reserve;
use buslane_bus::coordination::{ABSENT, Entry, State};

use super::{Claim, Ticket};
use crate::Queue;
use crate::engine::concurrently;
use crate::error::{Error, Result};
use crate::maintenance::Change;
use crate::names::Id;
use crate::topics::Topic;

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

    pub(crate) fn run_key(&self, ticket: &Ticket) -> String {
        self.message_key(ticket.consumer, ticket.sequence, RUN_PREFIX)
    }

    fn message_key(&self, consumer: Id, sequence: u64, prefix: &str) -> String {
        let (incarnation, block) = (self.record.incarnation, sequence / BLOCK);
        format!("claim.{incarnation}.{consumer}.{block}.{prefix}{sequence}")
    }
}

/// The claim of one message in one group, as it was last read or written.
pub(crate) struct StoredClaim {
    state: State,
    key: String,
    revision: u64,
    pub(crate) claim: Option<Claim>,
}

impl Queue {
    pub(crate) async fn read_claim(&self, topic: &Topic, ticket: &Ticket) -> Result<StoredClaim> {
        let state = self.state(&topic.org)?.with_reserve(Reserve::Settle);
        let key = topic.claim_key(ticket.consumer, ticket.sequence);
        let entry: Option<Entry<Claim>> = state.newest(&key).await?;
        Ok(StoredClaim {
            revision: entry.as_ref().map_or(ABSENT, |entry| entry.revision),
            claim: entry.map(|entry| entry.value),
            state,
            key,
        })
    }

    /// Replaces a claim. [`Error::Contended`] means that it has changed since it was read.
    pub(crate) async fn write_claim(
        &self,
        topic: &Arc<Topic>,
        stored: &mut StoredClaim,
        claim: Claim,
    ) -> Result<()> {
        let written = stored.state.put_if(&stored.key, &claim, stored.revision);
        stored.revision = written.await?.ok_or(Error::Contended)?;
        stored.claim = Some(claim);
        self.note_change(topic, Change::Claimed);
        Ok(())
    }

    /// For each ticket of one consumer, whether its delivery has ended other than by an ack.
    pub(super) async fn have_ended(&self, topic: &Topic, tickets: &[&Ticket]) -> Result<Vec<bool>> {
        let block_of = |ticket: &Ticket| ticket.sequence / BLOCK;
        let blocks = BTreeSet::from_iter(tickets.iter().copied().map(block_of));
        let mut unclaimed = HashSet::new();
        if let Some(first) = tickets.first()
            && blocks.len() < tickets.len()
        {
            let (state, mut reads) = (&self.state(&topic.org)?, Vec::new());
            for block in blocks {
                let keys = topic.block_claim_keys(first.consumer, block);
                reads.push(async move { (block, state.newest::<Claim>(&keys).await) });
            }
            for (block, newest) in concurrently(reads).await {
                if newest?.is_none() {
                    unclaimed.insert(block);
                }
            }
        }
        let mut reads = Vec::new();
        for (index, ticket) in tickets.iter().copied().enumerate() {
            if !unclaimed.contains(&block_of(ticket)) {
                reads.push(async move { (index, self.read_claim(topic, ticket).await) });
            }
        }
        let mut ended = vec![false; tickets.len()];
        for (index, stored) in concurrently(reads).await {
            let claim = stored?.claim;
            ended[index] = claim.is_some_and(|claim| claim.ends(tickets[index]));
        }
        Ok(ended)
    }
}
