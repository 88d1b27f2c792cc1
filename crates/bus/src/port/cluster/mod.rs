//! The port over async-nats.
//!
//! A NATS server gives streams and subscribers the same reply subject, and says "no responders"
//! both when no stream exists and when a stream has no leader. So this side asks which stream
//! captures a subject. A stream is remembered briefly, since its receipt confirms the memory. The
//! absence of one is never remembered: that would acknowledge a message which nothing stored.

mod answers;
mod connection;
mod feed;
mod handshake;
pub(crate) mod link;
mod round_trips;
mod settings;
mod supervisor;
#[cfg(test)]
mod tests;
mod turns;
mod window;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use buslane_wire::Message;
use buslane_wire::jetstream::{
    API_PREFIX, ApiError, PageRequest, PubAck, StreamInfo, StreamPage, parse_reply,
};
use lru::LruCache;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::{Instant, timeout};

pub(crate) use self::answers::Answers;
use self::connection::{Connection, Replies};
pub(super) use self::feed::Feed;
use self::feed::{Prompt, Renewal};
pub use self::settings::{Cluster, Credentials};
use super::{ELECTION_BACKOFF, Expected, is_transient};
use crate::jetstream::{NatsHints, api_request};
use crate::link::{CaptureTables, LinkOptions, Queue};
use crate::names::{holder, org_of_subject};
use crate::{DialError, Error, HoldingKind, ServerInfo, StreamName};

const REMEMBERED_SUBJECTS: NonZeroUsize = NonZeroUsize::new(16 * 1024).expect("not zero");
const MEMORY_LIFETIME: Duration = Duration::from_secs(5);
/// After this long without an answer, the stream or the leader that was asked may be gone.
const DOUBT: Duration = Duration::from_secs(1);
const USUAL_MAX_PAYLOAD: usize = 8 * 1024 * 1024;

pub(crate) struct Remote {
    latest: supervisor::Latest,
    replicas: u8,
    captures: Mutex<LruCache<String, (String, Instant)>>,
    /// When each stream was last updated or deleted. What was remembered before then is void.
    changed: Mutex<LruCache<String, Instant>>,
    /// The streams that lately had `no_ack`, and so are asked about it without waiting for a receipt.
    silent: Mutex<LruCache<String, ()>>,
    hints: Box<NatsHints>,
    pub(crate) capture_tables: CaptureTables,
}

impl Remote {
    pub(super) async fn dial(cluster: Cluster) -> Result<Self, DialError> {
        let remote = Self {
            replicas: cluster.replicas.max(1),
            latest: supervisor::start(cluster).await?,
            captures: Mutex::new(LruCache::new(REMEMBERED_SUBJECTS)),
            changed: Mutex::new(LruCache::new(REMEMBERED_SUBJECTS)),
            silent: Mutex::new(LruCache::sparse(REMEMBERED_SUBJECTS)),
            hints: Box::default(),
            capture_tables: CaptureTables::default(),
        };
        let max_payload = remote.max_payload();
        if max_payload < USUAL_MAX_PAYLOAD {
            tracing::warn!(max_payload, "the bus lowers the payload ceiling from 8 MiB");
        }
        Ok(remote)
    }

    pub(super) fn info(&self) -> ServerInfo {
        self.latest.borrow().info.clone()
    }

    pub(super) fn max_payload(&self) -> usize {
        self.latest.borrow().info.max_payload
    }

    pub(super) fn replicas(&self) -> u8 {
        self.replicas
    }

    pub(super) fn nats_hints(&self) -> Option<&NatsHints> {
        (!self.latest.borrow().is_buslane).then_some(&*self.hints)
    }

    pub(super) fn health(&self) -> Result<(), Error> {
        self.connection().map(drop)
    }

    pub(super) fn connection(&self) -> Result<Arc<Connection>, Error> {
        let latest = self.latest.borrow();
        if latest.is_open() {
            Ok(latest.clone())
        } else {
            Err(connection::lost())
        }
    }

    pub(super) async fn store(&self, message: Message) -> Result<Option<PubAck>, Error> {
        let subject = &message.subject;
        let mut backoff = ELECTION_BACKOFF;
        let mut stream = self.capturing_stream(subject).await?;
        while let Some(expected) = stream {
            let connection = self.connection()?;
            connection.answers.note_write(&expected, &message);
            let replies = connection.ask(message.clone()).await?;
            match self.await_receipt(replies, subject, expected).await {
                Err(error) if error == Error::NoResponders || is_transient(&error) => {}
                outcome => return outcome,
            }
            backoff.wait().await;
            stream = self.look_up(subject).await?;
        }
        let connection = self.connection()?;
        connection.send(message).await?;
        connection.barrier().await.map(|()| None)
    }

    /// Waits for the receipt of `stream`, or of whichever stream has taken over the subject since.
    async fn await_receipt(
        &self,
        mut replies: Replies,
        subject: &str,
        mut stream: String,
    ) -> Result<Option<PubAck>, Error> {
        let mut others: Vec<Receipt> = Vec::new();
        let is_likely_silent = self.silent.lock().contains(&stream);
        let mut second_opinion = std::pin::pin!(async {
            if !is_likely_silent {
                tokio::time::sleep(DOUBT).await;
            }
            match self.look_up(subject).await? {
                Some(stream) if self.sends_receipts(&stream).await => Ok(Some(stream)),
                _ => Ok::<_, Error>(None),
            }
        });
        let mut in_doubt = true;
        loop {
            tokio::select! {
                biased;
                reply = replies.next() => match Receipt::read(&reply?) {
                    Some(receipt) if receipt.stream == stream => return receipt.outcome(),
                    Some(receipt) if in_doubt && others.len() < 16 => others.push(receipt),
                    _ => {}
                },
                current = &mut second_opinion, if in_doubt => {
                    in_doubt = false;
                    let Some(current) = current? else { return Ok(None) };
                    if let Some(receipt) = others.drain(..).find(|other| other.stream == current) {
                        return receipt.outcome();
                    }
                    stream = current;
                }
            }
        }
    }

    /// False only for a stream that says it has `no_ack`.
    async fn sends_receipts(&self, stream: &str) -> bool {
        let info = async {
            let request = Message::new(format!("{API_PREFIX}STREAM.INFO.{stream}"), "");
            let reply = self
                .connection()
                .ok()?
                .ask(request)
                .await
                .ok()?
                .next()
                .await
                .ok()?;
            parse_reply::<StreamInfo>(&reply.payload).ok()
        };
        let is_silent = matches!(timeout(DOUBT, info).await, Ok(Some(info)) if info.config.no_ack);
        match is_silent {
            true => self.silent.lock().put(stream.to_owned(), ()),
            false => self.silent.lock().pop(stream),
        };
        !is_silent
    }

    pub(super) async fn append(
        &self,
        stream: &str,
        message: Message,
    ) -> Result<impl Future<Output = Result<Option<PubAck>, Error>>, Error> {
        let connection = self.connection()?;
        connection.answers.note_write(stream, &message);
        let mut replies = connection.ask(message).await?;
        Ok(async move {
            loop {
                match replies.next().await.map(|reply| Receipt::read(&reply)) {
                    Ok(Some(receipt)) if receipt.stream == stream => return receipt.outcome(),
                    Ok(_) => {}
                    Err(Error::NoResponders) => return Ok(None),
                    Err(error) => return Err(error),
                }
            }
        })
    }

    pub(super) async fn request(&self, message: Message) -> Result<Message, Error> {
        let subject = message.subject.clone();
        let mut replies = self.connection()?.ask_subscriber(message).await?;
        loop {
            let reply = replies.next().await?;
            let Some(receipt) = Receipt::read(&reply) else {
                return Ok(reply);
            };
            // The org's own streams are known by name, even one that was deleted a moment ago.
            let is_orgs_stream = org_of_subject(&subject)
                .is_some_and(|org| StreamName::local(&org, &receipt.stream).is_some());
            if !is_orgs_stream && self.look_up(&subject).await? != Some(receipt.stream) {
                return Ok(reply);
            }
        }
    }

    pub(super) async fn subscribe(&self, filter: &str, queue: Option<&str>) -> Result<Feed, Error> {
        let connection = self.connection()?;
        let subscriber = connection.subscribe(filter, queue).await?;
        connection.barrier().await?;
        let renewal = Renewal {
            latest: self.latest.clone(),
            filter: filter.to_owned(),
            queue: queue.map(str::to_owned),
        };
        Ok(Feed::new(subscriber, Some(renewal)))
    }

    /// Sends `request` and subscribes to its reply subject, `inbox`.
    pub(super) async fn ask_with_inbox(
        &self,
        request: Message,
        inbox: &str,
        expected: Expected<'_>,
    ) -> Result<Feed, Error> {
        let connection = self.connection()?;
        let Expected::AtOnce { stream, bytes } = expected else {
            let subscriber = connection.subscribe(inbox, None).await?;
            connection.send(request).await?;
            return Ok(Feed::new(subscriber, None));
        };
        let party = connection.turns.party(&request);
        let permits = connection.answers.acquire(party, bytes).await;
        let share = connection.turns.for_answered(&request).await;
        let mut feed = Feed::new(connection.subscribe(inbox, None).await?, None);
        feed.prompt = Some(Box::new(Prompt {
            share,
            reservation: connection.reserve(stream.as_str(), permits),
            asked_at: SystemTime::now(),
        }));
        connection.write(request).await?;
        Ok(feed)
    }

    pub(crate) async fn link(
        &self,
        options: LinkOptions,
        queue: Arc<Queue>,
    ) -> Result<link::Link, Error> {
        let socket = self.connection()?.dialer.connect(options).await;
        Ok(link::Link::start(
            socket.map_err(Error::unavailable)?,
            queue,
        ))
    }

    pub(super) fn answers(&self) -> Arc<Answers> {
        self.latest.borrow().answers.clone()
    }

    pub(super) async fn capturing_stream(&self, subject: &str) -> Result<Option<String>, Error> {
        let remembered = self.captures.lock().get(subject).cloned();
        let is_current = |stream: &str, since: Instant| {
            let changed = self.changed.lock().peek(stream).copied();
            since.elapsed() < MEMORY_LIFETIME && changed.is_none_or(|changed| changed < since)
        };
        match remembered {
            Some((stream, since)) if is_current(&stream, since) => Ok(Some(stream)),
            _ => self.look_up(subject).await,
        }
    }

    pub(super) fn forget(&self, stream: &str) {
        self.changed.lock().put(stream.to_owned(), Instant::now());
        if let Some((HoldingKind::Stream, org, _)) = holder(stream) {
            self.capture_tables.invalidate(&org);
        }
    }

    /// Asks the cluster's leader, for as long as the caller cares to wait for one.
    async fn look_up(&self, subject: &str) -> Result<Option<String>, Error> {
        let page = PageRequest {
            offset: 0,
            subject: subject.to_owned(),
        };
        let request = api_request(format_args!("STREAM.NAMES"), &page)?;
        let mut backoff = ELECTION_BACKOFF;
        let stream = loop {
            let mut replies = self.connection()?.ask(request.clone()).await?;
            let answer = timeout(DOUBT * 2, async {
                Ok(parse_reply::<StreamPage<String>>(
                    &replies.next().await?.payload,
                )?)
            });
            match answer.await {
                Ok(Ok(page)) => break page.streams.into_iter().next(),
                Ok(Err(error)) if error != Error::NoResponders && !is_transient(&error) => {
                    return Err(error);
                }
                _ => backoff.wait().await,
            }
        };
        let mut captures = self.captures.lock();
        match &stream {
            Some(stream) => captures.put(subject.to_owned(), (stream.clone(), Instant::now())),
            None => captures.pop(subject),
        };
        Ok(stream)
    }
}

/// A reply that has the shape of a stream's answer to a publish.
#[derive(Deserialize)]
struct Receipt {
    stream: String,
    seq: u64,
    #[serde(default)]
    duplicate: bool,
    error: Option<ApiError>,
}

impl Receipt {
    fn read(reply: &Message) -> Option<Self> {
        serde_json::from_slice(&reply.payload).ok()
    }

    fn outcome(self) -> Result<Option<PubAck>, Error> {
        match self.error {
            Some(error) => Err(error.into()),
            None => Ok(Some(PubAck {
                stream: self.stream,
                seq: self.seq,
                duplicate: self.duplicate,
            })),
        }
    }
}
