//! Quotas: what each org may hold and do.
//!
//! The bus is the truth about what an org holds, and no counter is stored. Each instance measures
//! now and then, and adds what it admits in between (`meter`). Well below a limit, a write costs a
//! few atomic operations. At a limit it waits for a new measurement, so a delete counts at once.
//! `tests/product/gateway/quotas.rs` checks each quota from outside.

mod account;
mod accounts;
mod admission;
mod body_budget;
mod limits;
mod measurement;
mod meter;
mod metrics;
mod rate;
mod shared;
mod unread;

pub(crate) use self::account::{Account, Parked};
pub(crate) use self::accounts::Accounts;
pub(crate) use self::admission::QueueAdmission;
pub use self::body_budget::BodyPermit;
pub(crate) use self::limits::Limits;
pub use self::limits::{Quota, Quotas};
pub(crate) use self::meter::Charge;
pub use self::metrics::QuotaMetrics;
