//! The engine's answers and deliveries, held back until the commit that makes their effects durable.

use std::fmt::Display;
use std::io::Write;
use std::sync::Arc;

use buslane_wire::jetstream::{ApiError, PubAck};
use buslane_wire::protocol::PONG;
use buslane_wire::{HeaderBlock, MessageRef};
use tokio::sync::oneshot;

use super::timeline::Timeline;
use crate::batch::Batch;
use crate::intake::{Answer, Barrier, Completion, Outcome};
use crate::limits;
use crate::routing::{Publisher, Router, SenderId, Subscriber};

/// Where the answer to a message goes.
pub(super) enum Requester<'a> {
    Nobody,
    Inbox(&'a str),
    Caller(oneshot::Sender<Outcome>),
}

impl<'a> Requester<'a> {
    pub(super) fn of(answer: Answer, reply: Option<&'a str>) -> Self {
        match (answer, reply) {
            (Answer::Caller(caller), _) => Self::Caller(caller),
            (Answer::Reply { .. }, Some(inbox)) => Self::Inbox(inbox),
            _ => Self::Nobody,
        }
    }

    pub(super) fn take(&mut self) -> Self {
        match self {
            Self::Inbox(inbox) => Self::Inbox(inbox),
            _ => std::mem::replace(self, Self::Nobody),
        }
    }
}

/// Whether messages for a subject would be read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Readiness {
    Absent,
    Congested,
    Ready,
}

enum Target {
    /// The message's own subject.
    Subject,
    /// The next so many bytes of `inboxes`.
    Inbox(usize),
    NoResponders(SenderId),
}

pub(super) struct Output {
    publisher: Publisher,
    messages: Batch<Target>,
    inboxes: String,
    callers: Vec<(oneshot::Sender<Outcome>, Outcome)>,
    completions: Vec<Completion>,
    /// Bytes that were read or copied for this commit and do not show in `messages`.
    work_bytes: usize,
    /// The size at which a commit is due. It is lower while flows share the engine.
    pub(super) commit_bytes: usize,
    scratch: Vec<u8>,
    /// The ack subjects of deliveries whose reader left during the commit.
    pub(super) undelivered: Vec<String>,
    /// Every time that is sent goes through it.
    pub(super) timeline: Timeline,
    /// Set once a commit has failed. No barrier is confirmed after that.
    failure: Option<ApiError>,
}

impl Output {
    pub(super) fn new(router: Arc<Router>, timeline: Timeline) -> Self {
        Self {
            publisher: Publisher::new(router),
            messages: Batch::default(),
            inboxes: String::new(),
            callers: Vec::new(),
            completions: Vec::new(),
            work_bytes: 0,
            commit_bytes: limits::COMMIT_BYTES,
            scratch: Vec::new(),
            undelivered: Vec::new(),
            timeline,
            failure: None,
        }
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.size() >= self.commit_bytes
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.messages.size() + self.work_bytes
    }

    pub(super) fn is_silent(&self) -> bool {
        let mut barriers = self.completions.iter().filter(|one| one.barrier.is_some());
        self.messages.is_empty() && self.callers.is_empty() && barriers.next().is_none()
    }

    pub(super) fn add_work(&mut self, bytes: usize) {
        self.work_bytes += bytes;
    }

    /// The worst state among the subscribers of `subject` that `counts` accepts.
    #[inline]
    pub(super) fn readiness(
        &mut self,
        subject: &str,
        counts: impl Fn(&Subscriber) -> bool,
    ) -> Readiness {
        let subscribers = self.publisher.route(subject).subscribers();
        let readers =
            subscribers.filter(|one| !one.has_ended() && !one.is_leaving() && counts(one));
        let judge = |one: &Arc<Subscriber>| match one.backlog() > limits::CONGESTED_BYTES {
            true => Readiness::Congested,
            false => Readiness::Ready,
        };
        readers.map(judge).min().unwrap_or(Readiness::Absent)
    }

    /// Whether a subscriber or a stream would get a message on this subject.
    pub(super) fn is_wanted(&mut self, subject: &str) -> bool {
        let route = self.publisher.route(subject);
        route.stream.is_some() || route.subscribers().next().is_some()
    }

    #[inline]
    pub(super) fn publish(&mut self, message: &MessageRef<'_>) {
        self.messages.push(message, Target::Subject);
    }

    /// Routes by `inbox` a message that shows another subject.
    #[inline]
    pub(super) fn deliver(&mut self, inbox: &str, message: &MessageRef<'_>) {
        self.inboxes.push_str(inbox);
        self.messages.push(message, Target::Inbox(inbox.len()));
    }

    /// A caller in this process takes only the first answer.
    pub(super) fn answer(&mut self, to: &mut Requester<'_>, headers: &[u8], payload: &[u8]) {
        let message = |subject| MessageRef {
            headers: HeaderBlock::from_raw(headers),
            ..MessageRef::new(subject, payload)
        };
        match to.take() {
            Requester::Nobody => {}
            Requester::Inbox(inbox) => self.publish(&message(inbox)),
            Requester::Caller(caller) => {
                self.work_bytes += payload.len();
                let reply = Outcome::Reply(message("").to_message());
                self.callers.push((caller, reply));
            }
        }
    }

    /// Sends a status such as `404 No Messages`. Nothing in it may hold a line break.
    pub(super) fn status(
        &mut self,
        to: &mut Requester<'_>,
        status: impl Display,
        headers: &[(&str, &dyn Display)],
    ) {
        let mut block = std::mem::take(&mut self.scratch);
        block.clear();
        let _ = write!(block, "NATS/1.0 {status}\r\n");
        for (name, value) in headers {
            let _ = write!(block, "{name}: {value}\r\n");
        }
        block.extend_from_slice(b"\r\n");
        self.answer(to, &block, &[]);
        self.scratch = block;
    }

    /// `receipt_prefix` is the stream's receipt up to the sequence.
    #[inline]
    pub(super) fn receipt(
        &mut self,
        to: Requester<'_>,
        receipt_prefix: &ReceiptPrefix,
        stored: Stored,
    ) {
        match to {
            Requester::Nobody => {}
            Requester::Inbox(inbox) => {
                self.scratch.clear();
                self.scratch.extend_from_slice(&receipt_prefix.json);
                let mut digits = itoa::Buffer::new();
                let sequence = digits.format(stored.sequence);
                self.scratch.extend_from_slice(sequence.as_bytes());
                self.scratch.extend_from_slice(match stored.is_duplicate {
                    true => b",\"duplicate\":true}",
                    false => b"}",
                });
                let receipt = MessageRef::new(inbox, &self.scratch);
                self.messages.push(&receipt, Target::Subject);
            }
            Requester::Caller(caller) => {
                let receipt = PubAck {
                    stream: receipt_prefix.stream.to_string(),
                    seq: stored.sequence,
                    duplicate: stored.is_duplicate,
                };
                self.callers.push((caller, Outcome::Receipt(Ok(receipt))));
            }
        }
    }

    pub(super) fn refusal(&mut self, to: Requester<'_>, stream: &str, error: ApiError) {
        match to {
            Requester::Caller(caller) => self.callers.push((caller, Outcome::Receipt(Err(error)))),
            mut to => {
                let body = serde_json::json!({"error": error, "stream": stream, "seq": 0});
                self.answer(&mut to, &[], body.to_string().as_bytes());
            }
        }
    }

    /// The engine has no use for a request. `sender` is set if its connection wants to know.
    pub(super) fn nobody(&mut self, to: Requester<'_>, subject: &str, sender: Option<SenderId>) {
        match (to, sender) {
            (Requester::Caller(caller), _) => self.callers.push((caller, Outcome::Nobody)),
            (Requester::Inbox(inbox), Some(sender)) => {
                let request = MessageRef {
                    reply: Some(inbox),
                    ..MessageRef::new(subject, &[])
                };
                self.messages.push(&request, Target::NoResponders(sender));
            }
            _ => {}
        }
    }

    pub(super) fn complete(&mut self, completion: Completion) {
        self.completions.push(completion);
    }

    /// Sends everything. Barriers come last, behind what they confirm.
    pub(super) fn release(&mut self) {
        let (publisher, mut inboxes) = (&mut self.publisher, self.inboxes.as_str());
        self.messages.drain(|message, target| match target {
            Target::Subject => drop(publisher.deliver(message.subject, &message, None)),
            Target::Inbox(length) => {
                let inbox;
                (inbox, inboxes) = inboxes.split_at(length);
                if let (false, _) = publisher.deliver(inbox, &message, None) {
                    self.undelivered.extend(message.reply.map(str::to_owned));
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
                (None, _) => {}
            }
        }
    }

    /// Discards all output, since its effects did not become durable.
    pub(super) fn retract(&mut self, error: ApiError) {
        self.messages = Batch::default();
        self.inboxes.clear();
        for (_, outcome) in &mut self.callers {
            *outcome = Outcome::Receipt(Err(error.clone()));
        }
        self.failure = Some(error);
    }

    /// Gives back the memory of a burst.
    pub(super) fn shrink(&mut self) {
        if self.messages.is_empty() {
            (self.messages, self.inboxes) = Default::default();
        }
    }
}

/// What a stream did with a message that it accepted.
#[derive(Clone, Copy)]
pub(super) struct Stored {
    pub(super) sequence: u64,
    pub(super) is_duplicate: bool,
}

/// The part of a stream's receipts that never changes.
pub(super) struct ReceiptPrefix {
    stream: Arc<str>,
    json: Box<[u8]>,
}

impl ReceiptPrefix {
    pub(super) fn new(stream: Arc<str>) -> Self {
        let json = format!("{{\"stream\":{},\"seq\":", serde_json::json!(*stream));
        let json = json.into_bytes().into();
        Self { stream, json }
    }
}
