//! Small JSON values, each changed by compare-and-set.
//!
//! They share one stream that keeps the last message of each subject. An org's stream is its own,
//! so a search never looks at another's keys. A removed key leaves no marker behind.

use std::time::Duration;

use buslane_node::Absent;
use buslane_wire::headers::name::EXPECTED_SUBJECT_SEQUENCE;
use buslane_wire::jetstream::{
    AckVerb, DiscardPolicy, ErrorCode, PubAck, StoredMessage, StreamConfig,
};
use buslane_wire::{Headers, Timestamp};
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::port::{ELECTION_BACKOFF, TIMEOUT, no_answer, with_timeout};
use crate::{
    AckAddress, Bus, ConsumerName, Error, Filter, Get, JetStream, Org, Outgoing, Owner, Physical,
    Purge, QueueSpace, Reserve, StreamName, Subject, qualify,
};

/// The revision of a key that has no value.
pub const ABSENT: u64 = 0;
const PAGE_ENTRIES: usize = 1000;
const PAGE_BYTES: usize = 1 << 20;

/// A set of keys. A key is tokens joined by dots, and in a pattern `*` stands for any one token.
#[derive(Clone)]
pub struct State {
    jetstream: JetStream,
    space: Space,
    stream: StreamName,
    /// How long a key outlives its last write, and how many keys there may be. Zero is no limit.
    limits: (Duration, i64),
}

#[derive(Clone)]
enum Space {
    Org(QueueSpace),
    /// The subject beneath which the keys lie.
    Platform(&'static str),
}

/// One revision of a key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry<T> {
    /// Its value.
    pub value: T,
    /// Its number, from one counter for all keys of the state.
    pub revision: u64,
    /// When it was written, by the bus's clock.
    pub written_at: Timestamp,
    subject: String,
}

impl<T> Entry<T> {
    /// The last token of its key.
    pub fn name(&self) -> &str {
        last_token(&self.subject)
    }

    /// A text that no other key of the state has.
    pub fn key(&self) -> &str {
        &self.subject
    }
}

impl Entry<Bytes> {
    /// Reads the value as JSON.
    pub fn parse<T: DeserializeOwned>(self) -> Result<Entry<T>, Error> {
        Ok(Entry {
            value: serde_json::from_slice(&self.value).map_err(|_| Error::Unreadable)?,
            revision: self.revision,
            written_at: self.written_at,
            subject: self.subject,
        })
    }
}

impl From<StoredMessage> for Entry<Bytes> {
    fn from(message: StoredMessage) -> Self {
        Self {
            value: message.data,
            revision: message.seq,
            written_at: message.time,
            subject: message.subject,
        }
    }
}

fn last_token(subject: &str) -> &str {
    subject.rsplit('.').next().unwrap_or(subject)
}

/// Takes a stream or message that does not exist for an answer.
fn if_present<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if error.is_missing() => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl State {
    /// An org's state. Its stream is made by the first write.
    pub fn new(bus: &Bus, org: &Org) -> Result<Self, Error> {
        Self::expiring(bus, org, "state", Duration::ZERO, 0)
    }

    /// A further state of an org, named by a word. A key goes `lifetime` after its last write, and
    /// the oldest when there are more than `max_keys`, unless that is zero.
    pub fn expiring(
        bus: &Bus,
        org: &Org,
        name: &str,
        lifetime: Duration,
        max_keys: u32,
    ) -> Result<Self, Error> {
        let space: QueueSpace = qualify(org, name)?;
        Ok(Self {
            limits: (lifetime, max_keys.into()),
            jetstream: bus.jetstream(),
            stream: space.stream(),
            space: Space::Org(space),
        })
    }

    pub(super) fn of_platform(bus: &Bus, stream: &str, root: &'static str) -> Result<Self, Error> {
        Ok(Self {
            jetstream: bus.jetstream(),
            stream: qualify(Owner::Platform, stream)?,
            space: Space::Platform(root),
            limits: Default::default(),
        })
    }

    /// The stream that holds it.
    pub fn stream(&self) -> &StreamName {
        &self.stream
    }

    /// The same state, whose writes may use the disk's reserve.
    #[must_use]
    pub fn with_reserve(mut self, reserve: impl Into<Option<Reserve>>) -> Self {
        self.jetstream = self.jetstream.with_reserve(reserve);
        self
    }

    /// The newest entry among the keys that match.
    pub async fn newest<T: DeserializeOwned>(&self, keys: &str) -> Result<Option<Entry<T>>, Error> {
        self.newest_bytes(keys).await?.map(Entry::parse).transpose()
    }

    pub(super) async fn newest_bytes(&self, keys: &str) -> Result<Option<Entry<Bytes>>, Error> {
        self.get(Get::Last(&self.filter(keys)?)).await
    }

    /// The oldest entry among the keys that match.
    pub async fn oldest<T: DeserializeOwned>(&self, keys: &str) -> Result<Option<Entry<T>>, Error> {
        let found = self.get(Get::Next(&self.filter(keys)?, 1)).await?;
        found.map(Entry::parse).transpose()
    }

    async fn get(&self, which: Get<'_>) -> Result<Option<Entry<Bytes>>, Error> {
        let found = if_present(self.jetstream.get(&self.stream, which).await)?;
        Ok(found.flatten().map(Entry::from))
    }

    /// Some of the matching entries that were written after the revision `after`, oldest first and
    /// with none left out. Only an empty page means that there are no more.
    pub async fn page(&self, keys: &str, after: u64) -> Result<Vec<Entry<Bytes>>, Error> {
        let (stream, filter) = (&self.stream, self.filter(keys)?);
        let scan = (self.jetstream).scan(stream, &filter, after + 1, PAGE_ENTRIES, PAGE_BYTES);
        let found = if_present(scan.await)?.unwrap_or_default();
        Ok(found.into_iter().map(Entry::from).collect())
    }

    /// The last token of each key that matches, for up to 100,000 keys.
    pub async fn names(&self, keys: &str) -> Result<Vec<String>, Error> {
        let filter = self.filter(keys)?;
        let info = (self.jetstream).stream_info_with_subjects(&self.stream, &filter);
        let subjects = if_present(info.await)?.unwrap_or_default().state.subjects;
        let names = subjects
            .keys()
            .map(|subject| last_token(subject).to_owned());
        Ok(names.collect())
    }

    /// Sets a key, and returns the new revision.
    pub async fn put(&self, key: &str, value: &impl Serialize) -> Result<u64, Error> {
        self.write(self.message(key, value)?, true).await
    }

    /// Sets a key if it is still at `revision`. `None` means that another write came first.
    pub async fn put_if(
        &self,
        key: &str,
        value: &impl Serialize,
        revision: u64,
    ) -> Result<Option<u64>, Error> {
        let message = self.conditional(key, value, revision)?;
        match self.write(message, revision == ABSENT).await {
            Ok(revision) => Ok(Some(revision)),
            Err(error) => match error.code() {
                Some(
                    ErrorCode::WRONG_LAST_SEQUENCE | ErrorCode::WRONG_LAST_SEQUENCE_IN_CLUSTER,
                ) => Ok(None),
                Some(ErrorCode::STREAM_NOT_FOUND) if revision != ABSENT => Ok(None),
                _ => Err(error),
            },
        }
    }

    /// Like [`Self::put_if`]. If that writes, a delivery is then settled with `verb`, which on the
    /// embedded node happens in the same commit. The inner result is that of the verb.
    pub async fn put_if_and_ack(
        &self,
        key: &str,
        value: &impl Serialize,
        revision: u64,
        (address, verb): (&AckAddress, AckVerb<'_>),
    ) -> Result<Option<(u64, Result<(), Error>)>, Error> {
        let mut written = None;
        if let Some(node) = self.jetstream.bus().node() {
            let message = self.conditional(key, value, revision)?.0;
            let both = node.store_then_ack(message, address.message(verb));
            match timeout(TIMEOUT, both).await.map_err(|_| no_answer())? {
                Ok((Some(receipt), true)) => return Ok(Some((receipt.seq, Ok(())))),
                Ok((receipt, _)) => written = receipt.map(|receipt| receipt.seq),
                // The steps below meet the same refusal, and know what to do about it.
                Err(_) => {}
            }
        }
        if written.is_none() {
            written = Box::pin(self.put_if(key, value, revision)).await?;
        }
        Ok(match written {
            Some(revision) => Some((revision, Box::pin(self.jetstream.ack(address, verb)).await)),
            None => None,
        })
    }

    /// Acks messages of a consumer by their stream sequences, if no key matches any of `keys` at that
    /// moment. Only the embedded node can do that in one request. False means that the caller must
    /// read the keys and ack by itself.
    pub async fn ack_if_absent(
        &self,
        keys: impl IntoIterator<Item = String>,
        consumer: (&StreamName, &ConsumerName),
        sequences: impl IntoIterator<Item = u64>,
    ) -> Result<bool, Error> {
        let absent = || {
            let patterns = keys.into_iter().map(|keys| Ok(self.filter(&keys)?.into()));
            let patterns = patterns.collect::<Result<_, Error>>()?;
            Ok(Absent::new(self.stream.as_str().into(), patterns))
        };
        self.jetstream
            .try_ack_all(consumer, sequences, absent)
            .await
    }

    /// Removes one revision, and with it its key unless that has been written since.
    pub async fn remove(&self, revision: u64) -> Result<(), Error> {
        if_present(self.jetstream.delete_message(&self.stream, revision).await).map(drop)
    }

    /// Removes the keys that match, except those written after `revision` if one is given.
    pub async fn remove_all(&self, keys: &str, revision: Option<u64>) -> Result<(), Error> {
        let filter = self.filter(keys)?;
        let which = revision.map_or(Purge::Keep(0), |revision| Purge::Before(revision + 1));
        let purge = self.jetstream.purge(&self.stream, Some(&filter), which);
        if_present(purge.await).map(drop)
    }

    pub(super) fn now(&self) -> Timestamp {
        self.jetstream.now().into()
    }

    pub(super) fn filter(&self, keys: &str) -> Result<Filter, Error> {
        match &self.space {
            Space::Org(space) => Ok(space.filter(keys)?),
            Space::Platform(root) => beneath(root, keys),
        }
    }

    fn message(&self, key: &str, value: &impl Serialize) -> Result<Outgoing, Error> {
        let subject: Subject = match &self.space {
            Space::Org(space) => space.subject(key)?,
            Space::Platform(root) => beneath(root, key)?,
        };
        let json = serde_json::to_vec(value).map_err(Error::unavailable)?;
        Ok(Outgoing::new(subject, json))
    }

    fn conditional(
        &self,
        key: &str,
        value: &impl Serialize,
        revision: u64,
    ) -> Result<Outgoing, Error> {
        let condition = Headers::from_pairs([(EXPECTED_SUBJECT_SEQUENCE, revision.to_string())]);
        let condition = condition.map_err(Error::unavailable)?;
        Ok(self.message(key, value)?.with_headers(condition))
    }

    async fn write(&self, message: Outgoing, may_create: bool) -> Result<u64, Error> {
        let receipt = match self.jetstream.publish(&self.stream, message.clone()).await {
            // Boxed, so that every write does not carry the state of this rare path.
            Err(error) if error.code() == Some(ErrorCode::STREAM_NOT_FOUND) => {
                Box::pin(with_timeout(self.create_and_write(message, may_create))).await
            }
            outcome => outcome,
        };
        Ok(receipt?.seq)
    }

    /// A cluster says that a stream exists, and then that it does not, while another instance is
    /// still making it.
    /// A change to an entry makes no stream, or a lease's renewal would bring a deleted org's back.
    async fn create_and_write(&self, message: Outgoing, may_create: bool) -> Result<PubAck, Error> {
        let mut backoff = ELECTION_BACKOFF;
        loop {
            match may_create {
                true => self.create_stream().await?,
                false => drop(self.jetstream.stream_info(&self.stream).await?),
            }
            match self.jetstream.publish(&self.stream, message.clone()).await {
                Err(error) if error.code() == Some(ErrorCode::STREAM_NOT_FOUND) => {}
                outcome => return outcome,
            }
            backoff.wait().await;
        }
    }

    pub(super) async fn create_stream(&self) -> Result<(), Error> {
        let (lifetime, max_keys) = self.limits;
        let mut config = StreamConfig {
            max_msgs_per_subject: 1,
            max_age: lifetime.into(),
            discard: DiscardPolicy::New,
            allow_direct: true,
            ..StreamConfig::default()
        };
        if max_keys > 0 {
            (config.max_msgs, config.discard) = (max_keys, DiscardPolicy::Old);
        }
        let subjects = [self.filter(">")?];
        let created = (self.jetstream).create_stream(&self.stream, &subjects, config);
        or_exists(created.await)
    }
}

pub(super) fn beneath<Name: Physical>(root: &str, key: &str) -> Result<Name, Error> {
    Ok(qualify(Owner::Platform, &format!("{root}.{key}"))?)
}

/// One that exists with another config was made by another release, or with other replicas.
pub(super) fn or_exists<T>(created: Result<T, Error>) -> Result<(), Error> {
    created.map(drop).or_else(|error| match error.code() {
        Some(ErrorCode::STREAM_NAME_IN_USE | ErrorCode::CONSUMER_EXISTS) => Ok(()),
        _ => Err(error),
    })
}
