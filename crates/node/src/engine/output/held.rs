//! Output that waits for one commit, and sending it.

use buslane_wire::MessageRef;
use buslane_wire::jetstream::ApiError;
use buslane_wire::protocol::PONG;
use tokio::sync::oneshot;

use crate::batch::Batch;
use crate::engine::context::Address;
use crate::intake::{Barrier, Completion, Outcome, Taken};
use crate::routing::{Publisher, SenderId};

pub(super) enum Target {
    /// The message's own subject.
    Subject,
    /// The next so many bytes of `inboxes`.
    Inbox(usize),
    NoResponders(SenderId),
}

/// Deliveries whose reader left during the commit.
pub(in crate::engine) enum Undelivered {
    /// One, by its ack subject.
    Message(String),
    Pull(Address, Taken),
}

#[derive(Default)]
pub(super) struct Held {
    pub(super) messages: Batch<Target>,
    pub(super) inboxes: String,
    pub(super) callers: Vec<(oneshot::Sender<Outcome>, Outcome)>,
    pub(super) pulls: Vec<(oneshot::Sender<Outcome>, Address, Taken)>,
    pub(super) completions: Vec<Completion>,
    /// Bytes that were read or copied for it and do not show in `messages`.
    pub(super) work_bytes: usize,
    /// Set once a commit has failed. No barrier is confirmed after that.
    pub(super) failure: Option<ApiError>,
}

impl Held {
    #[inline]
    pub(super) fn size(&self) -> usize {
        self.messages.size() + self.work_bytes
    }

    /// Whether nobody waits for it.
    pub(super) fn is_silent(&self) -> bool {
        self.messages.is_empty()
            && self.callers.is_empty()
            && self.pulls.is_empty()
            && self.completions.iter().all(|one| one.barrier.is_none())
    }

    /// Sends everything. Barriers come last, behind what they confirm.
    pub(super) fn send(&mut self, publisher: &mut Publisher, undelivered: &mut Vec<Undelivered>) {
        let mut inboxes = self.inboxes.as_str();
        self.messages.drain(|message, target| match target {
            Target::Subject => drop(publisher.deliver(message.subject, &message, None)),
            Target::Inbox(length) => {
                let inbox;
                (inbox, inboxes) = inboxes.split_at(length);
                if let (false, _) = publisher.deliver(inbox, &message, None) {
                    let MessageRef { reply, .. } = message;
                    undelivered.extend(reply.map(|ack| Undelivered::Message(ack.to_owned())));
                }
            }
            Target::NoResponders(sender) => {
                let reply = message.reply.unwrap_or_default();
                publisher.report_no_responders(sender, message.subject, reply);
            }
        });
        publisher.flush();
        self.inboxes.clear();
        self.work_bytes = 0;
        for (caller, address, taken) in self.pulls.drain(..) {
            if let Err(Outcome::Pulled(taken)) = caller.send(Outcome::Pulled(taken)) {
                undelivered.push(Undelivered::Pull(address, taken));
            }
        }
        for (caller, outcome) in self.callers.drain(..) {
            let _ = caller.send(outcome);
        }
        for completion in self.completions.drain(..) {
            match (completion.barrier, &self.failure) {
                (Some(Barrier::Pong(outbox)), None) => outbox.send(PONG),
                (Some(Barrier::Pong(outbox)), Some(_)) => crate::port::refuse_ping(&outbox),
                (Some(Barrier::Caller(caller)), None) => drop(caller.send(Outcome::Nobody)),
                (Some(Barrier::Caller(caller)), Some(error)) => {
                    drop(caller.send(Outcome::Receipt(Err(error.clone()))))
                }
                (Some(Barrier::Link(round_trip)), None) => round_trip.complete(),
                (Some(Barrier::Link(_)), Some(_)) | (None, _) => {}
            }
        }
    }

    /// Discards everything, since its effects did not become durable.
    pub(super) fn retract(&mut self, error: &ApiError) {
        self.messages = Batch::default();
        self.inboxes.clear();
        let pulls = self.pulls.drain(..);
        (self.callers).extend(pulls.map(|(caller, ..)| (caller, Outcome::Nobody)));
        for (_, outcome) in &mut self.callers {
            *outcome = Outcome::Receipt(Err(error.clone()));
        }
        self.failure = Some(error.clone());
    }

    /// Gives back the memory of a burst.
    pub(super) fn shrink(&mut self) {
        if self.messages.is_empty() {
            (self.messages, self.inboxes) = Default::default();
        }
    }
}

/// The output of a commit that is being written. It can be sent without the engine.
pub(in crate::engine) struct Sealed {
    pub(super) held: Held,
    pub(super) publisher: Publisher,
    pub(super) undelivered: Vec<Undelivered>,
}

impl Sealed {
    pub(in crate::engine) fn callers(&self) -> usize {
        self.held.callers.len() + self.held.pulls.len()
    }

    pub(in crate::engine) fn send(&mut self) {
        self.held.send(&mut self.publisher, &mut self.undelivered);
    }
}
