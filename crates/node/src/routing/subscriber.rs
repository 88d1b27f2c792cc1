//! One subscription, and the place where its messages go.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use buslane_wire::MessageRef;

use super::{Mailbox, Outbox, Replies, SenderId};
use crate::link::Queue;

pub(crate) enum Sink {
    Socket {
        outbox: Arc<Outbox>,
        sid: Box<str>,
    },
    /// With the link's number for the subscription.
    Link(Arc<Queue>, u64),
    Mailbox(Arc<Mailbox>),
    Replies(Arc<Replies>),
}

pub(crate) struct Subscriber {
    pub(crate) pattern: Box<str>,
    pub(crate) queue: Option<Box<str>>,
    pub(crate) owner: SenderId,
    pub(crate) sink: Sink,
    /// Where it is among those on its pattern, so that leaving costs the same however many there
    /// are. It changes only under the table's write lock.
    pub(super) place: AtomicUsize,
    delivered: AtomicU64,
    /// The subscription ends with this many deliveries; zero once it has ended.
    limit: AtomicU64,
    is_leaving: AtomicBool,
}

/// What became of a message that was offered to a subscriber.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Offer {
    Declined,
    Taken,
    /// Taken, and it was the last that the subscription wanted.
    TakenLast,
}

impl Subscriber {
    pub(crate) fn new(
        pattern: &str,
        queue: Option<&str>,
        owner: SenderId,
        sink: Sink,
    ) -> Arc<Self> {
        Arc::new(Self {
            pattern: pattern.into(),
            queue: queue.map(Into::into),
            owner,
            sink,
            place: AtomicUsize::new(0),
            delivered: AtomicU64::new(0),
            limit: AtomicU64::new(u64::MAX),
            is_leaving: AtomicBool::new(false),
        })
    }

    pub(super) fn end(&self) {
        self.limit.store(0, Relaxed);
    }

    /// Ends the subscription once it has had this many messages in all.
    pub(crate) fn end_after(&self, deliveries: u64) {
        if !self.has_ended() {
            self.limit.store(deliveries, Relaxed);
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.delivered.load(Relaxed) >= self.limit.load(Relaxed)
    }

    /// It still takes what is on its way, but consumers no longer count it as a reader.
    pub(crate) fn start_leaving(&self) {
        self.is_leaving.store(true, Relaxed);
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.is_leaving.load(Relaxed)
    }

    /// The bytes that its reader has yet to take.
    pub(crate) fn backlog(&self) -> usize {
        match &self.sink {
            Sink::Socket { outbox, .. } => outbox.backlog(),
            Sink::Link(queue, _) => queue.backlog(),
            Sink::Mailbox(mailbox) => mailbox.backlog(),
            Sink::Replies(_) => 0,
        }
    }

    /// Offers a message that was routed by the subject `to`. An outbox that needs waking or
    /// waiting for is added to `touched`.
    #[inline]
    pub(super) fn offer(
        &self,
        to: &str,
        message: &MessageRef<'_>,
        touched: &mut Vec<Arc<Outbox>>,
    ) -> Offer {
        let is_taken = match &self.sink {
            Sink::Socket { outbox, sid } => {
                // The outbox's lock guards the count too, which saves an atomic add per message.
                let Some(mut queue) = outbox.open() else {
                    return Offer::Declined;
                };
                let (count, limit) = (self.delivered.load(Relaxed) + 1, self.limit.load(Relaxed));
                if count > limit {
                    return Offer::Declined;
                }
                self.delivered.store(count, Relaxed);
                if queue.push_message(message, sid) && !is_last(touched, outbox) {
                    touched.push(Arc::clone(outbox));
                }
                if count == limit {
                    return Offer::TakenLast;
                }
                true
            }
            Sink::Link(queue, number) => {
                let count = self.delivered.fetch_add(1, Relaxed) + 1;
                let limit = self.limit.load(Relaxed);
                let is_taken = count <= limit && queue.push(*number, message);
                if is_taken && count == limit {
                    return Offer::TakenLast;
                }
                is_taken
            }
            Sink::Mailbox(mailbox) => mailbox.push(message),
            Sink::Replies(replies) => replies.answer(to, message),
        };
        if is_taken {
            Offer::Taken
        } else {
            Offer::Declined
        }
    }
}

fn is_last(touched: &[Arc<Outbox>], outbox: &Arc<Outbox>) -> bool {
    touched.last().is_some_and(|last| Arc::ptr_eq(last, outbox))
}
