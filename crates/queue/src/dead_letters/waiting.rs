//! The dead letters that wait: those which their topic's `default` group has not settled.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use buslane_bus::Org;
use serde::Serialize;
use utoipa::ToSchema;

use crate::delivery::{ClaimSummary, Sequences};
use crate::envelope::Stored;
use crate::error::{Error, Result};
use crate::topics::{IfAbsent, Topic};
use crate::{GroupName, Queue, TopicName};

pub(super) const NOT_FOR_DEAD_LETTERS: &str = "topic must be a dead-letter topic, such as jobs.dlq";
const MAX_TIME: Duration = Duration::from_secs(3);
const MAX_REASONS_COUNTED: usize = 1000;
const MAX_REASONS_SHOWN: usize = 100;

/// The dead letters that wait in a topic, by why and where they failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[schema(as = QueueDeadLetterSummary)]
#[non_exhaustive]
pub struct DeadLetterSummary {
    /// How many wait. If there were too many to read, every unsettled message counts as one.
    pub total: u64,
    /// The most frequent first.
    pub reasons: Vec<DeadLetterReason>,
    /// Whether `reasons` leaves some out.
    pub partial: bool,
}

/// The waiting dead letters that one group gave up on for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = QueueDeadLetterReason)]
#[non_exhaustive]
pub struct DeadLetterReason {
    /// The reason.
    pub reason: String,
    /// The topic that they came from.
    #[schema(value_type = String)]
    pub topic: TopicName,
    /// The group that gave up.
    #[schema(value_type = String)]
    pub consumer_group: GroupName,
    /// How many there are.
    pub count: u64,
}

/// The sequences that a dead-letter topic's `default` group has not settled.
pub(crate) struct WaitingLetters {
    pub(crate) first: u64,
    acked: Sequences,
}

impl WaitingLetters {
    pub(crate) fn contains(&self, sequence: u64) -> bool {
        sequence >= self.first && !self.acked.contains(sequence)
    }
}

impl Queue {
    pub(crate) async fn waiting_letters(&self, topic: &Topic) -> Result<WaitingLetters> {
        if !topic.record.takes_dead_letters {
            return Err(Error::invalid(NOT_FOR_DEAD_LETTERS));
        }
        // A redrive would make the group anew, at the oldest message.
        let Some(group) = topic.record.groups.get(&GroupName::default()) else {
            let (first, acked) = (1, Sequences::default());
            return Ok(WaitingLetters { first, acked });
        };
        let floor = self.progress(topic, group).await?.ack_floor.stream_seq;
        let acked = |claims: &ClaimSummary| claims.acked.clone();
        Ok(WaitingLetters {
            first: group.start.max(floor + 1),
            acked: self.summarize_claims(topic, group, floor, acked).await?,
        })
    }

    /// Counts the dead letters that are neither redriven nor discarded, for a bounded time.
    pub async fn dead_letters(&self, org: &Org, topic: &TopicName) -> Result<DeadLetterSummary> {
        self.load(org, topic).await?;
        let count = |topic| self.count_letters(topic);
        self.on_topic(org, topic, IfAbsent::Refuse, count).await
    }

    async fn count_letters(&self, topic: Arc<Topic>) -> Result<DeadLetterSummary> {
        let waiting = self.waiting_letters(&topic).await?;
        let (mut total, mut counts) = (0, BTreeMap::new());
        let visit = |stored: Stored| {
            let letter = waiting
                .contains(stored.sequence)
                .then(|| stored.envelope().dead);
            if let Some(letter) = letter.flatten() {
                total += 1;
                let key = (letter.reason, letter.topic, letter.consumer_group);
                if counts.len() < MAX_REASONS_COUNTED || counts.contains_key(&key) {
                    *counts.entry(key).or_insert(0) += 1;
                }
            }
            ControlFlow::Continue(())
        };
        let main = topic.shared_filter()?;
        let (_, is_done) = (self.walk(&topic, &main, waiting.first, MAX_TIME, visit)).await?;
        if !is_done && topic.record.groups.contains(&GroupName::default()) {
            let group = (self.group(&topic.org, &topic.name, &GroupName::default())).await?;
            total = total.max(group.backlog + group.in_flight);
        }
        let reason = |((reason, topic, consumer_group), count)| DeadLetterReason {
            reason,
            topic,
            consumer_group,
            count,
        };
        let mut reasons = Vec::from_iter(counts.into_iter().map(reason));
        reasons.sort_by_key(|reason| Reverse(reason.count));
        let partial = !is_done || reasons.len() > MAX_REASONS_SHOWN;
        reasons.truncate(MAX_REASONS_SHOWN);
        Ok(DeadLetterSummary {
            total,
            reasons,
            partial,
        })
    }
}
