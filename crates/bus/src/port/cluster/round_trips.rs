//! When a link's round trips are over.
//!
//! A `PONG` shows only that one server has passed the earlier messages on. A stream's leader stores
//! them later, so a round trip also waits for the receipts that were asked for before it began.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::hash::BuildHasher;
use std::time::Duration;

use tokio::time::Instant;

/// A receipt that takes longer counts as lost.
const RECEIPT_TIMEOUT: Duration = Duration::from_secs(2);
/// Receipts on further reply subjects are not waited for.
const MAX_REPLY_SUBJECTS: usize = 8192;

pub(super) struct RoundTrips<T> {
    waiting: VecDeque<Waiting<T>>,
    /// How many of them, from the front, have had their `PONG`.
    answered: usize,
    /// The receipts that are due, by the hash of their reply subject.
    due: HashMap<u64, u64>,
    asked: u64,
    received: u64,
}

struct Waiting<T> {
    round_trip: T,
    /// How many receipts had been asked for when it began.
    receipts: u64,
    deadline: Instant,
}

impl<T> Default for RoundTrips<T> {
    fn default() -> Self {
        Self {
            waiting: VecDeque::new(),
            answered: 0,
            due: HashMap::new(),
            asked: 0,
            received: 0,
        }
    }
}

impl<T> RoundTrips<T> {
    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn begin(&mut self, round_trip: T, now: Instant) {
        self.waiting.push_back(Waiting {
            round_trip,
            receipts: self.asked,
            deadline: now + RECEIPT_TIMEOUT,
        });
    }

    pub(super) fn expect_receipt(&mut self, reply: &str) {
        if self.due.len() < MAX_REPLY_SUBJECTS {
            let hash = self.due.hasher().hash_one(reply);
            *self.due.entry(hash).or_default() += 1;
            self.asked += 1;
        }
    }

    pub(super) fn on_message(&mut self, subject: &str) {
        if self.due.is_empty() {
            return;
        }
        if let Entry::Occupied(mut count) = self.due.entry(self.due.hasher().hash_one(subject)) {
            self.received += 1;
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    pub(super) fn on_pong(&mut self) {
        self.answered = self.waiting.len().min(self.answered + 1);
    }

    /// When the oldest stops waiting, if only receipts keep it.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let oldest = self.waiting.front().filter(|_| self.answered > 0);
        oldest.map(|oldest| oldest.deadline)
    }

    /// The oldest, if it is over.
    pub(super) fn pop(&mut self, now: Instant) -> Option<T> {
        let deadline = self.deadline()?;
        if self.received < self.waiting[0].receipts {
            if now < deadline {
                return None;
            }
            (self.due, self.received) = (HashMap::new(), self.asked);
        }
        self.answered -= 1;
        self.waiting.pop_front().map(|over| over.round_trip)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_trip_needs_its_pong_and_the_earlier_receipts_but_no_later_one() {
        let (mut trips, now) = (RoundTrips::default(), Instant::now());
        trips.expect_receipt("a");
        trips.expect_receipt("a");
        trips.begin(1, now);
        trips.expect_receipt("b");
        trips.begin(2, now);
        trips.on_pong();
        trips.on_message("a");
        trips.on_message("other");
        assert_eq!(trips.pop(now), None);
        trips.on_message("a");
        assert_eq!(trips.pop(now), Some(1));
        trips.on_message("b");
        assert_eq!(trips.pop(now), None);
        trips.on_pong();
        assert_eq!(trips.pop(now), Some(2));
    }

    #[test]
    fn a_lost_receipt_holds_up_only_one_round_trip() {
        let (mut trips, now) = (RoundTrips::default(), Instant::now());
        trips.expect_receipt("lost");
        trips.begin(1, now);
        trips.on_pong();
        let later = trips.deadline().expect("it waits");
        assert_eq!(trips.pop(later), Some(1));
        trips.begin(2, later);
        trips.on_pong();
        assert_eq!(trips.pop(later), Some(2));
    }
}
