//! A topic as a partitioned log, as Kafka clients see it. It is for buslane's own endpoints.
//!
//! A partition is a subject in the topic's one stream, and an offset is a stream sequence less one.
//! So the topic keeps one publish order, and a partition's offsets have gaps.
//!
//! | Module | Job |
//! |---|---|
//! | `layout` | The partitions' subjects, where a message goes, and growing their number |
//! | `record` | A record, and the message that stands for it |
//! | `append`, `marks` | Storing batches, each only once |
//! | `bounds`, `fetch` | Where a partition starts and ends, and reading it |

mod append;
mod bounds;
mod fetch;
mod layout;
mod marks;
mod record;

use std::sync::Arc;
use std::time::Duration;

use buslane_bus::Org;
use buslane_bus::coordination::ABSENT;
use serde::{Deserialize, Serialize};

pub use self::append::{AppendError, Batch, Producers};
pub use self::bounds::Boundary;
pub use self::fetch::{Cursor, FetchLimits, Slice};
pub use self::layout::MAX_PARTITIONS;
pub(crate) use self::layout::is_shared;
pub use self::marks::Sequenced;
pub use self::record::LogRecord;
use crate::error::{Error, Result};
use crate::topics::{DEFAULT_RETENTION_MS, Feature, IfAbsent, MAX_RETENTION, Record, Topic};
use crate::{Queue, TopicName, TopicSettings};

/// One revision of a topic, as a log. Clones are cheap.
#[derive(Clone)]
pub struct Log(pub(crate) Arc<Topic>);

/// What a client has asked for. Nothing is ever compacted, so readers get more than they expect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cleanup {
    /// Retention alone.
    #[default]
    Delete,
    /// Compaction alone.
    Compact,
    /// Both.
    CompactAndDelete,
}

impl Log {
    /// The retention of a new topic.
    pub const DEFAULT_RETENTION: Duration = Duration::from_millis(DEFAULT_RETENTION_MS);
    /// The longest retention.
    pub const MAX_RETENTION: Duration = MAX_RETENTION;

    /// The largest record, with its key and headers as they are stored, on a bus with this `ceiling`.
    pub fn max_record_bytes(ceiling: usize) -> usize {
        ceiling.saturating_sub(crate::envelope::RESERVED_BYTES)
    }

    /// The topic's name.
    pub fn name(&self) -> &TopicName {
        &self.0.name
    }

    /// A random number, which a topic that is made anew does not keep.
    pub fn id(&self) -> u64 {
        self.0.record.incarnation.0
    }

    /// How many partitions it has.
    pub fn partitions(&self) -> u32 {
        self.0.record.partitions
    }

    /// How long a message is kept at least.
    pub fn retention(&self) -> Duration {
        Duration::from_millis(self.0.record.retention_ms)
    }

    /// What its clients take to happen to old messages.
    pub fn cleanup(&self) -> Cleanup {
        self.0.record.cleanup.unwrap_or_default()
    }

    /// The first offset of a partition that has not been purged.
    pub fn start(&self, partition: u32) -> u64 {
        self.0.record.floor(partition)
    }
}

impl Queue {
    /// A topic as a log, usually from memory.
    pub async fn log(&self, org: &Org, name: &TopicName) -> Result<Log> {
        self.open(org, name, IfAbsent::Refuse).await.map(Log)
    }

    /// The same, with every change that any instance has answered.
    pub async fn load_log(&self, org: &Org, name: &TopicName) -> Result<Log> {
        (self.load(org, name).await?.map(Log)).ok_or(Error::TopicNotFound)
    }

    /// The topics whose names start with `prefix`, sorted.
    pub async fn logs(&self, org: &Org, prefix: &str) -> Result<Vec<Log>> {
        let mut logs = std::collections::BTreeMap::new();
        let visit = |topic: Topic| {
            if topic.name.as_str().starts_with(prefix) {
                logs.insert(topic.name.clone(), Log(Arc::new(topic)));
            }
        };
        self.read_all_records(org, visit).await?;
        Ok(logs.into_values().collect())
    }

    /// Makes a topic, and says whether it is new. One that exists stays as it is.
    pub async fn create_log(
        &self,
        org: &Org,
        name: &TopicName,
        settings: TopicSettings,
    ) -> Result<bool> {
        let (queue, org, name) = (self.clone(), org.clone(), name.clone());
        self.detached(async move {
            let mut record = settings.applied_to(Record::new(&name, queue.now_microseconds())?)?;
            record.requires.insert(Feature::Partitions);
            let _lock = queue.edit_lock(&org, &name).await;
            if queue.load(&org, &name).await?.is_some() {
                return Ok(false);
            }
            match queue.create_incarnation(&org, &name, record, ABSENT).await {
                Err(Error::Contended) => Ok(false),
                created => created.map(|()| true),
            }
        })
        .await
    }

    /// Changes the settings that are given. It makes no topic.
    pub async fn change_log(&self, log: &Log, settings: TopicSettings) -> Result<()> {
        let (queue, topic) = (self.clone(), log.0.clone());
        self.detached(async move { queue.reconfigure(&topic.org, &topic.name, &settings).await })
            .await
    }

    /// Gives `error` back, having made sure that the next call reads the record again if it was stale.
    async fn after_failure(&self, topic: &Topic, error: Error) -> Error {
        if error.is_missing() {
            drop(Box::pin(self.refresh(topic)).await);
        }
        error
    }
}
