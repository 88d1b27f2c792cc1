//! Everything on its way to the reader of a link, in order.
//!
//! Adding never waits, so a reader cannot slow a publisher. One that falls too far behind is cut
//! off instead. Messages lie in small chunks, so that the backlog is the memory that is really held.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, Waker};

use buslane_wire::MessageRef;
use buslane_wire::jetstream::ACK_PREFIX;
use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use crate::batch::{Batch, Reader};
use crate::limits;

/// A chunk ends at this size, and the owner hears of the backlog in steps of it.
const CHUNK_BYTES: usize = 64 * 1024;

/// Messages for one reader, each with the number of the subscription that took it.
pub struct Queue {
    state: Mutex<State>,
    /// It changes only under the lock.
    backlog: AtomicUsize,
    cut_off: CancellationToken,
    report: Box<dyn Fn(&Self) + Send + Sync>,
}

#[derive(Default)]
struct State {
    full: VecDeque<Taken>,
    open: Batch<u64>,
    has_request: bool,
    reader: Option<Waker>,
    is_closed: bool,
}

impl State {
    fn end_chunk(&mut self) -> Taken {
        Taken {
            size: self.open.size(),
            messages: self.open.take().into_reader(),
            has_request: std::mem::take(&mut self.has_request),
        }
    }
}

/// A chunk of messages that was taken from a [`Queue`].
pub struct Taken {
    messages: Reader<u64>,
    size: usize,
    has_request: bool,
}

impl Taken {
    /// The next message, and the number of its subscription.
    #[inline]
    pub fn read(&mut self) -> Option<(MessageRef<'_>, u64)> {
        self.messages.read()
    }

    /// What the whole chunk counts for in the backlog.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether any has a reply subject that is not an ack subject.
    pub fn has_request(&self) -> bool {
        self.has_request
    }
}

impl Queue {
    /// `report` is called, with no lock held, whenever [`Self::rounded_backlog`] has changed.
    pub fn new(report: impl Fn(&Self) + Send + Sync + 'static) -> Self {
        Self {
            state: Mutex::default(),
            backlog: AtomicUsize::new(0),
            cut_off: CancellationToken::new(),
            report: Box::new(report),
        }
    }

    /// Adds a message. Returns false once the queue is closed.
    #[inline]
    pub fn push(&self, subscription: u64, message: &MessageRef<'_>) -> bool {
        let mut state = self.state.lock();
        if state.is_closed {
            return false;
        // Judged without the new message, so that one of any permitted size can pass.
        } else if self.backlog() > limits::BACKLOG_BYTES {
            drop(state);
            self.cut_off();
            return false;
        }
        let before = state.open.size();
        state.open.push(message, subscription);
        state.has_request |= (message.reply).is_some_and(|reply| !reply.starts_with(ACK_PREFIX));
        let size = state.open.size();
        if size >= CHUNK_BYTES {
            let chunk = state.end_chunk();
            state.full.push_back(chunk);
        }
        let reader = state.reader.take();
        self.resize(self.backlog() + size - before, state);
        if let Some(reader) = reader {
            reader.wake();
        }
        true
    }

    #[inline]
    fn resize(&self, backlog: usize, state: MutexGuard<'_, State>) {
        let is_step = backlog / CHUNK_BYTES != self.backlog() / CHUNK_BYTES;
        self.backlog.store(backlog, Relaxed);
        drop(state);
        if is_step {
            (self.report)(self);
        }
    }

    /// The bytes that are queued, or taken and not yet released.
    #[inline]
    pub(crate) fn backlog(&self) -> usize {
        self.backlog.load(Relaxed)
    }

    /// The backlog, rounded down to 64 KiB.
    pub fn rounded_backlog(&self) -> usize {
        self.backlog() / CHUNK_BYTES * CHUNK_BYTES
    }

    /// Waits for the next chunk, which stays in the backlog until [`Self::release`]. `None` means
    /// that the queue is closed and empty. Cancel-safe.
    pub async fn take(&self) -> Option<Taken> {
        poll_fn(|context| {
            let mut state = self.state.lock();
            match state.full.pop_front() {
                None if !state.open.is_empty() => Poll::Ready(Some(state.end_chunk())),
                None if !state.is_closed => {
                    state.reader = Some(context.waker().clone());
                    Poll::Pending
                }
                chunk => Poll::Ready(chunk),
            }
        })
        .await
    }

    /// Counts a part of a message that is still arriving, until [`Self::release`].
    pub fn hold(&self, bytes: usize) {
        let state = self.state.lock();
        if !state.is_closed {
            self.resize(self.backlog() + bytes, state);
        }
    }

    /// So many bytes of what was taken or held are no longer kept.
    pub fn release(&self, bytes: usize) {
        let state = self.state.lock();
        self.resize(self.backlog().saturating_sub(bytes), state);
    }

    /// Takes nothing more. What is queued can still be read.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        if let Some(reader) = state.reader.take() {
            reader.wake();
        }
    }

    /// Closes it and frees what is queued, at once. Cached routes may keep the queue itself a while.
    pub fn cut_off(&self) {
        self.cut_off.cancel();
        self.close();
        let mut state = self.state.lock();
        (state.full, state.open) = Default::default();
        self.resize(0, state);
    }

    /// Returns once it has been cut off.
    pub async fn wait_for_cut_off(&self) {
        self.cut_off.cancelled().await;
    }

    /// Gives back the memory of a burst.
    pub fn shrink(&self) {
        let mut state = self.state.lock();
        state.full.shrink_to_fit();
        if state.open.is_empty() {
            state.open = Batch::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[tokio::test]
    async fn a_reader_is_cut_off_by_what_it_has_not_released() {
        let reported = Arc::new(AtomicUsize::new(0));
        let seen = Arc::clone(&reported);
        let queue = Queue::new(move |queue| seen.store(queue.rounded_backlog(), Relaxed));
        let payload = vec![0; 16 << 20];
        let push = || queue.push(1, &MessageRef::new("a", &payload));
        assert!(push() && push());
        let taken = queue.take().await.unwrap();
        assert_eq!(reported.load(Relaxed), 32 << 20);
        queue.release(taken.size());
        assert_eq!(reported.load(Relaxed), 16 << 20);

        assert!(queue.take().await.is_some() && push() && push() && push());
        assert!(!queue.cut_off.is_cancelled() && !push());
        queue.wait_for_cut_off().await;
        assert!(queue.take().await.is_none() && reported.load(Relaxed) == 0);
    }
}
