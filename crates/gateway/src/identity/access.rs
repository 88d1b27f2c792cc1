//! What a token may do within its org: the `buslane` claim. No I/O and no clock.
//!
//! The claim only ever narrows, so a part of it that is not understood refuses the token.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::AuthError::{self, Forbidden};
use crate::Refusal;

const MAX_PREFIX_BYTES: usize = 256;
/// How many tokens may lie between a token and the one that an issuer signed, that one included.
pub(super) const MAX_PARENTS: usize = 8;

/// A kind of operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Scope {
    /// Sending messages and setting keys.
    Publish,
    /// Leasing and settling, and all that `read` allows.
    Consume,
    /// Everything: whoever may add a trigger or redrive can read and write by those means.
    Admin,
    /// Listing, describing and reading. It settles, moves and creates nothing.
    Read,
}

impl Scope {
    const ALL: [Self; 4] = [Self::Publish, Self::Consume, Self::Admin, Self::Read];
    /// What a token that names no scopes is shown to hold.
    const DEFAULT: [Self; 3] = [Self::Publish, Self::Consume, Self::Admin];

    fn includes(self, other: Self) -> bool {
        self == other
            || matches!(
                (self, other),
                (Self::Admin, _) | (Self::Consume, Self::Read)
            )
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Publish => "publish",
            Self::Consume => "consume",
            Self::Admin => "admin",
            Self::Read => "read",
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

impl FromStr for Scope {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.into_iter().find(|scope| scope.as_str() == text);
        found.ok_or("a scope is read, publish, consume or admin")
    }
}

/// What the names of subjects, topics, streams and buckets must start with.
///
/// It holds no wildcard, so a filter that starts with it matches only subjects that do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Prefix(String);

impl Prefix {
    /// The text that names start with.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Prefix {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_plain = |byte: u8| byte.is_ascii_graphic() && byte != b'*' && byte != b'>';
        if (1..=MAX_PREFIX_BYTES).contains(&text.len()) && text.bytes().all(is_plain) {
            return Ok(Self(text));
        }
        Err("a prefix is 1 to 256 printable ASCII bytes, without spaces, * or >")
    }
}

impl FromStr for Prefix {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.to_owned().try_into()
    }
}

/// How far a token reaches within its org. The default is everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Access {
    /// `None` is every scope.
    pub scopes: Option<Vec<Scope>>,
    /// `None` is every name.
    pub prefix: Option<Prefix>,
}

impl Access {
    /// Whether it covers operations of this kind.
    pub fn allows(&self, needed: Scope) -> bool {
        let covers = |held: &Scope| held.includes(needed);
        (self.scopes.as_ref()).is_none_or(|held| held.iter().any(covers))
    }

    /// Whether it covers the subject, filter, topic, stream or bucket of this name.
    pub fn reaches(&self, name: &str) -> bool {
        (self.prefix.as_ref()).is_none_or(|prefix| name.starts_with(prefix.as_str()))
    }

    /// Refuses what [`Self::allows`] does not.
    pub(crate) fn check_scope(&self, needed: Scope) -> Result<(), Refusal> {
        match self.allows(needed) {
            true => Ok(()),
            false => Err(Refusal::Forbidden(
                format!("this needs the {needed} scope").into(),
            )),
        }
    }

    /// Refuses what [`Self::reaches`] does not.
    pub(crate) fn check_prefix(&self, name: &str) -> Result<(), Refusal> {
        match self.prefix.as_ref().filter(|_| !self.reaches(name)) {
            None => Ok(()),
            Some(Prefix(prefix)) => {
                let detail = format!("the token reaches only names that start with {prefix:?}");
                Err(Refusal::Forbidden(detail.into()))
            }
        }
    }

    /// What `asked` gives, where the parts that it leaves open stay as they are here.
    pub(crate) fn narrowed(&self, mut asked: Self) -> Result<Self, AuthError> {
        if let Some(scopes) = &mut asked.scopes {
            scopes.sort_unstable();
            scopes.dedup();
            if !scopes.iter().all(|scope| self.allows(*scope)) {
                return Err(Forbidden("a token cannot give a scope that it lacks"));
            }
        }
        if (asked.prefix.as_ref()).is_some_and(|prefix| !self.reaches(prefix.as_str())) {
            return Err(Forbidden("the prefix must start with the token's own"));
        }
        Ok(Self {
            scopes: asked.scopes.or_else(|| self.scopes.clone()),
            prefix: asked.prefix.or_else(|| self.prefix.clone()),
        })
    }

    /// The scopes that it holds.
    pub fn scopes(&self) -> &[Scope] {
        self.scopes.as_deref().unwrap_or(&Scope::DEFAULT)
    }
}

/// The `buslane` claim.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Claim {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) scopes: Option<Vec<Scope>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) prefix: Option<Prefix>,
    /// The ids of the tokens that this one was minted from. Revoking any of them revokes it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) parents: Vec<String>,
}

impl Claim {
    pub(super) fn read(claim: &Value) -> Result<Self, AuthError> {
        if claim.is_null() {
            return Ok(Self::default());
        }
        let read = Self::deserialize(claim).ok();
        read.filter(|read| claim.is_object() && read.parents.len() <= MAX_PARENTS)
            .ok_or(Forbidden(
                "the token's buslane claim takes only scopes (a list of read, publish, consume, \
                 admin) and prefix (1 to 256 printable ASCII bytes, without spaces, * or >)",
            ))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn access(claim: Value) -> Access {
        let Claim { scopes, prefix, .. } = Claim::read(&claim).unwrap();
        Access { scopes, prefix }
    }

    #[test]
    fn a_claim_that_is_not_understood_grants_nothing() {
        for claim in [
            json!("publish"),
            json!([]),
            json!({"scope": ["publish"]}),
            json!({"scopes": "publish"}),
            json!({"scopes": ["write"]}),
            json!({"prefix": ""}),
            json!({"prefix": "a.*"}),
            json!({"prefix": 7}),
        ] {
            assert!(Claim::read(&claim).is_err(), "{claim}");
        }
        let none = access(json!({"scopes": []}));
        assert!(!Scope::ALL.into_iter().any(|scope| none.allows(scope)));
    }

    #[test]
    fn narrowing_never_widens() {
        let scopes = [
            json!(null),
            json!([]),
            json!(["read"]),
            json!(["publish"]),
            json!(["publish", "consume"]),
            json!(["admin"]),
        ];
        let prefixes = [json!(null), json!("a"), json!("a.b"), json!("b")];
        let with = |scopes| prefixes.iter().map(move |prefix| (scopes, prefix));
        let all: Vec<_> = (scopes.iter().flat_map(with))
            .map(|(scopes, prefix)| access(json!({"scopes": scopes, "prefix": prefix})))
            .collect();
        for parent in &all {
            assert_eq!(parent.narrowed(Access::default()).as_ref(), Ok(parent));
            for child in all.iter().flat_map(|asked| parent.narrowed(asked.clone())) {
                for scope in Scope::ALL {
                    assert!(parent.allows(scope) || !child.allows(scope));
                }
                for name in ["", "a", "a.b.c", "ab", "b"] {
                    assert!(parent.reaches(name) || !child.reaches(name));
                }
            }
        }
    }
}
