//! Holding publishes to their topic's `max_bytes`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use buslane_bus::{Outgoing, Run};

use crate::error::{Error, Result};
use crate::topics::{IfAbsent, Topic};
use crate::{GroupName, Queue};

/// What a stream counts for a message beyond its subject, headers and body.
const OVERHEAD_BYTES: usize = 34;

/// Bytes that a publish may be about to add, which others on this instance must count as there.
pub(crate) struct Reservation<'a>(&'a AtomicU64, u64);

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

/// What is stored or refused whole.
pub(crate) trait Storable {
    /// How many messages it is, and the size of their headers and bodies.
    fn count_and_size(&self) -> (usize, usize);
}

impl Storable for Outgoing {
    fn count_and_size(&self) -> (usize, usize) {
        (1, self.size())
    }
}

impl Storable for Run {
    fn count_and_size(&self) -> (usize, usize) {
        (self.count(), self.size())
    }
}

impl Queue {
    /// Turns the messages that do not fit under the topic's limit into refusals.
    pub(crate) async fn refuse_overflow<'a, T: Storable>(
        &self,
        topic: &'a Arc<Topic>,
        messages: &mut [Result<T>],
    ) -> Result<Option<Reservation<'a>>> {
        let max_bytes = topic.record.max_bytes;
        if max_bytes == 0 {
            return Ok(None);
        }
        let overhead = topic.main.as_str().len() + OVERHEAD_BYTES;
        let size = |message: &T| {
            let (count, bytes) = message.count_and_size();
            (bytes + count * overhead) as u64
        };
        let wanted = messages.iter().flatten().map(size).sum();
        let reserved = &topic.activity.reserved_bytes;
        let mut used = reserved.fetch_add(wanted, Ordering::Relaxed);
        let reservation = Reservation(reserved, wanted);
        let mut stored = Box::pin(self.stored_bytes(topic)).await?;
        if used + stored + wanted > max_bytes {
            // What retention allows to go is no reason to refuse. Maintenance retries a failure.
            // Maintenance may be at it too, and then has moved the horizon but not yet purged.
            let sweep = |topic| async move { self.apply_retention(&topic, self.now()).await };
            drop(Box::pin(self.on_topic(&topic.org, &topic.name, IfAbsent::Refuse, sweep)).await);
            stored = Box::pin(self.stored_bytes(topic)).await?;
        }
        used += stored;
        let mut full = None;
        for message in messages {
            let Ok(bytes) = message.as_ref().map(size) else {
                continue;
            };
            if used + bytes <= max_bytes {
                used += bytes;
                continue;
            }
            if full.is_none() {
                let behind = Box::pin(self.furthest_behind(topic)).await?;
                full = Some(Error::Full { max_bytes, behind });
            }
            *message = Err(full.clone().unwrap_or(Error::Contended));
        }
        Ok(Some(reservation))
    }

    async fn stored_bytes(&self, topic: &Topic) -> Result<u64> {
        let info = self.jetstream().stream_info(&topic.stream).await?;
        Ok(info.state.bytes)
    }

    async fn furthest_behind(&self, topic: &Topic) -> Result<Option<GroupName>> {
        let (names, groups): (Vec<_>, Vec<_>) = topic.record.groups.iter().unzip();
        let progress = self.progress_of_each(topic, &groups).await?;
        let mut behind = Vec::new();
        for ((name, group), progress) in names.into_iter().zip(groups).zip(progress) {
            if progress.num_pending + progress.num_ack_pending > 0 {
                behind.push((group.start.max(progress.ack_floor.stream_seq + 1), name));
            }
        }
        Ok(behind.into_iter().min().map(|(_, name)| name.clone()))
    }
}
