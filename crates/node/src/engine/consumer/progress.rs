//! What a consumer has delivered and what of that is settled: its whole durable state.
//!
//! It changes only through [`Progress::apply`], for a live change and a replayed one alike.

use std::collections::BTreeSet;

use super::outstanding::Outstanding;
use crate::engine::context::{NEVER, Time};

/// A place, counted in the consumer's deliveries and in the stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::engine) struct Pair {
    pub(in crate::engine) consumer: u64,
    pub(in crate::engine) stream: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::engine) struct Position {
    /// Where the search for a message that was never delivered begins.
    pub(in crate::engine) cursor: u64,
    pub(in crate::engine) delivered: Pair,
    /// Nothing at or before it is unsettled.
    pub(in crate::engine) floor: Pair,
}

/// A message that was delivered and awaits its acknowledgement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine) struct Unsettled {
    /// The consumer sequence of its first delivery.
    pub(in crate::engine) first_delivery: u64,
    pub(in crate::engine) deliveries: u64,
    /// From this time on it is due again.
    pub(in crate::engine) deadline: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine) enum Change {
    Hold(u64, Unsettled),
    Settle(u64),
    /// It has had its `max_deliver` deliveries. It stays in the stream until someone settles it.
    Exhaust(u64),
    Move(Position),
}

#[derive(Default)]
pub(super) struct Progress {
    pub(super) position: Position,
    unsettled: Outstanding,
    exhausted: BTreeSet<u64>,
    /// How many of the unsettled were delivered more than once.
    repeated: u64,
}

impl Progress {
    #[inline]
    pub(super) fn apply(&mut self, change: Change) {
        let replaced = match change {
            Change::Move(position) => return self.position = position,
            Change::Hold(sequence, held) => {
                self.repeated += u64::from(held.deliveries > 1);
                self.unsettled.insert(sequence, held)
            }
            Change::Settle(sequence) => {
                self.exhausted.remove(&sequence);
                self.unsettled.remove(sequence)
            }
            Change::Exhaust(sequence) => {
                self.exhausted.insert(sequence);
                self.unsettled.remove(sequence)
            }
        };
        self.repeated -= u64::from(replaced.is_some_and(|earlier| earlier.deliveries > 1));
    }

    /// The changes that lead from nothing to this state.
    pub(super) fn history(&self) -> impl Iterator<Item = Change> {
        let held = self.unsettled().map(|(at, held)| Change::Hold(at, held));
        let exhausted = self.exhausted.iter().copied().map(Change::Exhaust);
        held.chain(exhausted).chain([Change::Move(self.position)])
    }

    #[inline]
    pub(super) fn get(&self, sequence: u64) -> Option<Unsettled> {
        self.unsettled.get(sequence)
    }

    pub(super) fn unsettled(&self) -> impl Iterator<Item = (u64, Unsettled)> {
        self.unsettled.iter()
    }

    pub(super) fn unsettled_count(&self) -> u64 {
        self.unsettled.len() as u64
    }

    pub(super) fn open_count(&self) -> u64 {
        self.unsettled_count() + self.exhausted.len() as u64
    }

    /// The oldest message that was delivered and never settled.
    pub(super) fn first_open(&self) -> Option<u64> {
        let unsettled = self.unsettled.first().map(|(sequence, _)| sequence);
        unsettled
            .into_iter()
            .chain(self.exhausted.first().copied())
            .min()
    }

    pub(super) fn redelivered_count(&self) -> u64 {
        self.repeated + self.exhausted.len() as u64
    }

    /// Whether the message was delivered and never settled.
    pub(super) fn is_open(&self, sequence: u64) -> bool {
        self.get(sequence).is_some() || self.exhausted.contains(&sequence)
    }

    /// The open messages before `end`.
    pub(super) fn open_before(&self, end: u64) -> Vec<u64> {
        let unsettled = self.unsettled().map(|(sequence, _)| sequence);
        let unsettled = unsettled.take_while(|sequence| *sequence < end);
        (unsettled.chain(self.exhausted.range(..end).copied())).collect()
    }

    /// The first `limit` open messages after a sequence. One that is exhausted has no details.
    pub(super) fn open_after(&self, after: u64, limit: usize) -> Vec<(u64, Option<Unsettled>)> {
        let from = after.saturating_add(1);
        let held = self.unsettled.iter_from(from).take(limit);
        let mut open = Vec::from_iter(held.map(|(sequence, held)| (sequence, Some(held))));
        open.extend(
            self.exhausted
                .range(from..)
                .take(limit)
                .map(|one| (*one, None)),
        );
        open.sort_unstable_by_key(|(sequence, _)| *sequence);
        open.truncate(limit);
        open
    }

    /// The messages whose deadline lies after `start` and not after `end`, the earliest first.
    #[inline]
    pub(super) fn due_between(&self, start: Time, end: Time) -> impl Iterator<Item = u64> {
        let later = self.unsettled.deadlines_after(start);
        (later.take_while(move |(deadline, _)| *deadline <= end)).map(|(_, sequence)| sequence)
    }

    #[inline]
    pub(super) fn first_due(&self, now: Time) -> Option<(u64, Unsettled)> {
        let first = self.unsettled.first_deadline();
        let (_, sequence) = first.filter(|(deadline, _)| *deadline <= now)?;
        Some((sequence, self.get(sequence)?))
    }

    #[inline]
    pub(super) fn deadline_after(&self, time: Time) -> Time {
        let first = match self.unsettled.first_deadline() {
            Some((first, _)) if first <= time => self.unsettled.deadlines_after(time).next(),
            first => first,
        };
        first.map_or(NEVER, |(deadline, _)| deadline)
    }

    pub(super) fn last_deadline(&self) -> Option<Time> {
        self.unsettled.last_deadline()
    }

    /// The floor after `settled` has left the unsettled messages.
    pub(super) fn floor_after(&self, settled: Unsettled) -> Pair {
        let Position { floor, .. } = self.position;
        match self.unsettled.first() {
            None => self.position.delivered,
            Some((sequence, oldest)) if settled.first_delivery == floor.consumer + 1 => Pair {
                consumer: oldest.first_delivery - 1,
                stream: sequence - 1,
            },
            Some(_) => floor,
        }
    }
}
