//! A subscription held by a caller in this process.

use std::sync::Arc;

use buslane_wire::Message;
use tokio::sync::oneshot;

use crate::intake::Input;
use crate::node::Shared;
use crate::routing::{Mailbox, SenderId, Sink, Subscriber};

/// Receives the messages of a pattern until it is dropped.
pub struct Subscription {
    shared: Arc<Shared>,
    subscriber: Arc<Subscriber>,
    mailbox: Arc<Mailbox>,
}

impl Subscription {
    pub(super) fn new(shared: Arc<Shared>, pattern: &str, queue: Option<&str>) -> Self {
        let mailbox = Arc::<Mailbox>::default();
        let sink = Sink::Mailbox(Arc::clone(&mailbox));
        let subscriber = Subscriber::new(pattern, queue, SenderId::LOCAL, sink);
        shared.router.subscribe(Arc::clone(&subscriber));
        Self {
            shared,
            subscriber,
            mailbox,
        }
    }

    /// The next message. `None` means that no more will come: the subscription was ended, it fell
    /// 64 MiB behind, or the node stopped. Cancelling the call loses nothing.
    pub async fn recv(&mut self) -> Option<Message> {
        tokio::select! {
            biased;
            message = self.mailbox.pop() => message,
            () = self.shared.stopped.cancelled() => self.mailbox.try_pop(),
        }
    }

    /// The next message, if one has already arrived.
    pub fn try_recv(&mut self) -> Option<Message> {
        self.mailbox.try_pop()
    }

    /// Stops new messages. Those that have arrived can still be received.
    pub fn unsubscribe(&mut self) {
        if !self.subscriber.has_ended() {
            self.shared.router.unsubscribe(&self.subscriber);
            self.mailbox.close();
        }
    }

    /// Unsubscribes without losing a delivery: consumers stop choosing this subscription at once,
    /// and the messages that they had already given to it arrive before it ends.
    pub async fn drain(&mut self) {
        self.subscriber.start_leaving();
        let (caller, committed) = oneshot::channel();
        self.shared.intake.signal(Input::NextCommit(caller));
        // A node that has stopped has nothing on its way.
        let _ = committed.await;
        self.unsubscribe();
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.unsubscribe();
    }
}
