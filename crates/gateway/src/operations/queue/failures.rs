//! Single messages, those that are failing, and dead letters.

use buslane_queue::{
    Choice, DeadLetterSummary, Discarded, FailingPage, GroupName, MessageInfo, Offset, Redriven,
    Search, SearchPage, TopicName,
};

use crate::operations::page::bounded_limit;
use crate::{Action, Caller, Refusal};

impl Caller {
    /// Describes a message, with its state in each group.
    pub async fn get_queue_message(
        &self,
        topic: &TopicName,
        id: &str,
    ) -> Result<MessageInfo, Refusal> {
        self.authorize_on(Action::Read, topic)?;
        self.finish_read(self.services.queue.message(self.org(), topic, id).await?)
    }

    /// Deletes a message, delayed or not.
    pub async fn delete_queue_message(&self, topic: &TopicName, id: &str) -> Result<(), Refusal> {
        self.authorize_on(Action::Remove, topic)?;
        (self.services.queue.delete_message(self.org(), topic, id)).await?;
        self.account.ledger.note_change();
        Ok(())
    }

    /// Looks for messages for a bounded time. A `limit` outside 1 to 1000 means 100.
    pub async fn search_topic(
        &self,
        topic: &TopicName,
        search: &Search,
        limit: usize,
    ) -> Result<SearchPage, Refusal> {
        self.authorize_on(Action::Read, topic)?;
        let (org, queue) = (self.org(), &self.services.queue);
        self.finish_read((queue.search(org, topic, search, bounded_limit(limit))).await?)
    }

    /// Lists a group's messages that have failed and are not settled.
    pub async fn list_failing(
        &self,
        topic: &TopicName,
        group: &GroupName,
        after: Offset,
        limit: usize,
    ) -> Result<FailingPage, Refusal> {
        self.authorize_on(Action::Read, topic)?;
        let (org, queue) = (self.org(), &self.services.queue);
        self.finish_read((queue.failing(org, topic, group, after, bounded_limit(limit))).await?)
    }

    /// Ends the backoff of these messages, or of all. Returns how many had one.
    pub async fn retry(
        &self,
        topic: &TopicName,
        group: &GroupName,
        ids: Option<Vec<String>>,
    ) -> Result<usize, Refusal> {
        self.authorize_on(Action::Manage, topic)?;
        Ok((self.services.queue.retry(self.org(), topic, group, ids)).await?)
    }

    /// Counts the dead letters that wait in a topic, by reason.
    pub async fn count_dead_letters(
        &self,
        topic: &TopicName,
    ) -> Result<DeadLetterSummary, Refusal> {
        self.authorize_on(Action::Read, topic)?;
        self.finish_read(self.services.queue.dead_letters(self.org(), topic).await?)
    }

    /// Sends up to `count` dead letters back, each to the one group that it came from.
    pub async fn redrive(
        &self,
        topic: &TopicName,
        choice: Choice,
        count: usize,
    ) -> Result<Redriven, Refusal> {
        self.authorize_on(Action::Manage, topic)?;
        let (org, queue) = (self.org(), &self.services.queue);
        Ok(queue.redrive_chosen(org, topic, choice, count).await?)
    }

    /// Settles dead letters without sending them back.
    pub async fn discard(&self, topic: &TopicName, choice: Choice) -> Result<Discarded, Refusal> {
        self.authorize_on(Action::Manage, topic)?;
        Ok(self
            .services
            .queue
            .discard(self.org(), topic, choice)
            .await?)
    }
}
