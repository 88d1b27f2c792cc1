//! Physical names: what an owner's streams, buckets and subjects are called on the bus.
//!
//! | Kind | An org's | The platform's |
//! |---|---|---|
//! | [`Subject`], [`Filter`] | `pub.<org>.<subject>` | As written, outside every tenant root |
//! | [`StreamName`] | `t-<org>-<name>`, each `-` of the name written `~` | As written, no dash |
//! | [`BucketName`] | Like a stream's, in the stream `KV_t-<org>-<name>` | As written, no dash |
//! | [`QueueSpace`] | The stream `q-<org>-<name>`, the subjects `queue.<org>.<name>.>` | None |
//!
//! NATS clients have further names: see `client_streams` and `links`.
//!
//! Invariant: a physical name has exactly one owner and one name. An org holds no dot, so it is one
//! whole token of a subject. An encoded name holds no dash, so a stream or bucket splits at its
//! last one. Ownership is decided by that split, never by a prefix. `tests.rs` checks both.

pub(crate) mod client_streams;
mod holder;
pub(crate) mod links;
mod queue;
pub(crate) mod renaming;
mod streams;
mod subjects;
#[cfg(test)]
mod tests;

pub use holder::HoldingKind;
pub(crate) use holder::{all_buckets, all_object_stores, all_queue_spaces, holder};
pub use queue::QueueSpace;
pub use streams::{BucketName, ConsumerName, Key, StreamName};
pub(crate) use subjects::org_of_subject;
pub use subjects::{Filter, Subject};

use crate::Org;

/// Whose name it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Owner<'a> {
    /// A tenant's.
    Org(&'a Org),
    /// A platform service's own, which no tenant can name.
    Platform,
}

impl<'a> From<&'a Org> for Owner<'a> {
    fn from(org: &'a Org) -> Self {
        Self::Org(org)
    }
}

/// A name that breaks the rule for its kind. The text is the rule, and never quotes the name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidName(&'static str);

/// A kind of name that [`qualify`] makes. Only this crate defines kinds.
pub trait Physical: sealed::Encode {}

impl<Kind: sealed::Encode> Physical for Kind {}

mod sealed {
    pub trait Encode: Sized {
        fn encode(owner: super::Owner<'_>, name: &str) -> Result<Self, super::InvalidName>;
    }
}

/// The physical form of one of `owner`'s names: `qualify::<StreamName>(&org, "ORDERS")`.
pub fn qualify<'a, Kind: Physical>(
    owner: impl Into<Owner<'a>>,
    name: &str,
) -> Result<Kind, InvalidName> {
    Kind::encode(owner.into(), name)
}

/// Whether `name` is 1 to `longest` letters, digits, underscores and bytes of `also`.
fn is_word(name: &str, longest: usize, also: &[u8]) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || also.contains(&byte);
    (1..=longest).contains(&name.len()) && name.bytes().all(allowed)
}

fn require(holds: bool, rule: &'static str) -> Result<(), InvalidName> {
    if holds {
        Ok(())
    } else {
        Err(InvalidName(rule))
    }
}

/// Declares a checked string that only `names` and its modules can construct.
macro_rules! checked_name {
    ($(#[$documentation:meta])* $kind:ident) => {
        $(#[$documentation])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $kind(pub(super) String);

        impl $kind {
            /// As it is written on the bus.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $kind {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.write_str(&self.0)
            }
        }

        impl AsRef<str> for $kind {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl From<$kind> for String {
            fn from(name: $kind) -> Self {
                name.0
            }
        }
    };
}
use checked_name;
