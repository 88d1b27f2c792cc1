//! Moving a broker's messages into a topic: receive, store, confirm, for every kind of broker.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use buslane_bus::Outgoing;
use buslane_bus::wire::Headers;
use bytes::Bytes;
use futures_util::FutureExt as _;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::connector::{Failure, ID_HEADER, Inbound, Receiver};
use super::link::{Backoff, CONNECT_TIMEOUT, Link, set, within};
use super::settings::Status;
use super::{BindingState, echo};
use crate::engine::side_by_side;
use crate::envelope::{Envelope, check_size};
use crate::error::{Error, Result};
use crate::record::Topic;
use crate::{Headroom, Queue, Source, Write};

/// How long a broker gets to answer a receive or a confirm.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// A backlog of about this size counts as over the bound, however few messages it has.
const MAX_BACKLOG_BYTES: u64 = 256 * 1024 * 1024;
/// The backlog is measured again after this much has come in.
const MEASURE_AFTER_BYTES: usize = 32 * 1024 * 1024;
/// A shorter wait for the groups is ordinary flow control, and is not shown.
const PAUSED_AFTER: Duration = Duration::from_secs(1);
/// After this long a paused pump disconnects, which gives back what the client had read ahead.
const LET_GO_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Pump<'a> {
    queue: &'a Queue,
    link: &'a Link,
    status: &'a watch::Sender<Status>,
    /// It interrupts every wait, but not a batch between its storing and its confirming.
    end: &'a CancellationToken,
    /// How many messages and bytes may come in before the backlog is measured again.
    credit: (u64, usize),
    /// Whether the last batch had a message that the topic cannot hold.
    is_stuck: bool,
}

/// The connection, while there is one and no batch is under way.
type Slot = Option<Box<dyn Receiver>>;

enum Setback {
    Broker(Failure),
    Topic(Error),
    Ended,
}

/// An inbound message as the topic will hold it.
struct Arrival {
    headers: Headers,
    body: Bytes,
}

impl<'a> Pump<'a> {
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
            is_stuck: false,
        }
    }

    /// Returns once `end` is cancelled.
    pub(super) async fn run(mut self) {
        let (mut slot, mut backoff) = (None, Backoff::default());
        while !self.end.is_cancelled() {
            match self.transfer(&mut slot).await {
                Ok(()) => {
                    backoff = Backoff::default();
                    continue;
                }
                Err(Setback::Broker(failure)) => self.link.report(self.status, &failure),
                Err(Setback::Topic(error)) => self.report(&error),
                Err(Setback::Ended) => return,
            }
            slot = None;
            self.end.run_until_cancelled(backoff.pause()).await;
        }
    }

    fn report(&self, error: &Error) {
        let reason = format!("a message from the backend cannot be stored: {error}");
        if !self.end.is_cancelled() && set(self.status, Status::failing(reason)) {
            let (org, topic) = (&self.link.org, &self.link.topic);
            tracing::warn!(%org, %topic, %error, "a binding cannot store what it receives");
        }
    }

    /// Moves one batch.
    async fn transfer(&mut self, slot: &mut Slot) -> std::result::Result<(), Setback> {
        let end = self.end;
        let received = end.run_until_cancelled(self.receive(slot)).await;
        let (mut receiver, batch) = received.ok_or(Setback::Ended)??;
        let topic = self.link.current(self.queue).await;
        let topic = topic.map_err(Setback::Topic)?;

        // A message that the topic cannot hold stays with the broker, and so do those behind it.
        let (mut arrivals, mut count, mut obstacle) = (Vec::with_capacity(batch.len()), 0, None);
        for message in batch {
            match self.prepare(&topic, message) {
                Ok(arrival) => arrivals.extend(arrival),
                Err(error) => {
                    obstacle = Some(error);
                    break;
                }
            }
            count += 1;
        }
        self.store(arrivals).await?;
        if count > 0 {
            let confirmed = within(ANSWER_TIMEOUT, receiver.confirm(count)).await;
            confirmed.map_err(Setback::Broker)?;
        }
        self.is_stuck = obstacle.is_some();
        if let Some(error) = obstacle {
            return Err(Setback::Topic(error));
        }
        set(self.status, Status::of(BindingState::Active));
        *slot = Some(receiver);
        Ok(())
    }

    async fn receive(
        &mut self,
        slot: &mut Slot,
    ) -> std::result::Result<(Box<dyn Receiver>, Vec<Inbound>), Setback> {
        loop {
            // Connecting comes first even when there is no room, since it makes the subscription.
            if slot.is_none() {
                let receiver = self.link.backend.connector.receiver(&self.link.route);
                let receiver = within(CONNECT_TIMEOUT, receiver).await;
                *slot = Some(receiver.map_err(Setback::Broker)?);
            }
            self.await_room(slot).await.map_err(Setback::Topic)?;
            if let Some(mut receiver) = slot.take() {
                if !self.is_stuck {
                    set(self.status, Status::of(BindingState::Active));
                }
                // Some client libraries panic on a malformed message.
                let batch = AssertUnwindSafe(within(ANSWER_TIMEOUT, receiver.receive()));
                let batch = batch.catch_unwind().await;
                let batch = batch.unwrap_or_else(|_| Err(Failure::refused("its client panicked")));
                return Ok((receiver, batch.map_err(Setback::Broker)?));
            }
        }
    }

    async fn await_room(&mut self, slot: &mut Slot) -> Result<()> {
        let (bound, began) = (self.link.backend.max_backlog, Instant::now());
        while bound > 0 && (self.credit.0 == 0 || self.credit.1 == 0) {
            let (messages, bytes) = self.backlog().await?;
            if messages < bound && bytes < MAX_BACKLOG_BYTES {
                self.credit = (bound - messages, MEASURE_AFTER_BYTES);
                break;
            }
            let waited = began.elapsed();
            if waited > PAUSED_AFTER {
                set(self.status, Status::of(BindingState::Paused));
            }
            if waited > LET_GO_AFTER {
                *slot = None;
            }
            sleep((waited / 4).clamp(Duration::from_millis(5), PAUSED_AFTER)).await;
        }
        Ok(())
    }

    /// What the group furthest behind has not settled, or with no group all that the topic holds,
    /// in messages and in estimated bytes.
    async fn backlog(&self) -> Result<(u64, u64)> {
        let (queue, topic) = (self.queue, self.link.current(self.queue).await?);
        let measure = async {
            let state = queue.jetstream().stream_info(&topic.stream).await?.state;
            let mut groups = Vec::new();
            for group in topic.record.groups.values() {
                groups.push(queue.progress(&topic, group));
            }
            let mut furthest = None;
            for progress in side_by_side(groups).await {
                let progress = progress?;
                furthest = furthest.max(Some(progress.num_pending + progress.num_ack_pending));
            }
            let messages = furthest.unwrap_or(state.messages);
            Ok((messages, messages * (state.bytes / state.messages.max(1))))
        };
        let outcome = measure.await;
        if outcome.as_ref().is_err_and(Error::is_missing) {
            queue.refresh(&topic).await?;
        }
        outcome
    }

    /// Gives nothing for the topic's own echo.
    fn prepare(&mut self, topic: &Topic, mut message: Inbound) -> Result<Option<Arrival>> {
        let mark = message.headers.remove(ID_HEADER);
        let is_echo = |id: &String| echo::is_echo(topic.record.incarnation, id, &message.body);
        if mark.as_ref().is_some_and(is_echo) {
            return Ok(None);
        }
        // A mark can be copied onto another body, so it stands for an id only together with that.
        let once = match (&message.id, &mark) {
            _ if topic.record.dedup_window_ms == 0 => None,
            (Some(id), _) => Some(self.once(id, b"")),
            (None, Some(mark)) => Some(self.once(mark, &message.body)),
            (None, None) => None,
        };
        let envelope = Envelope {
            headers: message.headers,
            key: message.key,
            ..Envelope::default()
        };
        let (headers, body) = (envelope.headers(once)?, message.body);
        check_size(&headers, &body, self.queue.0.bus.max_payload())?;
        self.credit.0 = self.credit.0.saturating_sub(1);
        self.credit.1 = self.credit.1.saturating_sub(headers.len() + body.len());
        Ok(Some(Arrival { headers, body }))
    }

    /// Hashed, so that it is safe in a header. The dot keeps it apart from any `dedupId`.
    fn once(&self, id: &str, body: &[u8]) -> String {
        let mut hash = Context::new(&SHA256);
        for part in [&self.link.bound.binding.backend, &self.link.route.name, id] {
            hash.update(&(part.len() as u64).to_le_bytes());
            hash.update(part.as_bytes());
        }
        hash.update(body);
        let mut once = String::from("in.");
        BASE64_URL_SAFE_NO_PAD.encode_string(&hash.finish().as_ref()[..18], &mut once);
        once
    }

    /// Keeps trying, since giving a batch back would repeat the part of it that is stored.
    async fn store(&self, mut arrivals: Vec<Arrival>) -> std::result::Result<(), Setback> {
        let mut backoff = Backoff::default();
        while !arrivals.is_empty() {
            let topic = self.link.current(self.queue).await;
            let topic = topic.map_err(Setback::Topic)?;
            let outcome = match self.is_within_quota(&topic, &arrivals).await {
                true => Some(self.store_once(&topic, &mut arrivals).await),
                false => None,
            };
            match outcome {
                Some(Ok(())) => break,
                Some(Err(Error::Contended)) => {}
                None | Some(Err(Error::Full { .. })) => {
                    set(self.status, Status::of(BindingState::Paused));
                }
                Some(Err(error)) if error.is_missing() => drop(self.queue.refresh(&topic).await),
                Some(Err(error)) => self.report(&error),
            }
            let paused = self.end.run_until_cancelled(backoff.pause()).await;
            paused.ok_or(Setback::Ended)?;
        }
        Ok(())
    }

    async fn is_within_quota(&self, topic: &Topic, arrivals: &[Arrival]) -> bool {
        let size = |arrival: &Arrival| arrival.headers.len() + arrival.body.len();
        let write = Write {
            source: Source::Backend,
            storage: topic.record.storage,
            messages: arrivals.len(),
            bytes: arrivals.iter().map(size).sum(),
        };
        self.queue.headroom(&topic.org, write).await == Headroom::WithinQuota
    }

    /// Leaves in `arrivals` what was not stored.
    async fn store_once(&self, topic: &Arc<Topic>, arrivals: &mut Vec<Arrival>) -> Result<()> {
        let seal = |arrival: &Arrival| {
            let message = Outgoing::new(topic.main.clone(), arrival.body.clone());
            Ok(message.with_headers(arrival.headers.clone()))
        };
        let mut sealed: Vec<_> = arrivals.iter().map(seal).collect();
        let _reservation = self.queue.refuse_overflow(topic, &mut sealed).await?;
        let mut outcome = Ok(());
        // Stopping at the first refusal keeps the broker's order.
        let fitting = sealed
            .into_iter()
            .map_while(|message| message.map_err(|error| outcome = Err(error)).ok());
        let fitting = fitting.collect();
        let mut receipts = self.queue.append(topic, fitting).await.into_iter();
        arrivals.retain(|_| match receipts.next() {
            Some(Ok(_)) => false,
            Some(Err(error)) => {
                outcome = Err(error);
                true
            }
            None => true,
        });
        outcome
    }
}
