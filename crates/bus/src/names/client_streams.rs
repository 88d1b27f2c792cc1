//! Streams as NATS clients name them. To those, a bucket is a stream with fixed subjects.
//!
//! | The client's | On the bus |
//! |---|---|
//! | `<name>`, `<subject>` | `t-<org>-<name>`, `pub.<org>.<subject>` |
//! | `KV_<b>`, `$KV.<b>.<key>` | `KV_t-<org>-<b>`, `$KV.t-<org>-<b>.<key>` |
//! | `OBJ_<b>`, `$O.<b>.<rest>` | `OBJ_t-<org>-<b>`, `$O.t-<org>-<b>.<rest>` |

use std::borrow::Cow;

use buslane_wire::jetstream::{API_PREFIX, AckSubject};

use super::subjects::check_wildcards;
use super::{
    BucketName, ConsumerName, Filter, HoldingKind, InvalidName, Key, Owner, StreamName, Subject,
    qualify, require, sealed::Encode,
};
use crate::Org;

const BUCKET_SUBJECT_RULE: &str = "a bucket's subject is $KV.<bucket>.<key> or $O.<bucket>.<name>";

/// A kind of bucket: what its stream's name and its subjects begin with, and how those end.
#[derive(Debug, PartialEq, Eq)]
struct Layout {
    kind: HoldingKind,
    name_prefix: &'static str,
    root: &'static str,
    subjects: &'static [&'static str],
}

const LAYOUTS: &[Layout] = &[
    Layout {
        kind: HoldingKind::Bucket,
        name_prefix: "KV_",
        root: "$KV",
        subjects: &[">"],
    },
    Layout {
        kind: HoldingKind::ObjectStore,
        name_prefix: "OBJ_",
        root: "$O",
        subjects: &["C.>", "M.>"],
    },
];

fn by_name(stream: &str) -> Option<(&'static Layout, &str)> {
    (LAYOUTS.iter()).find_map(|layout| Some((layout, stream.strip_prefix(layout.name_prefix)?)))
}

/// A bucket subject's kind, its bucket, and what follows that.
fn by_subject(subject: &str) -> Option<(&'static Layout, &str, &str)> {
    let mut parts = subject.splitn(3, '.');
    let root = parts.next()?;
    let layout = LAYOUTS.iter().find(|layout| layout.root == root)?;
    Some((layout, parts.next()?, parts.next()?))
}

/// One of an org's streams, buckets or object stores, by the name of its stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientStream {
    org: Org,
    name: String,
    stream: StreamName,
    layout: Option<&'static Layout>,
}

impl Encode for ClientStream {
    fn encode(owner: Owner<'_>, name: &str) -> Result<Self, InvalidName> {
        let Owner::Org(org) = owner else {
            return Err(InvalidName("only an org has clients' streams"));
        };
        let (layout, stream) = match by_name(name) {
            Some((layout, bucket)) => {
                let bucket = BucketName::encode(owner, bucket)?;
                (
                    Some(layout),
                    StreamName([layout.name_prefix, &bucket.0].concat()),
                )
            }
            None => (None, StreamName::encode(owner, name)?),
        };
        Ok(Self {
            org: org.clone(),
            name: name.to_owned(),
            stream,
            layout,
        })
    }
}

impl ClientStream {
    /// The one that has this physical name, if it is `org`'s. A plain stream whose own name would
    /// mean a bucket has no name here.
    pub fn of_physical(org: &Org, physical: &str) -> Option<Self> {
        let (prefix, rest) =
            by_name(physical).map_or(("", physical), |(layout, rest)| (layout.name_prefix, rest));
        let found: Self = qualify(org, &[prefix, &StreamName::local(org, rest)?].concat()).ok()?;
        (found.stream.0 == physical).then_some(found)
    }

    /// The bucket that a client's subject or filter names outright, if it begins `$KV.` or `$O.`.
    pub fn of_bucket_subject(org: &Org, subject: &str) -> Result<Self, InvalidName> {
        let rule = InvalidName(BUCKET_SUBJECT_RULE);
        let (layout, bucket, _) = by_subject(subject).ok_or(rule)?;
        qualify(org, &[layout.name_prefix, bucket].concat())
    }

    /// What a client calls the physical subject of a plain message, a key or an object of `org`.
    #[inline]
    pub fn local_subject<'a>(org: &Org, physical: &'a str) -> Option<Cow<'a, str>> {
        if let Some(name) = Subject::local(org, physical) {
            return Some(name.into());
        }
        let (layout, bucket, rest) = by_subject(physical)?;
        Some(
            [layout.root, &StreamName::local(org, bucket)?, rest]
                .join(".")
                .into(),
        )
    }

    /// What the client calls it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its name without `KV_` or `OBJ_`, which is what HTTP and a token's prefix know it by.
    pub fn bare_name(&self) -> &str {
        self.bare(&self.name)
    }

    fn bare<'a>(&self, name: &'a str) -> &'a str {
        &name[self.layout.map_or(0, |layout| layout.name_prefix.len())..]
    }

    /// Its physical name.
    pub fn stream(&self) -> &StreamName {
        &self.stream
    }

    /// A plain stream, a bucket or an object store.
    pub fn kind(&self) -> HoldingKind {
        self.layout
            .map_or(HoldingKind::Stream, |layout| layout.kind)
    }

    /// The subjects that a bucket has, as its clients write them. A plain stream chooses its own.
    pub fn fixed_subjects(&self) -> Option<Vec<String>> {
        let layout = self.layout?;
        let whole = |ending: &&str| [layout.root, self.bare_name(), ending].join(".");
        Some(layout.subjects.iter().map(whole).collect())
    }

    /// The physical form of one of its subjects.
    pub fn subject(&self, name: &str) -> Result<Subject, InvalidName> {
        require(
            !name.contains(['*', '>']),
            "a subject here is one subject: no * or >",
        )?;
        require(
            self.layout.is_none() || by_subject(name).is_some(),
            BUCKET_SUBJECT_RULE,
        )?;
        Ok(Subject(self.filter(name)?.0))
    }

    /// The physical form of a filter on its subjects. For a bucket, a wildcard may stand for the
    /// root or the bucket, and is kept: such a filter is fit only for requests about this stream.
    pub fn filter(&self, name: &str) -> Result<Filter, InvalidName> {
        let Some(layout) = self.layout else {
            return qualify(&self.org, name);
        };
        check_wildcards(name)?;
        let mut parts: Vec<&str> = name.splitn(3, '.').collect();
        let is_wild = |token: &str| token == "*" || token == ">";
        let is =
            |index: usize, wanted| (parts.get(index)).is_none_or(|it| *it == wanted || is_wild(it));
        require(
            is(0, layout.root) && is(1, self.bare_name()),
            "a filter on a bucket lies within that bucket's subjects",
        )?;
        if let Some(key) = parts.get(2) {
            Key::new(&key.replace(['*', '>'], "_"))?;
        }
        if let Some(bucket) = parts.get_mut(1).filter(|bucket| !is_wild(bucket)) {
            *bucket = self.bare(&self.stream.0);
        }
        Ok(Filter(parts.join(".")))
    }

    /// The reverse of [`Self::filter`].
    pub fn local_filter(&self, physical: &str) -> Option<String> {
        if self.layout.is_none() {
            return Subject::local(&self.org, physical).map(str::to_owned);
        }
        let mut parts: Vec<&str> = physical.splitn(3, '.').collect();
        if let Some(bucket) = parts
            .get_mut(1)
            .filter(|it| **it == self.bare(&self.stream.0))
        {
            *bucket = self.bare_name();
        }
        let name = parts.join(".");
        (self.filter(&name).ok()?.0 == physical).then_some(name)
    }

    /// Where a delivery of one of its consumers is settled. The stream in `ack` is not read.
    pub fn ack_subject(&self, ack: AckSubject<'_>) -> Result<Subject, InvalidName> {
        ConsumerName::check(ack.consumer)?;
        let (stream, mut subject) = (self.stream.as_str(), String::with_capacity(128));
        AckSubject { stream, ..ack }.write(&mut subject);
        Ok(Subject(subject))
    }

    /// Where one of its consumers takes pulls.
    pub fn pull_subject(&self, consumer: &str) -> Result<Subject, InvalidName> {
        ConsumerName::check(consumer)?;
        let stream = &self.stream;
        Ok(Subject(format!(
            "{API_PREFIX}CONSUMER.MSG.NEXT.{stream}.{consumer}"
        )))
    }

    /// Where it takes direct gets: any, or those for the last match of a filter.
    pub fn direct_get_subject(&self, last_of: Option<&str>) -> Result<Subject, InvalidName> {
        let mut subject = [API_PREFIX, "DIRECT.GET.", &self.stream.0].concat();
        if let Some(filter) = last_of {
            subject.extend([".", self.filter(filter)?.as_str()]);
        }
        Ok(Subject(subject))
    }
}
