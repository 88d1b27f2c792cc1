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
const SHOWN: [&str; 3] = [MESSAGE_ID, "Nats-Service-Error", "Nats-Service-Error-Code"];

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
fn check(name: &str, value: &str) -> Result<(), Refusal> {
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
    for (name, value) in sent {
        check(name, value)?;
        if has_prefix(name, "nats-") {
            return Err(refuse(name, "the name is reserved"));
        }
    }
    Ok(())
}

pub(super) fn inbound(org: &Org, mut sent: SentHeaders) -> Result<Inbound, Refusal> {
    let mut inbound = Inbound::default();
    for (name, value) in &mut sent {
        check(name, value)?;
        match name.as_str() {
            MESSAGE_ID => inbound.has_id = true,
            EXPECTED_LAST_MESSAGE_ID if value.trim().is_empty() => {
                return Err(refuse(name, "an id must not be empty"));
            }
            EXPECTED_LAST_MESSAGE_ID => inbound.has_condition = true,
            EXPECTED_STREAM => {
                let stream = qualify::<StreamName>(org, value);
                *value = stream.map_err(|rule| refuse(name, rule))?.into();
                inbound.has_condition = true;
            }
            EXPECTED_LAST_SEQUENCE | EXPECTED_SUBJECT_SEQUENCE => {
                let sequence = value
                    .parse::<u64>()
                    .map_err(|_| refuse(name, "not a sequence"))?;
                *value = sequence.to_string();
                inbound.has_condition = true;
            }
            // NATS clients take these two for a message from the server, and KV-* for a tombstone.
            "Status" | "Description" => return Err(refuse(name, "the name is reserved")),
            _ if has_prefix(name, "nats-") || has_prefix(name, "kv-") => {
                return Err(refuse(name, "the name is reserved"));
            }
            _ => {}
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

fn refuse(name: &str, rule: impl std::fmt::Display) -> Refusal {
    Refusal::Invalid(format!("headers: {rule}: {name:?}"))
}
