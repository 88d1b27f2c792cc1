//! The acks that this instance has lately passed on.
//!
//! An ack leaves no claim, and JetStream tells only the floor below which everything is settled.
//! Without this, a worker that acked a message could still dead-letter or extend it for as long as
//! an earlier message is out. Forgetting an ack costs that refusal and never a message.

use std::num::NonZeroUsize;

use buslane_bus::Org;
use lru::LruCache;
use parking_lot::Mutex;

use super::Ticket;
use crate::names::Id;

const RUN_LENGTH: u64 = u128::BITS as u64;
/// Up to two million acks, in about a mebibyte.
const REMEMBERED_RUNS: NonZeroUsize = NonZeroUsize::new(16 * 1024).expect("not zero");

/// One bit for each message, in runs of neighbouring sequences of one consumer.
pub(crate) struct Acked(Mutex<LruCache<Run, u128>>);

type Run = (Org, Id, u64);

fn place(org: &Org, ticket: &Ticket) -> (Run, u128) {
    let run = (org.clone(), ticket.consumer, ticket.sequence / RUN_LENGTH);
    (run, 1 << (ticket.sequence % RUN_LENGTH))
}

impl Acked {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(LruCache::sparse(REMEMBERED_RUNS)))
    }

    pub(crate) fn remember<'a>(&self, org: &Org, tickets: impl Iterator<Item = &'a Ticket>) {
        let mut runs = self.0.lock();
        for (run, bit) in tickets.map(|ticket| place(org, ticket)) {
            *runs.get_or_insert_mut(run, || 0) |= bit;
        }
    }

    pub(crate) fn forget(&self, org: &Org) {
        (self.0.lock()).retain(|(owner, ..), _| owner.without_scratch() != *org);
    }

    pub(crate) fn contains(&self, org: &Org, ticket: &Ticket) -> bool {
        let (run, bit) = place(org, ticket);
        self.0.lock().peek(&run).is_some_and(|bits| bits & bit != 0)
    }
}
