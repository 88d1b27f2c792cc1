//! Where messages wait for callers in this process.

use std::collections::VecDeque;

use buslane_wire::{Message, MessageRef};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::intake::Outcome;
use crate::limits;

/// The messages of one subscription. Like a socket, it is cut off when it falls too far behind.
#[derive(Default)]
pub(crate) struct Mailbox {
    state: Mutex<Queued>,
    changed: Notify,
}

#[derive(Default)]
struct Queued {
    messages: VecDeque<Message>,
    bytes: usize,
    is_closed: bool,
}

fn footprint(message: &MessageRef<'_>) -> usize {
    let names = message.subject.len() + message.reply.map_or(0, str::len);
    size_of::<Message>() + names + message.size()
}

impl Mailbox {
    pub(super) fn push(&self, message: &MessageRef<'_>) -> bool {
        let mut state = self.state.lock();
        state.is_closed |= state.bytes > limits::BACKLOG_BYTES;
        if !state.is_closed {
            state.bytes += footprint(message);
            state.messages.push_back(message.to_message());
        }
        self.changed.notify_one();
        !state.is_closed
    }

    pub(super) fn backlog(&self) -> usize {
        self.state.lock().bytes
    }

    pub(crate) fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_one();
    }

    pub(crate) fn try_pop(&self) -> Option<Message> {
        let mut state = self.state.lock();
        let message = state.messages.pop_front()?;
        state.bytes -= footprint(&message.borrowed());
        Some(message)
    }

    /// The next message, or nothing once the mailbox is closed and empty.
    pub(crate) async fn pop(&self) -> Option<Message> {
        loop {
            let was_closed = self.state.lock().is_closed;
            match self.try_pop() {
                None if !was_closed => self.changed.notified().await,
                found => return found,
            }
        }
    }
}

/// The requests that wait for an answer. They share one wildcard subscription, whose last token
/// numbers them, so that a request does not change the routing table.
#[derive(Default)]
pub(crate) struct Replies {
    state: Mutex<(u64, HashMap<u64, oneshot::Sender<Outcome>>)>,
}

impl Replies {
    pub(crate) fn expect(&self, caller: oneshot::Sender<Outcome>) -> u64 {
        let (last, waiting) = &mut *self.state.lock();
        *last += 1;
        waiting.insert(*last, caller);
        *last
    }

    pub(crate) fn forget(&self, number: u64) -> Option<oneshot::Sender<Outcome>> {
        self.state.lock().1.remove(&number)
    }

    pub(crate) fn forget_all(&self) {
        self.state.lock().1.clear();
    }

    pub(super) fn answer(&self, to: &str, message: &MessageRef<'_>) -> bool {
        let number = to.rsplit('.').next().and_then(|last| last.parse().ok());
        let caller = number.and_then(|number| self.forget(number));
        caller.is_some_and(|caller| caller.send(Outcome::Reply(message.to_message())).is_ok())
    }
}
