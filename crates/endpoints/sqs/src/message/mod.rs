//! Messages: from a send to the topic's form, and from that to a receive. No I/O and no clock.
//!
//! The body is stored as it is, and each attribute as a header. What else only SQS can express
//! is in the message's [`Extras`].

mod attribute;
mod incoming;
mod outgoing;

use std::collections::BTreeMap;

use data_encoding::HEXLOWER;
use md5::{Digest as _, Md5};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

pub(crate) use self::incoming::{Checksums, Rules, accept, size};
pub(crate) use self::outgoing::{Selection, write};

/// The key of [`Extras`] among a message's protocols.
const PROTOCOL: &str = "sqs";
const TRACE_HEADER: &str = "AWSTraceHeader";

/// This is a stored format.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Extras {
    /// The type of each attribute that is no plain `String`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    types: BTreeMap<String, String>,
    /// The attributes that cannot be headers, such as those with a line break.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    attributes: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dedup: Option<String>,
}

fn md5(bytes: &[u8]) -> String {
    HEXLOWER.encode(&Md5::digest(bytes))
}

pub(crate) fn uuid(value: u128) -> String {
    let digits = HEXLOWER.encode(&value.to_be_bytes());
    [0..8, 8..12, 12..16, 16..20, 20..32]
        .map(|part| &digits[part])
        .join("-")
}

/// Spring needs a UUID. A topic's own id is two numbers of 64 bits, and any other is hashed.
pub(crate) fn message_id(id: &str) -> String {
    let halves = || {
        let (topic, sequence) = id.split_once('-').filter(|(topic, _)| topic.len() == 16)?;
        let topic = u64::from_str_radix(topic, 16).ok()?;
        Some(u128::from(topic) << 64 | u128::from(sequence.parse::<u64>().ok()?))
    };
    let hashed = || (Sha256::digest(id).iter()).fold(0, |all, byte| all << 8 | u128::from(*byte));
    uuid(halves().unwrap_or_else(hashed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_a_uuid_whatever_its_shape() {
        assert_eq!(
            message_id("10d64ffb07ee286b-257"),
            "10d64ffb-07ee-286b-0000-000000000101"
        );
        let others = ["", "10d64ffb07ee286b-x", "outside-1"].map(message_id);
        assert!(others.iter().all(|id| id.len() == 36) && others[1] != others[2]);
    }
}
