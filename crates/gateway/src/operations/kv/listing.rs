//! Listing an org's buckets, and a bucket's keys.

use buslane_bus::{BucketInfo, Error, Key, KeyPage, qualify};

use super::in_kv_terms;
use crate::operations::lookup::look_up_all;
use crate::operations::page::bounded_limit;
use crate::{Action, Caller, Listing, Paging, Refusal};

const MAX_KEY_BYTES: usize = 1024;

/// One of an org's buckets.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ListedBucket {
    /// What the org calls it.
    pub name: String,
    /// Its settings, and what it holds.
    pub info: BucketInfo,
}

impl Caller {
    /// Lists the buckets within the caller's prefix.
    pub async fn list_buckets(&self, paging: Paging) -> Result<Listing<ListedBucket>, Refusal> {
        self.authorize(Action::Read)?;
        let mut names = self.services.jetstream.bucket_names(self.org()).await?;
        names.retain(|name| name.starts_with(self.prefix()));
        let total = names.len();
        let page = paging.of(names).into_iter();
        let entries = look_up_all(page.map(|name| self.describe_bucket(name)).collect()).await?;
        Ok(Listing { entries, total })
    }

    /// Lists the keys that have a value, begin with `prefix` and come after `after`. A `limit`
    /// outside 1 to 1000 means 100.
    pub async fn list_keys(
        &self,
        bucket: &str,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<KeyPage, Refusal> {
        self.authorize(Action::Read)?;
        let bucket = self.bucket(bucket)?;
        // What a key can begin with is a key, or becomes one with another letter.
        if Key::new(prefix).is_err() && Key::new(&format!("{prefix}a")).is_err() {
            let rule = "no key begins with this; a key is 1 to 1024 of A-Z a-z 0-9 _ - / = . with \
                        no leading, trailing or doubled dot";
            return Err(Refusal::field("prefix", rule));
        } else if after.len() > MAX_KEY_BYTES {
            return Err(Refusal::field("after", "at most 1024 bytes"));
        }
        match bucket.keys(prefix, after, bounded_limit(limit)).await {
            Ok(page) => self.finish_read(page),
            Err(Error::TimedOut) => Err(Refusal::ServerBusy(
                "the bucket's keys are still being read; asking again continues that",
            )),
            Err(error) => Err(in_kv_terms(error)),
        }
    }

    async fn describe_bucket(&self, name: String) -> Result<ListedBucket, Error> {
        let bucket = self.services.jetstream.bucket(qualify(self.org(), &name)?);
        let info = bucket.info().await?;
        Ok(ListedBucket { name, info })
    }
}
