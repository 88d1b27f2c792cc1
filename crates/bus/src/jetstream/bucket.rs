//! Key-value buckets, laid out as every NATS client lays them out: a stream with a subject per
//! key, in which a revision is a sequence and a delete is a marker.

use std::time::Duration;

use buslane_wire::headers::name::{EXPECTED_SUBJECT_SEQUENCE, KV_OPERATION, MARKER_REASON};
use buslane_wire::jetstream::{DiscardPolicy, ErrorCode, StoredMessage, StreamConfig};
use buslane_wire::{Headers, Timestamp};
use bytes::Bytes;

use super::{Get, JetStream};
use crate::port::random_word;
use crate::{BucketName, Error, Filter, Key, Outgoing, StreamName};

/// A stream's size limit counts headers, so a small one would refuse a delete marker. Hence the
/// limit is raised by the size of a marker, and every put carries a header of that same size.
const PUT: &[u8] = b"NATS/1.0\r\nKV-Operation: PUT\r\n\r\n";
const DELETE: &[u8] = b"NATS/1.0\r\nKV-Operation: DEL\r\n\r\n";
const MAX_HISTORY: usize = 64;
/// Enough for the headers of a condition and of the reserve.
const CONDITION_BYTES: usize = 128;
/// In the metadata of a stream that [`Bucket::create`] has made, and so has room for the header.
const MADE_HERE: &str = "buslane.bucket";
/// In a stream's metadata, once its size limit is no longer exact: the bucket's `max_value`.
const MAX_VALUE: &str = "buslane.max_value";

/// A bucket's settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BucketConfig {
    /// Revisions kept per key, markers included: 1 to 64.
    pub history: u8,
    /// How long each revision lives. Zero is for ever.
    pub ttl: Duration,
    /// The most bytes in a value. Zero is the payload ceiling.
    pub max_value: usize,
}

/// A bucket's settings, and what it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BucketInfo {
    /// Its settings.
    pub config: BucketConfig,
    /// The revisions of all its keys, markers included.
    pub revisions: u64,
    /// Their size, with a fixed overhead for each.
    pub bytes: u64,
}

/// What a revision did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// It set a value.
    Put,
    /// It deleted the key and left its history.
    Delete,
    /// It deleted the key and its history.
    Purge,
}

impl Operation {
    pub(super) fn of(headers: &Headers) -> Self {
        match (headers.get(KV_OPERATION), headers.get(MARKER_REASON)) {
            (Some("DEL"), _) | (None, Some("Remove")) => Self::Delete,
            (Some("PURGE"), _) | (None, Some(_)) => Self::Purge,
            _ => Self::Put,
        }
    }
}

/// One revision of a key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The value; empty for a marker.
    pub value: Bytes,
    /// Its number, from one counter per bucket.
    pub revision: u64,
    /// When it was written.
    pub created: Timestamp,
    /// What it did.
    pub operation: Operation,
}

impl From<StoredMessage> for Entry {
    fn from(message: StoredMessage) -> Self {
        let operation = Operation::of(&message.headers());
        Self {
            value: match operation {
                Operation::Put => message.data,
                _ => Bytes::new(),
            },
            revision: message.seq,
            created: message.time,
            operation,
        }
    }
}

/// A handle on a bucket, which need not exist. A missing one is `STREAM_NOT_FOUND`.
#[derive(Clone)]
pub struct Bucket {
    pub(super) jetstream: JetStream,
    pub(super) name: BucketName,
    pub(super) stream: StreamName,
}

impl JetStream {
    /// A handle on a bucket. It sends nothing.
    pub fn bucket(&self, name: BucketName) -> Bucket {
        Bucket {
            jetstream: self.clone(),
            stream: name.stream(),
            name,
        }
    }
}

impl Bucket {
    /// Creates the bucket. False means that it exists already, with whatever settings.
    pub async fn create(&self, config: BucketConfig) -> Result<bool, Error> {
        let max_msg_size = match config.max_value {
            0 => -1,
            bytes => i32::try_from(bytes.saturating_add(PUT.len())).unwrap_or(-1),
        };
        let config = StreamConfig {
            max_msgs_per_subject: usize::from(config.history).clamp(1, MAX_HISTORY) as i64,
            max_age: config.ttl.into(),
            max_msg_size,
            discard: DiscardPolicy::New,
            allow_direct: true,
            allow_rollup_hdrs: true,
            deny_delete: true,
            // JetStream accepts a repeated create, so no two configs may be equal.
            metadata: [(MADE_HERE.to_owned(), random_word()?)].into(),
            ..Default::default()
        };
        let subjects = [self.name.filter()];
        match self
            .jetstream
            .create_stream(&self.stream, &subjects, config)
            .await
        {
            Ok(_) => Ok(true),
            Err(error) if error.code() == Some(ErrorCode::STREAM_NAME_IN_USE) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Its settings, and what it holds.
    pub async fn info(&self) -> Result<BucketInfo, Error> {
        let info = self.jetstream.stream_info(&self.stream).await?;
        let config = BucketConfig {
            history: (info.config.max_msgs_per_subject).clamp(1, MAX_HISTORY as i64) as u8,
            ttl: info.config.max_age.to_duration(),
            max_value: max_value(&info.config),
        };
        Ok(BucketInfo {
            config,
            revisions: info.state.messages,
            bytes: info.state.bytes,
        })
    }

    /// Raises the stream's size limit, so that a condition no longer counts towards `max_value`.
    /// The bus then accepts values that are up to 128 bytes too large, so a writer that wants the
    /// exact limit must compare with [`Self::info`] itself. Repeating it changes nothing.
    pub async fn make_room_for_conditions(&self) -> Result<(), Error> {
        let mut config = self.jetstream.stream_info(&self.stream).await?.config;
        let max_value = max_value(&config);
        if max_value == 0 || config.metadata.contains_key(MAX_VALUE) {
            return Ok(());
        }
        config.max_msg_size = i32::try_from(max_value + PUT.len() + CONDITION_BYTES).unwrap_or(-1);
        (config.metadata).insert(MAX_VALUE.to_owned(), max_value.to_string());
        let subjects = [self.name.filter()];
        let update = (self.jetstream).update_stream(&self.stream, &subjects, config);
        update.await.map(drop)
    }

    /// Deletes the bucket with all its keys and revisions.
    pub async fn destroy(&self) -> Result<(), Error> {
        self.jetstream.delete_stream(&self.stream).await
    }

    /// A key's newest revision, which may be a marker.
    pub async fn get(&self, key: &Key) -> Result<Option<Entry>, Error> {
        let filter = self.name.subject(key).into();
        let found = self.jetstream.get(&self.stream, Get::Last(&filter)).await?;
        Ok(found.map(Entry::from))
    }

    /// A key's retained revisions, oldest first, markers included.
    pub async fn history(&self, key: &Key) -> Result<Vec<Entry>, Error> {
        let filter = Filter::from(self.name.subject(key));
        let mut entries: Vec<Entry> = Vec::new();
        let Some(newest) = self.get(key).await? else {
            return Ok(entries);
        };
        // The walk ends at the revision that was newest when it began, however busy the key is.
        while entries.len() < MAX_HISTORY - 1 {
            let from = entries.last().map_or(1, |entry| entry.revision + 1);
            match self
                .jetstream
                .get(&self.stream, Get::Next(&filter, from))
                .await?
            {
                Some(message) if message.seq < newest.revision => entries.push(message.into()),
                _ => break,
            }
        }
        entries.push(newest);
        Ok(entries)
    }

    /// Sets a key, and returns the new revision.
    pub async fn put(&self, key: &Key, value: impl Into<Bytes>) -> Result<u64, Error> {
        let value: Bytes = value.into();
        let ceiling = self.jetstream.bus.max_payload();
        if value.len() + PUT.len() <= ceiling || value.len() > ceiling {
            match self.write(key, block(PUT), value.clone()).await {
                Err(error) if error.code() == Some(ErrorCode::MESSAGE_TOO_LARGE) => {}
                outcome => return outcome,
            }
        }
        // Its header may be all that does not fit: beneath the ceiling, or in a NATS client's bucket.
        let max_value = self.info().await?.config.max_value;
        if (1..value.len()).contains(&max_value) {
            return Err(ErrorCode::MESSAGE_TOO_LARGE.into());
        }
        self.write(key, Headers::new(), value).await
    }

    /// Compare-and-set: sets a key only if its newest revision is `revision`, where zero stands
    /// for a key with none. Returns the new revision, or `None` if another write came first.
    /// The condition travels in a header, which counts towards `max_value` until
    /// [`Self::make_room_for_conditions`].
    pub async fn put_if(
        &self,
        key: &Key,
        value: impl Into<Bytes>,
        revision: u64,
    ) -> Result<Option<u64>, Error> {
        self.write_if(key, PUT, value.into(), revision).await
    }

    /// Writes a delete marker, and returns its revision.
    pub async fn delete(&self, key: &Key) -> Result<u64, Error> {
        self.write(key, block(DELETE), Bytes::new()).await
    }

    /// Writes a delete marker on the condition of [`Self::put_if`].
    pub async fn delete_if(&self, key: &Key, revision: u64) -> Result<Option<u64>, Error> {
        self.write_if(key, DELETE, Bytes::new(), revision).await
    }

    async fn write_if(
        &self,
        key: &Key,
        operation: &'static [u8],
        value: Bytes,
        revision: u64,
    ) -> Result<Option<u64>, Error> {
        let condition = [(EXPECTED_SUBJECT_SEQUENCE, revision.to_string())];
        let headers = block(operation)
            .extended(condition)
            .map_err(Error::unavailable)?;
        match self.write(key, headers, value).await {
            Err(error) if error.code() == Some(ErrorCode::WRONG_LAST_SEQUENCE) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    async fn write(&self, key: &Key, headers: Headers, value: Bytes) -> Result<u64, Error> {
        let message = Outgoing::new(self.name.subject(key), value).with_headers(headers);
        Ok(self.jetstream.publish(&self.stream, message).await?.seq)
    }
}

fn max_value(config: &StreamConfig) -> usize {
    let recorded = (config.metadata.get(MAX_VALUE)).and_then(|bytes| bytes.parse().ok());
    let limit = usize::try_from(config.max_msg_size).unwrap_or(0);
    let header = if config.metadata.contains_key(MADE_HERE) {
        PUT.len()
    } else {
        0
    };
    recorded.unwrap_or(limit.saturating_sub(header))
}

fn block(headers: &'static [u8]) -> Headers {
    Headers::from_raw(Bytes::from_static(headers))
}
