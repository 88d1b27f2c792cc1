//! What a write or a new object will add to each quota. An estimate is never below what the node
//! will count, so every message is assumed to bring a new subject unless that is impossible.

use std::collections::BTreeMap;

use buslane_bus::footprint::{
    CONSUMER, FILE_MESSAGE, MEMORY_MESSAGE, MESSAGE_ID, PATTERN_TOKEN, STREAM, SUBJECT,
};
use buslane_bus::wire::jetstream::{ConsumerConfig, StreamConfig};
use buslane_bus::{Org, Subject};
use buslane_queue::cursor_groups::GroupRequest;
use buslane_queue::{NewMessage, Write};

/// What a file stream counts for a message beyond its subject, headers and body.
const FILE_FRAMING: u64 = 34;
/// A topic's physical subject, beyond the org's name.
const QUEUE_SUBJECT: u64 = 48;
/// The header that holds a queue message's hashed `dedupId`, with the header block's own framing.
const QUEUE_ID_HEADER: u64 = 56;
/// The header that holds a queue message's envelope, when all its texts are empty.
const QUEUE_ENVELOPE: u64 = 112;
/// What an `encoding` adds to it, and what the hash of a key adds on an ordered topic.
const QUEUE_MARK: u64 = 28;
/// The envelope in which a bound topic records a message's id and time.
const QUEUE_BINDING_ENVELOPE: u64 = 192;
/// The longest name in the config of a stream or consumer, of which the node keeps three copies.
const NAME: u64 = 1024;
/// A pattern that buslane chooses, as for a bucket or a group, with any metadata.
const OWN_PATTERN: u64 = 1536;

/// An entry of a config's metadata, beyond its texts.
const METADATA_ENTRY: usize = 128;

/// The index bytes of a new bucket.
pub(crate) const BUCKET_INDEX: u64 = STREAM + NAME + OWN_PATTERN;
/// The same for a group, which has two filters.
pub(crate) const GROUP_INDEX: u64 = CONSUMER + NAME + 2 * OWN_PATTERN;
/// The same for a topic, which may come with a `default` group.
pub(crate) const TOPIC_INDEX: u64 = STREAM + NAME + OWN_PATTERN + GROUP_INDEX;

/// The index bytes of a stream that captures these subjects.
pub(crate) fn stream_index(subjects: &[impl AsRef<str>], config: &StreamConfig) -> u64 {
    let patterns = subjects.iter().map(|one| pattern_index(one.as_ref()));
    STREAM + NAME + patterns.sum::<u64>() + texts_index(&config.description, &config.metadata)
}

/// The index bytes of a consumer with these filters.
pub(crate) fn consumer_index(filters: &[impl AsRef<str>], config: &ConsumerConfig) -> u64 {
    let patterns = filters.iter().map(|one| pattern_index(one.as_ref()));
    let others = 2 * config.deliver_subject.len() + size_of_val(&config.backoff[..]);
    let texts = texts_index(&config.description, &config.metadata);
    CONSUMER + NAME + patterns.sum::<u64>() + texts + others as u64
}

fn texts_index(description: &str, metadata: &BTreeMap<String, String>) -> u64 {
    let entries = (metadata.iter()).map(|(name, text)| name.len() + text.len() + METADATA_ENTRY);
    (description.len() + entries.sum::<usize>()) as u64
}

fn pattern_index(pattern: &str) -> u64 {
    2 * pattern.len() as u64 + PATTERN_TOKEN * pattern.split('.').count() as u64
}

/// Messages that are about to be stored.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WriteSize {
    messages: u64,
    /// Their physical subjects, headers and bodies.
    bytes: u64,
    /// What their subjects and ids keep in memory.
    resident: u64,
    /// Bytes that only some topics add. Memory is scarce enough to assume them.
    possible_bytes: u64,
}

impl WriteSize {
    /// One message whose headers and body are `bytes` together.
    pub(crate) fn of_message(subject: &Subject, bytes: usize, has_id: bool) -> Self {
        let subject = subject.as_str().len() as u64;
        Self {
            messages: 1,
            bytes: subject + bytes as u64,
            resident: SUBJECT + subject + u64::from(has_id) * MESSAGE_ID,
            possible_bytes: 0,
        }
    }

    /// A publish to a topic.
    pub(crate) fn of_queue_messages(org: &Org, messages: &[NewMessage]) -> Self {
        let mut size = Self::in_topic(org, messages.len());
        size.possible_bytes = size.messages * QUEUE_BINDING_ENVELOPE;
        for message in messages {
            size.bytes += message.payload.as_bytes().len() as u64 + envelope_bytes(message);
            if message.dedup_id.is_some() {
                size.bytes += QUEUE_ID_HEADER;
                size.resident += MESSAGE_ID;
            }
            if is_delayed(message) {
                size.resident += SUBJECT + queue_subject_bytes(org);
            }
        }
        size
    }

    /// What the queue engine stores by itself, where every message has an id.
    pub(crate) fn of_queue_write(org: &Org, write: Write) -> Self {
        let mut size = Self::in_topic(org, write.messages);
        size.bytes += write.bytes as u64;
        size.resident += size.messages * MESSAGE_ID;
        size
    }

    /// What a request can add to a cursor group's state. A member's metadata is stored with the
    /// next assignments, and counts from the measurement after that.
    pub(crate) fn of_group_state(org: &Org, request: &GroupRequest) -> Option<Self> {
        /// A key's own name and fields, and those of one entry in its value.
        const FIXED: (usize, usize) = (2048, 64);
        let (keys, entries): (usize, Vec<usize>) = match request {
            GroupRequest::Sync(sync) if !sync.assignments.is_empty() => (
                1,
                sync.assignments.values().map(|it| 2 * it.0.len()).collect(),
            ),
            GroupRequest::Commit(_, topics) => {
                let commits = topics
                    .iter()
                    .flat_map(|it| it.partitions.values().flatten());
                let metadata =
                    commits.map(|it| it.metadata.as_deref().map_or(0, json_bytes) as usize);
                (topics.len(), metadata.collect())
            }
            _ => return None,
        };
        let mut size = Self::in_topic(org, keys);
        size.bytes +=
            (keys * FIXED.0 + entries.iter().map(|bytes| bytes + FIXED.1).sum::<usize>()) as u64;
        size.resident *= keys as u64;
        Some(size)
    }

    fn in_topic(org: &Org, messages: usize) -> Self {
        let (messages, subject) = (messages as u64, queue_subject_bytes(org));
        Self {
            messages,
            bytes: messages * subject,
            resident: SUBJECT + subject,
            possible_bytes: 0,
        }
    }

    /// What it adds to a file stream's bytes.
    pub(super) fn disk(self) -> u64 {
        self.bytes + self.messages * FILE_FRAMING
    }

    /// What it adds to a file stream's index.
    pub(super) fn index(self) -> u64 {
        self.resident + self.messages * FILE_MESSAGE
    }

    /// What it adds to a memory stream.
    pub(super) fn memory(self) -> u64 {
        self.bytes + self.possible_bytes + self.memory_overhead()
    }

    /// The part of that which a stream's `max_bytes` does not cover.
    pub(super) fn memory_overhead(self) -> u64 {
        self.resident + self.messages * MEMORY_MESSAGE
    }
}

fn queue_subject_bytes(org: &Org) -> u64 {
    QUEUE_SUBJECT + org.as_str().len() as u64
}

/// A `traceparent`, and the names of both fields.
const TRACE_FIELDS: u64 = 96;

/// A queue message's headers, key and due time are stored as JSON in base64.
fn envelope_bytes(message: &NewMessage) -> u64 {
    let marks = u64::from(message.payload.encoding().is_some())
        + u64::from(message.partition_key.is_some());
    let protocols = match message.protocols.is_empty() {
        true => 0,
        false => serde_json::to_vec(&message.protocols).map_or(0, |json| json.len() as u64),
    };
    let trace = message.trace.as_ref();
    let trace = trace.map_or(0, |it| TRACE_FIELDS + it.state().map_or(0, json_bytes));
    let (marks, protocols) = (marks + u64::from(protocols + trace > 0), protocols + trace);
    if message.headers.is_empty() && marks == 0 && !is_delayed(message) {
        return 0;
    }
    let headers = message.headers.iter();
    let texts = headers.flat_map(|(name, value)| [name, value]);
    let json: u64 = (texts.chain(&message.partition_key))
        .map(|text| json_bytes(text))
        .sum();
    QUEUE_ENVELOPE + marks * QUEUE_MARK + (json + protocols).div_ceil(3) * 4
}

fn is_delayed(message: &NewMessage) -> bool {
    !message.delay.is_zero() || message.deliver_at.is_some()
}

/// A JSON string with its quotes and the separator after it.
fn json_bytes(text: &str) -> u64 {
    let escaped = |byte: u8| match byte {
        ..b' ' => 6,
        b'"' | b'\\' => 2,
        _ => 1,
    };
    3 + text.bytes().map(escaped).sum::<u64>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_never_longer_in_json_than_estimated() {
        for text in ["", "plain", "\"\\", "\u{1}\n\t\u{7f}", "é😀"] {
            let encoded = serde_json::to_string(text).unwrap().len() as u64;
            assert!(json_bytes(text) > encoded, "{text:?}");
        }
    }
}
