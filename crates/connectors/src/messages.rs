//! Names, headers and requests, as far as brokers treat them alike.

use std::hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher, Hash};
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use buslane_queue::connector::Inbound;

pub(crate) const MEBIBYTE: usize = 1024 * 1024;

/// Fails with `rule` unless the condition holds.
pub(crate) fn ensure(holds: bool, rule: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(rule)
}

/// Whether a name is 1 to `longest` of letters, digits, `-`, `_` and `others`.
pub(crate) fn is_name(name: &str, longest: usize, others: &str) -> bool {
    let is_allowed =
        |one: char| one.is_ascii_alphanumeric() || "-_".contains(one) || others.contains(one);
    (1..=longest).contains(&name.len()) && name.chars().all(is_allowed)
}

pub(crate) fn begins_with(text: &str, prefix: &str) -> bool {
    let start = text.get(..prefix.len());
    start.is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

/// A header or a key from a broker that allows any bytes in one.
pub(crate) fn text(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) => text.to_owned(),
        Err(_) => format!("base64:{}", BASE64_STANDARD.encode(bytes)),
    }
}

/// The values of a name that repeats are joined, as in HTTP.
pub(crate) fn add_header(message: &mut Inbound, name: String, value: String) {
    (message.headers.entry(name))
        .and_modify(|earlier| earlier.extend([", ", &value]))
        .or_insert(value);
}

/// Tells apart messages to which a producer gave one id.
pub(crate) fn fingerprint(content: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(content)
}

/// A period in its largest whole unit, such as `7 days`.
pub(crate) fn period(seconds: u64) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let whole = units
        .into_iter()
        .find(|(length, _)| seconds > 0 && seconds.is_multiple_of(*length));
    let (length, unit) = whole.unwrap_or((1, "second"));
    let plural = if seconds == length { "" } else { "s" };
    format!("{} {unit}{plural}", seconds / length)
}

/// Cuts messages of these sizes into requests. One that is above `max_bytes` gets its own.
pub(crate) fn requests(
    sizes: impl Iterator<Item = usize>,
    max_count: usize,
    max_bytes: usize,
) -> Vec<Range<usize>> {
    let (mut requests, mut bytes): (Vec<Range<usize>>, _) = (Vec::new(), 0);
    for (index, size) in sizes.enumerate() {
        match requests.last_mut() {
            Some(last) if last.len() < max_count && bytes + size <= max_bytes => {
                last.end += 1;
                bytes += size;
            }
            _ => {
                requests.push(index..index + 1);
                bytes = size;
            }
        }
    }
    requests
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_keeps_to_both_limits() {
        let sizes = [1, 1, 1, 1, 9, 20, 5, 5];
        assert_eq!(requests(sizes.into_iter(), 3, 10), [0..3, 3..5, 5..6, 6..8]);
    }

    #[test]
    fn bytes_that_are_not_text_say_so() {
        assert_eq!(
            [text(b"caf\xc3\xa9"), text(b"\xff")],
            ["café", "base64:/w=="]
        );
    }
}
