//! The message ids that a stream has seen lately.
//!
//! An id is kept as a 128-bit hash, so its length costs nothing. The hash is part of the store's
//! format. Its key need not be secret: a collision could only be aimed at a stream that the same
//! publisher can already write to, and would take about 2^64 tries.

use std::collections::VecDeque;

use foldhash::HashMap;
use siphasher::sip128::SipHasher13;

use crate::engine::context::Time;
use crate::limits;

pub(in crate::engine) type Fingerprint = [i64; 2];

pub(super) fn fingerprint(id: &[u8]) -> Fingerprint {
    let hash = SipHasher13::new().hash(id);
    [hash.h1 as i64, hash.h2 as i64]
}

#[derive(Default)]
pub(super) struct SeenIds {
    /// The sequence and the time of the message that had the id.
    messages: HashMap<Fingerprint, (u64, Time)>,
    /// Oldest first. An id that came again after its window is here twice.
    arrivals: VecDeque<(Time, Fingerprint)>,
}

impl SeenIds {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.arrivals.len()
    }

    /// The message that had this id after `since`.
    pub(super) fn find(&self, id: Fingerprint, since: Time) -> Option<u64> {
        let (sequence, time) = self.messages.get(&id)?;
        (*time > since).then_some(*sequence)
    }

    pub(super) fn add(&mut self, id: Fingerprint, sequence: u64, time: Time) {
        if self.arrivals.len() >= limits::MESSAGE_IDS_PER_STREAM {
            self.forget_oldest();
        }
        self.messages.insert(id, (sequence, time));
        self.arrivals.push_back((time, id));
    }

    pub(super) fn oldest(&self) -> Option<Time> {
        self.arrivals.front().map(|(time, _)| *time)
    }

    /// Forgets a bounded number of the ids that came no later than `time`.
    pub(super) fn forget_until(&mut self, time: Time) {
        for _ in 0..limits::REMOVALS_PER_STEP {
            if self.oldest().is_none_or(|oldest| oldest > time) {
                break;
            }
            self.forget_oldest();
        }
        if self.arrivals.len() < self.arrivals.capacity() / 4 {
            self.arrivals.shrink_to_fit();
            self.messages.shrink_to_fit();
        }
    }

    fn forget_oldest(&mut self) {
        if let Some((time, id)) = self.arrivals.pop_front()
            && self.messages.get(&id).is_some_and(|(_, at)| *at == time)
        {
            self.messages.remove(&id);
        }
    }

    /// Each id with its message's sequence and time, oldest first.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Fingerprint, u64, Time)> {
        self.arrivals.iter().filter_map(|(time, id)| {
            let (sequence, _) = self.messages.get(id).filter(|(_, at)| at == time)?;
            Some((*id, *sequence, *time))
        })
    }
}
