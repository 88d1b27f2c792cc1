//! A queue's attributes: from their strings to its settings, and back. No I/O.

use std::ops::RangeInclusive;
use std::time::Duration;

use buslane_queue::{
    Redrive, TopicName, WorkQueue, WorkQueueCounts, WorkQueueOptions, WorkQueueSettings,
};
use serde::Deserialize;

use crate::address::{Origin, is_fifo, is_fifo_name, name_in_arn};
use crate::error::{Code, Error, Result};
use crate::input::Integer;

pub(crate) const MAX_MESSAGE_BYTES: u32 = 1024 * 1024;
pub(crate) const DELAY_SECONDS: RangeInclusive<u32> = 0..=900;
pub(crate) const WAIT_SECONDS: RangeInclusive<u32> = 0..=20;
pub(crate) const VISIBILITY_SECONDS: RangeInclusive<u32> = 0..=43_200;
const DEFAULT_RETENTION_SECONDS: u32 = 4 * 24 * 60 * 60;
const ALLOW_ALL: &str = r#"{"redrivePermission":"allowAll"}"#;
const BOOLEAN: [&str; 2] = ["false", "true"];
const SCOPES: [&str; 2] = ["queue", "messageGroup"];
const THROUGHPUT_LIMITS: [&str; 2] = ["perQueue", "perMessageGroupId"];

/// The attributes that cost a look at the queue's messages.
pub(crate) const COUNTS: [&str; 3] = [
    "ApproximateNumberOfMessages",
    "ApproximateNumberOfMessagesNotVisible",
    "ApproximateNumberOfMessagesDelayed",
];
/// Those that may be asked for although the queue does not have them.
const OPTIONAL: [&str; 9] = [
    "Policy",
    "KmsMasterKeyId",
    "KmsDataKeyReusePeriodSeconds",
    "RedrivePolicy",
    "RedriveAllowPolicy",
    "FifoQueue",
    "ContentBasedDeduplication",
    "DeduplicationScope",
    "FifoThroughputLimit",
];

fn invalid(name: &str, rule: impl std::fmt::Display) -> Error {
    Error::new(Code::InvalidAttributeValue, format!("{name}: {rule}"))
}

fn unknown(name: &str) -> Error {
    Error::new(
        Code::InvalidAttributeName,
        format!("Unknown Attribute {name}."),
    )
}

/// The settings of a queue that is to be made.
pub(crate) fn for_new(queue: &TopicName, given: &[(String, String)]) -> Result<WorkQueueSettings> {
    let asked = given.iter().find(|(name, _)| name == "FifoQueue");
    let asked = asked.map(|(name, value)| choice(name, value, BOOLEAN));
    let is_fifo = asked.transpose()?.unwrap_or(false);
    if is_fifo != is_fifo_name(queue) {
        let rule = "a name ends with .fifo if, and only if, the attribute FifoQueue is true";
        return Err(Error::invalid("QueueName", rule));
    }
    parse(is_fifo, given)
}

pub(crate) fn parse(is_fifo: bool, given: &[(String, String)]) -> Result<WorkQueueSettings> {
    let mut settings = WorkQueueSettings::default();
    settings.is_ordered = is_fifo;
    let options = &mut settings.options;
    for (name, value) in given {
        let number = |range| {
            let number = Integer::parse(value).within(&range);
            number.map(Some).map_err(|rule| invalid(name, rule))
        };
        let choice = |words| choice(name, value, words).map(Some);
        match name.as_str() {
            "DelaySeconds" => options.delay_seconds = number(DELAY_SECONDS)?,
            "MaximumMessageSize" => options.max_message_bytes = number(1024..=MAX_MESSAGE_BYTES)?,
            "MessageRetentionPeriod" => options.retention_seconds = number(60..=1_209_600)?,
            "ReceiveMessageWaitTimeSeconds" => options.wait_seconds = number(WAIT_SECONDS)?,
            "VisibilityTimeout" => settings.lease = number(VISIBILITY_SECONDS)?.map(seconds),
            "RedrivePolicy" => settings.redrive = Some(parse_redrive(value, is_fifo)?),
            "RedriveAllowPolicy" => options.allows_all_sources = Some(parse_allow_policy(value)?),
            "FifoQueue" if choice(BOOLEAN)? == Some(is_fifo) => {}
            "FifoQueue" => return Err(invalid(name, "a queue's kind is fixed when it is made")),
            "ContentBasedDeduplication" if is_fifo => options.dedups_by_content = choice(BOOLEAN)?,
            "DeduplicationScope" if is_fifo => options.dedups_per_key = choice(SCOPES)?,
            "FifoThroughputLimit" if is_fifo => options.limits_per_key = choice(THROUGHPUT_LIMITS)?,
            "ContentBasedDeduplication" | "DeduplicationScope" | "FifoThroughputLimit" => {
                let text = format!("only a FIFO queue has the attribute {name}");
                return Err(Error::new(Code::InvalidAttributeName, text));
            }
            "Policy" | "KmsMasterKeyId" if value.is_empty() => {}
            "SqsManagedSseEnabled" if choice(BOOLEAN)? == Some(false) => {}
            "Policy" => {
                return Err(invalid(
                    name,
                    "not supported; a key pair's scopes and prefix decide",
                ));
            }
            "KmsMasterKeyId" | "KmsDataKeyReusePeriodSeconds" | "SqsManagedSseEnabled" => {
                return Err(invalid(
                    name,
                    "encryption of stored messages is not supported",
                ));
            }
            _ => return Err(unknown(name)),
        }
    }
    Ok(settings)
}

pub(crate) fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

/// Whether it is the second of two words.
fn choice(name: &str, value: &str, [first, second]: [&str; 2]) -> Result<bool> {
    match value.eq_ignore_ascii_case(second) {
        false if !value.eq_ignore_ascii_case(first) => {
            Err(invalid(name, format_args!("must be {first} or {second}")))
        }
        is_second => Ok(is_second),
    }
}

fn parse_redrive(policy: &str, is_fifo: bool) -> Result<Option<Redrive>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    struct Policy {
        dead_letter_target_arn: Option<String>,
        max_receive_count: Option<Integer>,
    }

    let refuse = |rule: &dyn std::fmt::Display| Error::invalid("RedrivePolicy", rule);
    if policy.trim().is_empty() {
        return Ok(None);
    }
    let policy: Policy = serde_json::from_str(policy).map_err(|error| refuse(&error))?;
    let (arn, count) = match (policy.dead_letter_target_arn, policy.max_receive_count) {
        (None, None) => return Ok(None),
        (Some(arn), Some(count)) => (arn, count),
        _ => {
            return Err(refuse(
                &"it needs both deadLetterTargetArn and maxReceiveCount",
            ));
        }
    };
    let count =
        (count.within(&(1..=1000))).map_err(|rule| refuse(&format!("maxReceiveCount {rule}")))?;
    let target =
        name_in_arn(&arn).ok_or_else(|| refuse(&"deadLetterTargetArn is no queue's ARN"))?;
    match is_fifo_name(&target) == is_fifo {
        true => Ok(Some(Redrive::new(target, count))),
        false => Err(refuse(
            &"a queue and its dead-letter queue are both FIFO, or neither is",
        )),
    }
}

fn parse_allow_policy(policy: &str) -> Result<bool> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    struct Policy<'a> {
        redrive_permission: &'a str,
    }

    match serde_json::from_str::<Policy<'_>>(policy) {
        _ if policy.trim().is_empty() => Ok(false),
        Ok(policy) if policy.redrive_permission == "allowAll" => Ok(true),
        _ => Err(invalid(
            "RedriveAllowPolicy",
            format_args!("only {ALLOW_ALL} is supported"),
        )),
    }
}

/// A queue's options, with the default of each that was never set.
fn options_of(queue: &WorkQueue) -> WorkQueueOptions {
    let mut defaults = WorkQueueOptions::default();
    (defaults.delay_seconds, defaults.wait_seconds) = (Some(0), Some(0));
    defaults.max_message_bytes = Some(MAX_MESSAGE_BYTES);
    defaults.retention_seconds = Some(DEFAULT_RETENTION_SECONDS);
    (defaults.dedups_by_content, defaults.dedups_per_key) = (Some(false), Some(false));
    (defaults.limits_per_key, defaults.allows_all_sources) = (Some(false), Some(false));
    queue.options().or(defaults)
}

/// The first attribute in which a queue is not as `given` would make it.
pub(crate) fn first_difference<'a>(
    queue: &WorkQueue,
    is_given_fifo: bool,
    given: &'a [(String, String)],
) -> Option<&'a str> {
    let options = options_of(queue);
    let agrees = |one: WorkQueueSettings| {
        one.options.or(options) == options
            && one.lease.is_none_or(|lease| lease == queue.lease())
            && (one.redrive).is_none_or(|redrive| redrive == queue.redrive())
    };
    if is_given_fifo != is_fifo(queue) {
        return Some("FifoQueue");
    }
    let differing = (given.chunks(1)).find(|one| !parse(is_given_fifo, one).is_ok_and(agrees));
    differing.map(|one| one[0].0.as_str())
}

/// The attributes that were asked for, and that the queue has.
pub(crate) fn describe(
    queue: &WorkQueue,
    counts: WorkQueueCounts,
    origin: &Origin<'_>,
    asked: &[String],
) -> Result<Vec<(&'static str, String)>> {
    let mut all = describe_all(queue, counts, origin);
    let is_known = |name: &str| OPTIONAL.contains(&name) || all.iter().any(|it| it.0 == name);
    if let Some(name) = asked.iter().find(|name| *name != "All" && !is_known(name)) {
        return Err(unknown(name));
    }
    all.retain(|(name, _)| asked.iter().any(|asked| asked == name || asked == "All"));
    Ok(all)
}

fn describe_all(
    queue: &WorkQueue,
    counts: WorkQueueCounts,
    origin: &Origin<'_>,
) -> Vec<(&'static str, String)> {
    let options = options_of(queue);
    let number = |value: Option<u32>| value.unwrap_or(0).to_string();
    let word = |words: [&str; 2], value| words[usize::from(value == Some(true))].to_owned();
    let [created, modified] = [queue.created_at(), queue.modified_at()]
        .map(|time| (time.unix_nanoseconds() / 1_000_000_000).to_string());
    let mut all = vec![
        ("QueueArn", origin.arn(queue.name())),
        ("CreatedTimestamp", created),
        ("LastModifiedTimestamp", modified),
        (
            "VisibilityTimeout",
            queue.lease().as_millis().div_ceil(1000).to_string(),
        ),
        ("MaximumMessageSize", number(options.max_message_bytes)),
        ("MessageRetentionPeriod", number(options.retention_seconds)),
        ("DelaySeconds", number(options.delay_seconds)),
        (
            "ReceiveMessageWaitTimeSeconds",
            number(options.wait_seconds),
        ),
        ("SqsManagedSseEnabled", "false".to_owned()),
    ];
    // Some clients read a count into 32 bits with a sign.
    let counts = [counts.visible, counts.hidden, counts.delayed];
    all.extend(
        COUNTS
            .into_iter()
            .zip(counts.map(|it| it.min(i32::MAX as u64).to_string())),
    );
    all.extend(queue.redrive().map(|redrive| {
        let policy = serde_json::json!({
            "deadLetterTargetArn": origin.arn(&redrive.target),
            "maxReceiveCount": redrive.max_deliveries,
        });
        ("RedrivePolicy", policy.to_string())
    }));
    if options.allows_all_sources == Some(true) {
        all.push(("RedriveAllowPolicy", ALLOW_ALL.to_owned()));
    }
    if is_fifo(queue) {
        all.extend([
            ("FifoQueue", "true".to_owned()),
            (
                "ContentBasedDeduplication",
                word(BOOLEAN, options.dedups_by_content),
            ),
            ("DeduplicationScope", word(SCOPES, options.dedups_per_key)),
            (
                "FifoThroughputLimit",
                word(THROUGHPUT_LIMITS, options.limits_per_key),
            ),
        ]);
    }
    all
}
