//! Large answers that their callers have yet to read, counted per org and in all.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

use crate::Refusal;

/// The number of connections bounds answers up to this size.
const SMALL_ANSWER: usize = 64 * 1024;
pub(super) const ORG_BYTES: usize = 256 << 20;
const ALL_BYTES: usize = 1 << 30;

#[derive(Clone)]
pub(crate) struct UnreadAnswers {
    own: Arc<AtomicUsize>,
    all: Arc<AtomicUsize>,
}

impl UnreadAnswers {
    pub(super) fn within(all: Arc<AtomicUsize>) -> Self {
        Self {
            own: Arc::default(),
            all,
        }
    }

    /// Refuses a read while too much is waiting. An org with nothing waiting is never refused.
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        let own = self.own();
        let detail = if own >= ORG_BYTES {
            "the org's callers have 256 MiB of answers yet to read"
        } else if own > 0 && self.is_server_full() {
            "the server holds too many unread answers, some of them this org's"
        } else {
            return Ok(());
        };
        Err(Refusal::OrgBusy(detail))
    }

    /// Counts an answer until the connection has taken its last byte, or has closed.
    pub(crate) fn hold(&self, answer: Vec<u8>) -> Bytes {
        if answer.len() <= SMALL_ANSWER {
            return answer.into();
        }
        self.add(answer.len());
        Bytes::from_owner(Held(answer, self.clone()))
    }

    pub(super) fn own(&self) -> usize {
        self.own.load(Relaxed)
    }

    pub(super) fn is_server_full(&self) -> bool {
        self.all.load(Relaxed) >= ALL_BYTES
    }

    pub(super) fn add(&self, bytes: usize) {
        self.own.fetch_add(bytes, Relaxed);
        self.all.fetch_add(bytes, Relaxed);
    }

    pub(super) fn subtract(&self, bytes: usize) {
        self.own.fetch_sub(bytes, Relaxed);
        self.all.fetch_sub(bytes, Relaxed);
    }
}

struct Held(Vec<u8>, UnreadAnswers);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.1.subtract(self.0.len());
    }
}
