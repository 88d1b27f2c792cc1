//! Message headers, in and out.
//!
//! The broker obeys `Nats-*` headers from anyone and some hold a subject, so they pass only by
//! allow-list, in both directions. A header that the broker learns later is refused already.

use std::collections::BTreeMap;

use buslane_bus::wire::Headers;
use buslane_bus::wire::headers::name::{
    EXPECTED_LAST_MESSAGE_ID, EXPECTED_LAST_SEQUENCE, EXPECTED_STREAM, EXPECTED_SUBJECT_SEQUENCE,
    MESSAGE_ID,
};
use buslane_bus::{Org, StreamName, qualify};

use crate::Refusal;

/// JetStream stores no larger block.
pub(super) const MAX_HEADER_BYTES: usize = u16::MAX as usize;
pub(crate) const SERVICE_ERROR: &str = "Nats-Service-Error";
pub(crate) const SERVICE_ERROR_CODE: &str = "Nats-Service-Error-Code";
const SHOWN: [&str; 3] = [MESSAGE_ID, SERVICE_ERROR, SERVICE_ERROR_CODE];

/// Headers as a caller sends them.
pub type SentHeaders = BTreeMap<String, String>;
/// Headers as a caller reads them.
pub type ReceivedHeaders = BTreeMap<String, Vec<String>>;

/// A caller's headers, made safe for the bus.
#[derive(Default)]
pub(super) struct Inbound {
    pub(super) block: Headers,
    /// Whether one of them is a `Nats-Msg-Id`.
    pub(super) has_id: bool,
    /// Whether any of them is a condition on a stream.
    pub(super) has_condition: bool,
}

/// Checks that a header is well-formed. It says nothing about reserved names.
pub(crate) fn check(name: &str, value: &str) -> Result<(), Refusal> {
    let in_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    if name.is_empty() || !name.bytes().all(in_token) {
        Err(refuse(name, "a name must be a non-empty HTTP token"))
    } else if value.contains(['\r', '\n', '\0']) {
        Err(refuse(name, "a value must hold no CR, LF or NUL"))
    } else {
        Ok(())
    }
}

/// The queue stores headers encoded, so only the names that could mislead a reader are refused.
pub(super) fn check_for_queue(sent: &SentHeaders) -> Result<(), Refusal> {
    sent.iter()
        .try_for_each(|(name, value)| check_queue_header(name, value))
}

/// Refuses what cannot be a header of a topic's message.
pub fn check_queue_header(name: &str, value: &str) -> Result<(), Refusal> {
    check(name, value)?;
    match has_prefix(name, "nats-") {
        true => Err(refuse(name, "the name is reserved")),
        false => Ok(()),
    }
}

/// A header that every endpoint allows. The last three are conditions on a stream.
pub(crate) enum Header {
    Ordinary,
    Id,
    LastId,
    /// Its value is a stream's name, which has yet to be qualified.
    Stream,
    Sequence(u64),
}

pub(crate) fn classify(name: &str, value: &str) -> Result<Header, Refusal> {
    check(name, value)?;
    match name {
        MESSAGE_ID => Ok(Header::Id),
        EXPECTED_LAST_MESSAGE_ID if value.trim().is_empty() => {
            Err(refuse(name, "an id must not be empty"))
        }
        EXPECTED_LAST_MESSAGE_ID => Ok(Header::LastId),
        EXPECTED_STREAM => Ok(Header::Stream),
        EXPECTED_LAST_SEQUENCE | EXPECTED_SUBJECT_SEQUENCE => {
            (value.parse().map(Header::Sequence)).map_err(|_| refuse(name, "not a sequence"))
        }
        // KV-* would make a tombstone.
        _ if is_the_brokers(name) || has_prefix(name, "kv-") => {
            Err(refuse(name, "the name is reserved"))
        }
        _ => Ok(Header::Ordinary),
    }
}

/// NATS clients take `Status` and `Description` for a message from the server.
pub(crate) fn is_the_brokers(name: &str) -> bool {
    has_prefix(name, "nats-") || matches!(name, "Status" | "Description")
}

pub(super) fn inbound(org: &Org, mut sent: SentHeaders) -> Result<Inbound, Refusal> {
    let mut inbound = Inbound::default();
    for (name, value) in &mut sent {
        match classify(name, value)? {
            Header::Ordinary => {}
            Header::Id => inbound.has_id = true,
            Header::LastId => inbound.has_condition = true,
            Header::Stream => {
                let stream = qualify::<StreamName>(org, value);
                *value = stream.map_err(|rule| refuse(name, rule))?.into();
                inbound.has_condition = true;
            }
            Header::Sequence(sequence) => {
                *value = sequence.to_string();
                inbound.has_condition = true;
            }
        }
    }
    inbound.block = Headers::from_pairs(sent).map_err(|rule| Refusal::field("headers", rule))?;
    Ok(inbound)
}

pub(super) fn outbound(headers: &Headers) -> ReceivedHeaders {
    let mut shown = ReceivedHeaders::new();
    for (name, value) in headers.iter() {
        let name = String::from_utf8_lossy(name).into_owned();
        if !has_prefix(&name, "nats-") || SHOWN.contains(&name.as_str()) {
            // Trimmed as async-nats trims, so that a cluster and the embedded node read alike.
            let value = String::from_utf8_lossy(value).trim().to_owned();
            shown.entry(name).or_default().push(value);
        }
    }
    shown
}

fn has_prefix(name: &str, prefix: &str) -> bool {
    let start = name.get(..prefix.len());
    start.is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

pub(crate) fn refuse(name: &str, rule: impl std::fmt::Display) -> Refusal {
    Refusal::Invalid(format!("headers: {rule}: {name:?}"))
}
