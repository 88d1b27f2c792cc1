//! Ending and extending leases: read the claim, decide, write the claim, tell JetStream.
//!
//! Workers come here with a token, and triggers with the ticket itself, which need not be current:
//! the claim still shuts out a holder who is stale.

use std::time::Duration;

use buslane_bus::Org;
use buslane_bus::wire::jetstream::AckVerb;

use super::decide::{Action, Situation};
use super::{ENDED, EXPIRED, Settlement, StoredClaim, Ticket};
use crate::engine::concurrently;
use crate::envelope::check_reason;
use crate::error::{Error, Result, check_duration};
use crate::topics::{IfAbsent, TopicGroup};
use crate::{Lease, MAX_DELAY, Queue, TopicName, clock};

const VOID: Error = Error::LeaseOver("the topic or group was deleted, or the group was moved");

impl Queue {
    /// Gives a message back as failed. It returns after `delay` with its count one higher, or is
    /// dead-lettered if this was the last delivery that its group allows.
    pub async fn nack(&self, org: &Org, token: &str, delay: Duration) -> Result<()> {
        check_duration("delayMs", delay, Duration::ZERO..=MAX_DELAY)?;
        let settled = self.settle_token(org, token, Settlement::Nack(delay));
        settled.await.map(drop)
    }

    /// Gives a message back untried, as when a worker shuts down. It returns after `delay` with the
    /// same count, and is never dead-lettered for it.
    pub async fn release(&self, org: &Org, token: &str, delay: Duration) -> Result<()> {
        check_duration("delayMs", delay, Duration::ZERO..=MAX_DELAY)?;
        let settled = self.settle_token(org, token, Settlement::Release(delay));
        settled.await.map(drop)
    }

    /// Moves a message to its group's dead-letter topic, and returns that topic's name.
    pub async fn dead_letter(&self, org: &Org, token: &str, reason: &str) -> Result<TopicName> {
        check_reason(reason)?;
        let settled = self.settle_token(org, token, Settlement::DeadLetter(reason.to_owned()));
        settled.await?.ok_or(ENDED)
    }

    /// Starts a whole new lease from now. The old token still works until its own expiry.
    pub async fn extend(&self, org: &Org, token: &str) -> Result<Lease> {
        let mut ticket = self.ticket(org, token)?;
        ticket.expires_at = self.extend_ticket(org, &ticket).await?;
        Ok(Lease {
            delivery_token: self.0.signer.sign(org, &ticket),
            lease_expires_at: clock::timestamp(ticket.expires_at),
        })
    }

    async fn settle_token(
        &self,
        org: &Org,
        token: &str,
        settlement: Settlement,
    ) -> Result<Option<TopicName>> {
        let (queue, org, ticket) = (self.clone(), org.clone(), self.ticket(org, token)?);
        self.detached(async move { queue.settle(&org, &ticket, &settlement).await })
            .await
    }

    /// Ends a delivery, and returns the dead-letter topic if that is where the message went.
    pub(crate) async fn settle(
        &self,
        org: &Org,
        ticket: &Ticket,
        settlement: &Settlement,
    ) -> Result<Option<TopicName>> {
        let attempt = |group| self.try_settle(group, ticket, settlement);
        self.on_group(org, ticket, attempt).await
    }

    async fn try_settle(
        &self,
        group: TopicGroup,
        ticket: &Ticket,
        settlement: &Settlement,
    ) -> Result<Option<TopicName>> {
        let stored = self.read_claim(&group.topic, ticket).await?;
        let decide = |is_acked| {
            let situation = self.situation(&group, ticket, &stored);
            situation.on_settlement(settlement, is_acked)
        };
        let mut action = decide(self.0.acked.contains(ticket))?;
        if matches!(action, Action::BeginDeadLetter(_))
            && Box::pin(self.was_acked_elsewhere(&group, ticket, &stored)).await?
        {
            action = decide(true)?;
        }
        self.perform(action, &group, ticket, stored).await
    }

    /// An ack through another instance leaves no claim. The ack floor is all that tells of it.
    async fn was_acked_elsewhere(
        &self,
        group: &TopicGroup,
        ticket: &Ticket,
        stored: &StoredClaim,
    ) -> Result<bool> {
        let progress = self.progress(&group.topic, &group.settings).await?;
        if progress.ack_floor.stream_seq < ticket.sequence {
            return Ok(false);
        }
        // A dead letter that has just finished moves the floor too.
        match self.read_claim(&group.topic, ticket).await?.claim == stored.claim {
            true => Ok(true),
            false => Err(Error::Contended),
        }
    }

    pub(super) fn situation<'a>(
        &self,
        group: &'a TopicGroup,
        ticket: &'a Ticket,
        stored: &'a StoredClaim,
    ) -> Situation<'a> {
        Situation {
            ticket,
            claim: stored.claim.as_ref(),
            group_name: &group.name,
            group: &group.settings,
            now: self.now(),
        }
    }

    /// Carries out a decision, and returns the dead-letter topic if the message went there.
    pub(super) async fn perform(
        &self,
        action: Action,
        group: &TopicGroup,
        ticket: &Ticket,
        mut stored: StoredClaim,
    ) -> Result<Option<TopicName>> {
        let topic = &group.topic;
        match action {
            Action::Nothing => return Ok(None),
            Action::Deliver(claim) => {
                self.write_claim(topic, &mut stored, claim).await?;
                return Ok(None);
            }
            Action::Return(claim, time) => {
                self.write_claim(topic, &mut stored, claim).await?;
                let nak = AckVerb::Nak(clock::until(self.now(), time).into());
                return self.send_ack(group, ticket, nak).await.map(|()| None);
            }
            Action::BeginDeadLetter(claim) => self.write_claim(topic, &mut stored, claim).await?,
            Action::FinishDeadLetter => {}
        }
        let target = Box::pin(self.finish_dead_letter(group, ticket, stored));
        target.await.map(Some)
    }

    /// Releases what nobody is left to report a failure to. If that fails, the lease runs out.
    pub(crate) async fn release_all(&self, org: &Org, tickets: Vec<Ticket>) {
        let (at_once, mut releases) = (Settlement::Release(Duration::ZERO), Vec::new());
        for ticket in &tickets {
            releases.push(self.settle(org, ticket, &at_once));
        }
        let outcomes = concurrently(releases).await;
        if let Some(error) = outcomes.into_iter().find_map(Result::err) {
            tracing::debug!(%org, ?error, "cannot give a message back before its lease ends");
        }
    }

    /// Returns the new end of the lease.
    pub(crate) async fn extend_ticket(&self, org: &Org, ticket: &Ticket) -> Result<u64> {
        self.on_group(org, ticket, |group| async move {
            let ended = self.have_ended(&group.topic, &[ticket]).await?;
            if ended.contains(&true) || self.0.acked.contains(ticket) {
                return Err(ENDED);
            }
            let expires_at = self.now() + group.settings.lease_ms;
            self.send_ack(&group, ticket, AckVerb::Progress).await?;
            Ok(expires_at)
        })
        .await
    }

    pub(crate) async fn send_ack(
        &self,
        group: &TopicGroup,
        ticket: &Ticket,
        verb: AckVerb<'_>,
    ) -> Result<()> {
        Ok(self.jetstream().ack(&ticket.address(group), verb).await?)
    }

    /// The ticket in a token that is genuine and has not expired.
    pub(super) fn ticket(&self, org: &Org, token: &str) -> Result<Ticket> {
        let ticket = self.0.signer.verify(org, token)?;
        if self.now() >= ticket.expires_at {
            return Err(EXPIRED);
        }
        Ok(ticket)
    }

    /// Runs `work` on a ticket's group, and again for as long as it loses a race.
    pub(crate) async fn on_group<T, Work: Future<Output = Result<T>>>(
        &self,
        org: &Org,
        ticket: &Ticket,
        work: impl Fn(TopicGroup) -> Work,
    ) -> Result<T> {
        let (work, name) = (&work, &ticket.topic);
        let outcome = self.on_topic(org, name, IfAbsent::Refuse, |topic| async move {
            let group = match TopicGroup::of_consumer(topic, ticket.consumer) {
                // The token may come from an instance that knows a newer record.
                None => (Box::pin(self.load(org, name)).await?)
                    .and_then(|current| TopicGroup::of_consumer(current, ticket.consumer)),
                group => group,
            };
            work(group.ok_or(VOID)?).await
        });
        outcome.await.map_err(|error| match error {
            Error::TopicNotFound => VOID,
            other => other,
        })
    }
}
