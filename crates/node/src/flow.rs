//! Flows: the parties that take turns when the engine is saturated.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use crate::routing::SenderId;

const NAMED: u64 = 1 << 63;

/// Work that keeps its order, and shares the engine equally with every other flow. Each connection
/// on the broker port is a flow. Callers and links in this process name theirs, and the default is for those that do not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Flow(u64);

impl Flow {
    /// Two names with the same 63-bit hash would share a flow, and nothing else.
    #[inline]
    pub(crate) fn named(name: &str) -> Self {
        Self(FixedState::default().hash_one(name) | NAMED)
    }

    pub(crate) fn of_connection(sender: SenderId) -> Self {
        Self(sender.0)
    }

    pub(crate) fn is_named(self) -> bool {
        self.0 & NAMED != 0
    }
}
