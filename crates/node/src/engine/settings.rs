//! Rules that the configs of streams and of consumers share.

use std::collections::BTreeMap;

use buslane_wire::jetstream::{ApiError, ErrorCode, OtherFields};

use crate::limits;
use crate::routing::Tree;

const SERVER_METADATA: &str = "_nats.";

pub(super) fn invalid(text: impl Into<std::borrow::Cow<'static, str>>) -> ApiError {
    ErrorCode::STREAM_CONFIG.because(text)
}

/// The first refusal whose condition holds.
pub(super) fn first_fault<T>(faults: impl IntoIterator<Item = (bool, T)>) -> Result<(), T> {
    let mut faults = faults.into_iter();
    faults
        .find(|(holds, _)| *holds)
        .map_or(Ok(()), |(_, fault)| Err(fault))
}

pub(super) fn is_valid_name(name: &str) -> bool {
    let is_banned = |byte: u8| b" \t\r\n\x0c\0.*>\\/".contains(&byte);
    !name.is_empty() && !name.bytes().any(is_banned)
}

/// A field that NATS does not have is invalid JSON, as it is there.
pub(super) fn refuse_unknown(other: &OtherFields, known: &[&str]) -> Result<(), ApiError> {
    match other.keys().find(|name| !known.contains(&name.as_str())) {
        Some(name) => {
            let text = format!("invalid JSON: json: unknown field {name:?}");
            Err(ErrorCode::INVALID_JSON.because(text))
        }
        None => Ok(()),
    }
}

/// Drops the server's own entries, which a client sends back when it updates what it has read.
/// Returns whether the rest is small enough.
pub(super) fn admit_metadata(metadata: &mut BTreeMap<String, String>) -> bool {
    metadata.retain(|name, _| !name.starts_with(SERVER_METADATA));
    if metadata.is_empty() {
        *metadata = BTreeMap::new();
    }
    let sizes = metadata.iter().map(|(name, text)| name.len() + text.len());
    sizes.sum::<usize>() <= limits::METADATA_BYTES
}

/// Adds the entries by which clients tell what the server and this config need.
pub(super) fn add_server_metadata(metadata: &mut BTreeMap<String, String>, needs_level_1: bool) {
    for (name, text) in [
        ("level", limits::API_LEVEL.to_string()),
        ("req.level", u8::from(needs_level_1).to_string()),
        ("ver", limits::NATS_VERSION.to_owned()),
    ] {
        metadata.insert(format!("{SERVER_METADATA}{name}"), text);
    }
}

/// Replaces a number below `least` by `default`. In pedantic mode that is a refusal.
pub(super) fn at_least(
    number: &mut i64,
    (least, default): (i64, i64),
    field: &str,
    is_pedantic: bool,
) -> Result<(), ApiError> {
    if *number < least && is_pedantic {
        return Err(pedantic(match least {
            -1 => format!("{field} must be set to -1"),
            _ => format!("{field} must not be negative"),
        }));
    }
    if *number < least {
        *number = default;
    }
    Ok(())
}

pub(super) fn pedantic(text: impl std::fmt::Display) -> ApiError {
    ErrorCode::PEDANTIC.because(format!("pedantic mode: {text}"))
}

/// Turns a limit of zero into -1, which is none.
pub(super) fn limit(number: &mut i64, field: &str, is_pedantic: bool) -> Result<(), ApiError> {
    if *number == 0 {
        *number = -1;
    }
    at_least(number, (-1, -1), field, is_pedantic)
}

/// Whether a count is beyond a limit, where anything below one is no limit.
#[inline]
pub(super) fn exceeds(count: u64, limit: i64) -> bool {
    limit > 0 && count > limit as u64
}

/// The first two patterns that `clash`, which holds only for patterns that overlap.
pub(super) fn find_pair(
    patterns: &[String],
    clash: impl Fn(&str, &str) -> bool,
) -> Option<(&str, &str)> {
    let mut earlier = Tree::<usize>::default();
    for (index, pattern) in patterns.iter().enumerate() {
        let mut found = None;
        earlier.overlapping(pattern, &mut |other| {
            if clash(&patterns[*other], pattern) {
                found = Some(*other);
            }
        });
        if let Some(other) = found {
            return Some((&patterns[other], pattern));
        }
        earlier.insert(pattern, index);
    }
    None
}
