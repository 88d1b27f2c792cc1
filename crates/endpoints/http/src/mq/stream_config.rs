//! The stream settings that a tenant may choose and see. Every other JetStream setting keeps its
//! default, because several (mirrors, sources, republishing, transforms) reach other subjects.

use buslane_bus::wire::Nanoseconds;
use buslane_bus::wire::jetstream::{RetentionPolicy, StorageType, StreamConfig};
use buslane_bus::{Filter, Org, Subject, qualify};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Words, duration};
use crate::http::Problem;

const MAX_SUBJECTS: usize = 256;
const SHORTEST_MAX_AGE: Nanoseconds = Nanoseconds::from_milliseconds(100);
const RETENTION: Words<RetentionPolicy> = Words(&[
    ("limits", RetentionPolicy::Limits),
    ("interest", RetentionPolicy::Interest),
    ("workqueue", RetentionPolicy::WorkQueue),
]);
const STORAGE: Words<StorageType> =
    Words(&[("file", StorageType::File), ("memory", StorageType::Memory)]);

/// A stream's settings. Zero and the empty string mean the default.
#[derive(Deserialize, ToSchema)]
pub(super) struct StreamSettings {
    /// 1 to 188 of `A-Z a-z 0-9 _ -`. Required on create; on update the path gives it.
    #[schema(example = "ORDERS")]
    pub(super) name: Option<String>,
    /// What it captures, wildcards allowed. By default, its name.
    #[schema(example = json!(["orders.>"]))]
    pub(super) subjects: Option<Vec<String>>,
    /// `limits` (the default), `interest` or `workqueue`.
    retention: Option<String>,
    /// `file` (the default) or `memory`.
    storage: Option<String>,
    /// Beyond this many messages the oldest are dropped. Negative is no limit.
    max_msgs: Option<i64>,
    /// Beyond this many bytes the oldest messages are dropped. Negative is no limit.
    max_bytes: Option<i64>,
    /// How long a message lives, such as `90m` or `7d`: at least `100ms`. By default, for ever.
    max_age: Option<String>,
    /// The largest message, headers included. Negative is the payload ceiling.
    max_msg_size: Option<i32>,
    /// At most the operator's number of replicas, which is the default.
    num_replicas: Option<i64>,
}

impl StreamSettings {
    pub(super) fn resolve(
        self,
        org: &Org,
        name: &str,
        most_replicas: u8,
    ) -> Result<(Vec<Filter>, StreamConfig), Problem> {
        let given = self.subjects.filter(|subjects| !subjects.is_empty());
        let subjects = subjects(org, &given.unwrap_or_else(|| vec![name.to_owned()]))?;
        let max_age = duration::parse_setting("max_age", self.max_age.as_deref())?;
        if !max_age.is_zero() && max_age < SHORTEST_MAX_AGE {
            return Err(Problem::field("max_age", "zero, or at least 100ms"));
        }
        let num_replicas = self.num_replicas.unwrap_or(0);
        if !(0..=most_replicas.into()).contains(&num_replicas) {
            let rule = format_args!("between 0 and {most_replicas}");
            return Err(Problem::field("num_replicas", rule));
        }
        let config = StreamConfig {
            retention: RETENTION.parse("retention", self.retention.as_deref())?,
            storage: STORAGE.parse("storage", self.storage.as_deref())?,
            max_msgs: self.max_msgs.filter(|limit| *limit > 0).unwrap_or(-1),
            max_bytes: self.max_bytes.filter(|limit| *limit > 0).unwrap_or(-1),
            max_msg_size: self.max_msg_size.filter(|limit| *limit > 0).unwrap_or(-1),
            max_age,
            num_replicas,
            ..Default::default()
        };
        Ok((subjects, config))
    }
}

fn subjects(org: &Org, given: &[String]) -> Result<Vec<Filter>, Problem> {
    if given.len() > MAX_SUBJECTS {
        return Err(Problem::field("subjects", "at most 256; use wildcards"));
    }
    let mut filters: Vec<Filter> = Vec::with_capacity(given.len());
    for (index, subject) in given.iter().enumerate() {
        let field = format!("subjects[{index}]");
        let filter = qualify(org, subject).map_err(|rule| Problem::field(&field, rule))?;
        if let Some(earlier) = filters.iter().position(|earlier| earlier.overlaps(&filter)) {
            return Err(Problem::field(
                &field,
                format_args!("overlaps subjects[{earlier}]"),
            ));
        }
        filters.push(filter);
    }
    Ok(filters)
}

/// Refuses by name what JetStream would refuse with one code and a text that cannot be shown.
pub(super) fn check_change(old: &StreamConfig, new: &StreamConfig) -> Result<(), Problem> {
    let is_work_queue = |config: &StreamConfig| config.retention == RetentionPolicy::WorkQueue;
    if old.storage != new.storage {
        Err(Problem::field("storage", "cannot be changed"))
    } else if is_work_queue(old) != is_work_queue(new) {
        Err(Problem::field(
            "retention",
            "cannot be changed to or from workqueue",
        ))
    } else {
        Ok(())
    }
}

/// A stream's settings, with defaults filled in.
#[derive(Serialize, ToSchema)]
#[schema(as = StreamConfig)]
pub(super) struct ShownStreamConfig {
    name: String,
    subjects: Vec<String>,
    retention: &'static str,
    storage: &'static str,
    max_msgs: i64,
    max_bytes: i64,
    max_age: String,
    max_msg_size: i32,
    num_replicas: i64,
}

impl ShownStreamConfig {
    pub(super) fn new(org: &Org, name: &str, config: &StreamConfig) -> Self {
        let local = |subject: &String| Subject::local(org, subject).map(str::to_owned);
        Self {
            name: name.to_owned(),
            subjects: config.subjects.iter().filter_map(local).collect(),
            retention: RETENTION.show(config.retention),
            storage: STORAGE.show(config.storage),
            max_msgs: config.max_msgs,
            max_bytes: config.max_bytes,
            max_age: duration::show(config.max_age),
            max_msg_size: config.max_msg_size,
            num_replicas: config.num_replicas,
        }
    }
}
