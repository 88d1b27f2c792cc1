//! Topics: making, describing, listing and deleting them.
//!
//! | Module | Job |
//! |---|---|
//! | `record`, `group_table`, `binding` | What a topic is |
//! | `storage`, `cache` | Its record on the bus, and in memory |
//! | `catalog` | Finding and making it, and working on it while others change it |
//! | `contents` | What its stream holds |
//! | `memory`, `activity` | Noticing a restart of a memory topic; what an instance remembers |

mod activity;
mod binding;
mod cache;
mod catalog;
mod contents;
mod group_table;
mod memory;
mod record;
mod storage;

use std::time::Duration;

use buslane_bus::coordination::ABSENT;
use buslane_bus::{Org, Reserve};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub(crate) use self::activity::Activity;
pub use self::binding::{Binding, BindingInfo, BindingState, Direction, PauseCause};
pub(crate) use self::binding::{Bound, Status as BindingStatus};
pub(crate) use self::cache::Cache;
pub(crate) use self::catalog::IfAbsent;
pub(crate) use self::contents::Contents;
pub(crate) use self::record::{
    DEFAULT_LEASE_MS, DEFAULT_RETENTION_MS, Feature, Group, Record, TRANSIT_MS, Topic, TopicGroup,
    slot_time,
};
use crate::engine::{concurrently, try_concurrently};
use crate::error::{Error, Result, check_count, check_duration};
use crate::partitions::{Cleanup, MAX_PARTITIONS};
use crate::retries::Retries;
use crate::{CursorGroupInfo, GroupInfo, MAX_BATCH, Offset, Queue, TopicName};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
pub(crate) const MAX_RETENTION: Duration = DAY.saturating_mul(36_500);
const MIN_DEDUP_WINDOW: Duration = Duration::from_millis(100);

/// Where a topic's messages live.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = QueueStorage)]
#[non_exhaustive]
pub enum Storage {
    /// On disk.
    #[default]
    File,
    /// In memory. A restart of the bus empties the topic, and keeps its settings and groups.
    Memory,
}

/// A change to a topic. What is `None` stays as it is, or takes its default on a new topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicSettings {
    /// How long a message is kept at least: seven days. Zero frees it once every group has
    /// settled it, and keeps everything while there is no group.
    pub retention: Option<Duration>,
    /// The size at which publishes are refused. Zero, the default, is no limit.
    pub max_bytes: Option<u64>,
    /// How long a `dedup_id` is remembered: two minutes. Zero turns deduplication off.
    pub dedup_window: Option<Duration>,
    /// Fixed when the topic is made.
    pub storage: Option<Storage>,
    /// The outside broker that it exchanges messages with. `Some(None)` unbinds it.
    pub binding: Option<Option<Binding>>,
    /// Whether the messages that are published from now on are ordered by `partition_key`.
    pub ordered: Option<bool>,
    /// How many partitions Kafka clients see: 1, up to 64. It only grows.
    pub partitions: Option<u32>,
    #[doc(hidden)]
    pub cleanup: Option<Cleanup>,
}

/// A topic's settings and what it holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = QueueTopic)]
#[non_exhaustive]
pub struct TopicInfo {
    /// Its name.
    #[schema(value_type = String)]
    pub name: TopicName,
    /// The messages that it stores, settled or not.
    pub messages: u64,
    /// How many of them wait out a publish delay.
    pub delayed: u64,
    /// Their size, with a fixed overhead for each.
    pub bytes: u64,
    /// A read after it sees only new messages. Absent on a file topic until its first write.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub last_offset: Option<Offset>,
    /// Its groups, by name.
    pub groups: Vec<GroupInfo>,
    /// How long a message is kept at least.
    pub retention_ms: u64,
    /// The size at which publishes are refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_bytes: Option<u64>,
    /// How long a `dedupId` is remembered.
    pub dedup_window_ms: u64,
    /// Where its messages live.
    pub storage: Storage,
    /// Whether messages with one `partitionKey` are leased one at a time, in order.
    pub ordered: bool,
    /// Whether it is, or has been, some group's dead-letter topic.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_dead_letters: bool,
    /// How many partitions Kafka clients see.
    pub partitions: u32,
    /// Up to 100 of the Kafka groups that have committed in it. Only a description of one topic has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kafka_groups: Vec<CursorGroupInfo>,
    /// The outside broker that it exchanges messages with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binding: Option<BindingInfo>,
}

/// One page of an org's topics.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[schema(as = QueueTopicList)]
#[non_exhaustive]
pub struct TopicList {
    /// This page, sorted by name.
    pub topics: Vec<TopicInfo>,
    /// How many there are in all.
    pub total: usize,
}

impl TopicSettings {
    pub(crate) fn applied_to(&self, mut record: Record) -> Result<Record> {
        if let Some(retention) = self.retention {
            let range = Duration::ZERO..=MAX_RETENTION;
            record.retention_ms = check_duration("retentionMs", retention, range)?;
        }
        record.dedup_window_ms = match self.dedup_window {
            None => record.dedup_window_ms,
            Some(Duration::ZERO) => 0,
            Some(window) => {
                check_duration("dedupWindowMs, unless 0,", window, MIN_DEDUP_WINDOW..=DAY)?
            }
        };
        record.max_bytes = self.max_bytes.unwrap_or(record.max_bytes);
        record.storage = self.storage.unwrap_or(record.storage);
        record.ordered = self.ordered.unwrap_or(record.ordered);
        record
            .requires
            .extend(record.ordered.then_some(Feature::Order));
        if let Some(count) = self.partitions {
            if !(record.partitions..=MAX_PARTITIONS).contains(&count) {
                let (least, most) = (record.partitions, MAX_PARTITIONS);
                return Err(Error::invalid(format!(
                    "partitions must be from {least} to {most}, since it only grows"
                )));
            }
            record.partitions = count;
        }
        record.cleanup = (self.cleanup.or(record.cleanup)).filter(|it| *it != Cleanup::Delete);
        let needs_feature = record.partitions > 1 || record.cleanup.is_some();
        record
            .requires
            .extend(needs_feature.then_some(Feature::Partitions));
        if let Some(wanted) = &self.binding {
            record.binding = Bound::after(record.binding, wanted.as_ref())?;
        }
        Ok(record)
    }
}

impl Queue {
    /// Makes a topic or changes its settings.
    pub async fn put_topic(
        &self,
        org: &Org,
        name: &TopicName,
        settings: TopicSettings,
    ) -> Result<TopicInfo> {
        let (queue, owner, topic) = (self.clone(), org.clone(), name.clone());
        let binds = matches!(settings.binding, Some(Some(_)));
        self.detached(async move { queue.configure(&owner, &topic, &settings).await })
            .await?;
        match binds {
            true => self.describe_when_connected(org, name).await,
            false => self.topic(org, name).await,
        }
    }

    async fn configure(&self, org: &Org, name: &TopicName, settings: &TopicSettings) -> Result<()> {
        let record = settings.applied_to(Record::new(name, self.now_microseconds())?)?;
        if let Some(Some(binding)) = &settings.binding {
            self.admit_binding(org, name, binding).await?;
        }
        let lock = self.edit_lock(org, name).await;
        if self.load(org, name).await?.is_none() {
            match self.create_incarnation(org, name, record, ABSENT).await {
                Err(Error::Contended) => {}
                created => return created,
            }
        }
        drop(lock);
        self.reconfigure(org, name, settings).await
    }

    pub(crate) async fn reconfigure(
        &self,
        org: &Org,
        name: &TopicName,
        settings: &TopicSettings,
    ) -> Result<()> {
        self.edit(org, name, IfAbsent::Refuse, |mut topic| async move {
            let record = settings.applied_to(topic.record.clone())?;
            if record.storage != topic.record.storage {
                return Err(Error::invalid("storage is fixed when a topic is made"));
            }
            if record.partitions > 1 && topic.record.partitions == 1 {
                topic = self.prepare_for_partitions(&topic).await?;
            }
            // The stream goes first: if another change wins the record, both are done again.
            if settings.dedup_window.is_some() {
                let subjects = [topic.space.filter(">")?];
                let config = record.stream_config();
                (self.jetstream().with_reserve(Reserve::Free))
                    .update_stream(&topic.stream, &subjects, config)
                    .await?;
            }
            if record.has_order() && !topic.record.has_order() {
                let mut updates = Vec::new();
                for group in record.groups.values() {
                    updates.push(self.update_consumer(&topic, &record, group));
                }
                try_concurrently(updates).await?;
            }
            // A shorter retention is one way to free a full disk.
            let changed = self.write_record(&topic, record, Reserve::Free).await?;
            self.set_timer(&changed, Some(Reserve::Free)).await
        })
        .await
    }

    /// Describes a topic.
    pub async fn topic(&self, org: &Org, name: &TopicName) -> Result<TopicInfo> {
        let load = || async { self.load(org, name).await?.ok_or(Error::TopicNotFound) };
        let mut topic = load().await?;
        loop {
            match self.measure(&topic).await {
                Err(error) if error.is_missing() => self.refresh(&topic).await?,
                outcome => return outcome,
            }
            let current = load().await?;
            if current.revision == topic.revision {
                // A damaged topic is still listed, so that its owner can see and delete it.
                tracing::warn!(%org, topic = %name, "the topic's stream or consumer is missing");
                return Ok(unmeasured(&topic));
            }
            topic = current;
        }
    }

    async fn measure(&self, topic: &Topic) -> Result<TopicInfo> {
        let contents = self.contents(topic).await?;
        let state = &contents.state;
        Ok(TopicInfo {
            messages: state.messages,
            delayed: contents.slots.iter().map(|(_, count)| count).sum(),
            bytes: state.bytes,
            last_offset: (state.last_seq > 0).then(|| topic.offset(state.last_seq)),
            groups: self.measure_groups(topic, &contents).await?,
            binding: self.describe_binding(topic).await?,
            ..unmeasured(topic)
        })
    }

    /// Describes up to `limit` of the org's topics, after skipping `offset` of them.
    pub async fn topics(&self, org: &Org, offset: usize, limit: usize) -> Result<TopicList> {
        self.topics_with_prefix(org, "", offset, limit).await
    }

    /// The same among the topics whose names start with `prefix`.
    pub async fn topics_with_prefix(
        &self,
        org: &Org,
        prefix: &str,
        offset: usize,
        limit: usize,
    ) -> Result<TopicList> {
        /// Each of them fans out over its groups.
        const AT_ONCE: usize = 16;
        check_count("limit", limit, MAX_BATCH)?;
        let mut names = self.topic_names(org).await?;
        names.retain(|name| name.as_str().starts_with(prefix));
        names.sort_unstable();
        let mut list = TopicList {
            topics: Vec::new(),
            total: names.len(),
        };
        let page: Vec<TopicName> = names.into_iter().skip(offset).take(limit).collect();
        for names in page.chunks(AT_ONCE) {
            let described = names.iter().map(|name| self.topic(org, name)).collect();
            for outcome in concurrently(described).await {
                match outcome {
                    Err(Error::TopicNotFound) => list.total -= 1,
                    outcome => list.topics.push(outcome?),
                }
            }
        }
        Ok(list)
    }

    /// Deletes a topic with its messages and groups, and voids its tokens. Its dead-letter topic
    /// stays.
    pub async fn delete_topic(&self, org: &Org, name: &TopicName) -> Result<()> {
        let (queue, org, name) = (self.clone(), org.clone(), name.clone());
        self.detached(async move {
            let mut retries = Retries::new();
            loop {
                let topic = queue.load(&org, &name).await?.ok_or(Error::TopicNotFound)?;
                let mut record = topic.record.clone();
                record.deleted = true;
                match queue.write_record(&topic, record, Reserve::Free).await {
                    Ok(deleted) => {
                        queue.finish_deletion(&deleted).await?;
                        // This replaces a timer that may have been set for years from now.
                        queue.schedule_maintenance(deleted.into());
                        return Ok(());
                    }
                    Err(error) => queue.recover(&topic, error, &mut retries).await?,
                }
            }
        })
        .await
    }
}

fn unmeasured(topic: &Topic) -> TopicInfo {
    let record = &topic.record;
    TopicInfo {
        name: topic.name.clone(),
        messages: 0,
        delayed: 0,
        bytes: 0,
        last_offset: None,
        groups: GroupInfo::all_unmeasured(topic),
        retention_ms: record.retention_ms,
        max_bytes: (record.max_bytes > 0).then_some(record.max_bytes),
        dedup_window_ms: record.dedup_window_ms,
        storage: record.storage,
        ordered: record.ordered,
        takes_dead_letters: record.takes_dead_letters,
        partitions: record.partitions,
        kafka_groups: Vec::new(),
        binding: record.binding.as_ref().map(Bound::unmeasured),
    }
}
