//! Move tasks: emptying a dead-letter topic in the background, at a given rate.
//!
//! The key `move.<incarnation>` holds a topic's last tasks, newest first, and only that one can be
//! running. A durable timer runs it in slices, so it survives a restart. A slice is counted after
//! its messages have moved, so a crash between the two lets the task move that many more.

use std::sync::Arc;
use std::time::Duration;

use buslane_bus::coordination::{ABSENT, Job};
use buslane_bus::{Org, Reserve};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::delivery::Leased;
use crate::envelope::Envelope;
use crate::error::{Error, Result};
use crate::lookup::NewCopy;
use crate::names::Id;
use crate::orgs::timer_key;
use crate::retries::Retries;
use crate::topics::{IfAbsent, Topic};
use crate::{ConsumeOptions, GroupName, Queue, TopicName, WorkQueue};

const KEPT_TASKS: usize = 10;
const MAX_SLICE: u64 = 500;
const SLICE_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(2);
/// How long a timer waits for the task that it was set for.
const START_TIMEOUT_MS: u64 = 30_000;
const START_POLL: Duration = Duration::from_millis(50);

/// One task, running or ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MoveTask {
    /// What cancels it.
    pub id: u64,
    /// How far it is.
    pub status: MoveStatus,
    /// Without one, each message goes back to where it came from.
    pub destination: Option<TopicName>,
    /// The most messages in a second.
    pub rate: Option<u32>,
    /// How many it has moved.
    pub moved: u64,
    /// How many were waiting when it began. It moves no more than these.
    pub to_move: u64,
    /// When it began, in milliseconds since 1970.
    pub started_at: u64,
}

/// How far a move task is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MoveStatus {
    /// It is moving messages.
    Running,
    /// It stops before its next slice.
    Cancelling,
    /// It has stopped on request.
    Cancelled,
    /// It has moved its count, or all that there were.
    Completed,
    /// It has stopped for this reason.
    Failed(String),
}

impl MoveTask {
    fn is_active(&self) -> bool {
        matches!(self.status, MoveStatus::Running | MoveStatus::Cancelling)
    }
}

/// The timer of one topic's tasks.
#[derive(Serialize, Deserialize)]
pub(crate) struct Mover {
    org: String,
    topic: TopicName,
    incarnation: Id,
    task: u64,
}

impl Job for Mover {
    const STREAM: &str = "buslane_queue_moves";
    const ROOT: &str = "buslane.queue.move";

    fn key(&self) -> String {
        timer_key(
            format_args!("{}-{}", self.incarnation, self.task),
            &self.org,
        )
    }

    fn org(&self) -> Option<Org> {
        Org::from_stored(&self.org).ok()
    }
}

impl Topic {
    pub(crate) fn move_tasks_key(&self) -> String {
        format!("move.{}", self.record.incarnation)
    }
}

impl Queue {
    /// Begins to move the messages that wait in a dead-letter topic, and returns the task's id.
    pub async fn start_move(
        &self,
        source: &WorkQueue,
        destination: Option<&WorkQueue>,
        rate: Option<u32>,
    ) -> Result<u64> {
        let (topic, destination) = (&source.0, destination.map(|it| it.name().clone()));
        if !topic.record.takes_dead_letters {
            return Err(Error::invalid("the source must be a dead-letter queue"));
        } else if destination.as_ref() == Some(&topic.name) {
            return Err(Error::invalid("the destination must be another queue"));
        } else if rate == Some(0) {
            return Err(Error::invalid("the rate must be at least 1"));
        }
        let check = |tasks: &[MoveTask]| match tasks.first().is_some_and(MoveTask::is_active) {
            true => Err(Error::invalid("a task is already running for this source")),
            false => Ok(()),
        };
        check(&self.move_tasks(source).await?)?;
        let task = MoveTask {
            id: Id::random()?.0,
            status: MoveStatus::Running,
            destination,
            rate,
            moved: 0,
            to_move: self.count_work_queue(source).await?.visible,
            started_at: self.now(),
        };
        // The timer goes first, so that no task is ever stored without one.
        self.set_move_timer(topic, task.id).await?;
        let add = |tasks: &mut Vec<MoveTask>| {
            check(tasks)?;
            tasks.insert(0, task.clone());
            tasks.truncate(KEPT_TASKS);
            Ok(task.id)
        };
        self.edit_move_tasks(topic, add).await
    }

    async fn set_move_timer(&self, topic: &Topic, task: u64) -> Result<()> {
        let job = Mover {
            org: topic.org.to_string(),
            topic: topic.name.clone(),
            incarnation: topic.record.incarnation,
            task,
        };
        Ok(self.0.movers.set(job, None).await?)
    }

    /// Has a topic's running task, if it has one, go on now.
    pub(crate) async fn continue_move(&self, topic: Arc<Topic>) -> Result<()> {
        let source = WorkQueue(topic);
        match self.move_tasks(&source).await?.first() {
            Some(task) if task.is_active() => self.set_move_timer(&source.0, task.id).await,
            _ => Ok(()),
        }
    }

    /// A topic's last ten tasks, newest first.
    pub async fn move_tasks(&self, source: &WorkQueue) -> Result<Vec<MoveTask>> {
        let (state, key) = (self.state(&source.0.org)?, source.0.move_tasks_key());
        let entry = state.newest(&key).await?;
        Ok(entry.map(|entry| entry.value).unwrap_or_default())
    }

    /// Has a task stop before its next slice, and returns it. `None` means that there is no such task.
    pub async fn cancel_move(&self, source: &WorkQueue, id: u64) -> Result<Option<MoveTask>> {
        let cancel = |task: &mut MoveTask| {
            if !task.is_active() {
                return Err(Error::invalid("only a running task can be cancelled"));
            }
            task.status = MoveStatus::Cancelling;
            Ok(())
        };
        self.edit_move_task(&source.0, id, cancel).await
    }

    async fn edit_move_task(
        &self,
        topic: &Topic,
        id: u64,
        change: impl Fn(&mut MoveTask) -> Result<()>,
    ) -> Result<Option<MoveTask>> {
        let change = |tasks: &mut Vec<MoveTask>| {
            let task = tasks.iter_mut().find(|task| task.id == id);
            task.map(|task| change(task).map(|()| task.clone()))
                .transpose()
        };
        self.edit_move_tasks(topic, change).await
    }

    async fn edit_move_tasks<T>(
        &self,
        topic: &Topic,
        change: impl Fn(&mut Vec<MoveTask>) -> Result<T>,
    ) -> Result<T> {
        let state = self.state(&topic.org)?.with_reserve(Reserve::Settle);
        let (key, mut retries) = (topic.move_tasks_key(), Retries::new());
        loop {
            let entry = state.newest::<Vec<MoveTask>>(&key).await?;
            let (before, revision) =
                entry.map_or((Vec::new(), ABSENT), |it| (it.value, it.revision));
            let mut tasks = before.clone();
            let outcome = change(&mut tasks)?;
            if tasks == before || state.put_if(&key, &tasks, revision).await?.is_some() {
                return Ok(outcome);
            }
            retries.wait_or(Error::Contended).await?;
        }
    }

    /// Does this instance's share of the tasks, until shutdown.
    pub(crate) async fn run_move_tasks(self) {
        let run = |job: Mover, set_at| {
            let queue = self.clone();
            async move {
                let slice = queue.run_slice(&job, crate::clock::of(set_at));
                Box::pin(slice).await.unwrap_or_else(|error| {
                    let (org, topic) = (&job.org, &job.topic);
                    tracing::warn!(%org, %topic, ?error, "a move task will be retried");
                    Some(RETRY_DELAY)
                })
            }
        };
        self.0.movers.run(&self.0.shutdown, run).await;
    }

    /// Returns how long it is until the next slice, if there is one.
    async fn run_slice(&self, job: &Mover, set_at: u64) -> Result<Option<Duration>> {
        let (began, Some(org)) = (Instant::now(), job.org()) else {
            return Ok(None);
        };
        let topic = self.load(&org, &job.topic).await?;
        let Some(source) = topic.filter(|topic| topic.record.incarnation == job.incarnation) else {
            return Ok(None);
        };
        if let Some(rest) = self.rest_if_suspended(&org, set_at) {
            return Ok(Some(rest));
        }
        let source = WorkQueue(source);
        let tasks = self.move_tasks(&source).await?;
        let Some(task) = tasks.into_iter().find(|task| task.id == job.task) else {
            let waited = self.now().abs_diff(set_at);
            let pause = START_POLL.max(Duration::from_millis(waited));
            return Ok((waited < START_TIMEOUT_MS).then_some(pause));
        };
        let (moved, ending) = match task.status {
            MoveStatus::Running => self.move_slice(&source, &task).await?,
            MoveStatus::Cancelling => (0, Some(MoveStatus::Cancelled)),
            _ => return Ok(None),
        };
        let count = |task: &mut MoveTask| {
            task.moved += moved;
            let is_done = task.moved >= task.to_move && task.status == MoveStatus::Running;
            if let Some(status) = ending.clone().or(is_done.then_some(MoveStatus::Completed)) {
                task.status = status;
            }
            Ok(())
        };
        let task = self.edit_move_task(&source.0, job.task, count).await?;
        Ok(task.filter(MoveTask::is_active).map(|task| {
            let is_paced = task.rate.is_some() || moved == 0;
            let pause = if is_paced {
                SLICE_INTERVAL
            } else {
                Duration::ZERO
            };
            pause.saturating_sub(began.elapsed())
        }))
    }

    /// Returns how many it moved, and how the task ends if it cannot go on.
    async fn move_slice(
        &self,
        source: &WorkQueue,
        task: &MoveTask,
    ) -> Result<(u64, Option<MoveStatus>)> {
        let rate = task.rate.map_or(MAX_SLICE, u64::from);
        let count = (task.to_move.saturating_sub(task.moved).min(rate)).min(MAX_SLICE) as usize;
        let (org, name) = (&source.0.org, source.name());
        let moved = match &task.destination {
            _ if count == 0 => return Ok((0, None)),
            Some(destination) => self.move_to(&source.0, destination, count).await,
            None => (self.redrive(org, name, count).await).map(|redriven| redriven.moved),
        };
        let failed = |reason: &str| Ok((0, Some(MoveStatus::Failed(reason.to_owned()))));
        match moved {
            Ok(0) if self.0.shutdown.is_cancelled() => Ok((0, None)),
            Ok(0) => match self.count_group(&source.0, &GroupName::default()).await?.0 {
                // An instance may have died with them, and then they come back.
                left if left.in_flight > 0 => Ok((0, None)),
                left if left.backlog > 0 && task.destination.is_none() => {
                    failed("the remaining messages have no source queue, or it no longer exists")
                }
                _ => Ok((0, Some(MoveStatus::Completed))),
            },
            Ok(moved) => Ok((moved as u64, None)),
            Err(Error::TopicNotFound) => failed("the destination no longer exists"),
            Err(error) if error.is_out_of_space() => failed(&error.to_string()),
            Err(error) => Err(error),
        }
    }

    /// Copies up to `count` messages to another topic, and then settles them.
    async fn move_to(&self, source: &Topic, target: &TopicName, count: usize) -> Result<usize> {
        let (org, default, mut moved) = (&source.org, GroupName::default(), 0);
        while moved < count {
            let mut options = ConsumeOptions::new(count - moved, Duration::ZERO);
            options.incarnation = Some(source.record.incarnation);
            let leases = self.lease(org, &source.name, &default, options, &self.0.shutdown);
            let leases = leases.await?;
            if leases.is_empty() {
                break;
            }
            let copy = |target| self.copy_all(source, target, &leases);
            let copied = self.on_topic(org, target, IfAbsent::Refuse, copy).await;
            let tickets = Vec::from_iter(leases.into_iter().map(|lease| lease.ticket));
            let original = match copied {
                Ok(original) => original,
                Err(error) => {
                    self.release_all(org, tickets).await;
                    return if moved > 0 { Ok(moved) } else { Err(error) };
                }
            };
            let acks = self.ack_tickets(org, &Vec::from_iter(&tickets)).await?;
            let acked = Vec::from_iter(acks.iter().map(Result::is_ok));
            let done = Vec::from_iter(tickets.into_iter().map(|ticket| (ticket, original)));
            moved += self.remove_settled(source, &done, &acked).await?;
        }
        Ok(moved)
    }

    async fn copy_all(
        &self,
        source: &Topic,
        target: Arc<Topic>,
        leases: &[Leased],
    ) -> Result<super::Original> {
        let mut copies = Vec::with_capacity(leases.len());
        for Leased { message, ticket } in leases {
            let id = format!("move.{}.{}", ticket.consumer, ticket.sequence);
            let (mut envelope, payload) = Envelope::copy_of(message.clone());
            envelope.first_offset = None;
            copies.push(NewCopy {
                message: envelope.outgoing(
                    &target,
                    envelope.subject_in(&target)?,
                    payload,
                    Some(id),
                )?,
                message_id: message.message_id.clone(),
                is_delayed: false,
            });
        }
        let is_private = source.record.groups.len() == 1;
        self.store_copies(source, &target, copies, is_private).await
    }
}
