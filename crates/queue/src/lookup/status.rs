//! Describing one message, with what each group has made of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use buslane_bus::Org;
use buslane_bus::wire::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use crate::delivery::{Claim, ClaimState};
use crate::engine::try_concurrently;
use crate::error::{Error, Result};
use crate::partitions::is_shared;
use crate::topics::{Group, IfAbsent, Topic, slot_time};
use crate::{DeadLetter, GroupName, Message, Queue, TopicName, clock};

/// How many of a message's newest copies are read, in its topic and among dead letters each.
const MAX_COPIES: usize = 64;

/// A message, and its state in each group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[schema(as = QueueMessageInfo)]
#[non_exhaustive]
pub struct MessageInfo {
    /// The message.
    #[serde(flatten)]
    pub message: Message,
    /// By the group's name.
    #[schema(value_type = HashMap<String, Status>)]
    pub groups: BTreeMap<GroupName, Status>,
}

/// What one group has made of a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = QueueMessageStatus)]
#[non_exhaustive]
pub struct Status {
    /// Where it stands.
    pub state: MessageState,
    /// The count of its latest delivery, where that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery_count: Option<u64>,
    /// The last reason that a nack of it gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// From when it may be delivered, if it is delayed or was given back.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_attempt_at: Option<Timestamp>,
}

/// Where a message stands in a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = QueueMessageState)]
#[non_exhaustive]
pub enum MessageState {
    /// No worker has tried it yet.
    Waiting,
    /// It waits out its publish delay.
    Delayed,
    /// A worker holds it, or has acked it while an earlier message is unsettled.
    Delivered,
    /// It has failed, and will be delivered again.
    Retrying,
    /// It went to the group's dead-letter topic.
    Dead,
    /// It was acked, or the group passes over it.
    Settled,
}

impl From<MessageState> for Status {
    fn from(state: MessageState) -> Self {
        Self {
            state,
            delivery_count: None,
            last_error: None,
            next_attempt_at: None,
        }
    }
}

impl Status {
    pub(crate) fn of_claim(claim: &Claim, written_at: Timestamp) -> Self {
        let (state, next_attempt_at) = match claim.state {
            _ if claim.is_acked => (MessageState::Settled, None),
            ClaimState::Held | ClaimState::Leased { .. } => (MessageState::Delivered, None),
            ClaimState::Returned(time) if claim.is_failing() => {
                let time = clock::timestamp(time.max(clock::of(written_at)));
                (MessageState::Retrying, Some(time))
            }
            ClaimState::Returned(_) | ClaimState::Parked => (MessageState::Waiting, None),
            ClaimState::DeadLettering(..) | ClaimState::DeadLettered(_) => {
                (MessageState::Dead, None)
            }
        };
        Self {
            state,
            delivery_count: Some(claim.count()).filter(|count| *count > 0),
            last_error: claim.error.clone(),
            next_attempt_at,
        }
    }

    fn of_letter(letter: &DeadLetter) -> Self {
        Self {
            delivery_count: Some(letter.delivery_count),
            last_error: letter.last_error.clone(),
            ..MessageState::Dead.into()
        }
    }
}

/// Where one copy lies, and when it was stored.
struct Place {
    subject: String,
    sequence: u64,
    stored_at: u64,
}

impl Queue {
    /// Describes the message that a publish gave this id.
    pub async fn message(&self, org: &Org, topic: &TopicName, id: &str) -> Result<MessageInfo> {
        self.load(org, topic).await?;
        let describe = |topic| self.describe_message(topic, id);
        self.on_topic(org, topic, IfAbsent::Refuse, describe).await
    }

    async fn describe_message(&self, topic: Arc<Topic>, id: &str) -> Result<MessageInfo> {
        let located = self.locate_all(&topic, &[id.to_owned()]).await?.concat();
        let _permit = self.read_turn(&topic.org).await?;
        let (mut shown, mut places) = (None, Vec::new());
        for (index, sequence) in located.iter().copied().enumerate() {
            if index > 0 && index + MAX_COPIES < located.len() {
                continue;
            }
            let Some((subject, stored)) = self.read_copy(&topic, id, sequence).await? else {
                match self.holds(&topic, sequence).await? {
                    true => continue,
                    false => return Err(Error::Contended),
                }
            };
            let stored_at = clock::of(stored.time);
            if slot_time(&subject).is_some() {
                shown = Some(stored.into_delayed_message(&topic));
                continue;
            }
            // The newest copy that readers see is shown, or else any.
            if is_shared(&subject) || places.is_empty() {
                shown = Some(stored.into_message(&topic));
            }
            places.push(Place {
                subject,
                sequence,
                stored_at,
            });
        }
        let message = shown.ok_or_else(|| Error::no_message(id))?;
        let (letters, mut statuses) = (self.letters_of(&topic, id).await?, Vec::new());
        for (name, group) in topic.record.groups.iter() {
            statuses.push(self.status(&topic, group, &message, &places, letters.get(name)));
        }
        let statuses = try_concurrently(statuses).await?;
        let names = topic.record.groups.iter().map(|(name, _)| name.clone());
        let groups = names.zip(statuses).collect();
        Ok(MessageInfo { message, groups })
    }

    /// The latest dead letter of a message from each group. They outlast the groups' claims.
    async fn letters_of(&self, topic: &Topic, id: &str) -> Result<HashMap<GroupName, DeadLetter>> {
        let groups = topic.record.groups.values().into_iter();
        let names = BTreeSet::from_iter(groups.map(|group| &group.dead_letter_topic));
        let (mut letters, mut left) = (HashMap::new(), MAX_COPIES);
        for name in names {
            let Some(target) = self.find(&topic.org, name).await? else {
                continue;
            };
            let located = match self.locate(&target, id).await {
                Err(error) if error.is_missing() => continue,
                located => located?,
            };
            for sequence in located.into_iter().rev().take(left) {
                left -= 1;
                let copy = self.read_copy(&target, id, sequence).await?;
                let letter = copy.and_then(|(_, stored)| stored.envelope().dead);
                if let Some(letter) = letter.filter(|letter| letter.topic == topic.name) {
                    letters
                        .entry(letter.consumer_group.clone())
                        .or_insert(letter);
                }
            }
        }
        Ok(letters)
    }

    async fn status(
        &self,
        topic: &Topic,
        group: &Group,
        message: &Message,
        places: &[Place],
        letter: Option<&DeadLetter>,
    ) -> Result<Status> {
        if !group.wants(&message.headers) {
            return Ok(MessageState::Settled.into());
        }
        if places.is_empty() {
            return Ok(Status {
                next_attempt_at: message.deliver_at,
                ..MessageState::Delayed.into()
            });
        }
        let is_read = topic.is_read_by(group)?;
        let place = places.iter().rfind(|place| is_read(&place.subject));
        // A letter that is older than the group's copy has been redriven.
        let is_current = |letter: &&DeadLetter| {
            place.is_none_or(|place| clock::of(letter.at) >= place.stored_at)
        };
        let over =
            (letter.filter(is_current)).map_or(MessageState::Settled.into(), Status::of_letter);
        let Some(Place { sequence, .. }) = place.filter(|place| place.sequence >= group.start)
        else {
            return Ok(over);
        };
        let progress = self.progress(topic, group).await?;
        let stored = self.read_claim_at(topic, group.consumer, *sequence).await?;
        let claimed = (stored.claim).map(|claim| Status::of_claim(&claim, stored.written_at));
        Ok(match claimed {
            Some(status) if status.state == MessageState::Dead && over.state != status.state => {
                status
            }
            Some(status) if status.state == MessageState::Dead => over,
            Some(_) if *sequence <= progress.ack_floor.stream_seq => MessageState::Settled.into(),
            Some(status) => status,
            None if *sequence <= progress.ack_floor.stream_seq => over,
            None if *sequence > progress.delivered.stream_seq => MessageState::Waiting.into(),
            None => Status {
                delivery_count: Some(1),
                ..MessageState::Delivered.into()
            },
        })
    }
}
