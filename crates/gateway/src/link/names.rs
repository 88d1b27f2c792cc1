//! What a client's subjects and filters stand for on the bus, and whether its token reaches them.

use buslane_bus::link::{ClientStream, Inboxes, PushSubject, QueueGroup, ReplyTo};
use buslane_bus::wire::subject;
use buslane_bus::{Filter, InvalidName, Org, Subject, qualify};

use crate::Refusal;
use crate::identity::{Access, Scope};

pub(super) const SEALED_PREFIX: &str = "_R_.";
const RESERVED: Refusal = Refusal::Forbidden(std::borrow::Cow::Borrowed("the subject is reserved"));

/// An org, as far as one token reaches it.
pub(super) struct Tenant {
    pub(super) org: Org,
    pub(super) access: Access,
    pub(super) inboxes: Inboxes,
}

/// What a subject's first token makes of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Space {
    /// Shared with HTTP, and captured by streams.
    Plain,
    /// An inbox, or service discovery under a prefix: private to tokens with the same prefix.
    Private,
    Bucket,
    /// `$JS`, `$SYS` and sealed subjects. Nobody subscribes there, and no message is sent as it is.
    Reserved,
}

/// Where a published message goes.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Destination {
    pub(super) space: Space,
    pub(super) subject: Subject,
    pub(super) bucket: Option<ClientStream>,
}

/// What one subscription listens to on the bus.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Interests {
    pub(super) messages: Option<Filter>,
    /// A broker pushes only while somebody subscribes to exactly the deliver subject.
    pub(super) pushes: Option<PushSubject>,
    pub(super) group: Option<QueueGroup>,
}

/// Clients may lengthen the first token, as in `_INBOX_billing`.
pub(super) fn is_inbox(subject: &str) -> bool {
    subject.starts_with("_INBOX")
}

impl Tenant {
    pub(super) fn new(org: Org, access: Access) -> Self {
        let prefix = access.prefix.as_ref().map_or("", |prefix| prefix.as_str());
        Self {
            inboxes: Inboxes::new(&org, prefix),
            org,
            access,
        }
    }

    #[inline]
    pub(super) fn space(&self, subject: &str) -> Space {
        if !subject.starts_with(['$', '_']) {
            return Space::Plain;
        } else if is_inbox(subject) {
            return Space::Private;
        }
        match subject.split('.').next() {
            Some("$KV" | "$O") => Space::Bucket,
            Some("$JS" | "$SYS" | "_R_") => Space::Reserved,
            // Discovery has fixed names, so each prefix needs its own.
            Some("$SRV") if self.access.prefix.is_some() => Space::Private,
            _ => Space::Plain,
        }
    }

    pub(super) fn destination(&self, name: &str) -> Result<Destination, Refusal> {
        self.access.check_scope(Scope::Publish)?;
        let space = self.space(name);
        let (subject, bucket) = match space {
            Space::Plain => (self.plain(name)?, None),
            Space::Private => (self.inboxes.subject(name)?, None),
            Space::Bucket => {
                let bucket = self.bucket_of(name)?;
                (bucket.subject(name)?, Some(bucket))
            }
            Space::Reserved => return Err(RESERVED),
        };
        Ok(Destination {
            space,
            subject,
            bucket,
        })
    }

    pub(super) fn interests(&self, name: &str, group: Option<&str>) -> Result<Interests, Refusal> {
        let group = group.map(|group| qualify(&self.org, group)).transpose()?;
        let space = self.space(name);
        let messages = match space {
            Space::Plain => self.plain(name)?,
            Space::Private => self.inboxes.filter(name)?,
            Space::Bucket => self.bucket_of(name)?.filter(name)?,
            Space::Reserved => return Err(RESERVED),
        };
        match self.access.check_scope(Scope::Consume) {
            Ok(()) => Ok(Interests {
                messages: Some(messages),
                pushes: (subject::is_literal(name) && space != Space::Bucket)
                    .then(|| qualify(&self.org, name))
                    .transpose()?,
                group,
            }),
            // It still hears the answers to the client's own requests.
            Err(_) if is_inbox(name) => Ok(Interests::default()),
            Err(refusal) => Err(refusal),
        }
    }

    /// A reply subject or a deliver subject is an inbox, or a plain subject within the prefix.
    #[inline]
    pub(super) fn check_reply(&self, name: &str) -> Result<(), Refusal> {
        ReplyTo::check(name)?;
        match self.space(name) {
            _ if is_inbox(name) => Ok(()),
            Space::Plain => self.access.check_prefix(name),
            _ => Err(RESERVED),
        }
    }

    /// A stream, bucket or object store by its stream's name. The outer error is the prefix's, which
    /// comes first so that it says nothing about what exists.
    pub(super) fn stream(&self, name: &str) -> Result<Result<ClientStream, InvalidName>, Refusal> {
        let stream = qualify::<ClientStream>(&self.org, name);
        self.access
            .check_prefix(stream.as_ref().map_or(name, ClientStream::bare_name))?;
        Ok(stream)
    }

    /// The stream of this physical name, if the token may take its deliveries.
    pub(super) fn consumed_stream(&self, physical: &str) -> Option<ClientStream> {
        let stream = ClientStream::of_physical(&self.org, physical)?;
        (self.access.allows(Scope::Consume) && self.access.reaches(stream.bare_name()))
            .then_some(stream)
    }

    pub(super) fn plain<Kind: buslane_bus::Physical>(&self, name: &str) -> Result<Kind, Refusal> {
        self.access.check_prefix(name)?;
        Ok(qualify(&self.org, name)?)
    }

    fn bucket_of(&self, subject: &str) -> Result<ClientStream, Refusal> {
        let bucket = ClientStream::of_bucket_subject(&self.org, subject)?;
        self.access.check_prefix(bucket.bare_name())?;
        Ok(bucket)
    }
}
