//! Who a caller is and what it may do: the one way in for every tenant endpoint.
//!
//! A [`Gateway`] turns a credential into a [`Caller`], and every tenant operation is a method of
//! that. An operation checks revocation, scope and rate, then the prefix, then its input, then the
//! quotas, and only then touches the bus. An endpoint holds no `Bus` and no `Queue`, so it cannot
//! skip any of these. It parses its wire format, calls an operation, and encodes the answer or the
//! [`Refusal`].
//!
//! | Module | Holds |
//! |---|---|
//! | [`identity`] | Tokens, issuers, scopes, prefixes and revocation |
//! | `caller` | The checks that every operation starts with |
//! | `signer` | From a key pair to a caller |
//! | `quota` | Each org's account, and the budgets for request bodies and unread answers |
//! | `operations` | Pub/sub, streams, key-value buckets, queues, triggers, tokens and usage |
//! | [`link`] | The same for a client that stays connected and speaks in messages: the NATS port's boundary |
//! | `logs` | The same for the Kafka port |
//! | `operator` | Listing, limiting and suspending orgs, for the ops port and the command line |
//!
//! Configs and answers are built field by field and never forwarded, so no physical name leaves
//! this crate. `tests/product/gateway` checks it from outside.

mod caller;
mod gateway;
pub mod identity;
pub mod link;
#[doc(hidden)]
pub mod logs;
mod operations;
#[doc(hidden)]
pub mod operator;
mod quota;
mod refusal;
mod services;
mod signer;

pub use crate::caller::{Action, Caller};
pub use crate::gateway::{Gateway, Options};
pub use crate::operations::*;
pub use crate::quota::{
    BodyError, BodyPermit, Holder, Quota, QuotaMetrics, Quotas, read_body, take_turns,
};
pub use crate::refusal::Refusal;
pub use crate::signer::Signer;
