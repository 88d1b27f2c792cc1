//! Header blocks, rebuilt line by line in both directions. Order and repeats are kept.

use std::borrow::Cow;
use std::io::Write as _;

use buslane_bus::link::ClientStream;
use buslane_bus::wire::HeaderBlock;
use buslane_bus::wire::headers::name::*;
use buslane_bus::{Filter, HoldingKind, qualify};

use super::errors::status_text;
use super::names::Tenant;
use crate::Refusal;
use crate::identity::Scope;
use crate::operations::headers::{
    Header, SERVICE_ERROR, SERVICE_ERROR_CODE, check, classify, is_the_brokers, refuse,
};

const FIRST_LINE: &str = "NATS/1.0\r\n";

/// What the broker adds to a message that is read. Programs republish what they read, so these are
/// dropped and not refused.
const ADDED_ON_READ: [&str; 8] = [
    STREAM,
    SUBJECT,
    SEQUENCE,
    TIME_STAMP,
    LAST_SEQUENCE,
    NUM_PENDING,
    UP_TO_SEQUENCE,
    MESSAGE_SIZE,
];

/// The broker's headers that name no stream and no subject.
const SHOWN: [&str; 20] = [
    MESSAGE_ID,
    EXPECTED_LAST_MESSAGE_ID,
    EXPECTED_LAST_SEQUENCE,
    EXPECTED_SUBJECT_SEQUENCE,
    TTL,
    ROLLUP,
    SERVICE_ERROR,
    SERVICE_ERROR_CODE,
    MARKER_REASON,
    MESSAGE_SIZE,
    SEQUENCE,
    TIME_STAMP,
    LAST_SEQUENCE,
    NUM_PENDING,
    UP_TO_SEQUENCE,
    PENDING_MESSAGES,
    PENDING_BYTES,
    LAST_CONSUMER,
    LAST_STREAM,
    CONSUMER_STALLED,
];

/// What a client's headers ask of a stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Asked {
    pub(super) has_id: bool,
    /// A condition, a TTL or a rollup.
    pub(super) steers: bool,
    pub(super) expects_last_id: bool,
    pub(super) deletes_key: bool,
}

/// Writes a client's block, made safe for the bus, in place of `out`. `bucket` is the one whose
/// subject the message has.
pub(super) fn inbound(
    tenant: &Tenant,
    bucket: Option<&ClientStream>,
    block: HeaderBlock<'_>,
    out: &mut Vec<u8>,
) -> Result<Asked, Refusal> {
    out.clear();
    let mut asked = Asked::default();
    if block.is_empty() {
        return Ok(asked);
    }
    let malformed = || Refusal::field("headers", "not NATS/1.0 and lines of Name: value, in UTF-8");
    let lines = str::from_utf8(block.as_bytes()).ok();
    let lines = lines.and_then(|text| text.strip_prefix(FIRST_LINE)?.strip_suffix("\r\n"));
    for line in lines.ok_or_else(malformed)?.split_terminator("\r\n") {
        let (name, value) = line.split_once(':').ok_or_else(malformed)?;
        check(name, value)?;
        if let Some(value) = map_in(tenant, bucket, (name, value.trim_ascii()), &mut asked)? {
            add(out, name.as_bytes(), value.as_bytes());
        }
    }
    finish(out);
    Ok(asked)
}

fn map_in<'a>(
    tenant: &Tenant,
    bucket: Option<&ClientStream>,
    (name, value): (&str, &'a str),
    asked: &mut Asked,
) -> Result<Option<Cow<'a, str>>, Refusal> {
    let is_key = bucket.is_some_and(|bucket| bucket.kind() == HoldingKind::Bucket);
    let admin_if = |is_needed| match is_needed {
        true => tenant.access.check_scope(Scope::Admin),
        false => Ok(()),
    };
    let steering: Cow<'a, str> = match name {
        SERVICE_ERROR | SERVICE_ERROR_CODE => return Ok(Some(value.into())),
        // The port has judged the level.
        _ if name == REQUIRED_API_LEVEL || ADDED_ON_READ.contains(&name) => return Ok(None),
        KV_OPERATION if is_key && !matches!(value, "PUT" | "DEL" | "PURGE") => {
            return Err(refuse(name, "the value must be PUT, DEL or PURGE"));
        }
        KV_OPERATION if is_key => {
            asked.deletes_key |= value != "PUT";
            admin_if(asked.deletes_key)?;
            value.into()
        }
        // A duration starts with a digit. Of the other values, the broker knows only `never`.
        TTL => admin_if(!value.starts_with(|it: char| it.is_ascii_digit()))
            .map(|()| value)?
            .into(),
        ROLLUP => admin_if(is_key || value != "sub").map(|()| value)?.into(),
        EXPECTED_SUBJECT => String::from(match bucket {
            Some(bucket) => bucket.filter(value)?,
            None => tenant.plain::<Filter>(value)?,
        })
        .into(),
        _ => match classify(name, value)? {
            Header::Ordinary => return Ok(Some(value.into())),
            Header::Id => {
                asked.has_id = true;
                return Ok(Some(value.into()));
            }
            Header::LastId => {
                asked.expects_last_id = true;
                value.into()
            }
            Header::Stream => {
                let stream = qualify::<ClientStream>(&tenant.org, value);
                stream
                    .map_err(|rule| refuse(name, rule))?
                    .stream()
                    .to_string()
                    .into()
            }
            Header::Sequence(sequence) => sequence.to_string().into(),
        },
    };
    asked.steers = true;
    Ok(Some(steering))
}

/// Writes the block that a client is shown in place of `out`. `map` is asked for the value of each
/// of the broker's headers that may be shown, and drops it with `None`. Only the broker's own
/// messages keep their status.
pub(super) fn outbound<'a>(
    block: HeaderBlock<'a>,
    keeps_status: bool,
    mut map: impl FnMut(&str, &'a str) -> Option<Cow<'a, str>>,
    out: &mut Vec<u8>,
) {
    out.clear();
    if block.is_empty() {
        return;
    }
    if let Some((code, text)) = block.status().filter(|_| keeps_status) {
        let text = status_text(text);
        let space = if text.is_empty() { "" } else { " " };
        let _ = write!(out, "NATS/1.0 {code}{space}{text}\r\n");
    }
    for (name, value) in block.iter() {
        let (Ok(name), Ok(value)) = (str::from_utf8(name), str::from_utf8(value)) else {
            continue;
        };
        let shown = match name {
            _ if check(name, value).is_err() => None,
            // HTTP marks each value so. To NATS clients, a value is a revision without the header.
            KV_OPERATION if value == "PUT" => None,
            STREAM | SUBJECT | EXPECTED_STREAM | EXPECTED_SUBJECT => map(name, value),
            _ if SHOWN.contains(&name) => map(name, value),
            _ => (!is_the_brokers(name)).then_some(value.into()),
        };
        if let Some(value) = shown {
            add(out, name.as_bytes(), value.as_bytes());
        }
    }
    finish(out);
}

fn add(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    if out.is_empty() {
        out.extend_from_slice(FIRST_LINE.as_bytes());
    }
    for part in [name, b": ", value, b"\r\n"] {
        out.extend_from_slice(part);
    }
}

fn finish(out: &mut Vec<u8>) {
    if !out.is_empty() {
        out.extend_from_slice(b"\r\n");
    }
}
