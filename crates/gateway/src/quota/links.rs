//! What one org's NATS clients hold together on this instance.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use buslane_bus::link::QueueGroup;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Account, Quota};
use crate::Refusal;

const SUBSCRIPTIONS: u64 = 100_000;
/// A cluster names every matching group in the line that routes a message, and that has a limit.
const QUEUE_GROUPS: usize = 1000;
const CALLS: usize = 64;

pub(super) struct Links {
    connections: AtomicU64,
    subscriptions: AtomicU64,
    /// How many members each has.
    groups: Mutex<HashMap<QueueGroup, usize>>,
    calls: Semaphore,
    listings: Semaphore,
}

impl Links {
    pub(super) fn connections(&self) -> u64 {
        self.connections.load(Relaxed)
    }
}

fn take(count: &AtomicU64, amount: u64, limit: u64) -> bool {
    let more = |held: u64| Some(held + amount).filter(|sum| *sum <= limit);
    count.fetch_update(Relaxed, Relaxed, more).is_ok()
}

impl Account {
    fn links(&self) -> &Links {
        self.links.get_or_init(|| {
            Box::new(Links {
                connections: AtomicU64::new(0),
                subscriptions: AtomicU64::new(0),
                groups: Mutex::default(),
                calls: Semaphore::new(CALLS),
                listings: Semaphore::new(1),
            })
        })
    }

    pub(crate) fn connect(self: &Arc<Self>) -> Result<Connected, Refusal> {
        if !take(
            &self.links().connections,
            1,
            self.limits.max(Quota::NatsConnections),
        ) {
            return Err(self.refuse(Quota::NatsConnections));
        }
        self.shared.metrics.connected().fetch_add(1, Relaxed);
        Ok(Connected(self.clone()))
    }

    /// Counts a subscription as `weight` of the org's.
    pub(crate) fn subscribe(
        self: &Arc<Self>,
        weight: u64,
        group: Option<QueueGroup>,
    ) -> Result<Subscribed, Refusal> {
        let links = self.links();
        if !take(&links.subscriptions, weight, SUBSCRIPTIONS) {
            return Err(Refusal::OrgBusy("the org has 100,000 subscriptions"));
        }
        let mut subscribed = Subscribed {
            account: self.clone(),
            weight,
            group: None,
        };
        if let Some(group) = group {
            let mut groups = links.groups.lock();
            if groups.len() >= QUEUE_GROUPS && !groups.contains_key(&group) {
                return Err(Refusal::OrgBusy("the org has 1,000 queue groups"));
            }
            *groups.entry(group.clone()).or_default() += 1;
            subscribed.group = Some(group);
        }
        Ok(subscribed)
    }

    /// Waits for a place among the org's API calls.
    pub(crate) async fn call_turn(&self) -> Option<SemaphorePermit<'_>> {
        self.links().calls.acquire().await.ok()
    }

    /// Waits until no other call of the org lists anything.
    pub(crate) async fn listing_turn(&self) -> Option<SemaphorePermit<'_>> {
        self.links().listings.acquire().await.ok()
    }
}

/// A place among an org's connections.
pub(crate) struct Connected(Arc<Account>);

impl Drop for Connected {
    fn drop(&mut self) {
        self.0.links().connections.fetch_sub(1, Relaxed);
        self.0.shared.metrics.connected().fetch_sub(1, Relaxed);
    }
}

/// A place among an org's subscriptions.
pub(crate) struct Subscribed {
    account: Arc<Account>,
    pub(crate) weight: u64,
    pub(crate) group: Option<QueueGroup>,
}

impl Drop for Subscribed {
    fn drop(&mut self) {
        let links = self.account.links();
        links.subscriptions.fetch_sub(self.weight, Relaxed);
        if let Some(group) = &self.group {
            let mut groups = links.groups.lock();
            match groups.get_mut(group) {
                Some(members @ 2..) => *members -= 1,
                _ => drop(groups.remove(group)),
            }
        }
    }
}
