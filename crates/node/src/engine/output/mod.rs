//! The engine's answers and deliveries, held back until the commit that makes their effects durable.
//!
//! Most wait for the commit that is being gathered. The answer to a read waits only for the commit
//! that has the last change to its stream.

mod held;

use std::fmt::Display;
use std::io::Write;
use std::sync::Arc;

use buslane_store::Stage;
use buslane_wire::jetstream::{ApiError, PubAck};
use buslane_wire::{HeaderBlock, MessageRef};
use held::{Held, Target};
pub(super) use held::{Sealed, Undelivered};
use tokio::sync::oneshot;

use super::context::Address;
use super::timeline::Timeline;
use crate::intake::{Answer, Completion, Outcome, Receipt, Taken};
use crate::limits;
use crate::routing::{Publisher, Router, SenderId, Subscriber};

/// The work of copying a delivery to one more subscriber, beyond its bytes.
const COPY_BYTES: usize = 128;

/// Where the answer to a message goes.
pub(super) enum Requester<'a> {
    Nobody,
    Inbox(&'a str),
    Caller(oneshot::Sender<Outcome>),
    /// [`Output::receipts`].
    List,
}

impl<'a> Requester<'a> {
    pub(super) fn of(answer: Answer, reply: Option<&'a str>) -> Self {
        match (answer, reply) {
            (Answer::Caller(caller), _) => Self::Caller(caller),
            (Answer::Listed, _) => Self::List,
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

pub(super) struct Output {
    router: Arc<Router>,
    publisher: Publisher,
    /// What waits for the commit that is being gathered.
    pending: Held,
    /// Answers to reads that wait for the commit in flight, and those that wait for none.
    in_flight: Held,
    durable: Held,
    /// What [`Self::answer`] waits for. It is `Pending` except while a read is answered.
    pub(super) stage: Stage,
    /// The buffers of the last commit's output, for the next.
    sent: Option<Sealed>,
    /// The receipts so far of the list of messages that is being stored.
    pub(super) receipts: Vec<Receipt>,
    /// The size at which a commit is due. It is lower while flows share the engine.
    pub(super) commit_bytes: usize,
    pub(super) scratch: Vec<u8>,
    pub(super) undelivered: Vec<Undelivered>,
    /// Every time that is sent goes through it.
    pub(super) timeline: Timeline,
}

impl Output {
    pub(super) fn new(router: Arc<Router>, timeline: Timeline) -> Self {
        Self {
            publisher: Publisher::new(Arc::clone(&router)),
            router,
            pending: Held::default(),
            in_flight: Held::default(),
            durable: Held::default(),
            stage: Stage::Pending,
            sent: None,
            receipts: Vec::new(),
            commit_bytes: limits::COMMIT_BYTES,
            scratch: Vec::new(),
            undelivered: Vec::new(),
            timeline,
        }
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.size() >= self.commit_bytes
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.pending.size() + self.in_flight.size() + self.durable.size()
    }

    pub(super) fn is_silent(&self) -> bool {
        self.pending.is_silent()
    }

    pub(super) fn add_work(&mut self, bytes: usize) {
        self.pending.work_bytes += bytes;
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
        self.pending.messages.push(message, Target::Subject);
    }

    /// Routes by `inbox` a message that shows another subject.
    #[inline]
    pub(super) fn deliver(&mut self, inbox: &str, message: &MessageRef<'_>) {
        // Each further subscriber costs a copy when the commit ends, which brings that end closer.
        let copies = self.publisher.route(inbox).copies().saturating_sub(1);
        self.pending.work_bytes += copies * (message.size() + message.subject.len() + COPY_BYTES);
        self.pending.inboxes.push_str(inbox);
        self.pending
            .messages
            .push(message, Target::Inbox(inbox.len()));
    }

    /// A caller in this process takes only the first answer.
    pub(super) fn answer(&mut self, to: &mut Requester<'_>, headers: &[u8], payload: &[u8]) {
        let message = |subject| MessageRef {
            headers: HeaderBlock::from_raw(headers),
            ..MessageRef::new(subject, payload)
        };
        match to.take() {
            Requester::Nobody => {}
            Requester::List => self.receipts.push(Ok(None)),
            Requester::Inbox(inbox) => self.held().messages.push(&message(inbox), Target::Subject),
            Requester::Caller(caller) => {
                self.held().work_bytes += payload.len();
                self.tell(caller, Outcome::Reply(message("").to_message()));
            }
        }
    }

    #[inline]
    fn held(&mut self) -> &mut Held {
        match self.stage {
            Stage::Pending => &mut self.pending,
            Stage::InFlight => &mut self.in_flight,
            Stage::Durable => &mut self.durable,
        }
    }

    pub(super) fn tell(&mut self, caller: oneshot::Sender<Outcome>, outcome: Outcome) {
        self.held().callers.push((caller, outcome));
    }

    /// Answers a pull by a caller in this process.
    pub(super) fn hand_over(
        &mut self,
        caller: oneshot::Sender<Outcome>,
        from: Address,
        taken: Taken,
    ) {
        match self.pending.failure.clone() {
            None => self.pending.pulls.push((caller, from, taken)),
            Some(error) => self.tell(caller, Outcome::Receipt(Err(error))),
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
        let typed = || PubAck {
            stream: String::from(&*receipt_prefix.stream),
            seq: stored.sequence,
            duplicate: stored.is_duplicate,
        };
        match to {
            Requester::Nobody => {}
            Requester::List => self.receipts.push(Ok(Some(typed()))),
            Requester::Caller(caller) => self.tell(caller, Outcome::Receipt(Ok(typed()))),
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
                self.pending.messages.push(&receipt, Target::Subject);
            }
        }
    }

    pub(super) fn refusal(&mut self, to: Requester<'_>, stream: &str, error: ApiError) {
        match to {
            Requester::List => self.receipts.push(Err(error)),
            Requester::Caller(caller) => self.tell(caller, Outcome::Receipt(Err(error))),
            mut to => {
                let body = serde_json::json!({"error": error, "stream": stream, "seq": 0});
                self.answer(&mut to, &[], body.to_string().as_bytes());
            }
        }
    }

    /// The engine has no use for a request. `sender` is set if its connection wants to know.
    pub(super) fn nobody(&mut self, to: Requester<'_>, subject: &str, sender: Option<SenderId>) {
        match (to, sender) {
            (Requester::List, _) => self.receipts.push(Ok(None)),
            (Requester::Caller(caller), _) => self.tell(caller, Outcome::Nobody),
            (Requester::Inbox(inbox), Some(sender)) => {
                let request = MessageRef {
                    reply: Some(inbox),
                    ..MessageRef::new(subject, &[])
                };
                self.pending
                    .messages
                    .push(&request, Target::NoResponders(sender));
            }
            _ => {}
        }
    }

    pub(super) fn complete(&mut self, completion: Completion) {
        self.pending.completions.push(completion);
    }

    /// Sends the answers that wait for no commit.
    pub(super) fn send_durable(&mut self) {
        self.durable
            .send(&mut self.publisher, &mut self.undelivered);
    }

    /// Sends everything. No change may be pending or in flight, unless the store has failed.
    pub(super) fn send_all(&mut self) {
        self.send_durable();
        self.pending
            .send(&mut self.publisher, &mut self.undelivered);
    }

    /// Takes what waits for the commit that has just begun.
    pub(super) fn seal(&mut self) -> Sealed {
        let mut sealed = self.sent.take().unwrap_or_else(|| Sealed {
            held: Held::default(),
            publisher: Publisher::new(Arc::clone(&self.router)),
            undelivered: Vec::new(),
        });
        std::mem::swap(&mut sealed.held, &mut self.pending);
        sealed
    }

    /// The commit in flight has ended. If it failed, [`Self::retract`] must have been called.
    pub(super) fn finish(&mut self, mut sealed: Sealed) {
        if let Some(error) = &self.pending.failure {
            sealed.held.retract(error);
            sealed.send();
        }
        self.undelivered.append(&mut sealed.undelivered);
        self.sent = Some(sealed);
        self.send_durable();
        self.in_flight
            .send(&mut self.publisher, &mut self.undelivered);
    }

    /// Discards all output that waits for a commit, since none will succeed.
    pub(super) fn retract(&mut self, error: &ApiError) {
        self.in_flight.retract(error);
        self.pending.retract(error);
    }

    /// Gives back the memory of a burst.
    pub(super) fn shrink(&mut self) {
        self.sent = None;
        for held in [&mut self.pending, &mut self.in_flight, &mut self.durable] {
            held.shrink();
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
