//! What becomes of a delivery. These are plain functions: the callers read and write the bus.
//!
//! The first call that ends a delivery decides how it ends. Repeating that call succeeds and does
//! nothing more, and no later call on the same delivery touches the next holder.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Ticket;
use crate::envelope::last_error_beside;
use crate::error::{Error, Result};
use crate::order::Turn;
use crate::topics::Group;
use crate::{DeadLetter, GroupName, TopicName, clock};

pub(crate) const EXPIRED: Error = Error::LeaseOver("the lease has run out");
pub(crate) const ENDED: Error = Error::LeaseOver("this delivery has already ended");
pub(super) const NOT_HELD: Error =
    Error::LeaseOver("the message has been received again, dead-lettered or purged");
/// The reason of a message that has used up its deliveries.
const MAX_DELIVERIES: &str = "max_deliveries";
/// Longer than the bus may take over one write.
const WRITE_MARGIN_MS: u64 = 10_000;

/// The state of one message in one group. `claims` says when there is one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub(crate) sequence: u64,
    /// The delivery that this is about, as JetStream counts them.
    pub(crate) deliveries: u64,
    /// The deliveries so far that were no worker's failure.
    pub(crate) credits: u64,
    #[serde(rename = "fate")]
    pub(crate) state: ClaimState,
    /// The message is settled, though JetStream may not know yet. It is no state of its own, so
    /// that the first release can still read it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_acked: bool,
    /// The last reason that a nack gave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ClaimState {
    /// A worker has it, or has acked it.
    Held,
    /// The worker that got this delivery has it until this time, whatever JetStream's timer says.
    Leased { holder: u64, until: u64 },
    /// It has never been leased, and waits for an earlier message with its key.
    Parked,
    /// It was given back, and may be delivered from this time on.
    Returned(u64),
    /// It is to be copied to this topic. Whoever finds the claim does so.
    #[serde(rename = "dying")]
    DeadLettering(TopicName, DeadLetter),
    /// The copy in this topic is durable.
    #[serde(rename = "dead")]
    DeadLettered(TopicName),
}

impl Claim {
    pub(crate) fn new(ticket: &Ticket, state: ClaimState) -> Self {
        Self {
            sequence: ticket.sequence,
            deliveries: ticket.deliveries,
            credits: ticket.credits,
            state,
            is_acked: false,
            error: None,
        }
    }

    pub(crate) fn acked(ticket: &Ticket) -> Self {
        Self {
            is_acked: true,
            ..Self::new(ticket, ClaimState::Held)
        }
    }

    /// The count of the latest delivery that reached a worker and was tried.
    pub(crate) fn count(&self) -> u64 {
        self.deliveries.saturating_sub(self.credits)
    }

    /// Whether the message has failed at least once, and is not settled.
    pub(crate) fn is_failing(&self) -> bool {
        match self.state {
            ClaimState::Held | ClaimState::Leased { .. } => !self.is_acked && self.count() > 1,
            ClaimState::Returned(_) => self.count() > 0,
            ClaimState::Parked | ClaimState::DeadLettering(..) | ClaimState::DeadLettered(_) => {
                false
            }
        }
    }

    /// Whether the delivery that `ticket` stands for has ended, other than by an ack.
    pub(crate) fn ends(&self, ticket: &Ticket) -> bool {
        #[cfg(test)]
        if CLAIM_CHECK_IS_OFF.get() {
            return false;
        }
        match self.state {
            ClaimState::Held => self.deliveries > ticket.deliveries,
            ClaimState::Leased { holder, .. } => holder > ticket.deliveries,
            ClaimState::Returned(_) | ClaimState::Parked => self.deliveries >= ticket.deliveries,
            ClaimState::DeadLettering(..) | ClaimState::DeadLettered(_) => true,
        }
    }

    pub(crate) fn is_dead_letter(&self) -> bool {
        use ClaimState::{DeadLettered, DeadLettering};
        matches!(self.state, DeadLettering(..) | DeadLettered(_))
    }
}

#[cfg(test)]
thread_local! {
    /// Lets the simulation show that it notices when claims shut out nobody.
    pub(crate) static CLAIM_CHECK_IS_OFF: std::cell::Cell<bool> =
        const { std::cell::Cell::new(false) };
}

/// How a holder ends its delivery, other than by an ack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Settlement {
    /// It failed. The message returns after this delay, unless that was its last delivery.
    /// The text is the worker's reason.
    Nack(Duration, Option<String>),
    /// It was not tried. The message returns after this delay, and the delivery does not count.
    Release(Duration),
    /// It is given up on, for this reason, and with this as its last error.
    DeadLetter(String, Option<String>),
}

/// What to do with a delivery. A claim in it is written first, by compare-and-set.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Action {
    Nothing,
    /// Give the message to the consumer.
    Deliver(Claim),
    /// Keep it from the consumer until its turn.
    Park(Claim),
    /// Ack it unseen: it is settled already, or not for this group.
    PassOver,
    /// Have JetStream deliver it again at this time.
    Return(Claim, u64),
    BeginDeadLetter(Claim),
    /// Do what an earlier dead letter has left undone.
    FinishDeadLetter,
}

/// All that a decision depends on.
pub(super) struct Situation<'a> {
    pub(super) ticket: &'a Ticket,
    pub(super) claim: Option<&'a Claim>,
    pub(super) group_name: &'a GroupName,
    pub(super) group: &'a Group,
    pub(super) now: u64,
}

impl Situation<'_> {
    /// JetStream has delivered a message, perhaps again. `is_wanted` is the group's filter's answer.
    pub(super) fn on_delivery(&self, turn: Turn, is_wanted: bool) -> Action {
        let mut ticket = self.ticket.clone();
        let state = self.claim.map(|claim| &claim.state);
        ticket.credits = match (self.claim, state) {
            (_, Some(ClaimState::Parked)) => ticket.deliveries - 1,
            (claim, _) => claim.map_or(0, |claim| claim.credits),
        };
        let failures = ticket.count() - 1;
        match (self.claim, state) {
            (Some(claim), _) if claim.is_dead_letter() => Action::FinishDeadLetter,
            (Some(claim), _) if claim.is_acked => Action::PassOver,
            _ if turn == Turn::Cleared => Action::PassOver,
            (Some(claim), _) if claim.deliveries > ticket.deliveries => Action::Nothing,
            // A second wake has reached a message that the first had brought to a worker.
            (Some(claim), Some(state @ ClaimState::Leased { until, .. })) if *until > self.now => {
                ticket.credits += ticket.deliveries - claim.deliveries;
                Action::Return(self.new_claim(&ticket, state.clone()), *until)
            }
            _ if !is_wanted => Action::PassOver,
            // JetStream's timers shift when a lease is changed, and when nats-server restarts.
            (_, Some(&ClaimState::Returned(time))) if time > self.now => {
                ticket.credits += 1;
                Action::Return(self.new_claim(&ticket, ClaimState::Returned(time)), time)
            }
            (_, None | Some(ClaimState::Parked)) if turn == Turn::Blocked => {
                ticket.credits = ticket.deliveries;
                Action::Park(self.new_claim(&ticket, ClaimState::Parked))
            }
            _ if failures > 0 && self.group.is_exhausted_by(failures) => {
                self.dead_letter(&ticket, MAX_DELIVERIES, failures, None)
            }
            _ if ticket.key.is_some() || ticket.lease_ms.is_some() => {
                let (holder, until) = (ticket.deliveries, ticket.expires_at);
                Action::Deliver(self.new_claim(&ticket, ClaimState::Leased { holder, until }))
            }
            _ => Action::Deliver(self.new_claim(&ticket, ClaimState::Held)),
        }
    }

    /// The holder ends its delivery. `is_acked` says that it is known to have acked it before.
    pub(super) fn on_settlement(&self, settlement: &Settlement, is_acked: bool) -> Result<Action> {
        let mut ticket = self.current_ticket();
        let is_acked = is_acked || self.claim.is_some_and(|claim| claim.is_acked);
        let ending = self.claim.filter(|claim| claim.ends(self.ticket));
        let (delay, error) = match (settlement, ending) {
            (Settlement::DeadLetter(..), Some(claim)) if claim.is_dead_letter() => {
                return Ok(Action::FinishDeadLetter);
            }
            (Settlement::DeadLetter(..), _) if is_acked || ending.is_some() => return Err(ENDED),
            (Settlement::DeadLetter(reason, error), _) => {
                return Ok(self.dead_letter(&ticket, reason, ticket.count(), error.as_ref()));
            }
            _ if is_acked => return Ok(Action::Nothing),
            (_, Some(claim)) => {
                return Ok(match claim.state {
                    ClaimState::DeadLettering(..) => Action::FinishDeadLetter,
                    _ => Action::Nothing,
                });
            }
            (Settlement::Nack(_, error), None) if self.group.is_exhausted_by(ticket.count()) => {
                let count = ticket.count();
                return Ok(self.dead_letter(&ticket, MAX_DELIVERIES, count, error.as_ref()));
            }
            (Settlement::Nack(delay, error), None) => (*delay, error.clone()),
            (Settlement::Release(delay), None) => {
                ticket.credits += 1;
                (*delay, None)
            }
        };
        let time = return_time(self.now, delay);
        let mut claim = self.new_claim(&ticket, ClaimState::Returned(time));
        claim.error = error.or(claim.error);
        Ok(Action::Return(claim, time))
    }

    /// The holder asks for a lease until this time. Without a claim, JetStream's own timer does.
    pub(super) fn on_extension(&self, until: u64) -> Result<Option<Claim>> {
        if (self.claim).is_some_and(|claim| claim.is_acked || claim.ends(self.ticket)) {
            return Err(ENDED);
        }
        let holder = self.ticket.deliveries;
        let leased =
            || self.new_claim(&self.current_ticket(), ClaimState::Leased { holder, until });
        Ok((self.ticket.lease_ms.is_some() || self.leased_until().is_some()).then(leased))
    }

    /// The holder of a handle hides its message for so long from now. It may do so late, or after
    /// it has given the message back, until another worker has had it.
    pub(super) fn on_hiding(&self, time: Duration, is_acked: bool) -> Result<Action> {
        if is_acked || self.claim.is_some_and(|claim| claim.is_acked) {
            return Err(Error::invalid("the message has been deleted"));
        }
        let mut ticket = self.current_ticket();
        match self.claim {
            Some(
                claim @ Claim {
                    state: ClaimState::Returned(_),
                    ..
                },
            ) if claim.count() == self.ticket.count() => {
                (ticket.deliveries, ticket.credits) = (claim.deliveries, claim.credits);
            }
            Some(claim) if claim.ends(self.ticket) => return Err(NOT_HELD),
            _ => {}
        }
        let (holder, until) = (self.ticket.deliveries, return_time(self.now, time));
        let state = match time.is_zero() {
            true => ClaimState::Returned(until),
            false => ClaimState::Leased { holder, until },
        };
        Ok(Action::Return(self.new_claim(&ticket, state), until))
    }

    /// Until when the holder of a handle has its message, if it still does.
    pub(super) fn deadline(&self) -> Option<u64> {
        let deadline = self.leased_until().unwrap_or(self.ticket.expires_at);
        let has_ended = self.claim.is_some_and(|claim| claim.ends(self.ticket));
        (deadline > self.now && !has_ended).then_some(deadline)
    }

    /// Whether an ack must first win the message's claim. An ordered message's ack frees its key,
    /// which it must not do once the message can have gone to another worker.
    pub(super) fn must_claim_ack(&self) -> bool {
        let expires_at = self.ticket.expires_at;
        let expires_at = self
            .leased_until()
            .map_or(expires_at, |until| until.min(expires_at));
        self.ticket.key.is_some()
            && expires_at < self.now + WRITE_MARGIN_MS
            && !self.claim.is_some_and(|claim| claim.is_acked)
    }

    fn leased_until(&self) -> Option<u64> {
        match self.claim?.state {
            ClaimState::Leased { until, .. } => Some(until),
            _ => None,
        }
    }

    /// The holder's ticket, with the early deliveries that were put back since it got the message.
    fn current_ticket(&self) -> Ticket {
        let mut ticket = self.ticket.clone();
        if let Some(claim) = self.claim.filter(|_| self.leased_until().is_some()) {
            (ticket.deliveries, ticket.credits) = (claim.deliveries, claim.credits);
        }
        ticket
    }

    /// It keeps the last error.
    fn new_claim(&self, ticket: &Ticket, state: ClaimState) -> Claim {
        Claim {
            error: self.claim.and_then(|claim| claim.error.clone()),
            ..Claim::new(ticket, state)
        }
    }

    fn dead_letter(
        &self,
        ticket: &Ticket,
        reason: &str,
        delivery_count: u64,
        error: Option<&String>,
    ) -> Action {
        let error = error.or(self.claim.and_then(|claim| claim.error.as_ref()));
        let letter = DeadLetter {
            reason: reason.to_owned(),
            topic: ticket.topic.clone(),
            consumer_group: self.group_name.clone(),
            delivery_count,
            at: clock::timestamp(self.now),
            last_error: error.and_then(|error| last_error_beside(reason, error)),
        };
        let state = ClaimState::DeadLettering(self.group.dead_letter_topic.clone(), letter);
        Action::BeginDeadLetter(Claim {
            error: error.cloned(),
            ..Claim::new(ticket, state)
        })
    }
}

/// When a message that is given back may be delivered. Zero is at once, whatever the clocks say.
pub(crate) fn return_time(now: u64, delay: Duration) -> u64 {
    match delay.is_zero() {
        true => 0,
        false => clock::after(now, delay),
    }
}

#[cfg(test)]
mod tests;
