//! A trigger as its owner gives it and reads it back.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use buslane_bus::wire::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::{Error, Result};
use crate::{GroupName, MessageFilter, StartAt, TopicName};

/// A trigger's name: 1 to 64 of `A-Z a-z 0-9 _ -`. By default it also names the trigger's group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TriggerName(pub(super) GroupName);

impl TriggerName {
    /// Checks a name.
    pub fn new(name: &str) -> Result<Self> {
        // It is one token of its record's key, so unlike a group's name it has no dot.
        let group = GroupName::new(name).ok().filter(|_| !name.contains('.'));
        let rule = || Error::invalid("a trigger name is 1 to 64 of A-Z a-z 0-9 _ -");
        group.map(Self).ok_or_else(rule)
    }

    /// The name as it was given.
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

impl fmt::Display for TriggerName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// What a run is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = QueueTargetKind)]
#[non_exhaustive]
pub enum TargetKind {
    /// One signed `POST` of the message.
    Webhook,
    /// One workflow run on an OpenWOP host.
    OpenWop,
}

/// Who settles a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = QueueSettle)]
#[non_exhaustive]
pub enum Settle {
    /// The trigger acks it once the target has accepted it.
    #[default]
    Auto,
    /// The run acks, nacks, extends or dead-letters it.
    Manual,
}

/// Where runs are started. Credentials that are left out of a change are kept, as long as the kind
/// and the URL's scheme, host and port stay the same.
#[derive(Clone, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = QueueTarget)]
#[non_exhaustive]
pub struct Target {
    /// What a run is.
    pub kind: TargetKind,
    /// The webhook's URL, or the root of the OpenWOP host.
    pub url: String,
    /// For a webhook: sent with every call, and never shown again.
    pub headers: Option<BTreeMap<String, String>>,
    /// For an OpenWOP host: a key that may create runs. It is never shown again.
    pub api_key: Option<String>,
    /// For an OpenWOP host: the workflow to run.
    pub workflow_id: Option<String>,
}

impl Target {
    /// A target that has only a URL.
    pub fn new(kind: TargetKind, url: impl Into<String>) -> Self {
        Self {
            kind,
            url: url.into(),
            headers: None,
            api_key: None,
            workflow_id: None,
        }
    }
}

/// A change to a trigger. What is `None` stays as it is, or takes its default on a new trigger.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct TriggerSettings {
    /// The topic to take messages from. A new trigger needs one.
    pub topic: Option<TopicName>,
    /// The group to take them through: the trigger's name.
    pub consumer_group: Option<GroupName>,
    /// Where runs are started. A new trigger needs one.
    pub target: Option<Target>,
    /// How many runs it has at once: 8, up to 1000.
    pub concurrency: Option<usize>,
    /// How long a call may take: 30 s, up to an hour.
    pub timeout: Option<Duration>,
    /// The wait before the first retry: one second. It doubles with each, up to an hour.
    pub backoff: Option<Duration>,
    /// Who settles a message.
    pub settle: Option<Settle>,
    /// Whether it leaves new messages in the group.
    pub paused: Option<bool>,
    /// Where its group begins, if the trigger makes that. It is fixed until the group changes.
    pub start_at: Option<StartAt>,
    /// The messages that it runs for. This sets its group's filter, and `Some(None)` removes that.
    pub filter: Option<Option<MessageFilter>>,
}

/// How a trigger is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = QueueTriggerState)]
#[non_exhaustive]
pub enum TriggerState {
    /// Its last call succeeded, or it has made none.
    #[default]
    Active,
    /// Its owner has paused it.
    Paused,
    /// Its last call failed.
    Failing,
    /// It is misconfigured. Its messages are kept, and no delivery is counted.
    Blocked,
}

/// A target without its credentials.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = QueueTargetInfo)]
#[non_exhaustive]
pub struct TargetInfo {
    /// What a run is.
    pub kind: TargetKind,
    /// As it was given. Empty if it was stored under another signing key.
    pub url: String,
    /// The workflow that an OpenWOP host runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workflow_id: Option<String>,
    /// The names of the headers that a webhook is sent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub header_names: Vec<String>,
}

/// A trigger's settings and state.
#[derive(Clone, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = QueueTrigger)]
#[non_exhaustive]
pub struct TriggerInfo {
    /// Its name.
    #[schema(value_type = String)]
    pub name: TriggerName,
    /// The topic that it takes messages from.
    #[schema(value_type = String)]
    pub topic: TopicName,
    /// The group that it takes them through.
    #[schema(value_type = String)]
    pub consumer_group: GroupName,
    /// Where it starts runs.
    pub target: TargetInfo,
    /// How many runs it has at once.
    pub concurrency: usize,
    /// How long a call may take.
    pub timeout_ms: u64,
    /// The wait before the first retry.
    pub backoff_ms: u64,
    /// Who settles a message.
    pub settle: Settle,
    /// Whether it leaves new messages in the group.
    pub paused: bool,
    /// Where a group that it makes begins.
    pub start_at: StartAt,
    /// The filter that it was given for its group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<MessageFilter>,
    /// How it is doing.
    pub state: TriggerState,
    /// How many of its calls have started a run.
    pub successes: u64,
    /// How many have not.
    pub failures: u64,
    /// The latest failure with this target. It never quotes an answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// When that was.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_error_at: Option<Timestamp>,
    /// The key of a webhook's signatures. Only the change that made it shows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

/// One page of an org's triggers.
#[derive(Clone, PartialEq, Eq, Serialize, ToSchema)]
#[schema(as = QueueTriggerList)]
#[non_exhaustive]
pub struct TriggerList {
    /// This page, sorted by name.
    pub triggers: Vec<TriggerInfo>,
    /// How many there are in all.
    pub total: usize,
}
