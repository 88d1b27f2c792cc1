//! One trigger's loop: wait for permits, lease that many messages, start a run for each.
//!
//! Invariant: a message is leased only to be run at once, so a backlog stays on the bus. The record
//! is read between leasing and running, so no run starts under settings that were already replaced.
//!
//! An idle runner is one waiting pull. Whatever it does not need while it waits is boxed, since an
//! instance may have tens of thousands of them.

use std::sync::Arc;
use std::time::Duration;

use buslane_bus::Backoff;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::Triggers;
use super::call_limiter::{OrgLimiter, Permit};
use super::catalog::Key;
use super::dispatcher::Dispatcher;
use super::outcome::Outcome;
use super::record::Record;
use super::run::{CallTracker, Run};
use super::settings::TriggerState;
use crate::ConsumeOptions;
use crate::GroupName;
use crate::delivery::Leased;
use crate::error::Result;
use crate::topics::{IfAbsent, Topic};

/// How long an idle or paused trigger waits before it reads its record again. Changes reach it
/// sooner, by a notice or through the registry.
const IDLE_WAIT: Duration = Duration::from_secs(10 * 60);
/// How long a registered trigger without a record waits for one.
const RECORD_WAIT: Duration = Duration::from_secs(30);
const FAILURE_BACKOFF: Backoff =
    Backoff::new(Duration::from_secs(1), Duration::from_secs(4)).with_jitter(0.2);
/// Between two looks for a topic that is gone, in case its return is not announced.
const TOPIC_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(120));
const NO_TOPIC: &str = "the topic does not exist";

pub(super) struct Runner {
    triggers: Triggers,
    key: Key,
    changes: watch::Receiver<()>,
    limiter: Arc<OrgLimiter>,
    /// `None` while the trigger is idle, paused, unreadable or gone.
    dispatcher: Option<Arc<Dispatcher>>,
    runs: JoinSet<()>,
    tracker: Arc<CallTracker>,
    /// Whether the last pull found messages, so that the next need not wait for one.
    has_backlog: bool,
    /// Whether the dispatcher holds the state of recent calls.
    has_started_runs: bool,
    topic_backoff: Backoff,
}

impl Runner {
    pub(super) fn new(triggers: Triggers, key: Key, changes: watch::Receiver<()>) -> Self {
        Self {
            limiter: triggers.0.limiter.of(&key.org),
            triggers,
            key,
            changes,
            dispatcher: None,
            runs: JoinSet::new(),
            tracker: Arc::default(),
            has_backlog: true,
            has_started_runs: false,
            topic_backoff: TOPIC_BACKOFF,
        }
    }

    /// Ends, with all its runs, at shutdown or once the trigger is not this instance's to run.
    pub(super) async fn run(mut self) {
        let mut backoff = FAILURE_BACKOFF;
        while !self.triggers.queue().0.shutdown.is_cancelled() {
            while self.runs.try_join_next().is_some() {}
            match self.step().await {
                Ok(true) => backoff.reset(),
                Ok(false) if !self.runs.is_empty() => self.await_a_run().await,
                Ok(false)
                    if self
                        .triggers
                        .0
                        .supervisor
                        .remove_runner(&self.key, &self.changes) =>
                {
                    return;
                }
                Ok(false) => {}
                Err(error) => {
                    let (org, trigger) = (&self.key.org, &self.key.name);
                    tracing::debug!(%org, %trigger, ?error, "a trigger cannot take messages");
                    self.pause(backoff.next_delay()).await;
                }
            }
        }
        while self.runs.join_next().await.is_some() {}
    }

    /// Returns whether there will be more to do.
    async fn step(&mut self) -> Result<bool> {
        let has_changed = self.changes.borrow_and_update().has_changed();
        if !self.triggers.0.supervisor.owns(&self.key) {
            self.dispatcher = None;
            return Ok(false);
        }
        let mut idle_wait = IDLE_WAIT;
        if has_changed || self.dispatcher.is_none() {
            let exists = Box::pin(self.reload()).await;
            if !exists.inspect_err(|_| self.changes.mark_changed())? {
                if Box::pin(self.triggers.unregister_orphan(&self.key)).await? {
                    return Ok(false);
                }
                idle_wait = RECORD_WAIT;
            }
        }
        let Some(dispatcher) = self.dispatcher.clone() else {
            self.pause(idle_wait).await;
            return Ok(true);
        };
        if let Some(pause) = dispatcher.pause() {
            self.pause(pause).await;
        } else if self.runs.len() >= dispatcher.config.concurrency {
            self.await_a_run().await;
        } else if let Some(topic) = Box::pin(self.topic(&dispatcher)).await? {
            self.topic_backoff.reset();
            self.take(dispatcher, topic).await?;
        } else {
            Box::pin(self.await_topic(&dispatcher)).await?;
        }
        Ok(true)
    }

    /// Waits for a change to the trigger, or to its topic that is gone.
    async fn await_topic(&mut self, dispatcher: &Dispatcher) -> Result<()> {
        let (queue, config) = (self.triggers.queue(), &dispatcher.config);
        let changed = queue.next_change(&self.key.org, &config.topic);
        let delay = self.topic_backoff.next_delay();
        tokio::select! {
            () = self.pause(delay) => {}
            () = changed => self.topic_backoff.reset(),
        }
        Box::pin(self.reload()).await.map(drop)
    }

    /// Returns whether the trigger exists.
    async fn reload(&mut self) -> Result<bool> {
        let record = self.triggers.load(&self.key).await?;
        let exists = record.is_some();
        let running = record.map(|entry| entry.value);
        let running = running.filter(|record| !record.config.paused && !self.is_suspended());
        self.dispatcher = running.and_then(|record| match self.dispatcher.take() {
            Some(dispatcher) if dispatcher.config == record.config => Some(dispatcher),
            _ => Dispatcher::new(&self.triggers, &self.key, record, &self.limiter),
        });
        Ok(exists)
    }

    fn is_suspended(&self) -> bool {
        self.triggers.queue().0.orgs.is_closed(&self.key.org)
    }

    /// The trigger's topic, if it exists. A trigger makes its group again, but never its topic.
    async fn topic(&self, dispatcher: &Dispatcher) -> Result<Option<Arc<Topic>>> {
        let (queue, org, config) = (self.triggers.queue(), &self.key.org, &dispatcher.config);
        let lacks_group = |topic: &Arc<Topic>| topic.group(&config.group).is_err();
        let mut topic = queue.find(org, &config.topic).await?;
        if topic.as_ref().is_some_and(lacks_group) {
            Box::pin(self.make_group_again(dispatcher)).await?;
            topic = queue.load(org, &config.topic).await?;
        }
        dispatcher.status.send_if_modified(|status| {
            if topic.is_none() {
                return status.note(&Outcome::Blocked(NO_TOPIC.to_owned()), queue.now());
            }
            let lacked_topic =
                (status.last_error.as_ref()).is_some_and(|(text, _)| text == NO_TOPIC);
            let has_returned = lacked_topic && status.state == TriggerState::Blocked;
            has_returned && status.note(&Outcome::Started, queue.now())
        });
        Ok(topic.filter(|topic| !lacks_group(topic)))
    }

    async fn make_group_again(&self, dispatcher: &Dispatcher) -> Result<()> {
        let (triggers, key, config) = (&self.triggers, &self.key, &dispatcher.config);
        // The group may have gone because the trigger was deleted or moved.
        let entry = triggers.load(key).await?;
        let Some(entry) = entry.filter(|entry| entry.value.config == *config) else {
            return Ok(());
        };
        let made = triggers.make_group(&key.org, config, IfAbsent::Refuse, true);
        let made_group = made.await?;
        let adopt = |record: &mut Record| record.made_group = made_group;
        if made_group.is_some() && !triggers.annotate(key, config, adopt).await? {
            let record = Record {
                made_group,
                ..entry.value
            };
            triggers.leave_group(&key.org, &record).await?;
        }
        Ok(())
    }

    /// An idle trigger holds no permit: it waits for one message, and looks for a permit then.
    async fn take(&mut self, dispatcher: Arc<Dispatcher>, topic: Arc<Topic>) -> Result<()> {
        let (group, concurrency) = (
            dispatcher.config.group.clone(),
            dispatcher.config.concurrency,
        );
        // A dispatcher is most of a runner's memory, and the next message makes another.
        if !self.has_backlog && !self.has_started_runs {
            self.dispatcher = None;
        }
        drop(dispatcher);
        let (permits, wait) = if self.has_backlog {
            let wanted = concurrency - self.runs.len();
            tokio::select! {
                permits = self.limiter.acquire(wanted) => (permits, Duration::ZERO),
                () = self.interruption() => return Ok(()),
            }
        } else {
            (Vec::new(), IDLE_WAIT)
        };
        let (began, batch) = (Instant::now(), permits.len().max(1));
        let leases = self.lease(&topic, &group, batch, wait).await?;
        if leases.is_empty() && !wait.is_zero() {
            self.has_started_runs &= began.elapsed() < IDLE_WAIT || !self.runs.is_empty();
            return Box::pin(self.reload()).await.map(drop);
        }
        self.has_backlog = !leases.is_empty();
        if self.has_backlog {
            self.has_started_runs = true;
            Box::pin(self.start_runs(&topic, &group, leases, permits)).await?;
        }
        Ok(())
    }

    async fn lease(
        &self,
        topic: &Arc<Topic>,
        group: &GroupName,
        batch: usize,
        wait: Duration,
    ) -> Result<Vec<Leased>> {
        let queue = self.triggers.queue();
        let stop = std::pin::pin!(self.superseded(topic, group));
        match queue
            .pull_leases(topic, group, ConsumeOptions::new(batch, wait), stop)
            .await
        {
            Ok(pulled) => Ok(pulled.leases),
            Err(error) if error.is_missing() => {
                Box::pin(queue.refresh(topic)).await?;
                let current = queue.find(&topic.org, &topic.name).await?;
                let is_same = current.is_some_and(|now| now.revision == topic.revision);
                if is_same { Err(error) } else { Ok(Vec::new()) }
            }
            Err(error) => Err(error),
        }
    }

    /// What cannot run now is given back, and that delivery does not count.
    async fn start_runs(
        &mut self,
        topic: &Topic,
        group: &GroupName,
        leases: Vec<Leased>,
        mut permits: Vec<Permit>,
    ) -> Result<()> {
        let reloaded = self.reload().await;
        let queue = self.triggers.queue();
        let current = self.dispatcher.as_ref().filter(|current| {
            reloaded.is_ok()
                && current.config.reads(&topic.name, group)
                && current.pause().is_none()
                && !queue.0.shutdown.is_cancelled()
        });
        let mut unwanted = Vec::new();
        for Leased { message, ticket } in leases {
            let dispatcher =
                current.filter(|dispatcher| self.runs.len() < dispatcher.config.concurrency);
            let permit =
                dispatcher.and_then(|_| permits.pop().or_else(|| self.limiter.try_acquire()));
            let size = message.payload.as_bytes().len();
            match dispatcher.zip(permit.and_then(|permit| permit.with_bytes(size))) {
                Some((dispatcher, permit)) => {
                    let run = Run::new(dispatcher.clone(), self.tracker.clone(), ticket);
                    self.runs.spawn(run.perform(message, permit));
                }
                None => unwanted.push(ticket),
            }
        }
        drop(permits);
        queue.release_all(&self.key.org, unwanted).await;
        reloaded.map(drop)
    }

    /// Ends when the trigger may have changed, or at shutdown.
    fn interruption(&self) -> impl Future<Output = ()> + use<> {
        let (mut changes, shutdown) = (
            self.changes.clone(),
            self.triggers.queue().0.shutdown.clone(),
        );
        async move {
            shutdown.run_until_cancelled(changes.changed()).await;
        }
    }

    /// Ends once the trigger may no longer take from this group. Most notices change nothing, and on
    /// a cluster breaking off a pull can strand a message for one lease.
    async fn superseded(&self, topic: &Topic, group: &GroupName) {
        let (triggers, mut changes) = (&self.triggers, self.changes.clone());
        let watching = async {
            while changes.changed().await.is_ok() && triggers.0.supervisor.owns(&self.key) {
                let entry = Box::pin(triggers.load(&self.key)).await.ok().flatten();
                let config = entry.map(|entry| entry.value.config);
                if self.is_suspended()
                    || config.is_none_or(|now| now.paused || !now.reads(&topic.name, group))
                {
                    return;
                }
            }
        };
        let shutdown = &triggers.queue().0.shutdown;
        shutdown.run_until_cancelled(watching).await;
    }

    async fn pause(&self, duration: Duration) {
        tokio::select! {
            () = sleep(duration) => {}
            () = self.interruption() => {}
        }
    }

    async fn await_a_run(&mut self) {
        let interruption = self.interruption();
        tokio::select! {
            _ = self.runs.join_next() => {}
            () = interruption => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runners_task_is_small() {
        fn size_of_result<Task>(_: fn(Runner) -> Task) -> usize {
            size_of::<Task>()
        }
        let size = size_of_result(Runner::run);
        assert!(size < 3 * 1024, "{size}");
    }
}
