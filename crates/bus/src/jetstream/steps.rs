//! How many bytes one request asks a server for, when many messages are wanted.
//!
//! The connection reserves all that a request may bring. Asking for everything at once would let
//! few requests run together, so a read begins with a guess and goes on in larger steps.

const KIB: usize = 1024;
const SMALLEST: usize = 16 * KIB;
/// Only a message that is larger than this gets a larger step.
const LARGEST: usize = 4096 * KIB;
const GROWTH: usize = 16;
const SMALL_MESSAGE: usize = 512;
/// Holds a message's subject and ack subject, which count against `max_bytes` too.
const FRAMING: usize = 16 * KIB;

/// For `count` messages, of which a recent one had `size` bytes.
pub(super) fn first(count: usize, size: usize) -> usize {
    let each = (size + size / 4).max(SMALL_MESSAGE);
    count.saturating_mul(each).clamp(SMALLEST, LARGEST)
}

/// After a step that ended for lack of bytes. `None` if no further one could bring more.
pub(super) fn next(step: usize, brought_any: bool, max_payload: usize) -> Option<usize> {
    if step < LARGEST {
        Some((step * GROWTH).min(LARGEST))
    } else if brought_any {
        Some(step)
    } else {
        Some(largest_message(max_payload)).filter(|largest| *largest > step)
    }
}

pub(super) fn largest_message(max_payload: usize) -> usize {
    max_payload + FRAMING
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_grow_until_the_largest_message_fits_and_then_end() {
        let steps = std::iter::successors(Some(first(1, 0)), |step| next(*step, false, 8 << 20));
        let steps = Vec::from_iter(steps.map(|step| step / KIB));
        assert_eq!(steps, [16, 256, 4096, 8208]);
        assert_eq!(next(LARGEST, true, 8 << 20), Some(LARGEST));
        assert_eq!(first(usize::MAX, 8 << 20), LARGEST);
    }
}
