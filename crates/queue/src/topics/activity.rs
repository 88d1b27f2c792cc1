//! What this instance knows of one incarnation of a topic. Losing it only causes repeated work.

use std::sync::atomic::AtomicU64;

#[derive(Default)]
pub(crate) struct Activity {
    /// For each kind of change, until when it needs no new maintenance timer.
    pub(crate) covered_until: [AtomicU64; 3],
    /// A slot of delayed messages for which this instance has set the timer.
    pub(crate) scheduled_slot: AtomicU64,
    /// The bytes of the publishes that are under way, if the topic has a `max_bytes`.
    pub(crate) reserved_bytes: AtomicU64,
}
