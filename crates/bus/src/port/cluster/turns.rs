//! Waiting for a share of the connection. `window` decides who gets one.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Instant;

use buslane_wire::Message;
use buslane_wire::jetstream::API_PREFIX;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::window::{Demand, Party, SHARE_LIFETIME, Window};
use crate::port::attribution::org_of;

pub(super) struct Turns {
    pub(super) window: Mutex<Window<oneshot::Sender<()>>>,
    hasher: RandomState,
}

/// A part of the window, until it is dropped.
pub(super) struct Share {
    turns: Arc<Turns>,
    party: Party,
    id: u64,
    is_read: bool,
    answer: Option<u64>,
}

impl Turns {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self {
            window: Mutex::new(Window::new()),
            hasher: RandomState::new(),
        })
    }

    /// For a message that the server answers promptly. Keep the share until then.
    pub(super) async fn for_answered(self: &Arc<Self>, message: &Message) -> Share {
        let demand = Demand {
            bytes: size(message),
            is_read: message.subject.starts_with(API_PREFIX),
        };
        self.wait(self.party(message), demand).await
    }

    /// For any other message. A share stands for the org's last few of them, and is to be kept
    /// until the server has read this one.
    pub(super) async fn for_unanswered(self: &Arc<Self>, message: &Message) -> Option<Share> {
        let party = self.party(message);
        let bytes = (self.window.lock()).add_unanswered(party, size(message), Instant::now())?;
        let is_read = false;
        Some(self.wait(party, Demand { bytes, is_read }).await)
    }

    pub(super) fn party(&self, message: &Message) -> Party {
        org_of(&message.borrowed()).map(|org| self.hasher.hash_one(org))
    }

    async fn wait(self: &Arc<Self>, party: Party, demand: Demand) -> Share {
        let mut admitted = None;
        let id = self
            .window
            .lock()
            .request(party, demand, Instant::now(), || {
                let (sender, receiver) = oneshot::channel();
                admitted = Some(receiver);
                sender
            });
        // Made before the wait, so that a caller who gives up leaves the queue.
        let share = Share {
            turns: Arc::clone(self),
            party,
            id,
            is_read: demand.is_read,
            answer: None,
        };
        if let Some(mut admitted) = admitted {
            // No release comes for a share that expires, so those who wait look for themselves.
            loop {
                admit_waiting(&mut self.window.lock());
                if timeout(SHARE_LIFETIME, &mut admitted).await.is_ok() {
                    break;
                }
            }
        }
        share
    }
}

impl Share {
    pub(super) fn add_answer(&mut self, answer: &Message) {
        if self.is_read {
            *self.answer.get_or_insert(0) += size(answer);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut window = self.turns.window.lock();
        window.release(self.party, self.id, self.answer);
        admit_waiting(&mut window);
    }
}

fn admit_waiting(window: &mut Window<oneshot::Sender<()>>) {
    let now = Instant::now();
    while let Some(sender) = window.admit_next(now) {
        let _ = sender.send(());
    }
}

fn size(message: &Message) -> u64 {
    (message.subject.len() + message.size()) as u64
}
