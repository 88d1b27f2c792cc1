//! One slice of a flow's work, and what it costs.
//!
//! The unit of cost is a nanosecond of the engine's time. Bytes that are left for the commit to
//! write or send count as one nanosecond each, which is about what they take there.

use std::sync::Arc;

use buslane_wire::jetstream::API_PREFIX;
use tokio::sync::oneshot;

use super::{Driver, Host};
use crate::Statistics;
use crate::batch::Reader;
use crate::engine::context::Time;
use crate::flow::Flow;
use crate::intake::{Barrier, Completion, Envelope, Outcome, Submission};
use crate::routing::SenderId;

/// A slice ends once it has cost this much.
const SLICE_COST: u64 = 100_000;
/// What the commit spends on each message or alarm besides its bytes, to wake whoever waits.
const STEP_COST: u64 = 200;
/// While a flow has the engine to itself, the clock is read after this many publishes or acks.
const STEPS_PER_READING: u64 = 32;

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
}

impl From<Submission> for Messages {
    fn from(submission: Submission) -> Self {
        Self {
            sender: submission.sender,
            reader: submission.messages.into_reader(),
            completion: submission.completion,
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
        while let Some((message, envelope)) = work.reader.read() {
            let is_api_call = envelope.stream.is_none() && message.subject.starts_with(API_PREFIX);
            self.engine.apply_one(&message, envelope, work.sender);
            meter.steps += 1;
            let is_measured =
                is_shared || is_api_call || meter.steps.is_multiple_of(STEPS_PER_READING);
            if work.reader.is_empty()
                || self.engine.is_full()
                || (is_measured && self.is_spent(meter))
            {
                break;
            }
        }
        self.applied_bytes += size - work.reader.size();
        if !work.reader.is_empty() {
            return Some(Work::Messages(work));
        }
        self.engine.context.output.complete(work.completion);
        None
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
