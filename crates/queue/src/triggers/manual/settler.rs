//! Settling by either a delivery token or the handle of a manual run.

use std::time::Duration;

use buslane_bus::Org;

use super::run_state::Ending;
use super::{Handle, PREFIX};
use crate::delivery::return_time;
use crate::engine::{concurrently, stopped};
use crate::envelope::{check_reason, last_error};
use crate::error::{Result, check_count, check_duration};
use crate::groups::check_lease;
use crate::triggers::assignment::Notice;
use crate::{Lease, MAX_BATCH, MAX_DELAY, Queue, TopicName, Triggers, clock};

/// The settling calls of [`Queue`], for both delivery tokens and the handles of manual runs.
#[derive(Clone)]
pub struct Settler {
    queue: Queue,
    triggers: Option<Triggers>,
}

impl Settler {
    /// Without `triggers`, a trigger learns only some seconds later that a run has settled.
    pub fn new(queue: Queue, triggers: Option<Triggers>) -> Self {
        Self { queue, triggers }
    }

    /// The topic of one of `org`'s delivery tokens or handles, whether or not it has expired.
    pub fn topic(&self, org: &Org, token: &str) -> Result<TopicName> {
        let signed = token.strip_prefix(PREFIX).unwrap_or(token);
        Ok(self.queue.0.signer.verify(org, signed)?.topic)
    }

    /// As [`Queue::ack`].
    pub async fn ack(&self, org: &Org, token: &str) -> Result<()> {
        match Handle::read(&self.queue, org, token)? {
            Some(handle) => self.end(org, handle, Ending::Ack).await.map(drop),
            None => self.queue.ack(org, token).await,
        }
    }

    /// As [`Queue::ack_batch`].
    pub async fn ack_batch(&self, org: &Org, tokens: &[String]) -> Result<Vec<Result<()>>> {
        check_count("the number of deliveryTokens", tokens.len(), MAX_BATCH)?;
        // The queue refuses each handle unseen, and their outcomes are then replaced.
        let mut outcomes = self.queue.ack_batch(org, tokens).await?;
        let mut acks = Vec::new();
        for (outcome, token) in outcomes.iter_mut().zip(tokens) {
            if token.starts_with(PREFIX) {
                acks.push(async move { *outcome = self.ack(org, token).await });
            }
        }
        concurrently(acks).await;
        Ok(outcomes)
    }

    /// As [`Queue::nack`]. The message's next delivery starts a new run.
    pub async fn nack(&self, org: &Org, token: &str, delay: Duration) -> Result<()> {
        self.nack_because(org, token, delay, "").await
    }

    /// As [`Queue::nack_because`].
    pub async fn nack_because(
        &self,
        org: &Org,
        token: &str,
        delay: Duration,
        reason: &str,
    ) -> Result<()> {
        check_duration("delayMs", delay, Duration::ZERO..=MAX_DELAY)?;
        let Some(handle) = Handle::read(&self.queue, org, token)? else {
            return self.queue.nack_because(org, token, delay, reason).await;
        };
        let not_before = return_time(self.queue.now(), delay);
        let ending = Ending::Nack {
            not_before,
            error: last_error(reason),
        };
        self.end(org, handle, ending).await.map(drop)
    }

    /// As [`Queue::extend`]. A handle stays the same.
    pub async fn extend(&self, org: &Org, token: &str) -> Result<Lease> {
        self.extend_by(org, token, None).await
    }

    /// As [`Queue::extend_by`]. For a handle, `lease` covers this one extension.
    pub async fn extend_by(
        &self,
        org: &Org,
        token: &str,
        lease: Option<Duration>,
    ) -> Result<Lease> {
        let Some(mut handle) = Handle::read(&self.queue, org, token)? else {
            return self.queue.extend_by(org, token, lease).await;
        };
        handle.lease_ms = lease.map(check_lease).transpose()?;
        let expires_at = Box::pin(self.queue.extend_run(org, &handle, false)).await?;
        Ok(Lease {
            delivery_token: token.to_owned(),
            lease_expires_at: clock::timestamp(expires_at),
        })
    }

    /// As [`Queue::dead_letter`].
    pub async fn dead_letter(&self, org: &Org, token: &str, reason: &str) -> Result<TopicName> {
        self.dead_letter_because(org, token, reason, "").await
    }

    /// As [`Queue::dead_letter_because`].
    pub async fn dead_letter_because(
        &self,
        org: &Org,
        token: &str,
        reason: &str,
        error: &str,
    ) -> Result<TopicName> {
        check_reason(reason)?;
        let Some(handle) = Handle::read(&self.queue, org, token)? else {
            return self
                .queue
                .dead_letter_because(org, token, reason, error)
                .await;
        };
        let (reason, error) = (reason.to_owned(), last_error(error));
        let topic = self
            .end(org, handle, Ending::DeadLetter { reason, error })
            .await?;
        topic.ok_or_else(stopped)
    }

    async fn end(&self, org: &Org, handle: Handle, ending: Ending) -> Result<Option<TopicName>> {
        let (settler, org) = (self.clone(), org.clone());
        let work = Box::pin(async move {
            let topic = settler.queue.end_run(&org, &handle, &ending).await?;
            if let Some(triggers) = &settler.triggers {
                let notice = Notice::Settled(handle.message.consumer, handle.message.sequence);
                triggers.announce(&notice).await;
            }
            Ok(topic)
        });
        self.queue.detached(work).await
    }
}
