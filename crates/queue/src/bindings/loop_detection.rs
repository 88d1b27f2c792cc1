//! The id of a message that is sent out, by which a topic knows its own when they come back.
//!
//! An id ends in a checksum only if the topic stores the message itself. The checksum covers the
//! body, so a program that sends a new body with copied headers is not taken for a loop.

use std::hash::Hasher as _;

use siphasher::sip::SipHasher13;

use crate::names::Id;

/// No sequence is written with an `x`, so this is never the id of an unbound publish.
pub(super) fn plain_id(incarnation: Id, nonce: u64) -> String {
    format!("{incarnation}-x{nonce:016x}")
}

pub(super) fn marked_id(incarnation: Id, nonce: u64, body: &[u8]) -> String {
    let mut hasher = SipHasher13::new_with_keys(incarnation.0, nonce);
    hasher.write(body);
    format!("{}{:016x}", plain_id(incarnation, nonce), hasher.finish())
}

pub(super) fn is_own(incarnation: Id, id: &str, body: &[u8]) -> bool {
    let nonce = id.split_once("-x").and_then(|(_, rest)| rest.get(..16));
    let nonce = nonce.and_then(|nonce| u64::from_str_radix(nonce, 16).ok());
    nonce.is_some_and(|nonce| marked_id(incarnation, nonce, body) == id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_body_on_the_same_topic_is_its_own() {
        let id = marked_id(Id(1), 2, b"body");
        assert!(is_own(Id(1), &id, b"body"));
        assert!(!is_own(Id(1), &id, b"reply"));
        assert!(!is_own(Id(3), &id, b"body"));
        for other in [&plain_id(Id(1), 2), "", "-x", "-xéééééééééé"] {
            assert!(!is_own(Id(1), other, b"body"), "{other}");
        }
    }
}
