//! The result of one read of the bus, which any number of readers share.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Message;

/// A point in the order of this instance's events. A read with a later tick than an acknowledged
/// publish sees that publish. A clock could give both the same time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tick(u64);

#[derive(Default)]
pub(super) struct Ticks(AtomicU64);

impl Ticks {
    pub(super) fn next(&self) -> Tick {
        Tick(self.0.fetch_add(1, Ordering::SeqCst) + 1)
    }
}

/// A topic's stream, which no other org or incarnation has, and a sequence in it.
pub(super) type Position = (Arc<str>, u64);

/// The last time that the bus was found to hold exactly a page's messages.
#[derive(Clone, Copy)]
pub(super) struct Check {
    /// Taken before the bus was asked.
    pub(super) tick: Tick,
    pub(super) time: Instant,
    /// Whether no message followed the page.
    pub(super) is_at_end: bool,
}

/// Every message from `start` up to the page's last.
pub(super) struct SharedPage {
    pub(super) start: Position,
    pub(super) sequences: Vec<u64>,
    pub(super) messages: Vec<Message>,
    /// About what the messages take in memory.
    pub(super) bytes: usize,
    /// Whether it stopped short because of its size.
    pub(super) is_full: bool,
    pub(super) check: Mutex<Check>,
    pub(super) encodings: Mutex<Vec<Encoding>>,
}

/// All of a page's messages in one format.
pub(super) struct Encoding {
    format: &'static str,
    bytes: Bytes,
    /// Where each message starts, and where the last ends.
    bounds: Vec<usize>,
}

impl SharedPage {
    /// The first sequence that the page does not cover.
    pub(super) fn end(&self) -> u64 {
        self.sequences.last().map_or(self.start.1, |last| last + 1)
    }

    /// Up to `limit` messages at or after `from`, which must not lie before the page's start.
    pub(super) fn slice(self: &Arc<Self>, from: u64, limit: usize) -> Slice {
        let first = self.sequences.partition_point(|&sequence| sequence < from);
        let range = first..self.sequences.len().min(first + limit);
        let check = *self.check.lock();
        let is_at_end = check.is_at_end && range.end == self.sequences.len();
        Slice {
            page: self.clone(),
            range,
            at_end: is_at_end.then_some(check.tick),
        }
    }
}

/// One reader's part of a page.
pub(super) struct Slice {
    pub(super) page: Arc<SharedPage>,
    pub(super) range: Range<usize>,
    /// When no message followed it, if that is known.
    pub(super) at_end: Option<Tick>,
}

impl Slice {
    pub(super) fn messages(&self) -> &[Message] {
        &self.page.messages[self.range.clone()]
    }

    /// This part of the page's encoding, and the bytes that the page grew by to provide it.
    pub(super) fn encode(
        &self,
        format: &'static str,
        mut write: impl FnMut(&mut Vec<u8>, &Message),
        finish: impl FnOnce(Vec<u8>) -> Bytes,
    ) -> (Bytes, usize) {
        let part = |encoding: &Encoding| {
            let bounds = &encoding.bounds;
            let range = bounds[self.range.start]..bounds[self.range.end];
            encoding.bytes.slice(range)
        };
        let mut encodings = self.page.encodings.lock();
        if let Some(encoding) = encodings.iter().find(|known| known.format == format) {
            return (part(encoding), 0);
        }
        let (mut buffer, mut bounds) = (Vec::with_capacity(self.page.bytes), vec![0]);
        for message in &self.page.messages {
            write(&mut buffer, message);
            bounds.push(buffer.len());
        }
        let added = buffer.capacity();
        let encoding = Encoding {
            format,
            bytes: finish(buffer),
            bounds,
        };
        let part = part(&encoding);
        encodings.push(encoding);
        (part, added)
    }
}
