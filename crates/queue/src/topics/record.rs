//! A topic's record, and the stream and consumers that it describes.
//!
//! Physical names hold incarnations, not the caller's names, and no incarnation is ever made
//! twice. So whatever an old token or a stale cache addresses is either the right thing or gone.
//!
//! | Subject in the topic's stream | Holds |
//! |---|---|
//! | `log.main` | The messages that every group and every reader sees |
//! | `log.part.<number>` | The same for each partition after the first |
//! | `log.<group>` | Dead letters that were redriven to one group |
//! | `wait.<time>` | Delayed messages that are to be moved at that time |

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use buslane_bus::wire::jetstream::{
    AckPolicy, ConsumerConfig, DeliverPolicy, DiscardPolicy, StorageType, StreamConfig,
};
use buslane_bus::{ConsumerName, Filter, Org, QueueSpace, StreamName, Subject, qualify};
use serde::{Deserialize, Serialize};

use super::group_table::GroupTable;
use super::{Activity, Bound};
use crate::error::{Error, Result};
use crate::names::Id;
use crate::order::MAX_UNSETTLED;
use crate::partitions::{Cleanup, is_shared};
use crate::work_queue::StoredOptions;
use crate::{GroupName, MessageFilter, Offset, StartAt, Storage, TopicName};

pub(crate) const DEFAULT_RETENTION_MS: u64 = 7 * 24 * 60 * 60 * 1000;
const DEFAULT_DEDUP_WINDOW_MS: u64 = 120_000;
pub(crate) const DEFAULT_LEASE_MS: u64 = 30_000;
const DEFAULT_MAX_DELIVERIES: u32 = 10;
/// JetStream's timer starts when it sends a message, and the lease of a message that was waited
/// for starts when it has arrived.
pub(crate) const TRANSIT_MS: u64 = 25;
const MAX_WAITING_CONSUMES: i64 = 10_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) incarnation: Id,
    /// Offsets are sequences plus this: the microsecond at which the incarnation began.
    base: u64,
    pub(crate) storage: Storage,
    pub(crate) retention_ms: u64,
    /// Zero is no limit.
    pub(crate) max_bytes: u64,
    /// Zero ignores `dedupId`.
    pub(crate) dedup_window_ms: u64,
    pub(crate) takes_dead_letters: bool,
    /// Messages below this sequence may be purged at any moment, so no group starts below it.
    pub(crate) horizon: u64,
    /// `storage` reads and writes them.
    #[serde(skip)]
    pub(crate) groups: GroupTable,
    /// Consumers that no group uses any more, until they have been deleted.
    pub(crate) retired: Vec<Id>,
    /// Whoever reads this finishes the deletion.
    pub(crate) deleted: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) binding: Option<Bound>,
    /// Whether messages that are stored from now on are ordered by their keys.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) ordered: bool,
    /// What the topic has ever used. Nothing leaves it, since messages outlive a setting.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) requires: BTreeSet<Feature>,
    /// Whether every copy in the stream is in the index of ids. The first release kept none, and
    /// drops this field when it writes the record.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_indexed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) work_queue: Option<Box<StoredOptions>>,
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub(crate) partitions: u32,
    /// For each partition, the sequence of its newest message below `horizon`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) floors: Vec<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cleanup: Option<Cleanup>,
}

fn one() -> u32 {
    1
}

fn is_one(count: &u32) -> bool {
    *count == 1
}

/// Something that a release must understand to serve a topic. One that meets a name which it does
/// not know cannot read the record, and so refuses the topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Feature {
    Order,
    Filters,
    /// Dead letters that were settled before their group came to them.
    SettledAhead,
    /// Settings as a work queue, which an earlier release would drop.
    WorkQueue,
    Partitions,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Group {
    /// Names its redrive subject.
    pub(crate) incarnation: Id,
    /// A seek replaces it.
    pub(crate) consumer: Id,
    /// The sequence at which the consumer began.
    pub(crate) start: u64,
    pub(crate) start_at: StartAt,
    pub(crate) lease_ms: u64,
    /// Zero is no cap.
    pub(crate) max_deliveries: u32,
    pub(crate) dead_letter_topic: TopicName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) filter: Option<MessageFilter>,
}

impl Record {
    /// The defaults, for an incarnation that begins at the microsecond `now`.
    pub(crate) fn new(name: &TopicName, now: u64) -> Result<Self> {
        let mut record = Self {
            incarnation: Id::random()?,
            base: now,
            storage: Storage::File,
            retention_ms: DEFAULT_RETENTION_MS,
            max_bytes: 0,
            dedup_window_ms: DEFAULT_DEDUP_WINDOW_MS,
            takes_dead_letters: name.has_dead_letter_suffix(),
            horizon: 1,
            groups: GroupTable::default(),
            retired: Vec::new(),
            deleted: false,
            binding: None,
            ordered: false,
            requires: BTreeSet::new(),
            is_indexed: true,
            work_queue: None,
            partitions: 1,
            floors: Vec::new(),
            cleanup: None,
        };
        if record.takes_dead_letters {
            let group = record.new_group(name)?;
            record.groups.insert(GroupName::default(), group)?;
        }
        Ok(record)
    }

    /// The same settings and groups for a new, empty incarnation.
    pub(super) fn new_incarnation(&self, now: u64) -> Result<Self> {
        let mut record = Self {
            incarnation: Id::random()?,
            base: now,
            horizon: 1,
            floors: Vec::new(),
            retired: Vec::new(),
            ..self.without_groups()
        };
        for (name, group) in self.groups.iter() {
            let group = Group {
                consumer: Id::random()?,
                start: 1,
                ..group.clone()
            };
            record.groups.insert(name.clone(), group)?;
        }
        Ok(record)
    }

    pub(super) fn without_groups(&self) -> Self {
        Self {
            groups: GroupTable::default(),
            retired: self.retired.clone(),
            binding: self.binding.clone(),
            requires: self.requires.clone(),
            work_queue: self.work_queue.clone(),
            floors: self.floors.clone(),
            ..*self
        }
    }

    pub(crate) fn new_group(&self, topic: &TopicName) -> Result<Group> {
        Ok(Group {
            incarnation: Id::random()?,
            consumer: Id::random()?,
            start: self.horizon,
            start_at: StartAt::Beginning,
            lease_ms: DEFAULT_LEASE_MS,
            max_deliveries: if self.takes_dead_letters {
                0
            } else {
                DEFAULT_MAX_DELIVERIES
            },
            dead_letter_topic: topic.dead_letter_topic(),
            filter: None,
        })
    }

    /// The millisecond at which the incarnation began.
    pub(crate) fn created_at(&self) -> u64 {
        self.base / 1000
    }

    /// Whether the topic may hold ordered messages.
    pub(crate) fn has_order(&self) -> bool {
        self.requires.contains(&Feature::Order)
    }

    /// It has neither `max_age` nor `max_bytes`. The first drops unsettled messages; so does
    /// lowering the second, which would also refuse dead letters and redrives.
    pub(crate) fn stream_config(&self) -> StreamConfig {
        let window = match self.dedup_window_ms {
            0 => DEFAULT_DEDUP_WINDOW_MS,
            window => window,
        };
        StreamConfig {
            storage: match self.storage {
                Storage::File => StorageType::File,
                Storage::Memory => StorageType::Memory,
            },
            discard: DiscardPolicy::New,
            duplicate_window: Duration::from_millis(window).into(),
            allow_direct: true,
            ..StreamConfig::default()
        }
    }
}

impl Group {
    /// JetStream caps neither deliveries, since it would keep an exhausted message in silence,
    /// nor leases, since a message that waits out a nack holds one. Only order needs a cap.
    pub(crate) fn consumer_config(&self, record: &Record) -> ConsumerConfig {
        ConsumerConfig {
            deliver_policy: DeliverPolicy::ByStartSequence,
            opt_start_seq: self.start,
            ack_policy: AckPolicy::Explicit,
            ack_wait: Duration::from_millis(self.lease_ms + TRANSIT_MS).into(),
            max_deliver: -1,
            max_ack_pending: if record.has_order() {
                MAX_UNSETTLED
            } else {
                -1
            },
            max_waiting: MAX_WAITING_CONSUMES,
            ..ConsumerConfig::default()
        }
    }

    /// Whether its filter lets a message with these headers through.
    pub(crate) fn wants(&self, headers: &BTreeMap<String, String>) -> bool {
        (self.filter.as_ref()).is_none_or(|filter| filter.matches(headers))
    }

    /// Whether the failure of delivery number `count` is the last that a message is allowed.
    pub(crate) fn is_exhausted_by(&self, count: u64) -> bool {
        self.max_deliveries > 0 && count >= u64::from(self.max_deliveries)
    }
}

impl Id {
    pub(crate) fn consumer_name(self) -> Result<ConsumerName> {
        Ok(ConsumerName::new(&self.to_string())?)
    }

    pub(crate) fn space(self, org: &Org) -> Result<QueueSpace> {
        Ok(qualify(org, &self.to_string())?)
    }
}

/// One revision of a record, with the physical names that follow from it.
pub(crate) struct Topic {
    pub(crate) org: Org,
    pub(crate) name: TopicName,
    pub(crate) record: Record,
    pub(crate) revision: u64,
    pub(crate) space: QueueSpace,
    pub(crate) stream: StreamName,
    pub(crate) main: Subject,
    /// Gets an empty message after each publish, for readers that wait. No stream captures it.
    pub(crate) publish_signal: Subject,
    pub(crate) activity: Arc<Activity>,
    /// The incarnation as text.
    pub(super) id_prefix: String,
}

impl Topic {
    pub(crate) fn new(org: &Org, name: &TopicName, record: Record, revision: u64) -> Result<Self> {
        let space = record.incarnation.space(org)?;
        Ok(Self {
            org: org.clone(),
            name: name.clone(),
            stream: space.stream(),
            main: space.subject("log.main")?,
            publish_signal: qualify::<QueueSpace>(org, "bell")?
                .subject(&record.incarnation.to_string())?,
            activity: Arc::default(),
            id_prefix: record.incarnation.to_string(),
            space,
            record,
            revision,
        })
    }

    pub(crate) fn group(&self, name: &GroupName) -> Result<&Group> {
        self.record.groups.get(name).ok_or(Error::GroupNotFound)
    }

    /// The group that reads through a consumer.
    pub(crate) fn group_of(&self, consumer: Id) -> Option<(&GroupName, &Group)> {
        self.record
            .groups
            .iter()
            .find(|(_, group)| group.consumer == consumer)
    }

    pub(crate) fn redrive_subject(&self, group: &Group) -> Result<Subject> {
        Ok(self.space.subject(&format!("log.{}", group.incarnation))?)
    }

    pub(crate) fn filters(&self, group: &Group) -> Result<Vec<Filter>> {
        let mut filters = self.shared_filters()?;
        filters.push(self.redrive_subject(group)?.into());
        Ok(filters)
    }

    /// Whether a group reads the messages on a physical subject.
    pub(crate) fn is_read_by(&self, group: &Group) -> Result<impl Fn(&str) -> bool + use<>> {
        let redriven = self.redrive_subject(group)?;
        Ok(move |subject: &str| is_shared(subject) || subject == redriven.as_str())
    }

    /// Everything that some group reads.
    pub(crate) fn log(&self) -> Result<Filter> {
        Ok(self.space.filter("log.>")?)
    }

    pub(crate) fn slot_subject(&self, time: u64) -> Result<Subject> {
        Ok(self.space.subject(&format!("wait.{time}"))?)
    }

    /// Every slot of delayed messages.
    pub(crate) fn slots(&self) -> Result<Filter> {
        Ok(self.space.filter("wait.*")?)
    }

    pub(crate) fn message_id(&self, sequence: u64) -> String {
        let mut id = String::with_capacity(self.id_prefix.len() + 12);
        id.extend([&self.id_prefix, "-", itoa::Buffer::new().format(sequence)]);
        id
    }

    /// The sequence in an id that [`Self::message_id`] made for this incarnation.
    pub(crate) fn sequence_in(&self, message_id: &str) -> Option<u64> {
        let (incarnation, sequence) = message_id.split_once('-')?;
        (incarnation.parse() == Ok(self.record.incarnation)).then(|| sequence.parse().ok())?
    }

    pub(crate) fn offset(&self, sequence: u64) -> Offset {
        Offset(self.record.base + sequence)
    }

    /// An offset of an earlier incarnation lies before every sequence.
    pub(crate) fn sequence(&self, offset: Offset) -> u64 {
        offset.0.saturating_sub(self.record.base)
    }
}

/// The time of the slot that a physical subject is, if it is one.
pub(crate) fn slot_time(subject: &str) -> Option<u64> {
    let (kind, time) = subject.rsplit_once('.')?;
    kind.ends_with(".wait").then(|| time.parse().ok())?
}

/// A group with its topic.
pub(crate) struct TopicGroup {
    pub(crate) topic: Arc<Topic>,
    pub(crate) name: GroupName,
    pub(crate) settings: Group,
    pub(crate) consumer: ConsumerName,
}

impl TopicGroup {
    pub(crate) fn new(topic: Arc<Topic>, name: &GroupName) -> Result<Self> {
        let settings = topic.group(name)?.clone();
        Ok(Self {
            name: name.clone(),
            consumer: settings.consumer.consumer_name()?,
            settings,
            topic,
        })
    }

    /// Whether this is the group through which dead letters are redriven and discarded.
    pub(crate) fn keeps_dead_letters(&self) -> bool {
        self.topic.record.takes_dead_letters && self.name.as_str() == "default"
    }

    /// The group that reads through a consumer, if one still does.
    pub(crate) fn of_consumer(topic: Arc<Topic>, consumer: Id) -> Option<Self> {
        let (name, group) = topic.group_of(consumer)?;
        Some(Self {
            name: name.clone(),
            settings: group.clone(),
            consumer: consumer.consumer_name().ok()?,
            topic,
        })
    }
}
