//! One slice of a flow's work, and what it costs.
//!
//! The unit of cost is a nanosecond of the engine's time. Bytes that are left for the commit to
//! write or send count as one nanosecond each, which is about what they take there.

use std::sync::Arc;

use buslane_wire::Message;
use buslane_wire::jetstream::API_PREFIX;
use tokio::sync::oneshot;

use super::{Driver, Host};
use crate::Statistics;
use crate::batch::Reader;
use crate::engine::attempt::{Attempt, Pause};
use crate::engine::context::Time;
use crate::flow::Flow;
use crate::intake::{Answer, Barrier, Completion, Envelope, Outcome, Receipt, Submission};
use crate::routing::SenderId;

/// A slice ends once it has cost this much.
const SLICE_COST: u64 = 100_000;
/// What the commit spends on each message or alarm besides its bytes, to wake whoever waits.
const STEP_COST: u64 = 200;
/// While a flow has the engine to itself, the clock is read after this many publishes or acks.
const STEPS_PER_READING: u64 = 32;
/// It is also read after each call that carries more than this.
const LARGE_CALL_BYTES: usize = 4 << 10;

/// A flow's alarms have a queue of their own, so that its backlog cannot hold up its redeliveries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Lane {
    Requests,
    Alarms,
}

pub(super) enum Work {
    Messages(Messages),
    /// The flow's batch in the intake, which goes on growing until its turn.
    Staged,
    /// The flow's due alarms.
    Alarms,
    Statistics(oneshot::Sender<Statistics>),
    /// Every flow that a flush waits for holds one reference. The last one answers it.
    Flush(Arc<oneshot::Sender<Outcome>>),
}

/// What is left of a submission.
pub(super) struct Messages {
    sender: SenderId,
    reader: Reader<Envelope>,
    completion: Completion,
    /// The receipts so far, if a slice has ended within a list.
    receipts: Vec<Receipt>,
    /// A request that has paused, and comes before the rest.
    paused: Option<Box<(Message, Answer, Attempt)>>,
}

impl Work {
    pub(super) fn waits_for_disk(&self) -> bool {
        let Self::Messages(Messages { paused, .. }) = self else {
            return false;
        };
        (paused.as_deref()).is_some_and(|(.., attempt)| attempt.pause == Some(Pause::Disk))
    }
}

impl From<Submission> for Messages {
    fn from(submission: Submission) -> Self {
        Self {
            sender: submission.sender,
            reader: submission.messages.into_reader(),
            completion: submission.completion,
            receipts: Vec::new(),
            paused: None,
        }
    }
}

impl From<Submission> for Work {
    fn from(submission: Submission) -> Self {
        Self::Messages(submission.into())
    }
}

pub(super) struct Slice {
    pub(super) cost: u64,
    /// The host's elapsed time when it ended.
    pub(super) end: Time,
    pub(super) unfinished: Option<Work>,
}

/// How things stood when a slice began, and the messages or alarms that it has handled since.
struct Meter {
    start: Time,
    bytes: usize,
    steps: u64,
}

impl<H: Host> Driver<H> {
    pub(super) fn serve_slice(&mut self, flow: Flow, work: Work, is_shared: bool) -> Slice {
        let mut meter = Meter {
            start: self.host.elapsed(),
            bytes: self.engine.gathered_bytes(),
            steps: 0,
        };
        self.engine.context.timers.flow = flow;
        let unfinished = match work {
            Work::Messages(messages) => self.apply(messages, &mut meter, is_shared),
            Work::Staged => {
                let messages = self.shared.intake.take_staged(flow).into();
                self.apply(messages, &mut meter, is_shared)
            }
            Work::Alarms => self.run_alarms(flow, &mut meter),
            Work::Statistics(caller) => {
                drop(caller.send(self.engine.statistics()));
                None
            }
            Work::Flush(caller) => {
                self.engine.context.output.complete(Completion {
                    barrier: Arc::into_inner(caller).map(Barrier::Caller),
                    ..Completion::default()
                });
                None
            }
        };
        self.engine.context.timers.flow = Flow::default();
        let end = self.host.elapsed();
        Slice {
            cost: self.cost(&meter, end),
            end,
            unfinished,
        }
    }

    fn apply(&mut self, mut work: Messages, meter: &mut Meter, is_shared: bool) -> Option<Work> {
        let size = work.reader.size();
        self.engine.context.output.receipts = std::mem::take(&mut work.receipts);
        match work.paused.take() {
            Some(paused) => work.paused = self.resume(*paused, work.sender),
            None => self.apply_some(&mut work, meter, is_shared),
        }
        work.receipts = std::mem::take(&mut self.engine.context.output.receipts);
        self.engine.context.attempt = Attempt::default();
        self.applied_bytes += size - work.reader.size();
        if !work.reader.is_empty() || work.paused.is_some() {
            return Some(Work::Messages(work));
        }
        self.engine.context.output.complete(work.completion);
        None
    }

    fn apply_some(&mut self, work: &mut Messages, meter: &mut Meter, is_shared: bool) {
        while let Some((message, envelope)) = work.reader.read() {
            let is_api_call = envelope.stream.is_none() && message.subject.starts_with(API_PREFIX);
            // One that a stream captures would be stored again.
            self.engine.context.attempt.may_pause = is_api_call;
            // A call may carry many messages.
            let carried = envelope.answer.size();
            self.applied_bytes += carried;
            meter.steps += 1;
            if let Some(answer) = self.engine.apply_one(&message, envelope, work.sender) {
                let attempt = std::mem::take(&mut self.engine.context.attempt);
                work.paused = Some(Box::new((message.to_message(), answer, attempt)));
                return;
            }
            let is_measured = is_shared
                || is_api_call
                || carried > LARGE_CALL_BYTES
                || meter.steps.is_multiple_of(STEPS_PER_READING);
            if work.reader.is_empty()
                || self.engine.is_full()
                || (is_measured && self.is_spent(meter))
            {
                return;
            }
        }
    }

    fn resume(
        &mut self,
        (message, answer, mut attempt): (Message, Answer, Attempt),
        sender: SenderId,
    ) -> Option<Box<(Message, Answer, Attempt)>> {
        attempt.pause = None;
        self.engine.context.attempt = attempt;
        let (request, stream) = (message.borrowed(), None);
        let answer = (self.engine).apply_one(&request, Envelope { stream, answer }, sender)?;
        let attempt = std::mem::take(&mut self.engine.context.attempt);
        Some(Box::new((message, answer, attempt)))
    }

    fn run_alarms(&mut self, flow: Flow, meter: &mut Meter) -> Option<Work> {
        while self.engine.run_alarm(flow) {
            meter.steps += 1;
            if self.engine.is_full() || self.is_spent(meter) {
                return Some(Work::Alarms);
            }
        }
        None
    }

    fn is_spent(&self, meter: &Meter) -> bool {
        self.cost(meter, self.host.elapsed()) >= SLICE_COST
    }

    fn cost(&self, meter: &Meter, now: Time) -> u64 {
        let bytes = self.engine.gathered_bytes().saturating_sub(meter.bytes);
        (now - meter.start) as u64 + bytes as u64 + meter.steps * STEP_COST
    }
}
