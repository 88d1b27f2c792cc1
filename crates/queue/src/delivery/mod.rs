//! Lending messages to workers and triggers, and ending those leases.
//!
//! | Module | Job |
//! |---|---|
//! | `decide` | What becomes of a delivery, as plain functions of its claim and the time |
//! | `consume` | The one path by which a message is leased |
//! | `settle`, `ack` | The one path by which a lease ends, and its batched form for acks |
//! | `claims` | The stored state of a message that was delivered or settled more than once |
//! | `token` | What names a delivery |
//! | `acked`, `returned` | What this instance remembers of acks, and of nacks |

mod ack;
mod acked;
mod claims;
mod consume;
mod decide;
mod returned;
mod settle;
mod token;

pub(crate) use self::acked::Acked;
pub(crate) use self::claims::{BLOCK, StoredClaim, is_run_key};
pub(crate) use self::consume::Leased;
#[cfg(test)]
pub(crate) use self::decide::CLAIM_CHECK_IS_OFF;
pub(crate) use self::decide::{Claim, ClaimState, ENDED, EXPIRED, Settlement, return_time};
pub(crate) use self::returned::ReturnedCache;
pub(crate) use self::token::{Signer, Ticket};
