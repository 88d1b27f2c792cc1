//! Buckets of versioned values.

mod conditions;
mod listing;
mod value_limits;

use std::time::Duration;

use buslane_bus::wire::jetstream::ErrorCode;
use buslane_bus::{
    Bucket, BucketConfig, BucketName, Entry, Error, Key, Operation, Purge, Reserve, qualify,
    refusal,
};
use bytes::Bytes;

pub use self::conditions::Condition;
pub use self::listing::ListedBucket;
pub(crate) use self::value_limits::ValueLimits;
use super::lookup::exists;
use super::pubsub::not_stored;
use crate::quota::estimate::{BUCKET_INDEX, WriteSize};
use crate::quota::{Admitted, Placement};
use crate::{Action, Caller, Quota, Refusal};

const MAX_HISTORY: u64 = 64;
/// A hundred years, which the broker can add to a date in 64-bit nanoseconds.
const MAX_TTL: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
/// The header block of a revision, which says whether it is a value or a marker.
const HEADER_BYTES: usize = 31;
const NO_BUCKET: Refusal = Refusal::NotFound("bucket not found");
const NO_KEY: Refusal = Refusal::NotFound("key not found");

/// The bucket settings that a tenant may choose. Zero means the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BucketSettings {
    /// Revisions kept per key, markers included: 1 by default, 64 at most.
    pub history: u64,
    /// How long each revision lives. By default, for ever.
    pub ttl: Duration,
    /// The most bytes in a value. By default, the payload ceiling.
    pub max_value: usize,
}

impl BucketSettings {
    fn to_config(self) -> Result<BucketConfig, Refusal> {
        if self.history > MAX_HISTORY {
            return Err(Refusal::field("history", "at most 64"));
        }
        if self.ttl > MAX_TTL {
            return Err(Refusal::field("ttl", "at most 100 years"));
        }
        let mut config = BucketConfig::default();
        config.history = self.history.max(1) as u8;
        config.ttl = self.ttl;
        config.max_value = self.max_value;
        Ok(config)
    }
}

impl Caller {
    /// Creates a bucket, and returns its settings with the defaults filled in.
    pub async fn create_bucket(
        &self,
        name: &str,
        settings: BucketSettings,
    ) -> Result<BucketConfig, Refusal> {
        self.authorize(Action::Manage)?;
        self.check_prefix(name)?;
        let (jetstream, name) = (&self.services.jetstream, qualify(self.org(), name)?);
        let (stream, config) = (BucketName::stream(&name), settings.to_config()?);
        let exists = || exists(jetstream.stream_info(&stream));
        let needs = [(Quota::Buckets, 1), (Quota::IndexBytes, BUCKET_INDEX)];
        let _admitted = self.admit_creation(&needs, exists).await?;
        match jetstream.bucket(name.clone()).create(config).await? {
            true => {
                self.account
                    .ledger
                    .note_stream(stream.as_str(), Placement::default());
                self.services.value_limits.remember(name, config.max_value);
                Ok(config)
            }
            false => Err(Refusal::Conflict("a bucket of this name exists")),
        }
    }

    /// Deletes a bucket with all its keys and revisions.
    pub async fn delete_bucket(&self, name: &str) -> Result<(), Refusal> {
        self.authorize(Action::Remove)?;
        let bucket = self.bucket(name)?;
        let deletion = self.account.ledger.delete(Quota::Buckets, bucket.destroy());
        deletion.await.map_err(in_kv_terms)
    }

    /// Sets a key, and returns the new revision.
    pub async fn put_key(&self, bucket: &str, key: &str, value: Bytes) -> Result<u64, Refusal> {
        self.authorize(Action::Publish)?;
        let (key, name) = (Key::new(key)?, self.bucket_name(bucket)?);
        let _admitted = self.admit_value(&name, &key, &value, HEADER_BYTES).await?;
        let bucket = self.services.jetstream.bucket(name);
        bucket.put(&key, value).await.map_err(in_kv_terms)
    }

    /// The newest revision of a key that has a value.
    pub async fn get_key(&self, bucket: &str, key: &str) -> Result<Entry, Refusal> {
        self.authorize(Action::Read)?;
        let (key, bucket) = (Key::new(key)?, self.bucket(bucket)?);
        let newest = bucket.get(&key).await.map_err(in_kv_terms)?;
        let entry = newest.filter(|entry| entry.operation == Operation::Put);
        self.finish_read(entry.ok_or(NO_KEY)?)
    }

    /// Deletes a key by writing a marker, which leaves its history. No quota and no full disk
    /// refuses it. Without space, a key that has no value gets no marker, and one that has a value
    /// loses its history.
    pub async fn delete_key(&self, bucket: &str, key: &str) -> Result<(), Refusal> {
        self.authorize(Action::Remove)?;
        let (key, name) = (Key::new(key)?, self.bucket_name(bucket)?);
        self.remove_value(name, &key).await.map_err(in_kv_terms)
    }

    /// A key's retained revisions, oldest first, markers included.
    pub async fn key_history(&self, bucket: &str, key: &str) -> Result<Vec<Entry>, Refusal> {
        self.authorize(Action::Read)?;
        let (key, bucket) = (Key::new(key)?, self.bucket(bucket)?);
        let entries = bucket.history(&key).await.map_err(in_kv_terms)?;
        if entries.is_empty() {
            return Err(NO_KEY);
        }
        self.finish_read(entries)
    }

    async fn admit_value(
        &self,
        name: &BucketName,
        key: &Key,
        value: &[u8],
        header_bytes: usize,
    ) -> Result<Admitted<'_>, Refusal> {
        let size = WriteSize::of_message(&name.subject(key), header_bytes + value.len(), false);
        let placement = || async { Ok(Some(self.placement_of(name))) };
        let admitted = self.admit_write(size, placement).await?;
        let (jetstream, limits) = (&self.services.jetstream, &self.services.value_limits);
        // The bus refuses what is above its own ceiling, in its own words.
        if value.len() <= self.services.bus.max_payload() {
            (limits.check(jetstream, name, value.len()).await).map_err(in_kv_terms)?;
        }
        Ok(admitted)
    }

    async fn remove_value(&self, name: BucketName, key: &Key) -> Result<(), Error> {
        let jetstream = self.services.jetstream.with_reserve(Reserve::Free);
        let (stream, subject) = (name.stream(), name.subject(key));
        let bucket = jetstream.bucket(name.clone());
        let size = WriteSize::of_message(&subject, HEADER_BYTES, false);
        let newest = bucket.get(key).await?;
        let value = newest.filter(|entry| entry.operation == Operation::Put);
        let Some(revision) = value.map(|entry| entry.revision) else {
            return self.write_optional_marker(name, key, size).await;
        };
        let admitted = self
            .account
            .admit_marker(size, self.placement_of(&name))
            .await;
        let purge_before = match bucket.delete(key).await {
            Ok(_) if admitted.is_some() => None,
            Ok(marker) => Some(marker),
            // nats-server counts the header that asks for the reserve towards `maxValue`.
            Err(error)
                if error.code() == Some(ErrorCode::MESSAGE_TOO_LARGE)
                    || refusal(&error).code == "no_room" =>
            {
                Some(revision + 1)
            }
            Err(error) => return Err(error),
        };
        if let Some(sequence) = purge_before {
            let filter = subject.into();
            (jetstream.purge(&stream, Some(&filter), Purge::Before(sequence))).await?;
        }
        self.account.ledger.note_change();
        Ok(())
    }

    /// A marker that replaces no value changes no read, so it gets neither overdraft nor reserve.
    async fn write_optional_marker(
        &self,
        name: BucketName,
        key: &Key,
        size: WriteSize,
    ) -> Result<(), Error> {
        let Some(_admitted) = self
            .account
            .admit_optional_marker(size, self.placement_of(&name))
            .await
        else {
            return Ok(());
        };
        match self.services.jetstream.bucket(name).delete(key).await {
            Err(error) if refusal(&error).code != "no_room" => Err(error),
            _ => Ok(()),
        }
    }

    /// A NATS client can make a bucket that lives in memory.
    fn placement_of(&self, name: &BucketName) -> Placement {
        self.account.ledger.placement(name.stream().as_str())
    }

    fn bucket(&self, name: &str) -> Result<Bucket, Refusal> {
        Ok(self.services.jetstream.bucket(self.bucket_name(name)?))
    }

    /// A bucket with a malformed name is one that does not exist.
    fn bucket_name(&self, name: &str) -> Result<BucketName, Refusal> {
        self.check_prefix(name)?;
        qualify(self.org(), name).map_err(|_| NO_BUCKET)
    }
}

/// Speaks of buckets and values where the bus speaks of streams and messages.
fn in_kv_terms(error: Error) -> Refusal {
    match error.code() {
        Some(ErrorCode::STREAM_NOT_FOUND) => NO_BUCKET,
        Some(ErrorCode::MESSAGE_TOO_LARGE) => {
            Refusal::field("value", "above the bucket's maxValue")
        }
        _ => not_stored(error),
    }
}
