//! Work queues: a topic that is used through its `default` group alone, as SQS clients see it.
//!
//! Only [`Queue::create_work_queue`] makes a topic here. Every other call refuses a missing one.
//!
//! | Module | Job |
//! |---|---|
//! | `settings` | What a work queue is, and how it is changed |
//! | `contents` | Counting and purging its messages |
//! | `delivery::handles` | Receiving, deleting and hiding them |
//! | `dead_letters::move_tasks` | Moving them out of a dead-letter topic, in the background |

mod contents;
mod settings;

use std::sync::Arc;

use buslane_bus::coordination::ABSENT;
use buslane_bus::{Org, Reserve};

pub use self::contents::WorkQueueCounts;
pub(crate) use self::settings::StoredOptions;
pub use self::settings::{Redrive, WorkQueue, WorkQueueOptions, WorkQueueSettings};
use crate::error::{Error, Result, check_count};
use crate::retries::Retries;
use crate::topics::{IfAbsent, Record, Topic};
use crate::{GroupName, MAX_BATCH, NewMessage, Published, Queue, TopicName};

impl Queue {
    /// A topic as a work queue, usually from memory.
    pub async fn work_queue(&self, org: &Org, name: &TopicName) -> Result<WorkQueue> {
        self.open(org, name, IfAbsent::Refuse).await.map(WorkQueue)
    }

    /// The same, with every change that any instance has answered.
    pub async fn load_work_queue(&self, org: &Org, name: &TopicName) -> Result<WorkQueue> {
        let topic = self.load(org, name).await?;
        topic.map(WorkQueue).ok_or(Error::TopicNotFound)
    }

    /// The names of an org's topics, sorted.
    pub async fn work_queue_names(&self, org: &Org) -> Result<Vec<TopicName>> {
        let mut names = self.topic_names(org).await?;
        names.sort_unstable();
        Ok(names)
    }

    /// Makes a topic with its `default` group, in one step. It keeps no settled message, and caps
    /// no deliveries unless `settings` do. If the topic exists, this returns it unchanged.
    pub async fn create_work_queue(
        &self,
        org: &Org,
        name: &TopicName,
        settings: WorkQueueSettings,
    ) -> Result<Option<WorkQueue>> {
        let (queue, org, name) = (self.clone(), org.clone(), name.clone());
        self.detached(async move {
            let mut retries = Retries::new();
            loop {
                if let Some(existing) = queue.load(&org, &name).await? {
                    return Ok(Some(WorkQueue(existing)));
                }
                let record = Record::new(&name, queue.now_microseconds())?;
                let record = settings.for_new(&name, record)?;
                queue.prepare_redrive(&org, &settings).await?;
                match queue.create_incarnation(&org, &name, record, ABSENT).await {
                    Err(Error::Contended) => retries.wait_or(Error::Contended).await?,
                    created => return created.map(|()| None),
                }
            }
        })
        .await
    }

    /// Changes the settings that are given, all or none.
    pub async fn change_work_queue(
        &self,
        queue: &WorkQueue,
        settings: WorkQueueSettings,
    ) -> Result<()> {
        let (engine, topic) = (self.clone(), queue.0.clone());
        self.detached(async move {
            settings.applied_to(&topic.name, topic.record.clone(), 0)?;
            engine.prepare_redrive(&topic.org, &settings).await?;
            let change = |topic| engine.write_settings(topic, &settings);
            (engine.edit(&topic.org, &topic.name, IfAbsent::Refuse, change)).await
        })
        .await
    }

    async fn write_settings(&self, topic: Arc<Topic>, settings: &WorkQueueSettings) -> Result<()> {
        let default = GroupName::default();
        let mut record = settings.applied_to(&topic.name, topic.record.clone(), self.now())?;
        match record.groups.get(&default).cloned() {
            Some(group) if !topic.record.groups.contains(&default) => {
                record.groups.remove(&default)?;
                return self.set_group(&topic, record, &default, group).await;
            }
            // The consumer goes first: if another change wins the record, both are done again.
            Some(group) if settings.lease.is_some() => {
                self.update_consumer(&topic, &record, &group).await?;
            }
            _ => {}
        }
        (self.write_record(&topic, record, Reserve::Settle).await).map(drop)
    }

    async fn prepare_redrive(&self, org: &Org, settings: &WorkQueueSettings) -> Result<()> {
        let Some(Some(Redrive { target, .. })) = &settings.redrive else {
            return Ok(());
        };
        if self.load(org, target).await?.is_none() {
            let rule = format!("the dead-letter queue {target} does not exist");
            return Err(Error::invalid(rule));
        }
        self.prepare_for_dead_letters(org, target).await
    }

    /// Gives a topic its `default` group, unless it has one.
    pub async fn ensure_default_group(&self, queue: &WorkQueue) -> Result<WorkQueue> {
        let (engine, topic) = (self.clone(), queue.0.clone());
        self.detached(async move {
            let (org, name, default) = (&topic.org, &topic.name, GroupName::default());
            (engine.add_group(org, name, &default, IfAbsent::Refuse)).await?;
            engine.load_work_queue(org, name).await
        })
        .await
    }

    /// Like [`Self::publish_batch`], but it makes no topic.
    pub async fn send(
        &self,
        queue: &WorkQueue,
        messages: Vec<NewMessage>,
    ) -> Result<Vec<Result<Published>>> {
        check_count("the number of messages", messages.len(), MAX_BATCH)?;
        let (engine, topic) = (self.clone(), queue.0.clone());
        self.detached(async move {
            (engine.store_all(&topic.org, &topic.name, messages, IfAbsent::Refuse)).await
        })
        .await
    }

    /// The topics whose `default` groups give up on messages and move them to this one, sorted.
    pub async fn dead_letter_sources(&self, queue: &WorkQueue) -> Result<Vec<TopicName>> {
        let (org, mut sources) = (&queue.0.org, Vec::new());
        let visit = |topic: Topic| {
            let source = WorkQueue(Arc::new(topic));
            if (source.redrive()).is_some_and(|redrive| redrive.target == queue.0.name) {
                sources.push(source.name().clone());
            }
        };
        self.read_all_records(org, visit).await?;
        sources.sort_unstable();
        sources.dedup();
        Ok(sources)
    }
}
