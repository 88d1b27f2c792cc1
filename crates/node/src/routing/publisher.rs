//! One sender's view of the routing table.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use buslane_wire::headers::name;
use buslane_wire::{Headers, MessageRef};
use smallvec::SmallVec;

use super::subscriber::Offer;
use super::{Outbox, Router, SenderId, StreamId, Subscriber};
use crate::limits;

/// The receivers of a subject.
#[derive(Default)]
pub(crate) struct Route {
    plain: SmallVec<[Arc<Subscriber>; 1]>,
    /// The members of queue groups, group by group.
    grouped: Vec<Arc<Subscriber>>,
    /// Where each group lies among them.
    groups: Vec<Range<usize>>,
    pub(crate) stream: Option<StreamId>,
}

impl Route {
    pub(crate) fn subscribers(&self) -> impl Iterator<Item = &Arc<Subscriber>> {
        self.plain.iter().chain(&self.grouped)
    }

    /// How many of them get each message.
    #[inline]
    pub(crate) fn copies(&self) -> usize {
        self.plain.len() + self.groups.len()
    }

    fn add(&mut self, subscriber: &Arc<Subscriber>) {
        match subscriber.queue {
            None => self.plain.push(Arc::clone(subscriber)),
            Some(_) => self.grouped.push(Arc::clone(subscriber)),
        }
    }

    fn find_groups(&mut self) {
        self.grouped
            .sort_by(|one, other| one.queue.cmp(&other.queue));
        let mut start = 0;
        for group in self.grouped.chunk_by(|one, other| one.queue == other.queue) {
            self.groups.push(start..start + group.len());
            start += group.len();
        }
    }
}

#[derive(Clone, Copy)]
enum Ending {
    Nothing,
    OneToken,
    Anything,
}

pub(crate) struct Publisher {
    router: Arc<Router>,
    route: Route,
    generation: u64,
    /// `route` is for the subjects that are `remembered` and then `ending`. A run of replies to one
    /// client's inboxes, or of acks, thus costs one lookup.
    remembered: String,
    ending: Ending,
    touched: Vec<Arc<Outbox>>,
}

impl Publisher {
    pub(crate) fn new(router: Arc<Router>) -> Self {
        Self {
            router,
            route: Route::default(),
            generation: 0,
            remembered: String::new(),
            ending: Ending::Nothing,
            touched: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn route(&mut self, subject: &str) -> &Route {
        let rest = subject.strip_prefix(self.remembered.as_str());
        let is_remembered = rest.is_some_and(|rest| match self.ending {
            Ending::Nothing => rest.is_empty(),
            Ending::OneToken => !rest.is_empty() && rest.bytes().all(|byte| byte != b'.'),
            Ending::Anything => true,
        });
        if !is_remembered || self.generation != self.router.generation.load(Ordering::Acquire) {
            self.look_up(subject);
        }
        &self.route
    }

    fn look_up(&mut self, subject: &str) {
        let route = &mut self.route;
        route.plain.clear();
        route.grouped.clear();
        route.groups.clear();
        route.stream = None;
        let table = self.router.table.read();
        self.generation = self.router.generation.load(Ordering::Acquire);
        // A subject with an empty token matches nothing.
        let mut last_token_counts = subject
            .as_bytes()
            .split(|byte| *byte == b'.')
            .any(<[u8]>::is_empty);
        if !last_token_counts {
            last_token_counts = (table.subscribers)
                .matching(subject, &mut |found| route.add(found))
                | (table.captures).matching(subject, &mut |found| route.stream = Some(found.id));
        }
        let has_no_receiver = route.stream.is_none() && route.subscribers().next().is_none();
        let unmatched_prefix = || {
            let subscribers = table.subscribers.unmatched_prefix(subject)?;
            Some(subscribers.max(table.captures.unmatched_prefix(subject)?))
        };
        let length;
        (self.ending, length) = match has_no_receiver.then(unmatched_prefix).flatten() {
            Some(length) => (Ending::Anything, length),
            None if last_token_counts => (Ending::Nothing, subject.len()),
            None => (
                Ending::OneToken,
                subject.rfind('.').map_or(0, |dot| dot + 1),
            ),
        };
        drop(table);
        route.find_groups();
        subject[..length].clone_into(&mut self.remembered);
    }

    /// How many subscribers the last subject had.
    #[inline]
    pub(crate) fn last_fan_out(&self) -> usize {
        self.route.plain.len() + self.route.grouped.len()
    }

    /// Gives the message to the subscribers of `to`, except those of the connection `skip`.
    /// Returns whether any took it, and the stream that captures `to`.
    #[inline]
    pub(crate) fn deliver(
        &mut self,
        to: &str,
        message: &MessageRef<'_>,
        skip: Option<SenderId>,
    ) -> (bool, Option<StreamId>) {
        self.route(to);
        let mut offer = |subscriber: &Arc<Subscriber>| {
            Some(subscriber.owner) != skip
                && offer(&self.router, subscriber, to, message, &mut self.touched)
        };
        let mut is_received = false;
        for subscriber in &self.route.plain {
            is_received |= offer(subscriber);
        }
        for group in &self.route.groups {
            let members = &self.route.grouped[group.clone()];
            let (before, after) = members.split_at(fastrand::usize(..members.len()));
            is_received |= after.iter().chain(before).any(&mut offer);
        }
        (is_received, self.route.stream)
    }

    /// Tells the connection `sender`, and nobody else, that its request on `subject` reached no one.
    pub(crate) fn report_no_responders(&mut self, sender: SenderId, subject: &str, reply: &str) {
        let status = Headers::from_status(503, "");
        let Ok(headers) = status.and_then(|status| status.extended([(name::SUBJECT, subject)]))
        else {
            return;
        };
        let message = MessageRef {
            headers: headers.block(),
            ..MessageRef::new(reply, &[])
        };
        self.route(reply);
        if let Some(own) = self.route.plain.iter().find(|found| found.owner == sender) {
            offer(&self.router, own, reply, &message, &mut self.touched);
        }
    }

    /// Flushes every outbox that was given a message. It writes to at most one socket itself, so
    /// that a wide fan-out is spread over all threads.
    pub(crate) fn flush(&mut self) {
        if let Some(last) = self.touched.pop() {
            self.touched.drain(..).for_each(|outbox| outbox.wake());
            last.write_or_wake();
        }
    }

    /// Flushes, then gives subscribers that are behind a moment to catch up. The wait is short,
    /// so that a subscriber that has stopped reading cannot stop its publishers.
    pub(crate) async fn flush_and_pace(&mut self) {
        let worst = self.touched.iter().max_by_key(|outbox| outbox.backlog());
        let congested = worst
            .filter(|outbox| outbox.backlog() > limits::CONGESTED_BYTES)
            .cloned();
        self.flush();
        if let Some(outbox) = congested {
            let is_critical = outbox.backlog() > limits::BACKLOG_BYTES / 2;
            let timeout = Duration::from_millis(if is_critical { 20 } else { 2 });
            let _ = tokio::time::timeout(timeout, outbox.relieved()).await;
        }
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.flush();
    }
}

#[inline]
fn offer(
    router: &Router,
    subscriber: &Arc<Subscriber>,
    to: &str,
    message: &MessageRef<'_>,
    touched: &mut Vec<Arc<Outbox>>,
) -> bool {
    let outcome = subscriber.offer(to, message, touched);
    if outcome == Offer::TakenLast {
        router.unsubscribe(subscriber);
    }
    outcome != Offer::Declined
}
