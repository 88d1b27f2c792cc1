//! Work that is put off so that the engine need not wait: for the disk, or for its own length.
//!
//! A request that pauses has answered nothing. It stays first in its flow, and is handled again.

use buslane_store::{Error, Prefetch, Stage};

use super::context::{Address, Context, Failure};
use crate::extension::PurgeProgress;
use crate::flow::Flow;
use crate::routing::StreamId;

/// After this many prefetches in a row, a read waits for the disk. So it ends even if each page is
/// evicted again before it is used.
pub(super) const MAX_PREFETCHES: u8 = 4;
/// With this many prefetches under way, further ones read nothing ahead, which bounds their memory.
const MAX_READING_AHEAD: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pause {
    /// Until its flow's next slice.
    Slice,
    /// Until what it missed has been prefetched.
    Disk,
}

/// The state of the request at hand.
#[derive(Default)]
pub(super) struct Attempt {
    pub(super) may_pause: bool,
    pub(super) pause: Option<Pause>,
    prefetches: u8,
    /// What is left of a long purge, and how many messages it has removed.
    pub(super) purge: Option<(PurgeProgress, u64)>,
}

/// Reads for another thread, and who waits for them: a consumer, or else the flow's first request.
pub(super) struct Wanted {
    pub(super) parts: Vec<Prefetch>,
    pub(super) flow: Flow,
    pub(super) consumer: Option<Address>,
}

#[derive(Default)]
pub(super) struct Prefetches {
    /// Those that the driver has yet to start.
    pub(super) wanted: Vec<Wanted>,
    pub(super) unfinished: usize,
}

impl Prefetches {
    pub(super) fn may_read_ahead(&self) -> bool {
        self.unfinished < MAX_READING_AHEAD
    }
}

impl Context {
    /// Has what the store missed brought into memory.
    pub(super) fn prefetch(&mut self, consumer: Option<Address>) {
        self.prefetches.unfinished += 1;
        self.prefetches.wanted.push(Wanted {
            parts: self.store.take_prefetches(),
            flow: self.timers.flow,
            consumer,
        });
    }

    /// Call it before a read that can be made again. It then fails where it would wait.
    #[inline]
    pub(super) fn begin_read(&mut self) {
        let attempt = &self.attempt;
        (self.store).set_may_wait(!attempt.may_pause || attempt.prefetches >= MAX_PREFETCHES);
    }

    /// Returns whether the read has paused.
    #[inline]
    pub(super) fn end_read(&mut self, failure: Option<&Failure>) -> bool {
        self.store.set_may_wait(true);
        let has_missed = matches!(failure, Some(Failure::Store(Error::NotCached)));
        if has_missed {
            self.attempt.prefetches += 1;
            self.attempt.pause = Some(Pause::Disk);
            self.prefetch(None);
        }
        has_missed
    }

    /// Answers given within `answer` show only the messages of this stream, so they wait for no
    /// commit but the one that last changed those.
    #[inline]
    pub(super) fn showing<T>(
        &mut self,
        stream: StreamId,
        answer: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.output.stage = self.store.last_change(stream);
        let outcome = answer(self);
        self.output.stage = Stage::Pending;
        outcome
    }
}
