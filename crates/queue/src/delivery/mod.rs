//! Lending messages to workers and triggers, and ending those leases.
//!
//! | Module | Job |
//! |---|---|
//! | `decide` | What becomes of a delivery, as plain functions of its claim and the time |
//! | `consume`, `accept` | The one path by which a message is leased |
//! | `settle`, `ack` | The one path by which a lease ends, and its batched form for acks |
//! | `extend` | Renewing a lease |
//! | `handles` | The same three for a work queue, whose handles stay the same |
//! | `claims` | The stored state of a message that was delivered or settled more than once |
//! | `token` | What names a delivery |
//! | `acked`, `summary` | What this instance remembers of acks, and of claims |

mod accept;
mod ack;
mod acked;
mod claims;
mod consume;
mod decide;
mod extend;
mod handles;
mod settle;
mod summary;
mod token;

pub(crate) use self::acked::Acked;
pub(crate) use self::claims::{BLOCK, StoredClaim, is_run_key};
pub(crate) use self::consume::Leased;
pub use self::consume::{ConsumeOptions, MAX_TOPICS};
#[cfg(test)]
pub(crate) use self::decide::CLAIM_CHECK_IS_OFF;
pub(crate) use self::decide::{Claim, ClaimState, ENDED, EXPIRED, Settlement, return_time};
pub use self::handles::Received;
pub(crate) use self::summary::{ClaimSummary, MAX_SUMMARY_BLOCKS, Sequences};
pub(crate) use self::token::{Signer, Ticket};
