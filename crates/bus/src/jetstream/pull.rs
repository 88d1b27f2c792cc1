//! Taking messages from a consumer, and settling them. `puller` makes the requests of a pull.

use std::time::{Duration, SystemTime};

use buslane_wire::jetstream::{AckSubject, AckVerb};
use buslane_wire::{Headers, Message, Timestamp};
use bytes::Bytes;
use tokio::time::{Instant, sleep_until, timeout};

use super::puller::Puller;
use super::{JetStream, pipeline};
use crate::port::{TIMEOUT, no_answer};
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
    pub(super) fn read(message: Message, taken_at: SystemTime) -> Option<Self> {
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
        let mut puller = Puller::new(self, stream, consumer, pull);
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
