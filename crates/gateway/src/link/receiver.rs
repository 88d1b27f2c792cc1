//! The half of a link that gives out what its client is to receive.

use std::sync::Arc;

use buslane_bus::link::{QueueGroup, Receipts, Taken};
use buslane_bus::wire::MessageRef;

use super::Shared;
use super::incoming::{Scratch, View, Withheld};
use super::subscriptions::{ENDED, LINE, Route, Subscriptions};

/// Something for the client.
#[non_exhaustive]
pub enum Event<'a> {
    /// A message for the subscription with this sid.
    Message(&'a MessageRef<'a>, &'a str),
    /// Bytes that the endpoint itself has queued.
    Line(&'a [u8]),
    /// The subscription to this subject, in this queue group, has been ended: a consumer that the
    /// token does not reach pushes to it.
    Ended(&'a str, Option<&'a str>),
}

/// Reads a link's queue, in order.
pub struct Receiver {
    shared: Arc<Shared>,
    receipts: Receipts,
    /// A chunk that waits for `receipts` to be refreshed.
    taken: Option<Taken>,
    /// Bytes that were given out and still count in the backlog.
    given: usize,
    scratch: Scratch,
}

impl Receiver {
    pub(super) fn new(shared: Arc<Shared>, receipts: Receipts) -> Self {
        Self {
            shared,
            receipts,
            taken: None,
            given: 0,
            scratch: Scratch::default(),
        }
    }

    /// Waits for events and gives some to `visit`. Those count as unread until the next call. False
    /// means that the link is closed or lost, and all has been given out. Cancel-safe.
    pub async fn receive(&mut self, mut visit: impl FnMut(Event<'_>)) -> bool {
        let shared = &*self.shared;
        if self.given > 0 {
            shared.queue.release(std::mem::take(&mut self.given));
        }
        tokio::task::coop::consume_budget().await;
        if self.taken.is_none() {
            self.taken = shared.queue.take().await;
        }
        if self.taken.as_ref().is_some_and(Taken::has_request) {
            self.receipts.refresh().await;
        }
        let Some(mut taken) = self.taken.take() else {
            return false;
        };
        let view = View {
            tenant: &shared.tenant,
            seal: &shared.caller.services.seal,
            now: shared.caller.services.bus.now(),
            sends_receipt: &|subject| self.receipts.is_sent_for(subject),
        };
        let mut subscriptions = shared.subscriptions.lock();
        while let Some((message, tag)) = taken.read() {
            match tag {
                LINE => visit(Event::Line(message.payload)),
                ENDED => {
                    let (numbers, _) = message.payload.as_chunks();
                    (numbers.iter())
                        .for_each(|number| subscriptions.remove(u64::from_le_bytes(*number)));
                }
                _ => deliver(
                    &view,
                    &mut subscriptions,
                    (message, tag),
                    &mut self.scratch,
                    &mut visit,
                ),
            }
        }
        self.given = taken.size();
        true
    }

    /// Gives back the memory of a burst.
    pub fn shrink(&mut self) {
        self.scratch = Scratch::default();
        self.shared.queue.shrink();
    }
}

#[inline]
fn deliver(
    view: &View<'_>,
    subscriptions: &mut Subscriptions,
    (message, tag): (MessageRef<'_>, u64),
    scratch: &mut Scratch,
    visit: &mut impl FnMut(Event<'_>),
) {
    let (route, number) = Route::of_tag(tag);
    let Some(subscription) = subscriptions.by_number.get_mut(&number) else {
        return;
    };
    let byte_limit = (subscription.byte_limit.as_deref_mut()).filter(|_| route == Route::Answers);
    let shown = match route {
        Route::Local => Ok(message),
        _ => view.show(
            route,
            message,
            byte_limit.as_ref().map_or(0, |it| it.unspent()),
            scratch,
        ),
    };
    let has_ended = match shown {
        Ok(shown) => {
            visit(Event::Message(&shown, &subscription.sid));
            if let Some(limit) = byte_limit
                && let Some(status) = limit.note_answer(&message, &shown)
            {
                let headers = status.block();
                let status = MessageRef {
                    headers,
                    ..MessageRef::new(&limit.subject, &[])
                };
                visit(Event::Message(&status, &subscription.sid));
            }
            subscription.count()
        }
        Err(Withheld::Forbidden) if route == Route::Pushes => {
            let group = subscription.counted.group.as_ref();
            let group = group.and_then(|group| QueueGroup::local(&view.tenant.org, group.as_str()));
            visit(Event::Ended(&subscription.subject, group));
            true
        }
        Err(_) => false,
    };
    if has_ended {
        subscriptions.remove(number);
    }
}
