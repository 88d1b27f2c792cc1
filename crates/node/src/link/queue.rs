//! Everything on its way to the reader of a link, in order.
//!
//! Adding never waits, so a reader cannot slow a publisher. One that falls too far behind is cut
//! off instead.

use std::future::poll_fn;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, Waker};

use buslane_wire::MessageRef;
use buslane_wire::jetstream::ACK_PREFIX;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::batch::{Batch, Reader};
use crate::limits;

/// The owner hears of the backlog in steps of this many bytes.
const REPORTED_STEP: usize = 64 * 1024;

/// Messages for one reader, each with the number of the subscription that took it.
pub struct Queue {
    state: Mutex<State>,
    /// Bytes that are queued, or taken and not yet released. It changes only under the lock.
    backlog: AtomicUsize,
    cut_off: CancellationToken,
    report: Box<dyn Fn(usize) + Send + Sync>,
}

#[derive(Default)]
struct State {
    messages: Batch<u64>,
    has_request: bool,
    reader: Option<Waker>,
    is_closed: bool,
}

/// Messages that were taken from a [`Queue`] together.
pub struct Taken {
    messages: Reader<u64>,
    has_request: bool,
}

impl Taken {
    /// The next message, and the number of its subscription.
    #[inline]
    pub fn read(&mut self) -> Option<(MessageRef<'_>, u64)> {
        self.messages.read()
    }

    /// What the unread messages count for in the backlog.
    #[inline]
    pub fn size(&self) -> usize {
        self.messages.size()
    }

    /// Whether any has a reply subject that is not an ack subject.
    pub fn has_request(&self) -> bool {
        self.has_request
    }
}

impl Queue {
    /// `report` is told the backlog, rounded down to 64 KiB, whenever that changes. It is called
    /// under the queue's lock. `cut_off` fires at 64 MiB, and the owner may fire it too.
    pub fn new(cut_off: CancellationToken, report: impl Fn(usize) + Send + Sync + 'static) -> Self {
        Self {
            state: Mutex::default(),
            backlog: AtomicUsize::new(0),
            cut_off,
            report: Box::new(report),
        }
    }

    /// Adds a message. Returns false once the queue is closed.
    #[inline]
    pub fn push(&self, subscription: u64, message: &MessageRef<'_>) -> bool {
        let mut state = self.state.lock();
        if state.is_closed {
            return false;
        }
        let (size, earlier) = (state.messages.size(), self.backlog());
        state.messages.push(message, subscription);
        state.has_request |= (message.reply).is_some_and(|reply| !reply.starts_with(ACK_PREFIX));
        // Judged without the new message, so that one of any permitted size can pass.
        if self.resize(earlier + state.messages.size() - size)
            && (earlier > limits::BACKLOG_BYTES || self.cut_off.is_cancelled())
        {
            (state.is_closed, state.messages) = (true, Batch::default());
            self.cut_off.cancel();
        }
        let (reader, is_open) = (state.reader.take(), !state.is_closed);
        drop(state);
        if let Some(reader) = reader {
            reader.wake();
        }
        is_open
    }

    /// Returns whether the change was reported.
    #[inline]
    fn resize(&self, backlog: usize) -> bool {
        let is_step = backlog / REPORTED_STEP != self.backlog() / REPORTED_STEP;
        self.backlog.store(backlog, Relaxed);
        if is_step {
            (self.report)(backlog - backlog % REPORTED_STEP);
        }
        is_step
    }

    #[inline]
    pub(crate) fn backlog(&self) -> usize {
        self.backlog.load(Relaxed)
    }

    /// Waits for messages, and takes all that there are. `None` means that the queue is closed and
    /// empty. They stay in the backlog until [`Self::release`]. Cancel-safe.
    pub async fn take(&self) -> Option<Taken> {
        poll_fn(|context| {
            let mut state = self.state.lock();
            if !state.messages.is_empty() {
                return Poll::Ready(Some(Taken {
                    messages: state.messages.take().into_reader(),
                    has_request: std::mem::take(&mut state.has_request),
                }));
            } else if state.is_closed {
                return Poll::Ready(None);
            }
            state.reader = Some(context.waker().clone());
            Poll::Pending
        })
        .await
    }

    /// So many bytes of what was taken are no longer held.
    pub fn release(&self, bytes: usize) {
        let _state = self.state.lock();
        self.resize(self.backlog() - bytes);
    }

    /// Takes nothing more. What is queued can still be read.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        if let Some(reader) = state.reader.take() {
            reader.wake();
        }
    }

    /// Closes it, and drops what is queued. Cached routes may keep the queue itself for a while.
    pub fn discard(&self) {
        let mut state = self.state.lock();
        (state.is_closed, state.messages) = (true, Batch::default());
        self.resize(0);
    }

    /// Gives back the memory of a burst.
    pub fn shrink(&self) {
        let mut state = self.state.lock();
        if state.messages.is_empty() {
            state.messages = Batch::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[tokio::test]
    async fn a_reader_is_cut_off_by_what_it_has_not_released() {
        let (cut_off, reported) = (CancellationToken::new(), Arc::new(AtomicUsize::new(0)));
        let seen = Arc::clone(&reported);
        let queue = Queue::new(cut_off.clone(), move |bytes| seen.store(bytes, Relaxed));
        let payload = vec![0; 16 << 20];
        let push = || queue.push(1, &MessageRef::new("a", &payload));
        assert!(push() && push());
        let taken = queue.take().await.unwrap();
        assert_eq!(reported.load(Relaxed), 32 << 20);
        queue.release(taken.size());
        assert_eq!(reported.load(Relaxed), 0);

        assert!(push() && push() && queue.take().await.is_some() && push() && push());
        assert!(!cut_off.is_cancelled() && !push() && cut_off.is_cancelled());
        assert!(queue.take().await.is_none());
    }
}
