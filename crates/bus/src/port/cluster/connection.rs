//! One connection to one server, and the requests that wait on it.
//!
//! Replies come through one wildcard subscription. async-nats has such a multiplexer too, but it
//! hands over only the first reply, which may be the wrong party's, and never forgets a request
//! that went unanswered.
//!
//! A request's share of the connection ends when its first reply arrives, not when that is read:
//! callers send whole batches before they read any answer.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use async_nats::client::traits::Publisher;
use async_nats::message::OutboundMessage;
use async_nats::{Client, HeaderMap, HeaderName, HeaderValue, Subscriber};
use buslane_wire::jetstream::API_PREFIX;
use buslane_wire::{Headers, Message};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::answers::{Answers, Permits, Reservation};
use super::handshake::Dialer;
use super::turns::{Share, Turns};
use crate::names::links::{FOR_RECEIPT, FOR_REQUEST};
use crate::names::org_of_subject;
use crate::port::inbox_subject;
use crate::{Error, ServerInfo};

/// Replies to one request that may wait unread. More are dropped.
const MAX_UNREAD_REPLIES: usize = 256;
const NO_RESPONDERS: u16 = 503;

pub(in crate::port) struct Connection {
    pub(super) client: Client,
    pub(super) info: ServerInfo,
    /// Whether the server answers the requests of [`buslane_node::extension`].
    pub(super) is_buslane: bool,
    pub(super) dialer: Dialer,
    inbox: String,
    next_request: AtomicU64,
    waiting: Mutex<HashMap<u64, Waiter>>,
    pub(super) turns: Arc<Turns>,
    pub(super) answers: Arc<Answers>,
    closed: AtomicBool,
}

struct Waiter {
    replies: mpsc::Sender<Message>,
    share: Option<Share>,
    reservation: Option<Reservation>,
}

impl Connection {
    /// Also returns the subscription whose messages must be given to [`Self::route`].
    pub(super) async fn open(client: Client, dialer: Dialer) -> Result<(Self, Subscriber), Error> {
        let inbox = inbox_subject()?;
        let replies = client.subscribe(format!("{inbox}.>")).await;
        let server = client.server_info();
        let connection = Self {
            client,
            is_buslane: server.go == buslane_node::extension::MARKER,
            info: ServerInfo {
                id: server.server_id,
                name: server.server_name,
                version: server.version,
                max_payload: server.max_payload,
            },
            dialer,
            inbox,
            next_request: AtomicU64::new(0),
            waiting: Mutex::default(),
            turns: Turns::new(),
            answers: Answers::new(),
            closed: AtomicBool::new(false),
        };
        Ok((connection, replies.map_err(Error::unavailable)?))
    }

    pub(super) fn is_open(&self) -> bool {
        !self.closed.load(Ordering::Relaxed)
    }

    /// Fails every waiting request. The client must be gone already, so that a request which
    /// registers after this fails when it is sent.
    pub(super) fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
        self.waiting.lock().clear();
    }

    pub(super) fn route(&self, reply: async_nats::Message) {
        let last_token = reply.subject.rsplit('.').next();
        let number = last_token.and_then(|token| token.parse::<u64>().ok());
        let reply = incoming(reply);
        if let Some(number) = number
            && let Some(waiter) = self.waiting.lock().get_mut(&number)
        {
            if let Some(mut share) = waiter.share.take() {
                share.add_answer(&reply);
            }
            if let Some(mut reservation) = waiter.reservation.take() {
                reservation.add(&reply);
                reservation.finish();
            }
            drop(waiter.replies.try_send(reply));
        }
    }

    /// Sends a message in its org's turn. Any answer may take long, so it holds no share.
    pub(in crate::port) async fn send(self: &Arc<Self>, message: Message) -> Result<(), Error> {
        let share = self.turns.for_unanswered(&message).await;
        self.write(message).await?;
        if let Some(share) = share {
            let has_been_read = Arc::clone(self).barrier();
            tokio::spawn(async move {
                let _share = share;
                has_been_read.await
            });
        }
        Ok(())
    }

    pub(super) async fn write(&self, message: Message) -> Result<(), Error> {
        let outbound = OutboundMessage {
            headers: header_map(&message.headers),
            subject: message.subject.into(),
            reply: message.reply.map(Into::into),
            payload: message.payload,
        };
        self.client
            .publish_message(outbound)
            .await
            .map_err(|_| lost())
    }

    /// Sends a request that the server itself answers, in its org's turn.
    pub(in crate::port) async fn ask(self: Arc<Self>, message: Message) -> Result<Replies, Error> {
        let (stream, mut permits) = (stream_read_by(&message.subject), None);
        if let Some(stream) = stream {
            let (party, ceiling) = (self.turns.party(&message), self.info.max_payload);
            permits = self.answers.acquire_for_get(party, stream, ceiling).await;
        }
        let share = self.turns.for_answered(&message).await;
        let reservation = stream.map(|stream| self.reserve(stream, permits).for_get());
        let (subject, replies) = self.expect(FOR_RECEIPT, Some(share), reservation);
        replies
            .connection
            .write(message.with_reply(subject))
            .await?;
        Ok(replies)
    }

    pub(super) fn reserve(self: &Arc<Self>, stream: &str, permits: Option<Permits>) -> Reservation {
        let drained = Arc::clone(self).barrier();
        self.answers.reserve(stream, permits, drained)
    }

    /// Sends a request that a subscriber answers, whenever it likes.
    pub(super) async fn ask_subscriber(
        self: Arc<Self>,
        message: Message,
    ) -> Result<Replies, Error> {
        // The org is named so that a tenant's answer takes that org's turn.
        let mark = match org_of_subject(&message.subject) {
            Some(org) => format!("{FOR_REQUEST}.{org}"),
            None => FOR_REQUEST.to_owned(),
        };
        let (subject, replies) = self.expect(&mark, None, None);
        replies.connection.send(message.with_reply(subject)).await?;
        Ok(replies)
    }

    /// Returns once the server has handled everything that was sent before.
    pub(super) async fn barrier(self: Arc<Self>) -> Result<(), Error> {
        let (subject, mut echo) = self.expect(FOR_RECEIPT, None, None);
        echo.connection
            .write(Message::new(subject, Bytes::new()))
            .await?;
        echo.next().await.map(drop)
    }

    pub(super) async fn subscribe(
        &self,
        subject: &str,
        queue: Option<&str>,
    ) -> Result<Subscriber, Error> {
        let subject = subject.to_owned();
        match queue {
            Some(queue) => self.client.queue_subscribe(subject, queue.into()).await,
            None => self.client.subscribe(subject).await,
        }
        .map_err(Error::unavailable)
    }

    /// `mark` tells links whether subscribers may see the reply subject: see [`crate::link::Awaited`].
    fn expect(
        self: Arc<Self>,
        mark: &str,
        share: Option<Share>,
        reservation: Option<Reservation>,
    ) -> (String, Replies) {
        let number = self.next_request.fetch_add(1, Ordering::Relaxed);
        let (replies, receiver) = mpsc::channel(MAX_UNREAD_REPLIES);
        self.waiting.lock().insert(
            number,
            Waiter {
                replies,
                share,
                reservation,
            },
        );
        let subject = format!("{}.{mark}.{number}", self.inbox);
        let replies = Replies {
            connection: self,
            number,
            receiver,
        };
        (subject, replies)
    }
}

/// Every reply to one request, until this is dropped.
pub(in crate::port) struct Replies {
    connection: Arc<Connection>,
    number: u64,
    receiver: mpsc::Receiver<Message>,
}

impl Replies {
    pub(in crate::port) async fn next(&mut self) -> Result<Message, Error> {
        let reply = self.receiver.recv().await.ok_or_else(lost)?;
        match reply.headers.status() {
            Some((NO_RESPONDERS, _)) if reply.payload.is_empty() => Err(Error::NoResponders),
            _ => Ok(reply),
        }
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        self.connection.waiting.lock().remove(&self.number);
    }
}

pub(crate) fn lost() -> Error {
    Error::unavailable("the connection is lost")
}

/// The stream whose messages a request asks for.
fn stream_read_by(subject: &str) -> Option<&str> {
    let operation = subject.strip_prefix(API_PREFIX)?;
    let mut reads = ["STREAM.MSG.GET.", "BUSLANE.READ."].into_iter();
    reads.find_map(|read| operation.strip_prefix(read))
}

fn header_map(headers: &Headers) -> Option<HeaderMap> {
    let mut map = HeaderMap::new();
    for (name, value) in headers.iter() {
        // The infallible conversions panic on what these refuse.
        let name = String::from_utf8_lossy(name).parse::<HeaderName>();
        let value = String::from_utf8_lossy(value).parse::<HeaderValue>();
        if let (Ok(name), Ok(value)) = (name, value) {
            map.append(name, value);
        }
    }
    (!map.is_empty()).then_some(map)
}

pub(super) fn incoming(message: async_nats::Message) -> Message {
    let description = message.description.as_deref().unwrap_or("");
    let status = message.status.map(|code| code.as_u16());
    let mut headers = status
        .and_then(|code| Headers::from_status(code, description).ok())
        .unwrap_or_default();
    if let Some(map) = &message.headers {
        let pairs = map.iter().flat_map(|(name, values)| {
            let name: &str = name.as_ref();
            values.iter().map(move |value| (name, value.as_str()))
        });
        let writable = |(name, value): &(&str, &str)| !name.is_empty() && !value.contains('\r');
        headers = headers.extended(pairs.filter(writable)).unwrap_or(headers);
    }
    Message {
        subject: message.subject.into_string(),
        reply: message.reply.map(async_nats::Subject::into_string),
        headers,
        payload: message.payload,
    }
}
