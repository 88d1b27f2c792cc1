//! The engine's loop, one turn at a time: serve the flows fairly, commit, then maintain the store.
//!
//! A turn is made of slices. Each slice serves one flow for about a tenth of a millisecond, and is
//! charged what it really cost. New inputs are read between slices, so a flow that has used little
//! waits for one slice, or for one message that takes longer. Whatever arrives during one sync is
//! the next commit, so nobody waits for a timer.
//!
//! The driver has no thread or clock of its own: a [`Host`] calls [`Driver::turn`].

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
use super::context::{NEVER, SECOND, Time};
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
    /// The bytes of messages that this turn has applied.
    applied_bytes: usize,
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
            commit_by: None,
            is_stopping: false,
        }
    }

    /// Whether it was told to stop, and has served everything that came before that.
    pub(super) fn is_finished(&self) -> bool {
        self.is_stopping && self.scheduler.is_empty()
    }

    /// How long the next turn can wait for an input. `None` is for ever.
    pub(super) fn idle_time(&mut self) -> Option<Duration> {
        if !self.scheduler.is_empty() {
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

    /// `first` is the input that ended the host's wait, if one did.
    pub(super) fn turn(&mut self, first: Option<Input>) {
        self.applied_bytes = 0;
        self.read_clock();
        self.engine.take_back_undelivered();
        if let Some(input) = first {
            self.accept(input);
        }
        let now = self.serve_flows();
        let has_written = self.applied_bytes >= limits::COMMIT_BYTES
            || self.engine.context.store.pending_bytes() > 0;
        if (1..limits::COMMIT_BYTES).contains(&self.applied_bytes)
            && has_written
            && self.engine.is_silent()
            && !self.engine.is_full()
            && !self.is_stopping
            && now < *self.commit_by.get_or_insert(now + SILENT_WAIT)
        {
            return;
        }
        self.commit(now);
        (self.maintenance).step(now, has_written, &mut self.engine, &mut self.host);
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
            let Some(next) = self.scheduler.pop() else {
                return now;
            };
            let (flow, lane) = next.key;
            let bounds = self.pacing.limits(flow, now);
            self.engine.context.output.commit_bytes = bounds.commit_bytes;
            // One message can take many turns' time. Those who are served already do not wait for it.
            let would_delay_others = bounds.is_shared
                && next.peak_cost > bounds.turn as u64
                && flow != self.last_served
                && !self.engine.is_silent();
            if would_delay_others || self.engine.is_full() {
                self.commit(now);
            }
            let slice = self.serve_slice(flow, next.item, bounds.is_shared);
            (self.scheduler).finish(next.key, slice.cost, slice.unfinished);
            (now, self.last_served) = (slice.end, flow);
            if lane == Lane::Requests {
                self.pacing.note_request(flow, now);
            }
            if now - start >= bounds.turn
                || self.applied_bytes >= limits::COMMIT_BYTES
                || self.engine.is_full()
            {
                return now;
            }
            self.read_clock();
        }
    }

    /// Queues the inputs that have arrived and the alarms that have fallen due.
    fn queue_arrivals(&mut self) {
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
            Input::Submission(submission) => {
                self.queue(Flow::of_connection(submission.sender), submission.into());
            }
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
            Input::Wake => self.maintenance.collect(&mut self.engine, &mut self.host),
            Input::Stop => self.is_stopping = true,
        }
    }

    fn queue(&mut self, flow: Flow, work: Work) {
        self.scheduler.push((flow, Lane::Requests), work);
    }

    fn commit(&mut self, now: Time) {
        let bytes = self.engine.context.store.pending_bytes();
        self.commit_by = None;
        self.engine.commit();
        self.pacing.note_commit(bytes, self.host.elapsed() - now);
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
