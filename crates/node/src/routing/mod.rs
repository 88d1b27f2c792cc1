//! Who receives a message: subscribers, one member of each queue group, and at most one stream.
//!
//! Each sender has a [`Publisher`] that remembers its last route, and locks the table
//! only when the subject or the table's generation has changed.

mod mailbox;
mod outbox;
mod publisher;
mod subscriber;
mod tree;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use buslane_wire::MessageRef;
use foldhash::HashMap;
pub(crate) use mailbox::{Mailbox, Replies};
pub(crate) use outbox::{Outbox, Shortcut};
use parking_lot::RwLock;
pub(crate) use publisher::Publisher;
pub(crate) use subscriber::{Sink, Subscriber};
pub use tree::Tree;

use crate::intake::{Input, Intake};

/// Names a connection. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SenderId(pub(crate) u64);

impl SenderId {
    /// The node itself, and callers in its process.
    pub(crate) const LOCAL: Self = Self(0);
}

/// Names a stream. It is never reused, not even by a stream of the same name.
pub(crate) type StreamId = u64;

/// A stream's claim on a pattern.
#[derive(Clone)]
pub(crate) struct Capture {
    pub(crate) id: StreamId,
    pub(crate) name: Arc<str>,
    pub(crate) sends_receipts: bool,
}

#[derive(Default)]
struct Table {
    subscribers: Tree<Arc<Subscriber>>,
    subscriber_count: usize,
    captures: Tree<Capture>,
    /// The subjects that push consumers deliver to, with how many do.
    watched: HashMap<Box<str>, usize>,
}

pub(crate) struct Router {
    table: RwLock<Table>,
    /// Rises, under the write lock, with every change to a tree.
    generation: AtomicU64,
    intake: Intake,
}

impl Router {
    pub(crate) fn new(intake: Intake) -> Self {
        Self {
            table: RwLock::default(),
            generation: AtomicU64::new(1),
            intake,
        }
    }

    fn change(&self, edit: impl FnOnce(&mut Table)) {
        let mut table = self.table.write();
        edit(&mut table);
        self.generation.fetch_add(1, Ordering::Release);
    }

    fn change_interest(&self, pattern: &str, edit: impl FnOnce(&mut Table)) {
        let mut is_watched = false;
        self.change(|table| {
            edit(table);
            is_watched = table.watched.contains_key(pattern);
        });
        if is_watched {
            self.intake.signal(Input::Interest(pattern.into()));
        }
    }

    pub(crate) fn subscribe(&self, subscriber: Arc<Subscriber>) {
        self.change_interest(&subscriber.pattern, |table| {
            let place = (table.subscribers).insert(&subscriber.pattern, Arc::clone(&subscriber));
            subscriber.place.store(place, Ordering::Relaxed);
            table.subscriber_count += 1;
        });
    }

    pub(crate) fn unsubscribe(&self, subscriber: &Arc<Subscriber>) {
        subscriber.end();
        self.change_interest(&subscriber.pattern, |table| {
            let find = |all: &[Arc<Subscriber>]| {
                let place = subscriber.place.load(Ordering::Relaxed);
                all.get(place)
                    .filter(|found| Arc::ptr_eq(found, subscriber))?;
                all.last()?.place.store(place, Ordering::Relaxed);
                Some(place)
            };
            let was_there = table.subscribers.remove_at(&subscriber.pattern, find);
            table.subscriber_count -= usize::from(was_there);
        });
    }

    pub(crate) fn is_full(&self) -> bool {
        self.table.read().subscriber_count >= crate::limits::SUBSCRIPTIONS
    }

    /// Replaces the patterns that a stream captures, in one step.
    pub(crate) fn recapture(&self, capture: &Capture, old: &[String], new: &[String]) {
        self.change(|table| {
            for pattern in old {
                let is_it = |found: &Capture| found.id == capture.id;
                table.captures.remove(pattern, &is_it);
            }
            for pattern in new {
                table.captures.insert(pattern, capture.clone());
            }
        });
    }

    /// Like [`Publisher::deliver`], for a sender with one message. Most have no subscriber, and then
    /// no route is kept.
    pub(crate) fn deliver_once(
        self: &Arc<Self>,
        message: &MessageRef<'_>,
    ) -> (bool, Option<StreamId>) {
        let (mut has_subscriber, mut stream) = (false, None);
        let table = self.table.read();
        (table.subscribers).matching(message.subject, &mut |_| has_subscriber = true);
        if has_subscriber {
            drop(table);
            return Publisher::new(Arc::clone(self)).deliver(message.subject, message, None);
        }
        (table.captures).matching(message.subject, &mut |found| stream = Some(found.id));
        (false, stream)
    }

    /// The stream that captures this subject.
    pub(crate) fn capturing(&self, subject: &str) -> Option<Capture> {
        let mut found = None;
        let mut keep = |capture: &Capture| found = Some(capture.clone());
        self.table.read().captures.matching(subject, &mut keep);
        found
    }

    /// The streams that capture some subject of this pattern, once for each pattern of theirs.
    pub(crate) fn overlapping(&self, pattern: &str) -> Vec<Capture> {
        let mut found = Vec::new();
        let mut keep = |capture: &Capture| found.push(capture.clone());
        self.table.read().captures.overlapping(pattern, &mut keep);
        found
    }

    /// Has the engine notified when a subscription to exactly this subject begins or ends.
    pub(crate) fn watch(&self, subject: &str) {
        *self
            .table
            .write()
            .watched
            .entry(subject.into())
            .or_default() += 1;
    }

    pub(crate) fn unwatch(&self, subject: &str) {
        let watched = &mut self.table.write().watched;
        match watched.get_mut(subject) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(watched.remove(subject)),
        }
    }
}
