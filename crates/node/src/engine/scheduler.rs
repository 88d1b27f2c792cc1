//! Start-time fair queueing: the queue that has cost the least so far is served next.
//!
//! Work is charged after it is done, so no cost has to be known in advance. A queue that was idle
//! rejoins at the current virtual time: it saves up no credit, and it still owes for its last turn.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};
use std::hash::Hash;

use foldhash::HashMap;

/// About this many idle queues are remembered. Forgetting one forgives its last turn at most.
const IDLE_QUEUES: usize = 1024;
/// The items that an empty queue keeps capacity for.
const KEPT_CAPACITY: usize = 8;

pub(super) struct Scheduler<K, T> {
    queues: HashMap<K, Queue<T>>,
    /// The queues that wait for a turn, by what they have spent and then by arrival.
    ready: BinaryHeap<Reverse<(u64, u64, K)>>,
    /// The queues whose first item waits for something else.
    suspended: BTreeSet<K>,
    /// What the queue that was served last had spent before its turn.
    virtual_time: u64,
    arrivals: u64,
    sweep_at: usize,
}

struct Queue<T> {
    items: VecDeque<T>,
    spent: u64,
    peak_cost: u64,
    /// Whether it is ready, suspended or being served.
    is_active: bool,
}

/// An item whose turn it is. The turn must be ended with [`Scheduler::finish`].
pub(super) struct Next<K, T> {
    pub(super) key: K,
    pub(super) item: T,
}

impl<K: Copy + Ord + Hash, T> Scheduler<K, T> {
    pub(super) fn new() -> Self {
        Self {
            queues: HashMap::default(),
            ready: BinaryHeap::new(),
            suspended: BTreeSet::new(),
            virtual_time: 0,
            arrivals: 0,
            sweep_at: IDLE_QUEUES,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ready.is_empty()
    }

    pub(super) fn is_active(&self, key: K) -> bool {
        self.queues.get(&key).is_some_and(|queue| queue.is_active)
    }

    /// The queues that have items, in no particular order.
    pub(super) fn waiting(&self) -> impl Iterator<Item = K> {
        let ready = self.ready.iter().map(|Reverse((_, _, key))| *key);
        ready.chain(self.suspended.iter().copied())
    }

    /// The queue whose turn is next, and the most that a recent turn of it has cost.
    pub(super) fn peek(&self) -> Option<(K, u64)> {
        let Reverse((_, _, key)) = self.ready.peek()?;
        Some((*key, self.queues.get(key)?.peak_cost))
    }

    /// Call it before [`Self::finish`]. The queue then has no turn until [`Self::resume`].
    pub(super) fn suspend(&mut self, key: K) {
        self.suspended.insert(key);
    }

    pub(super) fn resume(&mut self, key: K) {
        if let (true, Some(queue)) = (self.suspended.remove(&key), self.queues.get_mut(&key)) {
            queue.spent = queue.spent.max(self.virtual_time);
            self.arrivals += 1;
            self.ready.push(Reverse((queue.spent, self.arrivals, key)));
        }
    }

    pub(super) fn has_suspended(&self) -> bool {
        !self.suspended.is_empty()
    }

    pub(super) fn push(&mut self, key: K, item: T) {
        if self.queues.len() >= self.sweep_at {
            self.queues.retain(|_, queue| queue.is_active);
            self.sweep_at = 2 * self.queues.len() + IDLE_QUEUES;
        }
        let queue = self.queues.entry(key).or_insert_with(|| Queue {
            items: VecDeque::new(),
            spent: 0,
            peak_cost: 0,
            is_active: false,
        });
        queue.items.push_back(item);
        if !std::mem::replace(&mut queue.is_active, true) {
            queue.spent = queue.spent.max(self.virtual_time);
            self.arrivals += 1;
            self.ready.push(Reverse((queue.spent, self.arrivals, key)));
        }
    }

    pub(super) fn pop(&mut self) -> Option<Next<K, T>> {
        let Reverse((spent, _, key)) = self.ready.pop()?;
        self.virtual_time = spent;
        let queue = self.queues.get_mut(&key)?;
        Some(Next {
            key,
            item: queue.items.pop_front()?,
        })
    }

    /// Charges a turn. What is `unfinished` stays first in its queue.
    pub(super) fn finish(&mut self, key: K, cost: u64, unfinished: Option<T>) {
        let Some(queue) = self.queues.get_mut(&key) else {
            return;
        };
        queue.spent += cost;
        queue.peak_cost = cost.max(queue.peak_cost - queue.peak_cost / 4);
        if let Some(item) = unfinished {
            queue.items.push_front(item);
        }
        queue.is_active = !queue.items.is_empty();
        if !queue.is_active {
            queue.items.shrink_to(KEPT_CAPACITY);
        } else if !self.suspended.contains(&key) {
            self.arrivals += 1;
            self.ready.push(Reverse((queue.spent, self.arrivals, key)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each item is its own cost.
    type Costs = Scheduler<char, u64>;

    fn fill(scheduler: &mut Costs, key: char, cost: u64, count: usize) {
        (0..count).for_each(|_| scheduler.push(key, cost));
    }

    fn serve(scheduler: &mut Costs, turns: usize) -> String {
        let turn = |_| {
            let next = scheduler.pop()?;
            scheduler.finish(next.key, next.item, None);
            Some(next.key)
        };
        (0..turns).map_while(turn).collect()
    }

    #[test]
    fn backlogged_queues_get_equal_cost_and_not_equal_turns() {
        let mut scheduler = Costs::new();
        fill(&mut scheduler, 'a', 100, 1000);
        fill(&mut scheduler, 'b', 1, 1000);
        let order = serve(&mut scheduler, 505);
        assert_eq!(order.matches('a').count(), 5);
        assert_eq!(order.matches('b').count(), 500);
    }

    #[test]
    fn a_newcomer_goes_before_a_backlog_but_has_saved_no_credit() {
        let mut scheduler = Costs::new();
        fill(&mut scheduler, 'b', 10, 1);
        fill(&mut scheduler, 'a', 10, 1000);
        serve(&mut scheduler, 500);
        fill(&mut scheduler, 'b', 10, 1000);
        assert_eq!(serve(&mut scheduler, 6), "bababa");
    }

    #[test]
    fn a_queue_that_empties_between_costly_turns_still_owes_for_them() {
        let mut scheduler = Costs::new();
        fill(&mut scheduler, 'a', 1000, 1);
        serve(&mut scheduler, 1);
        fill(&mut scheduler, 'a', 1000, 1);
        fill(&mut scheduler, 'b', 300, 5);
        assert_eq!(serve(&mut scheduler, 7), "bbbbab");
    }

    #[test]
    fn a_queue_keeps_its_order_and_unfinished_work_stays_first() {
        let mut scheduler = Costs::new();
        (1..=3).for_each(|item| scheduler.push('a', item));
        assert_eq!(scheduler.pop().unwrap().item, 1);
        scheduler.finish('a', 80, Some(9));
        let mut seen = Vec::new();
        while let Some((_, peak_cost)) = scheduler.peek() {
            seen.push((scheduler.pop().unwrap().item, peak_cost));
            scheduler.finish('a', 1, None);
        }
        assert_eq!(seen, [(9, 80), (2, 60), (3, 45)]);
        assert!(scheduler.is_empty() && !scheduler.is_active('a'));
    }

    #[test]
    fn idle_queues_are_forgotten_and_waiting_ones_are_not() {
        let mut scheduler = Scheduler::<usize, ()>::new();
        scheduler.push(0, ());
        scheduler.pop().unwrap();
        scheduler.finish(0, 1000, Some(()));
        for key in 1..100_000 {
            scheduler.push(key, ());
            assert_eq!(scheduler.pop().unwrap().key, key);
            scheduler.finish(key, 1, None);
        }
        assert!(scheduler.queues.len() <= IDLE_QUEUES + 2);
        assert_eq!(scheduler.pop().unwrap().key, 0);
    }
}
