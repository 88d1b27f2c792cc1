//! The messages of one subscription on a cluster.

use std::time::SystemTime;

use buslane_wire::Message;
use futures_util::StreamExt;

use super::answers::Reservation;
use super::turns::Share;
use super::{connection, supervisor};

/// A subscription, and what it takes to make it again on the next connection.
pub(in crate::port) struct Feed {
    subscriber: async_nats::Subscriber,
    renewal: Option<Renewal>,
    pub(super) prompt: Option<Box<Prompt>>,
}

pub(super) struct Renewal {
    pub(super) latest: supervisor::Latest,
    pub(super) filter: String,
    pub(super) queue: Option<String>,
}

/// The request whose answers a feed gets, if they are to come at once.
pub(super) struct Prompt {
    pub(super) share: Share,
    pub(super) reservation: Reservation,
    pub(super) asked_at: SystemTime,
}

impl Feed {
    pub(super) fn new(subscriber: async_nats::Subscriber, renewal: Option<Renewal>) -> Self {
        Self {
            subscriber,
            renewal,
            prompt: None,
        }
    }

    pub(in crate::port) fn asked_at(&self) -> Option<SystemTime> {
        self.prompt.as_ref().map(|prompt| prompt.asked_at)
    }

    pub(in crate::port) fn finish(self) {
        if let Some(prompt) = self.prompt {
            prompt.reservation.finish();
        }
    }

    pub(in crate::port) async fn close(&mut self) {
        self.renewal = None;
        // This fails only when the connection is gone, and the subscription with it.
        drop(self.subscriber.unsubscribe().await);
    }

    /// Has the server end the subscription with its first message, if it has not had one.
    pub(in crate::port) async fn close_after_first(&mut self) {
        self.renewal = None;
        drop(self.subscriber.unsubscribe_after(1).await);
    }

    pub(in crate::port) async fn recv(&mut self) -> Option<Message> {
        loop {
            if let Some(message) = self.subscriber.next().await {
                let message = connection::incoming(message);
                if let Some(prompt) = &mut self.prompt {
                    prompt.share.add_answer(&message);
                    prompt.reservation.add(&message);
                }
                return Some(message);
            }
            let renewal = self.renewal.as_mut()?;
            let connection = renewal.latest.borrow_and_update().clone();
            match connection
                .subscribe(&renewal.filter, renewal.queue.as_deref())
                .await
            {
                Ok(subscriber) => self.subscriber = subscriber,
                Err(_) => renewal.latest.changed().await.ok()?,
            }
        }
    }
}
