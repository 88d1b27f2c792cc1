//! Quotas: what each org may hold and do.
//!
//! The bus is the truth about what an org holds, and no counter is stored. Each instance measures
//! now and then, and adds what it admits in between (`meter`). Well below a limit, a write costs a
//! few atomic operations. At a limit it waits for a new measurement if anything may have changed,
//! so a delete counts at once. `pacer` bounds the work of measuring.
//! `tests/product/gateway/quotas.rs` checks each quota from outside.

mod account;
mod accounts;
mod admission;
mod body_budget;
mod body_reader;
pub(crate) mod estimate;
mod holders;
mod ledger;
mod limits;
mod links;
mod measurement;
mod meter;
mod metrics;
mod pacer;
mod queue_admission;
mod rate;
mod readers;
mod request_gate;
mod shared;
mod topics;
mod unread;

pub(crate) use self::account::{Account, Parked};
pub(crate) use self::accounts::Accounts;
pub(crate) use self::admission::{Admitted, Need, Unfinished};
pub use self::body_budget::BodyPermit;
pub use self::body_reader::{BodyError, read_body};
pub use self::holders::Holder;
pub(crate) use self::holders::name_of;
pub use self::limits::{Quota, Quotas};
pub(crate) use self::links::{Connected, Subscribed};
pub(crate) use self::measurement::{Measurement, Placement};
pub use self::metrics::QuotaMetrics;
pub(crate) use self::queue_admission::QueueAdmission;
pub(crate) use self::request_gate::OwnerGuard;
pub use self::request_gate::take_turns;
pub(crate) use self::topics::Charges;
