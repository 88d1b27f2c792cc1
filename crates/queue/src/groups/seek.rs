//! Moving a group.
//!
//! A redrive stores a copy of a message for one group, so a replay could meet that message twice.
//! A seek removes each copy whose original, or an earlier copy, it replays too.
//!
//! Invariant: a copy that the group has not settled is removed only after the group has moved. A
//! crash can therefore repeat a message, but never lose one.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use buslane_bus::Org;
use buslane_bus::wire::Timestamp;

use super::GroupInfo;
use crate::engine::try_concurrently;
use crate::envelope::Stored;
use crate::error::{Error, Result};
use crate::names::Id;
use crate::topics::{Group, IfAbsent, Topic, TopicGroup};
use crate::{GroupName, MAX_BATCH, Message, Offset, Queue, TopicName};

const PAGE_BYTES: usize = 4 * 1024 * 1024;
/// How many copies without an original one seek remembers. Further ones may be replayed twice.
const MAX_REMEMBERED: usize = 100_000;

/// Where a seek puts a group: the message there is the next that it gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The oldest message that the topic holds.
    Beginning,
    /// After the newest.
    End,
    /// The first message at or after this offset.
    Offset(Offset),
    /// The first message that reached the topic at or after this time.
    Time(Timestamp),
}

impl Queue {
    /// Moves a group, to replay or skip a backlog. Its tokens are void and its counts start again.
    /// A message that was redriven is replayed once.
    pub async fn seek(
        &self,
        org: &Org,
        topic: &TopicName,
        group: &GroupName,
        to: Position,
    ) -> Result<GroupInfo> {
        let owned = (self.clone(), org.clone(), topic.clone(), group.clone());
        self.detached(async move {
            let (queue, org, topic, name) = &owned;
            queue.load(org, topic).await?.ok_or(Error::TopicNotFound)?;
            // These go first, or a worker that replays quickly could reach them.
            let remove_settled = |topic: Arc<Topic>| async move {
                let group = topic.group(name)?;
                let (replayed, floor) = (
                    queue.replayed(&topic, to).await?,
                    queue.floor(&topic, group).await?,
                );
                let settled = replayed.start..replayed.end.min(floor + 1);
                queue
                    .remove_repeats(TopicGroup::new(topic, name)?, settled)
                    .await
            };
            (queue.on_topic(org, topic, IfAbsent::Refuse, remove_settled)).await?;
            let seek = |topic: Arc<Topic>| async move {
                let mut group = topic.group(name)?.clone();
                let replayed = queue.replayed(&topic, to).await?;
                (group.consumer, group.start) = (Id::random()?, replayed.start);
                (queue.set_group(&topic, topic.record.clone(), name, group.clone())).await?;
                let moved = TopicGroup {
                    topic,
                    name: name.clone(),
                    consumer: group.consumer.consumer_name()?,
                    settings: group,
                };
                Ok((moved, replayed))
            };
            let (moved, replayed) = queue.edit(org, topic, IfAbsent::Refuse, seek).await?;
            match queue.remove_repeats(moved, replayed).await {
                Err(error) if error.is_missing() => Ok(()),
                outcome => outcome,
            }
        })
        .await?;
        self.group(org, topic, group).await
    }

    /// The sequences from a position to the topic's end.
    pub(crate) async fn replayed(&self, topic: &Topic, position: Position) -> Result<Range<u64>> {
        let info = self.jetstream().stream_info(&topic.stream).await?;
        let (start, end) = (topic.record.horizon, info.state.last_seq + 1);
        let sequence = match position {
            Position::Beginning => start,
            Position::End => end,
            Position::Offset(offset) => topic.sequence(offset),
            Position::Time(time) => self.first_since(topic, start..end, time).await?,
        };
        Ok(sequence.max(start).min(end)..end)
    }

    /// A sequence up to which the group has settled or skipped everything. A seek also mends a
    /// group whose consumer is missing.
    async fn floor(&self, topic: &Topic, group: &Group) -> Result<u64> {
        let acked = match self.progress(topic, group).await {
            Err(error) if error.is_missing() => 0,
            progress => progress?.ack_floor.stream_seq,
        };
        Ok(acked.max(group.start.saturating_sub(1)))
    }

    /// Removes the group's redriven copies in `range` that repeat an earlier message in it.
    async fn remove_repeats(&self, group: TopicGroup, range: Range<u64>) -> Result<()> {
        let (topic, readers) = (&group.topic, std::slice::from_ref(&group));
        let (filter, jetstream) = (
            topic.redrive_subject(&group.settings)?.into(),
            self.jetstream(),
        );
        let (mut from, mut kept) = (range.start, HashSet::new());
        while from < range.end {
            let page = jetstream.scan(&topic.stream, &filter, from, MAX_BATCH, PAGE_BYTES);
            let page = page.await?;
            from = page.last().map_or(range.end, |last| last.seq + 1);
            let mut removals = Vec::new();
            for stored in page.into_iter().filter(|stored| stored.seq < range.end) {
                let stored = Stored::from(stored);
                let (sequence, key) = (stored.sequence, stored.order_key());
                let copy = stored.into_message(topic);
                if first_sequence(topic, &copy).is_some_and(|first| first >= range.start)
                    || kept.contains(&copy.message_id)
                {
                    removals.push(self.withdraw(topic, readers, sequence, key));
                } else if kept.len() < MAX_REMEMBERED {
                    kept.insert(copy.message_id);
                }
            }
            try_concurrently(removals).await?;
        }
        Ok(())
    }
}

/// A sequence at or after which a copy's original was stored. For a copy that the first release
/// made, only the id tells.
fn first_sequence(topic: &Topic, copy: &Message) -> Option<u64> {
    let recorded = copy.first_offset.map(|offset| topic.sequence(offset));
    recorded.or_else(|| topic.sequence_in(&copy.message_id))
}
