//! The configs and infos of streams and consumers, in both directions.
//!
//! Every field is listed, so that one which is added to the wire types later does not compile until
//! it has been judged. Mirrors, sources, republishing and transforms have no field there: they all
//! reach other places, and are refused with everything else that is unknown and not zero.

use std::collections::BTreeMap;

use buslane_bus::Filter;
use buslane_bus::link::{ClientStream, PushSubject, QueueGroup};
use buslane_bus::wire::jetstream::{
    AckPolicy, ConsumerConfig, ConsumerInfo, ConsumerLimits, ErrorCode as Code, OtherFields,
    StreamConfig, StreamInfo, first_in_use,
};
use buslane_bus::wire::{Nanoseconds, subject};
use buslane_bus::{Org, qualify};

use super::CallError;
use crate::link::names::{Space, Tenant};
use crate::operations::streams::consumer_settings::HIGHEST_MAX_ACK_PENDING;
use crate::operations::streams::fields::MAX_DURATION;
use crate::operations::streams::stream_settings::{self, MAX_SUBJECTS};

const LONGEST_DUPLICATE_WINDOW: Nanoseconds = Nanoseconds::from_seconds(24 * 60 * 60);
const HIGHEST_MAX_WAITING: i64 = 10_000;
/// The longest that a consumer which `consume` has made may be idle.
const LONGEST_IDLE_READER: Nanoseconds = Nanoseconds::from_seconds(60 * 60);
pub(super) const OWN_METADATA: &str = "buslane.";

pub(super) type Push = (Option<PushSubject>, Option<QueueGroup>);

fn invalid(text: impl ToString) -> CallError {
    CallError::new(Code::STREAM_CONFIG, text.to_string())
}

fn refuse_first(faults: &[(bool, &'static str)]) -> Result<(), CallError> {
    (faults.iter().find(|(holds, _)| *holds)).map_or(Ok(()), |(_, text)| Err(invalid(text)))
}

fn refuse_unsupported(kind: &str, other: &OtherFields) -> Result<(), CallError> {
    match first_in_use(other) {
        Some(field) => Err(invalid(format!(
            "{kind} setting {field:.64} is not supported"
        ))),
        None => Ok(()),
    }
}

fn tenants_metadata(mut metadata: BTreeMap<String, String>) -> BTreeMap<String, String> {
    metadata.retain(|name, _| !name.starts_with("_nats.") && !name.starts_with(OWN_METADATA));
    metadata
}

/// The settings that name nothing, and so are the same on both sides.
fn plain_stream_settings(config: StreamConfig) -> StreamConfig {
    StreamConfig {
        name: String::new(),
        subjects: Vec::new(),
        first_seq: 0,
        consumer_limits: ConsumerLimits::default(),
        other: OtherFields::new(),
        metadata: tenants_metadata(config.metadata),
        description: config.description,
        retention: config.retention,
        max_consumers: config.max_consumers,
        max_msgs: config.max_msgs,
        max_bytes: config.max_bytes,
        max_age: config.max_age,
        max_msgs_per_subject: config.max_msgs_per_subject,
        max_msg_size: config.max_msg_size,
        discard: config.discard,
        storage: config.storage,
        num_replicas: config.num_replicas,
        no_ack: config.no_ack,
        duplicate_window: config.duplicate_window,
        compression: config.compression,
        allow_direct: config.allow_direct,
        mirror_direct: config.mirror_direct,
        discard_new_per_subject: config.discard_new_per_subject,
        sealed: config.sealed,
        deny_delete: config.deny_delete,
        deny_purge: config.deny_purge,
        allow_rollup_hdrs: config.allow_rollup_hdrs,
        allow_msg_ttl: config.allow_msg_ttl,
        subject_delete_marker_ttl: config.subject_delete_marker_ttl,
    }
}

/// A client's config for the bus, and the subjects that go with it.
pub(in crate::link) fn stream_config(
    tenant: &Tenant,
    stream: &ClientStream,
    mut config: StreamConfig,
    max_replicas: u8,
) -> Result<(Vec<Filter>, StreamConfig), CallError> {
    if config.name != stream.name() {
        return Err(Code::STREAM_MISMATCH.into());
    }
    let is_pedantic = config.other.remove("pedantic") == Some(true.into());
    refuse_unsupported("stream", &config.other)?;
    refuse_first(&[
        (
            config.first_seq != 0,
            "stream setting first_seq is not supported",
        ),
        (
            config.consumer_limits != ConsumerLimits::default(),
            "stream setting consumer_limits is not supported",
        ),
        (
            config.duplicate_window > LONGEST_DUPLICATE_WINDOW,
            "duplicate_window is at most a day",
        ),
        (
            config.max_age.max(config.subject_delete_marker_ttl) > MAX_DURATION,
            "max_age and subject_delete_marker_ttl are at most 100 years",
        ),
    ])?;
    if config.num_replicas > max_replicas.into() {
        let text = format!("num_replicas is at most {max_replicas}");
        return Err(CallError::new(Code::REPLICAS_UNSUPPORTED, text));
    }
    let mut given = std::mem::take(&mut config.subjects);
    let subjects = match stream.fixed_subjects() {
        Some(fixed) => {
            refuse_first(&[(config.no_ack, "a bucket cannot have no_ack")])?;
            given.sort_unstable();
            if given != fixed {
                let (name, fixed) = (stream.name(), fixed.join(" and "));
                return Err(invalid(format!(
                    "{name} is a bucket, whose subjects are {fixed}"
                )));
            }
            (fixed.iter().map(|subject| stream.filter(subject))).collect::<Result<_, _>>()?
        }
        None => {
            given.extend(given.is_empty().then(|| stream.name().to_owned()));
            (given.iter()).try_for_each(|subject| tenant.access.check_prefix(subject))?;
            if let Some(subject) = given.iter().find(|it| tenant.space(it) == Space::Reserved) {
                return Err(invalid(format!(
                    "{subject:.256} is reserved, and no stream captures it"
                )));
            }
            stream_settings::subjects(&tenant.org, &given).map_err(invalid)?
        }
    };
    let mut config = plain_stream_settings(config);
    (config.other).extend(is_pedantic.then(|| ("pedantic".to_owned(), true.into())));
    Ok((subjects, config))
}

pub(in crate::link) fn stream_info(
    org: &Org,
    stream: &ClientStream,
    mut info: StreamInfo,
) -> StreamInfo {
    let subjects = info.config.subjects.iter();
    let subjects = subjects
        .filter_map(|subject| stream.local_filter(subject))
        .collect();
    let counts = std::mem::take(&mut info.state.subjects).into_iter();
    let local = |(subject, count): (String, u64)| {
        Some((
            ClientStream::local_subject(org, &subject)?.into_owned(),
            count,
        ))
    };
    info.state.subjects = counts.filter_map(local).collect();
    StreamInfo {
        config: StreamConfig {
            name: stream.name().to_owned(),
            subjects,
            ..plain_stream_settings(info.config)
        },
        created: info.created,
        state: info.state,
        ts: info.ts,
    }
}

fn plain_consumer_settings(config: ConsumerConfig) -> ConsumerConfig {
    ConsumerConfig {
        filter_subject: String::new(),
        filter_subjects: Vec::new(),
        deliver_subject: String::new(),
        deliver_group: String::new(),
        other: OtherFields::new(),
        metadata: tenants_metadata(config.metadata),
        durable_name: config.durable_name,
        name: config.name,
        description: config.description,
        deliver_policy: config.deliver_policy,
        opt_start_seq: config.opt_start_seq,
        opt_start_time: config.opt_start_time,
        ack_policy: config.ack_policy,
        ack_wait: config.ack_wait,
        max_deliver: config.max_deliver,
        backoff: config.backoff,
        replay_policy: config.replay_policy,
        max_waiting: config.max_waiting,
        max_ack_pending: config.max_ack_pending,
        flow_control: config.flow_control,
        headers_only: config.headers_only,
        max_batch: config.max_batch,
        max_expires: config.max_expires,
        max_bytes: config.max_bytes,
        idle_heartbeat: config.idle_heartbeat,
        inactive_threshold: config.inactive_threshold,
        num_replicas: config.num_replicas,
        mem_storage: config.mem_storage,
        pause_until: config.pause_until,
    }
}

/// Whether a consumer only reads, as a watch does, and goes away by itself.
pub(super) fn is_reader(config: &ConsumerConfig) -> bool {
    config.durable_name.is_empty()
        && config.ack_policy == AckPolicy::None
        && config.inactive_threshold <= LONGEST_IDLE_READER
        && config
            .pause_until
            .is_none_or(|time| time == Default::default())
}

/// A client's config for the bus, and where it pushes to.
pub(in crate::link) fn consumer_config(
    tenant: &Tenant,
    stream: &ClientStream,
    config: ConsumerConfig,
    max_replicas: u8,
) -> Result<(ConsumerConfig, Push), CallError> {
    refuse_unsupported("consumer", &config.other)?;
    let durations = [
        config.ack_wait,
        config.max_expires,
        config.idle_heartbeat,
        config.inactive_threshold,
    ];
    refuse_first(&[
        (
            config.max_waiting > HIGHEST_MAX_WAITING,
            "max_waiting is at most 10000",
        ),
        (
            config.filter_subjects.len().max(config.backoff.len()) > MAX_SUBJECTS,
            "backoff and filter_subjects take at most 256 entries each",
        ),
        (
            durations
                .iter()
                .chain(&config.backoff)
                .any(|it| *it > MAX_DURATION),
            "a consumer's durations are at most 100 years",
        ),
    ])?;
    if config.num_replicas > max_replicas.into() {
        return Err(Code::REPLICAS_UNSUPPORTED.into());
    }
    // An empty entry is left for the broker to refuse.
    let map = |name: &String| match name.is_empty() {
        true => Ok(String::new()),
        false => stream.filter(name).map(String::from).map_err(invalid),
    };
    let filter_subject = map(&config.filter_subject)?;
    let filter_subjects = config
        .filter_subjects
        .iter()
        .map(map)
        .collect::<Result<_, _>>()?;
    let push = (
        deliver_subject(tenant, &config.deliver_subject)?,
        deliver_group(tenant, &config.deliver_group)?,
    );
    let max_ack_pending = match config.max_ack_pending {
        ..0 if config.ack_policy != AckPolicy::None => HIGHEST_MAX_ACK_PENDING,
        given => given.min(HIGHEST_MAX_ACK_PENDING),
    };
    let config = ConsumerConfig {
        filter_subject,
        filter_subjects,
        max_ack_pending,
        ..plain_consumer_settings(config)
    };
    Ok((config, push))
}

fn deliver_subject(tenant: &Tenant, name: &str) -> Result<Option<PushSubject>, CallError> {
    if name.is_empty() {
        return Ok(None);
    } else if !subject::is_literal(name) {
        return Err(Code::DELIVER_WILDCARDS.into());
    }
    let subject = qualify(&tenant.org, name).map_err(|_| Code::INVALID_DELIVER_SUBJECT)?;
    tenant.check_reply(name)?;
    Ok(Some(subject))
}

fn deliver_group(tenant: &Tenant, name: &str) -> Result<Option<QueueGroup>, CallError> {
    (!name.is_empty())
        .then(|| qualify(&tenant.org, name).map_err(invalid))
        .transpose()
}

pub(in crate::link) fn consumer_info(
    org: &Org,
    stream: &ClientStream,
    info: ConsumerInfo,
) -> ConsumerInfo {
    let config = &info.config;
    let deliver_subject = PushSubject::local(org, &config.deliver_subject);
    let filters = config.filter_subjects.iter();
    ConsumerInfo {
        stream_name: stream.name().to_owned(),
        push_bound: info.push_bound && deliver_subject.is_some(),
        config: ConsumerConfig {
            filter_subject: stream
                .local_filter(&config.filter_subject)
                .unwrap_or_default(),
            filter_subjects: filters
                .filter_map(|filter| stream.local_filter(filter))
                .collect(),
            deliver_subject: deliver_subject.unwrap_or_default().to_owned(),
            deliver_group: QueueGroup::local(org, &config.deliver_group)
                .unwrap_or_default()
                .to_owned(),
            ..plain_consumer_settings(info.config)
        },
        name: info.name,
        created: info.created,
        delivered: info.delivered,
        ack_floor: info.ack_floor,
        num_ack_pending: info.num_ack_pending,
        num_redelivered: info.num_redelivered,
        num_waiting: info.num_waiting,
        num_pending: info.num_pending,
        paused: info.paused,
        pause_remaining: info.pause_remaining,
        ts: info.ts,
    }
}
