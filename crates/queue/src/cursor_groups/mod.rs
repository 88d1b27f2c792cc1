//! Cursor groups: Kafka's consumer groups. It is for buslane's own endpoints.
//!
//! Such a group is an offset for each partition, and members who divide the partitions among
//! themselves. It shares nothing with a queue group, and does not hold back retention.
//!
//! | Module | Job |
//! |---|---|
//! | `protocol` | What is asked of a group, and its answers |
//! | `membership` | Joining, rebalancing and timing out, as a state machine |
//! | `storage` | A group's settled generation and its commits, on the bus |
//! | `owner` | The one instance that runs a group, under a lease |
//! | `relay` | Finding that instance, and reaching it from another |

#![allow(missing_docs, reason = "the fields are those of Kafka's own protocol")]

mod membership;
mod owner;
mod protocol;
mod relay;
#[cfg(test)]
mod simulation;
mod storage;

pub(crate) use self::owner::Owned;
pub use self::protocol::*;
pub use self::storage::{CursorGroupInfo, ListedGroup};
