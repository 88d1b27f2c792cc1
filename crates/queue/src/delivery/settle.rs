//! Ending leases: read the claim, decide, write the claim, tell JetStream.
//!
//! Workers come here with a token, and triggers with the ticket itself, which need not be current:
//! the claim still shuts out a holder who is stale.

use std::time::Duration;

use buslane_bus::Org;
use buslane_bus::wire::jetstream::AckVerb;

use super::decide::{Action, ClaimState, Situation};
use super::{ENDED, EXPIRED, Settlement, StoredClaim, Ticket};
use crate::engine::concurrently;
use crate::envelope::{check_reason, last_error};
use crate::error::{Error, Result, check_duration};
use crate::topics::{IfAbsent, TopicGroup};
use crate::{MAX_DELAY, Queue, TopicName, clock};

const VOID: Error = Error::LeaseOver("the topic or group was deleted, or the group was moved");

impl Queue {
    /// Gives a message back as failed. It returns after `delay` with its count one higher, or is
    /// dead-lettered if this was the last delivery that its group allows.
    pub async fn nack(&self, org: &Org, token: &str, delay: Duration) -> Result<()> {
        self.nack_because(org, token, delay, "").await
    }

    /// Like [`Self::nack`]. The first KiB of `reason` is kept as the message's last error.
    pub async fn nack_because(
        &self,
        org: &Org,
        token: &str,
        delay: Duration,
        reason: &str,
    ) -> Result<()> {
        check_duration("delayMs", delay, Duration::ZERO..=MAX_DELAY)?;
        let settled = self.settle_token(org, token, Settlement::Nack(delay, last_error(reason)));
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
        self.dead_letter_because(org, token, reason, "").await
    }

    /// Like [`Self::dead_letter`]. The first KiB of `error` is kept as the message's last error.
    pub async fn dead_letter_because(
        &self,
        org: &Org,
        token: &str,
        reason: &str,
        error: &str,
    ) -> Result<TopicName> {
        check_reason(reason)?;
        let settlement = Settlement::DeadLetter(reason.to_owned(), last_error(error));
        (self.settle_token(org, token, settlement).await?).ok_or(ENDED)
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
        let mut action = decide(self.0.acked.contains(&group.topic.org, ticket))?;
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
            // The consume path does the rest of these for a whole batch at once.
            Action::Nothing | Action::PassOver => return Ok(None),
            Action::Deliver(claim) | Action::Park(claim) => {
                self.write_claim(topic, &mut stored, claim).await?;
                return Ok(None);
            }
            Action::Return(claim, time) => {
                let has_holder = matches!(claim.state, ClaimState::Leased { .. });
                (self.write_claim_and_ack((group, ticket), &stored, claim, self.nak(time))).await?;
                if has_holder && ticket.key.is_some() {
                    Box::pin(self.restore_return(group, ticket)).await?;
                }
                return Ok(None);
            }
            Action::BeginDeadLetter(claim) => self.write_claim(topic, &mut stored, claim).await?,
            Action::FinishDeadLetter => {}
        }
        let target = Box::pin(self.finish_dead_letter(group, ticket, stored));
        target.await.map(Some)
    }

    fn nak(&self, time: u64) -> AckVerb<'static> {
        AckVerb::Nak(clock::until(self.now(), time).into())
    }

    /// The holder may have given the message back between another instance's claim and its nak,
    /// which would then block the key until the lease's end. A nak too many is harmless here,
    /// because every delivery of an ordered message checks for a holder.
    async fn restore_return(&self, group: &TopicGroup, ticket: &Ticket) -> Result<()> {
        let claim = self.read_claim(&group.topic, ticket).await?.claim;
        match claim.map(|claim| claim.state) {
            Some(ClaimState::Returned(time)) => self.send_ack(group, ticket, self.nak(time)).await,
            _ => Ok(()),
        }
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
