//! A reader's place in a topic, and its way from history to new messages.

use std::sync::Arc;
use std::time::Duration;

use buslane_bus::Org;
use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use super::fetch::{Request, TURN_BYTES, position};
use super::page::{Slice, Tick};
use crate::error::{Result, check_count, check_duration};
use crate::names::Id;
use crate::topics::{IfAbsent, Topic};
use crate::{MAX_BATCH, MAX_WAIT, Message, Offset, Queue, TopicName};

/// Reads a topic's messages in order, from [`Queue::follow`].
///
/// Unlike repeated calls of [`Queue::read`], it remembers having reached the end, so waiting there
/// takes no read of its own.
pub struct Follower {
    queue: Queue,
    org: Org,
    topic: TopicName,
    after: Offset,
    began: Tick,
    pub(super) accepts_fewer: bool,
    /// The incarnation that had no message after `after`, and when.
    at_end: Option<(Id, Tick)>,
}

/// Messages of a topic, oldest first, that are in memory once for all their readers.
pub struct SharedMessages {
    queue: Queue,
    slice: Option<Slice>,
}

impl Queue {
    /// Follows a topic after an offset; the default offset lies before the oldest message.
    pub fn follow(&self, org: &Org, topic: &TopicName, after: Offset) -> Follower {
        Follower {
            queue: self.clone(),
            org: org.clone(),
            topic: topic.clone(),
            after,
            began: self.0.readers.ticks.next(),
            accepts_fewer: true,
            at_end: None,
        }
    }
}

impl Follower {
    /// The offset of the last message that it has returned, or else the one that it began after.
    pub fn offset(&self) -> Offset {
        self.after
    }

    /// The next messages, up to `limit`. It answers as soon as it has one, and with none after
    /// `wait` or at shutdown. A call that fails or is dropped leaves its place unchanged.
    pub async fn next(&mut self, limit: usize, wait: Duration) -> Result<SharedMessages> {
        check_count("limit", limit, MAX_BATCH)?;
        check_duration("waitMs", wait, Duration::ZERO..=MAX_WAIT)?;
        let (this, deadline) = (&*self, Instant::now() + wait);
        if self.at_end.is_some() {
            // If this fails, so will the read, which reports it.
            drop(timeout_at(deadline, self.refresh_record()).await);
        }
        let read = |topic| this.read(topic, limit, deadline);
        let reading = (self.queue).on_topic(&self.org, &self.topic, IfAbsent::Refuse, read);
        let (slice, at_end) = reading.await?;
        let messages = SharedMessages {
            queue: self.queue.clone(),
            slice,
        };
        self.at_end = at_end;
        if let Some(last) = messages.as_slice().last() {
            self.after = last.offset;
        }
        Ok(messages)
    }

    /// Returns when the topic may have come to exist, after `wait`, or at shutdown.
    pub async fn wait_for_topic(&self, wait: Duration) -> Result<()> {
        let changed = self.queue.next_change(&self.org, &self.topic);
        if self.queue.find(&self.org, &self.topic).await?.is_none() {
            let changed = timeout_at(Instant::now() + wait, changed);
            self.queue.0.shutdown.run_until_cancelled(changed).await;
        }
        Ok(())
    }

    /// Idle followers come back together, after the cached record has expired. They look it up one
    /// at a time, so that only the first asks the bus.
    async fn refresh_record(&self) -> Result<()> {
        let key = (self.org.clone(), self.topic.clone());
        let lookup = (self.queue.0.readers.lookups).get_or_insert(key, Default::default);
        let _first_in_queue = lookup.lock().await;
        self.queue.find(&self.org, &self.topic).await.map(drop)
    }

    /// The messages, and what `at_end` becomes.
    async fn read(
        &self,
        topic: Arc<Topic>,
        limit: usize,
        deadline: Instant,
    ) -> Result<(Option<Slice>, Option<(Id, Tick)>)> {
        let (queue, incarnation) = (&self.queue, topic.record.incarnation);
        let from = topic.sequence(self.after).saturating_add(1);
        let found = |slice: Slice| {
            let at_end = slice.at_end.map(|tick| (incarnation, tick));
            Ok((Some(slice), at_end))
        };
        let is_cached = || {
            let page = queue.0.readers.cache.lock().find(&position(&topic, from));
            page.is_some_and(|page| page.end() > from)
        };
        let empty_at = match self.at_end {
            Some((known, tick)) if known == incarnation && !is_cached() => tick,
            _ => {
                let request = Request {
                    from,
                    limit,
                    since: self.began,
                    accepts_fewer: self.accepts_fewer,
                };
                let (slice, permit) = queue.fetch(&topic, request).await?;
                match slice.at_end {
                    Some(tick) if slice.range.is_empty() => tick,
                    _ => {
                        if slice.page.bytes > TURN_BYTES {
                            permit.yield_turn().await;
                        }
                        return found(slice);
                    }
                }
            }
        };
        match queue
            .wait_for_page(&topic, from, empty_at, deadline)
            .await?
        {
            Some(page) => found(page.slice(from, limit)),
            None => Ok((None, Some((incarnation, empty_at)))),
        }
    }
}

impl SharedMessages {
    /// The messages, which may be none.
    pub fn as_slice(&self) -> &[Message] {
        self.slice.as_ref().map_or(&[], Slice::messages)
    }

    /// The messages one after another in a format, without a copy if another reader has them so.
    ///
    /// Only the first reader that names `format` has its functions called, so all must mean the
    /// same by it. `write` appends one message, and may be given some that lie before or after
    /// these. `finish` takes the whole buffer, which lives until no reader or cache needs it.
    pub fn encode(
        &self,
        format: &'static str,
        write: impl FnMut(&mut Vec<u8>, &Message),
        finish: impl FnOnce(Vec<u8>) -> Bytes,
    ) -> Bytes {
        let Some(slice) = &self.slice else {
            return Bytes::new();
        };
        let (encoded, added) = slice.encode(format, write, finish);
        if added > 0 {
            self.queue.0.readers.cache.lock().grow(&slice.page, added);
        }
        encoded
    }
}
