//! One delivery: calling the target, keeping the lease meanwhile, and settling by the outcome.
//!
//! Invariant: a delivery counts only if the target failed it. One that the server cuts short, or
//! that fails while the server is stopping, is given back uncounted.

use std::collections::HashMap;
use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use buslane_bus::Org;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::call_limiter::Permit;
use super::dispatcher::{Call, Dispatcher};
use super::manual::Handle;
use super::outcome::{Outcome, backoff};
use super::settings::{Settle, TargetKind};
use crate::delivery::{ClaimState, ENDED, Settlement, Ticket};
use crate::envelope::last_error;
use crate::error::{Error, Result};
use crate::names::Id;
use crate::topics::TopicGroup;
use crate::{Message, Queue, clock};

/// How long a call may go on after shutdown began. The rest of the server's wait is for settling.
const GRACE: Duration = Duration::from_secs(3);
const MIN_RENEWAL_PAUSE: Duration = Duration::from_millis(20);
const MAX_UNCONFIRMED: NonZeroUsize = NonZeroUsize::new(4096).expect("not zero");
/// The pause before a message is tried again whose run could not be set up.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// A consumer and a sequence.
type Place = (Id, u64);

/// What keeps a lapsed lease or a lost ack from becoming a second call, while this process lives.
pub(super) struct CallTracker {
    /// The newest delivery of each message whose call is in flight.
    calling: Mutex<HashMap<Place, Arc<Mutex<Ticket>>>>,
    /// Messages whose run has started and whose ack is not known to have come in time.
    unconfirmed: Mutex<LruCache<Place, ()>>,
}

impl Default for CallTracker {
    fn default() -> Self {
        Self {
            calling: Mutex::default(),
            unconfirmed: Mutex::new(LruCache::sparse(MAX_UNCONFIRMED)),
        }
    }
}

pub(super) struct Run {
    dispatcher: Arc<Dispatcher>,
    tracker: Arc<CallTracker>,
    ticket: Arc<Mutex<Ticket>>,
}

impl Run {
    pub(super) fn new(
        dispatcher: Arc<Dispatcher>,
        tracker: Arc<CallTracker>,
        ticket: Ticket,
    ) -> Self {
        Self {
            dispatcher,
            tracker,
            ticket: Arc::new(Mutex::new(ticket)),
        }
    }

    fn queue(&self) -> &Queue {
        self.dispatcher.triggers.queue()
    }

    fn org(&self) -> &Org {
        &self.dispatcher.key.org
    }

    fn ticket(&self) -> Ticket {
        self.ticket.lock().clone()
    }

    async fn settle(&self, settlement: Settlement) -> Result<()> {
        let (queue, ticket) = (self.queue(), self.ticket());
        let settled = Box::pin(queue.settle(self.org(), &ticket, &settlement));
        settled.await.map(drop)
    }

    pub(super) async fn perform(self, message: Message, permit: Permit) {
        let outcome = match self.dispatcher.config.settle {
            Settle::Auto => Box::pin(self.perform_and_settle(message, permit)).await,
            Settle::Manual => Box::pin(self.perform_and_wait(message, permit)).await,
        };
        // The message returns when its lease runs out.
        if let Err(error) = outcome {
            let (org, trigger) = (self.org(), &self.dispatcher.key.name);
            tracing::debug!(%org, %trigger, ?error, "a trigger cannot settle a message");
        }
    }

    async fn perform_and_settle(&self, message: Message, permit: Permit) -> Result<()> {
        let ticket = self.ticket();
        let (tracker, place) = (&self.tracker, (ticket.consumer, ticket.sequence));
        let call = self.dispatcher.prepare(&message, &ticket, None)?;
        drop(message);
        let has_started = {
            let mut calling = tracker.calling.lock();
            if let Some(held) = calling.get(&place) {
                *held.lock() = ticket;
                return Ok(());
            }
            let has_started = tracker.unconfirmed.lock().contains(&place);
            if !has_started {
                calling.insert(place, self.ticket.clone());
            }
            has_started
        };
        if !has_started {
            let outcome = self.call(call, None).await;
            drop(permit);
            if outcome == Some(Outcome::Started) {
                tracker.unconfirmed.lock().put(place, ());
            }
            tracker.calling.lock().remove(&place);
            if outcome != Some(Outcome::Started) {
                return self.give_back(outcome).await;
            }
        }
        let (queue, org, ticket) = (self.queue(), self.org(), self.ticket());
        let ack = |ticket: Ticket| async move { queue.ack_ticket(org, &ticket).await };
        queue.on_any_delivery(org, &ticket, ack).await?;
        if queue.now() < ticket.expires_at {
            tracker.unconfirmed.lock().pop(&place);
        }
        Ok(())
    }

    /// The run counts against the trigger's concurrency until it has settled or lost its lease.
    async fn perform_and_wait(&self, message: Message, permit: Permit) -> Result<()> {
        let (queue, org, ticket) = (self.queue(), self.org(), self.ticket());
        let is_idempotent = self.dispatcher.config.kind == TargetKind::OpenWop;
        let handle = match queue.begin_run(org, &ticket, is_idempotent).await {
            Ok(Some(handle)) => handle,
            Ok(None) => return Ok(()),
            Err(error) => {
                self.settle(Settlement::Release(RETRY_DELAY)).await?;
                return Err(error);
            }
        };
        let text = handle.sign(queue, org);
        let manual = Some((handle.number, text.as_str()));
        let call = self.dispatcher.prepare(&message, &ticket, manual)?;
        drop(message);
        let outcome = self.call(call, Some(&handle)).await;
        drop(permit);
        if outcome == Some(Outcome::Started) {
            let settling = self.dispatcher.triggers.await_settling(org, &handle);
            queue.0.shutdown.run_until_cancelled(settling).await;
        } else if queue.take_back(org, &handle, &ticket).await? {
            self.give_back(outcome).await?;
        }
        Ok(())
    }

    /// `None` means that the call was cut short, or failed during shutdown.
    async fn call(&self, call: Call, handle: Option<&Handle>) -> Option<Outcome> {
        let shutdown = &self.queue().0.shutdown;
        let out_of_time = async {
            shutdown.cancelled().await;
            sleep(GRACE).await;
        };
        let outcome = tokio::select! {
            outcome = self.dispatcher.call(call) => outcome,
            never = self.keep_lease(handle) => match never {},
            () = out_of_time => return None,
        };
        self.dispatcher.note(&outcome);
        (outcome == Outcome::Started || !shutdown.is_cancelled()).then_some(outcome)
    }

    async fn keep_lease(&self, handle: Option<&Handle>) -> Infallible {
        let (queue, org) = (self.queue(), self.org());
        let mut pause = clock::until(queue.now(), self.ticket().expires_at) / 3;
        loop {
            sleep(pause.max(MIN_RENEWAL_PAUSE)).await;
            let renewed = match handle {
                Some(handle) => Box::pin(queue.extend_run(org, handle, true)).await,
                None => Box::pin(queue.extend_ticket(org, &self.ticket())).await,
            };
            pause = match renewed {
                Ok(expires_at) => {
                    self.ticket.lock().expires_at = expires_at;
                    clock::until(queue.now(), expires_at) / 3
                }
                // The message has moved on, but its next delivery may yet be handed to this run.
                Err(Error::LeaseOver(_)) => pause.max(RETRY_DELAY),
                Err(_) => pause.min(RETRY_DELAY),
            };
        }
    }

    async fn give_back(&self, outcome: Option<Outcome>) -> Result<()> {
        let settlement = match outcome {
            Some(Outcome::Retry {
                error, not_before, ..
            }) => {
                let wait = backoff(
                    self.dispatcher.backoff(),
                    self.ticket().count(),
                    fastrand::f64(),
                );
                Settlement::Nack(wait.max(not_before), last_error(&error))
            }
            Some(Outcome::Refused { error, reason }) => {
                Settlement::DeadLetter(reason, last_error(&error))
            }
            _ => Settlement::Release(Duration::ZERO),
        };
        self.settle(settlement).await
    }
}

impl Queue {
    /// Ends a message whose run has happened, even if the delivery that started the run is over:
    /// `end` is then given a ticket for the delivery that holds the message now, or will next.
    pub(super) async fn on_any_delivery<T, End: Future<Output = Result<T>>>(
        &self,
        org: &Org,
        ticket: &Ticket,
        end: impl Fn(Ticket) -> End,
    ) -> Result<T> {
        match end(ticket.clone()).await {
            Err(error) if error == ENDED => {}
            outcome => return outcome,
        }
        let read = |group: TopicGroup| async move {
            Ok(self.read_claim(&group.topic, ticket).await?.claim)
        };
        let claim = self.on_group(org, ticket, read).await?.ok_or(ENDED)?;
        let is_waiting = matches!(claim.state, ClaimState::Returned(_));
        let current = Ticket {
            deliveries: claim.deliveries + u64::from(is_waiting),
            credits: claim.credits + u64::from(is_waiting),
            ..ticket.clone()
        };
        end(current).await
    }
}
