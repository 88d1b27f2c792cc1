//! What a receiver shows beyond the outcome of its last step.
//!
//! Connecting is no proof of progress: a binding that connects, fails and connects again must stay
//! `failing`. Times are in milliseconds since 1970.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::connector::{Backlog, Failure};
use crate::topics::BindingStatus as Status;
use crate::{BindingState, clock};

/// Longer than any broker waits to deliver a message again, so a fault that recurs stays shown.
const FAILING_FOR: Duration = Duration::from_secs(30);
const INCIDENT_SHOWN_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const READER_LOST: &str = "the backend no longer had the binding's session, subscription, group or queue, so messages that waited there are lost";
const MESSAGES_EXPIRED: &str = "the backend had removed messages that the binding had not received";

#[derive(Default)]
pub(super) struct Health {
    /// `None` until the binding has connected for the first time.
    pub(super) history: Option<History>,
    warning: Option<String>,
    /// Connections lost since the last receive that ended well.
    disconnections: u32,
    /// The last receive or confirm that the broker refused, unless a confirm has succeeded since.
    refusal: Option<Event>,
    /// The last message that the topic could not hold.
    unstorable: Option<Event>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct History {
    /// The last time that messages on the broker did not reach the topic.
    incident: Option<Event>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Event {
    at: u64,
    reason: String,
}

fn event(reason: &str, at: u64) -> Option<Event> {
    let reason = reason.to_owned();
    Some(Event { at, reason })
}

fn recent(event: Option<&Event>, period: Duration, now: u64) -> Option<&Event> {
    event.filter(|event| now < event.at + clock::milliseconds(period))
}

impl Health {
    /// A receiver has connected. Gives what was lost while there was none, if anything was.
    pub(super) fn note_backlog(&mut self, backlog: Backlog, now: u64) -> Option<&'static str> {
        let loss = match self.history {
            Some(_) if backlog.is_new => Some(READER_LOST),
            _ => backlog.has_gap.then_some(MESSAGES_EXPIRED),
        };
        self.warning = backlog.limit;
        let history = self.history.get_or_insert_default();
        if let Some(loss) = loss {
            history.incident = event(loss, now);
        }
        loss
    }

    /// A receiver that had connected has failed.
    pub(super) fn note_failure(&mut self, failure: &Failure, now: u64) {
        match failure.is_unreachable() {
            true => self.disconnections = self.disconnections.saturating_add(1),
            false => self.refusal = event(failure.summary(), now),
        }
    }

    /// A receive has ended, and its `count` messages are confirmed.
    pub(super) fn note_batch(&mut self, count: usize) {
        self.disconnections = 0;
        if count > 0 {
            self.refusal = None;
        }
    }

    /// Returns whether the history has changed, which a run of such messages makes it do once.
    pub(super) fn note_unstorable(&mut self, reason: &str, now: u64) -> bool {
        let is_first = recent(self.unstorable.as_ref(), FAILING_FOR, now).is_none();
        self.unstorable = event(reason, now);
        if is_first {
            self.history.get_or_insert_default().incident = event(reason, now);
        }
        is_first
    }

    /// The status to show when the last step alone would give `status`.
    pub(super) fn amend(&self, mut status: Status, now: u64) -> Status {
        if status.state == BindingState::Active {
            let mut faults = [&self.refusal, &self.unstorable].into_iter();
            if let Some(fault) = faults.find_map(|fault| recent(fault.as_ref(), FAILING_FOR, now)) {
                status = Status::failing(&fault.reason);
            } else if self.disconnections > 1 {
                status = Status::failing(Failure::unreachable("").summary());
            }
        }
        let incident = (self.history.as_ref()).and_then(|history| history.incident.as_ref());
        if status.last_error.is_none()
            && let Some(Event { at, reason }) = recent(incident, INCIDENT_SHOWN_FOR, now)
        {
            let at = clock::timestamp(*at).whole_seconds();
            status.last_error = Some(format!("at {at}, {reason}"));
        }
        status.warning.clone_from(&self.warning);
        status
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::BindingState::{Active, Failing};

    fn connected(health: &Health, now: u64) -> Status {
        health.amend(Status::of(Active), now)
    }

    #[test]
    fn a_second_disconnection_stays_shown_until_a_receive_ends() {
        let mut health = Health::default();
        health.note_failure(&Failure::unreachable("reset"), 0);
        assert_eq!(connected(&health, 0).state, Active);
        health.note_failure(&Failure::unreachable("reset"), 0);
        assert_eq!(connected(&health, 1_000_000).state, Failing);
        health.note_batch(0);
        assert_eq!(connected(&health, 1_000_000), Status::of(Active));
    }

    #[test]
    fn an_empty_receive_does_not_end_a_refusal() {
        let mut health = Health::default();
        health.note_failure(&Failure::refused("no delete"), 0);
        health.note_batch(0);
        assert_eq!(connected(&health, 29_999).state, Failing);
        assert_eq!(connected(&health, 30_000).state, Active);
        health.note_batch(1);
        assert_eq!(connected(&health, 1).state, Active);
    }

    #[test]
    fn an_unstorable_message_is_a_failure_and_then_an_incident() {
        let mut health = Health::default();
        assert!(health.note_unstorable("too large", 1000));
        assert!(!health.note_unstorable("too large", 15_000));
        health.note_batch(5);
        assert_eq!(connected(&health, 44_000), Status::failing("too large"));
        let later = connected(&health, 45_000);
        let incident = "at 1970-01-01T00:00:01Z, too large";
        assert_eq!(
            (later.state, later.last_error.as_deref()),
            (Active, Some(incident))
        );
        assert_eq!(
            connected(&health, 1000 + 7 * 86_400_000),
            Status::of(Active)
        );
    }

    #[test]
    fn only_a_binding_that_had_connected_can_have_lost_its_session() {
        let mut health = Health::default();
        let found = |is_new| Backlog {
            is_new,
            ..Backlog::default()
        };
        let losses = [true, false, true].map(|is_new| health.note_backlog(found(is_new), 0));
        assert_eq!(losses, [None, None, Some(READER_LOST)]);
    }
}
