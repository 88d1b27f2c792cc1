//! JetStream: every stream and consumer, as one state machine over the store.
//!
//! The engine has no socket, thread or clock: `thread` gives it those, and `driver` decides whose
//! input is next. It holds back whatever they make it say until [`Engine::commit`] has made their
//! effects durable. So a receipt, a delivery or a read never shows what a crash could take back.

mod advisory;
mod api;
mod clock;
mod consumer;
mod context;
mod driver;
mod filter;
mod journal;
mod output;
mod pacing;
mod repair;
mod scheduler;
mod settings;
mod stream;
mod streams;
#[cfg(feature = "simulation")]
mod task;
#[cfg(test)]
mod tests;
mod thread;
mod timers;

use std::sync::Arc;
use std::time::Instant;

use buslane_store::{Disk, Error, Finished, MaintenanceStep, Options, Pace, Store};
use buslane_wire::MessageRef;
use buslane_wire::jetstream::{AckSubject, ApiError, ApiStatistics, ErrorCode};
use context::{Context, StoreResult, Time, split_refusal};
use output::{Output, Requester};
pub(crate) use repair::Repair;
use streams::Streams;
#[cfg(feature = "simulation")]
pub(crate) use task::spawn_task;
pub(crate) use thread::spawn;

use crate::Statistics;
use crate::flow::Flow;
use crate::intake::{self, Answer, Envelope};
use crate::routing::{Router, SenderId, StreamId};

struct Engine {
    streams: Streams,
    context: Context,
    requests: ApiStatistics,
    /// Why the store failed. Memory may then be ahead of the disk, so nothing more is served.
    failure: Option<String>,
}

impl Engine {
    fn open(
        disk: Arc<dyn Disk>,
        options: Options,
        router: Arc<Router>,
        memory_limit: u64,
        now: Time,
    ) -> StoreResult<Self> {
        let mut streams = Streams::default();
        let mut context = Context {
            now,
            store: Store::open(disk, options, |notes| streams.replay(notes))?,
            output: Output::new(Arc::clone(&router)),
            timers: Default::default(),
            router,
            advisories: Vec::new(),
            push_consumers: Default::default(),
            consumer_count: 0,
            statistics: Statistics::default(),
            memory_used: 0,
            memory_limit,
            released: Vec::new(),
            ready_consumers: Vec::new(),
            scratch: Default::default(),
        };
        context.statistics.damaged_messages = context.store.lost_at_opening();
        streams.iter_mut().for_each(|one| one.start(&mut context));
        Ok(Self {
            streams,
            context,
            requests: ApiStatistics::default(),
            failure: None,
        })
    }

    fn set_time(&mut self, now: Time) {
        self.context.now = now;
    }

    /// When an alarm next falls due, or a delivery is to be taken back.
    fn next_alarm(&self) -> Time {
        match self.failure {
            Some(_) => context::NEVER,
            None if !self.context.output.undelivered.is_empty() => self.context.now,
            None => self.context.timers.next(),
        }
    }

    /// Whether enough has gathered for a commit.
    #[inline]
    fn is_full(&self) -> bool {
        let Context { output, store, .. } = &self.context;
        output.is_full() || store.pending_bytes() >= output.commit_bytes
    }

    /// What the next commit has to write and to send.
    fn gathered_bytes(&self) -> usize {
        self.context.output.size() + self.context.store.pending_bytes()
    }

    /// Whether nobody waits for the next commit.
    fn is_silent(&self) -> bool {
        self.context.output.is_silent()
    }

    #[inline]
    fn apply_one(&mut self, message: &MessageRef<'_>, envelope: Envelope, sender: SenderId) {
        let handled = self.handle(message, envelope, sender);
        self.finish_step(handled);
    }

    #[inline]
    fn handle(
        &mut self,
        message: &MessageRef<'_>,
        Envelope { stream, answer }: Envelope,
        sender: SenderId,
    ) -> StoreResult<()> {
        let wants_to_know = matches!(
            answer,
            Answer::Reply {
                or_no_responders: true
            }
        );
        let mut requester = Requester::of(answer, message.reply);
        let is_service = intake::is_service(message.subject);
        if self.failure.is_some() {
            self.refuse(message.subject, is_service, &mut requester);
            (self.context.output).nobody(requester, message.subject, Some(sender));
            return Ok(());
        }
        let mut is_used = false;
        if let Some(stream) = stream {
            let mut nobody = Requester::Nobody;
            let to = if is_service {
                &mut nobody
            } else {
                &mut requester
            };
            is_used = self.store(stream, message, to)?;
        }
        if is_service {
            is_used = self.serve(message, &mut requester)?;
        }
        if !is_used {
            let sender = wants_to_know.then_some(sender);
            (self.context.output).nobody(requester, message.subject, sender);
        }
        Ok(())
    }

    /// Returns whether a stream captures the message.
    #[inline]
    fn store(
        &mut self,
        id: StreamId,
        message: &MessageRef<'_>,
        requester: &mut Requester<'_>,
    ) -> StoreResult<bool> {
        let context = &mut self.context;
        let Some(stream) = self.streams.get(id) else {
            // The stream was deleted while the message was on its way.
            return match context.router.capturing(message.subject) {
                Some(successor) if successor.id != id => {
                    self.store(successor.id, message, requester)
                }
                _ => Ok(false),
            };
        };
        let outcome = split_refusal(stream.publish(message, context))?;
        let to = match requester.take() {
            Requester::Inbox(_) if stream.config.no_ack => Requester::Nobody,
            to => to,
        };
        match outcome {
            Ok(stored) => context.output.receipt(to, &stream.receipt_prefix, stored),
            Err(refusal) => context.output.refusal(to, &stream.name, refusal),
        }
        stream.settle(context)?;
        Ok(true)
    }

    /// Answers for a store that has failed, except where only a status would be understood.
    fn refuse(&mut self, subject: &str, is_service: bool, requester: &mut Requester<'_>) {
        let output = &mut self.context.output;
        if !is_service {
            let stream = self.context.router.capturing(subject);
            let name = stream.as_ref().map_or("", |stream| &stream.name);
            output.refusal(requester.take(), name, store_failed());
        } else if api::answers_in_json(subject) {
            let error = ErrorCode::CLUSTER_UNAVAILABLE.because(store_failed().description);
            let body = serde_json::json!({ "error": error }).to_string();
            output.answer(requester, &[], body.as_bytes());
        } else {
            return;
        }
        *requester = Requester::Nobody;
    }

    /// Ends a step: sends its advisories, or takes note of its failure.
    #[inline]
    fn finish_step(&mut self, outcome: StoreResult<()>) {
        let outcome = match outcome {
            Ok(()) if self.context.advisories.is_empty() => return,
            outcome => outcome.and_then(|()| self.send_advisories()),
        };
        if let Err(error) = outcome {
            self.fail(&error);
        }
    }

    /// Storing an advisory can cause another. That one is sent but not stored, so the chain ends.
    fn send_advisories(&mut self) -> StoreResult<()> {
        for may_store in [true, false] {
            for advisory in std::mem::take(&mut self.context.advisories) {
                let message = MessageRef::new(&advisory.subject, advisory.body.as_bytes());
                self.context.output.publish(&message);
                let capture = self.context.router.capturing(message.subject);
                if let Some(capture) = capture.filter(|_| may_store) {
                    self.store(capture.id, &message, &mut Requester::Nobody)?;
                }
            }
        }
        Ok(())
    }

    /// Makes the deliveries due again whose reader left during the last commit.
    fn take_back_undelivered(&mut self) {
        for subject in std::mem::take(&mut self.context.output.undelivered) {
            if let (None, Some(ack)) = (&self.failure, AckSubject::parse(&subject)) {
                let outcome =
                    self.with_consumer((ack.stream, ack.consumer), |consumer, context| {
                        consumer.take_back(&ack, context);
                        Ok(())
                    });
                self.finish_step(outcome.map(drop));
            }
        }
    }

    /// Marks one alarm as due if its time has come, and returns its flow.
    fn mark_alarm_due(&mut self) -> Option<Flow> {
        let Context { timers, now, .. } = &mut self.context;
        self.failure.is_none().then(|| timers.mark_due(*now))?
    }

    /// Handles one of the flow's due alarms. Returns whether it had any.
    fn run_alarm(&mut self, flow: Flow) -> bool {
        let Some((id, slot)) = self.context.timers.pop_due(flow) else {
            return false;
        };
        self.work_on(id, |stream, context| match slot {
            Some(slot) => stream.wake_consumer(slot, context),
            None => stream.wake(context),
        });
        true
    }

    /// A subscription to a push consumer's deliver subject began or ended.
    fn interest_changed(&mut self, subject: &str) {
        for address in self
            .context
            .push_consumers
            .get(subject)
            .cloned()
            .unwrap_or_default()
        {
            self.work_on(address.stream, |_, context| {
                context.ready_consumers.push(address.slot);
                Ok(())
            });
        }
    }

    fn work_on(
        &mut self,
        id: StreamId,
        work: impl FnOnce(&mut stream::Stream, &mut Context) -> StoreResult<()>,
    ) {
        let context = &mut self.context;
        if let (None, Some(stream)) = (&self.failure, self.streams.get(id)) {
            let outcome = work(stream, context).and_then(|()| stream.settle(context));
            self.finish_step(outcome);
        }
    }

    /// Makes everything so far durable, and only then lets anyone hear of it.
    fn commit(&mut self) {
        if self.failure.is_none() && self.context.store.pending_bytes() > 0 {
            let start = Instant::now();
            match self.context.store.commit() {
                Ok(()) => self.context.statistics.commits.record(start.elapsed()),
                Err(error) => self.fail(&error),
            }
        }
        self.context.output.release();
    }

    fn statistics(&mut self) -> Statistics {
        let (context, store) = (&self.context, &self.context.store);
        Statistics {
            streams: self.streams.len() as u64,
            consumers: context.consumer_count as u64,
            messages: (self.streams.iter_mut().map(|one| store.lane(one.id).len())).sum(),
            disk_used: store.size(),
            disk_free: store.free_space(),
            memory_used: context.memory_used,
            ..context.statistics.clone()
        }
    }

    fn fail(&mut self, error: &Error) {
        tracing::error!(%error, "the store has failed; streams are unavailable until a restart");
        self.failure = Some(error.to_string());
        self.context.advisories.clear();
        self.context.output.retract(&store_failed());
        self.shut_down_consumers();
    }

    fn shut_down_consumers(&mut self) {
        for stream in self.streams.iter_mut() {
            let consumers = stream.consumers.iter_mut();
            consumers.for_each(|consumer| consumer.shut_down(&mut self.context.output));
        }
    }

    /// One step of the store's maintenance. Call it after a commit.
    fn maintain(&mut self, pace: Pace) -> MaintenanceStep {
        if self.failure.is_some() {
            return MaintenanceStep::Done;
        }
        if pace == Pace::Idle {
            self.context.output.shrink();
        }
        let snapshot = |out: &mut Vec<u8>| self.streams.write_notes(out);
        match self.context.store.maintain(pace, snapshot) {
            Ok(step) => return step,
            Err(error @ Error::DamagedEntry { lane, .. }) => {
                self.work_on(lane, |stream, context| {
                    stream.handle_store_error(error, context)
                });
            }
            Err(error) => self.fail(&error),
        }
        MaintenanceStep::More
    }

    fn finish(&mut self, job: Finished) {
        self.context.store.finish(job);
    }

    /// No job may be running.
    fn close(mut self) {
        self.shut_down_consumers();
        self.commit();
        let snapshot = |out: &mut Vec<u8>| self.streams.write_notes(out);
        if self.failure.is_none()
            && let Err(error) = self.context.store.close(snapshot)
        {
            tracing::error!(%error, "no final checkpoint was written; the next start is slower");
        }
    }
}

fn store_failed() -> ApiError {
    ErrorCode::STORE_FAILED.because("the store has failed and takes no more requests")
}
