//! A stream's settings as JSON, in and out.

use buslane_bus::wire::jetstream::{RetentionPolicy, StorageType};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::words::Words;
use crate::http::{Extensible, Problem, duration};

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

impl Extensible for StreamSettings {}

impl StreamSettings {
    pub(super) fn parse(self) -> Result<buslane_gateway::StreamSettings, Problem> {
        let mut settings = buslane_gateway::StreamSettings::default();
        settings.subjects = self.subjects.unwrap_or_default();
        settings.max_age = duration::parse("max_age", self.max_age.as_deref())?;
        settings.replicas = self.num_replicas.unwrap_or(0);
        settings.retention = RETENTION.parse("retention", self.retention.as_deref())?;
        settings.storage = STORAGE.parse("storage", self.storage.as_deref())?;
        settings.max_messages = self.max_msgs.unwrap_or(0);
        settings.max_bytes = self.max_bytes.unwrap_or(0);
        settings.max_message_size = self.max_msg_size.unwrap_or(0);
        Ok(settings)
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
    pub(super) fn new(name: &str, settings: buslane_gateway::StreamSettings) -> Self {
        Self {
            name: name.to_owned(),
            subjects: settings.subjects,
            retention: RETENTION.show(settings.retention),
            storage: STORAGE.show(settings.storage),
            max_msgs: settings.max_messages,
            max_bytes: settings.max_bytes,
            max_age: duration::show(settings.max_age),
            max_msg_size: settings.max_message_size,
            num_replicas: settings.replicas,
        }
    }
}
