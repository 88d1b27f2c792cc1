//! The headers by which a publisher instructs a stream.

use buslane_wire::headers::name;
use buslane_wire::jetstream::ErrorCode;
use buslane_wire::{HeaderBlock, Nanoseconds};

use crate::engine::context::SECOND;

/// Each is the first value under its name, and empty if there is none.
#[derive(Default)]
pub(super) struct Directives<'a> {
    pub(super) id: &'a [u8],
    pub(super) series_id: &'a [u8],
    pub(super) expected_stream: &'a [u8],
    pub(super) expected_last_sequence: &'a [u8],
    pub(super) expected_last_id: &'a [u8],
    pub(super) expected_subject_sequence: &'a [u8],
    pub(super) expected_subject: &'a [u8],
    pub(super) rollup: &'a [u8],
    pub(super) lifetime: &'a [u8],
    pub(super) reserve: &'a [u8],
    /// The refusal for a header that asks for a feature which this node does not have.
    pub(super) unsupported: Option<ErrorCode>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lifetime {
    /// As long as the stream's `max_age`.
    Ordinary,
    Seconds(i64),
    Endless,
    Malformed,
}

impl<'a> Directives<'a> {
    #[inline]
    pub(super) fn read(headers: HeaderBlock<'a>) -> Self {
        let mut found = Self::default();
        let own = headers
            .iter()
            .filter(|(name, _)| name.starts_with(b"Nats-"));
        for (name, value) in own {
            let field = match str::from_utf8(name).unwrap_or_default() {
                name::MESSAGE_ID => &mut found.id,
                name::SERIES_ID => &mut found.series_id,
                name::EXPECTED_STREAM => &mut found.expected_stream,
                name::EXPECTED_LAST_SEQUENCE => &mut found.expected_last_sequence,
                name::EXPECTED_LAST_MESSAGE_ID => &mut found.expected_last_id,
                name::EXPECTED_SUBJECT_SEQUENCE => &mut found.expected_subject_sequence,
                name::EXPECTED_SUBJECT => &mut found.expected_subject,
                name::ROLLUP => &mut found.rollup,
                name::TTL => &mut found.lifetime,
                name::RESERVE => &mut found.reserve,
                other => {
                    found.unsupported = found.unsupported.or(refusal_for(other));
                    continue;
                }
            };
            if field.is_empty() {
                *field = value;
            }
        }
        found
    }

    #[inline]
    pub(super) fn lifetime(&self) -> Lifetime {
        if self.lifetime.is_empty() {
            return Lifetime::Ordinary;
        } else if self.lifetime.eq_ignore_ascii_case(b"never") {
            return Lifetime::Endless;
        }
        let text = str::from_utf8(self.lifetime).unwrap_or_default();
        let as_duration = text
            .parse()
            .map(|duration: Nanoseconds| duration.0 / SECOND);
        match as_duration.ok().or_else(|| text.parse().ok()) {
            Some(seconds @ 1..) => Lifetime::Seconds(seconds),
            _ => Lifetime::Malformed,
        }
    }
}

fn refusal_for(name: &str) -> Option<ErrorCode> {
    match name {
        "Nats-Incr" => Some(ErrorCode::COUNTERS_DISABLED),
        _ if name.starts_with("Nats-Batch-") => Some(ErrorCode::ATOMIC_DISABLED),
        _ if name.starts_with("Nats-Schedule") => Some(ErrorCode::SCHEDULES_DISABLED),
        _ => None,
    }
}

pub(super) fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}
