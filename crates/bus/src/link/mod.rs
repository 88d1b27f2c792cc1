//! A link: a private, ordered, two-way channel to the bus, for one NATS client of one org.
//!
//! On the embedded node it is in this process, and on a cluster it is a connection of its own. So
//! order, echo, "no responders" and the end of its subscriptions come from the broker, and a fault
//! costs one client. A lost link closes its [`Queue`] and never reconnects.

mod captures;
mod seal;

use std::sync::Arc;

pub use buslane_node::link::{Queue, RoundTrip, Taken, Tree};
use buslane_wire::{HeaderBlock, Message, MessageRef};
use futures_util::future::Either;

use self::captures::CaptureTable;
pub(crate) use self::captures::CaptureTables;
pub use self::seal::Seal;
pub use crate::names::client_streams::ClientStream;
use crate::names::links::LinkStem;
pub use crate::names::links::{Awaited, Inboxes, PushSubject, QueueGroup, ReplyTo, Source};
use crate::port::cluster::link as remote;
use crate::port::{Port, translate, with_timeout};
use crate::{Bus, Error, Filter, Org, Subject};

/// What a client asks of its connection.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LinkOptions {
    /// Whether its own subscriptions hear what it publishes.
    pub echo: bool,
    /// Whether a request that reaches nobody is answered with status 503.
    pub no_responders: bool,
}

/// The sending end of a link.
pub struct Link {
    bus: Bus,
    end: End,
    stem: LinkStem,
    max_payload: usize,
    reply: String,
}

enum End {
    Embedded(Box<buslane_node::link::Link>),
    Cluster {
        connection: remote::Link,
        captures: Arc<CaptureTable>,
        last_capture: Option<Arc<str>>,
    },
}

/// One subscription of a link. Dropping it unsubscribes.
pub struct Interest(Either<buslane_node::link::Interest, remote::Interest>);

impl Interest {
    /// Ends it once it has had this many messages in all, which is not zero.
    pub fn end_after(&self, messages: u64) {
        match &self.0 {
            Either::Left(interest) => interest.end_after(messages),
            Either::Right(interest) => interest.end_after(messages),
        }
    }
}

/// Tells whether a stream answers messages on one of an org's subjects.
pub struct Receipts(Either<buslane_node::Handle, Arc<CaptureTable>>);

impl Receipts {
    /// After this, [`Self::is_sent_for`] knows every change that is two seconds old.
    pub async fn refresh(&self) {
        if let Either::Right(table) = &self.0 {
            table.refresh().await;
        }
    }

    /// Also true while the org's streams cannot be listed and never were.
    pub fn is_sent_for(&self, physical: &str) -> bool {
        match &self.0 {
            Either::Left(node) => node.sends_receipt(physical),
            Either::Right(table) => {
                (table.find(physical)).is_none_or(|found| found.is_some_and(|it| it.sends_receipts))
            }
        }
    }
}

impl Bus {
    /// Opens a link whose work is charged to `org`, and whose messages go to `queue`.
    pub async fn link(
        &self,
        org: &Org,
        options: LinkOptions,
        queue: Arc<Queue>,
    ) -> Result<Link, Error> {
        let mut random = [0; 15];
        getrandom::fill(&mut random).map_err(Error::unavailable)?;
        let end = match self.port() {
            Port::Embedded(node) => {
                let mut link = node.handle().link(org.as_str(), queue);
                link.set_options(options.echo, options.no_responders);
                End::Embedded(Box::new(link))
            }
            Port::Cluster(cluster) => End::Cluster {
                connection: Box::pin(with_timeout(cluster.link(options, queue))).await?,
                captures: cluster.capture_tables.of(self, org),
                last_capture: None,
            },
        };
        Ok(Link {
            bus: self.clone(),
            end,
            stem: LinkStem::new(random),
            max_payload: self.max_payload(),
            reply: String::new(),
        })
    }

    /// Makes an API call on a link of its own. On a cluster, an answer of unknown size could
    /// otherwise end the connection that all orgs share.
    pub(crate) async fn call_on_link(&self, org: &Org, request: Message) -> Result<Message, Error> {
        let queue = Arc::new(Queue::new(|_| {}));
        let mut link = self
            .link(org, LinkOptions::default(), Arc::clone(&queue))
            .await?;
        let _answers = link.listen(1, 1)?;
        let reply = ReplyTo {
            subscription: 1,
            source: Source::Api,
            subject: "answer",
        };
        link.send(request.borrowed(), Some(reply))?;
        link.flush(None).await?;
        let answer = queue
            .take()
            .await
            .and_then(|mut taken| Some(taken.read()?.0.to_message()));
        answer.ok_or_else(remote::lost)
    }
}

impl Link {
    /// Publishes by the next [`Self::flush`]. Returns how many subscribers this thread had to serve.
    #[inline]
    pub fn publish(
        &mut self,
        subject: &Subject,
        reply: Option<ReplyTo<'_>>,
        headers: HeaderBlock<'_>,
        payload: &[u8],
    ) -> Result<usize, Error> {
        let message = MessageRef {
            headers,
            ..MessageRef::new(subject.as_str(), payload)
        };
        self.send(message, reply)
    }

    /// Like [`Self::publish`], for a subject that a stream stores. If a receipt is asked for, later
    /// round trips end after it.
    #[inline]
    pub fn store(
        &mut self,
        subject: &Subject,
        reply: Option<ReplyTo<'_>>,
        headers: HeaderBlock<'_>,
        payload: &[u8],
    ) -> Result<usize, Error> {
        if let End::Cluster {
            connection,
            captures,
            ..
        } = &self.end
            && let Some(reply) = reply
            && (captures.find(subject.as_str()).flatten()).is_none_or(|it| it.sends_receipts)
        {
            // Before the publish, since its receipt may come at any time after that.
            self.check_size(headers.as_bytes().len() + payload.len())?;
            reply.write(&self.stem, &mut self.reply)?;
            connection.expect_receipt(&self.reply);
        }
        self.publish(subject, reply, headers, payload)
    }

    #[inline]
    fn check_size(&self, size: usize) -> Result<(), Error> {
        let ceiling = self.max_payload;
        (size <= ceiling)
            .then_some(())
            .ok_or(Error::TooLarge { size, ceiling })
    }

    #[inline]
    fn send(
        &mut self,
        message: MessageRef<'_>,
        reply: Option<ReplyTo<'_>>,
    ) -> Result<usize, Error> {
        self.check_size(message.size())?;
        if let Some(reply) = reply {
            reply.write(&self.stem, &mut self.reply)?;
        }
        let reply = reply.map(|_| self.reply.as_str());
        let message = MessageRef { reply, ..message };
        match &mut self.end {
            End::Embedded(link) => Ok(link.publish(&message)),
            End::Cluster { connection, .. } => {
                connection.publish(&message);
                Ok(0)
            }
        }
    }

    /// Like [`Self::publish`], for a subject that came out of a [`Seal`].
    ///
    /// An answer to a [`Bus::request`] on a cluster ends at the connection that all orgs share. It
    /// is sent there too, in its org's turn, so that no responder can flood that connection.
    pub async fn answer(
        &mut self,
        subject: &Subject,
        reply: Option<ReplyTo<'_>>,
        headers: HeaderBlock<'_>,
        payload: &[u8],
    ) -> Result<usize, Error> {
        if self.bus.is_embedded() || Awaited::on(subject.as_str()) != Awaited::Answer {
            return self.publish(subject, reply, headers, payload);
        }
        let message = Message::new(subject.as_str(), payload.to_vec());
        let sending = self.bus.send(message.with_headers(headers.to_headers()));
        Box::pin(with_timeout(sending)).await.map(|()| 0)
    }

    /// The physical name of the stream that captures one of the org's plain subjects. On a cluster
    /// it may be two seconds old.
    #[inline]
    pub async fn capturing_stream(&mut self, subject: &Subject) -> Option<&Arc<str>> {
        match &mut self.end {
            End::Embedded(link) => link.capturing_stream(subject.as_str()),
            End::Cluster {
                captures,
                last_capture,
                ..
            } => {
                captures.refresh().await;
                *last_capture = captures
                    .find(subject.as_str())
                    .flatten()
                    .map(|found| found.stream);
                last_capture.as_ref()
            }
        }
    }

    /// For the reader of its queue.
    pub fn receipts(&self) -> Receipts {
        Receipts(match &self.end {
            End::Cluster { captures, .. } => Either::Right(Arc::clone(captures)),
            End::Embedded(link) => Either::Left(link.node()),
        })
    }

    /// Subscribes. Its messages are queued with `number`, which the link has not used before.
    pub fn subscribe(
        &self,
        filter: &Filter,
        group: Option<&QueueGroup>,
        number: u64,
    ) -> Result<Interest, Error> {
        let (filter, group) = (filter.as_str(), group.map(QueueGroup::as_str));
        Ok(Interest(match &self.end {
            End::Embedded(link) => {
                Either::Left(link.subscribe(filter, group, number).map_err(translate)?)
            }
            End::Cluster { connection, .. } => {
                Either::Right(connection.subscribe(filter, group, number))
            }
        }))
    }

    /// Subscribes to the answers of every [`ReplyTo`] that names `subscription`.
    pub fn listen(&self, subscription: u64, number: u64) -> Result<Interest, Error> {
        self.subscribe(&self.stem.filter(subscription), None, number)
    }

    /// Sends all that waits, and then the round trip. It waits for room, and not for the broker.
    pub async fn flush(&mut self, round_trip: Option<RoundTrip>) -> Result<(), Error> {
        match &mut self.end {
            End::Embedded(link) => link.flush(round_trip).await.map_err(translate),
            End::Cluster { connection, .. } => connection.flush(round_trip).await,
        }
    }

    /// Gives back the memory of a burst.
    pub fn shrink(&mut self) {
        if let End::Embedded(link) = &mut self.end {
            link.shrink();
        }
    }
}
