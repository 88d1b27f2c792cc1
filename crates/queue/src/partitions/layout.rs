//! The subjects of a topic's partitions, which one a message goes to, and growing their number.
//!
//! Invariant: every group's consumer reads `log.part.*` before the record counts a second partition.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use buslane_bus::{Filter, Reserve, Subject};

use crate::Queue;
use crate::engine::try_concurrently;
use crate::error::Result;
use crate::topics::{Feature, Record, Topic};

/// The most partitions of one topic.
pub const MAX_PARTITIONS: u32 = 64;

/// Whether every group and reader sees the messages on a physical subject.
pub(crate) fn is_shared(subject: &str) -> bool {
    let is_later_partition = |(kind, _): (&str, &str)| kind.ends_with(".log.part");
    subject.ends_with(".log.main") || subject.rsplit_once('.').is_some_and(is_later_partition)
}

/// The hash by which Kafka's Java client chooses a key's partition.
fn murmur2(key: &[u8]) -> u32 {
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let (words, rest) = key.as_chunks::<4>();
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(MULTIPLIER);
        hash = hash.wrapping_mul(MULTIPLIER) ^ (word ^ word >> 24).wrapping_mul(MULTIPLIER);
    }
    if !rest.is_empty() {
        let tail = rest
            .iter()
            .rfold(0, |all, byte| all << 8 | u32::from(*byte));
        hash = (hash ^ tail).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MULTIPLIER);
    hash ^ hash >> 15
}

impl Record {
    /// Whether the topic may have more than one partition, now or soon.
    pub(crate) fn has_partitions(&self) -> bool {
        self.requires.contains(&Feature::Partitions)
    }
}

impl Topic {
    pub(crate) fn partition_subject(&self, partition: u32) -> Result<Subject> {
        match partition {
            0 => Ok(self.main.clone()),
            _ => Ok(self.space.subject(&format!("log.part.{partition}"))?),
        }
    }

    /// Every partition but the first.
    pub(crate) fn later_partitions(&self) -> Result<Filter> {
        Ok(self.space.filter("log.part.*")?)
    }

    /// Together they match what every group sees.
    pub(crate) fn shared_filters(&self) -> Result<Vec<Filter>> {
        let mut filters = vec![self.main.clone().into()];
        if self.record.has_partitions() {
            filters.push(self.later_partitions()?);
        }
        Ok(filters)
    }

    /// One filter that matches all of that, and redriven messages too if there is no other way.
    pub(crate) fn shared_filter(&self) -> Result<Filter> {
        match self.record.has_partitions() {
            true => self.log(),
            false => Ok(self.main.clone().into()),
        }
    }

    /// Where a message goes that names no partition: by its key, or else in rotation.
    pub(crate) fn subject_for<Key: AsRef<[u8]>>(
        &self,
        key: impl FnOnce() -> Option<Key>,
    ) -> Result<Subject> {
        let count = self.record.partitions;
        if count == 1 {
            return Ok(self.main.clone());
        }
        let choice = match key() {
            Some(key) => murmur2(key.as_ref()) & 0x7fff_ffff,
            None => self.activity.rotation.fetch_add(1, Ordering::Relaxed),
        };
        self.partition_subject(choice % count)
    }
}

impl Queue {
    /// The steps before a second partition is counted. Repeating them finishes what was cut short.
    pub(crate) async fn prepare_for_partitions(&self, topic: &Topic) -> Result<Arc<Topic>> {
        let mut record = topic.record.clone();
        record.requires.insert(Feature::Partitions);
        let topic = self.write_record(topic, record, Reserve::Settle).await?;
        let mut updates = Vec::new();
        for group in topic.record.groups.values() {
            updates.push(self.update_consumer(&topic, &topic.record, group));
        }
        try_concurrently(updates).await?;
        Ok(Arc::new(topic))
    }
}
