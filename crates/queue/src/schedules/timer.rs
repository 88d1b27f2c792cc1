//! Each schedule's durable timer. Its job publishes what is due, and says when more will be.
//!
//! The job decides from the record alone, so a run too many, or two at once, do no harm.

use std::time::Duration;

use buslane_bus::coordination::{Job, Timers, age};
use buslane_bus::wire::Timestamp;
use buslane_bus::{Bus, Org, Outgoing, Owner, Reserve, qualify};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::catalog::Key;
use super::record::Record;
use super::settings::ScheduleName;
use crate::engine::try_concurrently;
use crate::error::{Error, Result};
use crate::names::Id;
use crate::orgs::timer_key;
use crate::{OrgSummary, Queue, clock};

pub(crate) const TIMERS_STREAM: &str = "buslane_queue_schedules";
/// Gets an empty message for each new schedule.
const NEWS: &str = "buslane.queue.schedule_news";
const CONTENDED_RETRY: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(1);
const DAMAGED_RETRY: Duration = Duration::from_secs(60);
/// No instance takes this long between setting a timer and writing its change.
const MAX_CHANGE_TIME: Duration = Duration::from_secs(60);
/// A timer runs at least this often, in case the time of day has been corrected.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 60 * 60);
/// How long an engine that has just started waits to be given the quotas.
const ADMISSION_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct Scheduler {
    timers: Timers<Timer>,
    pub(crate) has_admission: Notify,
}

impl Scheduler {
    pub(crate) fn new(bus: &Bus) -> Self {
        Self {
            timers: Timers::new(bus),
            has_admission: Notify::new(),
        }
    }

    pub(crate) fn notify(&self) {
        self.timers.notify();
    }
}

/// When a timer was set.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Phase {
    /// The record may yet change, so the job keeps looking at it for a while.
    BeforeChange,
    AfterChange,
}

#[derive(Serialize, Deserialize)]
struct Timer {
    org: String,
    name: ScheduleName,
    id: Id,
    phase: Phase,
}

impl Job for Timer {
    const STREAM: &str = TIMERS_STREAM;
    const ROOT: &str = "buslane.queue.schedule";

    fn key(&self) -> String {
        timer_key(self.id, &self.org)
    }

    fn org(&self) -> Option<Org> {
        Org::from_stored(&self.org).ok()
    }
}

impl Queue {
    pub(super) async fn set_schedule_timer(
        &self,
        key: &Key,
        id: Id,
        phase: Phase,
        reserve: Option<Reserve>,
    ) -> Result<()> {
        let timer = Timer {
            org: key.org.to_string(),
            name: key.name.clone(),
            id,
            phase,
        };
        Ok(self.0.scheduler.timers.set(timer, reserve).await?)
    }

    /// Has each of an org's schedules looked at now.
    pub(crate) async fn set_schedule_timers(&self, org: &Org) -> Result<()> {
        let (mut found, mut sets) = (Vec::new(), Vec::new());
        let collect = |name: &str, record: Record| found.push((name.replace('~', "."), record.id));
        self.visit_state(org, "schedule.*", collect).await?;
        for (name, id) in found {
            let key = Key::new(org, &ScheduleName::new(&name)?);
            let (phase, reserve) = (Phase::AfterChange, Some(Reserve::Free));
            sets.push(async move { self.set_schedule_timer(&key, id, phase, reserve).await });
        }
        try_concurrently(sets).await.map(drop)
    }

    pub(crate) async fn summarize_schedules(
        &self,
        org: &Org,
        summary: &mut OrgSummary,
    ) -> Result<()> {
        let count = |name: &str, record: Record| {
            summary.schedules += 1;
            if record.last_error.is_some() && record.next_tick.is_some() {
                summary.add_failing("schedule", &name.replace('~', "."));
            }
        };
        self.visit_state(org, "schedule.*", count).await
    }

    /// Tells the other instances that there are timers. One that misses it finds out later.
    pub(super) async fn announce_schedule(&self) -> Result<()> {
        let news = Outgoing::new(qualify(Owner::Platform, NEWS)?, Bytes::new());
        drop(self.0.bus.publish(news).await);
        Ok(())
    }

    /// Publishes this instance's share of the ticks, until shutdown.
    pub(crate) async fn run_schedules(self) {
        let (scheduler, shutdown) = (&self.0.scheduler, &self.0.shutdown);
        let follow = async {
            loop {
                if let Err(error) = self.receive_schedule_news().await {
                    tracing::debug!(?error, "cannot hear of new schedules");
                }
                sleep(RETRY).await;
            }
        };
        let run = async {
            // Or the ticks that were missed in downtime would pass every quota.
            let admission = timeout(ADMISSION_WAIT, scheduler.has_admission.notified());
            shutdown.run_until_cancelled(admission).await;
            let run = |timer, set_at| self.clone().run_timer(timer, set_at);
            scheduler.timers.run(shutdown, run).await;
        };
        tokio::join!(shutdown.run_until_cancelled(follow), run);
    }

    async fn receive_schedule_news(&self) -> Result<()> {
        let filter = qualify(Owner::Platform, NEWS)?;
        let mut news = self.0.bus.subscribe(&filter, None).await?;
        while news.recv().await.is_some() {
            self.0.scheduler.timers.notify();
        }
        Ok(())
    }

    async fn run_timer(self, timer: Timer, set_at: Timestamp) -> Option<Duration> {
        let key = Key::new(&timer.org()?, &timer.name);
        if let Some(rest) = self.rest_if_suspended(&key.org, clock::of(set_at))
            && !matches!(Box::pin(self.load_schedule(&key)).await, Ok(None))
        {
            return Some(rest);
        }
        let may_change = timer.phase == Phase::BeforeChange
            && age(set_at, self.0.bus.now().into()).is_some_and(|age| age < MAX_CHANGE_TIME);
        let wait = match Box::pin(self.advance_schedule(&key, timer.id)).await {
            Ok(next) => next.map(|time| clock::until(self.now(), time).min(LONGEST_SLEEP)),
            Err(Error::Contended) => Some(CONTENDED_RETRY),
            Err(error) => {
                let (org, schedule) = (&key.org, &key.name);
                tracing::warn!(%org, %schedule, ?error, "a tick failed and will be retried");
                Some(match error {
                    Error::Damaged | Error::Invalid(_) => DAMAGED_RETRY,
                    _ => RETRY,
                })
            }
        };
        wait.into_iter().chain(may_change.then_some(RETRY)).min()
    }
}
