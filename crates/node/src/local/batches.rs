//! Calls that do in one request what a NATS client needs many messages or round trips for.
//!
//! A subscriber to `$JS.API.>` sees a pull or a list of acks as one empty message.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use buslane_wire::jetstream::{ACK_PREFIX, AckSubject, ErrorCode, PubAck};
use buslane_wire::{Message, MessageRef, Timestamp};
use tokio::sync::oneshot;

use super::{Error, Handle};
use crate::batch::Batch;
use crate::intake::{
    self, Answer, Call, Envelope, Intake, Operation, Outcome, PULL_PREFIX, Receipt,
};
use crate::limits;
use crate::routing::StreamId;

const ACK_ALL_PREFIX: &str = "$JS.API.BUSLANE.ACK.";

/// How much [`Handle::pull`] takes, and how long it waits.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Pull {
    /// The most messages.
    pub batch: usize,
    /// It stops short of about this many bytes, but never before the first message.
    pub max_bytes: usize,
    /// How long to wait for the first message.
    pub wait: Duration,
}

impl Pull {
    /// A pull with these limits.
    pub fn new(batch: usize, max_bytes: usize, wait: Duration) -> Self {
        Self {
            batch,
            max_bytes,
            wait,
        }
    }
}

/// The answer to a pull.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Pulled {
    /// Each message, with the numbers of its ack subject.
    pub messages: Vec<(Message, AckSubject<'static>)>,
    /// When the first was delivered.
    pub since: Timestamp,
    /// If there is no message: the status that a client's pull would have ended with.
    pub status: Option<Message>,
}

/// The answer to [`Handle::pull`]. If it is dropped first, what the pull took is delivered again,
/// and that delivery does not count.
#[must_use = "the pull ends unless this is awaited"]
pub struct PendingPull(oneshot::Receiver<Outcome>);

impl PendingPull {
    /// Ends the pull. It then yields at once what has arrived, or nothing.
    pub fn cancel(mut self) -> Result<Pulled, Error> {
        self.0.close();
        self.0.try_recv().map_or(Ok(Pulled::default()), pulled)
    }
}

impl Future for PendingPull {
    type Output = Result<Pulled, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = ready!(Pin::new(&mut self.0).poll(context));
        Poll::Ready(outcome.map_or(Err(Error::Stopped), pulled))
    }
}

fn pulled(outcome: Outcome) -> Result<Pulled, Error> {
    match outcome {
        Outcome::Pulled(taken) => Ok(Pulled {
            messages: taken.messages.into_messages().collect(),
            since: Timestamp::from_unix_nanoseconds(taken.since),
            status: None,
        }),
        Outcome::Reply(status) => Ok(Pulled {
            status: Some(status),
            ..Pulled::default()
        }),
        Outcome::Receipt(Err(error)) => Err(Error::Refused(error)),
        _ => Err(Error::NoResponders),
    }
}

/// The condition that a stream holds no message on some subjects. A missing stream holds none.
#[derive(Clone, Debug)]
pub struct Absent {
    pub(crate) stream: String,
    pub(crate) patterns: Vec<String>,
}

impl Absent {
    /// No message of `stream` matches any of `patterns`.
    pub fn new(stream: String, patterns: Vec<String>) -> Self {
        Self { stream, patterns }
    }
}

impl Handle {
    /// Like [`Self::store`] for each message in order, all in the flow of the first. If one is too
    /// large or has an invalid subject, none is sent.
    pub async fn store_all(
        &self,
        messages: &[MessageRef<'_>],
    ) -> Result<Vec<Result<Option<PubAck>, Error>>, Error> {
        let Some(first) = messages.first() else {
            return Ok(Vec::new());
        };
        self.check_storable(first)?;
        for message in &messages[1..] {
            let is_alike = message.subject == first.subject && message.reply.is_none();
            if !is_alike || message.size() > self.shared.info.max_payload {
                self.check_storable(message)?;
            }
        }
        let mut publisher = self.publisher();
        let deliver = |one: &MessageRef<'_>| publisher.deliver(one.subject, one, None).1;
        let streams = Vec::from_iter(messages.iter().map(deliver));
        drop(publisher);
        let (caller, outcome) = oneshot::channel();
        let push = |batch: &mut Batch<Envelope>| {
            for (message, stream) in messages.iter().zip(streams) {
                let answer = Answer::Listed;
                batch.push(message, Envelope { stream, answer });
            }
            let (stream, answer) = (None, Answer::EndOfList(caller));
            batch.push(&MessageRef::default(), Envelope { stream, answer });
        };
        let size = messages.iter().map(Intake::staged_size).sum();
        let staged = (self.shared.intake).stage(self.flow_of(first), (size, false), push);
        staged.await.map_err(|_| Error::Stopped)?;
        let receipts = receipts(outcome).await?.ok_or(Error::Stopped)?;
        Ok(Vec::from_iter(
            receipts.into_iter().map(|one| one.map_err(Error::Refused)),
        ))
    }

    /// Takes what a consumer has ready, or else waits for a first message, and answers with all that
    /// it then has. A consumer that does not exist is [`Error::NoResponders`].
    pub async fn pull(
        &self,
        stream: &str,
        consumer: &str,
        pull: Pull,
    ) -> Result<PendingPull, Error> {
        let subject = [PULL_PREFIX, stream, ".", consumer].concat();
        let request = MessageRef::new(&subject, &[]);
        self.deliver(&request)?;
        (self.call(&request, None, Operation::Pull(pull)).await).map(PendingPull)
    }

    /// Acks up to 1,024 messages by their stream sequences, if `absent` holds at that moment. Returns
    /// whether all are acked for good. If not, ordinary acks and reads tell why.
    pub async fn ack_all(
        &self,
        (stream, consumer): (&str, &str),
        sequences: Vec<u64>,
        absent: Absent,
    ) -> Result<bool, Error> {
        if sequences.len().max(absent.patterns.len()) > limits::ACKS_PER_CALL {
            return Ok(false);
        }
        let subject = [ACK_ALL_PREFIX, stream, ".", consumer].concat();
        let request = MessageRef::new(&subject, &[]);
        self.deliver(&request)?;
        let outcome = (self.call(&request, None, Operation::Ack(sequences, absent))).await?;
        Ok(receipts(outcome).await?.is_some())
    }

    /// Like [`Self::store`]. If the message is stored, `ack` is sent to its ack subject in the same
    /// commit. Returns the receipt, and whether a consumer took the ack.
    pub async fn store_then_ack(
        &self,
        message: Message,
        ack: Message,
    ) -> Result<(Option<PubAck>, bool), Error> {
        let message = message.borrowed();
        self.check_storable(&message)?;
        if !ack.subject.starts_with(ACK_PREFIX) || ack.payload.starts_with(b"+NXT") {
            return Err(Error::Refused(ErrorCode::BAD_REQUEST.into()));
        }
        let (_, stream) = self.deliver(&message)?;
        let outcome = (self.call(&message, stream, Operation::StoreThenAck(ack))).await?;
        let mut receipts = receipts(outcome).await?.unwrap_or_default().into_iter();
        let receipt = receipts
            .next()
            .unwrap_or(Ok(None))
            .map_err(Error::Refused)?;
        Ok((receipt, matches!(receipts.next(), Some(Ok(_)))))
    }

    pub(super) fn check_storable(&self, message: &MessageRef<'_>) -> Result<(), Error> {
        match message.reply.is_some() || intake::is_service(message.subject) {
            true => Err(Error::InvalidSubject),
            false => self.check(message),
        }
    }

    async fn call(
        &self,
        message: &MessageRef<'_>,
        stream: Option<StreamId>,
        operation: Operation,
    ) -> Result<oneshot::Receiver<Outcome>, Error> {
        let (caller, outcome) = oneshot::channel();
        let answer = Answer::Call(Box::new(Call { operation, caller }));
        self.submit(message, stream, answer).await.map(|()| outcome)
    }
}

async fn receipts(outcome: oneshot::Receiver<Outcome>) -> Result<Option<Vec<Receipt>>, Error> {
    match outcome.await.map_err(|_| Error::Stopped)? {
        Outcome::Receipts(receipts) => Ok(Some(receipts)),
        Outcome::Receipt(Err(error)) => Err(Error::Refused(error)),
        _ => Ok(None),
    }
}
