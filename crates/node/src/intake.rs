//! The way into the engine: one queue, bounded in bytes, that keeps each flow's order.
//!
//! Bytes count against their flow's allowance and against a budget that all flows share. No one
//! allowance can use up the budget, and a flow that holds little never waits for it.

use std::sync::{Arc, mpsc};

use buslane_wire::jetstream::{ApiError, PubAck};
use buslane_wire::{Message, MessageRef};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::batch::Batch;
use crate::flow::Flow;
use crate::routing::{Outbox, SenderId, StreamId};
use crate::{Statistics, limits};

/// What a staged message takes beyond its subject, headers and payload.
const STAGED_OVERHEAD: usize = 192;
/// About this many flows with nothing on its way keep their buffers.
const IDLE_FLOWS: usize = 128;

/// Something for the engine to do.
pub(crate) enum Input {
    Submission(Submission),
    /// Callers in this process have left messages with [`Intake::stage`].
    Staged(Flow),
    /// Answer once everything that any flow sent before has taken effect.
    Flush(oneshot::Sender<Outcome>),
    /// Answer once what the engine has already done has been let out.
    NextCommit(oneshot::Sender<Outcome>),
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
    staging: Arc<Mutex<Staging>>,
    /// Wakes an engine that is a task, and so cannot block on the queue.
    #[cfg(feature = "simulation")]
    pub(crate) arrival: Arc<tokio::sync::Notify>,
}

#[derive(Default)]
struct Staging {
    flows: HashMap<Flow, Staged>,
    /// Idle flows are swept out when the map reaches this size.
    sweep_at: usize,
    is_closed: bool,
}

/// What one flow's callers have left for the engine.
struct Staged {
    allowance: Arc<Semaphore>,
    messages: Batch<Envelope>,
    completion: Completion,
}

impl Staging {
    fn flow(&mut self, flow: Flow) -> Result<&mut Staged, Stopped> {
        if self.is_closed {
            return Err(Stopped);
        }
        if self.flows.len() >= self.sweep_at {
            // Every permit, and everyone who waits for one, holds a reference.
            (self.flows).retain(|_, staged| Arc::strong_count(&staged.allowance) > 1);
            self.sweep_at = 2 * self.flows.len() + IDLE_FLOWS;
        }
        Ok(self.flows.entry(flow).or_insert_with(|| Staged {
            allowance: Arc::new(Semaphore::new(limits::INTAKE_BYTES_PER_LOCAL_FLOW)),
            messages: Batch::default(),
            completion: Completion::default(),
        }))
    }
}

/// A share of a flow's allowance, and of the common budget unless the flow holds little.
struct Reservation {
    allowance: OwnedSemaphorePermit,
    budget: Option<OwnedSemaphorePermit>,
}

impl Completion {
    fn hold(&mut self, reservation: Reservation) {
        let merge = |held: &mut Option<OwnedSemaphorePermit>, permit| match held {
            Some(earlier) => earlier.merge(permit),
            None => *held = Some(permit),
        };
        merge(&mut self.allowance, reservation.allowance);
        if let Some(permit) = reservation.budget {
            merge(&mut self.budget, permit);
        }
    }
}

impl Intake {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Input>) {
        let (queue, receiver) = mpsc::channel();
        let intake = Self {
            queue,
            budget: Arc::new(Semaphore::new(limits::INTAKE_BYTES)),
            staging: Arc::default(),
            #[cfg(feature = "simulation")]
            arrival: Arc::default(),
        };
        (intake, receiver)
    }

    /// Queues a connection's submission once it fits the connection's `allowance`.
    pub(crate) async fn submit(
        &self,
        mut submission: Submission,
        allowance: &Arc<Semaphore>,
    ) -> Result<(), Stopped> {
        let size = submission.messages.size() + size_of::<Input>();
        let reservation = self.reserve(allowance, limits::INTAKE_BYTES_PER_CONNECTION, size);
        submission.completion.hold(reservation.await?);
        self.send(Input::Submission(submission))
    }

    /// Adds one message to the batch that the flow's callers share, once it fits. That saves each
    /// of them a submission's allocations, and the engine a wake-up.
    pub(crate) async fn stage(
        &self,
        flow: Flow,
        message: &MessageRef<'_>,
        envelope: Envelope,
    ) -> Result<(), Stopped> {
        // A caller that never has to wait must still let other tasks run.
        tokio::task::coop::consume_budget().await;
        let size = message.size() + message.subject.len() + STAGED_OVERHEAD;
        let add = |staged: &mut Staged, reservation| {
            if staged.messages.is_empty() {
                // Under the lock, so that whatever this caller queues next comes after it.
                self.signal(Input::Staged(flow));
            }
            staged.messages.push(message, envelope);
            staged.completion.hold(reservation);
            Ok(())
        };
        let allowance = {
            let mut staging = self.staging.lock();
            let staged = staging.flow(flow)?;
            match self.try_reserve(&staged.allowance, size) {
                Some(reservation) => return add(staged, reservation),
                None => Arc::clone(&staged.allowance),
            }
        };
        let reservation = self.reserve(&allowance, limits::INTAKE_BYTES_PER_LOCAL_FLOW, size);
        let reservation = reservation.await?;
        add(self.staging.lock().flow(flow)?, reservation)
    }

    pub(crate) fn take_staged(&self, flow: Flow) -> Submission {
        let mut staging = self.staging.lock();
        let staged = staging.flows.get_mut(&flow);
        let taken = staged.map(|one| (one.messages.take(), std::mem::take(&mut one.completion)));
        let (messages, completion) = taken.unwrap_or_default();
        Submission {
            sender: SenderId::LOCAL,
            messages,
            completion,
        }
    }

    /// The engine has gone. Callers that wait for it are let go.
    pub(crate) fn close(&self) {
        let flows = {
            let mut staging = self.staging.lock();
            staging.is_closed = true;
            std::mem::take(&mut staging.flows)
        };
        drop(flows);
    }

    /// Queues an input that holds no message. An engine that has stopped does not need it.
    pub(crate) fn signal(&self, input: Input) {
        let _ = self.send(input);
    }

    fn send(&self, input: Input) -> Result<(), Stopped> {
        self.queue.send(input).map_err(|_| Stopped)?;
        #[cfg(feature = "simulation")]
        self.arrival.notify_one();
        Ok(())
    }

    /// It overtakes nobody: a semaphore has no permits left while someone waits for them.
    #[inline]
    fn try_reserve(&self, allowance: &Arc<Semaphore>, size: usize) -> Option<Reservation> {
        let take =
            |from: &Arc<Semaphore>| Arc::clone(from).try_acquire_many_owned(size as u32).ok();
        Some(Reservation {
            allowance: take(allowance)?,
            budget: Some(take(&self.budget)?),
        })
    }

    /// Waits for `size` bytes. What is larger than the `whole` allowance takes all of it.
    async fn reserve(
        &self,
        allowance: &Arc<Semaphore>,
        whole: usize,
        size: usize,
    ) -> Result<Reservation, Stopped> {
        let own = Arc::clone(allowance).acquire_many_owned(size.min(whole) as u32);
        let own = own.await.map_err(|_| Stopped)?;
        let held = whole - allowance.available_permits();
        let (budget, size) = (
            Arc::clone(&self.budget),
            size.min(limits::INTAKE_BYTES) as u32,
        );
        let budget = match held <= limits::INTAKE_BYTES_GUARANTEED {
            true => budget.try_acquire_many_owned(size).ok(),
            false => Some(budget.acquire_many_owned(size).await.map_err(|_| Stopped)?),
        };
        Ok(Reservation {
            allowance: own,
            budget,
        })
    }
}
