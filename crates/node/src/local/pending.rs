//! Answers that are on their way. The message has already taken its place in line, so a caller
//! can send many in order and then await them all.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use buslane_wire::Message;
use buslane_wire::jetstream::PubAck;
use tokio::sync::oneshot;

use super::Error;
use crate::intake::Outcome;
use crate::routing::Replies;

/// The receipt for a message given to [`Handle::store`](super::Handle::store).
#[must_use = "the message is not known to be stored until this is awaited"]
pub struct PendingReceipt(oneshot::Receiver<Outcome>);

impl PendingReceipt {
    pub(super) fn new(outcome: oneshot::Receiver<Outcome>) -> Self {
        Self(outcome)
    }
}

impl Future for PendingReceipt {
    type Output = Result<Option<PubAck>, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(match ready!(Pin::new(&mut self.0).poll(context)) {
            Ok(Outcome::Receipt(receipt)) => receipt.map(Some).map_err(Error::Refused),
            Ok(_) => Ok(None),
            Err(_) => Err(Error::Stopped),
        })
    }
}

/// The answer to [`Handle::request`](super::Handle::request). Dropping it gives up the wait.
#[must_use = "the answer is lost unless this is awaited"]
pub struct PendingReply {
    outcome: oneshot::Receiver<Outcome>,
    inbox: Option<(Arc<Replies>, u64)>,
}

impl PendingReply {
    pub(super) fn new(
        outcome: oneshot::Receiver<Outcome>,
        inbox: Option<(Arc<Replies>, u64)>,
    ) -> Self {
        Self { outcome, inbox }
    }
}

impl Future for PendingReply {
    type Output = Result<Message, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let is_no_responders = |reply: &Message| {
            reply.payload.is_empty() && matches!(reply.headers.status(), Some((503, _)))
        };
        Poll::Ready(match ready!(Pin::new(&mut self.outcome).poll(context)) {
            Ok(Outcome::Reply(reply)) if !is_no_responders(&reply) => Ok(reply),
            Ok(Outcome::Receipt(Err(error))) => Err(Error::Refused(error)),
            Ok(_) => Err(Error::NoResponders),
            Err(_) => Err(Error::Stopped),
        })
    }
}

impl Drop for PendingReply {
    fn drop(&mut self) {
        if let Some((replies, number)) = &self.inbox {
            replies.forget(*number);
        }
    }
}
