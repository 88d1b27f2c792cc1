//! Maintenance: moving delayed messages, applying retention, and removing what is left over.
//!
//! Each topic has at most one durable timer. Its job does what is due and says when more will be,
//! so an idle topic costs no task and no poll.
//!
//! Invariant: the job decides from the bus alone, and setting the timer makes it run at once. So a
//! timer that is set after a change cannot miss it. Publishes and acks are too many for that: they
//! set it only now and then, and in return the job keeps running for [`WATCH_MS`] after that.

mod claims;
pub(crate) mod delay;
mod held_back;
mod requeue;
mod retention;
mod topic;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use buslane_bus::coordination::Job;
use buslane_bus::{Org, Reserve};
use serde::{Deserialize, Serialize};

pub(crate) use self::held_back::RecentAcks;
use crate::error::{Error, Result};
use crate::names::Id;
use crate::orgs::timer_key;
use crate::topics::Topic;
use crate::{Queue, TopicName, clock};

const RETRY_MS: u64 = 2000;
/// Twice the time for which one setting of the timer stands in for later changes.
const WATCH_MS: u64 = 10_000;
/// How far ahead of this instance's clock another's may be.
const CLOCK_MARGIN_MS: u64 = 1000;

/// What was done to a topic.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Change {
    Stored,
    Settled,
    Claimed,
}

/// The job of one incarnation of a topic.
#[derive(Serialize, Deserialize)]
pub(crate) struct Maintenance {
    org: String,
    topic: TopicName,
    incarnation: Id,
}

impl Job for Maintenance {
    const STREAM: &str = "buslane_queue_chores";
    const ROOT: &str = "buslane.queue.chore";

    fn key(&self) -> String {
        timer_key(self.incarnation, &self.org)
    }

    fn org(&self) -> Option<Org> {
        Org::from_stored(&self.org).ok()
    }
}

/// For how long after its timer was set the job watches an empty topic for messages.
fn watch_empty_ms(retention_ms: u64) -> u64 {
    WATCH_MS.max(retention_ms)
}

/// When to run a job again that has failed. A fault that lasts is tried less and less often.
fn retry_time(error: &Error, set_at: u64, now: u64) -> u64 {
    match error {
        Error::Contended => now,
        Error::Damaged => now + now.saturating_sub(set_at).max(RETRY_MS),
        _ => now + RETRY_MS,
    }
}

impl Queue {
    /// Has the topic maintained now.
    pub(crate) async fn set_timer(&self, topic: &Topic, reserve: Option<Reserve>) -> Result<()> {
        let job = Maintenance {
            org: topic.org.to_string(),
            topic: topic.name.clone(),
            incarnation: topic.record.incarnation,
        };
        Ok(Box::pin(self.0.timers.set(job, reserve)).await?)
    }

    /// Sets the timer without waiting. If that fails, the next change tries again.
    pub(crate) fn schedule_maintenance(&self, topic: Arc<Topic>) {
        let queue = self.clone();
        self.0.tasks.spawn(async move {
            if let Err(error) = queue.set_timer(&topic, Some(Reserve::Free)).await {
                let (org, name) = (&topic.org, &topic.name);
                tracing::debug!(%org, topic = %name, ?error, "cannot schedule maintenance");
                for covered_until in &topic.activity.covered_until {
                    covered_until.store(0, Ordering::Relaxed);
                }
            }
        });
    }

    /// Makes sure that some run of the job sees what is being done to the topic now.
    pub(crate) fn note_change(&self, topic: &Arc<Topic>, change: Change) {
        let lasts_ms = match change {
            Change::Stored => watch_empty_ms(topic.record.retention_ms),
            Change::Settled | Change::Claimed => WATCH_MS,
        };
        let now = self.now();
        // A longer cover than is possible dates from a longer retention, or from a wrong clock.
        let renew = |until| (until <= now || until > now + lasts_ms).then_some(now + lasts_ms / 2);
        let covered_until = &topic.activity.covered_until[change as usize];
        if (covered_until.fetch_update(Ordering::Relaxed, Ordering::Relaxed, renew)).is_ok() {
            self.schedule_maintenance(topic.clone());
        }
    }

    /// Makes sure that the job runs by the time of a slot in which a message has just been stored.
    pub(crate) async fn schedule_move(&self, topic: &Topic, slot: u64) -> Result<()> {
        let scheduled = &topic.activity.scheduled_slot;
        let is_covered = |run: u64| run > self.now() + CLOCK_MARGIN_MS && run <= slot;
        if !is_covered(scheduled.load(Ordering::Relaxed)) {
            self.set_timer(topic, Some(Reserve::Settle)).await?;
            scheduled.store(slot, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Does this instance's share of the maintenance, until shutdown.
    pub(crate) async fn run_maintenance(self) {
        let run = |job, set_at| self.clone().run_job(job, clock::of(set_at));
        self.0.timers.run(&self.0.shutdown, run).await;
    }

    async fn run_job(self, job: Maintenance, set_at: u64) -> Option<Duration> {
        let (org, topic) = (job.org()?, &job.topic);
        let outcome = Box::pin(self.maintain(&org, topic, job.incarnation, set_at)).await;
        let next = outcome.unwrap_or_else(|error| {
            if error != Error::Contended {
                tracing::warn!(%org, %topic, ?error, "maintenance failed and will be retried");
            }
            Some(retry_time(&error, set_at, self.now()))
        });
        next.map(|time| clock::until(self.now(), time))
    }
}
