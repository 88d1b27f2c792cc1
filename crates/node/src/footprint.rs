//! The resident memory that the node counts for each thing that a stream holds, in bytes.
//!
//! The node keeps its counts with these figures, and an admission check estimates one write's share
//! from them. A memory stream's messages, subjects, ids and TTLs count against the node's memory
//! limit. Everything else is the stream's index.

/// A message of a memory stream, beyond its subject, headers and payload.
pub const MEMORY_MESSAGE: u64 = 144;
/// A message of a file stream, at most. One of many on the same subject takes nothing.
pub const FILE_MESSAGE: u64 = 16;
/// A distinct subject, beyond its length.
pub const SUBJECT: u64 = 96;
/// A `Nats-Msg-Id` of any length, until its window ends.
pub const MESSAGE_ID: u64 = 96;
/// A message's `Nats-TTL`.
pub const MESSAGE_TTL: u64 = 64;
/// A delivery that awaits its acknowledgement.
pub const UNSETTLED_DELIVERY: u64 = 80;
/// A NATS client's pull, while it waits.
pub const WAITING_PULL: u64 = 512;
/// A consumer, beyond the texts in its config.
pub const CONSUMER: u64 = 1024;
/// A stream, beyond the texts in its config.
pub const STREAM: u64 = 2048;
/// Each token of a stream's subject or a consumer's filter, beyond twice its text.
pub const PATTERN_TOKEN: u64 = 192;
