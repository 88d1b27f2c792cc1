//! The engine's loop, one turn at a time: serve the flows fairly, commit, then maintain the store.
//!
//! A turn is made of slices. Each slice serves one flow for about a tenth of a millisecond, and is
//! charged what it really cost. New inputs are read between slices, so a flow that has used little
//! waits for one slice, or for one message that takes longer. Whatever arrives during one sync is
//! the next commit.
//!
//! The driver has no thread or clock of its own. A [`Host`] calls [`Driver::turn`], runs the commit
//! that this returns, and gives it back. Meanwhile it may call [`Driver::work_ahead`].

mod maintenance;
mod slice;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use buslane_store::{Finished, Job};
use maintenance::Maintenance;
use slice::{Lane, Work};

use super::Engine;
use super::attempt::Wanted;
use super::commit::{Commit, Committed};
use super::consumer::Consumer;
use super::context::{Address, NEVER, SECOND, Time};
use super::pacing::Pacing;
use super::scheduler::Scheduler;
use crate::flow::Flow;
use crate::intake::{Barrier, Completion, Input};
use crate::limits;
use crate::node::Shared;

/// How long a commit that nobody waits for is put off. Acks that want no reply then share the sync
/// of the pull that follows them, and do not hold it up with one of their own.
const SILENT_WAIT: Time = SECOND / 2000;
/// The most inputs, and the most alarms, that are queued between two slices.
const QUEUED_PER_SLICE: usize = 1024;

/// What the driver needs from the thread or the task that runs it.
pub(super) trait Host {
    /// What the time of day would be if nobody had set the clock since the start.
    fn now(&mut self) -> Time;
    /// How far the clock has been set forwards in all, as of the last [`Self::now`].
    fn stepped(&self) -> Time {
        0
    }
    /// The time since the start, which setting the clock does not affect.
    fn elapsed(&self) -> Time;
    /// Runs a job in the background, and signals [`Input::Wake`]. Returns whether it was started.
    fn start_job(&mut self, job: Job) -> bool;
    /// Waits for the job that was started.
    fn finish_job(&mut self) -> Option<Finished>;
    /// Makes the reads in the background, and signals [`Input::Prefetched`].
    fn prefetch(&mut self, wanted: Wanted);
}

pub(super) struct Driver<H> {
    engine: Engine,
    host: H,
    pub(super) inputs: Receiver<Input>,
    shared: Arc<Shared>,
    scheduler: Scheduler<(Flow, Lane), Work>,
    pacing: Pacing,
    maintenance: Maintenance,
    /// The flow of the last slice.
    last_served: Flow,
    /// The bytes of messages that have been applied since the last turn ended.
    applied_bytes: usize,
    /// When the commit in flight began, and its size.
    began: (Time, usize),
    /// Whether the next turn has something to commit even if no input comes.
    has_worked_ahead: bool,
    /// When a commit that was put off is due, in the host's elapsed time.
    commit_by: Option<Time>,
    is_stopping: bool,
}

impl<H: Host> Driver<H> {
    pub(super) fn new(
        mut engine: Engine,
        host: H,
        inputs: Receiver<Input>,
        shared: Arc<Shared>,
    ) -> Self {
        engine.shared_failure = Arc::clone(&shared.failure);
        Self {
            maintenance: Maintenance::new(host.elapsed()),
            engine,
            host,
            inputs,
            shared,
            scheduler: Scheduler::new(),
            pacing: Pacing::default(),
            last_served: Flow::default(),
            applied_bytes: 0,
            began: (0, 0),
            has_worked_ahead: false,
            commit_by: None,
            is_stopping: false,
        }
    }

    /// Whether it was told to stop, and has served everything that came before that.
    pub(super) fn is_finished(&self) -> bool {
        self.is_stopping && self.scheduler.is_empty() && !self.scheduler.has_suspended()
    }

    /// How long the next turn can wait for an input. `None` is for ever.
    pub(super) fn idle_time(&mut self) -> Option<Duration> {
        if self.has_backlog() || self.has_worked_ahead {
            return Some(Duration::ZERO);
        }
        let own = self.commit_by.unwrap_or(self.maintenance.next);
        let own = (own != NEVER).then(|| own - self.host.elapsed());
        let alarm = self.engine.next_alarm();
        let base = self.engine.host_clock.base;
        let alarm = (alarm != NEVER).then(|| alarm.saturating_sub(self.host.now() + base));
        let wait = own.into_iter().chain(alarm).min()?;
        Some(Duration::from_nanos(wait.max(0) as u64))
    }

    /// Whether some flow waits for a slice.
    pub(super) fn has_backlog(&self) -> bool {
        !self.scheduler.is_empty()
    }

    /// `first` is the input that ended the host's wait, if one did. A commit that is returned must
    /// be run and given to [`Self::finish_commit`] before the next turn.
    pub(super) fn turn(&mut self, first: Option<Input>) -> Option<Commit> {
        self.has_worked_ahead = false;
        self.read_clock();
        self.engine.take_back_undelivered();
        if let Some(input) = first {
            self.accept(input);
        }
        let now = self.serve_flows();
        self.start_prefetches();
        let applied_bytes = std::mem::take(&mut self.applied_bytes);
        let bytes = self.engine.context.store.pending_bytes();
        if bytes > 0 || applied_bytes >= limits::COMMIT_BYTES {
            self.maintenance.note_write(now);
        }
        if (1..limits::COMMIT_BYTES).contains(&applied_bytes)
            && bytes > 0
            && self.engine.is_silent()
            && !self.engine.is_full()
            && !self.is_stopping
            && now < *self.commit_by.get_or_insert(now + SILENT_WAIT)
        {
            self.engine.context.output.send_durable();
            return None;
        }
        (self.commit_by, self.began) = (None, (now, bytes));
        let commit = self.engine.begin_commit();
        if commit.is_none() {
            self.maintain(now);
        }
        commit
    }

    /// Whether [`Self::work_ahead`] may be called during the commit that has just begun.
    pub(super) fn may_work_ahead(&self) -> bool {
        !self.engine.context.store.wants_pause()
    }

    /// Gathers the next commit while one is in flight, until nothing is left, enough has been
    /// gathered, or `is_in_flight` says no. Returns whether it ran out of work.
    pub(super) fn work_ahead(&mut self, is_in_flight: impl Fn() -> bool) -> bool {
        let has_run_out = loop {
            self.has_worked_ahead = true;
            self.read_clock();
            self.queue_arrivals();
            let Some(((flow, _), peak_cost)) = self.scheduler.peek() else {
                break true;
            };
            let mut bounds = self.pacing.limits(flow, self.host.elapsed());
            // A flow that comes later in this sync must still find a place in the next commit.
            bounds.commit_bytes /= 2;
            self.engine.context.output.commit_bytes = bounds.commit_bytes;
            let is_long = bounds.is_shared && peak_cost > bounds.turn as u64;
            if is_long || self.engine.is_full() || !is_in_flight() {
                break false;
            }
            self.serve_next(bounds.is_shared);
            self.engine.context.output.send_durable();
        };
        has_run_out && !self.is_stopping
    }

    /// Returns how long the host should sleep before the next turn.
    pub(super) fn finish_commit(&mut self, committed: Committed) -> Duration {
        let callers = committed.callers;
        self.engine.finish_commit(committed);
        let ((began, bytes), now) = (self.began, self.host.elapsed());
        self.pacing.note_commit(bytes, now - began);
        self.maintain(now);
        match self.has_backlog() || self.engine.is_full() {
            true => Duration::ZERO,
            false => Duration::from_nanos(Pacing::pause_after(callers, now - began) as u64),
        }
    }

    fn maintain(&mut self, now: Time) {
        self.maintenance.step(now, &mut self.engine, &mut self.host);
        self.start_prefetches();
    }

    fn start_prefetches(&mut self) {
        for wanted in self.engine.context.prefetches.wanted.drain(..) {
            self.host.prefetch(wanted);
        }
    }

    #[inline]
    fn read_clock(&mut self) {
        let steady = self.host.now();
        self.engine.set_clock(steady, self.host.stepped());
    }

    /// Closes the store.
    pub(super) fn close(mut self) {
        // Senders must fail from here on, and not wait for an answer.
        drop(self.inputs);
        self.maintenance.collect(&mut self.engine, &mut self.host);
        self.engine.close();
    }

    /// Serves slices until nothing is left or it is time to commit. Returns the elapsed time.
    fn serve_flows(&mut self) -> Time {
        let start = self.host.elapsed();
        let mut now = start;
        loop {
            self.queue_arrivals();
            let Some(((flow, _), peak_cost)) = self.scheduler.peek() else {
                return now;
            };
            let bounds = self.pacing.limits(flow, now);
            self.engine.context.output.commit_bytes = bounds.commit_bytes;
            // One message can take many turns' time. Those who are served already do not wait for it.
            let would_delay_others = bounds.is_shared
                && peak_cost > bounds.turn as u64
                && flow != self.last_served
                && !self.engine.is_silent();
            if would_delay_others || self.engine.is_full() {
                return now;
            }
            // Their readers can then go on while the next slice is served.
            self.engine.context.output.send_durable();
            now = self.serve_next(bounds.is_shared);
            let turn = match self.may_work_ahead() {
                true => bounds.overlapped_turn,
                false => bounds.turn,
            };
            if now - start >= turn
                || self.applied_bytes >= limits::COMMIT_BYTES
                || self.engine.is_full()
            {
                return now;
            }
            self.read_clock();
        }
    }

    /// Serves the slice whose turn it is. Returns the elapsed time.
    fn serve_next(&mut self, is_shared: bool) -> Time {
        let Some(next) = self.scheduler.pop() else {
            return self.host.elapsed();
        };
        let (flow, lane) = next.key;
        let slice = self.serve_slice(flow, next.item, is_shared);
        if slice.unfinished.as_ref().is_some_and(Work::waits_for_disk) {
            self.scheduler.suspend(next.key);
        }
        (self.scheduler).finish(next.key, slice.cost, slice.unfinished);
        self.start_prefetches();
        self.last_served = flow;
        if lane == Lane::Requests {
            self.pacing.note_request(flow, slice.end);
        }
        slice.end
    }

    /// Queues the inputs that have arrived and the alarms that have fallen due.
    fn queue_arrivals(&mut self) {
        self.shared.intake.bell.reset();
        for _ in 0..QUEUED_PER_SLICE {
            if self.is_stopping {
                return;
            }
            match self.inputs.try_recv() {
                Ok(input) => self.accept(input),
                Err(_) => break,
            }
        }
        let mut last = None;
        for _ in 0..QUEUED_PER_SLICE {
            let Some(flow) = self.engine.mark_alarm_due() else {
                return;
            };
            let key = (flow, Lane::Alarms);
            if last.replace(flow) != Some(flow) && !self.scheduler.is_active(key) {
                self.scheduler.push(key, Work::Alarms);
            }
        }
    }

    fn accept(&mut self, input: Input) {
        match input {
            Input::Prefetched(flow, consumer) => self.prefetched(flow, consumer),
            Input::Wake => self.maintenance.collect(&mut self.engine, &mut self.host),
            _ if self.is_stopping => {}
            Input::Submission(flow, submission) => self.queue(flow, submission.into()),
            Input::Staged(flow) => self.queue(flow, Work::Staged),
            Input::Statistics(caller) => self.queue(Flow::default(), Work::Statistics(caller)),
            Input::Flush(caller) => {
                let (caller, mut flows) = (Arc::new(caller), vec![Flow::default()]);
                let waiting = self.scheduler.waiting();
                flows.extend(waiting.filter_map(|(flow, lane)| {
                    (lane == Lane::Requests && flow != Flow::default()).then_some(flow)
                }));
                for flow in flows {
                    self.queue(flow, Work::Flush(Arc::clone(&caller)));
                }
            }
            Input::NextCommit(caller) => self.engine.context.output.complete(Completion {
                barrier: Some(Barrier::Caller(caller)),
                ..Completion::default()
            }),
            Input::Interest(subject) => self.engine.interest_changed(&subject),
            Input::Stop => self.is_stopping = true,
        }
    }

    fn queue(&mut self, flow: Flow, work: Work) {
        self.scheduler.push((flow, Lane::Requests), work);
    }

    fn prefetched(&mut self, flow: Flow, consumer: Option<Address>) {
        self.engine.context.prefetches.unfinished -= 1;
        let Some(address) = consumer else {
            return self.scheduler.resume((flow, Lane::Requests));
        };
        self.engine.context.timers.flow = flow;
        self.engine.work_on_consumer(address, Consumer::prefetched);
        self.engine.context.timers.flow = Flow::default();
    }
}

/// Tells the node that the engine has gone, even if it went by a panic.
pub(super) struct ExitGuard(pub(super) Arc<Shared>);

impl Drop for ExitGuard {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.0.failure.set("the engine has crashed".to_owned());
        }
        self.0.intake.close();
        self.0.stopped.cancel();
        self.0.replies.forget_all();
    }
}
