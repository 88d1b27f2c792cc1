//! Deleting one message, with all its copies in its topic.

use std::sync::Arc;

use buslane_bus::Org;

use crate::delivery::ClaimState;
use crate::engine::try_concurrently;
use crate::error::{Error, Result, if_present, unless_out_of_space};
use crate::maintenance::Change;
use crate::order::KeyHash;
use crate::topics::{IfAbsent, Topic, TopicGroup, slot_time};
use crate::{Queue, TopicName};

/// No mover touches a slot this long before its time, whatever its clock and however slow the bus.
const MOVER_MARGIN_MS: u64 = 30_000;

/// One copy of the message.
struct Found {
    sequence: u64,
    key: Option<KeyHash>,
    slot: Option<u64>,
}

impl Queue {
    /// Deletes a message, delayed or not, so that no group or reader gets it afterwards. A worker
    /// that holds it already is not told. A dead letter is a message of its own topic.
    pub async fn delete_message(&self, org: &Org, topic: &TopicName, id: &str) -> Result<()> {
        let owned = (self.clone(), org.clone(), topic.clone(), id.to_owned());
        self.detached(async move {
            let (queue, org, topic, id) = &owned;
            queue.load(org, topic).await?;
            let delete = |topic| queue.try_delete(topic, id);
            queue.on_topic(org, topic, IfAbsent::Refuse, delete).await
        })
        .await
    }

    async fn try_delete(&self, topic: Arc<Topic>, id: &str) -> Result<()> {
        let (topic, copies) = (&topic, self.find_copies(&topic, id).await?);
        let soon = self.now() + MOVER_MARGIN_MS;
        if !(copies.iter()).any(|copy| copy.slot.is_some_and(|time| time < soon)) {
            return self.delete_copies(topic, copies).await;
        }
        // A mover that has read the message would store its copy after the deletion.
        let work = |end| async move {
            // This finishes a move that a crash has cut short. A full disk must not stop the rest.
            unless_out_of_space(self.move_due_slots(topic, &end).await.map(drop))?;
            (self.delete_copies(topic, self.find_copies(topic, id).await?)).await
        };
        (Box::pin(self.as_mover(topic, work)).await?).ok_or(Error::Contended)
    }

    async fn find_copies(&self, topic: &Topic, id: &str) -> Result<Vec<Found>> {
        let (mut copies, mut has_moved) = (Vec::new(), false);
        let located = self.locate_all(topic, &[id.to_owned()]).await?.concat();
        let _permit = self.read_turn(&topic.org).await?;
        for sequence in located {
            match self.read_copy(topic, id, sequence).await? {
                Some((subject, stored)) => copies.push(Found {
                    sequence,
                    key: stored.order_key(),
                    slot: slot_time(&subject),
                }),
                None => has_moved |= !self.holds(topic, sequence).await?,
            }
        }
        match (has_moved, copies.is_empty()) {
            (true, _) => Err(Error::Contended),
            (false, true) => Err(Error::no_message(id)),
            (false, false) => Ok(copies),
        }
    }

    async fn delete_copies(&self, topic: &Arc<Topic>, copies: Vec<Found>) -> Result<()> {
        let mut groups = Vec::new();
        for (name, _) in topic.record.groups.iter() {
            groups.push(TopicGroup::new(topic.clone(), name)?);
        }
        for copy in copies {
            let readers = if copy.slot.is_some() {
                &[][..]
            } else {
                &groups
            };
            (self.withdraw(topic, readers, copy.sequence, copy.key)).await?;
        }
        self.note_change(topic, Change::Settled);
        Ok(())
    }

    /// Removes a message that these groups may not have settled, and frees its key for them.
    pub(crate) async fn withdraw(
        &self,
        topic: &Arc<Topic>,
        groups: &[TopicGroup],
        sequence: u64,
        key: Option<KeyHash>,
    ) -> Result<()> {
        let mut withdrawals = Vec::new();
        for group in groups {
            withdrawals.push(async move {
                if let Some(key) = key {
                    self.clear(group, &[(sequence, key)], async {}).await?;
                }
                Ok(())
            });
        }
        try_concurrently(withdrawals).await?;
        self.remove_message(topic, sequence).await?;
        let mut resets = Vec::new();
        for group in groups {
            resets.push(self.reset_claim(group, sequence));
        }
        try_concurrently(resets).await.map(drop)
    }

    /// Keeps the claim of a message that is gone from counting as waiting, failing or settled.
    async fn reset_claim(&self, group: &TopicGroup, sequence: u64) -> Result<()> {
        let (topic, consumer) = (&group.topic, group.settings.consumer);
        let mut stored = self.read_claim_at(topic, consumer, sequence).await?;
        let Some(mut claim) = stored.claim.clone().filter(|claim| !claim.is_dead_letter()) else {
            return Ok(());
        };
        if !matches!(claim.state, ClaimState::Leased { .. }) {
            claim.state = ClaimState::Held;
        }
        (claim.credits, claim.is_acked) = (claim.deliveries, false);
        match self.write_claim(topic, &mut stored, claim).await {
            Err(Error::Contended) => Ok(()),
            written => unless_out_of_space(written),
        }
    }

    /// Removes a message that no group waits for.
    pub(crate) async fn remove_message(&self, topic: &Topic, sequence: u64) -> Result<()> {
        let removed = self.jetstream().delete_message(&topic.stream, sequence);
        let removed = removed.await;
        self.forget_pages(topic);
        if_present(removed).map(drop)
    }
}
