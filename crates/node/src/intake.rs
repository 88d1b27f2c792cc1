//! The way into the engine: one queue, bounded in bytes, that keeps each sender's order.

use std::sync::{Arc, mpsc};

use buslane_wire::jetstream::{ApiError, PubAck};
use buslane_wire::{Message, MessageRef};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::batch::Batch;
use crate::routing::{Outbox, SenderId, StreamId};
use crate::{Statistics, limits};

/// What a staged message takes beyond its subject, headers and payload.
const STAGED_OVERHEAD: usize = 192;

/// Something for the engine to do.
pub(crate) enum Input {
    Submission(Submission),
    /// Callers in this process have left messages with [`Intake::stage`].
    Staged,
    /// A subscription to this watched subject began or ended.
    Interest(Box<str>),
    /// The store's background work has something to report.
    Wake,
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
    pub(crate) allowance: Option<OwnedSemaphorePermit>,
    pub(crate) budget: Option<OwnedSemaphorePermit>,
}

/// Who is told that everything earlier has taken effect.
pub(crate) enum Barrier {
    Pong(Arc<Outbox>),
    Caller(oneshot::Sender<Outcome>),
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
    Reply { or_no_responders: bool },
    /// Nowhere, although the message has a reply subject: a stream is not a responder.
    Never,
    /// Straight to a caller in this process.
    Caller(oneshot::Sender<Outcome>),
}

/// The engine's answer to a caller in this process.
pub(crate) enum Outcome {
    Receipt(Result<PubAck, ApiError>),
    Reply(Message),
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

/// The engine has stopped.
pub(crate) struct Stopped;

#[derive(Clone)]
pub(crate) struct Intake {
    queue: mpsc::Sender<Input>,
    budget: Arc<Semaphore>,
    staged: Arc<Mutex<Staged>>,
}

#[derive(Default)]
struct Staged {
    messages: Batch<Envelope>,
    budget: Option<OwnedSemaphorePermit>,
    is_closed: bool,
}

impl Intake {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Input>) {
        let (queue, receiver) = mpsc::channel();
        let budget = Arc::new(Semaphore::new(limits::INTAKE_BYTES));
        let staged = Arc::default();
        (
            Self {
                queue,
                budget,
                staged,
            },
            receiver,
        )
    }

    /// Queues the submission once the budget allows.
    pub(crate) async fn submit(&self, mut submission: Submission) -> Result<(), Stopped> {
        let budget = reserve(&self.budget, &submission, limits::INTAKE_BYTES).await?;
        submission.completion.budget = Some(budget);
        let input = Input::Submission(submission);
        self.queue.send(input).map_err(|_| Stopped)
    }

    /// Adds one message to the batch that all callers in this process share, once it fits.
    /// That saves each of them a submission's allocations, and the engine a wake-up.
    pub(crate) async fn stage(
        &self,
        message: &MessageRef<'_>,
        envelope: Envelope,
    ) -> Result<(), Stopped> {
        let size = message.size() + message.subject.len() + STAGED_OVERHEAD;
        let budget =
            Arc::clone(&self.budget).acquire_many_owned(size.min(limits::INTAKE_BYTES) as u32);
        let budget = budget.await.map_err(|_| Stopped)?;
        let mut staged = self.staged.lock();
        if staged.is_closed {
            return Err(Stopped);
        }
        staged.messages.push(message, envelope);
        match &mut staged.budget {
            Some(earlier) => earlier.merge(budget),
            None => {
                staged.budget = Some(budget);
                // Under the lock, so that whatever this caller queues next comes after it.
                self.signal(Input::Staged);
            }
        }
        Ok(())
    }

    pub(crate) fn take_staged(&self) -> Submission {
        let mut staged = self.staged.lock();
        Submission {
            sender: SenderId::LOCAL,
            messages: staged.messages.take(),
            completion: Completion {
                budget: staged.budget.take(),
                ..Completion::default()
            },
        }
    }

    /// The engine has gone. Callers that wait for it are let go.
    pub(crate) fn close(&self) {
        self.staged.lock().is_closed = true;
        drop(self.take_staged());
    }

    /// Queues an input that holds no message. An engine that has stopped does not need it.
    pub(crate) fn signal(&self, input: Input) {
        let _ = self.queue.send(input);
    }
}

/// Takes the submission's size from a budget. One that is larger than the budget takes all of it.
pub(crate) async fn reserve(
    budget: &Arc<Semaphore>,
    submission: &Submission,
    whole: usize,
) -> Result<OwnedSemaphorePermit, Stopped> {
    let size = (submission.messages.size() + size_of::<Input>()).min(whole);
    let permit = Arc::clone(budget).acquire_many_owned(size as u32).await;
    permit.map_err(|_| Stopped)
}
