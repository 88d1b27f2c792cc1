//! Subjects and filters. The org's root is added exactly once and stripped exactly once.

use buslane_wire::subject;

use super::{InvalidName, Owner, checked_name, require, sealed::Encode};
use crate::Org;

const ROOT: &str = "pub";
pub(super) const QUEUE_ROOT: &str = "queue";
/// First tokens beneath which everything belongs to orgs.
const TENANT_ROOTS: [&str; 2] = [ROOT, QUEUE_ROOT];
/// Clients may lengthen it, as in `_INBOX_billing`.
pub(super) const INBOX_PREFIX: &str = "_INBOX";
const MAX_SUBJECT_LENGTH: usize = 256;

checked_name! {
    /// One subject, with no wildcard: 1 to 256 printable ASCII bytes in tokens joined by dots.
    Subject
}

checked_name! {
    /// A set of subjects: a whole token may be `*`, and the last may be `>`.
    Filter
}

impl Encode for Subject {
    fn encode(owner: Owner<'_>, name: &str) -> Result<Self, InvalidName> {
        check_subject(name)?;
        rooted(owner, name).map(Self)
    }
}

impl Encode for Filter {
    fn encode(owner: Owner<'_>, name: &str) -> Result<Self, InvalidName> {
        check_filter(name)?;
        rooted(owner, name).map(Self)
    }
}

pub(super) fn check_subject(name: &str) -> Result<(), InvalidName> {
    require(
        !has_wildcard(name),
        "a subject here is one subject: no * or >",
    )?;
    check_tokens(name)
}

pub(super) fn check_filter(name: &str) -> Result<(), InvalidName> {
    check_wildcards(name)?;
    check_tokens(name)
}

pub(super) fn check_wildcards(name: &str) -> Result<(), InvalidName> {
    let head = name.strip_suffix(".>").unwrap_or(name);
    let is_clear = |token| token == "*" || !has_wildcard(token);
    require(
        name == ">" || head.split('.').all(is_clear),
        "* must be a whole token, and > the whole last token",
    )
}

fn check_tokens(name: &str) -> Result<(), InvalidName> {
    require(
        name.len() <= MAX_SUBJECT_LENGTH
            && name.bytes().all(|byte| byte.is_ascii_graphic())
            && name
                .as_bytes()
                .split(|byte| *byte == b'.')
                .all(|token| !token.is_empty()),
        "a subject is 1 to 256 printable ASCII bytes without spaces, in non-empty tokens joined by dots",
    )
}

impl Subject {
    /// What `org` calls a physical subject or filter, if it lies under that org's root.
    pub fn local<'a>(org: &Org, physical: &'a str) -> Option<&'a str> {
        beneath(ROOT, org, physical)
    }

    /// Checks the reply subject of a request that was sent to `subject`. It must be an inbox, or
    /// have the same owner, so that an answer can reach no other org and no API of the broker.
    pub(crate) fn of_reply(subject: &str, reply: &str) -> Result<Self, InvalidName> {
        let is_inbox = reply.starts_with(INBOX_PREFIX) && subject::is_literal(reply);
        let has_same_owner = || match org_of_subject(subject) {
            Some(org) => Self::local(&org, reply)
                .is_some_and(|name| Self::encode(Owner::Org(&org), name).is_ok()),
            None => [subject, reply]
                .iter()
                .all(|name| Self::encode(Owner::Platform, name).is_ok()),
        };
        require(
            subject::is_valid(reply) && (is_inbox || has_same_owner()),
            "a reply subject is an inbox, or belongs to the owner of the request's subject",
        )?;
        Ok(Self(reply.to_owned()))
    }
}

impl Filter {
    /// Whether some subject matches both.
    pub fn overlaps(&self, other: &Self) -> bool {
        subject::overlaps(&self.0, &other.0)
    }
}

impl From<Subject> for Filter {
    fn from(subject: Subject) -> Self {
        Self(subject.0)
    }
}

/// The org under whose root a physical subject lies.
pub(crate) fn org_of_subject(physical: &str) -> Option<Org> {
    crate::org(split(physical)?.0).ok()
}

/// What follows `<root>.<org>.` in a physical subject.
#[inline]
pub(super) fn beneath<'a>(root: &str, org: &Org, physical: &'a str) -> Option<&'a str> {
    let rest = physical.strip_prefix(root)?.strip_prefix('.')?;
    rest.strip_prefix(org.as_str())?.strip_prefix('.')
}

fn split(physical: &str) -> Option<(&str, &str)> {
    let rest = physical.strip_prefix(ROOT)?.strip_prefix('.')?;
    rest.split_once('.')
}

fn has_wildcard(text: &str) -> bool {
    text.bytes().any(|byte| byte == b'*' || byte == b'>')
}

fn rooted(owner: Owner<'_>, name: &str) -> Result<String, InvalidName> {
    match owner {
        Owner::Org(org) => Ok([ROOT, org.as_str(), name].join(".")),
        Owner::Platform => {
            let first = name.split('.').next().unwrap_or(name);
            require(
                !first.starts_with(['$', '_', '*', '>']) && !TENANT_ROOTS.contains(&first),
                "a platform subject starts with neither a tenant root, a wildcard, $ nor _",
            )?;
            Ok(name.to_owned())
        }
    }
}
