//! Orgs take turns on the worker threads.
//!
//! The runtime runs ready tasks in order, so an org with thousands of requests under way would put
//! every step of another org's request behind them. While several orgs are active, each therefore
//! starts only a few requests in each round of the runtime, and the rest sleep. A round on idle
//! threads takes microseconds, so this holds an org back only when they are saturated. Nothing is
//! held while a request runs or waits.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::sync::Semaphore;
use tokio::task::yield_now;

const STARTS_PER_ROUND: usize = 4;
/// For how many milliseconds after requests of two orgs the threads count as shared.
const SHARED_FOR: u64 = 2000;

/// Whether more than one org has made requests lately.
#[derive(Default)]
pub(super) struct Contention {
    last_account: AtomicU64,
    shared_until: AtomicU64,
}

impl Contention {
    /// Notes a request of the account with this number, which is never zero.
    pub(super) fn is_shared_after(&self, account: u64, now: u64) -> bool {
        let last = &self.last_account;
        if last.load(Relaxed) != account && last.swap(account, Relaxed) != 0 {
            self.shared_until.store(now + SHARED_FOR, Relaxed);
        }
        now < self.shared_until.load(Relaxed)
    }
}

/// One org's.
#[derive(Default)]
pub(super) struct RequestGate(OnceLock<Box<Semaphore>>);

impl RequestGate {
    pub(super) async fn pass(&self) {
        let starts = (self.0).get_or_init(|| Box::new(Semaphore::new(STARTS_PER_ROUND)));
        let _start = starts.acquire().await;
        yield_now().await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn an_org_that_is_alone_meets_no_gate() {
        let contention = Contention::default();
        assert!(!contention.is_shared_after(1, 10) && !contention.is_shared_after(1, 11));
        assert!(contention.is_shared_after(2, 12) && contention.is_shared_after(1, 13));
        assert!(contention.is_shared_after(1, 12 + SHARED_FOR));
        assert!(!contention.is_shared_after(1, 13 + SHARED_FOR));
    }

    #[tokio::test]
    async fn a_request_overtakes_another_orgs_backlog() {
        let started = Arc::new(AtomicU64::new(0));
        let request = |gate: &Arc<RequestGate>| {
            let (gate, started) = (gate.clone(), started.clone());
            tokio::spawn(async move {
                gate.pass().await;
                started.fetch_add(1, Relaxed)
            })
        };
        let (flood, quiet) = (Arc::default(), Arc::default());
        let backlog: Vec<_> = (0..5000).map(|_| request(&flood)).collect();
        let place = request(&quiet).await.unwrap();
        assert!(place < 50, "{place}");
        for request in backlog {
            request.await.unwrap();
        }
    }
}
