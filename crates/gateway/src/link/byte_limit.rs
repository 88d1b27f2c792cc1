//! Keeping a client's count of a pull's `max_bytes` right.
//!
//! The broker charges a pull for the physical names, and the client counts the shorter ones that it
//! gets. The difference is reported with the next status, or the client would wait for bytes that
//! never come. A pull that is spent to the last byte ends without a status, so it is given one.

use buslane_bus::wire::headers::name::PENDING_BYTES;
use buslane_bus::wire::{HeaderBlock, Headers, MessageRef};

/// The pulls with a byte limit whose answers go to one subscription.
#[derive(Default)]
pub(super) struct ByteLimit {
    /// What the broker still has for them.
    left: u64,
    /// What the broker has charged and the client has not counted.
    unspent: u64,
    /// The reply subject of the last.
    pub(super) subject: String,
}

fn charged(message: &MessageRef<'_>) -> u64 {
    (message.subject.len() + message.reply.map_or(0, str::len) + message.size()) as u64
}

impl ByteLimit {
    pub(super) fn note_pull(&mut self, subject: &str, max_bytes: u64) {
        self.left = self.left.saturating_add(max_bytes);
        subject.clone_into(&mut self.subject);
    }

    pub(super) fn unspent(&self) -> u64 {
        self.unspent
    }

    /// Notes an answer in both its forms. Returns the status that must follow it, if any.
    pub(super) fn note_answer(
        &mut self,
        physical: &MessageRef<'_>,
        shown: &MessageRef<'_>,
    ) -> Option<Headers> {
        if let Some((code, _)) = shown.headers.status() {
            self.note_status(code, physical.headers);
            return None;
        }
        let (cost, left) = (charged(physical), self.left);
        self.unspent += cost.saturating_sub(charged(shown));
        self.left = left.saturating_sub(cost);
        (left == cost && self.unspent > 0).then(|| {
            let bytes = std::mem::take(&mut self.unspent);
            let status = format!(
                "NATS/1.0 409 Message Size Exceeds MaxBytes\r\nNats-Pending-Messages: 0\r\n{PENDING_BYTES}: {bytes}\r\n\r\n"
            );
            Headers::from_raw(status.into())
        })
    }

    fn note_status(&mut self, code: u16, headers: HeaderBlock<'_>) {
        match headers
            .get(PENDING_BYTES)
            .and_then(|bytes| bytes.parse().ok())
        {
            Some(returned) => (self.left, self.unspent) = (self.left.saturating_sub(returned), 0),
            None if code == 100 => {}
            // Some pull has ended with an unknown rest.
            None => (self.left, self.unspent) = (0, 0),
        }
    }
}
