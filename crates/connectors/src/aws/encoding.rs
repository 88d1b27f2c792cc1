//! Messages as SQS and SNS can carry them: XML-safe text, and ten attributes with plain names.
//!
//! Only what does not fit is encoded, and an attribute says so, so that it can be undone exactly.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use buslane_queue::connector::{Failure, ID_HEADER, Inbound, Outbound};
use futures_util::{StreamExt as _, stream};

use super::errors::Answers;
use crate::messages::{begins_with, is_name, requests};

const ENCODING: &str = "buslane-encoding";
const PACKED_HEADERS: &str = "buslane-headers";
const MAX_ATTRIBUTES: usize = 10;
pub(super) const MAX_ENTRIES: usize = 10;
pub(super) const REQUESTS_AT_ONCE: usize = 8;
pub(super) const FIFO_SUFFIX: &str = ".fifo";

pub(super) struct Encoded {
    pub(super) body: String,
    pub(super) attributes: BTreeMap<String, String>,
    /// On a FIFO queue or topic: the message's group, and its id for deduplication.
    pub(super) fifo: Option<(String, String)>,
}

fn is_text(text: &str) -> bool {
    let is_allowed = |one| matches!(one, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..);
    !text.is_empty() && text.chars().all(is_allowed)
}

fn is_attribute(name: &str, value: &str) -> bool {
    let is_reserved = begins_with(name, "aws.") || begins_with(name, "amazon.");
    let parts_fit = name.split('.').all(|part| is_name(part, 256, ""));
    parts_fit && name.len() <= 256 && !is_reserved && is_text(value)
}

fn encode(message: &Outbound, is_fifo: bool, limit: usize) -> Result<Encoded, Failure> {
    let mut attributes = BTreeMap::new();
    let mut mark = |encoding: &str| attributes.insert(ENCODING.to_owned(), encoding.to_owned());
    let body = match str::from_utf8(&message.body) {
        Ok(text) if is_text(text) => text.to_owned(),
        Ok("") => {
            mark("empty");
            "-".to_owned()
        }
        _ => {
            mark("base64");
            BASE64_STANDARD.encode(&message.body)
        }
    };
    let (mut native, mut packed): (Vec<_>, Vec<_>) =
        (message.headers.iter()).partition(|(name, value)| is_attribute(name, value));
    let room = MAX_ATTRIBUTES - attributes.len();
    if native.len() + usize::from(!packed.is_empty()) > room {
        native.sort_by_key(|(name, _)| *name != ID_HEADER);
        packed.extend(native.drain(room - 1..));
    }
    attributes.extend(
        native
            .into_iter()
            .map(|(name, value)| (name.clone(), value.clone())),
    );
    if !packed.is_empty() {
        let packed = serde_json::json!(BTreeMap::from_iter(packed)).to_string();
        attributes.insert(PACKED_HEADERS.to_owned(), BASE64_STANDARD.encode(packed));
    }
    let group = message.key.as_deref().unwrap_or("default");
    let is_group =
        (1..=128).contains(&group.len()) && group.bytes().all(|byte| byte.is_ascii_graphic());
    if is_fifo && !is_group {
        return Err(Failure::Unfit(
            "on a FIFO queue or topic, partitionKey is 1 to 128 visible ASCII characters",
        ));
    }
    let encoded = Encoded {
        body,
        attributes,
        fifo: is_fifo.then(|| (group.to_owned(), message.id.clone())),
    };
    match encoded.size() <= limit {
        true => Ok(encoded),
        false => Err(Failure::TooLarge(limit)),
    }
}

impl Encoded {
    fn size(&self) -> usize {
        let attribute =
            |(name, value): (&String, &String)| name.len() + "String".len() + value.len();
        self.body.len() + self.attributes.iter().map(attribute).sum::<usize>()
    }
}

/// Encoding attributes that do not decode came from another program, and are left as they are.
pub(super) fn decode(body: String, mut attributes: BTreeMap<String, String>) -> Inbound {
    let decoded = match attributes.get(ENCODING).map(String::as_str) {
        Some("empty") if body == "-" => Some(Vec::new()),
        Some("base64") => BASE64_STANDARD.decode(&body).ok(),
        _ => None,
    };
    if decoded.is_some() {
        attributes.remove(ENCODING);
    }
    let unpack = |packed| serde_json::from_slice(&BASE64_STANDARD.decode(packed).ok()?).ok();
    let unpacked: Option<BTreeMap<_, _>> = attributes.get(PACKED_HEADERS).and_then(unpack);
    if let Some(unpacked) = unpacked {
        attributes.remove(PACKED_HEADERS);
        attributes.extend(unpacked);
    }
    let mut message = Inbound::default();
    message.body = decoded.unwrap_or(body.into_bytes()).into();
    message.headers = attributes;
    message
}

/// A queue or topic that takes up to ten messages in a request.
pub(super) trait Destination: Sync {
    fn is_fifo(&self) -> bool;

    /// For one message, and for one request.
    fn max_bytes(&self) -> usize;

    /// Numbers the entries from 0.
    fn send_entries(
        &self,
        entries: &[Encoded],
    ) -> impl Future<Output = Result<Answers, Failure>> + Send;
}

async fn send_request(to: &impl Destination, entries: &[Encoded]) -> Vec<Result<(), Failure>> {
    match to.send_entries(entries).await {
        Ok(answers) => (0..entries.len())
            .map(|number| answers.outcome(number))
            .collect(),
        // One invalid entry can fail the whole request, and then none of it was taken.
        Err(Failure::Rejected(_)) if entries.len() > 1 => {
            let mut outcomes = Vec::with_capacity(entries.len());
            for entry in entries.chunks(1) {
                outcomes.push(
                    to.send_entries(entry)
                        .await
                        .and_then(|answers| answers.outcome(0)),
                );
            }
            outcomes
        }
        Err(failure) => vec![Err(failure); entries.len()],
    }
}

pub(super) async fn send_all(
    to: &impl Destination,
    messages: &[Outbound],
) -> Vec<Result<(), Failure>> {
    let (mut entries, mut outcomes) = (Vec::new(), Vec::new());
    for message in messages {
        let entry = encode(message, to.is_fifo(), to.max_bytes());
        outcomes.push(entry.map(|entry| entries.push(entry)));
    }
    let mut calls = Vec::new();
    for range in requests(
        entries.iter().map(Encoded::size),
        MAX_ENTRIES,
        to.max_bytes(),
    ) {
        calls.push(send_request(to, &entries[range]));
    }
    let at_once = if to.is_fifo() { 1 } else { REQUESTS_AT_ONCE };
    let sent: Vec<_> = stream::iter(calls).buffered(at_once).collect().await;
    let encodable = outcomes.iter_mut().filter(|outcome| outcome.is_ok());
    for (outcome, sent) in encodable.zip(sent.into_iter().flatten()) {
        *outcome = sent;
    }
    outcomes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_is_encoded_fits_and_comes_back_exactly() {
        let bodies: [&[u8]; 5] = [b"{}", b"", b"-", b"\x00\xff", "\"\u{ffff}\"".as_bytes()];
        let odd = [("AWS.x", "1"), ("a..b", "2"), ("empty", ""), ("a+b", "3")];
        for (body, plain, odd) in
            (0..14).flat_map(|plain| bodies.map(|body| (body, plain, &odd[..plain % 5])))
        {
            let mut message = Outbound::default();
            message.body = body.into();
            message.headers = (0..plain)
                .map(|number| (format!("a{number}"), "v".to_owned()))
                .collect();
            let odd = odd.iter().chain(&[(ID_HEADER, "id")]);
            message
                .headers
                .extend(odd.map(|&(name, value)| (name.into(), value.into())));
            let encoded = encode(&message, false, 4096).expect("small");
            assert!(is_text(&encoded.body) && encoded.attributes.len() <= MAX_ATTRIBUTES);
            assert!(
                encoded
                    .attributes
                    .iter()
                    .all(|(name, value)| is_attribute(name, value))
            );
            assert!(encoded.attributes.contains_key(ID_HEADER));
            let decoded = decode(encoded.body, encoded.attributes);
            assert_eq!(
                (decoded.body, decoded.headers),
                (message.body, message.headers)
            );
        }
    }
}
