//! What quotas and the operator's figures need to know, without changing anything.

use std::sync::atomic::Ordering;

use buslane_bus::{Holding, HoldingKind, Org};

use crate::error::Result;
use crate::{GroupName, Queue, Storage, TopicName};

/// What all groups of all orgs have yet to settle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// Messages that have never been delivered, counted once for each group.
    pub waiting: u64,
    /// Messages that were delivered and are leased, or wait to be delivered again.
    pub unsettled: u64,
}

impl Queue {
    /// Whether a topic exists, and has `group` if one is given. A yes is usually from memory.
    pub async fn exists(
        &self,
        org: &Org,
        topic: &TopicName,
        group: Option<&GroupName>,
    ) -> Result<bool> {
        let topic = self.find(org, topic).await?;
        Ok(
            topic
                .is_some_and(|topic| group.is_none_or(|group| topic.record.groups.contains(group))),
        )
    }

    /// Where a topic's messages live, if it exists.
    pub async fn storage(&self, org: &Org, topic: &TopicName) -> Result<Option<Storage>> {
        Ok(self
            .find(org, topic)
            .await?
            .map(|topic| topic.record.storage))
    }

    /// Whether a topic exists and orders what is published to it.
    pub async fn is_ordered(&self, org: &Org, topic: &TopicName) -> Result<bool> {
        let topic = self.find(org, topic).await?;
        Ok(topic.is_some_and(|topic| topic.record.ordered))
    }

    /// Whether a stream is a topic's, which is named after its incarnation.
    pub fn is_topic(holding: &Holding) -> bool {
        let name = holding
            .stream
            .as_str()
            .rsplit('-')
            .next()
            .unwrap_or_default();
        holding.kind == HoldingKind::QueueSpace && u64::from_str_radix(name, 16).is_ok()
    }

    /// Asks the bus about every group, so its cost grows with their number.
    pub async fn backlog(&self) -> Result<Backlog> {
        let mut backlog = Backlog::default();
        for group in self.jetstream().queue_consumers().await? {
            backlog.waiting += group.num_pending;
            backlog.unsettled += group.num_ack_pending;
        }
        Ok(backlog)
    }

    /// How many messages this instance has moved to a dead-letter topic since it started.
    pub fn dead_lettered(&self) -> u64 {
        self.0.dead_lettered.load(Ordering::Relaxed)
    }
}
