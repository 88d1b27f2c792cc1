//! A consumer's unsettled messages, in order of sequence and in order of deadline.
//!
//! Most messages are delivered and settled in order, with rising deadlines. Those stay in one
//! queue, which serves both orders at constant cost. The rest move to a pair of trees.
//!
//! Invariant: `recent` ascends in both orders, and its sequences follow all of `earlier`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::Unsettled;
use crate::engine::context::Time;

#[derive(Default)]
pub(super) struct Outstanding {
    earlier: BTreeMap<u64, Unsettled>,
    /// The deadlines of `earlier`.
    deadlines: BTreeSet<(Time, u64)>,
    recent: VecDeque<(u64, Unsettled)>,
}

impl Outstanding {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.earlier.len() + self.recent.len()
    }

    #[inline]
    pub(super) fn get(&self, sequence: u64) -> Option<Unsettled> {
        match self.recent.front() {
            Some((first, held)) if *first == sequence => Some(*held),
            Some((first, _)) if *first < sequence => {
                let index = self.recent.binary_search_by_key(&sequence, |(at, _)| *at);
                Some(self.recent[index.ok()?].1)
            }
            _ => self.earlier.get(&sequence).copied(),
        }
    }

    /// Returns what it replaces.
    #[inline]
    pub(super) fn insert(&mut self, sequence: u64, held: Unsettled) -> Option<Unsettled> {
        let follows = match self.recent.back() {
            Some((last, latest)) => *last < sequence && latest.deadline <= held.deadline,
            None => (self.earlier.last_key_value()).is_none_or(|(last, _)| *last < sequence),
        };
        if follows {
            self.recent.push_back((sequence, held));
            return None;
        }
        let replaced = self.remove(sequence);
        self.file(sequence, held);
        replaced
    }

    #[inline]
    pub(super) fn remove(&mut self, sequence: u64) -> Option<Unsettled> {
        while let Some(&(at, held)) = self.recent.front().filter(|(at, _)| *at <= sequence) {
            self.recent.pop_front();
            if self.recent.is_empty() {
                // So that an idle consumer holds no memory.
                self.recent = VecDeque::new();
            }
            if at == sequence {
                return Some(held);
            }
            self.file(at, held);
        }
        let held = self.earlier.remove(&sequence)?;
        self.deadlines.remove(&(held.deadline, sequence));
        Some(held)
    }

    fn file(&mut self, sequence: u64, held: Unsettled) {
        self.earlier.insert(sequence, held);
        self.deadlines.insert((held.deadline, sequence));
    }

    /// In order of sequence.
    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, Unsettled)> {
        self.iter_from(0)
    }

    pub(super) fn iter_from(&self, sequence: u64) -> impl Iterator<Item = (u64, Unsettled)> {
        let earlier = self
            .earlier
            .range(sequence..)
            .map(|(at, held)| (*at, *held));
        let start = self.recent.partition_point(|(at, _)| *at < sequence);
        earlier.chain(self.recent.range(start..).copied())
    }

    #[inline]
    pub(super) fn first(&self) -> Option<(u64, Unsettled)> {
        let earlier = self.earlier.first_key_value();
        (earlier.map(|(at, held)| (*at, *held))).or_else(|| self.recent.front().copied())
    }

    /// The earliest deadline, and its sequence.
    #[inline]
    pub(super) fn first_deadline(&self) -> Option<(Time, u64)> {
        let recent = self.recent.front().map(|(at, held)| (held.deadline, *at));
        match (self.deadlines.first(), recent) {
            (Some(earlier), Some(recent)) => Some(recent.min(*earlier)),
            (earlier, recent) => recent.or(earlier.copied()),
        }
    }

    pub(super) fn last_deadline(&self) -> Option<Time> {
        let earlier = self.deadlines.last().map(|(deadline, _)| *deadline);
        earlier.max(self.recent.back().map(|(_, held)| held.deadline))
    }

    /// The deadlines after `time` with their sequences, the earliest first.
    pub(super) fn deadlines_after(&self, time: Time) -> impl Iterator<Item = (Time, u64)> {
        let earlier = self.deadlines.range((time.saturating_add(1), 0)..);
        let start = (self.recent).partition_point(|(_, held)| held.deadline <= time);
        let recent = (self.recent.range(start..)).map(|(at, held)| (held.deadline, *at));
        let (mut earlier, mut recent) = (earlier.copied().peekable(), recent.peekable());
        std::iter::from_fn(move || {
            let sooner = earlier.next_if(|one| recent.peek().is_none_or(|other| one < other));
            sooner.or_else(|| recent.next())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_plain_map_in_both_orders() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut outstanding, mut model) = (Outstanding::default(), BTreeMap::new());
            let (mut next, mut now) = (1, 1);
            for step in 0..200 {
                now += random.i64(0..2);
                let any = random.u64(..next + 2);
                let oldest = model.keys().next().copied().unwrap_or(any);
                let (sequence, deadline) = match random.u8(..10) {
                    0..5 => (next, Some(now + 20)),
                    5 => (any, Some(now + random.i64(0..40))),
                    6 => (any, None),
                    _ => (oldest, None),
                };
                next += u64::from(sequence == next);
                let held = deadline.map(|deadline| Unsettled {
                    first_delivery: step,
                    deliveries: 1,
                    deadline,
                });
                let (actual, expected) = match held {
                    Some(held) => (
                        outstanding.insert(sequence, held),
                        model.insert(sequence, held),
                    ),
                    None => (outstanding.remove(sequence), model.remove(&sequence)),
                };
                assert_eq!(actual, expected);

                let in_order: Vec<_> = model.iter().map(|(at, held)| (*at, *held)).collect();
                assert_eq!(outstanding.iter().collect::<Vec<_>>(), in_order);
                assert_eq!(outstanding.first(), in_order.first().copied());
                assert_eq!(outstanding.len(), model.len());
                assert_eq!(outstanding.get(any), model.get(&any).copied());
                let mut due: Vec<_> = model
                    .iter()
                    .map(|(at, held)| (held.deadline, *at))
                    .collect();
                due.sort();
                assert_eq!(outstanding.first_deadline(), due.first().copied());
                assert_eq!(outstanding.last_deadline(), due.last().map(|last| last.0));
                let time = now + random.i64(0..25);
                due.retain(|(deadline, _)| *deadline > time);
                assert_eq!(outstanding.deadlines_after(time).collect::<Vec<_>>(), due);
            }
        }
    }
}
