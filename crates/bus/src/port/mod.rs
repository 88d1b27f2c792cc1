//! The one narrow port: publish, subscribe, request, store, and which stream captures a subject.
//!
//! It has two implementations, and both keep the same promises: a stream is never taken for a
//! responder, a subscriber is never taken for a stream, every wait is bounded, and nothing above
//! the payload ceiling is sent, since a server would close the connection that all tenants share.

mod attribution;
pub(crate) mod cluster;
mod embedded;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use buslane_wire::jetstream::PubAck;
use buslane_wire::{Headers, Message};
use bytes::Bytes;
use futures_util::future::Either;
use tokio::time::timeout;

pub use cluster::{Cluster, Credentials};
pub(crate) use embedded::translate;

use crate::{Backoff, DialError, Error, Filter, JetStream, StreamName, Subject};

/// How long the bus may take over anything that needs no third party.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);
/// Spaces out the attempts at something that a cluster cannot do while it elects a leader.
pub(crate) const ELECTION_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(10), Duration::from_millis(500));

/// Where the bus is.
#[non_exhaustive]
pub enum Address {
    /// In this process. Calls reach the node directly, with no socket.
    Embedded(buslane_node::Handle),
    /// Behind the one bus address: a NATS cluster, or another buslane's broker port.
    Cluster(Cluster),
}

impl From<buslane_node::Handle> for Address {
    fn from(handle: buslane_node::Handle) -> Self {
        Self::Embedded(handle)
    }
}

impl From<Cluster> for Address {
    fn from(cluster: Cluster) -> Self {
        Self::Cluster(cluster)
    }
}

/// Connects to the bus. It fails if a cluster cannot be reached now; later outages heal unaided.
pub async fn dial(address: impl Into<Address>) -> Result<Bus, DialError> {
    let port = match address.into() {
        Address::Embedded(handle) => Port::Embedded(embedded::Node::new(handle)),
        Address::Cluster(cluster) => Port::Cluster(Box::new(cluster::Remote::dial(cluster).await?)),
    };
    Ok(Bus(Arc::new(port)))
}

/// The server that the bus was last reached through.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServerInfo {
    /// Its unique id.
    pub id: String,
    /// Its name.
    pub name: String,
    /// The NATS version that it speaks.
    pub version: String,
    /// The most bytes of headers plus payload in one message.
    pub max_payload: usize,
}

/// A message on its way to a qualified subject.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outgoing(pub(crate) Message);

impl Outgoing {
    /// A message without headers.
    pub fn new(subject: Subject, payload: impl Into<Bytes>) -> Self {
        Self(Message::new(subject, payload))
    }

    /// The same message with these headers. `Nats-*` headers steer the broker, so a tenant's own
    /// must pass an allow-list first.
    #[must_use]
    pub fn with_headers(self, headers: Headers) -> Self {
        Self(self.0.with_headers(headers))
    }

    /// Headers plus payload: the size that the payload ceiling limits.
    pub fn size(&self) -> usize {
        self.0.size()
    }
}

/// When the answers to a request come.
#[derive(Clone, Copy)]
pub(crate) enum Expected<'a> {
    /// Whenever the server has them.
    Later,
    /// Now, as at most this many bytes of a stream's messages. The request holds space on the
    /// connection until [`Subscription::finish`].
    AtOnce {
        stream: &'a StreamName,
        bytes: usize,
    },
}

pub(crate) enum Port {
    Embedded(embedded::Node),
    Cluster(Box<cluster::Remote>),
}

/// A handle on the bus. Clones are cheap and share one connection.
#[derive(Clone)]
pub struct Bus(Arc<Port>);

impl Bus {
    /// Who is on the other side.
    pub fn info(&self) -> ServerInfo {
        match &*self.0 {
            Port::Embedded(node) => node.info(),
            Port::Cluster(remote) => remote.info(),
        }
    }

    /// The most bytes of headers plus payload in one message.
    pub fn max_payload(&self) -> usize {
        match &*self.0 {
            Port::Embedded(node) => node.max_payload(),
            Port::Cluster(remote) => remote.max_payload(),
        }
    }

    /// How many servers hold a stream whose config does not say.
    pub fn replicas(&self) -> u8 {
        match &*self.0 {
            Port::Embedded(_) => 1,
            Port::Cluster(remote) => remote.replicas(),
        }
    }

    /// Whether the bus is the node in this process, and so certainly not nats-server.
    pub fn is_embedded(&self) -> bool {
        matches!(&*self.0, Port::Embedded(_))
    }

    /// Whether the bus is a buslane node, in this process or another.
    #[doc(hidden)]
    pub fn is_node(&self) -> bool {
        self.nats_hints().is_none()
    }

    /// The time of day. Riders read it here, so that a simulation can supply it.
    pub fn now(&self) -> SystemTime {
        match &*self.0 {
            Port::Embedded(node) => node.now(),
            Port::Cluster(_) => SystemTime::now(),
        }
    }

    /// Whether the bus is usable, from what is already known. It sends nothing.
    pub fn health(&self) -> Result<(), Error> {
        match &*self.0 {
            Port::Embedded(node) => node.health(),
            Port::Cluster(remote) => remote.health(),
        }
    }

    /// Streams, consumers and buckets.
    pub fn jetstream(&self) -> JetStream {
        JetStream::new(self.clone())
    }

    /// Sends a message without waiting for any confirmation.
    pub async fn publish(&self, message: Outgoing) -> Result<(), Error> {
        with_timeout(self.send(message.0)).await
    }

    /// Answers a request. A message that asks for no reply gets none.
    ///
    /// The sender chose the reply subject, so it is refused with [`Error::Name`] unless it is an
    /// inbox or belongs to the owner of the request's subject.
    pub async fn respond(&self, request: &Message, payload: impl Into<Bytes>) -> Result<(), Error> {
        let Some(reply) = &request.reply else {
            return Ok(());
        };
        let reply = Subject::of_reply(&request.subject, reply)?;
        self.publish(Outgoing::new(reply, payload)).await
    }

    /// Publishes a message and waits until it is stored. `None` means that no stream captures the
    /// subject: current subscribers have been handed the message and nothing is kept. On a cluster,
    /// a stream with `no_ack` gives `None` too.
    pub async fn store(&self, message: Outgoing) -> Result<Option<PubAck>, Error> {
        self.check_size(&message.0)?;
        with_timeout(async {
            match &*self.0 {
                Port::Embedded(node) => node.store(message.0).await?.await,
                // Boxed, so that the embedded path does not carry this larger state around.
                Port::Cluster(remote) => Box::pin(remote.store(message.0)).await,
            }
        })
        .await
    }

    /// Waits up to `wait` for a subscriber's reply. A stream that captures the subject stores the
    /// request but is no responder, so with nobody else listening this is [`Error::TimedOut`].
    pub async fn request(&self, message: Outgoing, wait: Duration) -> Result<Message, Error> {
        self.check_size(&message.0)?;
        let reply = async {
            match &*self.0 {
                Port::Embedded(node) => node.call(message.0).await?.await,
                Port::Cluster(remote) => remote.request(message.0).await,
            }
        };
        timeout(wait, reply).await.unwrap_or(Err(Error::TimedOut))
    }

    /// Receives what is published from now on. Of the subscribers that name the same `queue`, one
    /// gets each message.
    pub async fn subscribe(
        &self,
        filter: &Filter,
        queue: Option<&str>,
    ) -> Result<Subscription, Error> {
        Ok(Subscription(match &*self.0 {
            Port::Embedded(node) => Either::Left(node.subscribe(filter.as_str(), queue)?),
            Port::Cluster(remote) => {
                Either::Right(with_timeout(remote.subscribe(filter.as_str(), queue)).await?)
            }
        }))
    }

    /// The physical name of the stream that captures a subject. It need not be the subject's
    /// owner's: see [`StreamName::local`]. On a cluster, a `Some` may be a few seconds old.
    pub async fn capturing_stream(&self, subject: &Subject) -> Result<Option<String>, Error> {
        match &*self.0 {
            Port::Embedded(node) => Ok(node.capturing_stream(subject.as_str())),
            Port::Cluster(remote) => with_timeout(remote.capturing_stream(subject.as_str())).await,
        }
    }

    pub(crate) async fn send(&self, message: Message) -> Result<(), Error> {
        self.check_size(&message)?;
        match &*self.0 {
            Port::Embedded(node) => node.send(message).await,
            Port::Cluster(remote) => Box::pin(remote.connection()?.send(message)).await,
        }
    }

    /// Sends a request to the server itself. Requests are sent in the order of the first await;
    /// the second gives the answer, and has no time limit of its own.
    pub(crate) async fn call(
        &self,
        message: Message,
    ) -> Result<impl Future<Output = Result<Message, Error>>, Error> {
        self.check_size(&message)?;
        Ok(match &*self.0 {
            Port::Embedded(node) => Either::Left(node.call(message).await?),
            Port::Cluster(remote) => {
                let mut replies = Box::pin(remote.connection()?.ask(message)).await?;
                Either::Right(async move { replies.next().await })
            }
        })
    }

    /// Sends a message to a stream, in two stages like [`Self::call`]. `None` means that no
    /// stream took it, which on a cluster is also what a stream without a leader looks like.
    pub(crate) async fn append(
        &self,
        stream: &StreamName,
        message: Message,
    ) -> Result<impl Future<Output = Result<Option<PubAck>, Error>>, Error> {
        self.check_size(&message)?;
        Ok(match &*self.0 {
            Port::Embedded(node) => Either::Left(node.store(message).await?),
            Port::Cluster(remote) => {
                Either::Right(Box::pin(remote.append(stream.as_str(), message)).await?)
            }
        })
    }

    /// Sends a request that has many answers. Returns the private subject that they come on, and
    /// its subscription, which ends with the connection.
    pub(crate) async fn ask_with_inbox(
        &self,
        request: Message,
        expected: Expected<'_>,
    ) -> Result<(String, Subscription), Error> {
        self.check_size(&request)?;
        let subject = inbox_subject()?;
        let request = request.with_reply(subject.clone());
        let feed = match &*self.0 {
            Port::Embedded(node) => {
                let feed = node.subscribe(&subject, None)?;
                node.send(request).await?;
                Either::Left(feed)
            }
            Port::Cluster(remote) => {
                Either::Right(Box::pin(remote.ask_with_inbox(request, &subject, expected)).await?)
            }
        };
        Ok((subject, Subscription(feed)))
    }

    /// Closes an inbox that awaits one message, and returns that message if it was sent in time.
    ///
    /// async-nats discards what is on its way when it unsubscribes. So the inbox is limited to one
    /// message and sent an empty one: whichever the server handles first ends it on both sides.
    pub(crate) async fn close_inbox(
        &self,
        subject: &str,
        mut inbox: Subscription,
    ) -> Result<Option<Message>, Error> {
        match &mut inbox.0 {
            Either::Left(feed) => feed.drain().await,
            Either::Right(feed) => {
                feed.close_after_first().await;
                self.send(Message::new(subject, "")).await?;
            }
        }
        Ok(inbox.recv().await)
    }

    pub(crate) fn port(&self) -> &Port {
        &self.0
    }

    /// The node in this process, which does in one call what otherwise takes several requests.
    pub(crate) fn node(&self) -> Option<&buslane_node::Handle> {
        match &*self.0 {
            Port::Embedded(node) => Some(node.handle()),
            Port::Cluster(_) => None,
        }
    }

    /// `None` if the server is a buslane node, whose own requests need no hints.
    pub(crate) fn nats_hints(&self) -> Option<&crate::jetstream::NatsHints> {
        match &*self.0 {
            Port::Embedded(_) => None,
            Port::Cluster(remote) => remote.nats_hints(),
        }
    }

    /// The budget for messages on their way here. The embedded node needs none.
    pub(crate) fn answers(&self) -> Option<Arc<cluster::Answers>> {
        match &*self.0 {
            Port::Embedded(_) => None,
            Port::Cluster(remote) => Some(remote.answers()),
        }
    }

    /// Drops what is remembered about a stream's subjects.
    pub(crate) fn forget(&self, stream: &StreamName) {
        if let Port::Cluster(remote) = &*self.0 {
            remote.forget(stream.as_str());
        }
    }

    fn check_size(&self, message: &Message) -> Result<(), Error> {
        let (size, ceiling) = (message.size(), self.max_payload());
        if size > ceiling && !(self.is_embedded() && message.borrowed().fits_with_reserve(ceiling))
        {
            return Err(Error::TooLarge { size, ceiling });
        }
        Ok(())
    }
}

/// Messages on a filter. Dropping it unsubscribes.
pub struct Subscription(Either<embedded::Feed, cluster::Feed>);

impl Subscription {
    /// The next message, or `None` once the node has stopped or cut off a reader that fell 64 MiB
    /// behind. On a cluster the subscription outlives a lost connection, but misses what was
    /// published meanwhile. Cancel-safe.
    pub async fn recv(&mut self) -> Option<Message> {
        match &mut self.0 {
            Either::Left(feed) => feed.recv().await,
            Either::Right(feed) => feed.recv().await,
        }
    }

    /// When its request left, if that had to wait for its turn on a connection.
    pub(crate) fn asked_at(&self) -> Option<SystemTime> {
        match &self.0 {
            Either::Left(_) => None,
            Either::Right(feed) => feed.asked_at(),
        }
    }

    /// Unsubscribes, after the last answer to its request has arrived.
    pub(crate) fn finish(self) {
        if let Either::Right(feed) = self.0 {
            feed.finish();
        }
    }

    /// Stops new messages. Those that have arrived can still be received.
    pub(crate) async fn close(&mut self) {
        match &mut self.0 {
            Either::Left(feed) => feed.drain().await,
            Either::Right(feed) => feed.close().await,
        }
    }
}

/// A random subject outside every tenant root, which no caller can choose or guess.
fn inbox_subject() -> Result<String, Error> {
    Ok(format!("_INBOX.{}", random_word()?))
}

pub(crate) fn random_word() -> Result<String, Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(Error::unavailable)?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

/// Gives up on the bus after [`TIMEOUT`].
pub(crate) async fn with_timeout<T>(
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    timeout(TIMEOUT, work)
        .await
        .unwrap_or_else(|_| Err(no_answer()))
}

pub(crate) fn no_answer() -> Error {
    Error::unavailable("no answer in time")
}

/// Whether a cluster turned a request away untouched, so that sending it again is safe.
pub(crate) fn is_transient(error: &Error) -> bool {
    use buslane_wire::jetstream::ErrorCode as Code;
    matches!(
        error.code(),
        Some(
            Code::CLUSTER_UNAVAILABLE
                | Code::DUPLICATE_IN_PROCESS
                | Code::SUBJECT_SEQUENCE_NOT_READY
                | Code::TOO_MANY_REQUESTS
                // Another write to the subject is in flight, so the condition was not judged.
                | Code::WRONG_LAST_SEQUENCE_IN_CLUSTER
        )
    )
}
