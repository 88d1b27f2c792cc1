//! Publishing, consuming and settling.

use std::collections::HashSet;
use std::time::Duration;

use buslane_queue::{
    ConsumeOptions, Delivery, Error, GroupName, Lease, NewMessage, Published, TopicName,
};

use super::batch::run_valid;
use crate::operations::headers;
use crate::quota::Admitted;
use crate::{Action, Caller, Refusal};

/// An entry of a batch that an endpoint could not parse.
#[derive(Debug)]
pub struct BadEntry {
    /// Why.
    pub refusal: Refusal,
    /// Its key, if that much could be read. On an ordered topic, later entries with it fail too.
    pub partition_key: Option<String>,
}

impl Caller {
    /// Stores a message, and creates its topic if need be. It is durable when this returns.
    pub async fn enqueue(
        &self,
        topic: &TopicName,
        message: NewMessage,
    ) -> Result<Published, Refusal> {
        self.authorize_on(Action::Publish, topic)?;
        headers::check_for_queue(&message.headers)?;
        let _charges = (self.admit_messages(topic, std::slice::from_ref(&message))).await?;
        let publishing = self.services.queue.publish(self.org(), topic, message);
        let published = publishing.await?;
        tracing::debug!(%topic, messageId = published.message_id, "published");
        Ok(published)
    }

    /// Stores messages in order. Each succeeds or fails alone, and an entry that the endpoint could
    /// not parse keeps its place as a refusal. A quota refuses the whole batch.
    pub async fn enqueue_batch(
        &self,
        topic: &TopicName,
        entries: Vec<Result<NewMessage, BadEntry>>,
    ) -> Result<Vec<Result<Published, Refusal>>, Refusal> {
        self.authorize_on(Action::Publish, topic)?;
        let (org, queue) = (self.org(), &self.services.queue);
        let check = |message: NewMessage| match headers::check_for_queue(&message.headers) {
            Ok(()) => Ok(message),
            Err(refusal) => Err(BadEntry {
                refusal,
                partition_key: message.partition_key,
            }),
        };
        let entries = Vec::from_iter(entries.into_iter().map(|entry| entry.and_then(check)));
        let mut bad = entries.iter().filter_map(|entry| entry.as_ref().err());
        let has_failed_key = bad.any(|entry| entry.partition_key.is_some());
        let is_ordered = has_failed_key && queue.is_ordered(org, topic).await?;
        let mut failed = HashSet::new();
        let follow = |entry: Result<NewMessage, BadEntry>| match entry {
            Ok(message) if failed.contains(&message.partition_key) => {
                Err(Error::EarlierEntryFailed.into())
            }
            Ok(message) => Ok(message),
            Err(bad) => {
                failed.extend(bad.partition_key.filter(|_| is_ordered).map(Some));
                Err(bad.refusal)
            }
        };
        let entries = entries.into_iter().map(follow);
        let publish = |messages: Vec<NewMessage>| async move {
            let _charges = self.admit_messages(topic, &messages).await?;
            let outcomes = queue.publish_batch(org, topic, messages).await?;
            for published in outcomes.iter().flatten() {
                tracing::debug!(%topic, messageId = published.message_id, "published");
            }
            Ok(outcomes)
        };
        run_valid(entries, publish).await
    }

    /// Leases messages from the first of `topics` that has any, and creates the topics and their
    /// groups if need be.
    pub async fn consume(
        &self,
        topics: &[TopicName],
        group: &GroupName,
        options: ConsumeOptions,
    ) -> Result<Vec<Delivery>, Refusal> {
        self.authorize(Action::Consume)?;
        (topics.iter()).try_for_each(|topic| self.check_prefix(topic.as_str()))?;
        options.check(topics)?;
        let (org, queue) = (self.org(), &self.services.queue);
        self.admit_leases().await?;
        for topic in topics {
            // A new group is created before the wait, or it would count twice during it.
            let charges = self.admit_topic(topic, Some(group)).await?;
            if !charges.iter().all(Admitted::is_empty) {
                Box::pin(queue.ensure_group(org, topic, group)).await?;
            }
        }
        let consume = queue.consume_from(org, topics, group, options);
        let deliveries = self.park(options.wait, consume).await?;
        if !deliveries.is_empty() {
            self.account.note_leases();
        }
        for Delivery { message, .. } in &deliveries {
            tracing::debug!(topic = %message.topic, messageId = message.message_id, %group, "delivered");
        }
        Ok(deliveries)
    }

    /// Ends a message for its group.
    pub async fn ack(&self, token: &str) -> Result<(), Refusal> {
        self.authorize(Action::Settle)?;
        self.check_delivery_prefix(token)?;
        Ok(self.services.settler.ack(self.org(), token).await?)
    }

    /// Acks deliveries of any topics and groups. Entries fail alone, as in [`Self::enqueue_batch`].
    pub async fn ack_batch(
        &self,
        entries: Vec<Result<String, Refusal>>,
    ) -> Result<Vec<Result<(), Refusal>>, Refusal> {
        self.authorize(Action::Settle)?;
        let (org, settler) = (self.org(), &self.services.settler);
        let check = |token: String| self.check_delivery_prefix(&token).map(|()| token);
        let entries = entries.into_iter().map(|entry| entry.and_then(check));
        let ack = |tokens: Vec<String>| async move { Ok(settler.ack_batch(org, &tokens).await?) };
        run_valid(entries, ack).await
    }

    /// Gives a message back as failed, to be delivered again after `delay`. The start of `reason`
    /// is kept as its last error.
    pub async fn nack(&self, token: &str, delay: Duration, reason: &str) -> Result<(), Refusal> {
        self.authorize(Action::Settle)?;
        self.check_delivery_prefix(token)?;
        Ok(self
            .services
            .settler
            .nack_because(self.org(), token, delay, reason)
            .await?)
    }

    /// Starts a whole new lease from now: `lease`, or else one as long as the last.
    pub async fn extend(&self, token: &str, lease: Option<Duration>) -> Result<Lease, Refusal> {
        self.authorize(Action::Settle)?;
        self.check_delivery_prefix(token)?;
        Ok(self
            .services
            .settler
            .extend_by(self.org(), token, lease)
            .await?)
    }

    /// Moves a message to its group's dead-letter topic, and returns that topic's name. The start
    /// of `error` is kept as its last error.
    pub async fn dead_letter(
        &self,
        token: &str,
        reason: &str,
        error: &str,
    ) -> Result<TopicName, Refusal> {
        self.authorize(Action::Settle)?;
        self.check_delivery_prefix(token)?;
        let settler = &self.services.settler;
        Ok(settler
            .dead_letter_because(self.org(), token, reason, error)
            .await?)
    }

    /// Refuses a delivery from a topic outside the caller's prefix.
    pub fn check_delivery_prefix(&self, token: &str) -> Result<(), Refusal> {
        if self.prefix().is_empty() {
            return Ok(());
        }
        self.check_prefix(self.services.settler.topic(self.org(), token)?.as_str())
    }
}
