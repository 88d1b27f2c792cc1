//! The pulls that wait on one consumer, in the order of their turns and of their alarms.
//!
//! Adding a pull, passing the turn and removing any pull each cost the same however many wait. A
//! pull keeps one slot for its life, and both orders hold slot numbers.
//!
//! Invariant: the first slot in `turns` holds a pull. Later ones may be vacant, and are not used
//! again until they have left `turns`.

use std::collections::{BTreeSet, VecDeque};

use super::pull::Pull;
use crate::engine::context::{NEVER, Time};

/// An empty queue keeps its memory only up to this many slots.
const KEPT_SLOTS: usize = 8;

pub(super) type PullSlot = u32;

struct Waiter {
    pull: Pull,
    /// Rises each time that a pull goes to the back.
    turn: u64,
    /// Its entry in `alarms`. A delivery puts off its heartbeat without moving this.
    alarm: Time,
}

#[derive(Default)]
pub(super) struct Waiting {
    slots: Vec<Option<Waiter>>,
    free: Vec<PullSlot>,
    turns: VecDeque<PullSlot>,
    alarms: BTreeSet<(Time, PullSlot)>,
    /// The pulls that end as soon as the consumer has nothing for them.
    ending_when_empty: BTreeSet<PullSlot>,
    last_turn: u64,
    len: usize,
    /// How many of them are clients' pulls, which have an inbox.
    pub(super) inboxes: usize,
    /// The sum of the pulls' `messages_left`.
    messages_wanted: u128,
    /// How often a pull was looked at.
    #[cfg(test)]
    pub(super) visits: std::cell::Cell<u64>,
}

impl Waiting {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn messages_wanted(&self) -> u64 {
        self.messages_wanted.try_into().unwrap_or(u64::MAX)
    }

    /// No pull expires or is owed a heartbeat before this.
    #[inline]
    pub(super) fn next_alarm(&self) -> Time {
        self.alarms.first().map_or(NEVER, |(time, _)| *time)
    }

    #[inline]
    fn waiter(&self, slot: PullSlot) -> Option<&Waiter> {
        #[cfg(test)]
        self.visits.set(self.visits.get() + 1);
        self.slots.get(slot as usize)?.as_ref()
    }

    #[inline]
    fn waiter_mut(&mut self, slot: PullSlot) -> Option<&mut Waiter> {
        self.slots.get_mut(slot as usize)?.as_mut()
    }

    pub(super) fn get(&self, slot: PullSlot) -> Option<&Pull> {
        Some(&self.waiter(slot)?.pull)
    }

    /// The pull whose turn it is.
    #[inline]
    pub(super) fn first(&self) -> Option<&Pull> {
        self.get(*self.turns.front()?)
    }

    /// In the order of their turns.
    pub(super) fn iter(&self) -> impl Iterator<Item = (PullSlot, &Pull)> {
        (self.turns.iter()).filter_map(|slot| Some((*slot, self.get(*slot)?)))
    }

    pub(super) fn push(&mut self, pull: Pull) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as PullSlot - 1
        });
        let alarm = pull.next_alarm();
        if alarm != NEVER {
            self.alarms.insert((alarm, slot));
        }
        if pull.ends_when_empty() {
            self.ending_when_empty.insert(slot);
        }
        self.messages_wanted += u128::from(pull.messages_left());
        self.inboxes += usize::from(pull.has_inbox());
        (self.len, self.last_turn) = (self.len + 1, self.last_turn + 1);
        let turn = self.last_turn;
        self.slots[slot as usize] = Some(Waiter { pull, turn, alarm });
        self.turns.push_back(slot);
    }

    /// Records a delivery to the first pull, and returns that pull.
    #[inline]
    pub(super) fn deliver_to_first(
        &mut self,
        size: usize,
        now: Time,
    ) -> Option<(PullSlot, &mut Pull)> {
        let slot = *self.turns.front()?;
        let pull = &mut self.slots.get_mut(slot as usize)?.as_mut()?.pull;
        let (wanted, ended_when_empty) = (pull.messages_left(), pull.ends_when_empty());
        pull.count_delivery(size, now);
        self.messages_wanted -= u128::from(wanted - pull.messages_left());
        match (ended_when_empty, pull.ends_when_empty()) {
            (false, true) => drop(self.ending_when_empty.insert(slot)),
            (true, false) => drop(self.ending_when_empty.remove(&slot)),
            _ => {}
        }
        Some((slot, pull))
    }

    /// Moves the first pull to the back.
    #[inline]
    pub(super) fn pass_turn(&mut self) {
        let Some(slot) = self.turns.pop_front() else {
            return;
        };
        self.turns.push_back(slot);
        self.last_turn += 1;
        let turn = self.last_turn;
        if let Some(waiter) = self.waiter_mut(slot) {
            waiter.turn = turn;
        }
        self.drop_vacant_turns();
    }

    pub(super) fn remove_first(&mut self) -> Option<Pull> {
        self.remove(*self.turns.front()?)
    }

    pub(super) fn remove(&mut self, slot: PullSlot) -> Option<Pull> {
        let Waiter { pull, alarm, .. } = self.slots.get_mut(slot as usize)?.take()?;
        self.alarms.remove(&(alarm, slot));
        self.ending_when_empty.remove(&slot);
        self.messages_wanted -= u128::from(pull.messages_left());
        self.inboxes -= usize::from(pull.has_inbox());
        self.len -= 1;
        self.drop_vacant_turns();
        if self.len == 0 && self.slots.len() > KEPT_SLOTS {
            (self.slots, self.free, self.turns) = Default::default();
        }
        Some(pull)
    }

    /// Restores the invariant, and keeps the vacant turns from outnumbering the pulls.
    #[inline]
    fn drop_vacant_turns(&mut self) {
        while let Some(&slot) = self.turns.front()
            && self.slots[slot as usize].is_none()
        {
            self.turns.pop_front();
            self.free.push(slot);
        }
        if self.turns.len() > 2 * self.len {
            self.turns.retain(|slot| {
                let is_used = self.slots[*slot as usize].is_some();
                self.free.extend((!is_used).then_some(*slot));
                is_used
            });
        }
    }

    /// The pulls that end as soon as the consumer has nothing for them, in the order of their turns.
    #[inline]
    pub(super) fn ending_when_empty(&self) -> Vec<PullSlot> {
        let mut slots = Vec::from_iter(self.ending_when_empty.iter().copied());
        slots.sort_unstable_by_key(|slot| self.waiter(*slot).map(|waiter| waiter.turn));
        slots
    }

    /// A pull whose alarm is due. The caller must remove it or call [`Self::reset_alarm`].
    pub(super) fn first_due(&mut self, now: Time) -> Option<(PullSlot, &mut Pull)> {
        let (_, slot) = *self.alarms.first().filter(|(time, _)| *time <= now)?;
        #[cfg(test)]
        self.visits.set(self.visits.get() + 1);
        Some((slot, &mut self.waiter_mut(slot)?.pull))
    }

    pub(super) fn reset_alarm(&mut self, slot: PullSlot) {
        if let Some(waiter) = self.waiter_mut(slot) {
            let alarm = waiter.pull.next_alarm();
            let earlier = std::mem::replace(&mut waiter.alarm, alarm);
            self.alarms.remove(&(earlier, slot));
            self.alarms.insert((alarm, slot));
        }
    }
}
