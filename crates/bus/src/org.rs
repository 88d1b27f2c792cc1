//! The tenant. Every physical name and subject is derived from an [`Org`].

use std::{fmt, sync::Arc};

const MAX_ORG_LENGTH: usize = 64;
/// Outside the alphabet of orgs, and harmless in a subject token and a stream name.
const SCRATCH_SEPARATOR: char = '+';

/// A tenant whose name is safe inside a subject token and a stream name.
///
/// It is deliberately neither `Deserialize` nor `FromStr`, so no request field can become one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Org(Arc<str>);

/// A name that no org can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an org is 1 to {MAX_ORG_LENGTH} of A-Z a-z 0-9 _ -")]
pub struct InvalidOrg;

/// The org that a verified principal speaks for.
///
/// Pass only a claim whose signature was checked, a name that the operator gave, or a name read
/// back from state that was stored under an `Org`. The name is never folded or escaped.
pub fn org(verified: &str) -> Result<Org, InvalidOrg> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
    if (1..=MAX_ORG_LENGTH).contains(&verified.len()) && verified.bytes().all(allowed) {
        Ok(Org(verified.into()))
    } else {
        Err(InvalidOrg)
    }
}

impl Org {
    /// The org's name.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A namespace beneath this org, as separate from it and from every real org as another tenant.
    /// `label` follows the rule for an org. A scratch namespace has none of its own.
    pub fn scratch(&self, label: &str) -> Result<Self, InvalidOrg> {
        let (owner, label) = (org(&self.0)?, org(label)?);
        Ok(Self(format!("{owner}{SCRATCH_SEPARATOR}{label}").into()))
    }

    /// The org that a scratch namespace lies beneath, or this org itself.
    #[must_use]
    pub fn without_scratch(&self) -> Self {
        match self.0.split_once(SCRATCH_SEPARATOR) {
            Some((owner, _)) => Self(owner.into()),
            None => self.clone(),
        }
    }

    /// What the names of this org's scratch namespaces begin with.
    pub(crate) fn scratch_prefix(&self) -> String {
        format!("{self}{SCRATCH_SEPARATOR}")
    }

    pub(crate) fn is_scratch_of(&self, owner: &Self) -> bool {
        let parts = self.0.split_once(SCRATCH_SEPARATOR);
        parts.is_some_and(|(name, _)| name == owner.as_str())
    }

    /// Reads back what [`Self::as_str`] gave, scratch namespaces included. Never pass it a claim.
    pub fn from_stored(stored: &str) -> Result<Self, InvalidOrg> {
        match stored.split_once(SCRATCH_SEPARATOR) {
            Some((owner, label)) => org(owner)?.scratch(label),
            None => org(stored),
        }
    }
}

impl fmt::Display for Org {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
