//! The stream settings that a tenant may choose and see over HTTP. No other JetStream setting is
//! taken from it, because several (mirrors, sources, republishing, transforms) name other subjects.

use buslane_bus::wire::Nanoseconds;
use buslane_bus::wire::jetstream::{RetentionPolicy, StorageType, StreamConfig};
use buslane_bus::{Filter, Org, Subject};

use super::fields;
use crate::Refusal;

pub(crate) const MAX_SUBJECTS: usize = 256;
const DEFAULT_WINDOW: Nanoseconds = Nanoseconds::from_seconds(120);
const SHORTEST_MAX_AGE: Nanoseconds = Nanoseconds::from_milliseconds(100);

/// A stream's settings. For a limit, zero and less mean none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamSettings {
    /// What it captures, wildcards allowed. If empty, its name.
    pub subjects: Vec<String>,
    /// When a message is removed.
    pub retention: RetentionPolicy,
    /// Where messages live.
    pub storage: StorageType,
    /// Beyond this many messages the oldest are dropped.
    pub max_messages: i64,
    /// Beyond this many bytes the oldest messages are dropped.
    pub max_bytes: i64,
    /// How long a message lives: zero is for ever, and otherwise at least 100 ms.
    pub max_age: Nanoseconds,
    /// The largest message, headers included.
    pub max_message_size: i32,
    /// At most the operator's number of replicas, for which zero stands.
    pub replicas: i64,
}

impl StreamSettings {
    pub(super) fn into_config(
        mut self,
        org: &Org,
        name: &str,
        max_replicas: u8,
    ) -> Result<(Vec<Filter>, StreamConfig), Refusal> {
        if self.subjects.is_empty() {
            self.subjects.push(name.to_owned());
        }
        let subjects = subjects(org, &self.subjects)?;
        let max_age = fields::duration("max_age", self.max_age)?;
        if !max_age.is_zero() && max_age < SHORTEST_MAX_AGE {
            return Err(Refusal::field("max_age", "zero, or at least 100ms"));
        }
        if !(0..=max_replicas.into()).contains(&self.replicas) {
            let rule = format_args!("between 0 and {max_replicas}");
            return Err(Refusal::field("num_replicas", rule));
        }
        let config = StreamConfig {
            retention: self.retention,
            storage: self.storage,
            max_msgs: fields::limit(self.max_messages),
            max_bytes: fields::limit(self.max_bytes),
            max_msg_size: fields::limit(self.max_message_size),
            max_age,
            num_replicas: self.replicas,
            ..Default::default()
        };
        Ok((subjects, config))
    }

    pub(super) fn from_config(org: &Org, config: &StreamConfig) -> Self {
        let local = |subject: &String| Subject::local(org, subject).map(str::to_owned);
        Self {
            subjects: config.subjects.iter().filter_map(local).collect(),
            retention: config.retention,
            storage: config.storage,
            max_messages: config.max_msgs,
            max_bytes: config.max_bytes,
            max_age: config.max_age,
            max_message_size: config.max_msg_size,
            replicas: config.num_replicas,
        }
    }
}

pub(crate) fn subjects(org: &Org, given: &[String]) -> Result<Vec<Filter>, Refusal> {
    if given.len() > MAX_SUBJECTS {
        return Err(Refusal::field("subjects", "at most 256; use wildcards"));
    }
    let mut filters: Vec<Filter> = Vec::with_capacity(given.len());
    for (index, subject) in given.iter().enumerate() {
        let field = format!("subjects[{index}]");
        let filter = fields::filter(org, &field, subject)?;
        if let Some(earlier) = filters.iter().position(|earlier| earlier.overlaps(&filter)) {
            let rule = format_args!("overlaps subjects[{earlier}]");
            return Err(Refusal::field(&field, rule));
        }
        filters.push(filter);
    }
    Ok(filters)
}

/// An update leaves as they are the settings that only a NATS client can choose.
pub(super) fn keep_other_settings(old: &StreamConfig, new: StreamConfig) -> StreamConfig {
    // The default window follows `max_age`, and no window may exceed that.
    let within = |window: Nanoseconds, age: Nanoseconds| {
        if age.is_zero() {
            window
        } else {
            window.min(age)
        }
    };
    let is_default = old.duplicate_window == within(DEFAULT_WINDOW, old.max_age);
    StreamConfig {
        retention: new.retention,
        storage: new.storage,
        max_msgs: new.max_msgs,
        max_bytes: new.max_bytes,
        max_msg_size: new.max_msg_size,
        max_age: new.max_age,
        num_replicas: new.num_replicas,
        duplicate_window: match is_default {
            true => Nanoseconds::ZERO,
            false => within(old.duplicate_window, new.max_age),
        },
        other: new.other,
        ..old.clone()
    }
}

/// Refuses by name what JetStream would refuse with one code and a text that cannot be shown.
pub(super) fn check_change(old: &StreamConfig, new: &StreamConfig) -> Result<(), Refusal> {
    let is_work_queue = |config: &StreamConfig| config.retention == RetentionPolicy::WorkQueue;
    if old.storage != new.storage {
        Err(Refusal::field("storage", "cannot be changed"))
    } else if is_work_queue(old) != is_work_queue(new) {
        let rule = "cannot be changed to or from workqueue";
        Err(Refusal::field("retention", rule))
    } else {
        Ok(())
    }
}
