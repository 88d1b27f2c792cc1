//! Which org's message goes on the connection next.
//!
//! The connection is first in, first out in both directions, so a message waits for all that is in
//! flight ahead of it. The window bounds that, in bytes of requests and of their expected answers.
//! While it is full, the org that has moved the fewest bytes goes next. It is narrow only while some
//! other org has been active lately, and an org with little in flight never waits for it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

const KIB: u64 = 1024;
const SHARED_WINDOW: u64 = 512 * KIB;
/// Half of what nats-server buffers for a client before it closes the connection.
const UNSHARED_WINDOW: u64 = 32 * 1024 * KIB;
/// What an org may have in flight outside the window.
const GUARANTEED: u64 = 32 * KIB;
/// The server's work on any message, in bytes.
const MESSAGE_COST: u64 = KIB;
/// The answer that is expected for an org that has had none yet.
const FIRST_ANSWER: u64 = 8 * KIB;
/// Messages that get no answer take a share together, once they add up to this.
const UNANSWERED_BATCH: u64 = 32 * KIB;
/// How long an org counts as active after a message.
const ACTIVE_FOR: Duration = Duration::from_secs(2);
/// A share stops counting after this long, since its answer may never come.
pub(super) const SHARE_LIFETIME: Duration = Duration::from_secs(1);
/// About this many idle orgs are remembered.
const IDLE_ORGS: usize = 1024;

/// A hash of an org's name. `None` is the platform.
pub(super) type Party = Option<u64>;

/// What a message asks of the connection.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub(super) bytes: u64,
    /// Whether its answer can be large. It is expected to be like the org's last ones.
    pub(super) is_read: bool,
}

/// `W` is whatever wakes a sender.
pub(super) struct Window<W> {
    accounts: HashMap<Party, Account<W>>,
    /// The parties that have a message waiting, by what they have spent.
    ready: BTreeSet<(u64, Party)>,
    shares: BTreeMap<u64, Held>,
    /// The sum of the shares that are inside the window.
    in_flight: u64,
    /// What the party that was admitted last had spent. One that was idle starts from here.
    virtual_time: u64,
    /// The last two distinct orgs, latest first, each with the time of its last message.
    recent: [Option<(u64, Instant)>; 2],
    last_id: u64,
    sweep_at: usize,
}

struct Account<W> {
    waiting: BTreeMap<u64, (Demand, W)>,
    held: u64,
    spent: u64,
    expected_answer: u64,
    unanswered: u64,
}

impl<W> Account<W> {
    fn cost(&self, demand: Demand) -> u64 {
        MESSAGE_COST + demand.bytes + u64::from(demand.is_read) * self.expected_answer
    }
}

struct Held {
    party: Party,
    bytes: u64,
    is_in_window: bool,
    since: Instant,
}

impl<W> Window<W> {
    pub(super) fn new() -> Self {
        Self {
            accounts: HashMap::new(),
            ready: BTreeSet::new(),
            shares: BTreeMap::new(),
            in_flight: 0,
            virtual_time: 0,
            recent: [None; 2],
            last_id: 0,
            sweep_at: IDLE_ORGS,
        }
    }

    /// Returns the share's id, which must be released. `wait` is called if it is not admitted yet.
    pub(super) fn request(
        &mut self,
        party: Party,
        demand: Demand,
        now: Instant,
        wait: impl FnOnce() -> W,
    ) -> u64 {
        self.last_id += 1;
        let (id, virtual_time) = (self.last_id, self.virtual_time);
        let has_space = self.ready.is_empty() && self.in_flight < self.size_for(party, now);
        let account = self.account(party, now);
        let is_first = account.waiting.is_empty();
        let is_guaranteed = account.held + account.cost(demand) <= GUARANTEED;
        if is_first {
            account.spent = account.spent.max(virtual_time);
        }
        if is_first && (has_space || is_guaranteed) {
            self.admit(party, id, demand, !is_guaranteed, now);
        } else {
            account.waiting.insert(id, (demand, wait()));
            let spent = account.spent;
            self.ready.insert((spent, party));
        }
        id
    }

    /// Counts a message that gets no answer. Returns the bytes to take a share for, if it is time.
    pub(super) fn add_unanswered(&mut self, party: Party, bytes: u64, now: Instant) -> Option<u64> {
        let account = self.account(party, now);
        account.unanswered += MESSAGE_COST + bytes;
        let is_time = account.unanswered >= UNANSWERED_BATCH || !account.waiting.is_empty();
        is_time.then(|| std::mem::take(&mut account.unanswered))
    }

    /// Ends a share, admitted or not. `answer` is the size of a read's answer, if one came.
    pub(super) fn release(&mut self, party: Party, id: u64, answer: Option<u64>) {
        self.remove_share(id);
        self.change(party, |account| {
            account.waiting.remove(&id);
            if let Some(answer) = answer {
                account.spent += answer;
                account.expected_answer = answer.max(account.expected_answer / 2);
            }
        });
    }

    /// Admits the next waiting message if there is space for it.
    pub(super) fn admit_next(&mut self, now: Instant) -> Option<W> {
        let (_, party) = *self.ready.first()?;
        while let Some((&id, oldest)) = self.shares.first_key_value()
            && now >= oldest.since + SHARE_LIFETIME
        {
            self.remove_share(id);
        }
        if self.in_flight >= self.size_for(party, now) {
            return None;
        }
        let (id, (demand, waker)) = self.change(party, |account| account.waiting.pop_first())??;
        self.admit(party, id, demand, true, now);
        Some(waker)
    }

    #[cfg(test)]
    pub(super) fn share_count(&self) -> usize {
        self.shares.len()
    }

    fn admit(&mut self, party: Party, id: u64, demand: Demand, is_in_window: bool, now: Instant) {
        let charged = self.change(party, |account| {
            let (bytes, start) = (account.cost(demand), account.spent);
            account.held += bytes;
            account.spent += MESSAGE_COST + demand.bytes;
            (bytes, start)
        });
        let (bytes, start) = charged.unwrap_or_default();
        if is_in_window {
            self.in_flight += bytes;
        }
        if is_in_window || self.ready.is_empty() {
            self.virtual_time = self.virtual_time.max(start);
        }
        let held = Held {
            party,
            bytes,
            is_in_window,
            since: now,
        };
        self.shares.insert(id, held);
    }

    fn remove_share(&mut self, id: u64) {
        if let Some(share) = self.shares.remove(&id) {
            self.in_flight -= u64::from(share.is_in_window) * share.bytes;
            self.change(share.party, |account| account.held -= share.bytes);
        }
    }

    /// Edits an account, and keeps `ready` in step with it.
    fn change<T>(&mut self, party: Party, edit: impl FnOnce(&mut Account<W>) -> T) -> Option<T> {
        let account = self.accounts.get_mut(&party)?;
        self.ready.remove(&(account.spent, party));
        let outcome = edit(account);
        if !account.waiting.is_empty() {
            self.ready.insert((account.spent, party));
        }
        Some(outcome)
    }

    /// Also notes that the party is active.
    fn account(&mut self, party: Party, now: Instant) -> &mut Account<W> {
        if let Some(org) = party {
            if self.recent[0].is_some_and(|(latest, _)| latest != org) {
                self.recent[1] = self.recent[0];
            }
            self.recent[0] = Some((org, now));
        }
        if self.accounts.len() >= self.sweep_at {
            (self.accounts).retain(|_, account| account.held > 0 || !account.waiting.is_empty());
            self.sweep_at = 2 * self.accounts.len() + IDLE_ORGS;
        }
        self.accounts.entry(party).or_insert_with(|| Account {
            waiting: BTreeMap::new(),
            held: 0,
            spent: 0,
            expected_answer: FIRST_ANSWER,
            unanswered: 0,
        })
    }

    fn size_for(&self, party: Party, now: Instant) -> u64 {
        let mut recent = self.recent.iter().flatten();
        match recent.any(|(org, last)| Some(*org) != party && now < *last + ACTIVE_FOR) {
            true => SHARED_WINDOW,
            false => UNSHARED_WINDOW,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const FLOOD: Party = Some(1);
    const OTHER: Party = Some(2);

    struct Rig {
        window: Window<(Party, u64)>,
        admitted: VecDeque<(Party, u64)>,
        now: Instant,
    }

    impl Rig {
        fn new() -> Self {
            Self {
                window: Window::new(),
                admitted: VecDeque::new(),
                now: Instant::now(),
            }
        }

        /// Returns how many were admitted at once.
        fn send(&mut self, party: Party, count: usize, bytes: u64, is_read: bool) -> usize {
            let before = self.admitted.len();
            for _ in 0..count {
                let (next, mut waits) = ((party, self.window.last_id + 1), false);
                let wait = || {
                    waits = true;
                    next
                };
                (self.window).request(party, Demand { bytes, is_read }, self.now, wait);
                self.admitted.extend((!waits).then_some(next));
            }
            self.admitted.len() - before
        }

        /// Answers the oldest request, and returns whose it was.
        fn answer(&mut self, size: Option<u64>) -> Party {
            let (party, id) = self.admitted.pop_front().unwrap();
            self.window.release(party, id, size);
            (self.admitted).extend(std::iter::from_fn(|| self.window.admit_next(self.now)));
            party
        }
    }

    #[test]
    fn an_org_that_is_alone_is_not_held_back_and_a_quiet_one_never_waits() {
        let mut rig = Rig::new();
        rig.send(None, 1, 0, false);
        assert_eq!(rig.send(FLOOD, 10_000, KIB, false), 10_000);
        assert_eq!(rig.send(OTHER, 1, KIB, false), 1);
        assert_eq!(rig.send(FLOOD, 10, KIB, false), 0);
        assert_eq!(rig.send(OTHER, 10, KIB, false), 10);
    }

    #[test]
    fn backlogged_orgs_move_equal_bytes() {
        let mut rig = Rig::new();
        rig.send(OTHER, 1, 0, false);
        assert_eq!(rig.send(FLOOD, 1000, 99 * KIB, false), 6);
        rig.send(OTHER, 100_000, 0, false);
        let order: Vec<Party> = (0..10_100).map(|_| rig.answer(None)).collect();
        let large = order.iter().filter(|party| **party == FLOOD).count();
        assert!((95..=110).contains(&large), "{large}");
    }

    #[test]
    fn reads_take_the_space_of_the_answers_that_they_had_before() {
        let mut rig = Rig::new();
        rig.send(FLOOD, 1, 0, true);
        rig.answer(Some(255 * KIB));
        rig.send(OTHER, 1, 0, true);
        assert_eq!(rig.send(FLOOD, 100, 0, true), 2);
    }

    #[test]
    fn shares_that_are_abandoned_or_never_answered_leave_nothing_behind() {
        let mut rig = Rig::new();
        rig.send(OTHER, 1, 0, false);
        assert_eq!(rig.send(FLOOD, 3, SHARED_WINDOW, false), 1);
        rig.window.release(FLOOD, 3, None);
        assert_eq!(rig.window.admit_next(rig.now), None);
        assert_eq!(
            rig.window.admit_next(rig.now + SHARE_LIFETIME),
            Some((FLOOD, 4))
        );
        for (party, id) in [(OTHER, 1), (FLOOD, 2), (FLOOD, 4)] {
            rig.window.release(party, id, None);
        }
        let window = &rig.window;
        assert!(window.in_flight == 0 && window.shares.is_empty() && window.ready.is_empty());
        assert!(window.accounts.values().all(|account| account.held == 0));
    }
}
