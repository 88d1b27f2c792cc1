//! Taking messages from a consumer, and settling them.
//!
//! A pull answers as soon as it has one message, with all that are ready. JetStream has no such
//! request, so a pull is up to three: take what is ready; if nothing is, wait for one message; then
//! take what is ready behind it. Each has an inbox of its own, and the server forgets a request
//! whose inbox is gone, so a pull that is dropped takes nothing more.
//!
//! Invariant: a message that has arrived is returned, whatever fails afterwards.

use std::pin::pin;
use std::time::{Duration, SystemTime};

use buslane_wire::headers::name::PENDING_MESSAGES;
use buslane_wire::jetstream::{
    AckSubject, AckVerb, ConsumerInfo, ErrorCode, PullRequest, ReplayPolicy,
};
use buslane_wire::{Headers, Message, Timestamp};
use bytes::Bytes;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{JetStream, api_request, pipeline};
use crate::port::{ELECTION_BACKOFF, TIMEOUT, no_answer, with_timeout};
use crate::{ConsumerName, Error, StreamName, Subscription};

/// On a cluster a wait is renewed, because a leader that dies takes its waiting requests with it.
/// The longer a pull has waited, the less often that is.
const SHORTEST_RENEWAL: Duration = Duration::from_secs(5);
const LONGEST_RENEWAL: Duration = Duration::from_secs(30);
/// How long after its expiry a request's end is still expected.
const GRACE: Duration = Duration::from_secs(2);
/// After this long, a request that should end at once is suspected of being held.
const HELD_CHECK_DELAY: Duration = Duration::from_millis(100);
/// After this long without an answer, an ack is sent again.
const ACK_AGAIN_AFTER: Duration = Duration::from_millis(250);

/// How much to take and how long to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pull {
    /// The most messages.
    pub batch: usize,
    /// Stop short of about this many bytes, but never before the first message.
    pub max_bytes: usize,
    /// How long to wait for the first message. Zero takes only what is ready.
    pub wait: Duration,
}

/// A message from a consumer. Its metadata comes from the ack subject, which no publisher can set.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery {
    /// The physical subject that it was published on.
    pub subject: String,
    /// Its headers.
    pub headers: Headers,
    /// Its body.
    pub payload: Bytes,
    /// When it was stored.
    pub time: Timestamp,
    /// When its ack wait began, by this process's clock: when it was asked for if it was ready,
    /// which errs early, and when it arrived if it was waited for.
    pub taken_at: SystemTime,
    /// Its place in the stream.
    pub stream_sequence: u64,
    /// The place of this delivery among the consumer's.
    pub consumer_sequence: u64,
    /// How often it has been delivered, this time included.
    pub deliveries: u64,
    /// The matching messages left after it.
    pub pending: u64,
    /// Where to settle it.
    pub ack: AckAddress,
}

impl Delivery {
    fn read(message: Message, taken_at: SystemTime) -> Option<Self> {
        let reply = message.reply?;
        let ack = AckSubject::parse(&reply)?;
        Some(Self {
            subject: message.subject,
            headers: message.headers,
            payload: message.payload,
            time: Timestamp::from_unix_nanoseconds(ack.time.try_into().unwrap_or(i64::MAX)),
            taken_at,
            stream_sequence: ack.stream_sequence,
            consumer_sequence: ack.consumer_sequence,
            deliveries: ack.deliveries,
            pending: ack.pending,
            ack: AckAddress(reply),
        })
    }

    /// What it counts for against a pull's `max_bytes`.
    fn size(&self) -> usize {
        self.subject.len() + self.ack.0.len() + self.headers.len() + self.payload.len()
    }
}

/// The address of one delivery. It cannot be made from text, so no caller can supply one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AckAddress(String);

impl AckAddress {
    /// Rebuilds the address from the numbers of a [`Delivery`].
    pub fn new(
        stream: &StreamName,
        consumer: &ConsumerName,
        deliveries: u64,
        stream_sequence: u64,
        consumer_sequence: u64,
    ) -> Self {
        let mut subject = String::new();
        let ack = AckSubject {
            stream: stream.as_str(),
            consumer: consumer.as_str(),
            deliveries,
            stream_sequence,
            consumer_sequence,
            ..Default::default()
        };
        ack.write(&mut subject);
        Self(subject)
    }
}

impl JetStream {
    /// Takes messages without settling them. An empty answer means that none came in time.
    pub async fn pull(
        &self,
        stream: &StreamName,
        consumer: &ConsumerName,
        pull: Pull,
    ) -> Result<Vec<Delivery>, Error> {
        self.pull_until(stream, consumer, pull, std::future::pending())
            .await
    }

    /// Like [`Self::pull`], but `stop` ends the wait. Unlike dropping a pull, this still returns
    /// the messages that have arrived.
    pub async fn pull_until(
        &self,
        stream: &StreamName,
        consumer: &ConsumerName,
        pull: Pull,
        stop: impl Future<Output = ()>,
    ) -> Result<Vec<Delivery>, Error> {
        let mut puller = Puller {
            jetstream: self,
            stream,
            consumer,
            pull,
            taken: Vec::new(),
            asked_at: None,
        };
        match puller.run(stop).await {
            Err(error) if puller.taken.is_empty() => Err(error),
            _ => Ok(puller.taken),
        }
    }

    /// Settles a delivery and waits until the consumer has recorded it. A consumer that is gone,
    /// has no leader or takes no acks is [`Error::NoResponders`].
    pub async fn ack(&self, address: &AckAddress, verb: AckVerb<'_>) -> Result<(), Error> {
        let mut outcomes = self.ack_batch([address], verb).await;
        outcomes.pop().unwrap_or_else(|| Err(no_answer()))
    }

    /// Settles deliveries without waiting between them. Each succeeds or fails alone.
    pub async fn ack_batch<'a>(
        &self,
        addresses: impl IntoIterator<Item = &'a AckAddress>,
        verb: AckVerb<'_>,
    ) -> Vec<Result<(), Error>> {
        let (began, may_repeat) = (Instant::now(), matches!(verb, AckVerb::Ack));
        let body = &Bytes::from(verb.encode());
        let mut sends = Vec::new();
        for address in addresses {
            let message = move || Message::new(&address.0, body.clone());
            sends.push(async move {
                let answer = self.bus.call(message()).await?;
                Ok(async move {
                    let repeated = async {
                        sleep_until(began + ACK_AGAIN_AFTER).await;
                        Box::pin(self.repeat_ack(message())).await
                    };
                    tokio::select! {
                        biased;
                        answer = answer => answer.map(drop),
                        answer = repeated, if may_repeat => answer,
                    }
                })
            });
        }
        pipeline(began + TIMEOUT, sends).await
    }

    /// Sends an ack until it is answered. A replicated consumer answers only the last of several
    /// acks that are in flight for one message, and none that its old leader had taken.
    async fn repeat_ack(&self, ack: Message) -> Result<(), Error> {
        let mut pause = ACK_AGAIN_AFTER;
        loop {
            if let Ok(answer) = timeout(pause, self.bus.call(ack.clone()).await?).await {
                return answer.map(drop);
            }
            pause *= 2;
        }
    }
}

/// How one request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum End {
    /// The consumer has given what it has.
    Done,
    /// The next message is larger than the bytes that were asked for.
    TooBig,
    /// The consumer is gone or between leaders.
    Absent,
}

struct Puller<'a> {
    jetstream: &'a JetStream,
    stream: &'a StreamName,
    consumer: &'a ConsumerName,
    pull: Pull,
    taken: Vec<Delivery>,
    /// When the current request was sent, unless it is one that waits.
    asked_at: Option<SystemTime>,
}

impl Puller<'_> {
    /// Its steps are boxed, so that a pull which waits takes little memory.
    async fn run(&mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let started = Instant::now();
        let mut stop = pin!(stop);
        let mut backoff = ELECTION_BACKOFF;
        let mut end = Box::pin(self.take_ready()).await?;
        while self.taken.is_empty() {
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
                let request = PullRequest {
                    batch: 1,
                    expires: wait.into(),
                    ..Default::default()
                };
                let (subject, mut inbox) = Box::pin(self.send(&request)).await?;
                tokio::select! {
                    biased;
                    reply = inbox.recv() => end = self.accept(reply)?.map_or(End::Done, |(end, _)| end),
                    () = &mut stop => return Box::pin(self.stop_waiting(&subject, inbox)).await,
                    () = sleep(wait + GRACE) => Box::pin(self.abandon(inbox)).await?,
                }
                if !self.taken.is_empty() {
                    Box::pin(self.take_ready()).await?;
                }
            }
        }
        Ok(())
    }

    async fn take_ready(&mut self) -> Result<End, Error> {
        let bytes_taken = self.taken.iter().map(Delivery::size).sum();
        let batch = self.pull.batch.max(1) - self.taken.len();
        let bytes = self.pull.max_bytes.max(1).saturating_sub(bytes_taken);
        if batch == 0 || bytes == 0 {
            return Ok(End::Done);
        }
        match self.take(batch, bytes).await? {
            End::TooBig if self.taken.is_empty() => self.take(1, 0).await,
            end => Ok(end),
        }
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
                Some((status, _)) => return Ok(status),
                None => left = left.saturating_sub(self.taken.last().map_or(0, Delivery::size)),
            }
            // A request whose bytes are used up exactly ends without a status.
            if bytes > 0 && left == 0 {
                break;
            }
        }
        Ok(end)
    }

    async fn send(&mut self, request: &PullRequest) -> Result<(String, Subscription), Error> {
        self.asked_at = request.no_wait.then(|| self.jetstream.bus.now());
        let (bus, stream, consumer) = (&self.jetstream.bus, self.stream, self.consumer);
        let request = api_request(
            format_args!("CONSUMER.MSG.NEXT.{stream}.{consumer}"),
            request,
        )?;
        with_timeout(bus.ask_with_inbox(request, self.asked_at.is_some())).await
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
        let (code, text) = reply.headers.status().unwrap_or_default();
        let end = match (code, text) {
            (404 | 408, _) | (409, "Batch Completed") => End::Done,
            (409, "Message Size Exceeds MaxBytes") => End::TooBig,
            (503, _) | (409, "Consumer Deleted" | "Leadership Change" | "Server Shutdown") => {
                End::Absent
            }
            (409, "Exceeded MaxWaiting") => return Err(Error::TooManyPulls),
            _ => {
                return Err(ErrorCode::BAD_REQUEST
                    .because(format!("{code} {text}"))
                    .into());
            }
        };
        let unfilled = reply.headers.get(PENDING_MESSAGES);
        Ok(Some((end, unfilled.and_then(|count| count.parse().ok()))))
    }

    async fn info(&self) -> Result<ConsumerInfo, Error> {
        self.jetstream
            .consumer_info(self.stream, self.consumer)
            .await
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
