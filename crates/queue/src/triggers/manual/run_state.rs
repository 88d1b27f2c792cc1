//! The stored state of a message's latest manual run, and the plain functions that change it.

use serde::{Deserialize, Serialize};

use super::Handle;
use crate::delivery::{Claim, ClaimState, ENDED, EXPIRED, Ticket};
use crate::error::Result;

/// It is stored beside the message's claim and reads as one, so it is removed with the claims.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct RunState {
    #[serde(flatten)]
    delivery: Claim,
    consumer_sequence: u64,
    stored_at: u64,
    pub(super) expires_at: u64,
    number: u64,
    /// Whether another delivery joins this run, which then outlasts any one lease.
    is_idempotent: bool,
    ending: Option<Ending>,
    last_nacked: Option<u64>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Ending {
    Ack,
    Nack {
        not_before: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    DeadLetter {
        reason: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
}

/// What a delivery leads to.
pub(super) enum Beginning {
    /// The run with this number.
    Run(u64),
    /// The last run's ending has yet to be carried out.
    Unfinished(Ending),
    /// A later delivery has come already.
    Stale,
}

impl RunState {
    fn ticket(&self, handle: &Handle) -> Ticket {
        Ticket {
            consumer_sequence: self.consumer_sequence,
            deliveries: self.delivery.deliveries,
            credits: self.delivery.credits,
            stored_at: self.stored_at,
            expires_at: self.expires_at,
            ..handle.message.clone()
        }
    }

    fn has_expired(&self, now: u64) -> bool {
        !self.is_idempotent && self.expires_at <= now
    }
}

/// The run, if it is the handle's and has not ended.
pub(super) fn open_to<'a>(
    run: &'a mut Option<RunState>,
    handle: &Handle,
) -> Option<&'a mut RunState> {
    (run.as_mut()).filter(|run| run.number == handle.number && run.ending.is_none())
}

pub(super) fn begin(
    run: &mut Option<RunState>,
    ticket: &Ticket,
    is_idempotent: bool,
    now: u64,
) -> Beginning {
    let (number, last_nacked) = match &*run {
        None => (0, None),
        Some(old) if old.delivery.deliveries > ticket.deliveries => return Beginning::Stale,
        Some(old) => match &old.ending {
            None => (old.number + u64::from(!is_idempotent), old.last_nacked),
            Some(Ending::Nack { not_before, .. }) if *not_before <= now => {
                (old.number + 1, Some(old.number))
            }
            Some(ending) => return Beginning::Unfinished(ending.clone()),
        },
    };
    *run = Some(RunState {
        delivery: Claim::new(ticket, ClaimState::Held),
        consumer_sequence: ticket.consumer_sequence,
        stored_at: ticket.stored_at,
        expires_at: ticket.expires_at,
        number,
        is_idempotent,
        ending: None,
        last_nacked,
    });
    Beginning::Run(number)
}

/// Ends the lease of a run whose call failed, and returns whether it still had this delivery.
pub(super) fn take_back(run: &mut Option<RunState>, handle: &Handle, ticket: &Ticket) -> bool {
    let run = open_to(run, handle).filter(|run| run.delivery.deliveries == ticket.deliveries);
    run.map(|run| run.expires_at = 0).is_some()
}

/// The delivery whose lease a run may extend, and whether the run is idempotent.
pub(super) fn to_extend(
    run: &mut Option<RunState>,
    handle: &Handle,
    is_calling: bool,
    now: u64,
) -> Result<(Ticket, bool)> {
    match open_to(run, handle) {
        Some(run) if run.has_expired(now) && !is_calling => Err(EXPIRED),
        Some(run) => Ok((run.ticket(handle), run.is_idempotent)),
        None => Err(ENDED),
    }
}

/// Records a run's ending, and returns what to carry out. A repeated nack leaves nothing.
pub(super) fn end(
    run: &mut Option<RunState>,
    handle: &Handle,
    wanted: &Ending,
    now: u64,
) -> Result<Option<(Ticket, Ending)>> {
    let run = run.as_mut().ok_or(ENDED)?;
    if run.number != handle.number {
        let is_nack = matches!(wanted, Ending::Nack { .. });
        let is_repeat = is_nack && run.last_nacked == Some(handle.number);
        return if is_repeat { Ok(None) } else { Err(ENDED) };
    }
    if run.ending.is_none() && run.has_expired(now) {
        return Err(EXPIRED);
    }
    let ending = run.ending.get_or_insert_with(|| wanted.clone()).clone();
    match std::mem::discriminant(&ending) == std::mem::discriminant(wanted) {
        true => Ok(Some((run.ticket(handle), ending))),
        false => Err(ENDED),
    }
}
