//! Runs that settle their own message.
//!
//! A run cannot be given a delivery token, because every attempt to start it must send the same
//! bytes. It gets a *handle*, which names the message and the run's number. The state of the
//! message's latest run leads from there to the delivery that holds it now.
//!
//! Invariant: a run's ending is stored before it is carried out, and whoever next meets the message
//! finishes it. So the first settling call wins, and a nack always leads to a new number.

mod run_state;
mod settler;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use buslane_bus::coordination::{ABSENT, Entry};
use buslane_bus::{Org, Reserve};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use self::run_state::{Beginning, Ending, RunState};
pub use self::settler::Settler;
use super::Triggers;
use crate::delivery::{ENDED, Settlement, Ticket};
use crate::error::{Error, Result};
use crate::maintenance::Change;
use crate::names::Id;
use crate::topics::TopicGroup;
use crate::{MAX_DELAY, Queue, TopicName, clock};

/// No delivery token starts like this.
const PREFIX: &str = "run_";
/// How often a waiting run is checked, in case the notice of its settling was lost.
const POLL_INTERVAL: Duration = Duration::from_secs(5);

/// It is signed as a ticket that has always been expired, so it is of no use as a token.
#[derive(Clone)]
pub(super) struct Handle {
    /// Only its topic, consumer, sequence and key are set.
    message: Ticket,
    pub(super) number: u64,
    /// The lease that an extension through this handle asks for, in place of the group's.
    lease_ms: Option<u64>,
}

impl Handle {
    fn new(ticket: &Ticket, number: u64) -> Self {
        let message = Ticket {
            consumer_sequence: 0,
            deliveries: number,
            credits: 0,
            stored_at: 0,
            expires_at: 0,
            ..ticket.clone()
        };
        Self {
            message,
            number,
            lease_ms: None,
        }
    }

    pub(super) fn sign(&self, queue: &Queue, org: &Org) -> String {
        [PREFIX, &queue.0.signer.sign(org, &self.message)].concat()
    }

    /// `None` for what is no handle and may be a delivery token.
    fn read(queue: &Queue, org: &Org, text: &str) -> Result<Option<Self>> {
        let Some(signed) = text.strip_prefix(PREFIX) else {
            return Ok(None);
        };
        match queue.0.signer.verify(org, signed)? {
            ticket if ticket.expires_at == 0 => Ok(Some(Self::new(&ticket, ticket.deliveries))),
            _ => Err(Error::UnknownToken),
        }
    }
}

impl Queue {
    /// Reads the state of a message's run, and stores what `decide` makes of it at this time.
    async fn change_run<T>(
        &self,
        org: &Org,
        message: &Ticket,
        decide: impl Fn(&mut Option<RunState>, u64) -> Result<T>,
    ) -> Result<T> {
        let decide = &decide;
        let attempt = |group: TopicGroup| async move {
            let key = group.topic.run_key(message);
            let state = self.state(org)?.with_reserve(Reserve::Settle);
            let entry: Option<Entry<RunState>> = state.newest(&key).await?;
            let revision = entry.as_ref().map_or(ABSENT, |entry| entry.revision);
            let old = entry.map(|entry| entry.value);
            let mut new = old.clone();
            let decision = decide(&mut new, self.now())?;
            if new != old {
                let written = state.put_if(&key, &new, revision).await?;
                written.ok_or(Error::Contended)?;
                self.note_change(&group.topic, Change::Claimed);
            }
            Ok(decision)
        };
        self.on_group(org, message, attempt).await
    }

    /// Gives a delivery its run. `None` means that there is nothing to call, and nothing to settle.
    pub(super) async fn begin_run(
        &self,
        org: &Org,
        ticket: &Ticket,
        is_idempotent: bool,
    ) -> Result<Option<Handle>> {
        let begin = |run: &mut _, now| Ok(run_state::begin(run, ticket, is_idempotent, now));
        match self.change_run(org, ticket, begin).await? {
            Beginning::Run(number) => return Ok(Some(Handle::new(ticket, number))),
            Beginning::Unfinished(Ending::Nack { not_before, .. }) => {
                let release = Settlement::Release(self.delay_until(not_before));
                self.settle(org, ticket, &release).await?;
            }
            Beginning::Unfinished(ending) => drop(self.carry_out(org, ticket, &ending).await?),
            Beginning::Stale => {}
        }
        Ok(None)
    }

    /// After a failed call: whether the delivery is still the trigger's to give back.
    pub(super) async fn take_back(
        &self,
        org: &Org,
        handle: &Handle,
        ticket: &Ticket,
    ) -> Result<bool> {
        let take = |run: &mut _, _| Ok(run_state::take_back(run, handle, ticket));
        self.change_run(org, ticket, take).await
    }

    /// Returns the new end of the lease. `is_calling` is for the trigger, whose call outranks it.
    pub(super) async fn extend_run(
        &self,
        org: &Org,
        handle: &Handle,
        is_calling: bool,
    ) -> Result<u64> {
        let find = |run: &mut _, now| run_state::to_extend(run, handle, is_calling, now);
        let (mut ticket, is_idempotent) = self.change_run(org, &handle.message, find).await?;
        ticket.lease_ms = handle.lease_ms;
        let expires_at = match self.extend_ticket(org, &ticket).await {
            // The message awaits a retry, which will find this run and hold a lease for it.
            Err(error) if error == ENDED && is_idempotent => {
                let promise = |group: TopicGroup| async move {
                    match self.read_claim(&group.topic, &handle.message).await?.claim {
                        Some(claim) if !claim.is_dead_letter() => {
                            Ok(self.now() + group.settings.lease_ms)
                        }
                        _ => Err(ENDED),
                    }
                };
                return self.on_group(org, &ticket, promise).await;
            }
            extended => extended?,
        };
        let record = |run: &mut _, _| {
            if let Some(run) = run_state::open_to(run, handle) {
                run.expires_at = expires_at;
            }
            Ok(expires_at)
        };
        self.change_run(org, &handle.message, record).await
    }

    /// Returns the dead-letter topic, if that is where the message went.
    async fn end_run(
        &self,
        org: &Org,
        handle: &Handle,
        wanted: &Ending,
    ) -> Result<Option<TopicName>> {
        let end = |run: &mut _, now| run_state::end(run, handle, wanted, now);
        match self.change_run(org, &handle.message, end).await? {
            Some((ticket, ending)) => self.carry_out(org, &ticket, &ending).await,
            None => Ok(None),
        }
    }

    async fn carry_out(
        &self,
        org: &Org,
        ticket: &Ticket,
        ending: &Ending,
    ) -> Result<Option<TopicName>> {
        match ending {
            Ending::Ack => {
                let ack = |ticket: Ticket| async move { self.ack_ticket(org, &ticket).await };
                self.on_any_delivery(org, ticket, ack).await.map(|()| None)
            }
            Ending::Nack { not_before, error } => {
                let nack = Settlement::Nack(self.delay_until(*not_before), error.clone());
                self.settle(org, ticket, &nack).await.map(|_| None)
            }
            Ending::DeadLetter { reason, error } => {
                let how = &Settlement::DeadLetter(reason.clone(), error.clone());
                let settle = |ticket: Ticket| async move { self.settle(org, &ticket, how).await };
                self.on_any_delivery(org, ticket, settle).await
            }
        }
    }

    fn delay_until(&self, time: u64) -> Duration {
        clock::until(self.now(), time).min(MAX_DELAY)
    }
}

/// The runs that wait to hear that their message is settled, by consumer and sequence.
#[derive(Default)]
pub(super) struct WaitingRuns(Mutex<HashMap<(Id, u64), Arc<Notify>>>);

impl WaitingRuns {
    pub(super) fn notify(&self, consumer: Id, sequence: u64) {
        if let Some(run) = self.0.lock().get(&(consumer, sequence)) {
            run.notify_waiters();
        }
    }
}

impl Triggers {
    /// Returns once a run has settled its message or let its lease run out.
    pub(super) async fn await_settling(&self, org: &Org, handle: &Handle) {
        let (message, waiting) = (&handle.message, &self.0.waiting_runs.0);
        let place = (message.consumer, message.sequence);
        let signal: Arc<Notify> = waiting.lock().entry(place).or_default().clone();
        loop {
            let settled = signal.notified();
            let time_left = |run: &mut _, now| {
                let expires_at = run_state::open_to(run, handle).map_or(0, |run| run.expires_at);
                Ok(clock::until(now, expires_at))
            };
            let left = self.queue().change_run(org, message, time_left).await;
            match left.unwrap_or_default() {
                Duration::ZERO => break,
                left => drop(timeout(left.min(POLL_INTERVAL), settled).await),
            }
        }
        let mut waiting = waiting.lock();
        drop(signal);
        let is_unused = |signal: &Arc<Notify>| Arc::strong_count(signal) == 1;
        if waiting.get(&place).is_some_and(is_unused) {
            waiting.remove(&place);
        }
    }
}
