//! The bounds on what clients can make the node hold or wait for. `docs/nats-compatibility.md`
//! lists them for operators.

use std::time::Duration;

const MEBIBYTE: usize = 1 << 20;

/// The NATS release whose behaviour the node offers. Clients switch features on by it.
pub(crate) const NATS_VERSION: &str = "2.11.0";
/// The JetStream API level of that release.
pub(crate) const API_LEVEL: u32 = 1;

/// Tokens in a pattern, which is also the depth of every walk of the subject tree.
pub(crate) const PATTERN_TOKENS: usize = 256;
pub(crate) const SUBSCRIPTIONS: usize = 10_000_000;
pub(crate) const SUBSCRIPTIONS_PER_CONNECTION: usize = 1_000_000;

/// A subscriber this far behind is cut off.
pub(crate) const BACKLOG_BYTES: usize = 64 * MEBIBYTE;
/// While all sockets together are this far behind, a congested one is cut off too.
pub(crate) const TOTAL_BACKLOG_MEBIBYTES: usize = 2048;
/// A subscriber this far behind slows its publishers a little and its consumers to its own pace.
pub(crate) const CONGESTED_BYTES: usize = 4 * MEBIBYTE;
/// A socket that takes no byte for this long is cut off.
pub(crate) const WRITE_DEADLINE: Duration = Duration::from_secs(10);
/// The time for the TLS handshake, and again for `CONNECT` where a credential is needed.
pub(crate) const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);
pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(120);
pub(crate) const UNANSWERED_PINGS: u8 = 2;

/// Bytes on their way to the engine: from one connection, from one flow in this process, and from
/// all. Senders wait beyond them.
pub(crate) const INTAKE_BYTES_PER_CONNECTION: usize = 4 * MEBIBYTE;
pub(crate) const INTAKE_BYTES_PER_LOCAL_FLOW: usize = 32 * MEBIBYTE;
pub(crate) const INTAKE_BYTES: usize = 128 * MEBIBYTE;
/// What a flow may have on its way even while others have used up [`INTAKE_BYTES`].
pub(crate) const INTAKE_BYTES_GUARANTEED: usize = 64 * 1024;

/// A commit is made once this much waits to be written, or to be sent.
pub(crate) const COMMIT_BYTES: usize = 4 * MEBIBYTE;

/// The least `max_disk`. A quarter of it is the reserve.
pub(crate) const SMALLEST_DISK: u64 = 16 << 20;

pub(crate) const STREAMS: usize = 1_000_000;
pub(crate) const CONSUMERS: usize = 1_000_000;
/// Subjects of a stream, and filters or backoff steps of a consumer.
pub(crate) const LIST_ITEMS: usize = 4096;
pub(crate) const NAME_BYTES: usize = 255;
pub(crate) const DESCRIPTION_BYTES: usize = 4096;
pub(crate) const METADATA_BYTES: usize = 128 * 1024;
/// The header block of a stored message.
pub(crate) const HEADER_BYTES: usize = 65_535;
/// The largest `max_waiting` of a consumer.
pub(crate) const WAITING_PULLS: i64 = 1_000_000;
/// A stream that sees more message ids than this within its window forgets the oldest early.
pub(crate) const MESSAGE_IDS_PER_STREAM: usize = 2_000_000;
/// A series id with a longer name is ignored.
pub(crate) const SERIES_NAME_BYTES: usize = 64;
/// A client cannot move a stream's sequence beyond this, so counting on never overflows.
pub(crate) const LARGEST_SEQUENCE: u64 = 1 << 62;
/// What one batched direct get sends at most, give or take its last message.
pub(crate) const DIRECT_GET_BYTES: usize = 32 * MEBIBYTE;
pub(crate) const DIRECT_GET_SUBJECTS: usize = 1024;
/// What one `BUSLANE.READ` sends at most, give or take its last message.
pub(crate) const READ_BYTES: usize = MEBIBYTE;
pub(crate) const READ_MESSAGES: u64 = 2048;
/// Messages that one `BUSLANE.READ` or `BUSLANE.PURGE` passes over in its search for matches.
pub(crate) const SEARCHED_MESSAGES: u64 = 16_384;
/// Streams in one `BUSLANE.LIST`.
pub(crate) const LIST_STREAMS: usize = 128;
/// Keys that one `BUSLANE.KEYS` looks at, deleted ones included.
pub(crate) const LIST_KEYS: usize = 256;
/// Messages or message ids that one step of a long removal takes, so that other streams have their
/// turn in between.
pub(crate) const REMOVALS_PER_STEP: u64 = 4096;
/// Acks in one call from this process.
pub(crate) const ACKS_PER_CALL: usize = 1024;
/// Subjects, and gaps, in one stream info.
pub(crate) const STREAM_DETAILS: usize = 100_000;

/// Whether a subscription, a stream or a filter may use this pattern.
pub(crate) fn is_acceptable_pattern(pattern: &str) -> bool {
    pattern.len() <= buslane_wire::protocol::MAX_CONTROL_LINE
        && buslane_wire::subject::is_valid(pattern)
        && pattern.split('.').count() <= PATTERN_TOKENS
}
