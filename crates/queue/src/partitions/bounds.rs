//! Where a partition starts and ends.
//!
//! Both are sequences of the partition's own messages, and never the stream's. A reader that has
//! caught up with a quiet partition thus stays within them while the others move on.

use buslane_bus::wire::Timestamp;
use buslane_bus::{Filter, Get};

use super::Log;
use crate::Queue;
use crate::clock;
use crate::engine::try_concurrently;
use crate::error::Result;
use crate::topics::{Record, Topic};

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    /// Before the oldest record.
    Start,
    /// After the newest.
    End,
    /// The first record that reached the topic at or after this millisecond since 1970.
    Time(u64),
}

impl Record {
    /// The sequence of the partition's newest purged message, which is its first offset.
    pub(super) fn floor(&self, partition: u32) -> u64 {
        let without_floors = if partition == 0 { self.horizon - 1 } else { 0 };
        (self.floors.get(partition as usize).copied()).unwrap_or(without_floors)
    }
}

impl Queue {
    /// The offset at a boundary, and for a time that of its record. `None` if no record is that new.
    pub async fn offset_at(
        &self,
        log: &Log,
        partition: u32,
        boundary: Boundary,
    ) -> Result<Option<(u64, Option<u64>)>> {
        let topic = &log.0;
        let found = match boundary {
            Boundary::Start => return Ok(Some((log.start(partition), None))),
            Boundary::End => (self.fresh_end(topic, partition).await).map(|end| Some((end, None))),
            Boundary::Time(time) => {
                self.offset_since(topic, partition, clock::timestamp(time))
                    .await
            }
        };
        match found {
            Err(error) => Err(self.after_failure(topic, error).await),
            found => found,
        }
    }

    /// The sequence of the partition's newest message, from the stream's leader.
    pub(super) async fn last_sequence(&self, topic: &Topic, partition: u32) -> Result<Option<u64>> {
        let subject = topic.partition_subject(partition)?.into();
        let last = self.jetstream().peek(&topic.stream, Get::Last(&subject));
        Ok(last.await?.map(|last| last.sequence))
    }

    async fn fresh_end(&self, topic: &Topic, partition: u32) -> Result<u64> {
        let floor = topic.record.floor(partition);
        match self.last_sequence(topic, partition).await? {
            Some(last) => Ok(last.max(floor)),
            // It may have been purged since the record was read.
            None => Ok((self.load_log(&topic.org, &topic.name).await?).start(partition)),
        }
    }

    async fn offset_since(
        &self,
        topic: &Topic,
        partition: u32,
        time: Timestamp,
    ) -> Result<Option<(u64, Option<u64>)>> {
        let end = self.last_sequence(topic, partition).await?.unwrap_or(0) + 1;
        let start = (topic.record.floor(partition) + 1).min(end);
        let from = self.first_since(topic, start..end, time).await?;
        let subject = topic.partition_subject(partition)?.into();
        let first = self.peek_next(topic, &subject, from).await?;
        Ok(first.map(|first| (first.sequence - 1, Some(clock::of(first.time)))))
    }

    /// The floors that the partitions have once everything below `horizon` is purged.
    pub(crate) async fn floors_below(&self, topic: &Topic, horizon: u64) -> Result<Vec<u64>> {
        let count = if topic.record.has_partitions() {
            topic.record.partitions
        } else {
            0
        };
        let floor = |partition| self.floor_below(topic, partition, horizon);
        try_concurrently((0..count).map(floor).collect()).await
    }

    async fn floor_below(&self, topic: &Topic, partition: u32, horizon: u64) -> Result<u64> {
        let mut floor = topic.record.floor(partition);
        match self.last_sequence(topic, partition).await? {
            Some(last) if last >= horizon => {}
            last => return Ok(floor.max(last.unwrap_or(0))),
        }
        // The bus searches only forwards. On a busy partition the answer is close to the horizon, so
        // the steps back from it begin small.
        let subject: Filter = topic.partition_subject(partition)?.into();
        let (mut none_from, mut step) = (horizon, u64::from(topic.record.partitions));
        while floor + 1 < none_from {
            let from = none_from
                .saturating_sub(step)
                .max((floor + 1).midpoint(none_from));
            match self.peek_next(topic, &subject, from).await? {
                Some(found) if found.sequence < none_from => floor = found.sequence,
                _ => (none_from, step) = (from, step.saturating_mul(4)),
            }
        }
        Ok(floor)
    }

    /// How many of a partition's records lie at or after an offset.
    pub(crate) async fn count_from(
        &self,
        topic: &Topic,
        partition: u32,
        offset: u64,
    ) -> Result<u64> {
        if self
            .last_sequence(topic, partition)
            .await?
            .is_none_or(|last| last <= offset)
        {
            return Ok(0);
        }
        let (_permit, subject) = (
            self.read_turn(&topic.org).await?,
            topic.partition_subject(partition)?,
        );
        Ok((self
            .jetstream()
            .count_from(&topic.stream, &subject.into(), offset + 1))
        .await?)
    }
}
