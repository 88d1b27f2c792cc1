//! Reading a topic as a stream, which takes no lease and moves no group.

use std::time::{Duration, Instant};

use buslane_queue::{Follower, Message, Offset, Page, TopicName};
use bytes::Bytes;

use crate::operations::page::bounded_limit;
use crate::quota::Parked;
use crate::{Action, Caller, Refusal};

const MESSAGES_PER_PAGE: usize = 256;

/// Where a read starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadFrom {
    /// At the oldest message.
    Beginning,
    /// After the message with this offset.
    After(Offset),
    /// After the newest message.
    End,
}

impl Caller {
    /// Reads a page of a topic. A `limit` outside 1 to 1000 means 100.
    pub async fn read_topic(
        &self,
        topic: &TopicName,
        from: ReadFrom,
        limit: usize,
        wait: Duration,
    ) -> Result<Page, Refusal> {
        self.authorize_on(Action::Read, topic)?;
        let (org, queue) = (self.org(), &self.services.queue);
        let after = match from {
            ReadFrom::Beginning => Offset::default(),
            ReadFrom::After(offset) => offset,
            ReadFrom::End => queue.end(org, topic).await?,
        };
        let reading = queue.read(org, topic, after, bounded_limit(limit), wait);
        self.finish_read(self.park(wait, reading).await?)
    }

    /// Follows a topic that exists. The follower counts as one of the org's parked requests.
    pub async fn follow_topic(
        self,
        topic: TopicName,
        from: ReadFrom,
    ) -> Result<TopicFollower, Refusal> {
        self.follow(topic, from, false).await
    }

    /// Like [`Self::follow_topic`], but it waits while the topic does not exist, and makes nothing.
    pub async fn follow_topic_or_wait(
        self,
        topic: TopicName,
        from: ReadFrom,
    ) -> Result<TopicFollower, Refusal> {
        self.follow(topic, from, true).await
    }

    async fn follow(
        self,
        topic: TopicName,
        from: ReadFrom,
        waits_for_topic: bool,
    ) -> Result<TopicFollower, Refusal> {
        self.authorize_on(Action::Read, &topic)?;
        let end = match self.services.queue.end(self.org(), &topic).await {
            Err(buslane_queue::Error::TopicNotFound) if waits_for_topic => Offset::default(),
            end => end?,
        };
        let after = match from {
            ReadFrom::Beginning => Offset::default(),
            ReadFrom::After(offset) => offset,
            ReadFrom::End => end,
        };
        Ok(TopicFollower {
            _parked: self.account.park()?,
            follower: self.services.queue.follow(self.org(), &topic, after),
            waits_for_topic,
            caller: self,
        })
    }
}

/// A reader that follows a topic until its token expires or is revoked.
pub struct TopicFollower {
    caller: Caller,
    _parked: Parked,
    follower: Follower,
    waits_for_topic: bool,
}

impl TopicFollower {
    /// The offset after which the next page starts.
    pub fn position(&self) -> Offset {
        self.follower.offset()
    }

    /// The next messages as `write` encodes them, or `None` if none came within `wait` or the
    /// topic was waited for. A refusal ends the follower.
    ///
    /// Followers that name the same `format` share one encoding of a page, which counts once among
    /// the org's unread answers.
    pub async fn next_page(
        &mut self,
        wait: Duration,
        format: &'static str,
        write: impl FnMut(&mut Vec<u8>, &Message),
    ) -> Result<Option<Bytes>, Refusal> {
        let caller = &self.caller;
        let time_left = caller.principal().time_left()?;
        if caller.services.shutdown.is_cancelled() {
            return Err(Refusal::ShuttingDown);
        }
        let (wait, began) = (wait.min(time_left), Instant::now());
        let reading = self.follower.next(MESSAGES_PER_PAGE, wait);
        let messages = match caller.unless_revoked(reading).await {
            Err(Refusal::Queue(buslane_queue::Error::TopicNotFound)) if self.waits_for_topic => {
                let waiting = (self.follower).wait_for_topic(wait.saturating_sub(began.elapsed()));
                return caller.unless_revoked(waiting).await.map(|()| None);
            }
            messages => messages?,
        };
        if messages.as_slice().is_empty() {
            return Ok(None);
        }
        let messages = caller.finish_read(messages)?;
        let hold = |encoded| caller.hold_answer(encoded);
        Ok(Some(messages.encode(format, write, hold)))
    }
}
