//! What becomes of a delivery. These are plain functions: the callers read and write the bus.
//!
//! The first call that ends a delivery decides how it ends. Repeating that call succeeds and does
//! nothing more, and no later call on the same delivery touches the next holder.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Ticket;
use crate::error::{Error, Result};
use crate::topics::Group;
use crate::{DeadLetter, GroupName, TopicName, clock};

pub(crate) const EXPIRED: Error = Error::LeaseOver("the lease has run out");
pub(crate) const ENDED: Error = Error::LeaseOver("this delivery has already ended");
/// The reason of a message that has used up its deliveries.
const MAX_DELIVERIES: &str = "max_deliveries";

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
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ClaimState {
    /// A worker has it, or has acked it.
    Held,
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
            ClaimState::Returned(_) => self.deliveries >= ticket.deliveries,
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
    Nack(Duration),
    /// It was not tried. The message returns after this delay, and the delivery does not count.
    Release(Duration),
    /// It is given up on, for this reason.
    DeadLetter(String),
}

/// What to do with a delivery. A claim in it is written first, by compare-and-set.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Action {
    Nothing,
    /// Give the message to the consumer.
    Deliver(Claim),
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
    /// JetStream has delivered a message again.
    pub(super) fn on_redelivery(&self) -> Action {
        let mut ticket = self.ticket.clone();
        ticket.credits = self.claim.map_or(0, |claim| claim.credits);
        let failures = ticket.count() - 1;
        match self.claim {
            Some(claim) if claim.is_dead_letter() => Action::FinishDeadLetter,
            Some(claim) if claim.deliveries > ticket.deliveries => Action::Nothing,
            // JetStream's timers shift when a lease is changed, and when nats-server restarts.
            Some(&Claim {
                state: ClaimState::Returned(time),
                ..
            }) if time > self.now => {
                ticket.credits += 1;
                Action::Return(Claim::new(&ticket, ClaimState::Returned(time)), time)
            }
            _ if failures > 0 && self.group.is_exhausted_by(failures) => {
                self.dead_letter(&ticket, MAX_DELIVERIES, failures)
            }
            _ => Action::Deliver(Claim::new(&ticket, ClaimState::Held)),
        }
    }

    /// The holder ends its delivery. `is_acked` says that it is known to have acked it before.
    pub(super) fn on_settlement(&self, settlement: &Settlement, is_acked: bool) -> Result<Action> {
        let mut ticket = self.ticket.clone();
        let ending = self.claim.filter(|claim| claim.ends(&ticket));
        let delay = match (settlement, ending) {
            (Settlement::DeadLetter(_), Some(claim)) if claim.is_dead_letter() => {
                return Ok(Action::FinishDeadLetter);
            }
            (Settlement::DeadLetter(_), _) if is_acked || ending.is_some() => return Err(ENDED),
            (Settlement::DeadLetter(reason), _) => {
                return Ok(self.dead_letter(&ticket, reason, ticket.count()));
            }
            _ if is_acked => return Ok(Action::Nothing),
            (_, Some(claim)) => {
                return Ok(match claim.state {
                    ClaimState::DeadLettering(..) => Action::FinishDeadLetter,
                    _ => Action::Nothing,
                });
            }
            (Settlement::Nack(_), None) if self.group.is_exhausted_by(ticket.count()) => {
                return Ok(self.dead_letter(&ticket, MAX_DELIVERIES, ticket.count()));
            }
            (Settlement::Nack(delay), None) => *delay,
            (Settlement::Release(delay), None) => {
                ticket.credits += 1;
                *delay
            }
        };
        let time = return_time(self.now, delay);
        let claim = Claim::new(&ticket, ClaimState::Returned(time));
        Ok(Action::Return(claim, time))
    }

    fn dead_letter(&self, ticket: &Ticket, reason: &str, delivery_count: u64) -> Action {
        let letter = DeadLetter {
            reason: reason.to_owned(),
            topic: ticket.topic.clone(),
            consumer_group: self.group_name.clone(),
            delivery_count,
            at: clock::timestamp(self.now),
        };
        let state = ClaimState::DeadLettering(self.group.dead_letter_topic.clone(), letter);
        Action::BeginDeadLetter(Claim::new(ticket, state))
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
mod tests {
    use super::ClaimState::{DeadLettered, DeadLettering, Held, Returned};
    use super::*;
    use crate::names::Id;
    use crate::topics::Record;

    const NOW: u64 = 1000;
    const NACK: Settlement = Settlement::Nack(Duration::ZERO);

    fn claim(deliveries: u64, credits: u64, state: ClaimState) -> Claim {
        Claim {
            sequence: 7,
            deliveries,
            credits,
            state,
        }
    }

    /// Decides on JetStream's delivery number `deliveries`, in a group that allows three.
    fn decide<T>(deliveries: u64, claim: Option<Claim>, how: impl Fn(&Situation<'_>) -> T) -> T {
        let topic = TopicName::new("jobs").expect("valid");
        let group = Record::new(&topic, 0).and_then(|record| record.new_group(&topic));
        let group = Group {
            max_deliveries: 3,
            ..group.expect("a group")
        };
        let ticket = Ticket {
            topic,
            consumer: Id(1),
            sequence: 7,
            consumer_sequence: 9,
            deliveries,
            credits: 0,
            stored_at: 0,
            expires_at: 2 * NOW,
        };
        how(&Situation {
            ticket: &ticket,
            claim: claim.as_ref(),
            group_name: &GroupName::default(),
            group: &group,
            now: NOW,
        })
    }

    fn reason_and_count(action: Action) -> (String, u64) {
        match action {
            Action::BeginDeadLetter(Claim {
                state: DeadLettering(_, letter),
                ..
            }) => (letter.reason, letter.delivery_count),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_redelivery_waits_out_its_delay_and_counts_only_failures() {
        let redeliver = |number, claim| decide(number, claim, |it| it.on_redelivery());
        assert_eq!(redeliver(2, None), Action::Deliver(claim(2, 0, Held)));
        assert_eq!(redeliver(2, Some(claim(3, 0, Held))), Action::Nothing);
        assert_eq!(
            redeliver(2, Some(claim(1, 0, Returned(NOW + 1)))),
            Action::Return(claim(2, 1, Returned(NOW + 1)), NOW + 1)
        );
        assert_eq!(
            redeliver(4, Some(claim(3, 1, Returned(NOW)))),
            Action::Deliver(claim(4, 1, Held))
        );
        let exhausted = redeliver(4, Some(claim(3, 0, Held)));
        assert_eq!(reason_and_count(exhausted), (MAX_DELIVERIES.to_owned(), 3));
    }

    #[test]
    fn the_last_nack_dead_letters_and_a_release_never_does() {
        let settle = |how: Settlement| decide(3, None, |it| it.on_settlement(&how, false));
        let last = settle(NACK).expect("accepted");
        assert_eq!(reason_and_count(last), (MAX_DELIVERIES.to_owned(), 3));
        assert_eq!(
            settle(Settlement::Release(Duration::from_millis(9))),
            Ok(Action::Return(claim(3, 1, Returned(NOW + 10)), NOW + 10))
        );
    }

    #[test]
    fn a_delivery_that_has_ended_never_touches_the_message_again() {
        let give_up = Settlement::DeadLetter("why".to_owned());
        let settle = |claim: &Option<Claim>, how: &Settlement, is_acked| {
            decide(1, claim.clone(), |it| it.on_settlement(how, is_acked))
        };
        for (claim, is_acked) in [
            (None, true),
            (Some(claim(1, 0, Returned(0))), false),
            (Some(claim(2, 0, Held)), false),
        ] {
            assert_eq!(settle(&claim, &NACK, is_acked), Ok(Action::Nothing));
            assert_eq!(settle(&claim, &give_up, is_acked), Err(ENDED));
        }
        let target = TopicName::new("jobs.dlq").expect("valid");
        let dead = Some(claim(1, 0, DeadLettered(target)));
        assert_eq!(settle(&dead, &NACK, false), Ok(Action::Nothing));
        assert_eq!(settle(&dead, &give_up, false), Ok(Action::FinishDeadLetter));
    }

    #[test]
    fn claims_are_stored_as_the_first_release_stored_them() {
        let letter = r#"{"reason":"r","topic":"jobs","consumerGroup":"g","deliveryCount":1,"at":"2026-01-01T00:00:00Z"}"#;
        let copying = format!(r#"{{"dying":["jobs.dlq",{letter}]}}"#);
        for state in [
            r#""held""#,
            r#"{"returned":5}"#,
            &copying,
            r#"{"dead":"x"}"#,
        ] {
            let stored = format!(r#"{{"sequence":7,"deliveries":2,"credits":1,"fate":{state}}}"#);
            let claim: Claim = serde_json::from_str(&stored).expect("readable");
            assert_eq!(serde_json::to_string(&claim).expect("writable"), stored);
        }
    }
}
