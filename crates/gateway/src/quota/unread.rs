//! Large answers that their callers have yet to read, counted per org and in all.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

use crate::Refusal;

/// The number of connections bounds answers up to this size.
const SMALL_ANSWER: usize = 64 * 1024;
const ORG_BYTES: usize = 256 << 20;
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
        let own = self.own.load(Relaxed);
        let detail = if own >= ORG_BYTES {
            "the org's callers have 256 MiB of answers yet to read"
        } else if own > 0 && self.all.load(Relaxed) >= ALL_BYTES {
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
        self.own.fetch_add(answer.len(), Relaxed);
        self.all.fetch_add(answer.len(), Relaxed);
        Bytes::from_owner(Held(answer, self.clone()))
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
        self.1.own.fetch_sub(self.0.len(), Relaxed);
        self.1.all.fetch_sub(self.0.len(), Relaxed);
    }
}
