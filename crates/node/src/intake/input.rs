//! What goes to the engine, and what comes back to a caller in this process.

use std::sync::Arc;

use buslane_wire::Message;
use buslane_wire::jetstream::{API_PREFIX, AckSubject, ApiError, PubAck};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::batch::Batch;
use crate::engine::Address;
use crate::flow::Flow;
use crate::link::RoundTrip;
use crate::local::RunPart;
use crate::routing::{Outbox, SenderId, StreamId};
use crate::{Absent, Pull, Statistics};

pub(crate) const PULL_PREFIX: &str = "$JS.API.CONSUMER.MSG.NEXT.";
pub(crate) const DIRECT_GET_PREFIX: &str = "$JS.API.DIRECT.GET.";

/// Something for the engine to do.
pub(crate) enum Input {
    Submission(Flow, Submission),
    /// Callers in this process have left messages with [`Intake::stage`](super::Intake::stage).
    Staged(Flow),
    /// Answer once everything that any flow sent before has taken effect.
    Flush(oneshot::Sender<Outcome>),
    /// Answer once what the engine has already done has been let out.
    NextCommit(oneshot::Sender<Outcome>),
    /// A subscription to this watched subject began or ended.
    Interest(Box<str>),
    /// The store's background work has something to report.
    Wake,
    /// What this consumer missed is in memory, or else what this flow's first request did.
    Prefetched(Flow, Option<Address>),
    Statistics(oneshot::Sender<Statistics>),
    Stop,
}

/// Messages from one sender.
pub(crate) struct Submission {
    pub(crate) sender: SenderId,
    pub(crate) messages: Batch<Envelope>,
    pub(crate) completion: Completion,
}

/// What the engine keeps of a submission until its effects are durable and sent.
#[derive(Default)]
pub(crate) struct Completion {
    pub(crate) barrier: Option<Barrier>,
    /// Held by a connection that shares its flow, beside the flow's `allowance`.
    pub(crate) own_allowance: Option<OwnedSemaphorePermit>,
    pub(crate) allowance: Option<OwnedSemaphorePermit>,
    pub(crate) budget: Option<OwnedSemaphorePermit>,
}

/// Who is told that everything earlier has taken effect.
pub(crate) enum Barrier {
    Pong(Arc<Outbox>),
    Caller(oneshot::Sender<Outcome>),
    Link(Box<RoundTrip>),
}

/// What routing found out about a message.
pub(crate) struct Envelope {
    pub(crate) stream: Option<StreamId>,
    pub(crate) answer: Answer,
}

/// Where the engine's answer goes.
pub(crate) enum Answer {
    /// To the message's reply subject, if it has one. With `or_no_responders`, no subscriber heard
    /// the message and its sender wants to know if the engine has no use for it either.
    Reply {
        or_no_responders: bool,
    },
    /// Nowhere, although the message has a reply subject: a stream is not a responder.
    Never,
    /// Straight to a caller in this process.
    Caller(oneshot::Sender<Outcome>),
    /// Into a list of receipts.
    Listed,
    /// There is no message. The list that ends here goes to this caller.
    EndOfList(oneshot::Sender<Outcome>),
    Call(Box<Call>),
}

impl Answer {
    /// The memory of what a call carries beside its message.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        let Self::Call(call) = self else {
            return 0;
        };
        match &call.operation {
            Operation::Pull(_) => 0,
            Operation::Ack(sequences, absent) => {
                size_of_val(&sequences[..]) + absent.patterns.iter().map(String::len).sum::<usize>()
            }
            Operation::StoreThenAck(ack) => ack.subject.len() + ack.size(),
            Operation::Store(part) => part.size(),
        }
    }
}

/// A request from this process that no one NATS message stands for.
pub(crate) struct Call {
    pub(crate) operation: Operation,
    pub(crate) caller: oneshot::Sender<Outcome>,
}

pub(crate) enum Operation {
    Pull(Pull),
    Ack(Vec<u64>, Absent),
    /// Once the call's own message is stored, sends this one to its ack subject.
    StoreThenAck(Message),
    /// The call's own message is only the subject.
    Store(RunPart),
}

/// `None` if no stream captured the message.
pub(crate) type Receipt = Result<Option<PubAck>, ApiError>;

/// The deliveries to one pull, each with the numbers of its ack subject.
#[derive(Default)]
pub(crate) struct Taken {
    pub(crate) messages: Batch<AckSubject<'static>>,
    /// The time of day of the first.
    pub(crate) since: i64,
}

/// The engine's answer to a caller in this process.
pub(crate) enum Outcome {
    Receipt(Result<PubAck, ApiError>),
    Receipts(Vec<Receipt>),
    Sequences(Vec<u64>),
    Reply(Message),
    Pulled(Taken),
    /// No stream or consumer had a use for it.
    Nobody,
}

/// Whether the engine itself answers on this subject.
#[inline]
pub(crate) fn is_service(subject: &str) -> bool {
    subject.strip_prefix("$JS.").is_some_and(|rest| {
        rest.starts_with("ACK.") || rest.starts_with("API.") || rest.starts_with("FC.")
    })
}

/// Whether a request on this subject only reads a stream's messages.
#[inline]
pub(crate) fn is_read(subject: &str) -> bool {
    subject.strip_prefix(API_PREFIX).is_some_and(|operation| {
        let reads = ["DIRECT.GET.", "BUSLANE.READ.", "STREAM.MSG.GET."];
        reads.iter().any(|read| operation.starts_with(read))
    })
}
