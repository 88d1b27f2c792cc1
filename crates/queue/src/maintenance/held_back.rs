//! Removing settled messages that lie behind an unsettled one, which retention cannot reach.
//!
//! It applies where nothing else can want them: on a topic that has one group and keeps nothing.
//! Only the instance that acked a message knows of it, so a crash leaves it to retention.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rangemap::RangeSet;
use tokio::time::sleep;

use crate::Queue;
use crate::engine::try_concurrently;
use crate::error::Result;
use crate::names::Id;
use crate::topics::{Record, Topic, TopicGroup};

/// Acks are gathered for a second, and retention then has this long to remove their messages.
const DELAY: Duration = Duration::from_secs(5);
const GATHERING_TIME: Duration = Duration::from_secs(1);
/// Of one gathering. The messages of further ranges are left to retention.
const MAX_RANGES: usize = 16 * 1024;
const REMOVALS_PER_STEP: usize = 256;

/// The acks of one topic that are being gathered.
#[derive(Default)]
pub(crate) struct RecentAcks {
    gathered: Mutex<Option<(Id, RangeSet<u64>)>>,
    /// What is due for removal, while a task is at it.
    due: Mutex<Option<(Id, RangeSet<u64>)>>,
}

fn only_reader(record: &Record) -> Option<Id> {
    let is_private = record.retention_ms == 0 && record.groups.len() == 1;
    let (_, group) = record.groups.iter().next().filter(|_| is_private)?;
    Some(group.consumer)
}

/// Adds to a consumer's sequences, and says whether they are the first. Another consumer's are void.
fn add(
    set: &Mutex<Option<(Id, RangeSet<u64>)>>,
    consumer: Id,
    ranges: impl Iterator<Item = std::ops::Range<u64>>,
) -> bool {
    let mut set = set.lock();
    let is_first = set.is_none();
    set.take_if(|(known, _)| *known != consumer);
    let (_, sequences) = set.get_or_insert_with(|| (consumer, RangeSet::new()));
    for range in ranges {
        if sequences.len() < MAX_RANGES {
            sequences.insert(range);
        }
    }
    is_first
}

impl Queue {
    /// Call it once the acks of these messages are durable.
    pub(crate) fn remove_if_held_back(
        &self,
        group: &TopicGroup,
        sequences: impl Iterator<Item = u64>,
    ) {
        let (topic, consumer) = (&group.topic, group.settings.consumer);
        let ranges = sequences.map(|sequence| sequence..sequence + 1);
        if only_reader(&topic.record) == Some(consumer)
            && add(&topic.activity.recent_acks.gathered, consumer, ranges)
        {
            let (work, stop) = (self.clone().remove_later(topic.clone()), &self.0.shutdown);
            (self.0.tasks).spawn(stop.clone().run_until_cancelled_owned(work));
        }
    }

    async fn remove_later(self, topic: Arc<Topic>) {
        let acks = &topic.activity.recent_acks;
        sleep(GATHERING_TIME).await;
        let Some((consumer, sequences)) = acks.gathered.lock().take() else {
            return;
        };
        sleep(DELAY).await;
        // One task removes at a time, so a slow bus makes the set grow and not the work under way.
        if !add(&acks.due, consumer, sequences.into_iter()) {
            return;
        }
        loop {
            let (consumer, sequences) = {
                let mut due = acks.due.lock();
                due.take_if(|(_, sequences)| sequences.is_empty());
                let Some((consumer, sequences)) = &mut *due else {
                    return;
                };
                (*consumer, mem::take(sequences))
            };
            if let Err(error) = self.remove_acked(&topic, consumer, sequences).await {
                let (org, name) = (&topic.org, &topic.name);
                tracing::debug!(%org, topic = %name, ?error, "acked messages wait for retention");
            }
        }
    }

    async fn remove_acked(&self, stale: &Topic, consumer: Id, acked: RangeSet<u64>) -> Result<()> {
        let (mut left, end) = (acked, self.spare_pinned(stale, u64::MAX).await?);
        if end < u64::MAX {
            left.remove(end..u64::MAX);
        }
        while !left.is_empty() {
            // With the lock, this instance makes no group that would expect the messages.
            let _lock = self.edit_lock(&stale.org, &stale.name).await;
            let topic = self.load(&stale.org, &stale.name).await?;
            let topic = topic.filter(|topic| only_reader(&topic.record) == Some(consumer));
            let Some(group) = topic.and_then(|it| TopicGroup::of_consumer(it, consumer)) else {
                break;
            };
            let progress = self.progress(&group.topic, &group.settings).await?;
            left.remove(0..progress.ack_floor.stream_seq + 1);
            let step = Vec::from_iter(left.iter().cloned().flatten().take(REMOVALS_PER_STEP));
            if let Some(last) = step.last() {
                left.remove(0..last + 1);
            }
            let removals = step
                .iter()
                .map(|one| self.remove_message(&group.topic, *one));
            try_concurrently(removals.collect()).await?;
        }
        Ok(())
    }
}
