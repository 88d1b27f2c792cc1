//! Names, headers and batches, as far as brokers treat them alike.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use buslane_queue::MAX_BATCH;
use buslane_queue::connector::{Failure, Inbound, RECEIVE_WAIT};
use futures_util::{FutureExt as _, Stream, StreamExt as _};
use tokio::task::coop::unconstrained;
use tokio::time::timeout;

pub(crate) const MEBIBYTE: usize = 1024 * 1024;
const MAX_BATCH_BYTES: usize = 16 * MEBIBYTE;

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

/// Waits for the first message that a broker pushes, and adds those that are there already.
pub(crate) async fn next_batch<T>(
    deliveries: impl Stream<Item = Result<T, Failure>> + Unpin,
    size: impl Fn(&T) -> usize,
) -> Result<Vec<T>, Failure> {
    let ended = || Failure::unreachable("the broker ended the subscription");
    let (mut deliveries, mut batch, mut bytes) = (deliveries, Vec::new(), 0);
    let mut next = timeout(RECEIVE_WAIT, deliveries.next()).await.ok();
    while let Some(delivery) = next {
        let delivery = delivery.ok_or_else(ended)??;
        bytes += size(&delivery);
        batch.push(delivery);
        if batch.len() == MAX_BATCH || bytes >= MAX_BATCH_BYTES {
            break;
        }
        next = unconstrained(deliveries.next()).now_or_never();
    }
    Ok(batch)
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
