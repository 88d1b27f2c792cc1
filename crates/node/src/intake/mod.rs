//! The way into the engine: one queue, bounded in bytes, that keeps each flow's order.
//!
//! Bytes count against their flow's allowance and against a budget that all flows share. No one
//! allowance can use up the budget, and a flow that holds little never waits for it.

mod bell;
mod input;

use std::sync::{Arc, mpsc};

pub(crate) use bell::Bell;
use bell::WORTH_WAKING;
use buslane_wire::MessageRef;
use foldhash::HashMap;
pub(crate) use input::*;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::batch::Batch;
use crate::flow::Flow;
use crate::limits;
use crate::routing::SenderId;

/// What a staged message takes beyond its subject, headers and payload.
const STAGED_OVERHEAD: usize = 192;
/// About this many flows with nothing on its way keep their buffers.
const IDLE_FLOWS: usize = 128;

/// The engine has stopped.
pub(crate) struct Stopped;

#[derive(Clone)]
pub(crate) struct Intake {
    queue: mpsc::Sender<Input>,
    budget: Arc<Semaphore>,
    staging: Arc<Mutex<Staging>>,
    pub(crate) bell: Arc<Bell>,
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
            bell: Arc::default(),
            #[cfg(feature = "simulation")]
            arrival: Arc::default(),
        };
        (intake, receiver)
    }

    /// Queues a connection's submission once it fits the connection's `allowance`, and that of the
    /// flow which it shares, if any.
    pub(crate) async fn submit(
        &self,
        mut submission: Submission,
        shared_flow: Option<Flow>,
        allowance: &Arc<Semaphore>,
        has_read: bool,
    ) -> Result<(), Stopped> {
        let size = submission.messages.size() + size_of::<Input>();
        let whole = limits::INTAKE_BYTES_PER_CONNECTION;
        let reservation = match shared_flow {
            None => self.reserve(allowance, whole, size).await?,
            Some(flow) => {
                let own = Arc::clone(allowance).acquire_many_owned(size.min(whole) as u32);
                submission.completion.own_allowance = own.await.ok();
                let common = Arc::clone(&self.staging.lock().flow(flow)?.allowance);
                (self.reserve(&common, limits::INTAKE_BYTES_PER_LOCAL_FLOW, size)).await?
            }
        };
        submission.completion.hold(reservation);
        let flow = shared_flow.unwrap_or(Flow::of_connection(submission.sender));
        self.send(Input::Submission(flow, submission))?;
        self.bell.note(if has_read { WORTH_WAKING } else { size });
        Ok(())
    }

    /// What a message counts for while it is staged.
    #[inline]
    pub(crate) fn staged_size(message: &MessageRef<'_>) -> usize {
        message.size() + message.subject.len() + STAGED_OVERHEAD
    }

    /// Lets `push` add messages to the batch that the flow's callers share, once `size` fits. That
    /// saves each of them a submission's allocations, and the engine a wake-up.
    pub(crate) async fn stage(
        &self,
        flow: Flow,
        (size, is_read): (usize, bool),
        push: impl FnOnce(&mut Batch<Envelope>),
    ) -> Result<(), Stopped> {
        // A caller that never has to wait must still let other tasks run.
        tokio::task::coop::consume_budget().await;
        let add = |mut staging: MutexGuard<'_, Staging>, reservation| {
            let staged = staging.flow(flow)?;
            if staged.messages.is_empty() {
                // Under the lock, so that whatever this caller queues next comes after it.
                self.send(Input::Staged(flow))?;
            }
            push(&mut staged.messages);
            staged.completion.hold(reservation);
            drop(staging);
            self.bell.note(if is_read { WORTH_WAKING } else { size });
            Ok(())
        };
        let allowance = {
            let mut staging = self.staging.lock();
            let allowance = &staging.flow(flow)?.allowance;
            match self.try_reserve(allowance, size) {
                Some(reservation) => return add(staging, reservation),
                None => Arc::clone(allowance),
            }
        };
        let reservation = self.reserve(&allowance, limits::INTAKE_BYTES_PER_LOCAL_FLOW, size);
        // Boxed, so that the callers who need not wait stay small.
        let reservation = Box::pin(reservation).await?;
        add(self.staging.lock(), reservation)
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
        let weight = match input {
            Input::Prefetched(..) => WORTH_WAKING,
            _ => 0,
        };
        let _ = self.send(input);
        self.bell.note(weight);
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
        let size = u32::try_from(size).ok()?;
        let take = |from: &Arc<Semaphore>| Arc::clone(from).try_acquire_many_owned(size).ok();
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
