//! Reading a topic as a stream, which takes no lease and moves no group.

use std::time::{Duration, SystemTime};

use buslane_queue::{Message, Offset, Page, TopicName};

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
        self.authorize(Action::Consume)?;
        self.check_prefix(topic.as_str())?;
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
        self.authorize(Action::Consume)?;
        self.check_prefix(topic.as_str())?;
        let end = self.services.queue.end(self.org(), &topic).await?;
        Ok(TopicFollower {
            _parked: self.account.park()?,
            caller: self,
            topic,
            after: match from {
                ReadFrom::Beginning => Offset::default(),
                ReadFrom::After(offset) => offset,
                ReadFrom::End => end,
            },
        })
    }
}

/// A reader that follows a topic until its token expires or is revoked.
pub struct TopicFollower {
    caller: Caller,
    _parked: Parked,
    topic: TopicName,
    after: Offset,
}

impl TopicFollower {
    /// Whose it is.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// The offset after which the next page starts.
    pub fn position(&self) -> Offset {
        self.after
    }

    /// The next messages, or none if none came within `wait`. A refusal ends the follower.
    pub async fn next_page(&mut self, wait: Duration) -> Result<Vec<Message>, Refusal> {
        let caller = &self.caller;
        let expires_at = caller.principal().expires_at();
        let time_left = (expires_at.duration_since(SystemTime::now()))
            .map_err(|_| Refusal::Unauthenticated("the token has expired"))?;
        if caller.services.shutdown.is_cancelled() {
            return Err(Refusal::ShuttingDown);
        }
        let (org, queue, wait) = (caller.org(), &caller.services.queue, wait.min(time_left));
        let reading = queue.read(org, &self.topic, self.after, MESSAGES_PER_PAGE, wait);
        let page = caller.unless_revoked(reading).await?;
        self.after = page.next;
        match page.messages.is_empty() {
            true => Ok(page.messages),
            false => caller.finish_read(page.messages),
        }
    }
}
