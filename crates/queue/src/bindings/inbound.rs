//! Moving a broker's messages into a topic: receive, store, confirm, for every kind of broker.
//!
//! While a broker has a backlog, its next batch is received during the last one's sync, if it allows.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt as _;
use futures_util::future::try_join;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::connector::{Backlog, Confirmation, Failure, Inbound, Receiver};
use super::health::Health;
use super::intake::{Intake, Prepared};
use super::link::{BACKOFF, CONNECT_TIMEOUT, Link, within};
use crate::error::{Error, Result};
use crate::topics::BindingStatus as Status;
use crate::{BindingState, MAX_BATCH, PauseCause, Queue};

/// How long a broker gets to answer a receive or a confirm.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// A backlog of about this size counts as over the bound, however few messages it has.
const MAX_BACKLOG_BYTES: u64 = 256 * 1024 * 1024;
/// The backlog is measured again after this much has come in.
const MEASURE_AFTER_BYTES: usize = 32 * 1024 * 1024;
/// A shorter wait for the groups is ordinary flow control, and is not shown.
const PAUSED_AFTER: Duration = Duration::from_secs(1);
/// After this long a paused importer disconnects, which gives back what the client had read ahead.
const DISCONNECT_AFTER: Duration = Duration::from_secs(10);
/// How often a paused importer renews its position. Kafka may forget one after a minute.
const KEEP_POSITION_INTERVAL: Duration = Duration::from_secs(20);

pub(super) struct Importer<'a> {
    queue: &'a Queue,
    link: &'a Link,
    status: &'a watch::Sender<Status>,
    /// It interrupts every wait, but not a batch between its storing and its confirming.
    end: &'a CancellationToken,
    /// How many messages and bytes may come in before the backlog is measured again.
    credit: (u64, usize),
    health: Health,
    /// When to renew the position, if no batch is received before.
    keep_position_at: Instant,
}

/// The connection, while there is one and no batch is under way.
type Slot = Option<Box<dyn Receiver>>;

type Batch = (Box<dyn Receiver>, Vec<Inbound>);

enum Interruption {
    Connecting(Failure),
    /// Of a receiver that had connected.
    Broker(Failure),
    Topic(Error),
    Ended,
}

impl<'a> Importer<'a> {
    pub(super) fn new(
        queue: &'a Queue,
        link: &'a Link,
        status: &'a watch::Sender<Status>,
        end: &'a CancellationToken,
    ) -> Self {
        Self {
            queue,
            link,
            status,
            end,
            credit: (0, 0),
            health: Health::default(),
            keep_position_at: Instant::now() + KEEP_POSITION_INTERVAL,
        }
    }

    /// Returns once `end` is cancelled.
    pub(super) async fn run(mut self) {
        let (mut slot, mut ahead, mut backoff) = (None, None, BACKOFF);
        while !self.end.is_cancelled() {
            match self.transfer(&mut slot, ahead.take()).await {
                Ok(next) => {
                    ahead = next;
                    backoff.reset();
                    continue;
                }
                Err(Interruption::Connecting(failure)) => self.fail(failure.summary(), &failure),
                Err(Interruption::Broker(failure)) => {
                    self.health.note_failure(&failure, self.queue.now());
                    self.fail(failure.summary(), &failure);
                }
                Err(Interruption::Topic(error)) => self.report(&error),
                Err(Interruption::Ended) => return,
            }
            slot = None;
            self.end.run_until_cancelled(backoff.wait()).await;
        }
    }

    /// Returns whether that was a change.
    fn show(&self, status: Status) -> bool {
        self.link
            .show(self.status, self.health.amend(status, self.queue.now()))
    }

    /// Shows `reason` to the tenant, and logs `cause` once.
    fn fail(&self, reason: &str, cause: &dyn Display) {
        if self.show(Status::failing(reason)) {
            self.link.log(cause);
        }
    }

    fn report(&self, error: &Error) {
        if !self.end.is_cancelled() {
            let reason = cannot_store(error);
            self.fail(&reason, &reason);
        }
    }

    /// Moves one batch: `ahead`, or else a new one. Returns the next, if that has been received.
    async fn transfer(
        &mut self,
        slot: &mut Slot,
        ahead: Option<Batch>,
    ) -> std::result::Result<Option<Batch>, Interruption> {
        let end = self.end;
        let (mut receiver, received) = match ahead {
            Some(batch) => batch,
            None => {
                (end.run_until_cancelled(self.receive(slot)).await).ok_or(Interruption::Ended)??
            }
        };
        let topic = self.link.current(self.queue).await;
        let topic = topic.map_err(Interruption::Topic)?;

        // A message that the topic cannot hold stays with the broker. So do those behind it, if
        // the receiver cannot skip it.
        let intake = Intake::new(self.queue, self.link, &topic);
        let (mut batch, mut count) = (Vec::with_capacity(received.len()), received.len());
        let (mut refusal, mut is_blocked) = (None, false);
        for (index, mut message) in received.into_iter().enumerate() {
            match intake.prepare(&mut message) {
                Ok(prepared) => batch.extend(prepared),
                Err(error) => {
                    refusal = Some((error, message.id));
                    if !receiver.skip(index) {
                        (count, is_blocked) = (index, true);
                        break;
                    }
                }
            }
        }
        let bytes = batch.iter().map(Prepared::size).sum();
        self.credit.0 = self.credit.0.saturating_sub(batch.len() as u64);
        self.credit.1 = self.credit.1.saturating_sub(bytes);
        let has_more = count == MAX_BATCH && refusal.is_none() && self.has_credit();
        if let Some(confirmation) = has_more.then(|| receiver.confirm_later()).flatten() {
            return self.overlap(batch, confirmation, receiver).await.map(Some);
        }
        self.store(batch, Some(&mut *receiver)).await?;
        // This comes before the confirmation, after which some brokers never send it again.
        if let Some((error, id)) = &refusal {
            self.note_unstorable(error, id.as_deref()).await;
        }
        if count > 0 {
            let confirmed = within(ANSWER_TIMEOUT, receiver.confirm(count)).await;
            confirmed.map_err(Interruption::Broker)?;
        }
        if let Some((error, _)) = refusal.filter(|_| is_blocked) {
            return Err(Interruption::Topic(error));
        }
        self.health.note_batch(count);
        self.show(Status::of(BindingState::Active));
        *slot = Some(receiver);
        Ok(None)
    }

    /// Stores and confirms a whole batch while it receives the next.
    async fn overlap(
        &mut self,
        batch: Vec<Prepared>,
        confirmation: Confirmation,
        mut receiver: Box<dyn Receiver>,
    ) -> std::result::Result<Batch, Interruption> {
        // This is longer than a receive can take, so that no position is renewed during one.
        self.keep_position_at = Instant::now() + ANSWER_TIMEOUT;
        let next = self.end.run_until_cancelled(next_batch(&mut *receiver));
        let finish = async {
            self.store(batch, None).await?;
            (within(ANSWER_TIMEOUT, confirmation).await).map_err(Interruption::Broker)?;
            self.health.note_batch(MAX_BATCH);
            Ok(())
        };
        let ((), next) = try_join(finish, next.map(Ok)).await?;
        self.show(Status::of(BindingState::Active));
        Ok((receiver, next.ok_or(Interruption::Ended)??))
    }

    fn has_credit(&self) -> bool {
        self.link.backend.max_backlog == 0 || (self.credit.0 > 0 && self.credit.1 > 0)
    }

    async fn note_unstorable(&mut self, error: &Error, id: Option<&str>) {
        let reason = cannot_store(error);
        if self.health.note_unstorable(&reason, self.queue.now()) {
            let id = id.unwrap_or("unknown");
            self.link.log(&format_args!("{reason}; its id is {id}"));
            self.link.save_history(self.queue, &self.health).await;
        }
    }

    async fn note_backlog(&mut self, backlog: Backlog) {
        self.link.load_history(self.queue, &mut self.health).await;
        let before = self.health.history.clone();
        if let Some(loss) = self.health.note_backlog(backlog, self.queue.now()) {
            self.link.log(&loss);
        }
        if self.health.history != before {
            self.link.save_history(self.queue, &self.health).await;
        }
    }

    async fn receive(&mut self, slot: &mut Slot) -> std::result::Result<Batch, Interruption> {
        loop {
            // Connecting comes first even when there is no space, since it makes the subscription.
            if slot.is_none() {
                let receiver = self.link.backend.connector.receiver(&self.link.route);
                let receiver = within(CONNECT_TIMEOUT, receiver).await;
                let backlog = slot
                    .insert(receiver.map_err(Interruption::Connecting)?)
                    .backlog();
                self.note_backlog(backlog).await;
            }
            self.await_space(slot).await.map_err(Interruption::Topic)?;
            if let Some(mut receiver) = slot.take() {
                self.show(Status::of(BindingState::Active));
                self.keep_position_at = Instant::now() + KEEP_POSITION_INTERVAL;
                let batch = next_batch(&mut *receiver).await?;
                return Ok((receiver, batch));
            }
        }
    }

    async fn await_space(&mut self, slot: &mut Slot) -> Result<()> {
        let (bound, began) = (self.link.backend.max_backlog, Instant::now());
        while !self.has_credit() {
            let (messages, bytes) = self.backlog().await?;
            if messages < bound && bytes < MAX_BACKLOG_BYTES {
                self.credit = (bound - messages, MEASURE_AFTER_BYTES);
                break;
            }
            let waited = began.elapsed();
            if waited > PAUSED_AFTER {
                self.show(Status::paused(PauseCause::Backlog));
            }
            if waited > DISCONNECT_AFTER {
                *slot = None;
            }
            self.keep_position().await;
            sleep((waited / 4).clamp(Duration::from_millis(5), PAUSED_AFTER)).await;
        }
        Ok(())
    }

    async fn keep_position(&mut self) {
        if self.keep_position_at <= Instant::now() {
            let kept = self.link.backend.connector.keep_position(&self.link.route);
            if let Err(failure) = within(CONNECT_TIMEOUT, kept).await {
                tracing::debug!(%failure, "cannot renew a paused binding's position");
            }
            self.keep_position_at = Instant::now() + KEEP_POSITION_INTERVAL;
        }
    }

    /// What the group furthest behind has not settled, or with no group all that the topic holds,
    /// in messages and in estimated bytes.
    async fn backlog(&self) -> Result<(u64, u64)> {
        let (queue, topic) = (self.queue, self.link.current(self.queue).await?);
        let measure = async {
            let state = queue.jetstream().stream_info(&topic.stream).await?.state;
            let groups = topic.record.groups.values();
            let progress = queue.progress_of_each(&topic, &groups).await?.into_iter();
            let furthest = (progress.map(|info| info.num_pending + info.num_ack_pending)).max();
            let messages = furthest.unwrap_or(state.messages);
            Ok((messages, messages * (state.bytes / state.messages.max(1))))
        };
        let outcome = measure.await;
        if outcome.as_ref().is_err_and(Error::is_missing) {
            queue.refresh(&topic).await?;
        }
        outcome
    }

    /// Keeps trying, since giving a batch back would repeat the part of it that is stored.
    async fn store(
        &mut self,
        mut batch: Vec<Prepared>,
        mut receiver: Option<&mut dyn Receiver>,
    ) -> std::result::Result<(), Interruption> {
        let (end, mut backoff, began) = (self.end, BACKOFF, Instant::now());
        while !batch.is_empty() {
            let topic = self.link.current(self.queue).await;
            let topic = topic.map_err(Interruption::Topic)?;
            let intake = Intake::new(self.queue, self.link, &topic);
            let outcome = match intake.is_within_quota(&batch).await {
                true => Some(intake.store(&mut batch).await),
                false => None,
            };
            match outcome {
                Some(Ok(())) => continue,
                Some(Err(Error::Contended)) => {}
                None => _ = self.show(Status::paused(PauseCause::Quota)),
                Some(Err(Error::Full { .. })) => {
                    _ = self.show(Status::paused(PauseCause::MaxBytes))
                }
                Some(Err(error)) if error.is_missing() => drop(self.queue.refresh(&topic).await),
                Some(Err(error)) => self.report(&error),
            }
            let pause = async {
                self.keep_position().await;
                let keep_alive = async {
                    sleep_until(began + DISCONNECT_AFTER).await;
                    if let Some(receiver) = &mut receiver {
                        receiver.keep_alive().await;
                    }
                    std::future::pending().await
                };
                tokio::select! {
                    () = backoff.wait() => {}
                    () = keep_alive => {}
                }
            };
            (end.run_until_cancelled(pause).await).ok_or(Interruption::Ended)?;
        }
        Ok(())
    }
}

async fn next_batch(
    receiver: &mut dyn Receiver,
) -> std::result::Result<Vec<Inbound>, Interruption> {
    // Some client libraries panic on a malformed message.
    let batch = AssertUnwindSafe(within(ANSWER_TIMEOUT, receiver.receive()));
    let batch = batch.catch_unwind().await;
    let batch = batch.unwrap_or_else(|_| Err(Failure::refused("its client panicked")));
    batch.map_err(Interruption::Broker)
}

fn cannot_store(error: &Error) -> String {
    format!("a message from the backend cannot be stored: {error}")
}
