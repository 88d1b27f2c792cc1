//! Writing a message that is received, whichever endpoint stored it.

use std::borrow::Cow;
use std::time::Duration;

use buslane_queue::{Received, xml_safe};
use serde::Deserialize as _;

use super::attribute::{Attribute, STRING, checksum};
use super::{Extras, PROTOCOL, TRACE_HEADER, md5, message_id};
use crate::address::{ACCOUNT, Origin};
use crate::answer::Answer;
use crate::error::Result;
use crate::input::Input;

/// What a receive shows of each message.
pub(crate) struct Selection<'a> {
    attributes: &'a [String],
    system_attributes: [&'a [String]; 2],
    pub(crate) is_fifo: bool,
    /// The queue's visibility timeout.
    pub(crate) lease: Duration,
    /// In milliseconds since 1970.
    pub(crate) now: u64,
}

impl<'a> Selection<'a> {
    pub(crate) fn new(input: &'a Input) -> Result<Self> {
        Ok(Self {
            attributes: input
                .message_attribute_names
                .whole("MessageAttributeNames")?,
            system_attributes: [
                input.attribute_names.whole("AttributeNames")?,
                (input.message_system_attribute_names).whole("MessageSystemAttributeNames")?,
            ],
            is_fifo: false,
            lease: Duration::ZERO,
            now: 0,
        })
    }

    fn wants(&self, name: &str) -> bool {
        self.attributes
            .iter()
            .any(|asked| match asked.strip_suffix(".*") {
                Some(prefix) => name.starts_with(prefix),
                None => is_all(asked) || asked == "*" || asked == name,
            })
    }

    fn wants_system(&self, name: &str) -> bool {
        let mut asked = self.system_attributes.into_iter().flatten();
        asked.any(|asked| is_all(asked) || asked == name)
    }
}

/// Celery writes it in capitals.
fn is_all(name: &str) -> bool {
    name.eq_ignore_ascii_case("All")
}

pub(crate) fn write(
    answer: &mut Answer,
    mut received: Received,
    selection: &Selection<'_>,
    origin: &Origin<'_>,
) {
    let stored = received.message.protocols.get(PROTOCOL);
    let extras = stored.and_then(|extras| Extras::deserialize(extras).ok());
    let mut extras = extras.unwrap_or_default();
    received.message.headers.append(&mut extras.attributes);
    let message = &received.message;
    let (body, attributes) = xml_safe::encode(message.payload.as_bytes(), &message.headers);
    answer.text("MessageId", &message_id(&message.message_id));
    answer.text("ReceiptHandle", &received.handle);
    answer.text("MD5OfBody", &md5(body.as_bytes()));
    answer.text("Body", &body);
    if selection
        .system_attributes
        .iter()
        .any(|asked| !asked.is_empty())
    {
        let mut system = system_attributes(&received, &extras, selection, origin);
        system.retain(|(name, _)| selection.wants_system(name));
        answer.text_map(("Attributes", "Attribute"), "Name", &system);
    }
    let mut wanted = Vec::new();
    for (name, value) in attributes.iter().filter(|(name, _)| selection.wants(name)) {
        let data_type = extras.types.get(name).map_or(STRING, String::as_str);
        wanted.push((name.as_str(), Attribute { data_type, value }));
    }
    answer.optional("MD5OfMessageAttributes", checksum(&wanted));
    let names = ("MessageAttributes", "MessageAttribute");
    answer.object_map(names, &wanted, |answer, attribute| {
        let field = if attribute.is_binary() {
            "BinaryValue"
        } else {
            "StringValue"
        };
        answer.text(field, attribute.value);
        answer.text("DataType", attribute.data_type);
    });
}

fn system_attributes<'a>(
    Received {
        message,
        count,
        first_offset,
        ..
    }: &'a Received,
    extras: &'a Extras,
    selection: &Selection<'_>,
    origin: &Origin<'_>,
) -> Vec<(&'static str, Cow<'a, str>)> {
    let sent = message.published_at.unix_nanoseconds().unsigned_abs() / 1_000_000;
    let letter = message.dead_letter.as_ref();
    let count = count + letter.map_or(0, |letter| letter.delivery_count);
    // Nothing records the first receive. Each earlier one is taken to have lasted a whole timeout.
    let earlier = (count - 1).saturating_mul(selection.lease.as_millis() as u64);
    let first_received = selection.now.saturating_sub(earlier).max(sent);
    let number = |value: u64| Some(Cow::from(value.to_string()));
    let text = |value: &'a Option<String>| value.as_deref().map(Cow::from);
    // A message that came in by another endpoint has no deduplication id to show.
    let dedup = text(&extras.dedup).or_else(|| Some(message_id(&message.message_id).into()));
    let is_fifo = selection.is_fifo;
    let all = [
        ("SenderId", Some(ACCOUNT.into())),
        ("SentTimestamp", number(sent)),
        ("ApproximateReceiveCount", number(count)),
        ("ApproximateFirstReceiveTimestamp", number(first_received)),
        (
            "SequenceNumber",
            is_fifo.then(|| first_offset.to_string().into()),
        ),
        ("MessageDeduplicationId", dedup.filter(|_| is_fifo)),
        (
            "MessageGroupId",
            text(&message.partition_key).filter(|key| xml_safe::is_text(key)),
        ),
        (TRACE_HEADER, text(&extras.trace)),
        (
            "DeadLetterQueueSourceArn",
            letter.map(|letter| origin.arn(&letter.topic).into()),
        ),
    ];
    Vec::from_iter(
        all.into_iter()
            .filter_map(|(name, value)| Some((name, value?))),
    )
}
