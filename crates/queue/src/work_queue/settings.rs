//! What a work queue is, and how a change applies to its topic's record. No I/O and no clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use buslane_bus::wire::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::groups::{MIN_LEASE, check_lease};
use crate::topics::{DEFAULT_LEASE_MS, Feature, Group, Record, Topic};
use crate::{GroupName, TopicName, clock};

const DEDUP_WINDOW_MS: u64 = 5 * 60 * 1000;
const MAX_TAGS: usize = 50;
const MAX_TAG_KEY_CHARACTERS: usize = 128;
const MAX_TAG_VALUE_CHARACTERS: usize = 256;

/// One revision of a topic, as a work queue. Clones are cheap.
#[derive(Clone)]
pub struct WorkQueue(pub(crate) Arc<Topic>);

/// When a work queue gives up on a message, and where that goes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Redrive {
    /// The dead-letter topic.
    pub target: TopicName,
    /// The delivery whose failure is the last.
    pub max_deliveries: u32,
}

impl Redrive {
    /// Both parts.
    pub fn new(target: TopicName, max_deliveries: u32) -> Self {
        Self {
            target,
            max_deliveries,
        }
    }
}

/// What the engine keeps for the endpoint that serves a work queue, and does not act on itself.
/// `None` has never been set; in a change, it stays as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WorkQueueOptions {
    /// The delay of a message that names none.
    pub delay_seconds: Option<u32>,
    /// The wait of a receive that names none.
    pub wait_seconds: Option<u32>,
    /// The size of the largest message.
    pub max_message_bytes: Option<u32>,
    /// How long a client believes that an unsettled message is kept.
    pub retention_seconds: Option<u32>,
    /// Whether a message's body stands in for a missing deduplication id.
    pub dedups_by_content: Option<bool>,
    /// Whether a deduplication id holds only among messages with one key.
    pub dedups_per_key: Option<bool>,
    /// Whether a client believes that throughput is limited for each key apart.
    pub limits_per_key: Option<bool>,
    /// Whether a client has said that any queue may send its dead letters here.
    pub allows_all_sources: Option<bool>,
}

impl WorkQueueOptions {
    /// These options, with `others` where they are not set.
    #[must_use]
    pub fn or(self, others: Self) -> Self {
        Self {
            delay_seconds: self.delay_seconds.or(others.delay_seconds),
            wait_seconds: self.wait_seconds.or(others.wait_seconds),
            max_message_bytes: self.max_message_bytes.or(others.max_message_bytes),
            retention_seconds: self.retention_seconds.or(others.retention_seconds),
            dedups_by_content: self.dedups_by_content.or(others.dedups_by_content),
            dedups_per_key: self.dedups_per_key.or(others.dedups_per_key),
            limits_per_key: self.limits_per_key.or(others.limits_per_key),
            allows_all_sources: self.allows_all_sources.or(others.allows_all_sources),
        }
    }
}

/// The part of a topic's record that only work queues have.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StoredOptions {
    options: WorkQueueOptions,
    /// The group's lease is the shortest there is, and stands for none at all.
    has_no_lease: bool,
    modified_at: Option<u64>,
    tags: BTreeMap<String, String>,
}

/// A change to a work queue. What is `None` stays as it is, or takes its default on a new one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkQueueSettings {
    /// How long a received message is hidden. It may be zero.
    pub lease: Option<Duration>,
    /// Its target must exist. `Some(None)` lifts the cap.
    pub redrive: Option<Option<Redrive>>,
    /// Whether messages are ordered by key. Only a new queue takes it.
    pub is_ordered: bool,
    /// The endpoint's own.
    pub options: WorkQueueOptions,
    /// Tags to set, or with `None` to remove. A queue has at most 50.
    pub tags: BTreeMap<String, Option<String>>,
}

impl WorkQueueSettings {
    /// Whether it needs the topic's `default` group.
    pub fn changes_group(&self) -> bool {
        self.lease.is_some() || self.redrive.is_some()
    }

    pub(super) fn for_new(&self, name: &TopicName, mut record: Record) -> Result<Record> {
        (record.retention_ms, record.dedup_window_ms) = (0, DEDUP_WINDOW_MS);
        record.ordered = self.is_ordered;
        record
            .requires
            .extend(self.is_ordered.then_some(Feature::Order));
        let group = Group {
            max_deliveries: 0,
            ..record.new_group(name)?
        };
        record.groups.insert(GroupName::default(), group)?;
        let created_at = record.created_at();
        self.applied_to(name, record, created_at)
    }

    pub(super) fn applied_to(
        &self,
        name: &TopicName,
        mut record: Record,
        now: u64,
    ) -> Result<Record> {
        let mut stored = record.work_queue.take().unwrap_or_default();
        stored.options = self.options.or(stored.options);
        self.apply_tags(&mut stored.tags)?;
        if self.changes_group() || self.options != WorkQueueOptions::default() {
            stored.modified_at = Some(now);
        }
        if self.changes_group() {
            let mut group = match record.groups.get(&GroupName::default()) {
                Some(group) => group.clone(),
                None => record.new_group(name)?,
            };
            if let Some(lease) = self.lease {
                stored.has_no_lease = lease.is_zero();
                group.lease_ms = check_lease(lease.max(MIN_LEASE))?;
            }
            match &self.redrive {
                Some(Some(redrive)) if redrive.target == *name => {
                    return Err(Error::invalid("a queue cannot take its own dead letters"));
                }
                Some(Some(redrive)) => {
                    group.max_deliveries = redrive.max_deliveries;
                    group.dead_letter_topic = redrive.target.clone();
                }
                Some(None) => {
                    (group.max_deliveries, group.dead_letter_topic) = (0, name.dead_letter_topic());
                }
                None => {}
            }
            record.groups.insert(GroupName::default(), group)?;
        }
        record.work_queue = Some(stored);
        record.requires.insert(Feature::WorkQueue);
        Ok(record)
    }

    fn apply_tags(&self, tags: &mut BTreeMap<String, String>) -> Result<()> {
        for (key, value) in &self.tags {
            let Some(value) = value else {
                tags.remove(key);
                continue;
            };
            if !(1..=MAX_TAG_KEY_CHARACTERS).contains(&key.chars().count())
                || value.chars().count() > MAX_TAG_VALUE_CHARACTERS
            {
                let rule = "a tag's key has 1 to 128 characters, and its value at most 256";
                return Err(Error::invalid(rule));
            }
            tags.insert(key.clone(), value.clone());
        }
        match tags.len() > MAX_TAGS {
            true => Err(Error::invalid("a queue has at most 50 tags")),
            false => Ok(()),
        }
    }
}

impl WorkQueue {
    /// The topic's name.
    pub fn name(&self) -> &TopicName {
        &self.0.name
    }

    /// Whether messages with one key are received one at a time, in order.
    pub fn is_ordered(&self) -> bool {
        self.0.record.ordered
    }

    /// Whether the topic has its `default` group yet.
    pub fn has_group(&self) -> bool {
        self.group().is_some()
    }

    /// How long a received message is hidden.
    pub fn lease(&self) -> Duration {
        let lease_ms = self.group().map_or(DEFAULT_LEASE_MS, |it| it.lease_ms);
        let lease = Duration::from_millis(lease_ms);
        match lease == MIN_LEASE && self.stored().is_some_and(|it| it.has_no_lease) {
            true => Duration::ZERO,
            false => lease,
        }
    }

    /// `None` if it never gives up on a message.
    pub fn redrive(&self) -> Option<Redrive> {
        let group = self.group().filter(|group| group.max_deliveries > 0)?;
        let target = group.dead_letter_topic.clone();
        Some(Redrive::new(target, group.max_deliveries))
    }

    /// The endpoint's own settings.
    pub fn options(&self) -> WorkQueueOptions {
        self.stored().map(|it| it.options).unwrap_or_default()
    }

    /// Its tags, by key.
    pub fn tags(&self) -> impl Iterator<Item = (&str, &str)> {
        let tags = self.stored().into_iter().flat_map(|stored| &stored.tags);
        tags.map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// When it was made.
    pub fn created_at(&self) -> Timestamp {
        clock::timestamp(self.0.record.created_at())
    }

    /// When its settings, other than tags, were last changed as a work queue's.
    pub fn modified_at(&self) -> Timestamp {
        let modified_at = self.stored().and_then(|stored| stored.modified_at);
        modified_at.map_or(self.created_at(), clock::timestamp)
    }

    pub(crate) fn group(&self) -> Option<&Group> {
        self.0.record.groups.get(&GroupName::default())
    }

    fn stored(&self) -> Option<&StoredOptions> {
        self.0.record.work_queue.as_deref()
    }
}
