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
use super::link::{BACKOFF, CONNECT_TIMEOUT, Link, set, within};
use super::loop_detection;
use crate::envelope::{Envelope, check_size};
use crate::error::{Error, Result};
use crate::topics::{BindingStatus as Status, Topic};
use crate::{BindingState, Headroom, Queue, Source, Write};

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

pub(super) struct Importer<'a> {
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

enum Interruption {
    Broker(Failure),
    Topic(Error),
    Ended,
}

/// An inbound message as the topic will hold it.
struct Prepared {
    headers: Headers,
    body: Bytes,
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
            is_stuck: false,
        }
    }

    /// Returns once `end` is cancelled.
    pub(super) async fn run(mut self) {
        let (mut slot, mut backoff) = (None, BACKOFF);
        while !self.end.is_cancelled() {
            match self.transfer(&mut slot).await {
                Ok(()) => {
                    backoff.reset();
                    continue;
                }
                Err(Interruption::Broker(failure)) => self.link.report(self.status, &failure),
                Err(Interruption::Topic(error)) => self.report(&error),
                Err(Interruption::Ended) => return,
            }
            slot = None;
            self.end.run_until_cancelled(backoff.wait()).await;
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
    async fn transfer(&mut self, slot: &mut Slot) -> std::result::Result<(), Interruption> {
        let end = self.end;
        let received = end.run_until_cancelled(self.receive(slot)).await;
        let (mut receiver, received) = received.ok_or(Interruption::Ended)??;
        let topic = self.link.current(self.queue).await;
        let topic = topic.map_err(Interruption::Topic)?;

        // A message that the topic cannot hold stays with the broker, and so do those behind it.
        let (mut batch, mut count, mut refusal) = (Vec::with_capacity(received.len()), 0, None);
        for message in received {
            match self.prepare(&topic, message) {
                Ok(prepared) => batch.extend(prepared),
                Err(error) => {
                    refusal = Some(error);
                    break;
                }
            }
            count += 1;
        }
        self.store(batch).await?;
        if count > 0 {
            let confirmed = within(ANSWER_TIMEOUT, receiver.confirm(count)).await;
            confirmed.map_err(Interruption::Broker)?;
        }
        self.is_stuck = refusal.is_some();
        if let Some(error) = refusal {
            return Err(Interruption::Topic(error));
        }
        set(self.status, Status::of(BindingState::Active));
        *slot = Some(receiver);
        Ok(())
    }

    async fn receive(
        &mut self,
        slot: &mut Slot,
    ) -> std::result::Result<(Box<dyn Receiver>, Vec<Inbound>), Interruption> {
        loop {
            // Connecting comes first even when there is no space, since it makes the subscription.
            if slot.is_none() {
                let receiver = self.link.backend.connector.receiver(&self.link.route);
                let receiver = within(CONNECT_TIMEOUT, receiver).await;
                *slot = Some(receiver.map_err(Interruption::Broker)?);
            }
            self.await_space(slot).await.map_err(Interruption::Topic)?;
            if let Some(mut receiver) = slot.take() {
                if !self.is_stuck {
                    set(self.status, Status::of(BindingState::Active));
                }
                // Some client libraries panic on a malformed message.
                let batch = AssertUnwindSafe(within(ANSWER_TIMEOUT, receiver.receive()));
                let batch = batch.catch_unwind().await;
                let batch = batch.unwrap_or_else(|_| Err(Failure::refused("its client panicked")));
                return Ok((receiver, batch.map_err(Interruption::Broker)?));
            }
        }
    }

    async fn await_space(&mut self, slot: &mut Slot) -> Result<()> {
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
            if waited > DISCONNECT_AFTER {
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

    /// Gives nothing for a message that the topic itself sent.
    fn prepare(&mut self, topic: &Topic, mut message: Inbound) -> Result<Option<Prepared>> {
        let mark = message.headers.remove(ID_HEADER);
        let is_own =
            |id: &String| loop_detection::is_own(topic.record.incarnation, id, &message.body);
        if mark.as_ref().is_some_and(is_own) {
            return Ok(None);
        }
        // A mark can be copied onto another body, so it stands for an id only together with that.
        let dedup_id = match (&message.id, &mark) {
            _ if topic.record.dedup_window_ms == 0 => None,
            (Some(id), _) => Some(self.dedup_id(id, b"")),
            (None, Some(mark)) => Some(self.dedup_id(mark, &message.body)),
            (None, None) => None,
        };
        let envelope = Envelope {
            headers: message.headers,
            key: message.key,
            ..Envelope::default()
        };
        let (headers, body) = (envelope.headers(dedup_id)?, message.body);
        check_size(&headers, &body, self.queue.0.bus.max_payload())?;
        self.credit.0 = self.credit.0.saturating_sub(1);
        self.credit.1 = self.credit.1.saturating_sub(headers.len() + body.len());
        Ok(Some(Prepared { headers, body }))
    }

    /// Hashed, so that it is safe in a header. The dot keeps it apart from any `dedupId`.
    fn dedup_id(&self, id: &str, body: &[u8]) -> String {
        let mut hash = Context::new(&SHA256);
        for part in [&self.link.bound.binding.backend, &self.link.route.name, id] {
            hash.update(&(part.len() as u64).to_le_bytes());
            hash.update(part.as_bytes());
        }
        hash.update(body);
        let mut dedup_id = String::from("in.");
        BASE64_URL_SAFE_NO_PAD.encode_string(&hash.finish().as_ref()[..18], &mut dedup_id);
        dedup_id
    }

    /// Keeps trying, since giving a batch back would repeat the part of it that is stored.
    async fn store(&self, mut batch: Vec<Prepared>) -> std::result::Result<(), Interruption> {
        let mut backoff = BACKOFF;
        while !batch.is_empty() {
            let topic = self.link.current(self.queue).await;
            let topic = topic.map_err(Interruption::Topic)?;
            let outcome = match self.is_within_quota(&topic, &batch).await {
                true => Some(self.store_once(&topic, &mut batch).await),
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
            let paused = self.end.run_until_cancelled(backoff.wait()).await;
            paused.ok_or(Interruption::Ended)?;
        }
        Ok(())
    }

    async fn is_within_quota(&self, topic: &Topic, batch: &[Prepared]) -> bool {
        let size = |prepared: &Prepared| prepared.headers.len() + prepared.body.len();
        let write = Write {
            source: Source::Backend,
            storage: topic.record.storage,
            messages: batch.len(),
            bytes: batch.iter().map(size).sum(),
        };
        self.queue.headroom(&topic.org, write).await == Headroom::WithinQuota
    }

    /// Leaves in `batch` what was not stored.
    async fn store_once(&self, topic: &Arc<Topic>, batch: &mut Vec<Prepared>) -> Result<()> {
        let outgoing = |prepared: &Prepared| {
            let message = Outgoing::new(topic.main.clone(), prepared.body.clone());
            Ok(message.with_headers(prepared.headers.clone()))
        };
        let mut messages: Vec<_> = batch.iter().map(outgoing).collect();
        let _reservation = self.queue.refuse_overflow(topic, &mut messages).await?;
        let mut outcome = Ok(());
        // Stopping at the first refusal keeps the broker's order.
        let fitting = messages
            .into_iter()
            .map_while(|message| message.map_err(|error| outcome = Err(error)).ok());
        let fitting = fitting.collect();
        let mut receipts = self.queue.append(topic, fitting, None).await.into_iter();
        batch.retain(|_| match receipts.next() {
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
