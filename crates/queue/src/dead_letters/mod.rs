//! Moving messages to a dead-letter topic. `redrive` moves them back or discards them, `chosen`
//! does that for some only, `move_tasks` does it in the background, and `waiting` knows which are left.
//!
//! Invariant: a copy is durable before its original is settled. The claim says that a copy is owed,
//! so whoever next meets the message finishes what a crash or a lack of space cut short, and the
//! copy carries an id by which the stream drops a repeat.
//!
//! Copies may take an org over its quota, but not without bound. Over the quota, a message that
//! only one group can see is removed once it is copied, so going round between a topic and its
//! dead-letter topic takes no more space. Any other copy needs the org's overdraft.

mod chosen;
mod move_tasks;
mod redrive;
mod waiting;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use buslane_bus::wire::jetstream::AckVerb;
use buslane_bus::{Get, Org, Reserve};

pub use self::chosen::Choice;
pub(crate) use self::move_tasks::Mover;
pub use self::move_tasks::{MoveStatus, MoveTask};
pub use self::redrive::{Discarded, Redriven};
pub use self::waiting::{DeadLetterReason, DeadLetterSummary};
use crate::delivery::{Claim, ClaimState, ENDED, StoredClaim, Ticket};
use crate::envelope::{Envelope, Stored};
use crate::error::{Error, Result};
use crate::lookup::NewCopy;
use crate::partitions::is_shared;
use crate::topics::{IfAbsent, Topic, TopicGroup};
use crate::{
    DeadLetter, GroupName, Headroom, Queue, Source, Storage, TopicName, WorkQueueSettings, Write,
};

/// How long a dead letter that found no space waits before a consume of its group tries again.
const NO_SPACE_DELAY: Duration = Duration::from_secs(5);

/// What becomes of a message once it is copied and settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Original {
    /// It stays until retention removes it.
    Kept,
    Removed,
}

/// Decides on a copy. `is_removable` says that removing the original would make up for it.
fn decide_copy(headroom: Headroom, is_removable: bool) -> Result<Original> {
    match (headroom, is_removable) {
        (Headroom::WithinQuota, _) | (Headroom::Overdraft, false) => Ok(Original::Kept),
        (Headroom::Overdraft | Headroom::Exhausted, true) => Ok(Original::Removed),
        (Headroom::Exhausted, false) => Err(Error::OverQuota),
    }
}

impl Queue {
    /// Does what is left to do for a message whose claim says that it is a dead letter.
    pub(crate) async fn finish_dead_letter(
        &self,
        group: &TopicGroup,
        ticket: &Ticket,
        mut stored: StoredClaim,
    ) -> Result<TopicName> {
        let (topic, claim) = (&group.topic, stored.claim.clone().ok_or(ENDED)?);
        let (target, original) = match claim.state {
            ClaimState::DeadLettered(target) => (target, Original::Kept),
            ClaimState::DeadLettering(target, letter) => {
                let original = match self.copy_to(&target, topic, ticket, letter).await {
                    Err(error) if error.is_out_of_space() => {
                        let later = AckVerb::Nak(NO_SPACE_DELAY.into());
                        return self.send_ack(group, ticket, later).await.map(|()| target);
                    }
                    outcome => outcome?,
                };
                let state = ClaimState::DeadLettered(target.clone());
                match (self.write_claim(topic, &mut stored, Claim { state, ..claim })).await {
                    Ok(()) => drop(self.0.dead_lettered.fetch_add(1, Ordering::Relaxed)),
                    // Another call has finished the same dead letter.
                    Err(Error::Contended) => {}
                    Err(error) => return Err(error),
                }
                (target, original)
            }
            _ => return Err(ENDED),
        };
        (self.finish(group, &[ticket]).await?.into_iter()).collect::<Result<()>>()?;
        match original {
            Original::Removed => self.remove_message(topic, ticket.sequence).await?,
            Original::Kept => self.remove_if_held_back(group, [ticket.sequence].into_iter()),
        }
        Ok(target)
    }

    async fn copy_to(
        &self,
        target: &TopicName,
        source: &Topic,
        ticket: &Ticket,
        letter: DeadLetter,
    ) -> Result<Original> {
        let which = Get::Sequence(ticket.sequence);
        // Retention has taken it only if it was settled.
        let Some(original) = self.jetstream().get(&source.stream, which).await? else {
            return Ok(Original::Kept);
        };
        let was_redriven = !is_shared(&original.subject);
        let message = Stored::from(original).into_message(source);
        let message_id = &message.message_id.clone();
        let (mut envelope, payload) = Envelope::copy_of(message);
        envelope.dead = Some(letter);
        if !was_redriven {
            envelope.first_offset = Some(source.offset(ticket.sequence).0);
        }
        let id = format!("dead.{}.{}", ticket.consumer, ticket.sequence);
        let (envelope, payload, id) = (&envelope, &payload, &id);
        // The copy may make its topic, which takes space too.
        if self.find(&source.org, target).await?.is_none() {
            let topic_alone = Write {
                source: Source::Copy,
                storage: Storage::File,
                messages: 1,
                bytes: 0,
            };
            decide_copy(self.headroom(&source.org, topic_alone).await, false)?;
            // A work queue's own target has been deleted, and must come back as the same kind.
            if source.record.work_queue.is_some() && *target != source.name.dead_letter_topic() {
                let settings = WorkQueueSettings {
                    is_ordered: source.record.ordered,
                    ..WorkQueueSettings::default()
                };
                Box::pin(self.create_work_queue(&source.org, target, settings)).await?;
            }
        }
        self.prepare_for_dead_letters(&source.org, target).await?;
        self.on_topic(&source.org, target, IfAbsent::Create, |target| async move {
            let (subject, id) = (envelope.subject_in(&target)?, Some(id.clone()));
            let copy = NewCopy {
                message: envelope.outgoing(&target, subject, payload.clone(), id)?,
                message_id: message_id.clone(),
                is_delayed: false,
            };
            self.store_copies(source, &target, vec![copy], was_redriven)
                .await
        })
        .await
    }

    /// Stores copies if the org has space. `is_private` says that no other group has the originals.
    async fn store_copies(
        &self,
        source: &Topic,
        target: &Arc<Topic>,
        copies: Vec<NewCopy>,
        is_private: bool,
    ) -> Result<Original> {
        let write = Write {
            source: Source::Copy,
            storage: target.record.storage,
            messages: copies.len(),
            bytes: copies.iter().map(|copy| copy.message.size()).sum(),
        };
        let is_removable = is_private && source.record.storage == write.storage;
        let original = decide_copy(self.headroom(&target.org, write).await, is_removable)?;
        let receipts = self.append_copies(target, copies).await?;
        let failure = receipts.into_iter().find_map(Result::err);
        failure.map_or(Ok(original), Err)
    }

    /// Makes a topic one that takes dead letters: its `default` group keeps them from retention.
    pub(crate) async fn prepare_for_dead_letters(&self, org: &Org, name: &TopicName) -> Result<()> {
        let topic = self.open(org, name, IfAbsent::Create).await?;
        if topic.record.takes_dead_letters {
            return Ok(());
        }
        self.edit(org, name, IfAbsent::Create, |topic| async move {
            let (mut record, default) = (topic.record.clone(), GroupName::default());
            if std::mem::replace(&mut record.takes_dead_letters, true) {
                return Ok(());
            }
            if record.groups.contains(&default) {
                let written = self.write_record(&topic, record, Reserve::Settle);
                return written.await.map(drop);
            }
            let group = record.new_group(name)?;
            self.set_group(&topic, record, &default, group).await
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn over_its_quota_an_org_gains_nothing_by_a_round_trip_and_only_its_overdraft_otherwise() {
        let all = [
            Headroom::WithinQuota,
            Headroom::Overdraft,
            Headroom::Exhausted,
        ];
        let (kept, removed) = (Ok(Original::Kept), Ok(Original::Removed));
        assert_eq!(
            all.map(|headroom| decide_copy(headroom, true)),
            [kept.clone(), removed.clone(), removed]
        );
        assert_eq!(
            all.map(|headroom| decide_copy(headroom, false)),
            [kept.clone(), kept, Err(Error::OverQuota)]
        );
    }
}
