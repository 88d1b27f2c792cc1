//! The subjects that only links use, and queue groups. No stream of an org can capture these
//! subjects, and no platform subject starts with `_`.
//!
//! | For | On the bus |
//! |---|---|
//! | An inbox that a publish names outright | `_box.<org>.<hash of the token's prefix>.<name>` |
//! | A push consumer's deliveries | `_push.<org>.<subject>` |
//! | The answers to one link | `_link.<link>.<subscription>.<source>.<the client's reply subject>` |
//! | A queue group | `t-<org>-<name>` |

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};

use super::subjects::{INBOX_PREFIX, beneath, check_filter, check_subject};
use super::{Filter, InvalidName, Owner, Subject, checked_name, require, sealed::Encode};
use crate::Org;

const PUSH_ROOT: &str = "_push";
const LINK_ROOT: &str = "_link.";
const MAX_GROUP_LENGTH: usize = 128;
/// The third token of this process's own inboxes, which says what is awaited there.
pub(crate) const FOR_RECEIPT: &str = "receipt";
pub(crate) const FOR_REQUEST: &str = "request";

checked_name! {
    /// A queue group: 1 to 128 printable ASCII bytes.
    QueueGroup
}

checked_name! {
    /// Where a push consumer delivers.
    PushSubject
}

fn org_only(owner: Owner<'_>) -> Result<&Org, InvalidName> {
    match owner {
        Owner::Org(org) => Ok(org),
        Owner::Platform => Err(InvalidName("only an org has this kind of name")),
    }
}

impl Encode for QueueGroup {
    fn encode(owner: Owner<'_>, name: &str) -> Result<Self, InvalidName> {
        require(
            (1..=MAX_GROUP_LENGTH).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_graphic()),
            "a queue group is 1 to 128 printable ASCII bytes without spaces",
        )?;
        // Groups of two orgs may be equal, and still never meet: they share no subject.
        Ok(Self(format!("t-{}-{name}", org_only(owner)?)))
    }
}

impl QueueGroup {
    /// What `org` calls a physical group.
    pub fn local<'a>(org: &Org, physical: &'a str) -> Option<&'a str> {
        physical
            .strip_prefix("t-")?
            .strip_prefix(org.as_str())?
            .strip_prefix('-')
    }
}

impl Encode for PushSubject {
    fn encode(owner: Owner<'_>, name: &str) -> Result<Self, InvalidName> {
        check_subject(name)?;
        Ok(Self([PUSH_ROOT, org_only(owner)?.as_str(), name].join(".")))
    }
}

impl PushSubject {
    /// What `org` calls a physical deliver subject.
    pub fn local<'a>(org: &Org, physical: &'a str) -> Option<&'a str> {
        beneath(PUSH_ROOT, org, physical)
    }
}

impl From<PushSubject> for Filter {
    fn from(subject: PushSubject) -> Self {
        Self(subject.0)
    }
}

/// The names that are private to the tokens of one org that have the same prefix.
#[derive(Clone, Debug)]
pub struct Inboxes(String);

impl Inboxes {
    /// Those of `org`'s tokens with this prefix, which may be empty.
    pub fn new(org: &Org, prefix: &str) -> Self {
        let hash = digest(&SHA256, prefix.as_bytes());
        let hash = BASE64_URL_SAFE_NO_PAD.encode(&hash.as_ref()[..18]);
        Self(format!("_box.{org}.{hash}."))
    }

    /// The physical form of one subject.
    pub fn subject(&self, name: &str) -> Result<Subject, InvalidName> {
        check_subject(name).map(|()| Subject([&self.0, name].concat()))
    }

    /// The physical form of a filter.
    pub fn filter(&self, name: &str) -> Result<Filter, InvalidName> {
        check_filter(name).map(|()| Filter([&self.0, name].concat()))
    }

    /// The reverse of both.
    pub fn local<'a>(&self, physical: &'a str) -> Option<&'a str> {
        physical.strip_prefix(&self.0)
    }
}

/// Who sends to a link's reply subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// The broker with a receipt or a status, or a responder of the platform.
    Bus,
    /// The broker, to a pull, an ack or a direct get. No subscriber sees such a subject.
    Api,
    /// A tenant, through a sealed subject.
    Peer,
}

impl Source {
    fn as_str(self) -> &'static str {
        match self {
            Self::Bus => "bus",
            Self::Api => "api",
            Self::Peer => "peer",
        }
    }
}

/// Where a client wants its answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplyTo<'a> {
    /// The number of the subscription that hears them, or zero for none.
    pub subscription: u64,
    /// Who they come from.
    pub source: Source,
    /// The client's own reply subject.
    pub subject: &'a str,
}

impl<'a> ReplyTo<'a> {
    /// Reads the reply subject of any link.
    #[inline]
    pub fn parse(physical: &'a str) -> Option<Self> {
        let mut rest = physical.strip_prefix(LINK_ROOT)?;
        let mut token = || {
            let (token, after) = rest.split_at(rest.bytes().position(|byte| byte == b'.')?);
            rest = &after[1..];
            Some(token)
        };
        let (_link, subscription, source) = (token()?, token()?, token()?);
        let mut sources = [Source::Bus, Source::Api, Source::Peer].into_iter();
        Some(Self {
            subscription: subscription.parse().ok()?,
            source: sources.find(|known| known.as_str() == source)?,
            subject: rest,
        })
    }

    /// Checks a client's reply subject against the rule for subjects.
    pub fn check(subject: &str) -> Result<(), InvalidName> {
        check_subject(subject)
    }

    /// Writes it in place of `out`, for the link whose subjects begin with `stem`.
    #[inline]
    pub(crate) fn write(self, stem: &LinkStem, out: &mut String) -> Result<(), InvalidName> {
        check_subject(self.subject)?;
        let mut digits = itoa::Buffer::new();
        out.clear();
        let number = digits.format(self.subscription);
        out.extend([
            &stem.0,
            number,
            ".",
            self.source.as_str(),
            ".",
            self.subject,
        ]);
        Ok(())
    }
}

/// What all reply subjects of one link begin with.
pub(crate) struct LinkStem(String);

impl LinkStem {
    pub(crate) fn new(random: [u8; 15]) -> Self {
        Self(format!(
            "{LINK_ROOT}{}.",
            BASE64_URL_SAFE_NO_PAD.encode(random)
        ))
    }

    /// The answers for one subscription.
    pub(crate) fn filter(&self, subscription: u64) -> Filter {
        Filter(format!("{}{subscription}.>", self.0))
    }
}

/// What the sender of a message awaits on its reply subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Awaited {
    /// A stream's receipt, which no subscriber may be able to forge.
    Receipt,
    /// A subscriber's answer. A receipt is never taken for that.
    Answer,
    /// Whatever comes first.
    Either,
}

impl Awaited {
    /// Reads the mark that a `Bus` puts on its inboxes.
    pub fn on(reply: &str) -> Self {
        let mut tokens = reply.split('.');
        match (tokens.next(), tokens.nth(1)) {
            (Some(INBOX_PREFIX), Some(FOR_RECEIPT)) => Self::Receipt,
            (Some(INBOX_PREFIX), Some(FOR_REQUEST)) => Self::Answer,
            _ => Self::Either,
        }
    }
}

/// A reply subject that came out of a seal. On a link's, the answer is marked as a tenant's.
pub(crate) fn unsealed(original: String) -> Subject {
    match ReplyTo::parse(&original) {
        Some(reply) => {
            let end = original.len() - reply.subject.len() - reply.source.as_str().len() - 1;
            Subject([&original[..end], Source::Peer.as_str(), ".", reply.subject].concat())
        }
        None => Subject(original),
    }
}
