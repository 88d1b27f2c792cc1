//! Keeping `maxValue` exact.
//!
//! The bus limits a value together with its headers, and a condition is a header. So a bucket's
//! limit there is raised when a condition first needs it, and values are compared with `maxValue`
//! here. A refusal never rests on what is remembered.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use buslane_bus::wire::jetstream::ErrorCode;
use buslane_bus::{BucketName, Error, JetStream};
use lru::LruCache;
use parking_lot::Mutex;

const REMEMBERED_BUCKETS: NonZeroUsize = NonZeroUsize::new(64 * 1024).expect("not zero");
/// Another instance may have deleted the bucket and made it again.
const FRESH_FOR: Duration = Duration::from_secs(5);

/// Each bucket's `max_value`, and when that was known.
pub(crate) struct ValueLimits(Mutex<LruCache<BucketName, (usize, Instant)>>);

impl Default for ValueLimits {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(REMEMBERED_BUCKETS)))
    }
}

impl ValueLimits {
    pub(super) fn remember(&self, name: BucketName, max_value: usize) {
        self.0.lock().put(name, (max_value, Instant::now()));
    }

    pub(super) async fn check(
        &self,
        jetstream: &JetStream,
        name: &BucketName,
        bytes: usize,
    ) -> Result<(), Error> {
        let fits = |max_value: usize| max_value == 0 || bytes <= max_value;
        let known = self.0.lock().get(name).copied();
        if known.is_some_and(|(max_value, since)| fits(max_value) && since.elapsed() < FRESH_FOR) {
            return Ok(());
        }
        let bucket = jetstream.bucket(name.clone());
        let max_value = Box::pin(bucket.info()).await?.config.max_value;
        self.remember(name.clone(), max_value);
        match fits(max_value) {
            true => Ok(()),
            false => Err(ErrorCode::MESSAGE_TOO_LARGE.into()),
        }
    }
}
