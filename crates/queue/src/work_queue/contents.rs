//! Counting and purging a work queue's messages.

use std::sync::Arc;

use buslane_bus::Purge;

use super::WorkQueue;
use crate::delivery::ClaimSummary;
use crate::error::{Error, Result};
use crate::topics::{Group, IfAbsent, Topic};
use crate::{GroupName, Position, Queue, clock};

/// A work queue's unsettled messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkQueueCounts {
    /// Those that wait to be received, also after a lease that has run out.
    pub visible: u64,
    /// Those that a worker holds.
    pub hidden: u64,
    /// Those that wait out a publish delay.
    pub delayed: u64,
}

impl Queue {
    /// Counts the messages. Unlike a group's description, it needs no consume to notice that a
    /// lease has run out.
    pub async fn count_work_queue(&self, queue: &WorkQueue) -> Result<WorkQueueCounts> {
        let count = |topic| self.count_messages(topic);
        (self.on_topic(&queue.0.org, &queue.0.name, IfAbsent::Refuse, count)).await
    }

    async fn count_messages(&self, topic: Arc<Topic>) -> Result<WorkQueueCounts> {
        let contents = self.contents(&topic).await?;
        let delayed = contents.slots.iter().map(|(_, count)| count).sum();
        let (mut visible, mut hidden) = (contents.state.messages.saturating_sub(delayed), 0);
        if let Some(group) = topic.record.groups.get(&GroupName::default()) {
            let (info, progress) = self.count_group(&topic, &GroupName::default()).await?;
            if info.in_flight > 0 {
                // The bus forgets this time when it restarts.
                let last_delivery = progress.delivered.last_active;
                let last_delivery = last_delivery.map_or(self.0.started_at, clock::of);
                let floor = progress.ack_floor.stream_seq;
                hidden = (self.held(&topic, group, floor, last_delivery, info.in_flight)).await?;
            }
            visible = info.backlog + info.in_flight - hidden;
        }
        Ok(WorkQueueCounts {
            visible,
            hidden,
            delayed,
        })
    }

    /// How many of the messages in flight are still leased. One without a deadline in its claim
    /// counts until a lease has passed since the group's last delivery.
    async fn held(
        &self,
        topic: &Topic,
        group: &Group,
        floor: u64,
        last_delivery: u64,
        in_flight: u64,
    ) -> Result<u64> {
        let now = self.now();
        let count = |claims: &ClaimSummary| {
            let deadlines = claims.deadlines.range(floor + 1..).map(|(_, until)| *until);
            let live = deadlines.clone().filter(|until| *until > now).count() as u64;
            match last_delivery + group.lease_ms <= now {
                true => live.min(in_flight),
                false => in_flight.saturating_sub(deadlines.count() as u64 - live),
            }
        };
        self.summarize_claims(topic, group, floor, count).await
    }

    /// Skips every message, and voids the handles. Delayed messages go too, unless another group
    /// would lose them.
    pub async fn purge_work_queue(&self, queue: &WorkQueue) -> Result<()> {
        let (engine, topic) = (self.clone(), queue.0.clone());
        self.detached(async move {
            let (org, name, default) = (&topic.org, &topic.name, GroupName::default());
            (engine.add_group(org, name, &default, IfAbsent::Refuse)).await?;
            let drop_delayed = |topic| engine.drop_delayed(topic);
            (engine.edit(org, name, IfAbsent::Refuse, drop_delayed)).await?;
            (engine.seek(org, name, &default, Position::End).await).map(drop)
        })
        .await
    }

    async fn drop_delayed(&self, topic: Arc<Topic>) -> Result<()> {
        if topic.record.groups.len() > 1 || self.contents(&topic).await?.slots.is_empty() {
            return Ok(());
        }
        // A mover that has read a slot would store its copies after the purge.
        let purge = |_| async {
            let slots = topic.slots()?;
            let purge = (self.jetstream()).purge(&topic.stream, Some(&slots), Purge::Keep(0));
            Ok(purge.await.map(drop)?)
        };
        (self.as_mover(&topic, purge).await?).ok_or(Error::Contended)
    }
}
