//! Writes that go on when the disk, or the memory for streams, is full.
//!
//! The node keeps a reserve of each for them. A write asks for it only after a refusal, so
//! the usual write carries no extra header. nats-server has no reserve and refuses again.

use buslane_wire::Message;
use buslane_wire::headers::name::RESERVE;
use buslane_wire::jetstream::ErrorCode;

use super::JetStream;
use crate::Error;

/// Why a write may use the reserve. Each kind may use more of it than the one before, so copies
/// cannot stop settling, and settling cannot stop freeing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reserve {
    /// It copies a message that was already accepted, as a dead letter does.
    Copy,
    /// It is a small record of how a delivery ended, or of where a reader stands.
    Settle,
    /// It is a small record that leads to freeing space, or that revokes access.
    Free,
}

impl JetStream {
    /// The same client, whose publishes and new streams and consumers may use the reserve.
    #[must_use]
    pub fn with_reserve(&self, reserve: impl Into<Option<Reserve>>) -> Self {
        Self {
            bus: self.bus.clone(),
            reserve: reserve.into(),
        }
    }

    /// Whether a write that failed with `error` should be sent again, marked for the reserve.
    pub(super) fn may_use_reserve(&self, error: &Error) -> bool {
        let is_full = |code| matches!(code, ErrorCode::OUT_OF_STORAGE | ErrorCode::OUT_OF_MEMORY);
        self.reserve.is_some() && error.code().is_some_and(is_full)
    }

    pub(super) fn mark_for_reserve(&self, mut message: Message) -> Message {
        let kind = match self.reserve {
            Some(Reserve::Copy) => "copy",
            Some(Reserve::Settle) => "settle",
            Some(Reserve::Free) => "free",
            None => return message,
        };
        // Neither the name nor the value holds a line break.
        let _ = message.headers.append(RESERVE, kind);
        message
    }
}
