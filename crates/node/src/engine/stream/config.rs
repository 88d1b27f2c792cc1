//! A stream's config: its defaults, and which ones are refused.

use buslane_wire::jetstream::{
    ApiError, DiscardPolicy, ErrorCode, RetentionPolicy, StreamConfig, first_in_use,
};
use buslane_wire::{Nanoseconds, subject};

use crate::engine::settings::{self, first_fault, invalid, pedantic};
use crate::limits;

/// Fields of NATS for features that this node does not have.
pub(in crate::engine) const UNSUPPORTED: &[&str] = &[
    "allow_atomic",
    "allow_batched",
    "allow_msg_counter",
    "allow_msg_schedules",
    "mirror",
    "persist_mode",
    "placement",
    "republish",
    "sources",
    "subject_transform",
    "template_owner",
];

const SHORTEST_AGE: Nanoseconds = Nanoseconds::from_milliseconds(100);
const DEFAULT_WINDOW: Nanoseconds = Nanoseconds::from_seconds(120);

/// Fills in the defaults and checks the result.
pub(in crate::engine) fn admit(
    config: &mut StreamConfig,
    is_pedantic: bool,
) -> Result<(), ApiError> {
    if let Some(field) = first_in_use(&config.other) {
        return Err(invalid(format!("stream setting {field} is not supported")));
    }
    config.other.clear();
    check_texts(config)?;
    fill_limits(config, is_pedantic)?;
    fill_times(config, is_pedantic)?;
    fill_features(config, is_pedantic)?;
    if config.subjects.is_empty() {
        config.subjects.push(config.name.clone());
    }
    check_subjects(config)?;
    if config.num_replicas > 1 {
        return Err(ErrorCode::REPLICAS_UNSUPPORTED.into());
    }
    Ok(())
}

fn check_texts(config: &mut StreamConfig) -> Result<(), ApiError> {
    first_fault([
        (
            !settings::is_valid_name(&config.name),
            "stream name is required and can not contain '.', '*', '>', '\\', '/'",
        ),
        (
            config.name.len() > limits::NAME_BYTES,
            "stream name is too long, maximum allowed is 255",
        ),
        (
            config.description.len() > limits::DESCRIPTION_BYTES,
            "stream description is too long, maximum allowed is 4096",
        ),
        (
            !settings::admit_metadata(&mut config.metadata),
            "stream metadata exceeds maximum size of 131072 bytes",
        ),
    ])
    .map_err(invalid)
}

fn fill_limits(config: &mut StreamConfig, is_pedantic: bool) -> Result<(), ApiError> {
    match config.num_replicas {
        ..0 => return Err(ErrorCode::REPLICAS_NEGATIVE.into()),
        0 => config.num_replicas = 1,
        6.. => return Err(invalid("maximum replicas is 5")),
        _ => {}
    }
    let mut max_msg_size = i64::from(config.max_msg_size);
    for (number, field) in [
        (&mut config.max_msgs, "max_msgs"),
        (&mut config.max_msgs_per_subject, "max_msgs_per_subject"),
        (&mut config.max_bytes, "max_bytes"),
        (&mut max_msg_size, "max_msg_size"),
        (&mut config.max_consumers, "max_consumers"),
    ] {
        settings::limit(number, field, is_pedantic)?;
    }
    config.max_msg_size = max_msg_size as i32;
    match config.first_seq > limits::LARGEST_SEQUENCE {
        true => Err(invalid("first_seq is at most 2^62")),
        false => Ok(()),
    }
}

fn fill_times(config: &mut StreamConfig, is_pedantic: bool) -> Result<(), ApiError> {
    let is_too_short = |time: Nanoseconds| (1..SHORTEST_AGE.0).contains(&time.0);
    let (age, window) = (config.max_age, &mut config.duplicate_window);
    first_fault([
        (age.0 < 0, "max age can not be negative"),
        (is_too_short(age), "max age needs to be >= 100ms"),
    ])
    .map_err(invalid)?;
    if window.is_zero() {
        *window = match !age.is_zero() && age < DEFAULT_WINDOW {
            true if is_pedantic => {
                return Err(pedantic("duplicate window cannot be bigger than max age"));
            }
            true => age,
            false => DEFAULT_WINDOW,
        };
    }
    first_fault([
        (window.0 < 0, "duplicates window can not be negative"),
        (
            !age.is_zero() && *window > age,
            "duplicates window can not be larger then max age",
        ),
        (
            is_too_short(*window),
            "duplicates window needs to be >= 100ms",
        ),
    ])
    .map_err(invalid)
}

fn fill_features(config: &mut StreamConfig, is_pedantic: bool) -> Result<(), ApiError> {
    let (per_subject, marker) = (
        config.discard_new_per_subject,
        config.subject_delete_marker_ttl,
    );
    let has_markers = marker.0 > 0;
    first_fault([
        (
            config.deny_purge && config.allow_rollup_hdrs,
            "roll-ups require the purge permission",
        ),
        (
            per_subject && config.discard != DiscardPolicy::New,
            "discard new per subject requires discard new policy to be set",
        ),
        (
            per_subject && config.max_msgs_per_subject <= 0,
            "discard new per subject requires max msgs per subject > 0",
        ),
        (
            marker.0 < 0,
            "subject delete marker TTL must not be negative",
        ),
        (
            has_markers && marker < Nanoseconds::from_seconds(1),
            "subject delete marker TTL must be at least 1 second",
        ),
        (
            has_markers && is_pedantic && !config.allow_msg_ttl,
            "subject delete marker cannot be set if message TTLs are disabled",
        ),
        (
            has_markers && is_pedantic && !config.allow_rollup_hdrs,
            "subject delete marker cannot be set if roll-ups are disabled",
        ),
    ])
    .map_err(invalid)?;
    if has_markers {
        (
            config.allow_msg_ttl,
            config.allow_rollup_hdrs,
            config.deny_purge,
        ) = (true, true, false);
    }
    Ok(())
}

fn check_subjects(config: &StreamConfig) -> Result<(), ApiError> {
    if config.subjects.len() > limits::LIST_ITEMS {
        let most = limits::LIST_ITEMS;
        return Err(invalid(format!("a stream takes at most {most} subjects")));
    }
    for pattern in &config.subjects {
        // A receipt on these subjects would pass for the answer to a request.
        let answers = |space: &str, except: &str| {
            !config.no_ack && subject::overlaps(pattern, space) && !subject::covers(except, pattern)
        };
        let is_jetstream = |space: &&str| answers(space, "$JS.EVENT.>");
        first_fault([
            (!limits::is_acceptable_pattern(pattern), "invalid subject"),
            (
                pattern == ">" && !config.no_ack,
                "capturing all subjects requires no-ack to be true",
            ),
            (
                ["$JS.>", "$JSC.>", "$NRG.>"].iter().any(is_jetstream),
                "subjects that overlap with jetstream api require no-ack to be true",
            ),
            (
                answers("$SYS.>", "$SYS.ACCOUNT.>"),
                "subjects that overlap with system api require no-ack to be true",
            ),
        ])
        .map_err(invalid)?;
    }
    match settings::find_pair(&config.subjects, |_, _| true) {
        Some((one, other)) => Err(invalid(format!("subject {one:?} overlaps with {other:?}"))),
        None => Ok(()),
    }
}

/// Refuses an update of what is fixed or cannot be undone, and completes a sealing one.
pub(in crate::engine) fn admit_update(
    old: &StreamConfig,
    new: &mut StreamConfig,
) -> Result<(), ApiError> {
    let is_work_queue = |config: &StreamConfig| config.retention == RetentionPolicy::WorkQueue;
    first_fault([
        (old.storage != new.storage, "change storage type"),
        (
            is_work_queue(old) != is_work_queue(new),
            "change retention policy to/from workqueue",
        ),
        (old.sealed && !new.sealed, "unseal a sealed stream"),
        (
            old.deny_delete && !new.deny_delete,
            "cancel deny message deletes",
        ),
        (old.deny_purge && !new.deny_purge, "cancel deny purge"),
    ])
    .map_err(|what| invalid(format!("stream configuration update can not {what}")))?;
    if old.allow_msg_ttl && !new.allow_msg_ttl {
        return Err(invalid("message TTL status can not be disabled"));
    }
    if new.sealed {
        (new.max_age, new.discard) = (Nanoseconds::ZERO, DiscardPolicy::New);
        (new.deny_delete, new.deny_purge, new.allow_rollup_hdrs) = (true, true, false);
    }
    Ok(())
}
