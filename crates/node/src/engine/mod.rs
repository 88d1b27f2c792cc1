//! JetStream: every stream and consumer, as one state machine over the store.
//!
//! The engine has no socket, thread or clock: `thread` gives it those, and `driver` decides whose
//! input is next. It holds back whatever they make it say until a commit has made their
//! effects durable. So a receipt, a delivery or a read never shows what a crash could take back.

mod advisory;
mod api;
mod attempt;
mod calls;
mod clock;
mod commit;
mod consumer;
mod context;
mod driver;
mod failure;
mod filter;
mod journal;
mod output;
mod pacing;
mod prefetcher;
mod repair;
mod reserve;
mod scheduler;
mod settings;
mod stream;
mod streams;
#[cfg(feature = "simulation")]
mod task;
#[cfg(test)]
mod tests;
mod thread;
mod timeline;
mod timers;

use std::sync::{Arc, OnceLock};

use buslane_store::{Disk, Error, Finished, MaintenanceStep, Options, Pace, Snapshot, Store, Tier};
use buslane_wire::MessageRef;
use buslane_wire::jetstream::ApiStatistics;
use consumer::Consumer;
pub(crate) use context::Address;
use context::{Context, StoreResult, Time};
use output::{Output, Requester};
pub(crate) use repair::Repair;
use streams::{Saver, Streams};
#[cfg(feature = "simulation")]
pub(crate) use task::spawn_task;
pub(crate) use thread::spawn;
use timeline::HostClock;

use crate::Statistics;
use crate::flow::Flow;
use crate::intake::{self, Answer, Envelope, Outcome};
use crate::routing::{Router, SenderId, StreamId};

struct Engine {
    streams: Streams,
    context: Context,
    requests: ApiStatistics,
    /// Why the store failed. Memory may then be ahead of the disk, so nothing more is served.
    failure: Option<String>,
    /// The same, for other threads.
    shared_failure: Arc<OnceLock<String>>,
    host_clock: HostClock,
}

impl Engine {
    fn open(
        disk: Arc<dyn Disk>,
        options: Options,
        router: Arc<Router>,
        memory_limit: u64,
        time_of_day: Time,
    ) -> StoreResult<Self> {
        let mut streams = Streams::default();
        let shares = reserve::Shares::new(options.headroom);
        let mut store = Store::open(disk, options, |notes| streams.replay(notes))?;
        let mut timeline = std::mem::take(&mut streams.timeline);
        let now = timeline.resume(time_of_day, store.notes());
        let mut context = Context {
            now,
            store,
            tier: Tier::Ordinary,
            shares,
            log_quiet_until: 0,
            output: Output::new(Arc::clone(&router), timeline),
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
            serving_callers: Vec::new(),
            attempt: Default::default(),
            prefetches: Default::default(),
            scratch: Default::default(),
        };
        context.statistics.damaged_messages = context.store.lost_at_opening();
        streams.iter_mut().for_each(|one| one.start(&mut context));
        Ok(Self {
            streams,
            context,
            requests: ApiStatistics::default(),
            failure: None,
            shared_failure: Arc::default(),
            host_clock: HostClock {
                base: now - time_of_day,
                stepped: 0,
            },
        })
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
        self.context.output.is_silent() && self.context.serving_callers.is_empty()
    }

    /// Gives the answer's address back if the request is unfinished: see [`attempt`].
    #[inline]
    fn apply_one(
        &mut self,
        message: &MessageRef<'_>,
        Envelope { stream, answer }: Envelope,
        sender: SenderId,
    ) -> Option<Answer> {
        let handled = match answer {
            Answer::Call(call) => self.serve_call(message, stream, *call).map(|()| None),
            Answer::EndOfList(caller) => {
                let receipts = std::mem::take(&mut self.context.output.receipts);
                (self.context.output).tell(caller, Outcome::Receipts(receipts));
                return None;
            }
            answer => self.handle(message, stream, answer, sender),
        };
        let mut unfinished = None;
        self.finish_step(handled.map(|answer| unfinished = answer));
        unfinished
    }

    #[inline]
    fn handle(
        &mut self,
        message: &MessageRef<'_>,
        stream: Option<StreamId>,
        answer: Answer,
        sender: SenderId,
    ) -> StoreResult<Option<Answer>> {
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
            return Ok(None);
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
            is_used = self.serve(message, &mut requester).unwrap_or_else(|error| {
                self.refuse_unread(message.subject, error, &mut requester);
                true
            });
            if self.context.attempt.pause.is_some() {
                return Ok(Some(match requester {
                    Requester::Caller(caller) => Answer::Caller(caller),
                    _ => Answer::Reply {
                        or_no_responders: wants_to_know,
                    },
                }));
            }
        }
        if !is_used {
            let sender = wants_to_know.then_some(sender);
            (self.context.output).nobody(requester, message.subject, sender);
        }
        Ok(None)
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
        let outcome = stream.publish(message, context);
        let to = match requester.take() {
            Requester::Inbox(_) if stream.config.no_ack => Requester::Nobody,
            to => to,
        };
        match outcome {
            Ok(stored) => context.output.receipt(to, &stream.receipt_prefix, stored),
            Err(failure) => {
                let refusal = context.refusal_for(failure);
                context.output.refusal(to, &stream.name, refusal);
            }
        }
        stream.settle(context)?;
        Ok(true)
    }

    /// Ends a step: sends its advisories, and logs a failure that nobody else was told of.
    #[inline]
    fn finish_step(&mut self, outcome: StoreResult<()>) {
        if let Err(error) = outcome {
            self.context.log_store_error(&error);
            self.context.drop_unsettled_work();
        }
        if !self.context.advisories.is_empty()
            && let Err(error) = self.send_advisories()
        {
            self.context.log_store_error(&error);
            self.context.drop_unsettled_work();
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
            let outcome = work(stream, context).and(stream.settle(context));
            self.finish_step(outcome);
        }
    }

    fn work_on_consumer(
        &mut self,
        address: Address,
        work: impl FnOnce(&mut Consumer, &mut Context),
    ) {
        self.work_on(address.stream, |stream, context| {
            if let Some(consumer) = stream.consumers.get_mut(address.slot) {
                work(consumer, context);
            }
            Ok(())
        });
    }

    fn statistics(&mut self) -> Statistics {
        let (context, store) = (&self.context, &self.context.store);
        Statistics {
            streams: self.streams.len() as u64,
            consumers: context.consumer_count as u64,
            messages: (self.streams.iter().map(|one| store.lane(one.id).len())).sum(),
            disk_used: store.size(),
            disk_free: store.free_space(),
            memory_used: context.memory_used,
            ..context.statistics.clone()
        }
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
        let mut saver = Saver {
            streams: &mut self.streams,
            timeline: &self.context.output.timeline,
        };
        match self.context.store.maintain_in_steps(pace, &mut saver) {
            Ok(step) => return step,
            Err(error @ Error::DamagedEntry { lane, .. }) => {
                self.work_on(lane, |stream, context| {
                    stream.handle_store_error(error, context)
                });
            }
            Err(error) if self.context.store.is_poisoned() => self.fail(&error),
            Err(error) => {
                self.context.log_store_error(&error);
                if self.context.store.pending_bytes() == 0 {
                    return MaintenanceStep::Done;
                }
            }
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
        let mut notes = Snapshot::default();
        self.context.output.timeline.write_notes(notes.bytes());
        self.streams.write_notes(&mut notes);
        if self.failure.is_none()
            && let Err(error) = (self.context.store).close(|out| out.extend(notes.into_bytes()))
        {
            tracing::error!(%error, "no final checkpoint was written; the next start is slower");
        }
    }
}
