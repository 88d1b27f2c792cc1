//! Taking messages from a consumer, and settling them. `puller` and `local_pull` make a pull.

use std::pin::{Pin, pin};
use std::time::{Duration, SystemTime};

use buslane_node::Absent;
use buslane_wire::jetstream::{AckSubject, AckVerb};
use buslane_wire::{Headers, Message, Timestamp};
use bytes::Bytes;
use futures_util::{FutureExt as _, TryFutureExt as _};
use tokio::time::{Instant, sleep_until, timeout};

use super::local_pull::{self, Outcome};
use super::puller::Puller;
use super::{JetStream, pipeline};
use crate::port::{TIMEOUT, no_answer, translate, with_timeout};
use crate::{ConsumerName, Error, StreamName};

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
    /// which errs early, and when it arrived if it was waited for. The embedded node tells it.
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
    pub(super) fn read(mut message: Message, taken_at: SystemTime) -> Option<Self> {
        let reply = message.reply.take()?;
        let numbers = AckSubject::parse(&reply)?.without_names();
        Some(Self::new(message, numbers, AckAddress(reply), taken_at))
    }

    pub(super) fn new(
        message: Message,
        numbers: AckSubject<'static>,
        ack: AckAddress,
        taken_at: SystemTime,
    ) -> Self {
        Self {
            subject: message.subject,
            headers: message.headers,
            payload: message.payload,
            time: Timestamp::from_unix_nanoseconds(numbers.time.try_into().unwrap_or(i64::MAX)),
            taken_at,
            stream_sequence: numbers.stream_sequence,
            consumer_sequence: numbers.consumer_sequence,
            deliveries: numbers.deliveries,
            pending: numbers.pending,
            ack,
        }
    }

    /// What it counts for against a pull's `max_bytes`.
    pub(super) fn size(&self) -> usize {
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
        let numbers = AckSubject {
            deliveries,
            stream_sequence,
            consumer_sequence,
            ..Default::default()
        };
        Self::of(stream, consumer, numbers)
    }

    /// A server reads neither the time nor the count of pending messages, so they are left out.
    pub(super) fn of(
        stream: &StreamName,
        consumer: &ConsumerName,
        numbers: AckSubject<'_>,
    ) -> Self {
        let ack = AckSubject {
            stream: stream.as_str(),
            consumer: consumer.as_str(),
            time: 0,
            pending: 0,
            ..numbers
        };
        let mut subject = String::with_capacity(ack.stream.len() + ack.consumer.len() + 48);
        ack.write(&mut subject);
        Self(subject)
    }

    pub(crate) fn message(&self, verb: AckVerb<'_>) -> Message {
        Message::new(&self.0, verb.encode())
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
        (self.run_pull((stream, consumer), pull, pin!(stop), false)).await
    }

    /// Like [`Self::pull_until`], but the deletion of the consumer only ends the wait. So an error
    /// that it is missing means that it was missing from the start.
    pub async fn pull_while_present(
        &self,
        stream: &StreamName,
        consumer: &ConsumerName,
        pull: Pull,
        stop: impl Future<Output = ()>,
    ) -> Result<Vec<Delivery>, Error> {
        (self.run_pull((stream, consumer), pull, pin!(stop), true)).await
    }

    async fn run_pull(
        &self,
        (stream, consumer): (&StreamName, &ConsumerName),
        mut pull: Pull,
        mut stop: Pin<&mut impl Future<Output = ()>>,
        may_vanish: bool,
    ) -> Result<Vec<Delivery>, Error> {
        let (mut has_answered, mut is_stopped) = (false, false);
        if let Some(node) = self.bus.node() {
            let (began, stop) = (
                Instant::now(),
                stop.as_mut().inspect(|()| is_stopped = true),
            );
            match local_pull::pull(node, (stream, consumer), pull, stop).await? {
                Outcome::Taken(taken) => return Ok(taken),
                Outcome::Missing => {}
                Outcome::Interrupted => has_answered = true,
            }
            // The requests of a client find out why, and try again.
            pull.wait = match is_stopped {
                true => Duration::ZERO,
                false => pull.wait.saturating_sub(began.elapsed()),
            };
        }
        // Boxed, so that the embedded path does not carry this larger state around.
        Box::pin(async {
            let mut puller = Puller::new(self, stream, consumer, pull);
            puller.has_answered = has_answered;
            match puller.run(stop).await {
                Err(error) if may_vanish && puller.has_answered && error.is_missing() => {}
                Err(error) if puller.taken.is_empty() => return Err(error),
                _ => {}
            }
            Ok(puller.taken)
        })
        .await
    }

    /// Acks messages by their stream sequences in one request, if the bus has such a thing and
    /// `absent` holds. False means that none or only some are acked, and that [`Self::ack_batch`]
    /// must be used.
    pub(crate) async fn try_ack_all(
        &self,
        (stream, consumer): (&StreamName, &ConsumerName),
        sequences: impl IntoIterator<Item = u64>,
        absent: impl FnOnce() -> Result<Absent, Error>,
    ) -> Result<bool, Error> {
        let Some(node) = self.bus.node() else {
            return Ok(false);
        };
        let names = (stream.as_str(), consumer.as_str());
        let acking = node.ack_all(names, Vec::from_iter(sequences), absent()?);
        with_timeout(acking.map_err(translate)).await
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
