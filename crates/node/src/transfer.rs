//! The node's requests for copying a stream with its consumers, and for erasing what was deleted.
//!
//! | Subject after `$JS.API.BUSLANE.` | Request | Reply |
//! |---|---|---|
//! | `LOAD.<stream>.<sequence>.<time>.<header bytes>.<subject>` | The header block and the payload, stored as they are | Success |
//! | `LOAD.<stream>.<sequence>.<time>` | Nothing: it uses up the sequences to this one | Success |
//! | `PROGRESS.<stream>.<consumer>` | [`ProgressRequest`] | [`Progress`] |
//! | `PLACE.<stream>.<consumer>` | [`Progress`], added to a consumer that nobody has read | Success |
//! | `ERASE` | [`EraseRequest`] | [`EraseReply`] |

use buslane_wire::Timestamp;
use serde::{Deserialize, Serialize};

/// The most unsettled messages in one [`Progress`] on the wire.
pub const UNSETTLED_PER_PAGE: usize = 2048;

/// Asks how far a consumer is.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProgressRequest {
    /// Only the unsettled messages after this sequence.
    pub after: u64,
}

/// A consumer's whole durable state. Each pair is a count of deliveries and a stream sequence.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// How far it has delivered.
    pub delivered: (u64, u64),
    /// Nothing at or before this awaits an ack.
    pub ack_floor: (u64, u64),
    /// Up to this sequence it delivers only the last message of each subject.
    pub selection_end: u64,
    /// In order of sequence.
    pub unsettled: Vec<Unsettled>,
}

/// A message that was delivered and never settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unsettled {
    /// Its place in the stream.
    pub sequence: u64,
    /// The consumer's count at its first delivery.
    pub first_delivery: u64,
    /// How often it was delivered.
    pub deliveries: u64,
    /// When it is due again. `None` if it has had its `max_deliver` deliveries.
    pub deadline: Option<Timestamp>,
}

/// Begins an erasure, or asks how far it is.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EraseRequest {
    /// Whether to begin.
    pub begin: bool,
}

/// How far an erasure is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct EraseReply {
    /// What it has yet to copy. `None` once it is over.
    pub bytes_left: Option<u64>,
}
