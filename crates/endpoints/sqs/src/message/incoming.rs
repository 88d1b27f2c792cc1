//! Checking a message that is sent, and giving it the topic's form.

use buslane_gateway::check_queue_header;
use buslane_queue::{NewMessage, WorkQueue, xml_safe};
use data_encoding::HEXLOWER;
use sha2::{Digest as _, Sha256};

use super::attribute::{Attribute, STRING, checksum};
use super::{Extras, PROTOCOL, TRACE_HEADER, md5};
use crate::address::is_fifo;
use crate::attributes::{DELAY_SECONDS, MAX_MESSAGE_BYTES, seconds};
use crate::error::{Code, Error, Result};
use crate::input::{AttributeValue, Entry, within};

const MAX_ID_BYTES: usize = 128;

/// What a queue asks of its messages.
#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub(crate) is_fifo: bool,
    pub(crate) options: buslane_queue::WorkQueueOptions,
}

/// What the answer to a send repeats of its message.
pub(crate) struct Checksums {
    pub(crate) body: String,
    pub(crate) attributes: Option<String>,
    pub(crate) system_attributes: Option<String>,
}

impl Rules {
    pub(crate) fn of(queue: &WorkQueue) -> Self {
        Self {
            is_fifo: is_fifo(queue),
            options: queue.options(),
        }
    }
}

/// As Amazon counts it: the body, and each attribute's name, type and value.
pub(crate) fn size(entry: &Entry) -> usize {
    let length = |text: &Option<String>| text.as_ref().map_or(0, String::len);
    let attribute = |(name, value): &(String, AttributeValue)| {
        let binary = value.binary_value.as_deref().unwrap_or_default();
        let binary = binary.trim_end_matches('=').len() * 3 / 4;
        name.len() + length(&value.data_type) + length(&value.string_value) + binary
    };
    let body = entry.message_body.as_ref().map_or(0, |body| body.0.len());
    body + entry
        .message_attributes
        .0
        .iter()
        .map(attribute)
        .sum::<usize>()
}

pub(crate) fn accept(mut entry: Entry, rules: Rules) -> Result<(NewMessage, Checksums)> {
    let (size, limit) = (size(&entry), rules.options.max_message_bytes);
    let body = entry.message_body.take().filter(|body| !body.0.is_empty());
    let body = body.ok_or_else(|| Error::missing("MessageBody"))?.0;
    let limit = limit.unwrap_or(MAX_MESSAGE_BYTES) as usize;
    if size > limit {
        let rule = format_args!("the message has {size} bytes, and must not be above {limit}");
        return Err(Error::invalid("MessageBody", rule));
    } else if !str::from_utf8(&body).is_ok_and(xml_safe::is_text) {
        let text = "a body may hold only #x9, #xA, #xD, #x20 to #xD7FF, #xE000 to #xFFFD, \
                    and #x10000 to #x10FFFF";
        return Err(Error::new(Code::InvalidMessageContents, text));
    }
    let attributes = check_all(
        entry.message_attributes.whole("MessageAttributes")?,
        check_name,
    )?;
    let system = entry
        .message_system_attributes
        .whole("MessageSystemAttributes")?;
    let system = check_all(system, check_system_name)?;
    let checksums = Checksums {
        body: md5(&body),
        attributes: checksum(&attributes),
        system_attributes: checksum(&system),
    };
    let mut message = NewMessage::new(body);
    let mut extras = Extras {
        trace: system.first().map(|(_, trace)| trace.value.to_owned()),
        ..Extras::default()
    };
    for (name, Attribute { data_type, value }) in attributes {
        if data_type != STRING {
            extras.types.insert(name.to_owned(), data_type.to_owned());
        }
        let place = match check_queue_header(name, value) {
            Ok(()) => &mut message.headers,
            Err(_) => &mut extras.attributes,
        };
        place.insert(name.to_owned(), value.to_owned());
    }
    extras.dedup = apply_order_and_delay(&mut message, entry, rules)?;
    if extras != Extras::default() {
        (message.protocols).insert(PROTOCOL.to_owned(), serde_json::json!(extras));
    }
    Ok((message, checksums))
}

/// Sorts them by name.
fn check_all(
    given: &[(String, AttributeValue)],
    check_name: fn(&str, Attribute<'_>) -> Result<()>,
) -> Result<Vec<(&str, Attribute<'_>)>> {
    let mut all = Vec::with_capacity(given.len());
    for (name, value) in given {
        let attribute = Attribute::check(name, value)?;
        check_name(name, attribute)?;
        all.push((name.as_str(), attribute));
    }
    all.sort_unstable_by_key(|(name, _)| *name);
    match all.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        Some(pair) => Err(Error::invalid(pair[0].0, "the attribute is given twice")),
        None => Ok(all),
    }
}

fn check_name(name: &str, _: Attribute<'_>) -> Result<()> {
    let rule = "a name is 1 to 256 of A-Z a-z 0-9 _ - . with no leading, trailing or doubled dot, \
                and does not start with AWS. or Amazon.";
    match xml_safe::is_attribute_name(name) {
        true => Ok(()),
        false => Err(Error::invalid(&format!("the attribute {name:.80}"), rule)),
    }
}

fn check_system_name(name: &str, attribute: Attribute<'_>) -> Result<()> {
    let rule = "the only one is AWSTraceHeader, of the type String";
    match (name, attribute.data_type) {
        (TRACE_HEADER, STRING) => Ok(()),
        _ => Err(Error::invalid("MessageSystemAttributes", rule)),
    }
}

fn check_id(name: &str, id: Option<String>) -> Result<Option<String>> {
    let is_id = |id: &String| {
        (1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic())
    };
    match id.as_ref().is_none_or(is_id) {
        true => Ok(id),
        false => Err(Error::invalid(
            name,
            "must be 1 to 128 ASCII letters, digits and punctuation",
        )),
    }
}

/// Returns the deduplication id, as a receive is to show it.
fn apply_order_and_delay(
    message: &mut NewMessage,
    entry: Entry,
    rules: Rules,
) -> Result<Option<String>> {
    const DEDUP: &str = "MessageDeduplicationId";
    let delay = within("DelaySeconds", entry.delay_seconds, DELAY_SECONDS)?;
    let dedup = check_id(DEDUP, entry.message_deduplication_id)?;
    message.partition_key = check_id("MessageGroupId", entry.message_group_id)?;
    let queues_delay = rules.options.delay_seconds.unwrap_or(0);
    if !rules.is_fifo {
        message.delay = seconds(delay.unwrap_or(queues_delay));
        return dedup.map_or(Ok(None), |_| {
            Err(Error::invalid(DEDUP, "only a FIFO queue takes it"))
        });
    }
    // One message with a delay of its own, or with none, would pass the others of its group.
    if delay.is_some_and(|delay| delay > 0) {
        return Err(Error::invalid(
            "DelaySeconds",
            "on a FIFO queue, only the queue has a delay",
        ));
    }
    message.delay = seconds(queues_delay);
    let group = (message.partition_key.as_ref()).ok_or_else(|| Error::missing("MessageGroupId"))?;
    let of_content = || HEXLOWER.encode(&Sha256::digest(message.payload.as_bytes()));
    let by_content = rules.options.dedups_by_content == Some(true);
    let dedup = dedup
        .or_else(|| by_content.then(of_content))
        .ok_or_else(|| {
            Error::invalid(
                DEDUP,
                "it is required, unless the queue has ContentBasedDeduplication",
            )
        })?;
    message.dedup_id = Some(match rules.options.dedups_per_key {
        // Neither part holds a space.
        Some(true) => format!("{group} {dedup}"),
        _ => dedup.clone(),
    });
    Ok(Some(dedup))
}
