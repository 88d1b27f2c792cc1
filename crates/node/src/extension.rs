//! The node's own requests, beside the JetStream API. Each does a bounded amount of work, and says
//! where the next one continues.
//!
//! | Subject | Request | Reply |
//! |---|---|---|
//! | `$JS.API.BUSLANE.READ.<stream>` | [`ReadRequest`] | [`ReadReply`], in binary |
//! | `$JS.API.BUSLANE.PURGE.<stream>` | [`PurgeStep`] | [`PurgeReply`] |
//! | `$JS.API.BUSLANE.LIST.<prefix>` | [`ListRequest`] | [`ListReply`] |
//! | `$JS.API.BUSLANE.KEYS.<stream>` | [`KeysRequest`] | [`KeysReply`] |
//!
//! Those of the module `transfer` copy whole streams. A refusal is JSON, as in the JetStream API. nats-server does not answer these subjects, so a
//! client sends them only to a server whose `INFO` has [`MARKER`] in its `go` field.

use buslane_store::codec::{Decoder, Encode};
use buslane_wire::Timestamp;
use buslane_wire::jetstream::{GetRequest, PurgeRequest, StoredMessage, StreamInfo};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// Says that a server answers the requests of this module.
pub const MARKER: &str = "none (buslane 1)";

/// Reads messages without base64, or only where they lie.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ReadRequest {
    /// Which messages. With `batch`, the matches of `next_by_subj` from `seq` on.
    pub get: GetRequest,
    /// Gives only each message's sequence and time, and reads no message.
    pub metadata_only: bool,
}

impl ReadRequest {
    /// Asks for whole messages.
    pub fn new(get: GetRequest) -> Self {
        Self {
            get,
            metadata_only: false,
        }
    }
}

/// The messages that a [`ReadRequest`] found.
///
/// ```text
/// reply:   a zero byte | where to continue, u64, or zero | messages
/// message: sequence | time | subject | headers | payload, the last three with their lengths
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReadReply {
    /// In order. They share the reply's memory.
    pub messages: Vec<StoredMessage>,
    /// If it stopped at a limit, the sequence from which more may match. It can do so before it
    /// has found any.
    pub continue_from: Option<u64>,
}

impl ReadReply {
    /// The start of a reply that is complete. A JSON refusal never begins with a zero byte.
    pub(crate) const HEADER: [u8; 9] = [0; 9];

    pub(crate) fn encode_continue_from(out: &mut [u8], sequence: u64) {
        out[1..Self::HEADER.len()].copy_from_slice(&sequence.to_le_bytes());
    }

    pub(crate) fn encode_message(out: &mut Vec<u8>, sequence: u64, time: i64, parts: [&[u8]; 3]) {
        out.number(sequence).wide(time);
        for part in parts {
            out.bytes(part);
        }
    }

    /// `None` for anything else, such as a refusal.
    pub fn decode(reply: &Bytes) -> Option<Self> {
        let (page, mut messages) = (ReadPage::new(reply)?, Vec::new());
        page.visit(|seq, time, [subject, headers, payload]| {
            messages.push(StoredMessage {
                seq,
                time,
                subject: str::from_utf8(subject).ok()?.to_owned(),
                hdrs: reply.slice_ref(headers),
                data: reply.slice_ref(payload),
            });
            Some(())
        })?;
        Some(Self {
            messages,
            continue_from: page.continue_from,
        })
    }
}

/// A [`ReadReply`] that is read where it lies.
#[doc(hidden)]
pub struct ReadPage {
    /// The encoded messages.
    pub messages: Bytes,
    /// As in the reply.
    pub continue_from: Option<u64>,
}

impl ReadPage {
    /// `None` for anything else, such as a refusal.
    pub fn new(reply: &Bytes) -> Option<Self> {
        let (continue_from, rest) = reply.strip_prefix(&[0])?.split_first_chunk()?;
        Some(Self {
            messages: reply.slice_ref(rest),
            continue_from: Some(u64::from_le_bytes(*continue_from)).filter(|from| *from > 0),
        })
    }

    /// Gives `visit` each sequence, time, subject, header block and payload. `None` if one is
    /// malformed, or if `visit` says so.
    #[inline]
    pub fn visit(
        &self,
        mut visit: impl FnMut(u64, Timestamp, [&[u8]; 3]) -> Option<()>,
    ) -> Option<()> {
        let mut input = Decoder::new(&self.messages);
        while !input.is_empty() {
            let (sequence, time) = (input.number().ok()?, input.wide().ok()?);
            let parts = [
                input.bytes().ok()?,
                input.bytes().ok()?,
                input.bytes().ok()?,
            ];
            visit(sequence, Timestamp::from_unix_nanoseconds(time), parts)?;
        }
        Some(())
    }
}

/// One step of a purge. Together the steps remove what the purge would have removed at the first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PurgeStep {
    pub(crate) purge: PurgeRequest,
    /// What the earlier steps have left to do.
    pub(crate) progress: Option<PurgeProgress>,
}

impl From<PurgeRequest> for PurgeStep {
    fn from(purge: PurgeRequest) -> Self {
        Self {
            purge,
            progress: None,
        }
    }
}

/// The oldest `most` matches from `from` on and before `end` are still to be removed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct PurgeProgress {
    /// The stream's creation time, so that a later stream of the same name is left alone.
    pub(crate) created: i64,
    pub(crate) from: u64,
    pub(crate) end: u64,
    pub(crate) most: u64,
}

/// What a [`PurgeStep`] did.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PurgeReply {
    /// How many messages it removed.
    pub purged: u64,
    /// The request that continues the purge, unless it is complete.
    pub next: Option<PurgeStep>,
}

/// Lists the streams whose names begin with the prefix in the subject, in the order of their names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ListRequest {
    /// Only names after this one.
    pub after: String,
    /// Leaves out the names that have a dash after the prefix, without visiting each.
    pub skip_dashed: bool,
}

/// One page of streams.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ListReply {
    /// The streams.
    pub streams: Vec<ListedStream>,
    /// The next request's `after`, unless this is the last page.
    pub next: Option<String>,
}

/// A stream, and the memory that it takes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ListedStream {
    /// Its config and state.
    pub info: StreamInfo,
    /// What it counts for against the node's memory limit.
    pub memory_bytes: u64,
    /// All other memory that stays resident for it.
    pub index_bytes: u64,
}

/// Lists, in order, the subjects of a bucket's stream whose newest message is no delete marker.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct KeysRequest {
    /// Only subjects that begin with this text.
    pub prefix: String,
    /// Only subjects after this one.
    pub after: String,
    /// The most subjects to look at, deleted ones included. The node has a limit of its own.
    pub limit: usize,
}

/// One step of a listing of keys.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KeysReply {
    /// The subjects that have a value.
    pub subjects: Vec<String>,
    /// The next request's `after`, unless no subject is left.
    pub next: Option<String>,
    /// Whether the step went into sorting the stream's subjects, so that it must be repeated.
    pub is_sorting: bool,
}
