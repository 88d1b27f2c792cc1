//! How many calls, and how many bytes of messages, the orgs may have in flight on this instance.
//!
//! Invariant: an org that is below [`GUARANTEED`] gets a permit whatever the others hold. So targets
//! that hang can use up the limits, and still stop no other org.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use buslane_bus::Org;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

const MIB: usize = 1024 * 1024;
const GUARANTEED: Load = Load {
    calls: 8,
    bytes: 8 * MIB,
};
const MAX_BYTES: usize = 512 * MIB;
/// One org gets this fraction of the limits at most.
const PARTS: usize = 4;
const MAX_LOOKUPS: usize = 8;

#[derive(Clone, Copy, Default)]
struct Load {
    calls: usize,
    bytes: usize,
}

pub(super) struct CallLimiter {
    most: Load,
    used: Mutex<Load>,
    freed: Notify,
    orgs: Mutex<HashMap<Org, Weak<OrgLimiter>>>,
}

/// One org's part of the limits. It exists while something uses it.
pub(super) struct OrgLimiter {
    limiter: Arc<CallLimiter>,
    org: Org,
    used: Mutex<Load>,
    /// The org's triggers get permits in the order in which they asked.
    queue: tokio::sync::Mutex<()>,
    /// Held while one of the org's triggers is made, changed or deleted.
    pub(super) edit_lock: tokio::sync::Mutex<()>,
    pub(super) lookups: Arc<Semaphore>,
}

/// The right to make one call.
pub(super) struct Permit {
    org_limiter: Arc<OrgLimiter>,
    bytes: usize,
}

impl CallLimiter {
    pub(super) fn new(max_calls: usize) -> Self {
        Self {
            most: Load {
                calls: max_calls,
                bytes: MAX_BYTES,
            },
            used: Mutex::default(),
            freed: Notify::new(),
            orgs: Mutex::default(),
        }
    }

    pub(super) fn of(self: &Arc<Self>, org: &Org) -> Arc<OrgLimiter> {
        let mut orgs = self.orgs.lock();
        if let Some(org_limiter) = orgs.get(org).and_then(Weak::upgrade) {
            return org_limiter;
        }
        let org_limiter = Arc::new(OrgLimiter {
            limiter: self.clone(),
            org: org.clone(),
            used: Mutex::default(),
            queue: tokio::sync::Mutex::default(),
            edit_lock: tokio::sync::Mutex::default(),
            lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)),
        });
        orgs.insert(org.clone(), Arc::downgrade(&org_limiter));
        org_limiter
    }

    /// Whether an org may have more of what `measure` counts.
    fn has_more(&self, all: Load, own: Load, measure: fn(Load) -> usize) -> bool {
        let (all, own, most) = (measure(all), measure(own), measure(self.most));
        own < measure(GUARANTEED) || (own < most / PARTS && all < most)
    }
}

impl OrgLimiter {
    /// A permit, unless there is none or another of the org's triggers is waiting for one.
    pub(super) fn try_acquire(self: &Arc<Self>) -> Option<Permit> {
        let _first_in_queue = self.queue.try_lock().ok()?;
        self.take()
    }

    /// At least one permit, and up to `wanted`.
    pub(super) async fn acquire(self: &Arc<Self>, wanted: usize) -> Vec<Permit> {
        let _first_in_queue = self.queue.lock().await;
        loop {
            let freed = self.limiter.freed.notified();
            let permits: Vec<_> = (0..wanted.max(1)).map_while(|_| self.take()).collect();
            if !permits.is_empty() {
                return permits;
            }
            freed.await;
        }
    }

    fn take(self: &Arc<Self>) -> Option<Permit> {
        let (mut all, mut own) = (self.limiter.used.lock(), self.used.lock());
        let has_more = |measure| self.limiter.has_more(*all, *own, measure);
        if !has_more(|load| load.calls) || !has_more(|load| load.bytes) {
            return None;
        }
        all.calls += 1;
        own.calls += 1;
        Some(Permit {
            org_limiter: self.clone(),
            bytes: 0,
        })
    }
}

impl Permit {
    /// The permit for a message of this size, unless the org's bytes are used up.
    pub(super) fn with_bytes(mut self, bytes: usize) -> Option<Self> {
        let limiter = &self.org_limiter.limiter;
        let (mut all, mut own) = (limiter.used.lock(), self.org_limiter.used.lock());
        let fits = limiter.has_more(*all, *own, |load| load.bytes);
        if fits {
            all.bytes += bytes;
            own.bytes += bytes;
            self.bytes += bytes;
        }
        drop((all, own));
        fits.then_some(self)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        for used in [&self.org_limiter.limiter.used, &self.org_limiter.used] {
            let mut used = used.lock();
            used.calls -= 1;
            used.bytes -= self.bytes;
        }
        self.org_limiter.limiter.freed.notify_waiters();
    }
}

impl Drop for OrgLimiter {
    fn drop(&mut self) {
        let mut orgs = self.limiter.orgs.lock();
        let is_unused = |org_limiter: &Weak<Self>| org_limiter.strong_count() == 0;
        if orgs.get(&self.org).is_some_and(is_unused) {
            orgs.remove(&self.org);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt as _;

    use super::*;

    fn org_limiter(limiter: &Arc<CallLimiter>, name: &str) -> Arc<OrgLimiter> {
        limiter.of(&buslane_bus::org(name).expect("valid"))
    }

    fn all_permits(org_limiter: &Arc<OrgLimiter>) -> Vec<Permit> {
        org_limiter
            .acquire(usize::MAX)
            .now_or_never()
            .unwrap_or_default()
    }

    #[test]
    fn a_full_limiter_still_admits_another_org() {
        let limiter = Arc::new(CallLimiter::new(400));
        let held = ["a", "b", "c", "d", "e"].map(|name| all_permits(&org_limiter(&limiter, name)));
        assert_eq!(held.each_ref().map(Vec::len), [100, 100, 100, 100, 8]);
        drop(held);
        assert!(limiter.orgs.lock().is_empty());
        assert_eq!(all_permits(&org_limiter(&limiter, "e")).len(), 100);
    }

    #[test]
    fn large_messages_use_up_a_share_before_its_calls_do() {
        let limiter = Arc::new(CallLimiter::new(400));
        let (greedy, other) = (
            org_limiter(&limiter, "greedy"),
            org_limiter(&limiter, "other"),
        );
        let carry = |permit: Permit| permit.with_bytes(8 * MIB);
        let held: Vec<_> = all_permits(&greedy).into_iter().filter_map(carry).collect();
        assert_eq!(held.len(), 16);
        assert!(greedy.try_acquire().is_none());
        assert!(other.try_acquire().and_then(carry).is_some());
    }

    #[test]
    fn a_freed_permit_goes_to_the_trigger_that_waited() {
        let own = org_limiter(&Arc::new(CallLimiter::new(0)), "a");
        let mut held = all_permits(&own);
        let mut waiting = Box::pin(own.acquire(5));
        assert!((&mut waiting).now_or_never().is_none());
        held.pop();
        assert!(own.try_acquire().is_none());
        assert_eq!(waiting.now_or_never().map(|permits| permits.len()), Some(1));
    }
}
