//! The consumer settings that a tenant may choose and see. Every consumer is durable and pulled.

use buslane_bus::wire::jetstream::{AckPolicy, ConsumerConfig, DeliverPolicy, ReplayPolicy};
use buslane_bus::wire::{Nanoseconds, Timestamp};
use buslane_bus::{ConsumerName, Filter, Org, Subject};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Words, duration, non_empty};
use crate::http::Problem;

const DEFAULT_ACK_WAIT: Nanoseconds = Nanoseconds::from_seconds(30);
const DEFAULT_MAX_ACK_PENDING: i64 = 1000;
/// Unsettled deliveries live in the memory that all tenants share.
const MOST_ACK_PENDING: i64 = 100_000;
const MAX_DESCRIPTION_BYTES: usize = 4096;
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

impl ConsumerSettings {
    pub(super) fn resolve(
        self,
        org: &Org,
    ) -> Result<(ConsumerName, Option<Filter>, ConsumerConfig), Problem> {
        let name = ConsumerName::new(self.durable_name.as_deref().unwrap_or_default())
            .map_err(|rule| Problem::field("durable_name", rule))?;
        let filter = super::filter(org, "filter_subject", self.filter_subject.as_deref())?;
        let start_time = non_empty(self.opt_start_time.as_deref()).map(str::parse);
        let start_time =
            (start_time.transpose()).map_err(|rule| Problem::field("opt_start_time", rule))?;
        let config = ConsumerConfig {
            ack_policy: ACK.parse("ack_policy", self.ack_policy.as_deref())?,
            deliver_policy: DELIVER.parse("deliver_policy", self.deliver_policy.as_deref())?,
            replay_policy: REPLAY.parse("replay_policy", self.replay_policy.as_deref())?,
            opt_start_seq: self.opt_start_seq.unwrap_or(0),
            opt_start_time: start_time.filter(|time| *time != Timestamp::NEVER),
            ack_wait: match duration::parse_setting("ack_wait", self.ack_wait.as_deref())? {
                Nanoseconds::ZERO => DEFAULT_ACK_WAIT,
                given => given,
            },
            max_deliver: self.max_deliver.filter(|most| *most > 0).unwrap_or(-1),
            max_ack_pending: match self.max_ack_pending.unwrap_or(0) {
                0 => DEFAULT_MAX_ACK_PENDING,
                given @ 1..=MOST_ACK_PENDING => given,
                _ => MOST_ACK_PENDING,
            },
            description: self.description.unwrap_or_default(),
            ..Default::default()
        };
        check_start(&config, filter.is_some())?;
        if config.description.len() > MAX_DESCRIPTION_BYTES {
            return Err(Problem::field("description", "at most 4096 bytes"));
        }
        Ok((name, filter, config))
    }
}

fn check_start(config: &ConsumerConfig, has_filter: bool) -> Result<(), Problem> {
    let policy = config.deliver_policy;
    let (field, rule) = if (policy == DeliverPolicy::ByStartSequence) != (config.opt_start_seq > 0)
    {
        (
            "opt_start_seq",
            "goes with deliver_policy by_start_sequence, and only with it",
        )
    } else if (policy == DeliverPolicy::ByStartTime) != config.opt_start_time.is_some() {
        (
            "opt_start_time",
            "goes with deliver_policy by_start_time, and only with it",
        )
    } else if policy == DeliverPolicy::LastPerSubject && !has_filter {
        (
            "filter_subject",
            "required by deliver_policy last_per_subject",
        )
    } else {
        return Ok(());
    };
    Err(Problem::field(field, rule))
}

/// A consumer's settings, with defaults filled in.
#[derive(Serialize, ToSchema)]
#[schema(as = ConsumerConfig)]
pub(super) struct ShownConsumerConfig {
    durable_name: String,
    filter_subject: String,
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
    pub(super) fn new(org: &Org, config: ConsumerConfig) -> Self {
        let filter = Subject::local(org, &config.filter_subject);
        Self {
            durable_name: config.durable_name,
            filter_subject: filter.unwrap_or_default().to_owned(),
            ack_policy: ACK.show(config.ack_policy),
            deliver_policy: DELIVER.show(config.deliver_policy),
            opt_start_seq: config.opt_start_seq,
            opt_start_time: config.opt_start_time.map(|time| time.to_string()),
            ack_wait: duration::show(config.ack_wait),
            max_deliver: config.max_deliver,
            max_ack_pending: config.max_ack_pending,
            replay_policy: REPLAY.show(config.replay_policy),
            description: config.description,
        }
    }
}
