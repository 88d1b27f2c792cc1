//! What one client's operations do.
//!
//! A `PONG` is the client's flush, so it waits behind whatever this connection has sent to the
//! engine: when it arrives, those messages are durable. After a failed commit none is sent.

use std::sync::Arc;

use buslane_wire::jetstream::ACK_PREFIX;
use buslane_wire::protocol::{Connect, OK, Operation, PONG, Parsed, Violation, parse};
use buslane_wire::{MessageRef, subject};
use foldhash::HashMap;

use super::ListenOptions;
use crate::intake::Barrier;
use crate::limits;
use crate::node::Shared;
use crate::routing::{Outbox, SenderId, Sink, Subscriber};
use crate::sender::Sender;

pub(super) struct Session {
    sender: Sender,
    listener: Arc<ListenOptions>,
    outbox: Arc<Outbox>,
    is_admitted: bool,
    options: ClientOptions,
    subscriptions: HashMap<Box<str>, Arc<Subscriber>>,
    /// Subscriptions that end by count are swept out when the map reaches this size.
    sweep_at: usize,
}

#[derive(Clone, Copy)]
struct ClientOptions {
    verbose: bool,
    pedantic: bool,
}

impl ClientOptions {
    /// The defaults suit a person typing into a terminal, who may never send `CONNECT`.
    fn of(connect: &Connect) -> Self {
        Self {
            verbose: connect.verbose.unwrap_or(true),
            pedantic: connect.pedantic.unwrap_or(true),
        }
    }
}

impl Session {
    pub(super) fn new(id: SenderId, listener: Arc<ListenOptions>, shared: Arc<Shared>) -> Self {
        Self {
            is_admitted: listener.credentials.is_empty(),
            listener,
            outbox: Arc::new(Outbox::new(Arc::clone(&shared.total_backlog))),
            sender: Sender::new(id, None, shared),
            options: ClientOptions::of(&Connect::default()),
            subscriptions: HashMap::default(),
            sweep_at: 0,
        }
    }

    pub(super) fn outbox(&self) -> Arc<Outbox> {
        Arc::clone(&self.outbox)
    }

    pub(super) fn is_admitted(&self) -> bool {
        self.is_admitted
    }

    /// Performs every whole operation in `buffer`. Returns how many bytes they took, and how many
    /// the next one needs. Those before a violation still take effect.
    pub(super) async fn consume(&mut self, buffer: &[u8]) -> Result<(usize, usize), Violation> {
        let mut used = 0;
        let outcome = loop {
            match self.perform_until_ping(buffer, &mut used) {
                Ok(None) => self.pong().await,
                Ok(Some(needed)) => break Ok((used, needed)),
                Err(_) if !self.is_admitted => break Err(Violation::Authorization),
                Err(violation) => break Err(violation),
            }
        };
        if self.sender.has_unsubmitted() {
            self.submit(None).await;
        }
        self.sender.publisher.flush_and_pace().await;
        outcome
    }

    /// Returns what the next operation needs, or nothing after a `PING`.
    fn perform_until_ping(
        &mut self,
        buffer: &[u8],
        used: &mut usize,
    ) -> Result<Option<usize>, Violation> {
        loop {
            let max_payload = match self.is_admitted {
                true => self.sender.shared.info.max_payload,
                false => 0,
            };
            let operation = match parse(&buffer[*used..], max_payload)? {
                Parsed::Needs(needed) => return Ok(Some(needed)),
                Parsed::Complete(operation, length) => {
                    *used += length;
                    operation
                }
            };
            match operation {
                Operation::Connect(json) => self.connect(json)?,
                _ if !self.is_admitted => return Err(Violation::Authorization),
                Operation::Publish(message) => self.publish(&message),
                Operation::Subscribe {
                    subject,
                    queue,
                    sid,
                } => self.subscribe(subject, queue, sid),
                Operation::Unsubscribe { sid, after } => self.unsubscribe(sid, after),
                Operation::Ping => return Ok(None),
                Operation::Pong | Operation::Remark => {}
                Operation::Refused(violation) => self.outbox.send(&violation.encode()),
            }
        }
    }

    fn connect(&mut self, json: &[u8]) -> Result<(), Violation> {
        let connect: Connect =
            serde_json::from_slice(json).map_err(|_| Violation::UnknownOperation)?;
        let credentials = &self.listener.credentials;
        if !credentials.is_empty() && !credentials.iter().any(|known| known.admits(&connect)) {
            return Err(Violation::Authorization);
        }
        self.is_admitted = true;
        self.options = ClientOptions::of(&connect);
        self.sender.echo = connect.echo.unwrap_or(true);
        self.sender.no_responders = connect.no_responders.unwrap_or(false);
        let wants_headers = connect.headers.unwrap_or(false);
        if !matches!(connect.protocol, None | Some(0 | 1)) {
            return Err(Violation::ClientProtocol);
        }
        if self.sender.no_responders && !wants_headers {
            return Err(Violation::NoRespondersWithoutHeaders);
        }
        self.outbox.set_wants_headers(wants_headers);
        self.confirm();
        Ok(())
    }

    #[inline]
    fn confirm(&self) {
        if self.options.verbose {
            self.outbox.send(OK);
        }
    }

    #[inline]
    fn publish(&mut self, message: &MessageRef<'_>) {
        if self.options.pedantic
            && !(subject::is_valid(message.subject) && subject::is_literal(message.subject))
        {
            self.outbox.send(&Violation::PublishSubject.encode());
        }
        // An answer sent there would acknowledge someone else's delivery.
        if let Some(reply) = message.reply.filter(|reply| reply.starts_with(ACK_PREFIX)) {
            let line = format!("-ERR 'Permissions Violation for Publish with Reply of {reply:?}'");
            return self.outbox.send((line + "\r\n").as_bytes());
        }
        self.confirm();
        self.sender.publish(message);
    }

    fn subscribe(&mut self, pattern: &str, queue: Option<&str>, sid: &str) {
        if !limits::is_acceptable_pattern(pattern) {
            return self.outbox.send(&Violation::Subject.encode());
        }
        if self.subscriptions.len() >= self.sweep_at {
            self.subscriptions.retain(|_, known| !known.has_ended());
            self.sweep_at = 2 * self.subscriptions.len() + 64;
        }
        if self.subscriptions.len() >= limits::SUBSCRIPTIONS_PER_CONNECTION
            || self.sender.shared.router.is_full()
        {
            return self.outbox.send(&Violation::Subscriptions.encode());
        }
        self.confirm();
        if (self.subscriptions.get(sid)).is_none_or(|known| known.has_ended()) {
            let sink = Sink::Socket {
                outbox: self.outbox(),
                sid: sid.into(),
            };
            let subscriber = Subscriber::new(pattern, queue, self.sender.id, sink);
            self.sender.shared.router.subscribe(Arc::clone(&subscriber));
            self.subscriptions.insert(sid.into(), subscriber);
        }
    }

    fn unsubscribe(&mut self, sid: &str, after: Option<u64>) {
        if let Some(subscriber) = self.subscriptions.get(sid) {
            subscriber.end_after(after.unwrap_or(0));
            if subscriber.has_ended() {
                self.sender.shared.router.unsubscribe(subscriber);
                self.subscriptions.remove(sid);
            }
        }
        self.confirm();
    }

    async fn pong(&mut self) {
        if self.sender.is_settled() {
            self.outbox.send(PONG);
        } else {
            self.submit(Some(Barrier::Pong(self.outbox()))).await;
        }
    }

    async fn submit(&mut self, barrier: Option<Barrier>) {
        if self.sender.submit(barrier).await.is_err() {
            // No later `PONG` may claim that these messages took effect.
            self.outbox.close();
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        for subscriber in self.subscriptions.values() {
            self.sender.shared.router.unsubscribe(subscriber);
        }
    }
}
