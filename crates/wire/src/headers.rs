//! Header blocks: `NATS/1.0[ code[ text]]`, then `Name: value` lines, then an empty line.
//!
//! A block is kept as the bytes that were sent and is read leniently. Names match
//! case-sensitively and the first occurrence wins. Writing is strict, so that no value can add a
//! line of its own.

use bytes::Bytes;

const VERSION: &[u8] = b"NATS/1.0";
const LINE_END: &[u8] = b"\r\n";

/// Names of the headers that the node reads or writes.
#[allow(missing_docs, reason = "each constant spells its own header")]
pub mod name {
    pub const MESSAGE_ID: &str = "Nats-Msg-Id";
    pub const EXPECTED_STREAM: &str = "Nats-Expected-Stream";
    pub const EXPECTED_LAST_SEQUENCE: &str = "Nats-Expected-Last-Sequence";
    pub const EXPECTED_LAST_MESSAGE_ID: &str = "Nats-Expected-Last-Msg-Id";
    pub const EXPECTED_SUBJECT_SEQUENCE: &str = "Nats-Expected-Last-Subject-Sequence";
    pub const EXPECTED_SUBJECT: &str = "Nats-Expected-Last-Subject-Sequence-Subject";
    pub const ROLLUP: &str = "Nats-Rollup";
    pub const TTL: &str = "Nats-TTL";
    pub const MARKER_REASON: &str = "Nats-Marker-Reason";
    pub const MESSAGE_SIZE: &str = "Nats-Msg-Size";
    pub const STREAM: &str = "Nats-Stream";
    pub const SUBJECT: &str = "Nats-Subject";
    pub const SEQUENCE: &str = "Nats-Sequence";
    pub const TIME_STAMP: &str = "Nats-Time-Stamp";
    pub const LAST_SEQUENCE: &str = "Nats-Last-Sequence";
    pub const NUM_PENDING: &str = "Nats-Num-Pending";
    pub const UP_TO_SEQUENCE: &str = "Nats-UpTo-Sequence";
    pub const PENDING_MESSAGES: &str = "Nats-Pending-Messages";
    pub const PENDING_BYTES: &str = "Nats-Pending-Bytes";
    pub const LAST_CONSUMER: &str = "Nats-Last-Consumer";
    pub const LAST_STREAM: &str = "Nats-Last-Stream";
    pub const CONSUMER_STALLED: &str = "Nats-Consumer-Stalled";
    pub const REQUIRED_API_LEVEL: &str = "Nats-Required-Api-Level";
    /// buslane's own: `copy`, `settle` or `free`. It lets a write use the disk's reserve.
    pub const RESERVE: &str = "Nats-Reserve";
    /// buslane's own: `<series>.<number>`. Like a message id, but cheap for consecutive numbers, and
    /// forgotten at a restart.
    pub const SERIES_ID: &str = "Nats-Series-Id";
    pub const KV_OPERATION: &str = "KV-Operation";
}

/// Why a header cannot be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HeaderError {
    /// The name is empty, or holds a colon or anything but printable ASCII.
    #[error("a header name must be printable ASCII without a colon or a space")]
    Name,
    /// The value holds a carriage return or a line feed.
    #[error("a header value must not hold a line break")]
    Value,
}

/// An owned header block. Empty means that the message has no headers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Headers(Bytes);

impl Headers {
    /// No headers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Wraps a block as it came off the wire.
    pub fn from_raw(block: Bytes) -> Self {
        Self(block)
    }

    /// Builds a block from names and values, in order. No pairs give no block.
    pub fn from_pairs<N: AsRef<str>, V: AsRef<str>>(
        pairs: impl IntoIterator<Item = (N, V)>,
    ) -> Result<Self, HeaderError> {
        Self::new().extended(pairs)
    }

    /// A block that holds only a status line. An empty description is left out.
    pub fn from_status(code: u16, description: &str) -> Result<Self, HeaderError> {
        check_value(description)?;
        let space = if description.is_empty() { "" } else { " " };
        Ok(Self(
            format!("NATS/1.0 {code}{space}{description}\r\n\r\n").into(),
        ))
    }

    /// This block with more headers after its own.
    pub fn extended<N: AsRef<str>, V: AsRef<str>>(
        &self,
        pairs: impl IntoIterator<Item = (N, V)>,
    ) -> Result<Self, HeaderError> {
        let mut pairs = pairs.into_iter().peekable();
        if pairs.peek().is_none() {
            return Ok(self.clone());
        }
        let mut block = Vec::with_capacity(self.len() + 96);
        self.block().extend_into(&mut block, pairs)?;
        Ok(Self(block.into()))
    }

    /// Adds one header at the end.
    pub fn append(&mut self, name: &str, value: &str) -> Result<(), HeaderError> {
        *self = self.extended([(name, value)])?;
        Ok(())
    }

    /// A view that copies nothing.
    pub fn block(&self) -> HeaderBlock<'_> {
        HeaderBlock(&self.0)
    }

    /// See [`HeaderBlock::get`].
    pub fn get(&self, name: &str) -> Option<&str> {
        self.block().get(name)
    }

    /// See [`HeaderBlock::iter`].
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.block().iter()
    }

    /// See [`HeaderBlock::status`].
    pub fn status(&self) -> Option<(u16, &str)> {
        self.block().status()
    }

    /// The size of the block in bytes.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is no block.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A borrowed header block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HeaderBlock<'a>(&'a [u8]);

impl<'a> HeaderBlock<'a> {
    /// Views a block as it came off the wire.
    pub fn from_raw(block: &'a [u8]) -> Self {
        Self(block)
    }

    /// The bytes of the block.
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// The size of the block in bytes.
    pub fn len(self) -> usize {
        self.0.len()
    }

    /// Whether there is no block.
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Copies the block.
    pub fn to_headers(self) -> Headers {
        Headers(Bytes::copy_from_slice(self.0))
    }

    /// Every name and value in order, values without their leading spaces. They are bytes
    /// because a client on the broker port may send any.
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        self.lines().skip(1).filter_map(|line| {
            let (name, rest) = line.split_at(memchr::memchr(b':', line)?);
            Some((name, rest[1..].trim_ascii_start()))
        })
    }

    /// The first value under exactly this name, if it is text.
    pub fn get(self, name: &str) -> Option<&'a str> {
        let (_, value) = self.iter().find(|(found, _)| *found == name.as_bytes())?;
        std::str::from_utf8(value).ok()
    }

    /// The code and description on the first line, which only a server's own messages have.
    pub fn status(self) -> Option<(u16, &'a str)> {
        let line = self.lines().next()?.strip_prefix(VERSION)?;
        let line = std::str::from_utf8(line).ok()?.trim();
        let (code, description) = line.split_once(' ').unwrap_or((line, ""));
        Some((code.parse().ok()?, description.trim_start()))
    }

    /// Writes this block, followed by more headers, at the end of `out`. After an error `out`
    /// holds an unfinished block.
    pub fn extend_into<N: AsRef<str>, V: AsRef<str>>(
        self,
        out: &mut Vec<u8>,
        pairs: impl IntoIterator<Item = (N, V)>,
    ) -> Result<(), HeaderError> {
        self.begin_extending(out);
        for (name, value) in pairs {
            let (name, value) = (name.as_ref(), value.as_ref());
            check_name(name)?;
            check_value(value)?;
            write_pair(out, name, value);
        }
        out.extend_from_slice(LINE_END);
        Ok(())
    }

    /// Like [`Self::extend_into`], for names and values that are known to be valid.
    #[inline]
    pub fn extend_unchecked_into(self, out: &mut Vec<u8>, pairs: &[(&str, &str)]) {
        self.begin_extending(out);
        for (name, value) in pairs {
            debug_assert!(check_name(name).and(check_value(value)).is_ok());
            write_pair(out, name, value);
        }
        out.extend_from_slice(LINE_END);
    }

    fn begin_extending(self, out: &mut Vec<u8>) {
        let mut own = self.0;
        while let Some(shorter) = own.strip_suffix(LINE_END) {
            own = shorter;
        }
        out.extend_from_slice(if own.is_empty() { VERSION } else { own });
        out.extend_from_slice(LINE_END);
    }

    /// Writes this block at the end of `out`, less the headers whose name `unwanted` picks.
    /// Writes nothing if no header is left.
    pub fn filter_into(self, out: &mut Vec<u8>, unwanted: impl Fn(&[u8]) -> bool) {
        let is_kept = |line: &&[u8]| {
            let name = &line[..memchr::memchr(b':', line).unwrap_or(line.len())];
            !line.is_empty() && !unwanted(name)
        };
        let mut kept = self.lines().skip(1).filter(is_kept).peekable();
        if kept.peek().is_some() {
            for line in self.lines().take(1).chain(kept) {
                out.extend_from_slice(line);
                out.extend_from_slice(LINE_END);
            }
            out.extend_from_slice(LINE_END);
        }
    }

    fn lines(self) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let (line, after) = rest.split_at(memchr::memchr(b'\n', rest)?);
            rest = &after[1..];
            Some(line.strip_suffix(b"\r").unwrap_or(line))
        })
    }
}

#[inline]
fn write_pair(out: &mut Vec<u8>, name: &str, value: &str) {
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b": ");
    out.extend_from_slice(value.as_bytes());
    out.extend_from_slice(LINE_END);
}

fn check_name(name: &str) -> Result<(), HeaderError> {
    let allowed = |byte: u8| byte.is_ascii_graphic() && byte != b':';
    if name.is_empty() || !name.bytes().all(allowed) {
        return Err(HeaderError::Name);
    }
    Ok(())
}

fn check_value(value: &str) -> Result<(), HeaderError> {
    match memchr::memchr2(b'\r', b'\n', value.as_bytes()) {
        Some(_) => Err(HeaderError::Value),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_exactly_and_the_first_wins() {
        let headers = Headers::from_pairs([("X-Id", "0"), ("Id", "1"), ("Id", "2")]).unwrap();
        assert_eq!(headers.get("Id"), Some("1"));
        assert_eq!(headers.get("id"), None);
        assert_eq!(headers.iter().count(), 3);
    }

    #[test]
    fn a_header_cannot_add_a_line() {
        let mut headers = Headers::new();
        assert_eq!(headers.append("A", "1\r\nB: 2"), Err(HeaderError::Value));
        assert_eq!(headers.append("A: 1\r\nB", "2"), Err(HeaderError::Name));
        assert_eq!(headers.append("", "2"), Err(HeaderError::Name));
        assert!(headers.is_empty());
    }

    #[test]
    fn a_status_keeps_its_line_when_headers_follow() {
        let mut headers = Headers::from_status(408, "Request Timeout").unwrap();
        headers.append("Left", "3").unwrap();
        let expected = b"NATS/1.0 408 Request Timeout\r\nLeft: 3\r\n\r\n";
        assert_eq!(headers.block().as_bytes(), expected);
        assert_eq!(headers.status(), Some((408, "Request Timeout")));
        assert_eq!(
            Headers::from_status(503, "").unwrap().status(),
            Some((503, ""))
        );
        assert_eq!(Headers::from_pairs([("A", "1")]).unwrap().status(), None);
    }

    #[test]
    fn filtering_away_every_header_leaves_no_block() {
        let headers = Headers::from_pairs([("A", "1"), ("B", "2")]).unwrap();
        let mut out = Vec::new();
        headers.block().filter_into(&mut out, |_| true);
        assert!(out.is_empty());
        headers.block().filter_into(&mut out, |name| name == b"A");
        assert_eq!(out, b"NATS/1.0\r\nB: 2\r\n\r\n");
    }
}
