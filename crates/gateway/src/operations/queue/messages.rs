//! Publishing, consuming and settling.

use std::time::Duration;

use buslane_queue::{
    Delivery, GroupName, Lease, MAX_WAIT, NewMessage, Published, Redriven, TopicName,
};

use super::batch::run_valid;
use crate::operations::headers;
use crate::quota::Admitted;
use crate::{Action, Caller, Refusal};

impl Caller {
    /// Stores a message, and creates its topic if need be. It is durable when this returns.
    pub async fn enqueue(
        &self,
        topic: &TopicName,
        message: NewMessage,
    ) -> Result<Published, Refusal> {
        self.authorize(Action::Publish)?;
        self.check_prefix(topic.as_str())?;
        headers::check_for_queue(&message.headers)?;
        let _charges = (self.admit_messages(topic, std::slice::from_ref(&message))).await?;
        let publishing = self.services.queue.publish(self.org(), topic, message);
        Ok(publishing.await?)
    }

    /// Stores messages in order. Each succeeds or fails alone, and an entry that the endpoint could
    /// not parse keeps its place as a refusal. A quota refuses the whole batch.
    pub async fn enqueue_batch(
        &self,
        topic: &TopicName,
        entries: Vec<Result<NewMessage, Refusal>>,
    ) -> Result<Vec<Result<Published, Refusal>>, Refusal> {
        self.authorize(Action::Publish)?;
        self.check_prefix(topic.as_str())?;
        let (org, queue) = (self.org(), &self.services.queue);
        let check = |message: &NewMessage| headers::check_for_queue(&message.headers);
        let publish = |messages: Vec<NewMessage>| async move {
            let _charges = self.admit_messages(topic, &messages).await?;
            Ok(queue.publish_batch(org, topic, messages).await?)
        };
        run_valid(entries, check, publish).await
    }

    /// Leases up to `count` messages, and creates the topic and the group if need be.
    pub async fn consume(
        &self,
        topic: &TopicName,
        group: &GroupName,
        count: usize,
        wait: Duration,
    ) -> Result<Vec<Delivery>, Refusal> {
        self.authorize(Action::Consume)?;
        let (org, queue) = (self.org(), &self.services.queue);
        let consume = |wait| queue.consume(org, topic, group, count, wait);
        let mut deliveries = Vec::new();
        {
            // A new group is created without waiting, or it would count twice during the wait.
            let charges = self.admit_topic(topic, Some(group)).await?;
            self.admit_leases().await?;
            if !charges.iter().all(Admitted::is_empty) && !wait.is_zero() && wait <= MAX_WAIT {
                deliveries = consume(Duration::ZERO).await?;
            }
        }
        if deliveries.is_empty() {
            deliveries = self.park(wait, consume(wait)).await?;
        }
        if !deliveries.is_empty() {
            self.account.note_leases();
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
        let check = |token: &String| self.check_delivery_prefix(token);
        let ack = |tokens: Vec<String>| async move { Ok(settler.ack_batch(org, &tokens).await?) };
        run_valid(entries, check, ack).await
    }

    /// Gives a message back as failed, to be delivered again after `delay`.
    pub async fn nack(&self, token: &str, delay: Duration) -> Result<(), Refusal> {
        self.authorize(Action::Settle)?;
        self.check_delivery_prefix(token)?;
        Ok(self.services.settler.nack(self.org(), token, delay).await?)
    }

    /// Starts a whole new lease from now.
    pub async fn extend(&self, token: &str) -> Result<Lease, Refusal> {
        self.authorize(Action::Settle)?;
        self.check_delivery_prefix(token)?;
        Ok(self.services.settler.extend(self.org(), token).await?)
    }

    /// Moves a message to its group's dead-letter topic, and returns that topic's name.
    pub async fn dead_letter(&self, token: &str, reason: &str) -> Result<TopicName, Refusal> {
        self.authorize(Action::Settle)?;
        self.check_delivery_prefix(token)?;
        let settler = &self.services.settler;
        Ok(settler.dead_letter(self.org(), token, reason).await?)
    }

    /// Sends up to `count` dead letters back, each to the one group that it came from.
    pub async fn redrive(&self, topic: &TopicName, count: usize) -> Result<Redriven, Refusal> {
        self.authorize(Action::Manage)?;
        self.check_prefix(topic.as_str())?;
        let redrive = self.services.queue.redrive(self.org(), topic, count);
        Ok(redrive.await?)
    }

    /// Refuses a delivery from a topic outside the caller's prefix.
    pub fn check_delivery_prefix(&self, token: &str) -> Result<(), Refusal> {
        if self.prefix().is_empty() {
            return Ok(());
        }
        self.check_prefix(self.services.settler.topic(self.org(), token)?.as_str())
    }
}
