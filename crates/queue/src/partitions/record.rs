//! A log's record, and the message that stands for it. Either can be made from the other. No I/O.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use buslane_bus::wire::{HeaderBlock, Timestamp};
use bytes::Bytes;

use crate::envelope::{Encoded, Envelope};
use crate::{Encoding, RawHeader, clock};

/// The header that tells a log's reader why a message is a dead letter.
const DEAD_LETTER_HEADER: &str = "buslane-dead-letter";

/// One record. An absent key or value differs from an empty one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogRecord {
    /// Its key.
    pub key: Option<Bytes>,
    /// Its value.
    pub value: Option<Bytes>,
    /// In order, and with any repeats.
    pub headers: Vec<(String, Option<Bytes>)>,
    /// The producer's time, in milliseconds since 1970.
    pub timestamp: i64,
}

impl LogRecord {
    /// About what it takes in an answer.
    pub(super) fn size(&self) -> usize {
        const FRAMING: usize = 24;
        let length = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        let headers = (self.headers.iter()).map(|(name, value)| name.len() + length(value) + 6);
        FRAMING + length(&self.key) + length(&self.value) + headers.sum::<usize>()
    }

    /// `is_header` says which names and values a message's `headers` can hold.
    pub(super) fn into_stored(self, is_header: fn(&str, &str) -> bool) -> (Envelope, Bytes) {
        let mut envelope = Envelope {
            timestamp: Some(self.timestamp),
            encoding: self.value.is_none().then_some(Encoding::Absent),
            ..Envelope::default()
        };
        if let Some(key) = &self.key {
            let text = str::from_utf8(key).map(str::to_owned);
            envelope.key_encoding = text.is_err().then_some(Encoding::Base64);
            envelope.key = Some(text.unwrap_or_else(|_| BASE64_STANDARD.encode(key)));
        }
        for (name, value) in &self.headers {
            let text = value.as_ref().and_then(|value| str::from_utf8(value).ok());
            if let Some(text) = text.filter(|text| is_header(name, text)) {
                envelope.headers.insert(name.clone(), text.to_owned());
            }
        }
        let is_whole = envelope.headers.len() == self.headers.len()
            && self.headers.is_sorted_by_key(|(name, _)| name);
        if !is_whole {
            let raw = |(name, value): (String, Option<Bytes>)| RawHeader {
                name,
                value: value.map(|value| BASE64_STANDARD.encode(value)),
            };
            envelope.raw_headers = self.headers.into_iter().map(raw).collect();
        }
        (envelope, self.value.unwrap_or_default())
    }

    pub(super) fn of_stored(time: Timestamp, headers: HeaderBlock<'_>, payload: Bytes) -> Self {
        let encoded = Encoded::find(headers);
        if encoded.text.is_none() {
            return Self {
                value: Some(payload),
                timestamp: (encoded.timestamp).unwrap_or_else(|| clock::of(time) as i64),
                ..Self::default()
            };
        }
        let envelope = encoded.decode();
        let published_at = envelope.original.as_ref().map_or(time, |(_, time)| *time);
        let key = envelope.key_bytes().map(|key| key.into_owned().into());
        let mut headers = headers_of(envelope.headers, envelope.raw_headers);
        if let Some(letter) = envelope.dead {
            let json = serde_json::to_vec(&letter).ok().map(Bytes::from);
            headers.push((DEAD_LETTER_HEADER.to_owned(), json));
        }
        Self {
            key,
            value: (envelope.encoding != Some(Encoding::Absent)).then_some(payload),
            headers,
            timestamp: (envelope.timestamp).unwrap_or_else(|| clock::of(published_at) as i64),
        }
    }
}

fn headers_of(
    plain: BTreeMap<String, String>,
    raw: Vec<RawHeader>,
) -> Vec<(String, Option<Bytes>)> {
    if raw.is_empty() {
        return Vec::from_iter(
            plain
                .into_iter()
                .map(|(name, text)| (name, Some(text.into()))),
        );
    }
    let decode = |value: String| BASE64_STANDARD.decode(value).ok().map(Bytes::from);
    Vec::from_iter(
        raw.into_iter()
            .map(|header| (header.name, header.value.and_then(decode))),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_comes_back_exactly_and_needs_raw_headers_only_where_plain_ones_lose_something() {
        let values =
            [None, Some(&b""[..]), Some(b"null"), Some(b"\xff")].map(|it| it.map(Bytes::from));
        let header = |name: &str, at: usize| (name.to_owned(), values[at].clone());
        let lists = [
            (vec![], false),
            (vec![header("a", 1), header("b", 2)], false),
            (vec![header("b", 1), header("a", 2)], true),
            (vec![header("a", 1), header("a", 2)], true),
            (vec![header("a", 0)], true),
            (vec![header("a", 3)], true),
            (vec![header("refused", 2)], true),
        ];
        for (index, (headers, is_raw)) in lists.into_iter().cycle().take(112).enumerate() {
            let record = LogRecord {
                key: values[index % 4].clone(),
                value: values[index / 4 % 4].clone(),
                headers,
                timestamp: index as i64 - 1,
            };
            let (envelope, payload) = record.clone().into_stored(|name, _| name != "refused");
            assert_eq!(!envelope.raw_headers.is_empty(), is_raw);
            let headers = envelope.headers(None).expect("encodable");
            let read = LogRecord::of_stored(Timestamp::default(), headers.block(), payload);
            assert_eq!(read, record);
        }
    }
}
