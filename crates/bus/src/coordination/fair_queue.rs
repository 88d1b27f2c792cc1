//! The jobs that are due on one instance, and which of them starts next.
//!
//! Invariants: no two jobs with one key run at once, and the next to start belongs to the org whose
//! jobs have taken the least time. An org with nothing running may start one job even when the
//! others fill the usual limit.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::time::Duration;

use crate::Org;

const MAX_RUNNING: usize = 32;
/// The limit for orgs that have nothing running.
const MAX_RUNNING_WITH_GUARANTEE: usize = 64;
const MAX_WAITING_PER_ORG: usize = 4096;
/// An org with nothing waiting may exceed it.
const MAX_WAITING: usize = 32_768;
/// What a job is charged when it starts, so that an org's running jobs count before they end.
const START_COST: Duration = Duration::from_millis(1);

pub(super) struct FairQueue<T> {
    orgs: HashMap<Org, OrgQueue>,
    /// The orgs that have a job ready, by their cost.
    ready: BTreeSet<(Duration, Org)>,
    /// By key. A job whose key is running is here, but not in its org's queue.
    waiting: HashMap<String, T>,
    running: HashSet<String>,
    /// The cost of the org that was last served. One that was idle starts here, with no credit.
    floor: Duration,
}

struct OrgQueue {
    keys: VecDeque<String>,
    running: usize,
    cost: Duration,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self {
            orgs: HashMap::new(),
            ready: BTreeSet::new(),
            waiting: HashMap::new(),
            running: HashSet::new(),
            floor: Duration::ZERO,
        }
    }
}

impl<T> FairQueue<T> {
    /// Adds a job, in place of any that waits with this key. Gives it back if there is no space.
    pub(super) fn push(&mut self, org: &Org, key: String, job: T) -> Result<(), T> {
        if !self.waiting.contains_key(&key) && !self.running.contains(&key) {
            let own = self.orgs.get(org).map_or(0, |queue| queue.keys.len());
            if own >= MAX_WAITING_PER_ORG || (own > 0 && self.waiting.len() >= MAX_WAITING) {
                return Err(job);
            }
            self.change(org, |queue| queue.keys.push_back(key.clone()));
        }
        self.waiting.insert(key, job);
        Ok(())
    }

    /// The job to start now, if one may. Call [`Self::finish`] for it afterwards.
    pub(super) fn pop(&mut self) -> Option<(Org, String, T)> {
        let (cost, org) = match self.running.len() {
            ..MAX_RUNNING => self.ready.first()?,
            MAX_RUNNING..MAX_RUNNING_WITH_GUARANTEE => {
                let is_idle = |org| self.orgs.get(org).is_some_and(|queue| queue.running == 0);
                self.ready.iter().find(|(_, org)| is_idle(org))?
            }
            _ => return None,
        }
        .clone();
        self.floor = self.floor.max(cost);
        let key = self.change(&org, |queue| {
            queue.running += 1;
            queue.cost += START_COST;
            queue.keys.pop_front()
        })?;
        let job = self.waiting.remove(&key)?;
        self.running.insert(key.clone());
        Some((org, key, job))
    }

    pub(super) fn finish(&mut self, org: &Org, key: String, took: Duration) {
        self.running.remove(&key);
        let is_due_again = self.waiting.contains_key(&key);
        self.change(org, |queue| {
            queue.running -= 1;
            queue.cost += took;
            queue.keys.extend(is_due_again.then_some(key));
        });
    }

    /// The jobs that never started.
    pub(super) fn into_waiting(self) -> impl Iterator<Item = T> {
        self.waiting.into_values()
    }

    /// Changes an org's queue, keeps `ready` in step, and forgets an org that has no jobs.
    fn change<R>(&mut self, org: &Org, change: impl FnOnce(&mut OrgQueue) -> R) -> R {
        let queue = self.orgs.entry(org.clone()).or_insert(OrgQueue {
            keys: VecDeque::new(),
            running: 0,
            cost: self.floor,
        });
        self.ready.remove(&(queue.cost, org.clone()));
        let result = change(queue);
        if !queue.keys.is_empty() {
            self.ready.insert((queue.cost, org.clone()));
        } else if queue.running == 0 {
            self.orgs.remove(org);
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(queue: &mut FairQueue<usize>, name: &str, count: usize) -> usize {
        let org = crate::org(name).expect("valid");
        let push = |index: &usize| queue.push(&org, format!("{name}{index}"), *index).is_ok();
        (0..count).filter(push).count()
    }

    #[test]
    fn an_org_that_fills_every_slot_and_its_queue_delays_no_other() {
        let mut queue = FairQueue::default();
        assert_eq!(fill(&mut queue, "busy", 10_000), MAX_WAITING_PER_ORG);
        assert_eq!(std::iter::from_fn(|| queue.pop()).count(), MAX_RUNNING);
        assert_eq!(fill(&mut queue, "quiet", 2), 2);
        let started = Vec::from_iter(std::iter::from_fn(|| queue.pop()).map(|job| job.1));
        assert_eq!(started, ["quiet0"]);
    }

    #[test]
    fn orgs_get_equal_time_and_not_equal_numbers_of_jobs() {
        let mut queue = FairQueue::default();
        fill(&mut queue, "slow", 1000);
        fill(&mut queue, "fast", 1000);
        let mut slow_jobs = 0;
        for _ in 0..1010 {
            let (org, key, _) = queue.pop().expect("a job");
            let is_slow = org.as_str() == "slow";
            slow_jobs += usize::from(is_slow);
            let took = Duration::from_millis(if is_slow { 99 } else { 0 });
            queue.finish(&org, key, took);
        }
        assert_eq!(slow_jobs, 10);
    }

    #[test]
    fn a_key_that_is_running_waits_and_only_its_newest_job_follows() {
        let (mut queue, acme) = (FairQueue::default(), crate::org("acme").expect("valid"));
        let push = |queue: &mut FairQueue<_>, job| queue.push(&acme, "topic".to_owned(), job);
        assert_eq!(push(&mut queue, 1), Ok(()));
        let (_, key, _) = queue.pop().expect("the first");
        assert_eq!((push(&mut queue, 2), push(&mut queue, 3)), (Ok(()), Ok(())));
        assert!(queue.pop().is_none());
        queue.finish(&acme, key, Duration::ZERO);
        let (_, key, job) = queue.pop().expect("the newest");
        assert_eq!(job, 3);
        queue.finish(&acme, key, Duration::ZERO);
        assert!(queue.pop().is_none() && queue.orgs.is_empty() && queue.ready.is_empty());
    }
}
