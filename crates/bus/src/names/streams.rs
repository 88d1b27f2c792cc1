//! The names of streams and buckets, and of the consumers and keys inside them.

use super::{Filter, InvalidName, Owner, Subject, checked_name, is_word, require, sealed::Encode};
use crate::Org;

const TENANT_PREFIX: &str = "t-";
const BUCKET_STREAM_PREFIX: &str = "KV_";
/// With the prefix and the longest org, this fills JetStream's 255 bytes.
const MAX_STREAM_LENGTH: usize = 188;
const MAX_BUCKET_LENGTH: usize = 64;
const MAX_CONSUMER_LENGTH: usize = 255;
const MAX_KEY_LENGTH: usize = 1024;

checked_name! {
    /// A stream: 1 to 188 of `A-Z a-z 0-9 _ -`.
    StreamName
}

checked_name! {
    /// A key-value bucket: 1 to 64 of `A-Z a-z 0-9 _ -`.
    BucketName
}

checked_name! {
    /// A consumer: 1 to 255 of `A-Z a-z 0-9 _ -`. Its stream decides whose it is.
    ConsumerName
}

checked_name! {
    /// A key: 1 to 1024 of `A-Z a-z 0-9 _ - / = .`. Its bucket decides whose it is.
    Key
}

impl Encode for StreamName {
    fn encode(owner: Owner<'_>, name: &str) -> Result<Self, InvalidName> {
        require(
            is_word(name, MAX_STREAM_LENGTH, b"-"),
            "a stream name is 1 to 188 of A-Z a-z 0-9 _ -",
        )?;
        match owner {
            Owner::Org(org) => Ok(Self(owned(org, name))),
            Owner::Platform => {
                require(
                    !name.contains('-') && !name.starts_with(BUCKET_STREAM_PREFIX),
                    "a platform stream name has no dash and does not start with KV_",
                )?;
                Ok(Self(name.to_owned()))
            }
        }
    }
}

impl StreamName {
    /// What `org` calls a physical stream, if it is one that [`qualify`](crate::qualify) gives it.
    pub fn local(org: &Org, physical: &str) -> Option<String> {
        let (owner, name) = physical.strip_prefix(TENANT_PREFIX)?.rsplit_once('-')?;
        (owner == org.as_str() && is_word(name, MAX_STREAM_LENGTH, b"~"))
            .then(|| name.replace('~', "-"))
    }
}

impl Encode for BucketName {
    fn encode(owner: Owner<'_>, name: &str) -> Result<Self, InvalidName> {
        require(
            is_word(name, MAX_BUCKET_LENGTH, b"-"),
            "a bucket name is 1 to 64 of A-Z a-z 0-9 _ -",
        )?;
        match owner {
            Owner::Org(org) => Ok(Self(owned(org, name))),
            Owner::Platform => {
                require(!name.contains('-'), "a platform bucket name has no dash")?;
                Ok(Self(name.to_owned()))
            }
        }
    }
}

impl BucketName {
    /// What `org` calls the bucket in a physical stream, if it is one that
    /// [`qualify`](crate::qualify) gives it.
    pub fn local(org: &Org, stream: &str) -> Option<String> {
        let name = StreamName::local(org, stream.strip_prefix(BUCKET_STREAM_PREFIX)?)?;
        (name.len() <= MAX_BUCKET_LENGTH).then_some(name)
    }

    /// The stream that holds the bucket.
    pub fn stream(&self) -> StreamName {
        StreamName([BUCKET_STREAM_PREFIX, &self.0].concat())
    }

    /// The subject on which a key's revisions are stored.
    pub fn subject(&self, key: &Key) -> Subject {
        Subject(["$KV", &self.0, &key.0].join("."))
    }

    /// The subjects of all its keys.
    pub fn filter(&self) -> Filter {
        Filter(["$KV", &self.0, ">"].join("."))
    }

    /// The subjects of the keys that begin with `head` and a dot.
    pub(crate) fn filter_beneath(&self, head: &Key) -> Filter {
        Filter(["$KV", &self.0, &head.0, ">"].join("."))
    }

    /// What the subjects of its keys begin with.
    pub(crate) fn subject_root(&self) -> String {
        ["$KV", &self.0, ""].join(".")
    }
}

impl ConsumerName {
    /// Checks a consumer's name.
    pub fn new(name: &str) -> Result<Self, InvalidName> {
        Self::check(name).map(|()| Self(name.to_owned()))
    }

    pub(super) fn check(name: &str) -> Result<(), InvalidName> {
        require(
            is_word(name, MAX_CONSUMER_LENGTH, b"-"),
            "a consumer name is 1 to 255 of A-Z a-z 0-9 _ -",
        )
    }
}

impl Key {
    /// Checks a key.
    pub fn new(key: &str) -> Result<Self, InvalidName> {
        require(
            is_word(key, MAX_KEY_LENGTH, b"-/=.") && !key.split('.').any(str::is_empty),
            "a key is 1 to 1024 of A-Z a-z 0-9 _ - / = . with no leading, trailing or doubled dot",
        )?;
        Ok(Self(key.to_owned()))
    }
}

fn owned(org: &Org, name: &str) -> String {
    [TENANT_PREFIX, org.as_str(), "-", &name.replace('-', "~")].concat()
}
