//! The requests that make up one pull.
//!
//! A pull answers as soon as it has one message, with all that are ready. JetStream has no such
//! request, so a pull has three parts: take what is ready; if nothing is, wait for one message; then
//! take what is ready behind it. Each request has an inbox of its own, and the server forgets one
//! whose inbox is gone, so a pull that is dropped takes nothing more.
//!
//! Invariant: a message that has arrived is returned, whatever fails afterwards.

use std::pin::pin;
use std::time::{Duration, SystemTime};

use buslane_wire::Message;
use buslane_wire::headers::name::PENDING_MESSAGES;
use buslane_wire::jetstream::{ConsumerInfo, ErrorCode, PullRequest, ReplayPolicy};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Delivery, JetStream, Pull, api_request, by, steps};
use crate::port::{ELECTION_BACKOFF, Expected, TIMEOUT, no_answer, with_timeout};
use crate::{ConsumerName, Error, StreamName, Subscription};

/// On a cluster a wait is renewed, because a leader that dies takes its waiting requests with it.
/// The longer a pull has waited, the less often that is.
const SHORTEST_RENEWAL: Duration = Duration::from_secs(5);
const LONGEST_RENEWAL: Duration = Duration::from_secs(30);
/// How long after its expiry a request's end is still expected.
const GRACE: Duration = Duration::from_secs(2);
/// After this long, a request that should end at once is suspected of being held.
const HELD_CHECK_DELAY: Duration = Duration::from_millis(100);
/// How long a pull that holds messages waits for space to ask for more. Their ack waits are running.
const MORE_TIMEOUT: Duration = Duration::from_secs(2);

/// How one request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    /// The consumer has given what it has.
    Done,
    /// The next message is larger than the bytes that were asked for.
    TooBig,
    /// The request asked for more than the consumer allows, and the puller has noted the limit.
    Limited,
    /// The consumer is gone or between leaders.
    Absent,
}

pub(super) struct Puller<'a> {
    jetstream: &'a JetStream,
    stream: &'a StreamName,
    consumer: &'a ConsumerName,
    pull: Pull,
    pub(super) taken: Vec<Delivery>,
    /// Whether the consumer has been seen to exist.
    pub(super) has_answered: bool,
    /// The limits on one request that the consumer has named. A server can set them for all.
    max_batch: usize,
    max_bytes: usize,
    /// When the current request was sent, unless it is one that waits.
    asked_at: Option<SystemTime>,
}

impl<'a> Puller<'a> {
    pub(super) fn new(
        jetstream: &'a JetStream,
        stream: &'a StreamName,
        consumer: &'a ConsumerName,
        pull: Pull,
    ) -> Self {
        Self {
            jetstream,
            stream,
            consumer,
            pull,
            taken: Vec::new(),
            has_answered: false,
            max_batch: usize::MAX,
            max_bytes: usize::MAX,
            asked_at: None,
        }
    }

    /// Its steps are boxed, so that a pull which waits takes little memory.
    pub(super) async fn run(&mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let started = Instant::now();
        let mut stop = pin!(stop);
        let mut backoff = ELECTION_BACKOFF;
        let mut end = Box::pin(self.take_ready()).await?;
        while self.taken.is_empty() {
            self.has_answered |= end != End::Absent;
            let remaining = self.pull.wait.saturating_sub(started.elapsed());
            if end == End::Absent {
                // This is what fails when the consumer or its stream does not exist.
                Box::pin(self.info()).await?;
                if started.elapsed() > TIMEOUT.max(self.pull.wait) {
                    return Err(no_answer());
                }
                backoff.wait().await;
                end = Box::pin(self.take_ready()).await?;
            } else if remaining.is_zero() {
                break;
            } else {
                let renewal = match self.jetstream.bus.is_embedded() {
                    true => remaining,
                    false => (started.elapsed() / 8).clamp(SHORTEST_RENEWAL, LONGEST_RENEWAL),
                };
                let wait = remaining.min(renewal).max(Duration::from_millis(1));
                let (stream, consumer) = (self.stream.as_str(), self.consumer.as_str());
                let waiting = (self.jetstream.bus.answers())
                    .map(|answers| answers.add_waiting_pull(stream, consumer));
                let max_bytes =
                    (waiting.as_ref()).map_or(0, |one| one.max_bytes.min(self.max_bytes));
                let request = PullRequest {
                    batch: 1,
                    max_bytes: max_bytes as i64,
                    expires: wait.into(),
                    ..Default::default()
                };
                let (subject, mut inbox) = Box::pin(self.send(&request)).await?;
                tokio::select! {
                    biased;
                    reply = inbox.recv() => end = match self.accept(reply)? {
                        // The status of a filled request has overtaken its delivery.
                        Some((End::Done, Some(0))) => Box::pin(self.await_delivery(inbox)).await?,
                        status => status.map_or(End::Done, |(end, _)| end),
                    },
                    () = &mut stop => return Box::pin(self.stop_waiting(&subject, inbox)).await,
                    () = sleep(wait + GRACE) => Box::pin(self.abandon(inbox)).await?,
                }
                drop(waiting);
                if !self.taken.is_empty() || end == End::TooBig {
                    end = Box::pin(self.take_ready()).await?;
                }
            }
        }
        Ok(())
    }

    async fn take_ready(&mut self) -> Result<End, Error> {
        let (bus, wanted) = (&self.jetstream.bus, self.pull.batch.max(1));
        let mut step = bus.answers().map_or(usize::MAX, |answers| {
            steps::first(wanted, answers.last_pulled(self.stream.as_str()))
        });
        while self.taken.len() < wanted {
            let (before, bytes_taken) = (
                self.taken.len(),
                self.taken.iter().map(Delivery::size).sum(),
            );
            let left = self.pull.max_bytes.max(1).saturating_sub(bytes_taken);
            if left == 0 {
                break;
            }
            let batch = (wanted - before).min(self.max_batch);
            let bytes = left.min(step).min(self.max_bytes);
            let end = self.take(batch, bytes).await?;
            let count = self.taken.len() - before;
            let next = || steps::next(step, count > 0, bus.max_payload()).filter(|_| bytes < left);
            match end {
                End::Limited => {}
                End::Done if count == batch => {}
                End::TooBig => match next() {
                    Some(next) => step = next,
                    None if self.taken.is_empty() => return self.take(1, 0).await,
                    None => break,
                },
                end => return Ok(end),
            }
        }
        Ok(End::Done)
    }

    /// Makes one request that does not wait. `bytes` of zero is no limit.
    async fn take(&mut self, batch: usize, bytes: usize) -> Result<End, Error> {
        let request = PullRequest {
            batch: batch.try_into().unwrap_or(i64::MAX),
            max_bytes: bytes.try_into().unwrap_or(i64::MAX),
            no_wait: true,
            ..Default::default()
        };
        let (_, mut inbox) = self.send(&request).await?;
        let (before, mut left) = (self.taken.len(), bytes);
        let (mut expected, mut end) = (batch, End::Done);
        while self.taken.len() - before < expected {
            let reply = tokio::select! {
                biased;
                reply = inbox.recv() => reply,
                outcome = until_held(self.jetstream, self.stream, self.consumer) => {
                    return self.abandon(inbox).await.and(outcome).map(|()| End::Done);
                }
            };
            match self.accept(reply)? {
                // A cluster holds a delivery until it is replicated, but not the status after it.
                Some((status, Some(unfilled))) if status != End::Absent => {
                    (expected, end) = (batch.saturating_sub(unfilled), status);
                }
                Some((status, _)) => (expected, end) = (0, status),
                None => left = left.saturating_sub(self.taken.last().map_or(0, Delivery::size)),
            }
            // A request whose bytes are used up exactly ends without a status.
            if bytes > 0 && left == 0 {
                (expected, end) = (0, End::TooBig);
            }
        }
        inbox.finish();
        Ok(end)
    }

    async fn send(&mut self, request: &PullRequest) -> Result<(String, Subscription), Error> {
        let (bus, stream, consumer) = (&self.jetstream.bus, self.stream, self.consumer);
        self.asked_at = request.no_wait.then(|| bus.now());
        let bytes = match request.max_bytes {
            0 => steps::largest_message(bus.max_payload()),
            bytes => bytes.try_into().unwrap_or(usize::MAX),
        };
        let expected = match request.no_wait {
            true => Expected::AtOnce { stream, bytes },
            false => Expected::Later,
        };
        let request = api_request(
            format_args!("CONSUMER.MSG.NEXT.{stream}.{consumer}"),
            request,
        )?;
        let limit = if self.taken.is_empty() {
            TIMEOUT
        } else {
            MORE_TIMEOUT
        };
        let (subject, inbox) = by(
            Instant::now() + limit,
            bus.ask_with_inbox(request, expected),
        )
        .await?;
        self.asked_at = inbox.asked_at().or(self.asked_at);
        Ok((subject, inbox))
    }

    /// Waits for the one message that a cluster holds until its delivery is replicated.
    async fn await_delivery(&mut self, mut inbox: Subscription) -> Result<End, Error> {
        match timeout(TIMEOUT, inbox.recv()).await {
            Ok(reply) => Ok(self.accept(reply)?.map_or(End::Done, |(end, _)| end)),
            Err(_) => self.abandon(inbox).await.map(|()| End::Done),
        }
    }

    /// Ends a request for one message, keeping that message even if it is still on its way.
    async fn stop_waiting(&mut self, subject: &str, inbox: Subscription) -> Result<(), Error> {
        let reply = with_timeout(self.jetstream.bus.close_inbox(subject, inbox)).await?;
        match reply.filter(|reply| reply.reply.is_some()) {
            Some(delivery) => self.accept(Some(delivery)).map(drop),
            None => Ok(()),
        }
    }

    /// Ends a request from this side, keeping what it has already been given.
    async fn abandon(&mut self, mut inbox: Subscription) -> Result<(), Error> {
        with_timeout(async {
            inbox.close().await;
            while let Some(reply) = inbox.recv().await {
                self.accept(Some(reply))?;
            }
            Ok(())
        })
        .await
    }

    /// Keeps a delivery, or reads the status that ends a request and how much it left unfilled.
    fn accept(&mut self, reply: Option<Message>) -> Result<Option<(End, Option<usize>)>, Error> {
        let reply = reply.ok_or_else(|| Error::unavailable("the connection is lost"))?;
        // A stored message can carry a status line too, but a status has no ack subject.
        if reply.reply.is_some() {
            let taken_at = self.asked_at.unwrap_or_else(|| self.jetstream.bus.now());
            let delivery = Delivery::read(reply, taken_at);
            self.taken
                .push(delivery.ok_or_else(|| Error::unavailable("unreadable ack subject"))?);
            return Ok(None);
        }
        let end = match reply.headers.status() {
            Some((409, text)) if self.note_limit(text) => End::Limited,
            _ => end_of(&reply)?,
        };
        let unfilled = reply.headers.get(PENDING_MESSAGES);
        Ok(Some((end, unfilled.and_then(|count| count.parse().ok()))))
    }

    /// Returns whether a status names a limit that is lower than the known one.
    fn note_limit(&mut self, status: &str) -> bool {
        let (known, named) = match status.split_once(" of ") {
            Some(("Exceeded MaxRequestBatch", named)) => (&mut self.max_batch, named),
            Some(("Exceeded MaxRequestMaxBytes", named)) => (&mut self.max_bytes, named),
            _ => return false,
        };
        let lower = named
            .parse()
            .ok()
            .filter(|named| (1..*known).contains(named));
        lower.map(|lower| *known = lower).is_some()
    }

    async fn info(&self) -> Result<ConsumerInfo, Error> {
        self.jetstream
            .consumer_info(self.stream, self.consumer)
            .await
    }
}

/// Reads the status that ends a request.
pub(super) fn end_of(status: &Message) -> Result<End, Error> {
    match status.headers.status().unwrap_or_default() {
        (404 | 408, _) | (409, "Batch Completed") => Ok(End::Done),
        (409, "Message Size Exceeds MaxBytes") => Ok(End::TooBig),
        (503, _) | (409, "Consumer Deleted" | "Leadership Change" | "Server Shutdown") => {
            Ok(End::Absent)
        }
        (409, "Exceeded MaxWaiting") => Err(Error::TooManyPulls),
        (code, text) => Err((ErrorCode::BAD_REQUEST.because(format!("{code} {text}"))).into()),
    }
}

/// Returns once a consumer is found to be holding its messages back. It then keeps even a
/// `no_wait` request open, so the request has to be ended from this side.
async fn until_held(
    jetstream: &JetStream,
    stream: &StreamName,
    consumer: &ConsumerName,
) -> Result<(), Error> {
    let deadline = Instant::now() + TIMEOUT;
    let mut pause = HELD_CHECK_DELAY;
    while Instant::now() < deadline {
        sleep_until(deadline.min(Instant::now() + pause)).await;
        let info = jetstream.consumer_info(stream, consumer).await?;
        let limit = u64::try_from(info.config.max_ack_pending).unwrap_or(0);
        let is_full = limit > 0 && info.num_ack_pending >= limit;
        if is_full || info.paused || info.config.replay_policy == ReplayPolicy::Original {
            // What was sent before that answer may still be on its way.
            sleep(HELD_CHECK_DELAY).await;
            return Ok(());
        }
        pause *= 2;
    }
    Err(no_answer())
}
