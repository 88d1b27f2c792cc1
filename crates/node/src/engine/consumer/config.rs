//! A consumer's config: its defaults, and which ones are refused.

use buslane_wire::jetstream::{
    AckPolicy, ApiError, ConsumerConfig, DeliverPolicy, ErrorCode as Code, RetentionPolicy,
    StreamConfig, first_in_use,
};
use buslane_wire::{Nanoseconds, subject};

use crate::engine::settings::{self, at_least, first_fault, invalid, pedantic};
use crate::{intake, limits};

/// Fields of NATS for features that this node does not have.
pub(in crate::engine) const UNSUPPORTED: &[&str] = &[
    "direct",
    "priority_groups",
    "priority_policy",
    "priority_timeout",
    "rate_limit_bps",
    "sample_freq",
    "sourcing",
];

const EPHEMERAL_THRESHOLD: Nanoseconds = Nanoseconds::from_seconds(5);

pub(in crate::engine) fn patterns(config: &ConsumerConfig) -> &[String] {
    match config.filter_subject.is_empty() {
        true => &config.filter_subjects,
        false => std::slice::from_ref(&config.filter_subject),
    }
}

/// Fills in the defaults and checks the result.
pub(in crate::engine) fn admit(
    config: &mut ConsumerConfig,
    stream: &StreamConfig,
    is_pedantic: bool,
) -> Result<(), ApiError> {
    if let Some(field) = first_in_use(&config.other) {
        return Err(invalid(format!(
            "consumer setting {field} is not supported"
        )));
    }
    config.other.clear();
    fill(config, stream, is_pedantic)?;
    check_names(config)?;
    check_limits(config, stream)?;
    match config.deliver_subject.is_empty() {
        true => check_pull(config, stream)?,
        false => check_push(config, stream)?,
    }
    check_filters(config)?;
    check_start(config)?;
    first_fault([
        (
            config.flow_control && config.idle_heartbeat.is_zero(),
            Code::FLOW_CONTROL_NEEDS_HEARTBEATS,
        ),
        (
            !config.durable_name.is_empty() && config.durable_name != config.name,
            Code::DURABLE_AND_NAME_MISMATCH,
        ),
        (
            !settings::admit_metadata(&mut config.metadata),
            Code::CONSUMER_METADATA_TOO_LARGE,
        ),
    ])?;
    Ok(())
}

fn fill(
    config: &mut ConsumerConfig,
    stream: &StreamConfig,
    is_pedantic: bool,
) -> Result<(), ApiError> {
    settings::limit(&mut config.max_deliver, "max_deliver", is_pedantic)?;
    let pending = &mut config.max_ack_pending;
    at_least(pending, (-1, -1), "max_ack_pending", is_pedantic)?;
    for (number, field) in [
        (&mut config.max_waiting, "max_waiting"),
        (&mut config.max_batch, "max_batch"),
        (&mut config.max_expires.0, "max_expires"),
        (&mut config.max_bytes, "max_bytes"),
        (&mut config.idle_heartbeat.0, "idle_heartbeat"),
        (&mut config.inactive_threshold.0, "inactive_threshold"),
    ] {
        at_least(number, (0, 0), field, is_pedantic)?;
    }
    let is_acked = config.ack_policy != AckPolicy::None;
    if config.deliver_subject.is_empty() && config.max_waiting == 0 {
        config.max_waiting = 512;
    }
    if is_acked && config.ack_wait.is_zero() {
        config.ack_wait = Nanoseconds::from_seconds(30);
    }
    if let Some(first) = config.backoff.first() {
        if is_pedantic && config.ack_wait != *first {
            return Err(pedantic("first backoff value has to equal batch AckWait"));
        }
        config.ack_wait = *first;
    }
    let (bounds, threshold) = (stream.consumer_limits, &mut config.inactive_threshold.0);
    for (number, bound, field) in [
        (&mut *pending, bounds.max_ack_pending, "max_ack_pending"),
        (threshold, bounds.inactive_threshold.0, "inactive_threshold"),
    ] {
        if *number == 0 && bound > 0 && is_pedantic {
            let text = format!("{field} must be set if it's configured in stream limits");
            return Err(pedantic(text));
        } else if *number == 0 {
            *number = bound.max(0);
        }
    }
    if is_acked && *pending == 0 {
        *pending = 1000;
    }
    Ok(())
}

/// The one default that does not count against the stream's `consumer_limits`.
pub(in crate::engine) fn make_ephemeral_expire(config: &mut ConsumerConfig) {
    if config.durable_name.is_empty() && config.inactive_threshold.is_zero() {
        config.inactive_threshold = EPHEMERAL_THRESHOLD;
    }
}

fn check_names(config: &ConsumerConfig) -> Result<(), ApiError> {
    if !settings::is_valid_name(&config.name) {
        let text = "consumer name can not contain '.', '*', '>', '\\', '/'";
        return Err(invalid(text));
    }
    if config.name.len() > limits::NAME_BYTES {
        return Err(Code::CONSUMER_NAME_TOO_LONG.into());
    }
    Ok(())
}

fn check_limits(config: &ConsumerConfig, stream: &StreamConfig) -> Result<(), ApiError> {
    let steps = config.backoff.len();
    first_fault([
        (config.num_replicas < 0, Code::REPLICAS_NEGATIVE),
        (
            config.backoff.iter().any(|wait| wait.0 < 0),
            Code::BACKOFF_NEGATIVE,
        ),
        (config.ack_wait.0 < 0, Code::ACK_WAIT_NEGATIVE),
        (
            settings::exceeds(steps as u64, config.max_deliver),
            Code::BACKOFF_TOO_LONG,
        ),
        (
            config.description.len() > limits::DESCRIPTION_BYTES,
            Code::CONSUMER_DESCRIPTION_TOO_LONG,
        ),
    ])?;
    if steps.max(config.filter_subjects.len()) > limits::LIST_ITEMS {
        let most = limits::LIST_ITEMS;
        let text = format!("backoff and filter_subjects take at most {most} entries each");
        return Err(invalid(text));
    }
    let bounds = stream.consumer_limits;
    if bounds.max_ack_pending > 0 && config.max_ack_pending > bounds.max_ack_pending {
        let bound = bounds.max_ack_pending;
        let text = format!("consumer max ack pending exceeds system limit of {bound}");
        return Err(Code::MAX_PENDING_EXCESS.because(text));
    }
    if bounds.inactive_threshold.0 > 0 && config.inactive_threshold > bounds.inactive_threshold {
        let bound = bounds.inactive_threshold;
        let text = format!("consumer inactive threshold exceeds system limit of {bound}");
        return Err(Code::INACTIVE_THRESHOLD_EXCESS.because(text));
    }
    Ok(())
}

fn check_push(config: &ConsumerConfig, stream: &StreamConfig) -> Result<(), Code> {
    let to = &config.deliver_subject;
    let mut captured = stream.subjects.iter();
    first_fault([
        (!subject::is_literal(to), Code::DELIVER_WILDCARDS),
        (
            !limits::is_acceptable_pattern(to) || intake::is_service(to),
            Code::INVALID_DELIVER_SUBJECT,
        ),
        (
            captured.any(|pattern| subject::matches(pattern, to)),
            Code::DELIVER_CYCLE,
        ),
        (config.max_waiting != 0, Code::PUSH_MAX_WAITING),
        (
            config.max_ack_pending > 0 && config.ack_policy == AckPolicy::None,
            Code::MAX_PENDING_NEEDS_ACK,
        ),
        (
            (1..Nanoseconds::from_milliseconds(100).0).contains(&config.idle_heartbeat.0),
            Code::SMALL_HEARTBEAT,
        ),
    ])
}

fn check_pull(config: &ConsumerConfig, stream: &StreamConfig) -> Result<(), ApiError> {
    first_fault([
        (
            config.ack_policy == AckPolicy::None && stream.retention == RetentionPolicy::WorkQueue,
            Code::PULL_NEEDS_ACK,
        ),
        (config.idle_heartbeat.0 > 0, Code::HEARTBEAT_NEEDS_PUSH),
        (config.flow_control, Code::FLOW_CONTROL_NEEDS_PUSH),
        (
            (1..Nanoseconds::from_milliseconds(1).0).contains(&config.max_expires.0),
            Code::MAX_EXPIRES_TOO_SMALL,
        ),
    ])?;
    if config.max_waiting > limits::WAITING_PULLS {
        let most = limits::WAITING_PULLS;
        return Err(invalid(format!("max_waiting is at most {most}")));
    }
    Ok(())
}

fn check_filters(config: &ConsumerConfig) -> Result<(), ApiError> {
    let several = &config.filter_subjects;
    first_fault([
        (
            !config.filter_subject.is_empty() && !several.is_empty(),
            Code::BOTH_FILTER_FIELDS,
        ),
        (several.iter().any(String::is_empty), Code::EMPTY_FILTER),
    ])?;
    if !(patterns(config).iter()).all(|pattern| limits::is_acceptable_pattern(pattern)) {
        return Err(invalid("invalid subject"));
    }
    let is_nested =
        |one: &str, other: &str| subject::covers(one, other) || subject::covers(other, one);
    match settings::find_pair(several, is_nested) {
        Some(_) => Err(Code::FILTERS_OVERLAP.into()),
        None => Ok(()),
    }
}

fn check_start(config: &ConsumerConfig) -> Result<(), ApiError> {
    let (has_sequence, has_time) = (config.opt_start_seq > 0, config.opt_start_time.is_some());
    let policy = match config.deliver_policy {
        DeliverPolicy::All => "all",
        DeliverPolicy::Last => "last",
        DeliverPolicy::New => "new",
        DeliverPolicy::ByStartSequence => "by start sequence",
        DeliverPolicy::ByStartTime => "by start time",
        DeliverPolicy::LastPerSubject => "last per subject",
    };
    let fault = match config.deliver_policy {
        DeliverPolicy::ByStartSequence if !has_sequence => "start sequence is not set",
        DeliverPolicy::ByStartTime if !has_time => "start time is not set",
        policy if has_sequence && policy != DeliverPolicy::ByStartSequence => {
            "start sequence is also set"
        }
        policy if has_time && policy != DeliverPolicy::ByStartTime => "start time is also set",
        DeliverPolicy::LastPerSubject if patterns(config).is_empty() => "filter subject is not set",
        _ => return Ok(()),
    };
    let text = format!("consumer delivery policy is deliver {policy}, but optional {fault}");
    Err(Code::INVALID_POLICY.because(text))
}

/// Refuses an update of what is fixed at creation.
pub(in crate::engine) fn check_update(
    old: &ConsumerConfig,
    new: &ConsumerConfig,
) -> Result<(), ApiError> {
    let refuse = |text: String| Code::CONSUMER_CREATE.because(text);
    let fixed = |field| refuse(format!("{field} can not be updated"));
    first_fault([
        (old.deliver_policy != new.deliver_policy, "deliver policy"),
        (old.mem_storage != new.mem_storage, "storage type"),
        (old.opt_start_seq != new.opt_start_seq, "start sequence"),
        (old.opt_start_time != new.opt_start_time, "start time"),
        (old.ack_policy != new.ack_policy, "ack policy"),
        (old.replay_policy != new.replay_policy, "replay policy"),
        (old.idle_heartbeat != new.idle_heartbeat, "heart beats"),
        (old.flow_control != new.flow_control, "flow control"),
    ])
    .map_err(fixed)?;
    match (
        old.deliver_subject.is_empty(),
        new.deliver_subject.is_empty(),
    ) {
        (true, false) => Err(refuse("can not update pull consumer to push based".into())),
        (false, true) => Err(refuse("can not update push consumer to pull based".into())),
        _ if old.max_waiting != new.max_waiting => Err(fixed("max waiting")),
        _ => Ok(()),
    }
}
