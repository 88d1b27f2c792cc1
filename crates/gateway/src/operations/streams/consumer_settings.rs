//! The consumer settings that a tenant may choose and see. Every consumer is durable and pulled.

use buslane_bus::wire::jetstream::{AckPolicy, ConsumerConfig, DeliverPolicy, ReplayPolicy};
use buslane_bus::wire::{Nanoseconds, Timestamp};
use buslane_bus::{Filter, Org, Subject};

use super::fields;
use crate::Refusal;

const DEFAULT_ACK_WAIT: Nanoseconds = Nanoseconds::from_seconds(30);
const DEFAULT_MAX_ACK_PENDING: i64 = 1000;
/// Unsettled deliveries live in the memory that all tenants share.
pub(crate) const HIGHEST_MAX_ACK_PENDING: i64 = 100_000;
const MAX_DESCRIPTION_BYTES: usize = 4096;

/// A consumer's settings. Zero and the empty string mean the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerSettings {
    /// Only messages on this subject, wildcards allowed.
    pub filter_subject: String,
    /// What an ack covers.
    pub ack_policy: AckPolicy,
    /// Where it starts.
    pub deliver_policy: DeliverPolicy,
    /// The start for [`DeliverPolicy::ByStartSequence`].
    pub start_sequence: u64,
    /// The start for [`DeliverPolicy::ByStartTime`].
    pub start_time: Option<Timestamp>,
    /// How long a delivery may stay unacknowledged: 30 s by default.
    pub ack_wait: Nanoseconds,
    /// The most deliveries of one message. Negative, the default, is no limit.
    pub max_deliver: i64,
    /// The most unacknowledged deliveries: 1,000 by default, and 100,000 at most.
    pub max_ack_pending: i64,
    /// How fast stored messages are delivered.
    pub replay_policy: ReplayPolicy,
    /// At most 4,096 bytes.
    pub description: String,
}

impl ConsumerSettings {
    pub(super) fn into_config(
        self,
        org: &Org,
    ) -> Result<(Option<Filter>, ConsumerConfig), Refusal> {
        let filter = fields::optional_filter(org, "filter_subject", &self.filter_subject)?;
        let config = ConsumerConfig {
            ack_policy: self.ack_policy,
            deliver_policy: self.deliver_policy,
            replay_policy: self.replay_policy,
            opt_start_seq: self.start_sequence,
            opt_start_time: self.start_time.filter(|time| *time != Timestamp::NEVER),
            ack_wait: match fields::duration("ack_wait", self.ack_wait)? {
                Nanoseconds::ZERO => DEFAULT_ACK_WAIT,
                given => given,
            },
            max_deliver: fields::limit(self.max_deliver),
            max_ack_pending: match self.max_ack_pending {
                0 => DEFAULT_MAX_ACK_PENDING,
                given @ 1..=HIGHEST_MAX_ACK_PENDING => given,
                _ => HIGHEST_MAX_ACK_PENDING,
            },
            description: self.description,
            ..Default::default()
        };
        check_start(&config, filter.is_some())?;
        if config.description.len() > MAX_DESCRIPTION_BYTES {
            return Err(Refusal::field("description", "at most 4096 bytes"));
        }
        Ok((filter, config))
    }

    pub(super) fn from_config(org: &Org, config: ConsumerConfig) -> Self {
        let filter = Subject::local(org, &config.filter_subject);
        Self {
            filter_subject: filter.unwrap_or_default().to_owned(),
            ack_policy: config.ack_policy,
            deliver_policy: config.deliver_policy,
            start_sequence: config.opt_start_seq,
            start_time: config.opt_start_time,
            ack_wait: config.ack_wait,
            max_deliver: config.max_deliver,
            max_ack_pending: config.max_ack_pending,
            replay_policy: config.replay_policy,
            description: config.description,
        }
    }
}

fn check_start(config: &ConsumerConfig, has_filter: bool) -> Result<(), Refusal> {
    let policy = config.deliver_policy;
    if (policy == DeliverPolicy::ByStartSequence) != (config.opt_start_seq > 0) {
        let rule = "goes with deliver_policy by_start_sequence, and only with it";
        Err(Refusal::field("opt_start_seq", rule))
    } else if (policy == DeliverPolicy::ByStartTime) != config.opt_start_time.is_some() {
        let rule = "goes with deliver_policy by_start_time, and only with it";
        Err(Refusal::field("opt_start_time", rule))
    } else if policy == DeliverPolicy::LastPerSubject && !has_filter {
        let rule = "required by deliver_policy last_per_subject";
        Err(Refusal::field("filter_subject", rule))
    } else {
        Ok(())
    }
}
