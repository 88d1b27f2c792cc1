//! How long a turn and how large a commit may grow.
//!
//! Large commits give the most throughput, but a request that arrives during one waits for it. So
//! a flow gets short ones while some other named flow has been active lately. A flow that sends one
//! request at a time is absent at most moments, which is why the recent past counts. Unnamed flows
//! get their equal share too, but they do not shorten anyone's commits.

use super::context::{MILLISECOND, SECOND, Time};
use crate::flow::Flow;
use crate::limits;

/// How long a flow counts as active after a request.
const ACTIVE_FOR: Time = 2 * SECOND;
/// The length of a shared turn on a fast disk. On a slower one it is as long as a sync, so that
/// syncs take at most half of the engine's time.
const SHARED_TURN: Time = MILLISECOND / 2;
/// A sync costs processor time too, so a commit is begun early only after this much work.
const SHORTEST_TURN: Time = MILLISECOND / 12;
/// A commit that answers this many callers is followed by the next no sooner than this after its start.
const MANY_CALLERS: usize = 8;
const COMMIT_INTERVAL: Time = 600 * MILLISECOND / 1000;
/// The size of a commit at the end of a shared turn. It grows with the turn.
const SHARED_COMMIT_BYTES: i64 = 256 << 10;
/// How many times longer the turn of a flow is that has the engine to itself.
const UNSHARED_FACTOR: Time = 32;
/// The time of a commit up to this size is mostly the sync's.
const SMALL_COMMIT_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Limits {
    pub(super) is_shared: bool,
    pub(super) turn: Time,
    /// The turn if the work that is left can go on during the sync. A connection's is short, so that
    /// its client gets the first receipts while the rest are stored. Callers in this process wait for
    /// whole batches, and would only pay for more syncs.
    pub(super) overlapped_turn: Time,
    pub(super) commit_bytes: usize,
}

#[derive(Default)]
pub(super) struct Pacing {
    /// The last two distinct named flows, latest first, each with the end of its activity.
    recent: [(Flow, Time); 2],
    /// Follows the fastest recent small commit.
    sync_time: Time,
}

impl Pacing {
    pub(super) fn note_request(&mut self, flow: Flow, now: Time) {
        if flow.is_named() {
            if self.recent[0].0 != flow {
                self.recent[1] = self.recent[0];
            }
            self.recent[0] = (flow, now + ACTIVE_FOR);
        }
    }

    pub(super) fn note_commit(&mut self, bytes: usize, took: Time) {
        if (1..=SMALL_COMMIT_BYTES).contains(&bytes) {
            self.sync_time = took.min(self.sync_time + SHARED_TURN / 16);
        }
    }

    /// How long to let requests gather after a commit. Many callers who each wait for an answer split
    /// into two groups that take turns, and so wait for two syncs each. A pause of one sync joins the
    /// groups: they wait no longer, and the processor pays for half as many syncs and wake-ups.
    pub(super) fn pause_after(callers: usize, took: Time) -> Time {
        match callers >= MANY_CALLERS {
            true => took.min(COMMIT_INTERVAL - took).max(0),
            false => 0,
        }
    }

    pub(super) fn limits(&self, flow: Flow, now: Time) -> Limits {
        let is_shared = (self.recent.iter()).any(|(other, end)| *other != flow && now < *end);
        let turn = self.sync_time.max(SHARED_TURN);
        let (turn, bytes) = match is_shared {
            true => (turn, (SHARED_COMMIT_BYTES * turn / SHARED_TURN) as usize),
            false => (turn * UNSHARED_FACTOR, limits::COMMIT_BYTES),
        };
        Limits {
            is_shared,
            turn,
            overlapped_turn: match flow.is_named() {
                true => turn,
                false => (self.sync_time / 4).max(SHORTEST_TURN),
            },
            commit_bytes: bytes.min(limits::COMMIT_BYTES),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commits_are_short_only_while_another_named_flow_is_active() {
        let (a, b, mut pacing) = (Flow::named("a"), Flow::named("b"), Pacing::default());
        pacing.note_request(a, 0);
        pacing.note_request(Flow::default(), 0);
        assert_eq!(pacing.limits(a, 0).commit_bytes, limits::COMMIT_BYTES);
        assert!(pacing.limits(Flow::default(), 0).is_shared);

        pacing.note_request(b, 0);
        (1..100).for_each(|now| pacing.note_request(a, now));
        assert_eq!(pacing.limits(a, ACTIVE_FOR - 1).commit_bytes, 256 << 10);
        assert!(!pacing.limits(a, ACTIVE_FOR).is_shared);
    }

    #[test]
    fn only_many_callers_on_a_fast_disk_are_given_time_to_gather() {
        let micro = MILLISECOND / 1000;
        let pauses = [(7, 200), (8, 200), (8, 500), (1000, 5000)];
        let pauses =
            pauses.map(|(callers, took)| Pacing::pause_after(callers, took * micro) / micro);
        assert_eq!(pauses, [0, 200, 100, 0]);
    }

    #[test]
    fn a_slow_disk_lengthens_shared_turns_and_one_slow_sync_does_not() {
        let (flow, mut pacing) = (Flow::default(), Pacing::default());
        pacing.note_request(Flow::named("a"), 0);
        pacing.note_commit(100, SECOND);
        assert_eq!(pacing.limits(flow, 0).turn, SHARED_TURN);
        (0..200).for_each(|_| pacing.note_commit(100, 4 * MILLISECOND));
        let slow = pacing.limits(flow, 0);
        assert_eq!((slow.turn, slow.commit_bytes), (4 * MILLISECOND, 2 << 20));
    }
}
