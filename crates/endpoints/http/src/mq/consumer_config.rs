//! A consumer's settings as JSON, in and out.

use buslane_bus::wire::jetstream::{AckPolicy, DeliverPolicy, ReplayPolicy};
use buslane_gateway::Consumer;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::words::{Words, non_empty};
use crate::http::{Extensible, Problem, duration};

const ACK: Words<AckPolicy> = Words(&[
    ("explicit", AckPolicy::Explicit),
    ("all", AckPolicy::All),
    ("none", AckPolicy::None),
]);
const DELIVER: Words<DeliverPolicy> = Words(&[
    ("all", DeliverPolicy::All),
    ("last", DeliverPolicy::Last),
    ("new", DeliverPolicy::New),
    ("by_start_sequence", DeliverPolicy::ByStartSequence),
    ("by_start_time", DeliverPolicy::ByStartTime),
    ("last_per_subject", DeliverPolicy::LastPerSubject),
]);
const REPLAY: Words<ReplayPolicy> = Words(&[
    ("instant", ReplayPolicy::Instant),
    ("original", ReplayPolicy::Original),
]);

/// A consumer's settings. Zero and the empty string mean the default.
#[derive(Deserialize, ToSchema)]
pub(super) struct ConsumerSettings {
    /// 1 to 255 of `A-Z a-z 0-9 _ -`.
    #[schema(value_type = String, required, example = "billing")]
    durable_name: Option<String>,
    /// Only messages on this subject, wildcards allowed.
    filter_subject: Option<String>,
    /// `explicit` (the default), `all` or `none`.
    ack_policy: Option<String>,
    /// `all` (the default), `last`, `new`, `by_start_sequence`, `by_start_time` or
    /// `last_per_subject`.
    deliver_policy: Option<String>,
    /// The start for `by_start_sequence`.
    opt_start_seq: Option<u64>,
    /// The start for `by_start_time`.
    #[schema(format = DateTime)]
    opt_start_time: Option<String>,
    /// How long a delivery may stay unacknowledged: `30s` by default.
    ack_wait: Option<String>,
    /// The most deliveries of one message. Negative, the default, is no limit.
    max_deliver: Option<i64>,
    /// The most unacknowledged deliveries, and so the largest pull: 1000 by default.
    max_ack_pending: Option<i64>,
    /// `instant` (the default) or `original`.
    replay_policy: Option<String>,
    /// At most 4096 bytes.
    description: Option<String>,
}

impl Extensible for ConsumerSettings {}

impl ConsumerSettings {
    /// The consumer's name, and the rest.
    pub(super) fn parse(self) -> Result<(String, buslane_gateway::ConsumerSettings), Problem> {
        let mut settings = buslane_gateway::ConsumerSettings::default();
        settings.filter_subject = self.filter_subject.unwrap_or_default();
        let start_time = non_empty(self.opt_start_time.as_deref()).map(str::parse);
        settings.start_time =
            (start_time.transpose()).map_err(|rule| Problem::field("opt_start_time", rule))?;
        settings.start_sequence = self.opt_start_seq.unwrap_or(0);
        settings.ack_policy = ACK.parse("ack_policy", self.ack_policy.as_deref())?;
        settings.deliver_policy =
            DELIVER.parse("deliver_policy", self.deliver_policy.as_deref())?;
        settings.replay_policy = REPLAY.parse("replay_policy", self.replay_policy.as_deref())?;
        settings.ack_wait = duration::parse("ack_wait", self.ack_wait.as_deref())?;
        settings.max_deliver = self.max_deliver.unwrap_or(0);
        settings.max_ack_pending = self.max_ack_pending.unwrap_or(0);
        settings.description = self.description.unwrap_or_default();
        Ok((self.durable_name.unwrap_or_default(), settings))
    }
}

/// A consumer's settings, with defaults filled in.
#[derive(Serialize, ToSchema)]
#[schema(as = ConsumerConfig)]
pub(super) struct ShownConsumerConfig {
    durable_name: String,
    filter_subject: String,
    /// Only on a consumer that a NATS client has given a list of filters.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    filter_subjects: Vec<String>,
    ack_policy: &'static str,
    deliver_policy: &'static str,
    opt_start_seq: u64,
    #[schema(format = DateTime, required)]
    opt_start_time: Option<String>,
    ack_wait: String,
    max_deliver: i64,
    max_ack_pending: i64,
    replay_policy: &'static str,
    description: String,
}

impl ShownConsumerConfig {
    pub(super) fn new(consumer: &Consumer) -> Self {
        let settings = &consumer.settings;
        Self {
            durable_name: match consumer.is_durable {
                true => consumer.name.clone(),
                false => String::new(),
            },
            filter_subject: settings.filter_subject.clone(),
            filter_subjects: consumer.filter_subjects.clone(),
            ack_policy: ACK.show(settings.ack_policy),
            deliver_policy: DELIVER.show(settings.deliver_policy),
            opt_start_seq: settings.start_sequence,
            opt_start_time: settings.start_time.map(|time| time.to_string()),
            ack_wait: duration::show(settings.ack_wait),
            max_deliver: settings.max_deliver,
            max_ack_pending: settings.max_ack_pending,
            replay_policy: REPLAY.show(settings.replay_policy),
            description: settings.description.clone(),
        }
    }
}
